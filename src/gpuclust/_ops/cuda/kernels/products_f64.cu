// The products between the columns of A = (X - origin) * roots, which are AᵀA, on the float64 tensor cores of sm_90 and
// later. A is never stored: each block widens, centres and weighs the values as it reads them.
constexpr int SLAB_ROWS = 16;           // that a block multiplies between two waits
constexpr int PITCH = PRODUCT_TILE + 4;  // of a slab's rows in shared memory, so that a warp's reads use every bank
constexpr int LINES = THREADS / PRODUCT_TILE, HELD = SLAB_ROWS / LINES;  // a thread reads HELD rows of one feature

// Adds the product of a 16 x 4 and a 4 x 8 matrix to 16 x 8 sums. With g = lane / 4 and t = lane % 4, a lane holds
// a[g][t] and a[g + 8][t], b[t][g], and the sums of rows g and g + 8 in columns 2 t and 2 t + 1.
__device__ __forceinline__ void multiply_f64(double (&sums)[4], const double (&a)[2], double b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(b));
}

// Writes AᵀA to `products`, and the weighted sums of the columns of X - origin to `sums`, for each stripe of
// `stripe_rows` rows. `roots` are the roots of the rows' weights, or null. `sums` has LINES rows for each stripe.
//
// A block takes one stripe and one pair of tiles of features, and also writes the mirror image of its products. Each
// warp holds 64 by 32 of them.
extern "C" __global__ void __launch_bounds__(THREADS, 1) centered_products(
    const Element* X, Index n, int d, const double* origin, const double* roots, Index stripe_rows, double* sums,
    double* products) {
  __shared__ double slabs[2][SLAB_ROWS][PITCH];
  const int n_tiles = (d + PRODUCT_TILE - 1) / PRODUCT_TILE, n_pairs = n_tiles * (n_tiles + 1) / 2;
  int tiles[2] = {int(blockIdx.x % n_pairs), 0};
  while (tiles[0] > tiles[1]) tiles[0] -= ++tiles[1];
  const Index stripe = blockIdx.x / n_pairs, stop = min(n, (stripe + 1) * stripe_rows);

  const int column = threadIdx.x % PRODUCT_TILE, line = threadIdx.x / PRODUCT_TILE;
  const int features[2] = {tiles[0] * PRODUCT_TILE + column, tiles[1] * PRODUCT_TILE + column};
  const double from[2] = {origin[min(features[0], d - 1)], origin[min(features[1], d - 1)]};
  Element values[2][HELD];
  auto read = [&](Index first) {
#pragma unroll
    for (int i = 0; i < 2 * HELD; i++)
      values[i % 2][i / 2] = X[min(first + line + i / 2 * LINES, stop - 1) * d + min(features[i % 2], d - 1)];
  };

  const int warp = threadIdx.x / WARP, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
  const int first_row = warp % 2 * 64, first_column = warp / 2 * 32;  // of this warp's products, within the tiles
  const bool is_needed = tiles[0] * PRODUCT_TILE + first_row < d && tiles[1] * PRODUCT_TILE + first_column < d;
  double totals[4][4][4] = {}, sum = 0;
  read(stripe * stripe_rows);
  for (Index first = stripe * stripe_rows; first < stop; first += SLAB_ROWS) {
    __syncthreads();  // the last slab has been multiplied
#pragma unroll
    for (int i = 0; i < HELD; i++) {
      const int row = line + i * LINES;
      const double root = first + row >= stop ? 0 : roots ? roots[first + row] : 1;
      const double left = (widen(values[0][i]) - from[0]) * root;
      slabs[0][row][column] = left, slabs[1][row][column] = (widen(values[1][i]) - from[1]) * root;
      sum += left * root;
    }
    __syncthreads();
    read(first + SLAB_ROWS);  // these arrive during the products
    if (!is_needed) continue;
#pragma unroll 1
    for (int row = t; row < SLAB_ROWS; row += 4)
#pragma unroll
      for (int m = 0; m < 4; m++) {
        const double a[2] = {slabs[0][row][first_row + 16 * m + g], slabs[0][row][first_row + 16 * m + g + 8]};
#pragma unroll
        for (int j = 0; j < 4; j++) multiply_f64(totals[m][j], a, slabs[1][row][first_column + 8 * j + g]);
      }
  }

  if (tiles[0] == tiles[1] && features[0] < d) sums[(stripe * LINES + line) * d + features[0]] = sum;
  double* const own = products + stripe * d * d;
#pragma unroll
  for (int i = 0; i < 64; i++) {
    const Index row = tiles[0] * PRODUCT_TILE + first_row + i / 16 * 16 + i % 4 / 2 * 8 + g;
    const Index other = tiles[1] * PRODUCT_TILE + first_column + i / 4 % 4 * 8 + 2 * t + i % 2;
    if (row <= other && other < d) own[row * d + other] = own[other * d + row] = totals[i / 16][i / 4 % 4][i % 4];
  }
}
