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

// Fills `sums`, which is pieces by queries. A block takes 256 queries and one piece. `targets` and `queries` are the
// packed forms of X and Q. A product is trusted where the squared distance is more than `least_share` times the sum of
// both squared norms, plus `least`.
extern "C" __global__ void __launch_bounds__(THREADS, 2) sum_distances_f16(
    const Element* X, int d, const Element* Q, double scale, float least_share, float least, int words,
    const unsigned* targets, const float* norms, const unsigned* queries, const float* query_norms,
    const Index* piece_starts, Index n_pieces, Index count, double* sums) {
  __shared__ F16Slabs slabs;
  const Index blocks = gridDim.x / n_pieces, piece = blockIdx.x / blocks, first = blockIdx.x % blocks * THREADS,
              start = piece_starts[piece];
  const int size = int(piece_starts[piece + 1] - start);
  double sum = 0;
  tile_products(queries + first * words, targets + start * words, nullptr, words,
                (size + TILE_TARGETS - 1) / TILE_TARGETS, slabs,
                [&](int tile, Products& products) {
    float few[HELD_ROWS] = {}, own_norms[HELD_ROWS];
    unsigned long long unsure = 0;
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) own_norms[r] = query_norms[first + held_row(r)];
#pragma unroll
    for (int column = 0; column < 16; column++) {
      const int target = tile * TILE_TARGETS + Products::target(column);
      const float norm = target < size ? norms[start + target] : not_a_number();
#pragma unroll
      for (int r = 0; r < HELD_ROWS; r++) {
        const float both = norm + own_norms[r], squared = fmaf(-2.f, products.at(r, column), both);
        if (squared > fmaf(least_share, both, least)) few[r] = fmaf(squared, rsqrtf(squared), few[r]);
        else unsure |= 1ull << (16 * r + column);
      }
    }
    // Measure the pairs whose products weren't trusted by their differences.
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++)
      for (unsigned columns = unsigned(unsure >> 16 * r) & 0xffff; columns; columns &= columns - 1) {
        const int target = tile * TILE_TARGETS + Products::target(__ffs(columns) - 1);
        if (target >= size) break;
        const Element *row = X + (start + target) * d, *query = Q + min(first + held_row(r), count - 1) * d;
        Element squared = 0;
#pragma unroll 4
        for (int f = 0; f < d; f++) squared += (row[f] - query[f]) * (row[f] - query[f]);
        few[r] += float(sqrt(squared) * Element(scale));
      }
    sum += for_own_row<float>([&](int r) { return sum_across(few[r], 4); });
  });
  if (first + threadIdx.x < count) sums[piece * count + first + threadIdx.x] = sum / scale;
}
