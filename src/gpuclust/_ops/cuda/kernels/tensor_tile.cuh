// The tensor-core tile: dot products of a block's 256 queries with targets, 64 at a time, in f16.
// Rows come from pack_f16. With them, `lows[q] + lows[t] - 2 product` is a lower bound on the squared distance,
// and adding both slacks gives an upper one, for any query whose low is under LARGEST_F16_QUERY.
constexpr int HELD_ROWS = 4;

// While one slab of 32 features is multiplied, the next is on its way.
struct alignas(16) F16Slabs { unsigned queries[2][THREADS * SLAB_WORDS], targets[2][TILE_TARGETS * SLAB_WORDS]; };

// A row's four 16-byte chunks are permuted, so that eight rows of one chunk fall in different banks.
__device__ __forceinline__ int chunk_at(int row, int chunk) { return row * SLAB_WORDS + (chunk ^ row / 2 % 4) * 4; }

// A warp keeps to its own 32 queries. Each thread holds four of them, which it shares with its three neighbours.
__device__ __forceinline__ int held_row(int r) { return threadIdx.x / 32 * 32 + r * 8 + threadIdx.x % 32 / 4; }

// Each thread gets the value for its own query, from the threads that held it.
template <class T, class Get> __device__ __forceinline__ T for_own_row(Get value_of) {
  T mine{};
#pragma unroll
  for (int r = 0; r < HELD_ROWS; r++) {
    const T offered = __shfl_sync(WHOLE_WARP, value_of(r), threadIdx.x % 8 * 4);
    if (r == threadIdx.x % 32 / 8) mine = offered;
  }
  return mine;
}

// Calls take(r, target, product) for this thread's share of the pairs. Every thread of the block must come here.
template <class Take>
__device__ __forceinline__ void tile_products(const unsigned* queries, const unsigned* targets, int words, int n_tiles,
                                              F16Slabs& slabs, Take take) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, line = threadIdx.x / 4, chunk = threadIdx.x % 4;
  auto fetch = [&](int buffer, int tile, int word) {
#pragma unroll
    for (int row = line; row < THREADS; row += THREADS / 4)
      start_copy(slabs.queries[buffer] + chunk_at(row, chunk), queries + Index(row) * words + word + 4 * chunk);
    start_copy(slabs.targets[buffer] + chunk_at(line, chunk), targets + (Index(tile) * TILE_TARGETS + line) * words + word + 4 * chunk);
    close_copy_group();
  };

  int buffer = 0;
  __syncthreads();  // an earlier call has finished reading
  fetch(0, 0, 0);
  for (int tile = 0; tile < n_tiles; tile++) {
    float sums[2][8][4] = {};
    for (int word = 0; word < words; word += SLAB_WORDS, buffer ^= 1) {
      wait_for_copies();
      __syncthreads();  // this slab has landed, and the other has been read
      if (word + SLAB_WORDS < words) fetch(buffer ^ 1, tile, word + SLAB_WORDS);
      else if (tile + 1 < n_tiles) fetch(buffer ^ 1, tile + 1, 0);
#pragma unroll
      for (int step = 0; step < 4; step += 2) {
        unsigned a[2][4], b[4];
#pragma unroll
        for (int m = 0; m < 2; m++) load_matrices(a[m], slabs.queries[buffer] + chunk_at(warp * 32 + m * 16 + lane % 16, step + lane / 16));
#pragma unroll
        for (int n = 0; n < 8; n += 2) {
          load_matrices(b, slabs.targets[buffer] + chunk_at(n * 8 + lane / 16 * 8 + lane % 8, step + lane / 8 % 2));
#pragma unroll
          for (int m = 0; m < 2; m++) multiply_f16(sums[m][n], a[m], b[0], b[1]), multiply_f16(sums[m][n + 1], a[m], b[2], b[3]);
        }
      }
    }
#pragma unroll
    for (int column = 0; column < 16; column++)
#pragma unroll
      for (int r = 0; r < HELD_ROWS; r++)
        take(r, tile * TILE_TARGETS + column / 2 * 8 + lane % 4 * 2 + column % 2, sums[r / 2][column / 2][r % 2 * 2 + column % 2]);
  }
}
