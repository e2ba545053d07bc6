// The f16 stage of the nearest-centre search, on tensor cores. It ranks all centres for each listed row, and settles
// the row unless centres come too close to tell apart. Those rows are listed for the later stages.
#include "closest.cuh"
#include "tensor_tile.cuh"

// The closest centres so far for each of a thread's rows.
using Held = Closest<TILE_TARGETS / 4>[HELD_ROWS];

#define F16_STAGE_PARAMETERS const unsigned *targets, const float *lows, const float *slacks, int k, STAGE_PARAMETERS

// Filters the rows at places `first` to `stop` of the list, which `pack_f16` has rounded into `rows`. A block takes
// 256. The first parameter only picks the build.
extern "C" __global__ void __launch_bounds__(THREADS, 2) filter_f16(const Stored*, Index first, Index stop, int words,
                                                                    const unsigned* rows, const float* all_row_lows,
                                                                    const float* row_slacks, F16_STAGE_PARAMETERS) {
  __shared__ F16Slabs slabs;
  const Index start = Index(blockIdx.x) * THREADS;
  if (first + start >= *n_listed) return;
  Held held;
  auto offer_tile = [&](int tile, Products& products) {
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) {
      // The products start from minus half the centres' lows, so they lack only the row's own.
      const float low = all_row_lows[start + held_row(r)];
      held[r].offer_tile(tile, [&](int column) { return fmaf(0.5f, low, -products.at(r, column)); });
    }
  };
  tile_products(rows + start * words, targets, lows, words, (k + TILE_TARGETS - 1) / TILE_TARGETS, slabs, offer_tile);
  const Ranking ranking = ranking_of_row(held, threadIdx.x % 4);
  const Index slot = start + held_row(threadIdx.x % 4);
  if (first + slot < min(stop, Index(*n_listed)))
    ranking.conclude(first + slot, all_row_lows[slot], row_slacks[slot], slacks, k, STAGE);
}

// Reads this thread's features of its rows, and rounds them in the frame into `queries`, as the tensor cores take them.
// It adds their squares to `norms`.
template <int SLABS, bool IS_ALIGNED>
__device__ __forceinline__ void read_rows(const Stored* X, int d, const Element* origin, Element scale,
                                          const Stage& stage, unsigned (&queries)[2 * SLABS][2][4],
                                          float (&norms)[HELD_ROWS]) {
  const Stored* rows[HELD_ROWS];
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) rows[r] = X + stage.row(Index(blockIdx.x) * THREADS + held_row(r)) * d;
#pragma unroll
  for (int step = 0; step < 2 * SLABS; step++) {
    if (step % 4 == 0) __syncwarp();  // asking for all values at once would take too many registers
    const int feature = 16 * step + threadIdx.x % 4 * 4;
    const Four<Element> from = four_of(origin, feature, d, IS_ALIGNED);
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) {
      float scaled[4];
      scale_four(four_of(rows[r], feature, d, IS_ALIGNED), from, scale, scaled, norms[r]);
      queries[step][r / 2][r % 2] = two_f16(scaled[0], scaled[1]);
      queries[step][r / 2][r % 2 + 2] = two_f16(scaled[2], scaled[3]);
    }
  }
}

// Finds the closest centres and the squared norm of each of this thread's rows. The template steps down until SLABS is
// the number of slabs of 32 features that the rows need.
template <int SLABS>
__device__ __forceinline__ void search_resident(const Stored* X, int d, const Element* origin, Element scale,
                                                RowError error, const unsigned* targets, const float* lows, int k,
                                                const Stage& stage, F16Tile* tiles, Held& held,
                                                float (&norms)[HELD_ROWS]) {
  if constexpr (SLABS > 1)
    if (d <= 32 * (SLABS - 1))
      return search_resident<SLABS - 1>(X, d, origin, scale, error, targets, lows, k, stage, tiles, held, norms);
  ResidentTiles<SLABS> stream(tiles, targets, lows);
  unsigned queries[2 * SLABS][2][4];
  // The rows are negated, so that their products are taken off the lows.
  if (d % 4 == 0 && Index(X) % 16 == 0)
    read_rows<SLABS, true>(X, d, origin, -scale, stage, queries, norms);
  else
    read_rows<SLABS, false>(X, d, origin, -scale, stage, queries, norms);
  float half_lows[HELD_ROWS];
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) norms[r] = sum_across(norms[r], 4), half_lows[r] = error.low(norms[r]) / 2;
  stream.multiply(queries, half_lows, (k + TILE_TARGETS - 1) / TILE_TARGETS, [&](int tile, Products& scores) {
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) held[r].offer_tile(tile, [&](int column) { return scores.at(r, column); });
  });
}

// Filters the listed rows without a packed copy of them. The rows must have few enough features to stay in registers,
// and must not be float64. A block takes 256.
extern "C" __global__ void __launch_bounds__(THREADS, 1) filter_resident(const Stored* X, int d, const Element* origin,
                                                                         double scale, double tolerance,
                                                                         double error_floor, F16_STAGE_PARAMETERS) {
  __shared__ F16Tile tiles[2];
  const Stage stage = STAGE;
  if (sizeof(Element) == 8 || Index(blockIdx.x) * THREADS >= stage.count) return;
  const RowError error{float(tolerance), float(error_floor)};
  Held held;
  float norms[HELD_ROWS] = {};
  search_resident<RESIDENT_FEATURES / 32>(X, d, origin, Element(scale), error, targets, lows, k, stage, tiles, held,
                                          norms);
  const Ranking ranking = ranking_of_row(held, threadIdx.x % 4);
  const float norm = value_of_row(norms, threadIdx.x % 4);
  const Index place = Index(blockIdx.x) * THREADS + held_row(threadIdx.x % 4);
  if (place < stage.count) ranking.conclude(place, error.low(norm), error.slack(norm), slacks, k, stage);
}
