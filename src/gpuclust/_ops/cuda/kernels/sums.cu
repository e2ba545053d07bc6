// Sums by label, and the centres that they give. A label's anchor is its first row in `heaviest_first`, or in X if that
// is null; a row's place there is its *rank*. A partial sum is d sums of w (x - anchor), the sum of w, and the sum of
// w |x - anchor|^2.
constexpr int IN_FLIGHT = 8;  // rows that a thread asks for before it waits for one
#define MOMENTS double *anchors, double *totals, double *sums, double *squares

__device__ __forceinline__ Index row_of(Index rank, const Index* heaviest_first) { return heaviest_first ? heaviest_first[rank] : rank; }

// A block's threads form `width` columns, one for each feature in turn, and THREADS / width lines.
__device__ int width_for(int columns) {
  int width = 1;
  while (width < columns && width < THREADS) width *= 2;
  return width;
}

// One block adds `count` partial sums that lie `pitch` apart, and writes its label's moments.
__device__ void write_moments(const Element* anchor, int d, const double* partial, Index count, Index pitch, MOMENTS) {
  __shared__ double shared[THREADS];
  const Index label = blockIdx.x;
  const int width = width_for(d + 2), line = threadIdx.x / width;
  for (int first_column = 0; first_column < d + 2; first_column += width) {
    const int column = first_column + threadIdx.x % width;
    double sum = 0;
    if (column < d + 2)
      for (Index at = line; at < count; at += THREADS / width) sum += partial[at * pitch + column];
    sum = sum_lines(sum, width, shared);
    if (line > 0) continue;
    if (column < d) sums[label * d + column] = sum, anchors[label * d + column] = widen(anchor[column]);
    if (column == d) totals[label] = sum;
    if (column == d + 1) squares[label] = sum;
  }
}

// In general, rows are sorted by keys of label and rank, and cut into pieces. A label's run within a piece has the
// slot piece + label, which rises along the keys.
extern "C" __global__ void make_keys(const Element*, const int* labels, Index n, const Index* heaviest_first, Index* keys) {
  const Index rank = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (rank < n) keys[rank] = Index(labels[row_of(rank, heaviest_first)]) << 32 | rank;
}

// The first place among the sorted keys whose slot, or else whose label, reaches this value. A whole warp searches.
__device__ __forceinline__ Index first_place(const Index* keys, Index n, Index value, bool by_slot) {
  Index low = 0;
  for (Index high = n; low < high;) {
    const Index step = (high - low + WARP - 1) / WARP, at = low + threadIdx.x % WARP * step;
    const int n_below = __popc(__ballot_sync(WHOLE_WARP, at < high && (keys[at] >> 32) + (by_slot ? at / PIECE_ROWS : 0) < value));
    high = min(high, low + n_below * step);
    if (n_below) low += (n_below - 1) * step + 1;
  }
  return low;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) sum_pieces(
    const Element* X, Index n, int d, const double* weights, const Index* heaviest_first, const Index* keys, double* partial) {
  __shared__ double shared[THREADS];
  __shared__ Index ends[2];
  const Index slot = blockIdx.x;
  if (const int warp = threadIdx.x / WARP; warp < 2)
    if (const Index end = first_place(keys, n, slot + warp, true); threadIdx.x % WARP == 0) ends[warp] = end;
  __syncthreads();
  const Index start = ends[0], stop = ends[1];
  if (start == stop) return;
  auto row_at = [&](Index place) { return row_of(keys[place] & 0xffffffff, heaviest_first); };
  static_assert(PIECE_ROWS == THREADS);
  __shared__ int rows[PIECE_ROWS];
  __shared__ double row_weights[PIECE_ROWS];
  const int count = int(stop - start);
  double squares = 0;
  const Index row = rows[threadIdx.x] = int(row_at(min(start + threadIdx.x, stop - 1)));
  double weight_sum = row_weights[threadIdx.x] = threadIdx.x >= count ? 0.0 : weights ? weights[row] : 1.0;  // spare places add nothing
  __syncthreads();
  const Element* anchor_row = X + row_at(first_place(keys, n, keys[start] >> 32, false)) * d;
  const int width = width_for(d), line = threadIdx.x / width;
  double* result = partial + slot * (d + 2);

  for (int first_feature = 0; first_feature < d; first_feature += width) {
    const int feature = first_feature + threadIdx.x % width;
    double sum = 0;
    if (feature < d) {
      const double anchor = widen(anchor_row[feature]);
      for (int place = line, lines = THREADS / width; place < count; place += IN_FLIGHT * lines) {
        Element values[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) values[i] = X[Index(rows[(place + i * lines) % unsigned(PIECE_ROWS)]) * d + feature];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
          const int at = place + i * lines;
          const double offset = widen(values[i]) - anchor, term = (at < PIECE_ROWS ? row_weights[at] : 0.0) * offset;
          sum += term, squares += term * offset;
        }
      }
    }
    sum = sum_lines(sum, width, shared);
    if (line == 0 && feature < d) result[feature] = sum;
  }
  weight_sum = sum_block(weight_sum, shared), squares = sum_block(squares, shared);
  if (threadIdx.x == 0) result[d] = weight_sum, result[d + 1] = squares;
}

extern "C" __global__ void __launch_bounds__(THREADS) add_pieces(
    const Element* X, Index n, int d, const Index* heaviest_first, const Index* keys, const double* partial, MOMENTS) {
  const Index label = blockIdx.x, start = first_place(keys, n, label, false), stop = first_place(keys, n, label + 1, false);
  const Index first_piece = start / PIECE_ROWS, count = start == stop ? 0 : (stop - 1) / PIECE_ROWS - first_piece + 1;
  const Element* anchor = X + row_of(keys[min(start, n - 1)] & 0xffffffff, heaviest_first) * d;
  write_moments(anchor, d, partial + (first_piece + label) * (d + 2), count, d + 2, anchors, totals, sums, squares);
}

// With few labels and features, no sort is needed: each warp adds its rows into a table of its own.
constexpr int WARPS = THREADS / WARP;

// `firsts` holds n - 1 before, and each label's least rank after. The first parameter only picks the build.
extern "C" __global__ void first_members(const Element*, const int* labels, Index n, const Index* heaviest_first, int k, int* firsts) {
  __shared__ int least[TABLE_VALUES];
  for (int label = threadIdx.x; label < k; label += THREADS) least[label] = int(n - 1);
  __syncthreads();
#pragma unroll 4
  for (Index rank = Index(blockIdx.x) * THREADS + threadIdx.x; rank < n; rank += Index(gridDim.x) * THREADS)
    if (int* first = least + __ldg(labels + row_of(rank, heaviest_first)); rank < *first) atomicMin(first, int(rank));
  __syncthreads();
  for (int label = threadIdx.x; label < k; label += THREADS)
    if (least[label] < firsts[label]) atomicMin(firsts + label, least[label]);
}

template <int FEATURES>
__device__ __forceinline__ void add_to_table(const Element* X, int d, const double* weights, const int* labels, Index start,
                                             Index stop, const double* anchors, double* table) {
  if constexpr (FEATURES > 1)
    if (d < FEATURES) return add_to_table<FEATURES - 1>(X, d, weights, labels, start, stop, anchors, table);
  struct Row { int label; double weight; Element values[FEATURES]; };
  auto read = [&](Index row) {
    const Index at = min(row, stop - 1);
    Row found{row < stop ? labels[at] : -1, weights ? weights[at] : 1.0};
#pragma unroll
    for (int f = 0; f < FEATURES; f++) found.values[f] = X[at * FEATURES + f];
    return found;
  };
  const int lane = threadIdx.x % WARP;
  Row next = read(start + threadIdx.x);
  for (Index row = start + threadIdx.x; row - lane < stop; row += THREADS) {
    const Row own = next;
    next = read(row + THREADS);
    double terms[FEATURES], squares = 0;
#pragma unroll
    for (int f = 0; f < FEATURES; f++) {
      const double offset = widen(own.values[f]) - anchors[max(own.label, 0) * FEATURES + f];
      terms[f] = own.weight * offset, squares += terms[f] * offset;
    }
    // Lanes with the same label take turns, in row order.
    const int my_turn = __popc(__match_any_sync(WHOLE_WARP, own.label) & ((1u << lane) - 1));
    for (int turn = 0; __any_sync(WHOLE_WARP, turn <= my_turn); turn++) {
      if (turn == my_turn && own.label >= 0) {
        double* sums = table + own.label * (FEATURES + 2);
#pragma unroll
        for (int f = 0; f < FEATURES; f++) sums[f] += terms[f];
        sums[FEATURES] += own.weight, sums[FEATURES + 1] += squares;
      }
      __syncwarp();
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) sum_tables(
    const Element* X, Index n, int d, const double* weights, const Index* heaviest_first, const int* labels, const int* firsts,
    int k, Index block_rows, double* partial) {
  __shared__ double tables[WARPS][TABLE_VALUES], anchors[TABLE_VALUES];
  const int size = k * (d + 2);
  double* table = tables[threadIdx.x / WARP];
  for (int at = threadIdx.x % WARP; at < size; at += WARP) table[at] = 0;
  for (int at = threadIdx.x; at < k * d; at += THREADS) anchors[at] = widen(X[row_of(firsts[at / d], heaviest_first) * d + at % d]);
  __syncthreads();
  const Index start = blockIdx.x * block_rows;
  add_to_table<NARROW_FEATURES - 1>(X, d, weights, labels, start, min(start + block_rows, n), anchors, table);
  __syncthreads();
  for (int at = threadIdx.x; at < size; at += THREADS) {
    double sum = 0;
    for (int warp = 0; warp < WARPS; warp++) sum += tables[warp][at];
    partial[Index(blockIdx.x) * size + at] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) add_tables(
    const Element* X, Index n, int d, const Index* heaviest_first, int* firsts, const double* partial, Index count, MOMENTS) {
  const Element* anchor = X + row_of(firsts[blockIdx.x], heaviest_first) * d;
  __syncthreads();
  if (threadIdx.x == 0) firsts[blockIdx.x] = int(n - 1);  // for the next call
  write_moments(anchor, d, partial + blockIdx.x * (d + 2), count, gridDim.x * (d + 2), anchors, totals, sums, squares);
}

// One warp makes one label's mean. `figures` has a row each for the weights, movements, scatters and errors.
extern "C" __global__ void update_centers(const double* centers, int k, int d, MOMENTS, double* means, double* figures) {
  const Index label = (Index(blockIdx.x) * THREADS + threadIdx.x) / 32;
  if (label >= k) return;
  const double weight = totals[label];
  double length = 0, movement = 0;
  for (Index at = label * d + threadIdx.x % 32; at < (label + 1) * d; at += 32) {
    const double whole = __dadd_rn(__dmul_rn(anchors[at], weight), sums[at]);
    const double mean = means[at] = weight <= 0 ? centers[at] : sums[at] == 0 ? anchors[at] : whole / weight;
    length += sums[at] * sums[at], movement += (mean - centers[at]) * (mean - centers[at]);
  }
  length = sum_across(length, 32), movement = sum_across(movement, 32);
  const double scatter = max(squares[label] - length / (weight > 0 ? weight : 1.0), 0.0);
  if (threadIdx.x % 32) return;
  figures[label] = weight, figures[k + label] = movement;
  figures[2 * Index(k) + label] = scatter, figures[3 * Index(k) + label] = scatter + weight * movement;
}
