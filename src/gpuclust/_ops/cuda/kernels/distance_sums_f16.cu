// Sums of Euclidean distances from queries to pieces, which are runs of rows within one group, on tensor cores.
//
// Each value is split into a high and a low f16. Three products (low by high, high by low, and high by high) then give
// float32's accuracy. A pair too close for that is measured by differences, as distance_sums.cu measures every pair.
#include "tensor_tile.cuh"

__device__ __forceinline__ float not_a_number() { return __uint_as_float(0x7fc00000u); }

// Moves rows into the frame, splits them, and finds their squared norms. One warp packs one row, as three runs of d
// features, of which run `low_part` holds the low parts: a query as low, high, high, and a target as high, low, high.
// So the small products come first, while the sums are small.
//
// Slots past the rows repeat the last. A row too far out for f16 gets a norm of NaN, so none of its products is
// trusted.
extern "C" __global__ void pack_split(
    const Element* X, Index n, int d, const Element* origin, double scale, int low_part, int words, unsigned* packed,
    float* norms) {
  const Index slot = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP;
  const Element* row = X + min(slot, n - 1) * d;
  auto scaled = [&](int feature) { return float((row[feature] - origin[feature]) * Element(scale)); };
  double norm = 0;
  for (int feature = threadIdx.x % WARP; feature < d; feature += WARP)
    norm += double(scaled(feature)) * scaled(feature);
  norm = sum_across(norm, WARP);
  const bool is_far = !(norm <= LARGEST_F16_NORM);
  auto part_at = [&](int place) {
    if (is_far || place >= 3 * d) return 0.f;
    const float value = scaled(place % d), high = __uint_as_float(__float_as_uint(value) & ~0x1fffu);
    return place / d == low_part ? value - high : high;
  };
  for (int word = threadIdx.x % WARP; word < words; word += WARP)
    packed[slot * words + word] = two_f16(part_at(2 * word), part_at(2 * word + 1));
  if (threadIdx.x % WARP == 0) norms[slot] = is_far ? not_a_number() : float(norm);
}

// Returns, in `sums[0]` and `sums[1]`, two of the warp's sums of its threads' 16 columns: the columns from
// `lane / 4 * 2` on. In each step a thread hands half of its columns to the thread that keeps them.
__device__ __forceinline__ void sum_over_rows(float (&sums)[16]) {
#pragma unroll
  for (int kept = 8; kept >= 2; kept /= 2) {
    const bool keeps_upper = threadIdx.x & 2 * kept;
#pragma unroll
    for (int i = 0; i < kept; i++) {
      const float lower = sums[i], upper = sums[kept + i];
      sums[i] = (keeps_upper ? upper : lower) + __shfl_xor_sync(WHOLE_WARP, keeps_upper ? lower : upper, 2 * kept);
    }
  }
}

// Fills `sums`, which is pieces by queries. A block takes 256 queries and one piece. `targets` and `queries` are the
// packed forms of X and Q. A product is trusted where the squared distance is more than `least_share` times the sum of
// both squared norms, plus `least`.
//
// Distances are symmetric, so they also serve the other way round. For the `n_mirrored` last rows of X, which must be
// whole pieces, `mirrored` gets the sum of each row's distances to each block of queries, times `scale`.
extern "C" __global__ void __launch_bounds__(THREADS, 2) sum_distances_f16(
    const Element* X, Index first_block, int d, const Element* Q, double scale, float least_share, float least,
    int words, const unsigned* targets, const float* norms, const unsigned* queries, const float* query_norms,
    const Index* piece_starts, Index n_pieces, Index count, double* sums, Index n_mirrored, float* mirrored) {
  __shared__ F16Slabs slabs;
  __shared__ float by_warp[THREADS / WARP][TILE_TARGETS];
  const int n_blocks = int((count + THREADS - 1) / THREADS), block = int(first_block + blockIdx.x);
  const Index piece = block / n_blocks, first = Index(block % n_blocks) * THREADS, start = piece_starts[piece];
  const int size = int(piece_starts[piece + 1] - start), n_queries = int(min(count - first, Index(THREADS)));
  const Index among_mirrored = start - (piece_starts[n_pieces] - n_mirrored);
  double sum = 0;
  tile_products(queries + first * words, targets + start * words, nullptr, words,
                (size + TILE_TARGETS - 1) / TILE_TARGETS, slabs,
                [&](int tile, Products& distances) {
    // Turn each product into a distance, or into 0 if it can't be trusted.
    float own_norms[HELD_ROWS];
    unsigned long long unsure = 0;
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) own_norms[r] = query_norms[first + held_row(r)];
#pragma unroll
    for (int column = 0; column < 16; column++) {
      const int target = tile * TILE_TARGETS + Products::target(column);
      const float norm = target < size ? norms[start + target] : not_a_number();
#pragma unroll
      for (int r = 0; r < HELD_ROWS; r++) {
        const float both = norm + own_norms[r], squared = fmaf(-2.f, distances.at(r, column), both);
        const bool is_trusted = squared > fmaf(least_share, both, least);
        distances.at(r, column) = is_trusted ? squared * rsqrtf(squared) : 0.f;
        if (!is_trusted) unsure |= 1ull << (16 * r + column);
      }
    }
    // Measure the pairs whose products weren't trusted by their differences.
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++)
      for (unsigned columns = unsigned(unsure >> 16 * r) & 0xffff; columns; columns &= columns - 1) {
        const int target = tile * TILE_TARGETS + Products::target(__ffs(columns) - 1);
        if (target >= size || held_row(r) >= n_queries) break;
        const Element *row = X + (start + target) * d, *query = Q + (first + held_row(r)) * d;
        Element squared = 0;
#pragma unroll 2
        for (int f = 0; f < d; f++) squared += (row[f] - query[f]) * (row[f] - query[f]);
        const float distance = float(sqrt(squared) * Element(scale));
#pragma unroll
        for (int column = 0; column < 16; column++)
          if (column == __ffs(columns) - 1) distances.at(r, column) = distance;
      }
    sum += for_own_row<float>([&](int r) {
      float few = 0;
#pragma unroll
      for (int column = 0; column < 16; column++) few += distances.at(r, column);
      return sum_across(few, 4);
    });
    if (among_mirrored < 0) return;

    float by_column[16] = {};
#pragma unroll
    for (int pair = 0; pair < HELD_ROWS * 16; pair++)
      if (held_row(pair / 16) < n_queries) by_column[pair % 16] += distances.at(pair / 16, pair % 16);
    sum_over_rows(by_column);
    float* const kept = by_warp[threadIdx.x / WARP] + Products::target(threadIdx.x % WARP / 4 * 2);
    kept[0] = by_column[0], kept[1] = by_column[1];
    __syncthreads();  // the next tile's own waits keep its writes after these reads
    if (const int target = tile * TILE_TARGETS + threadIdx.x; threadIdx.x < TILE_TARGETS && target < size) {
      float total = 0;
      for (int warp = 0; warp < THREADS / WARP; warp++) total += by_warp[warp][threadIdx.x];
      mirrored[first / THREADS * n_mirrored + among_mirrored + target] = total;
    }
  });
  if (threadIdx.x < n_queries) sums[piece * count + first + threadIdx.x] = sum / scale;
}
