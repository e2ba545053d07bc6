// The nearest of a few centres in a few features, by comparing all pairs in one launch.
#include "narrow.cuh"

constexpr int HELD = NARROW_HELD;
constexpr int GROUP = 8;  // centres; a row finds its best group first, which takes one minimum for each centre
static_assert(NARROW_CENTERS <= THREADS && NARROW_CENTERS % GROUP == 0);

using NarrowCenter = Center<NARROW_FEATURES - 1>;

// Labels this block's rows. A thread filters several rows at once: first for the best group of centres, and then within
// that group. Rows that the filter can't settle go to the reference. The template steps down until FEATURES is d.
template <int FEATURES>
__device__ __forceinline__ void label_rows(const Stored* X, Index n, Index block_rows, int d, const Element* origin,
                                           Element scale, float tolerance, const double* exact,
                                           const NarrowCenter* centers, const float* slacks, int k, int* labels) {
  if constexpr (FEATURES > 1)
    if (d < FEATURES)
      return label_rows<FEATURES - 1>(X, n, block_rows, d, origin, scale, tolerance, exact, centers, slacks, k, labels);
  const Index start = Index(blockIdx.x) * block_rows, stop = min(start + block_rows, n);
  for (Index first = start + threadIdx.x; first < stop; first += THREADS * HELD) {
    float rows[HELD][FEATURES];
    TwoLeast least[HELD];
#pragma unroll
    for (int r = 0; r < HELD; r++)
#pragma unroll
      for (int f = 0; f < FEATURES; f++)
        rows[r][f] = float((X[min(first + r * THREADS, n - 1) * FEATURES + f] - origin[f]) * scale);
#pragma unroll 1
    for (int group = 0; group < k; group += GROUP) {
      float of_group[HELD];
#pragma unroll
      for (int member = 0; member < GROUP; member++) {
        const NarrowCenter center = centers[group + member];
#pragma unroll
        for (int r = 0; r < HELD; r++)
          of_group[r] = member ? min(of_group[r], center.score(rows[r])) : center.score(rows[r]);
      }
#pragma unroll
      for (int r = 0; r < HELD; r++) least[r].offer_in_order(of_group[r], group);
    }
#pragma unroll
    for (int r = 0; r < HELD; r++) {
      const int group = least[r].label;
      least[r].best = infinity();
#pragma unroll
      for (int member = 0; member < GROUP; member++) {
        const int label = group + (member + group / GROUP) % unsigned(GROUP);  // other groups start in other banks
        least[r].offer_in_order(NarrowCenter(centers[label]).score(rows[r]), label);
      }
    }
    unsigned unsure = 0;
#pragma unroll
    for (int r = 0; r < HELD; r++) {
      if (first + r * THREADS >= stop) continue;
      unsure |= unsigned(!least[r].is_clear(rows[r], tolerance, slacks)) << r;
      labels[first + r * THREADS] = least[r].label;
    }
    for (; unsure; unsure &= unsure - 1) {
      const Index row = first + (__ffs(unsure) - 1) * THREADS;
      labels[row] = nearest_by_reference(X + row * FEATURES, exact, k, FEATURES);
    }
  }
}

// Labels every row. A block moves all centres into the frame, pads them with centres that can't win, and then takes
// `block_rows` rows.
extern "C" __global__ void __launch_bounds__(THREADS, 2) nearest_narrow(const Stored* X, Index n, Index block_rows,
                                                                        int d, const Element* origin, double scale,
                                                                        double tolerance, const double* exact, int k,
                                                                        int* labels) {
  __shared__ NarrowCenter centers[NARROW_CENTERS];
  __shared__ float slacks[NARROW_CENTERS];
  if (const int label = threadIdx.x; label < k) {
    centers[label] = NarrowCenter(exact + label * d, d, origin, scale, tolerance, slacks[label]);
  } else if (label < NARROW_CENTERS) {
    centers[label] = NarrowCenter{};
    centers[label].norm = slacks[label] = infinity();
  }
  __syncthreads();
  label_rows<NARROW_FEATURES - 1>(X, n, block_rows, d, origin, Element(scale), float(tolerance), exact, centers, slacks,
                                  k, labels);
}
