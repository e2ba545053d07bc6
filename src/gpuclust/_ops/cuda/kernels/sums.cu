// Sums by label. Each label's rows are cut into pieces; one block adds a piece, then one block adds a label's pieces.
// A block's threads form `width` columns, one for each feature in turn, and THREADS / width lines.

__device__ int width_for(int columns) {
  int width = 1;
  while (width < columns && width < THREADS) width *= 2;
  return width;
}

// A row of `partial` is d sums of w (x - anchor), the sum of w, and the sum of w |x - anchor|^2.
extern "C" __global__ void __launch_bounds__(THREADS) sum_pieces(
    const Element* X, int d, const double* weights, const double* anchors, const Index* order, const Index* starts,
    const Index* first_pieces, int k, int piece_rows, double* partial) {
  __shared__ double shared[THREADS];
  const Index piece = blockIdx.x;
  if (piece >= first_pieces[k]) return;
  int label = 0;
  for (int beyond = k; beyond - label > 1;) {
    const int middle = (label + beyond) / 2;
    if (first_pieces[middle] <= piece) label = middle; else beyond = middle;
  }
  const Index start = starts[label] + (piece - first_pieces[label]) * piece_rows;
  const Index stop = min(start + piece_rows, starts[label + 1]);
  const int width = width_for(d), line = threadIdx.x / width;
  double* result = partial + piece * (d + 2);

  double weight_sum = 0, squares = 0;
  for (int first_feature = 0; first_feature < d; first_feature += width) {
    const int feature = first_feature + threadIdx.x % width;
    double sum = 0;
    if (feature < d) {
      const double anchor = anchors[Index(label) * d + feature];
      for (Index place = start + line; place < stop; place += THREADS / width) {
        const Index row = order[place];
        const double weight = weights ? weights[row] : 1.0, offset = widen(X[row * d + feature]) - anchor;
        sum += weight * offset;
        squares += weight * offset * offset;
        if (feature == 0) weight_sum += weight;
      }
    }
    sum = sum_lines(sum, width, shared);
    if (line == 0 && feature < d) result[feature] = sum;
  }
  weight_sum = sum_lines(weight_sum, 1, shared);
  squares = sum_lines(squares, 1, shared);
  if (threadIdx.x == 0) result[d] = weight_sum, result[d + 1] = squares;
}

extern "C" __global__ void __launch_bounds__(THREADS) add_pieces(const Element* partial, int columns,
                                                                 const Index* first_pieces, double* sums) {
  __shared__ double shared[THREADS];
  const Index label = blockIdx.x;
  const int width = width_for(columns), line = threadIdx.x / width;
  for (int first_column = 0; first_column < columns; first_column += width) {
    const int column = first_column + threadIdx.x % width;
    double sum = 0;
    if (column < columns)
      for (Index piece = first_pieces[label] + line; piece < first_pieces[label + 1]; piece += THREADS / width)
        sum += partial[piece * columns + column];
    sum = sum_lines(sum, width, shared);
    if (line == 0 && column < columns) sums[label * columns + column] = sum;
  }
}

// With few labels and features, no sort is needed: each warp adds its rows into a table of its own.
constexpr int WARPS = THREADS / WARP;

// The first parameter only picks the build that the sums use.
extern "C" __global__ void first_members(const Element*, const int* labels, Index n, int* firsts) {
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (row < n && row < firsts[labels[row]]) atomicMin(firsts + labels[row], int(row));
}

extern "C" __global__ void __launch_bounds__(THREADS) sum_tables(const Element* X, Index n, int d, const int* labels,
                                                                 const double* anchors, int k, double* partial) {
  __shared__ double tables[WARPS][TABLE_VALUES];
  const int lane = threadIdx.x % 32, size = k * (d + 2);
  double* table = tables[threadIdx.x / 32];
  for (int at = lane; at < size; at += 32) table[at] = 0;
  __syncwarp();
  const Index start = Index(blockIdx.x) * TABLE_ROWS;
  for (Index row = start + threadIdx.x; row - lane < min(start + TABLE_ROWS, n); row += THREADS) {
    const int label = row < n ? labels[row] : -1;
    // Lanes with the same label take turns, in row order.
    const int my_turn = __popc(__match_any_sync(WHOLE_WARP, label) & ((1u << lane) - 1));
    for (int turn = 0; __any_sync(WHOLE_WARP, turn <= my_turn); turn++) {
      if (turn == my_turn && label >= 0) {
        double *sums = table + label * (d + 2), squares = 0;
        for (int feature = 0; feature < d; feature++) {
          const double offset = widen(X[row * d + feature]) - anchors[label * d + feature];
          sums[feature] += offset, squares += offset * offset;
        }
        sums[d] += 1, sums[d + 1] += squares;
      }
      __syncwarp();
    }
  }
  __syncthreads();
  for (int at = threadIdx.x; at < size; at += THREADS) {
    double sum = 0;
    for (int warp = 0; warp < WARPS; warp++) sum += tables[warp][at];
    partial[Index(blockIdx.x) * size + at] = sum;
  }
}
