// The first stage of the nearest centre, on tensor cores. A row with two close centres is listed for the reference, and
// one with more for the float32 stage. A centre's *closeness* is its product less half its low: the greatest is nearest.
#include "results.cuh"
#include "tensor_tile.cuh"

// The two closest centres, and a limit on the closeness of all others.
struct Closest {
  float first = -infinity(), second = -infinity(), rest = -infinity();
  int first_label = 0, second_label = 0;

  __device__ __forceinline__ void offer(float closeness, int label, float others) {
    rest = max(rest, max(others, min(closeness, second)));
    const int beaten = closeness > first ? first_label : label;
    second_label = closeness > second ? beaten : second_label;
    first_label = closeness > first ? label : first_label;
    second = max(second, min(closeness, first)), first = max(first, closeness);
  }

  // The sixteen columns form a square. The best is in its best line and its best file, and the next best is outside one
  // of them. Their numbers ride in the low bits, which moves a value by under 2^-19 of itself.
  __device__ __forceinline__ void offer_tile(int tile, Products& products, int r) {
    float best[2], next[2];
#pragma unroll
    for (int by_file = 0; by_file < 2; by_file++) {
      float most[4];
#pragma unroll
      for (int i = 0; i < 4; i++) {
        auto cell = [&](int j) { return products.at(r, by_file ? 4 * j + i : 4 * i + j); };
        most[i] = with_low_bits(max(max(max(cell(0), cell(1)), cell(2)), cell(3)), by_file ? i : 4 * i);
      }
      const float left = max(most[0], most[1]), right = max(most[2], most[3]);
      best[by_file] = max(left, right);
      next[by_file] = max(min(left, right), max(min(most[0], most[1]), min(most[2], most[3])));
    }
    offer(best[0], tile * 16 + ((__float_as_uint(best[0]) | __float_as_uint(best[1])) & 15), max(next[0], next[1]));
  }

  // Turns tiles and columns into labels, and joins the four threads that share the row.
  __device__ __forceinline__ void join() {
    auto label_of = [](int place) { return place / 16 * TILE_TARGETS + Products::target(place % 16); };
    first_label = label_of(first_label), second_label = label_of(second_label);
#pragma unroll
    for (int step = 1; step < 4; step *= 2) {
      const Closest mine = *this;
      auto theirs = [&](auto value) { return __shfl_xor_sync(WHOLE_WARP, value, step); };
      offer(theirs(mine.first), theirs(mine.first_label), theirs(mine.rest));
      offer(theirs(mine.second), theirs(mine.second_label), -infinity());
    }
  }
};

#define F16_STAGE_PARAMETERS \
  const unsigned *targets, const float *lows, const float *slacks, int k, int *pairs, int *n_pairs, STAGE_PARAMETERS

// `low` and `slack` are those of this thread's own row, which is at this place in the list.
__device__ __forceinline__ void conclude(Closest (&held)[HELD_ROWS], Index place, Index stop, float low, float slack,
                                         const float* slacks, int k, int* pairs, int* n_pairs, const Stage& stage) {
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) held[r].join();
  auto own = [&](auto member) { return for_own_row<decltype(held[0].*member + 0)>([&](int r) { return held[r].*member; }); };
  const float best = low - 2 * own(&Closest::first), second = low - 2 * own(&Closest::second), rest = low - 2 * own(&Closest::rest);
  // In a near tie, a line and a file of different centres can cross past the last. `rest` then shows the tie.
  const int one = min(own(&Closest::first_label), k - 1), other = min(own(&Closest::second_label), k - 1);
  if (place >= stop) return;
  const Index row = stage.row(place);
  const float reach = low < LARGEST_F16_QUERY ? best + slack + slacks[one] : infinity();
  if (second > reach || !(rest > reach)) return stage.settle_if_clear(row, one, reach, min(second, rest));
  stage.settle(row, one, reach, rest);
  const Index pair = atomicAdd(n_pairs, 1);
  pairs[2 * pair] = int(row), pairs[2 * pair + 1] = other;
}

// For rows that have been packed.
extern "C" __global__ void __launch_bounds__(THREADS, 2) filter_f16(
    const Element*, Index first, Index stop, int words, const unsigned* rows, const float* row_lows, const float* row_slacks,
    F16_STAGE_PARAMETERS) {
  __shared__ F16Slabs slabs;
  const Index start = Index(blockIdx.x) * THREADS, slot = start + threadIdx.x;
  if (first + start >= *n_listed) return;
  Closest held[HELD_ROWS];
  tile_products(rows + start * words, targets, lows, words, (k + TILE_TARGETS - 1) / TILE_TARGETS, slabs, [&](int tile, Products& products) {
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) held[r].offer_tile(tile, products, r);
  });
  conclude(held, first + slot, min(stop, Index(*n_listed)), row_lows[slot], row_slacks[slot], slacks, k, pairs, n_pairs, STAGE);
}

struct alignas(16) Four { Element values[4]; };

__device__ __forceinline__ Four four_of(const Element* row, int feature, int d, bool is_aligned) {
  Four four{};
  if (is_aligned) return feature < d ? *reinterpret_cast<const Four*>(row + feature) : four;
#pragma unroll
  for (int i = 0; i < 4; i++)
    if (feature + i < d) four.values[i] = row[feature + i];
  return four;
}

template <int SLABS, bool IS_ALIGNED>
__device__ __forceinline__ void read_rows(const Element* X, int d, const Element* origin, Element scale, const Stage& stage,
                                          unsigned (&queries)[2 * SLABS][2][4], float (&norms)[HELD_ROWS]) {
  const Element* rows[HELD_ROWS];
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) rows[r] = X + stage.row(Index(blockIdx.x) * THREADS + held_row(r)) * d;
#pragma unroll
  for (int step = 0; step < 2 * SLABS; step++) {
    if (step % 4 == 0) __syncwarp();  // asking for all values at once would take too many registers
    const int feature = 16 * step + threadIdx.x % 4 * 4;
    const Four from = four_of(origin, feature, d, IS_ALIGNED);
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) {
      const Four given = four_of(rows[r], feature, d, IS_ALIGNED);
      float scaled[4];
#pragma unroll
      for (int i = 0; i < 4; i++) scaled[i] = float((given.values[i] - from.values[i]) * scale), norms[r] = fmaf(scaled[i], scaled[i], norms[r]);
      queries[step][r / 2][r % 2] = two_f16(scaled[0], scaled[1]), queries[step][r / 2][r % 2 + 2] = two_f16(scaled[2], scaled[3]);
    }
  }
}

template <int SLABS>
__device__ __forceinline__ void search_resident(const Element* X, int d, const Element* origin, Element scale, const unsigned* targets,
                                                const float* lows, int k, const Stage& stage, F16Tile* tiles,
                                                Closest (&held)[HELD_ROWS], float (&norms)[HELD_ROWS]) {
  if constexpr (SLABS > 1)
    if (d <= 32 * (SLABS - 1)) return search_resident<SLABS - 1>(X, d, origin, scale, targets, lows, k, stage, tiles, held, norms);
  ResidentTiles<SLABS> stream(tiles, targets, lows);
  unsigned queries[2 * SLABS][2][4];
  if (d % 4 == 0 && Index(X) % 16 == 0) read_rows<SLABS, true>(X, d, origin, scale, stage, queries, norms);
  else read_rows<SLABS, false>(X, d, origin, scale, stage, queries, norms);
  stream.multiply(queries, (k + TILE_TARGETS - 1) / TILE_TARGETS, [&](int tile, Products& products) {
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++) held[r].offer_tile(tile, products, r);
  });
}

// For float32 rows of few enough features to stay in registers. They need no packed copy.
extern "C" __global__ void __launch_bounds__(THREADS, 1) filter_resident(
    const Element* X, int d, const Element* origin, double scale, double tolerance, double error_floor, F16_STAGE_PARAMETERS) {
  __shared__ F16Tile tiles[2];
  const Stage stage = STAGE;
  if (sizeof(Element) == 8 || Index(blockIdx.x) * THREADS >= stage.count) return;
  Closest held[HELD_ROWS];
  float norms[HELD_ROWS] = {};
  search_resident<RESIDENT_FEATURES / 32>(X, d, origin, Element(scale), targets, lows, k, stage, tiles, held, norms);
  const double norm = for_own_row<float>([&](int r) { return sum_across(norms[r], 4); });
  conclude(held, Index(blockIdx.x) * THREADS + threadIdx.x, stage.count, float((1 - tolerance) * norm - error_floor),
           float(2 * (tolerance * norm + error_floor)), slacks, k, pairs, n_pairs, stage);
}
