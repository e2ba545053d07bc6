// The search for the k nearest rows on tensor cores. Among wide rows boxes prune little, so the candidates are first
// sought by a *sweep*, which multiplies a block's queries by long runs of rows. It needs a radius from the start, and
// takes that from a sweep of a sample.
#define TENSOR_CORES 1
#include "tensor_tile.cuh"
#include "k_nearest.cuh"

constexpr int RUN_HEIGHT = 5;  // of the subtrees whose boxes a sweep tests; lower prunes more, but restarts more often

// Multiplies the block's packed queries by runs of packed targets, and gives `take(tile, score)` each tile's scores.
// `score(r, column)` is a target's entry in `offsets` less twice its product with this thread's row r. With SLABS > 0
// the queries, which have that many slabs, stay in registers.
template <int SLABS> struct Sweep {
  const unsigned* block_queries;
  int words;
  F16Slabs& slabs;
  unsigned negated[SLABS ? 2 * SLABS : 1][2][4];

  __device__ __forceinline__ Sweep(const unsigned* block_queries, int words, F16Slabs& slabs)
      : block_queries(block_queries), words(words), slabs(slabs) {
#pragma unroll
    for (int step = 0; step < 2 * SLABS; step++)
#pragma unroll
      for (int i = 0; i < 2 * HELD_ROWS; i++) {
        const int r = i / 2, word = 8 * step + i % 2 * 4 + threadIdx.x % 4;
        negated[step][r / 2][r % 2 + i % 2 * 2] = block_queries[held_row(r) * words + word] ^ 0x80008000u;
      }
  }

  template <class Take>
  __device__ __forceinline__ void over(const unsigned* targets, const float* offsets, int n_tiles, Take take) const {
    auto take_products = [&](int tile, Products& products) {
      take(tile, [&](int r, int column) { return (SLABS ? 2 : -2) * products.at(r, column); });
    };
    if constexpr (SLABS == 0) {
      tile_products(block_queries, targets, offsets, words, n_tiles, slabs, take_products);
    } else {
      static_assert(2 * sizeof(F16Tile) <= sizeof(F16Slabs));
      __syncthreads();  // an earlier run has been read
      ResidentTiles<SLABS> stream(reinterpret_cast<F16Tile*>(&slabs), targets, offsets);
      stream.multiply(negated, {}, n_tiles, take_products);
    }
  }
};

// Calls `work(sweep)` with the kind of sweep that suits rows of this many words.
template <class Work>
__device__ __forceinline__ void with_sweep(const unsigned* block_queries, int words, F16Slabs& slabs, Work work) {
  static_assert(RESIDENT_FEATURES == 4 * 32);
  if (words == 2 * SLAB_WORDS) work(Sweep<2>(block_queries, words, slabs));
  else if (words == 3 * SLAB_WORDS) work(Sweep<3>(block_queries, words, slabs));
  else if (words == 4 * SLAB_WORDS) work(Sweep<4>(block_queries, words, slabs));
  else work(Sweep<0>(block_queries, words, slabs));
}

// Sweeps a sample of the rows, which is cut into `n_pieces` pieces of `piece_tiles` tiles. A block takes 256 queries
// and one piece. For each query and each place in a tile, it writes the least score of the piece's rows at that place.
// `sample_highs` are the rows' lows plus their slacks, so the scores give upper bounds. The first parameter only picks
// the build.
extern "C" __global__ void __launch_bounds__(THREADS, 1) sweep_sample(
    const Element*, Index first_block, int words, const unsigned* sample, const float* sample_highs, int n_pieces,
    int piece_tiles, const unsigned* query_words, Index first_position, float* minima) {
  __shared__ F16Slabs slabs;
  const Index block = first_block + blockIdx.x, piece = block % n_pieces, first_slot = block / n_pieces * THREADS;
  const Index start = piece * piece_tiles * TILE_TARGETS;
  float least[HELD_ROWS][16];
#pragma unroll
  for (int pair = 0; pair < HELD_ROWS * 16; pair++) least[pair / 16][pair % 16] = infinity();
  with_sweep(query_words + (first_position + first_slot) * words, words, slabs, [&](const auto& sweep) {
    sweep.over(sample + start * words, sample_highs + start, piece_tiles, [&](int, auto score) {
#pragma unroll
      for (int pair = 0; pair < HELD_ROWS * 16; pair++)
        least[pair / 16][pair % 16] = fminf(least[pair / 16][pair % 16], score(pair / 16, pair % 16));
    });
  });
#pragma unroll
  for (int pair = 0; pair < HELD_ROWS * 16; pair++)
    minima[((first_slot + held_row(pair / 16)) * n_pieces + piece) * TILE_TARGETS + Products::target(pair % 16)] =
        least[pair / 16][pair % 16];
}

// Lowers each query's radius to the kth least of its `n_minima` minima, which are those of different rows. A warp takes
// one query. The first parameter only picks the build.
extern "C" __global__ void radii_from_minima(
    const Element*, double relative_error, double error_floor, double scale, const float* query_lows,
    const float* query_slacks, Index first_position, LISTS_PARAMETERS, const float* minima, int n_minima) {
  const Index slot = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP, position = first_position + slot;
  if (position >= n_queries || !(query_lows[position] < LARGEST_F16_QUERY)) return;
  const float high = query_lows[position] + query_slacks[position];
  const double kth =
      above_kth_least(n_minima, k, [&](int i) { return double(fmaxf(minima[slot * n_minima + i] + high, 0.f)); });
  const double radius = radius_holding(kth * (1 + 0x1p-20) / (scale * scale), relative_error, error_floor);
  if (threadIdx.x % WARP == 0) radii[slot] = min(radii[slot], radius);
}

// Lists as candidates the rows in this block's part that f16 can't place outside each query's radius.
extern "C" __global__ void __launch_bounds__(THREADS, 1) sweep_to_candidates(WALK_PARAMETERS, LISTS_PARAMETERS) {
  START_WALK;
  const Radius radius = walker.radius(radii[slot]);
  const float low = query_lows[position];
  const bool is_ordinary = low < LARGEST_F16_QUERY, is_searching = position < n_queries && is_ordinary;
  if (!is_ordinary) n_swept[slot] = capacity + 1;
  const double scaled_radius = (radius.exact + walker.margin(radius.exact)) * scale * scale;
  const float limit = is_searching ? float(scaled_radius - low) : -infinity();
  float limits[HELD_ROWS];
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) limits[r] = __shfl_sync(WHOLE_WARP, limit, held_row(r) % WARP);

  const int height = min(part_height, RUN_HEIGHT), n_runs = 1 << (part_height - height);
  with_sweep(walker.filter.queries, words, slabs, [&](const auto& sweep) {
    for (int run = part * n_runs; run < (part + 1) * n_runs; run++) {
      if (!anyone(is_searching && walker.could_reach(((1 << depth) >> height) + run, radius))) continue;
      const Index start = Index(run) * TILE_TARGETS << height;  // among wide rows, a leaf is a tile
      const int n_tiles = int(min(Index(1) << height, (n_rows - start + TILE_TARGETS - 1) / TILE_TARGETS));
      if (n_tiles <= 0) break;
      sweep.over(packed + start * words, target_lows + start, n_tiles, [&](int tile, auto score) {
#pragma unroll
        for (int r = 0; r < HELD_ROWS; r++) {
          float least = score(r, 0);
#pragma unroll
          for (int column = 1; column < 16; column++) least = fminf(least, score(r, column));
          if (least > limits[r]) continue;
          const Index first = start + tile * TILE_TARGETS, owner = slot - threadIdx.x + held_row(r);
          unsigned columns = 0;
#pragma unroll
          for (int column = 0; column < 16; column++)
            columns |= (score(r, column) <= limits[r] && first + Products::target(column) < n_rows) << column;
          int place = atomicAdd(n_swept + owner, __popc(columns));
          for (; columns && place < capacity; columns &= columns - 1)
            candidates[owner * capacity + place++] = int(first) + Products::target(__ffs(columns) - 1);
          if (columns) limits[r] = -infinity();  // the list is full, so the walk will take over
        }
      });
    }
  });
}
