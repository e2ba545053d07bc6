// Sums by label. Each label's rows are cut into pieces; one block adds a piece, then one block adds a label's pieces.
// A block's threads form `width` columns, one for each feature in turn, and THREADS / width lines.

__device__ int width_for(int columns) {
  int width = 1;
  while (width < columns && width < THREADS) width *= 2;
  return width;
}

// The sum down each column, in the threads of the first line.
__device__ double sum_lines(double value, int width, double* shared) {
  for (int half = THREADS / 2; half >= width; half /= 2) {
    shared[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < half) value += shared[threadIdx.x + half];
    __syncthreads();
  }
  return value;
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
