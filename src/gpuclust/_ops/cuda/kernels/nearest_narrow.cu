// The nearest of a few centres in a few features, in one launch. A block holds all centres, and a thread some rows.
#include "scaled_center.cuh"

constexpr int HELD = 4;  // rows that share each read of a centre
static_assert(NARROW_CENTERS <= THREADS && NARROW_ROWS % (THREADS * HELD) == 0);

struct alignas(16) Center { float norm, factors[NARROW_FEATURES - 1]; };

__device__ __noinline__ int nearest_by_reference(const Element* row, const double* centers, int k, int d) {
  double best = reference_distance(row, centers, d);
  int winner = 0;
  for (int label = 1; label < k; label++)
    if (const double squared = reference_distance(row, centers + label * d, d); squared < best) best = squared, winner = label;
  return winner;
}

template <int FEATURES>
__device__ __forceinline__ void label_rows(const Element* X, Index n, int d, const Element* origin, Element scale, float tolerance,
                                           const double* exact, const Center* centers, const float* slacks, int k, int* labels) {
  if constexpr (FEATURES > 1)
    if (d < FEATURES) return label_rows<FEATURES - 1>(X, n, d, origin, scale, tolerance, exact, centers, slacks, k, labels);
  const Index start = Index(blockIdx.x) * NARROW_ROWS;
  for (Index first = start + threadIdx.x; first < min(start + NARROW_ROWS, n); first += THREADS * HELD) {
    float rows[HELD][FEATURES], best[HELD], second[HELD];
    int winner[HELD] = {};
#pragma unroll
    for (int r = 0; r < HELD; r++) {
      best[r] = second[r] = infinity();
#pragma unroll
      for (int f = 0; f < FEATURES; f++) rows[r][f] = float((X[min(first + r * THREADS, n - 1) * FEATURES + f] - origin[f]) * scale);
    }
    for (int label = 0; label < k; label++) {
      const Center center = centers[label];
#pragma unroll
      for (int r = 0; r < HELD; r++) {
        float score = center.norm;
#pragma unroll
        for (int f = 0; f < FEATURES; f++) score = fmaf(rows[r][f], center.factors[f], score);
        if (score < best[r]) winner[r] = label;
        second[r] = min(second[r], max(score, best[r])), best[r] = min(score, best[r]);
      }
    }
    unsigned unsure = 0;
#pragma unroll
    for (int r = 0; r < HELD; r++) {
      if (first + r * THREADS >= n) continue;
      float norm = 0;
#pragma unroll
      for (int f = 0; f < FEATURES; f++) norm = fmaf(rows[r][f], rows[r][f], norm);
      const float reach = fmaf(1 + tolerance, norm, best[r]) + slacks[winner[r]];
      unsure |= unsigned(!(norm < LARGEST_ROW_NORM && fmaf(1 - tolerance, norm, second[r]) > reach)) << r;
      labels[first + r * THREADS] = winner[r];
    }
    for (; unsure; unsure &= unsure - 1) {
      const Index row = first + (__ffs(unsure) - 1) * THREADS;
      labels[row] = nearest_by_reference(X + row * FEATURES, exact, k, FEATURES);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) nearest_narrow(
    const Element* X, Index n, int d, const Element* origin, double scale, double tolerance, const double* exact, int k, int* labels) {
  __shared__ Center centers[NARROW_CENTERS];
  __shared__ float slacks[NARROW_CENTERS];
  if (const int label = threadIdx.x; label < k) {
    auto scaled = [&](int f) { return (exact[label * d + f] - widen(origin[f])) * scale; };
    double norm = 0;
    for (int f = 0; f < d; f++) norm += scaled(f) * scaled(f);
    const ScaledCenter center(norm, tolerance);
    for (int f = 0; f < NARROW_FEATURES - 1; f++) centers[label].factors[f] = f < d ? center.factor(scaled(f)) : 0.f;
    centers[label].norm = center.norm, slacks[label] = center.slack;
  }
  __syncthreads();
  label_rows<NARROW_FEATURES - 1>(X, n, d, origin, Element(scale), float(tolerance), exact, centers, slacks, k, labels);
}
