// Distances that are returned as values: from rows to all centres, to their own centres, and between pairs of rows. The
// last kernel finds the range of an array's absolute values.
constexpr int SIDE = 16, OWN = DISTANCE_TILE / SIDE;  // threads form a square, and each holds 4 x 4 pairs

// Returns the distance from a row to a centre in float64, with each feature multiplied by its scale if there are any.
__device__ __noinline__ double float64_distance(const Stored* row, const double* center, const double* scales, int d) {
  double sum = 0;
#pragma unroll 1
  for (int f = 0; f < d; f++)
    sum = add_squared_difference(sum, (widen(row[f]) - center[f]) * (scales ? scales[f] : 1.0), 0);
  return sqrt(sum);
}

// Writes each row's distance to each centre, times `unit`. Features are multiplied by `scales`, and float64 rows are
// measured from `origin`; either may be null. `scale` keeps the squares in range, and is divided out again.
//
// A block takes a square tile of rows and centres. For float32 rows a centre is held as its nearest float and the rest,
// so that an offset costs no digits. A pair whose sum of squares is out of range is redone in float64.
extern "C" __global__ void __launch_bounds__(THREADS, 2) center_distances(const Stored* X, Index n, int d,
                                                                          const double* centers, int k,
                                                                          const double* origin, const double* scales,
                                                                          double scale, double unit, Element* result) {
  __shared__ struct alignas(16) {
    Element rows[SIDE][DISTANCE_TILE + 4], highs[SIDE][DISTANCE_TILE + 4], lows[SIDE][DISTANCE_TILE + 4];
  } slab;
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
        slab.highs[column][slot] = Element(center);
        slab.lows[column][slot] = Element((widen(Element(center)) - center) * factor);
      }
    }
    __syncthreads();
    Element part[OWN][OWN] = {};
    for (int f = 0; f < min(SIDE, d - first_feature); f++)
#pragma unroll
      for (int pair = 0; pair < OWN * OWN; pair++) {
        const int r = pair / OWN, c = pair % OWN;
        const Element gap = (slab.rows[f][line * OWN + r] - slab.highs[f][column * OWN + c]) * factors[f] +
                            slab.lows[f][column * OWN + c];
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
    const Index row = first_row + line * OWN + (__ffs(redone) - 1) / OWN;
    const Index label = first_label + column * OWN + (__ffs(redone) - 1) % OWN;
    result[row * k + label] = Element(float64_distance(X + row * d, centers + label * d, scales, d) * unit);
  }
}

// Writes the reference's squared distance from each row to its own centre, for rows of few features. A thread measures
// several rows, so that more loads are in flight.
extern "C" __global__ void __launch_bounds__(THREADS) narrow_distance_to_own(const Stored* X, Index n, int d,
                                                                             const double* centers, const int* labels,
                                                                             double* result) {
  const Index first = Index(blockIdx.x) * THREADS + threadIdx.x, n_threads = Index(gridDim.x) * THREADS;
  const Stored* rows[NARROW_HELD];
  const double* own[NARROW_HELD];
  double sums[NARROW_HELD] = {};
#pragma unroll
  for (int r = 0; r < NARROW_HELD; r++) {
    const Index row = min(first + r * n_threads, n - 1);
    rows[r] = X + row * d, own[r] = centers + Index(labels[row]) * d;
  }
#pragma unroll 1
  for (int feature = 0; feature < d; feature++)
#pragma unroll
    for (int r = 0; r < NARROW_HELD; r++)
      sums[r] = add_squared_difference(sums[r], widen(rows[r][feature]), own[r][feature]);
#pragma unroll
  for (int r = 0; r < NARROW_HELD; r++)
    if (first + r * n_threads < n) result[first + r * n_threads] = sums[r];
}

// Writes the reference's squared distance from each row to its own centre, for wider rows. A warp reads its 32 rows
// together, and stages their squared differences. Each thread then adds those of one row, in the reference's order.
extern "C" __global__ void __launch_bounds__(THREADS, 3) squared_distance_to_own(const Stored* X, Index n, int d,
                                                                                 const double* centers,
                                                                                 const int* labels, double* result) {
  constexpr int IN_FLIGHT = 8;  // values that a thread asks for before it waits for one
  __shared__ double all_terms[THREADS / WARP][SIDE][WARP + 1];
  double (&terms)[SIDE][WARP + 1] = all_terms[threadIdx.x / WARP];
  const int lane = threadIdx.x % WARP, column = lane % SIDE, line = lane / SIDE;
  const Index first = Index(blockIdx.x) * THREADS + threadIdx.x - lane;
  if (first >= n) return;
  const int n_rows = int(min(n - first, Index(WARP))), label = labels[first + min(lane, n_rows - 1)];
  double sum = 0;
  for (int first_feature = 0; first_feature < d; first_feature += SIDE) {
    const int feature = min(first_feature + column, d - 1);
    __syncwarp();  // the last terms have been added
#pragma unroll 1
    for (int first_row = line; first_row < WARP; first_row += 2 * IN_FLIGHT) {
      Element values[IN_FLIGHT];
      double own[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        values[i] = X[(first + min(first_row + 2 * i, n_rows - 1)) * d + feature];
        own[i] = centers[Index(__shfl_sync(WHOLE_WARP, label, first_row + 2 * i)) * d + feature];
      }
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        terms[column][first_row + 2 * i] = add_squared_difference(0, widen(values[i]), own[i]);
    }
    __syncwarp();
    for (int f = 0; f < min(SIDE, d - first_feature); f++) sum = __dadd_rn(sum, terms[f][lane]);
  }
  if (lane < n_rows) result[first + lane] = sum;
}

// Writes the reference's squared distance between row `a_rows[i]` of A and row `b_rows[i]` of B. A thread takes a pair.
extern "C" __global__ void __launch_bounds__(THREADS, 2) pair_distances(const Stored* A, const double* a_divisors,
                                                                        const Index* a_rows, const Stored* B,
                                                                        const double* b_divisors, const Index* b_rows,
                                                                        int d, Index n, double* result) {
  const Index pair = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (pair < n) result[pair] = reference_distance({A, a_divisors}, a_rows[pair], {B, b_divisors}, b_rows[pair], d);
}

// `unsigned_bits` returns the bits of a value without its sign. `double_bits` widens such bits to those of a double.
__device__ __forceinline__ unsigned unsigned_bits(float value) { return __float_as_uint(value) & 0x7fffffffu; }
__device__ __forceinline__ unsigned long long unsigned_bits(double value) {
  return __double_as_longlong(value) & 0x7fffffffffffffff;
}
__device__ __forceinline__ Index double_bits(unsigned bits) { return unsigned_bits(widen(__uint_as_float(bits))); }
__device__ __forceinline__ Index double_bits(unsigned long long bits) { return bits; }

// Raises `found[0]` to the bits of the largest magnitude as a double, and `found[1]` to infinity's bits less those of
// the smallest that isn't 0. Without its sign, a float's bits rise with its value, and NaN's are above infinity's.
extern "C" __global__ void __launch_bounds__(THREADS) magnitudes(const Stored* values, Index count, Index* found) {
  constexpr int PER_LOAD = 16 / sizeof(Stored);
  struct alignas(16) Load {
    Stored values[PER_LOAD];
  };
  using Bits = decltype(unsigned_bits(Element()));
  Bits largest = 0, below_smallest = ~Bits(0);  // taking 1 from a zero's bits wraps around
  auto note = [&](Element value) {
    const Bits bits = unsigned_bits(value);
    largest = max(largest, bits), below_smallest = min(below_smallest, bits - 1);
  };

  // Read 16 bytes at a time, and then the few values before and after the aligned part.
  const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x, n_threads = Index(gridDim.x) * THREADS;
  const Index n_before = min(count, Index(-Index(values) & 15) / Index(sizeof(Stored)));
  const Index n_loads = (count - n_before) / PER_LOAD;
#pragma unroll 4
  for (Index at = thread; at < n_loads; at += n_threads) {
    const Load load = reinterpret_cast<const Load*>(values + n_before)[at];
#pragma unroll
    for (const Stored value : load.values) note(value);
  }
  if (thread < n_before) note(values[thread]);
  if (const Index at = n_before + n_loads * PER_LOAD + thread; at < count) note(values[at]);

  for (int step = 1; step < WARP; step *= 2) {
    largest = max(largest, __shfl_xor_sync(WHOLE_WARP, largest, step));
    below_smallest = min(below_smallest, __shfl_xor_sync(WHOLE_WARP, below_smallest, step));
  }
  if (threadIdx.x % WARP || largest == 0) return;
  const Index bits[2] = {double_bits(largest), 0x7ff0000000000000 - double_bits(below_smallest + 1)};
  for (int i = 0; i < 2; i++)
    if (bits[i] > __ldcg(found + i)) atomicMax(found + i, bits[i]);
}
