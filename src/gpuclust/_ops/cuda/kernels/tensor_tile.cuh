// The tensor-core tile: dot products of a block's 256 queries with targets, 64 at a time, in f16.
//
// Rows come from `pack_f16`, which also gives each a low and a slack. `lows[q] + lows[t] - 2 product` is a lower bound
// on the squared distance, and adding both slacks gives an upper one, for any query whose low is under
// LARGEST_F16_QUERY.
constexpr int HELD_ROWS = 4;  // queries of which a thread holds products

// Shared memory for two *slabs*, which are 32 features of every query and target. While one is multiplied, the next is
// on its way.
struct alignas(16) F16Slabs {
  unsigned queries[2][THREADS * SLAB_WORDS], targets[2][TILE_TARGETS * SLAB_WORDS];
};

// Returns the word of a slab at which one of a row's four 16-byte chunks starts. The chunks are permuted, so that eight
// rows of one chunk fall in different banks.
__device__ __forceinline__ int chunk_at(int row, int chunk) { return row * SLAB_WORDS + (chunk ^ row / 2 % 4) * 4; }

// Returns the query, within the block, that is this thread's row `r`. A warp keeps to its own 32 queries. Each thread
// holds four of them, which it shares with its three neighbours.
__device__ __forceinline__ int held_row(int r) { return threadIdx.x / 32 * 32 + r * 8 + threadIdx.x % 32 / 4; }

// Returns to each thread the value for the query with its own number, from the threads that held that query.
// `value_of(r)` gives a thread's value for its row `r`, and must be the same in the four threads that share the row.
template <class T, class Get> __device__ __forceinline__ T for_own_row(Get value_of) {
  T mine{};
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) {
    const T offered = __shfl_sync(WHOLE_WARP, value_of(r), threadIdx.x % 8 * 4);
    if (r == threadIdx.x % 32 / 8) mine = offered;
  }
  return mine;
}

// A thread's share of a tile's products: its four rows by sixteen columns. `target` gives a column's number in the
// tile.
struct Products {
  float sums[2][8][4];

  __device__ __forceinline__ float& at(int r, int column) { return sums[r / 2][column / 2][r % 2 * 2 + column % 2]; }
  __device__ static __forceinline__ int target(int column) { return column / 2 * 8 + threadIdx.x % 4 * 2 + column % 2; }

  // Starts each sum at minus half its target's low, or at 0 if `lows` is null.
  __device__ __forceinline__ Products(const float* lows) {
#pragma unroll
    for (int column = 0; column < 16; column++)
#pragma unroll
      for (int r = 0; r < HELD_ROWS; r++) at(r, column) = lows ? -0.5f * lows[target(column)] : 0.f;
  }

  // Adds products over sixteen features to columns 2 n to 2 n + 3. `row` is the address that this lane gives for the
  // load of the targets.
  __device__ __forceinline__ void add(const unsigned (&queries)[2][4], const unsigned* row, int n) {
    unsigned b[4];
    load_matrices(b, row + n * 8 * SLAB_WORDS);
#pragma unroll
    for (int m = 0; m < 2; m++)
      multiply_f16(sums[m][n], queries[m], b[0], b[1]), multiply_f16(sums[m][n + 1], queries[m], b[2], b[3]);
  }

  // Returns the word of a slab at which this lane points the load of the targets, for the slab's first or second
  // sixteen features.
  __device__ static __forceinline__ int row_for(int half) {
    return chunk_at(threadIdx.x % 32 / 16 * 8 + threadIdx.x % 8, 2 * half + threadIdx.x / 8 % 2);
  }
};

// Returns the first of the two features in a word of a packed row. They are ordered so that, of each sixteen, a thread
// multiplies four consecutive ones. It can then read those together from a row that isn't packed.
__device__ __forceinline__ int first_feature_of(int word) { return word / 8 * 16 + word % 4 * 4 + word / 4 % 2 * 2; }

// Multiplies the block's queries by `n_tiles` tiles of targets, and calls `take(tile, products)` for each. Rows have
// `words` words. Every thread of the block must come here.
template <class Take>
__device__ __forceinline__ void tile_products(const unsigned* queries, const unsigned* targets, const float* lows,
                                              int words, int n_tiles, F16Slabs& slabs, Take take) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, line = threadIdx.x / 4, chunk = threadIdx.x % 4;
  auto fetch = [&](int buffer, int tile, int word) {
#pragma unroll
    for (int row = line; row < THREADS; row += THREADS / 4)
      start_copy(slabs.queries[buffer] + chunk_at(row, chunk), queries + Index(row) * words + word + 4 * chunk);
    start_copy(slabs.targets[buffer] + chunk_at(line, chunk),
               targets + (Index(tile) * TILE_TARGETS + line) * words + word + 4 * chunk);
    close_copy_group();
  };

  int buffer = 0;
  __syncthreads();  // an earlier call has finished reading
  fetch(0, 0, 0);
  for (int tile = 0; tile < n_tiles; tile++) {
    Products products(lows ? lows + tile * TILE_TARGETS : nullptr);
    for (int word = 0; word < words; word += SLAB_WORDS, buffer ^= 1) {
      wait_for_copies();
      __syncthreads();  // this slab has landed, and the other has been read
      if (word + SLAB_WORDS < words)
        fetch(buffer ^ 1, tile, word + SLAB_WORDS);
      else if (tile + 1 < n_tiles)
        fetch(buffer ^ 1, tile + 1, 0);
#pragma unroll
      for (int step = 0; step < 4; step += 2) {
        unsigned a[2][4];
#pragma unroll
        for (int m = 0; m < 2; m++)
          load_matrices(a[m], slabs.queries[buffer] + chunk_at(warp * 32 + m * 16 + lane % 16, step + lane / 16));
#pragma unroll
        for (int n = 0; n < 8; n += 2) products.add(a, slabs.targets[buffer] + Products::row_for(step / 2), n);
      }
    }
    take(tile, products);
  }
}

// Shared memory for a whole tile of targets, with all their features.
struct alignas(16) F16Tile {
  unsigned targets[RESIDENT_FEATURES / 32][TILE_TARGETS * SLAB_WORDS];
  float lows[TILE_TARGETS];
};

// Multiplies queries that stay in registers, as `queries[sixteen features][m]`, while whole tiles of targets stream
// past. The two `tiles` take turns: one is multiplied while the other is filled.
template <int SLABS> struct ResidentTiles {
  F16Tile* tiles;
  const unsigned* source;  // this thread's part of the next tile
  const float* low;

  __device__ __forceinline__ ResidentTiles(F16Tile* tiles, const unsigned* targets, const float* lows)
      : tiles(tiles),
        source(targets + threadIdx.x / 4 * SLABS * SLAB_WORDS + threadIdx.x % 4 * 4),
        low(lows + threadIdx.x % TILE_TARGETS) {
    keep_low(tiles[0], fetch(tiles[0]));
  }

  // Starts to copy the next tile of targets, and returns one of their lows for `keep_low` to store later.
  __device__ __forceinline__ float fetch(F16Tile& tile) {
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++)
      start_copy(tile.targets[slab] + chunk_at(threadIdx.x / 4, threadIdx.x % 4), source + slab * SLAB_WORDS);
    close_copy_group();
    source += TILE_TARGETS * SLABS * SLAB_WORDS, low += TILE_TARGETS;
    return low[-TILE_TARGETS];
  }

  __device__ __forceinline__ void keep_low(F16Tile& tile, float fetched) const {
    if (threadIdx.x < TILE_TARGETS) tile.lows[threadIdx.x] = fetched;
  }

  // Calls `take(tile, products)` for each tile of targets. Each sum starts at half of its query's and its target's
  // lows. Four columns are finished at a time, so that taking them overlaps with the next ones' products.
  template <class Take>
  __device__ __forceinline__ void multiply(const unsigned (&queries)[2 * SLABS][2][4],
                                           const float (&half_lows)[HELD_ROWS], int n_tiles, Take take) {
#pragma unroll 1
    for (int tile = 0; tile < n_tiles; tile++) {
      F16Tile &own = tiles[tile % 2u], &next = tiles[1 - tile % 2u];
      wait_for_copies();
      __syncthreads();  // this tile has landed, and the other has been read
      const float fetched = tile + 1 < n_tiles ? fetch(next) : 0.f;
      const unsigned* halves[2] = {own.targets[0] + Products::row_for(0), own.targets[0] + Products::row_for(1)};
      Products products(nullptr);
#pragma unroll
      for (int n = 0; n < 8; n += 2) {
#pragma unroll
        for (int column = 2 * n; column < 2 * n + 4; column++)
#pragma unroll
          for (int r = 0; r < HELD_ROWS; r++)
            products.at(r, column) = fmaf(0.5f, own.lows[Products::target(column)], half_lows[r]);
#pragma unroll
        for (int step = 0; step < 2 * SLABS; step++)
          products.add(queries[step], halves[step % 2] + step / 2 * TILE_TARGETS * SLAB_WORDS, n);
      }
      take(tile, products);
      keep_low(next, fetched);
    }
  }
};
