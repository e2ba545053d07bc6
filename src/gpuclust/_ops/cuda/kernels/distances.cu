// Sums of distances from each query to each group, a run of rows. A thread holds one query, and adds in row order.
// The block stages 32 rows by 32 features at a time, which all its threads read together.
constexpr int ROWS = 32, FEATURES = 32;

__device__ __noinline__ double arc(double squared) { return 2 * asin(min(sqrt(squared) / 2, 1.0)); }

// `columns` is the queries transposed, and `sums` is groups by queries. No group is empty.
extern "C" __global__ void __launch_bounds__(THREADS, 1) distance_sums(
    const Element* X, Index n, int d, const double* weights, const int* groups, int measure, const Element* columns,
    Index count, double* sums) {
  __shared__ struct alignas(16) { Element values[FEATURES][ROWS + 4]; } slab;
  const Index mine = Index(blockIdx.x) * THREADS + threadIdx.x, query = min(mine, count - 1);
  double sum = 0;
  for (Index first = 0; first < n; first += ROWS) {
    Element squared[ROWS] = {};
    for (int first_feature = 0; first_feature < d; first_feature += FEATURES) {
      const int features = min(FEATURES, d - first_feature);
      __syncthreads();  // the last slab has been read
      for (int r = threadIdx.x / FEATURES, f = threadIdx.x % FEATURES; r < ROWS && f < features; r += THREADS / FEATURES)
        slab.values[f][r] = X[min(first + r, n - 1) * d + first_feature + f];
      __syncthreads();
      for (int f = 0; f < features; f++) {
        const Element value = columns[(first_feature + f) * count + query];
#pragma unroll
        for (int r = 0; r < ROWS; r++) squared[r] += (slab.values[f][r] - value) * (slab.values[f][r] - value);
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      if (first + r >= n || mine >= count) continue;
      const double distance = measure == CHORD ? sqrt(squared[r]) : arc(squared[r]);
      sum += weights ? weights[first + r] * distance : distance;
      if (first + r == n - 1 || groups[first + r + 1] != groups[first + r]) sums[groups[first + r] * count + mine] = sum, sum = 0;
    }
  }
}

extern "C" __global__ void squared_distance_to_own(const Element* X, Index n, int d, const double* centers, const int* labels,
                                                   double* result) {
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (row < n) result[row] = reference_distance(X + row * d, centers + Index(labels[row]) * d, d);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) pair_distances(
    const Element* A, const double* a_divisors, const Index* a_rows, const Element* B, const double* b_divisors,
    const Index* b_rows, int d, Index n, double* result) {
  const Index pair = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (pair < n) result[pair] = reference_distance({A, a_divisors}, a_rows[pair], {B, b_divisors}, b_rows[pair], d);
}

// The bits of non-negative doubles rise with their values, and NaN's are above infinity's.
extern "C" __global__ void largest_magnitude(const Element* values, Index count, Index* largest_bits) {
  Index largest = 0;
  for (Index at = Index(blockIdx.x) * THREADS + threadIdx.x; at < count; at += Index(gridDim.x) * THREADS)
    largest = max(largest, __double_as_longlong(widen(values[at])) & 0x7fffffffffffffff);
  for (int step = 1; step < 32; step *= 2) largest = max(largest, __shfl_xor_sync(WHOLE_WARP, largest, step));
  if (threadIdx.x % 32 == 0) atomicMax(largest_bits, largest);
}
