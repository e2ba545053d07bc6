// Distances as values.
constexpr int SIDE = 16, OWN = DISTANCE_TILE / SIDE;  // threads form a square, and each holds 4 x 4 pairs

__device__ __noinline__ double float64_distance(const Element* row, const double* center, const double* scales, int d) {
  double sum = 0;
#pragma unroll 1
  for (int f = 0; f < d; f++) sum = add_squared_difference(sum, (widen(row[f]) - center[f]) * (scales ? scales[f] : 1.0), 0);
  return sqrt(sum);
}

// Each row's distance to each centre, times `unit`. Features are measured from `origin` and multiplied by `scales`, if
// any. For float32 rows a centre is held as its nearest float and the rest, so that a difference loses no digits to an offset.
extern "C" __global__ void __launch_bounds__(THREADS, 2) center_distances(
    const Element* X, Index n, int d, const double* centers, int k, const double* origin, const double* scales, double scale,
    double unit, Element* result) {
  __shared__ struct alignas(16) { Element rows[SIDE][DISTANCE_TILE + 4], highs[SIDE][DISTANCE_TILE + 4], lows[SIDE][DISTANCE_TILE + 4]; } slab;
  __shared__ Element factors[SIDE];
  const int column = threadIdx.x % SIDE, line = threadIdx.x / SIDE, across = (k + DISTANCE_TILE - 1) / DISTANCE_TILE;
  const Index first_row = Index(blockIdx.x / across) * DISTANCE_TILE, first_label = blockIdx.x % across * DISTANCE_TILE;
  Element sums[OWN][OWN] = {};
  for (int first_feature = 0; first_feature < d; first_feature += SIDE) {
    __syncthreads();  // the last slab has been read
    if (const int feature = first_feature + column; feature < d) {
      const double factor = scale * (scales ? scales[feature] : 1.0);
      const Element shift = origin && sizeof(Element) == 8 ? origin[feature] : 0;
      if (line == 0) factors[column] = Element(factor);
      for (int slot = line; slot < DISTANCE_TILE; slot += SIDE) {
        const double center = centers[min(first_label + slot, Index(k - 1)) * d + feature] - shift;
        slab.rows[column][slot] = X[min(first_row + slot, n - 1) * d + feature] - shift;
        slab.highs[column][slot] = Element(center), slab.lows[column][slot] = Element((widen(Element(center)) - center) * factor);
      }
    }
    __syncthreads();
    Element part[OWN][OWN] = {};
    for (int f = 0; f < min(SIDE, d - first_feature); f++)
#pragma unroll
      for (int pair = 0; pair < OWN * OWN; pair++) {
        const int r = pair / OWN, c = pair % OWN;
        const Element gap = (slab.rows[f][line * OWN + r] - slab.highs[f][column * OWN + c]) * factors[f] + slab.lows[f][column * OWN + c];
        part[r][c] += gap * gap;
      }
#pragma unroll
    for (int pair = 0; pair < OWN * OWN; pair++) sums[pair / OWN][pair % OWN] += part[pair / OWN][pair % OWN];
  }
  const Element to_unit = Element(unit / scale);
  unsigned redone = 0;
#pragma unroll
  for (int pair = 0; pair < OWN * OWN; pair++) {
    const Index row = first_row + line * OWN + pair / OWN, label = first_label + column * OWN + pair % OWN;
    if (row >= n || label >= k) continue;
    result[row * k + label] = sqrt(sums[pair / OWN][pair % OWN]) * to_unit;
    redone |= unsigned(!is_in_range(sums[pair / OWN][pair % OWN])) << pair;
  }
  for (; redone; redone &= redone - 1) {
    const Index row = first_row + line * OWN + (__ffs(redone) - 1) / OWN, label = first_label + column * OWN + (__ffs(redone) - 1) % OWN;
    result[row * k + label] = Element(float64_distance(X + row * d, centers + label * d, scales, d) * unit);
  }
}

// The block reads wide rows together, and stages their terms. Each thread then adds its own in the reference's order.
extern "C" __global__ void __launch_bounds__(THREADS) squared_distance_to_own(
    const Element* X, Index n, int d, const double* centers, const int* labels, double* result) {
  __shared__ double terms[SIDE][THREADS + 1];
  const Index first = Index(blockIdx.x) * THREADS, row = min(first + threadIdx.x, n - 1);
  double sum = d < SIDE ? reference_distance(X + row * d, centers + Index(labels[row]) * d, d) : 0.0;
  for (int first_feature = 0; d >= SIDE && first_feature < d; first_feature += SIDE) {
    __syncthreads();  // the last terms have been added
    const int feature = min(first_feature + int(threadIdx.x % SIDE), d - 1);
#pragma unroll 8
    for (int slot = threadIdx.x / SIDE; slot < THREADS; slot += SIDE) {
      const Index at = min(first + slot, n - 1);
      terms[threadIdx.x % SIDE][slot] = add_squared_difference(0, widen(X[at * d + feature]), centers[Index(labels[at]) * d + feature]);
    }
    __syncthreads();
    for (int f = 0; f < min(SIDE, d - first_feature); f++) sum = __dadd_rn(sum, terms[f][threadIdx.x]);
  }
  if (first + threadIdx.x < n) result[row] = sum;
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
