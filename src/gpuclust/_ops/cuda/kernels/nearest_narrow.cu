// The nearest of a few centres in a few features, in one launch. A block holds all centres, and a thread some rows.
#include "scaled_center.cuh"

constexpr int HELD = NARROW_HELD;
constexpr int GROUP = 8;  // centres; a row finds its best group first, which takes one minimum for each centre
static_assert(NARROW_CENTERS <= THREADS && NARROW_CENTERS % GROUP == 0);

struct alignas(16) Center { float norm, factors[NARROW_FEATURES - 1]; };

__device__ __noinline__ int nearest_by_reference(const Element* row, const double* centers, int k, int d) {
  double best = reference_distance(row, centers, d);
  int winner = 0;
  for (int label = 1; label < k; label++)
    if (const double squared = reference_distance(row, centers + label * d, d); squared < best) best = squared, winner = label;
  return winner;
}

template <int FEATURES>
__device__ __forceinline__ void label_rows(const Element* X, Index n, Index block_rows, int d, const Element* origin, Element scale, float tolerance,
                                           const double* exact, const Center* centers, const float* slacks, int k, int* labels) {
  if constexpr (FEATURES > 1)
    if (d < FEATURES) return label_rows<FEATURES - 1>(X, n, block_rows, d, origin, scale, tolerance, exact, centers, slacks, k, labels);
  const Index start = Index(blockIdx.x) * block_rows, stop = min(start + block_rows, n);
  for (Index first = start + threadIdx.x; first < stop; first += THREADS * HELD) {
    float rows[HELD][FEATURES], best[HELD], second[HELD];
    int winner[HELD] = {};
#pragma unroll
    for (int r = 0; r < HELD; r++) {
      best[r] = second[r] = infinity();
#pragma unroll
      for (int f = 0; f < FEATURES; f++) rows[r][f] = float((X[min(first + r * THREADS, n - 1) * FEATURES + f] - origin[f]) * scale);
    }
    auto score_of = [&](int r, const Center& center) {
      float score = center.norm;
#pragma unroll
      for (int f = 0; f < FEATURES; f++) score = fmaf(rows[r][f], center.factors[f], score);
      return score;
    };
    auto offer = [&](int r, float score, int label) {
      if (score < best[r]) winner[r] = label;
      second[r] = min(second[r], max(score, best[r])), best[r] = min(score, best[r]);
    };
#pragma unroll 1
    for (int group = 0; group < k; group += GROUP) {
      float least[HELD];
#pragma unroll
      for (int member = 0; member < GROUP; member++) {
        const Center center = centers[group + member];
#pragma unroll
        for (int r = 0; r < HELD; r++) least[r] = member ? min(least[r], score_of(r, center)) : score_of(r, center);
      }
#pragma unroll
      for (int r = 0; r < HELD; r++) offer(r, least[r], group);
    }
#pragma unroll
    for (int r = 0; r < HELD; r++) {
      const int group = winner[r];
      best[r] = infinity();
#pragma unroll
      for (int member = 0; member < GROUP; member++) {
        const int label = group + (member + group / GROUP) % unsigned(GROUP);  // other groups start in other banks
        offer(r, score_of(r, Center(centers[label])), label);
      }
    }
    unsigned unsure = 0;
#pragma unroll
    for (int r = 0; r < HELD; r++) {
      if (first + r * THREADS >= stop) continue;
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
    const Element* X, Index n, Index block_rows, int d, const Element* origin, double scale, double tolerance,
    const double* exact, int k, int* labels) {
  __shared__ Center centers[NARROW_CENTERS];
  __shared__ float slacks[NARROW_CENTERS];
  if (const int label = threadIdx.x; label < k) {
    auto scaled = [&](int f) { return (exact[label * d + f] - widen(origin[f])) * scale; };
    double norm = 0;
    for (int f = 0; f < d; f++) norm += scaled(f) * scaled(f);
    const ScaledCenter center(norm, tolerance);
    for (int f = 0; f < NARROW_FEATURES - 1; f++) centers[label].factors[f] = f < d ? center.factor(scaled(f)) : 0.f;
    centers[label].norm = center.norm, slacks[label] = center.slack;
  } else if (label < NARROW_CENTERS) centers[label] = {infinity()}, slacks[label] = infinity();
  __syncthreads();
  label_rows<NARROW_FEATURES - 1>(X, n, block_rows, d, origin, Element(scale), float(tolerance), exact, centers, slacks, k, labels);
}
