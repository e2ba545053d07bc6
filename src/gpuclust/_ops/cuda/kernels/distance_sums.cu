// Sums of distances from queries to groups of rows. A group's rows are consecutive, and are cut into runs called
// *pieces*.
constexpr int ROWS = 32, FEATURES = 32;  // that a block stages at a time

// Sums each query's weighted distances to each piece. `columns` is the `count` queries transposed, and `sums` is pieces
// by queries. `measure` picks the Euclidean distance, or the angle between unit vectors.
//
// A block takes 256 queries and one piece, and a thread holds one query. The block stages 32 rows by 32 features at a
// time in shared memory, which all its threads read together.
extern "C" __global__ void __launch_bounds__(THREADS, 2) sum_distances(
    const Element* X, Index first_block, int d, const Element* weights, int measure, const Index* piece_starts,
    Index n_pieces, const Element* columns, Index count, double* sums) {
  __shared__ struct alignas(16) { Element values[FEATURES][ROWS + 4]; } slab;
  __shared__ Element factors[ROWS];
  const Index block = first_block + blockIdx.x, piece = block % n_pieces, stop = piece_starts[piece + 1];
  const Index mine = block / n_pieces * THREADS + threadIdx.x, query = min(mine, count - 1);
  double sum = 0;
  for (Index first = piece_starts[piece]; first < stop; first += ROWS) {
    Element squared[ROWS] = {};
    for (int first_feature = 0; first_feature < d; first_feature += FEATURES) {
      const int features = min(FEATURES, d - first_feature);
      __syncthreads();  // the last slab has been read
      for (int r = threadIdx.x / FEATURES, f = threadIdx.x % FEATURES; r < ROWS && f < features;
           r += THREADS / FEATURES)
        slab.values[f][r] = X[min(first + r, stop - 1) * d + first_feature + f];
      if (const Index row = first + threadIdx.x; threadIdx.x < ROWS)
        factors[threadIdx.x] = row >= stop ? 0 : weights ? weights[row] : 1;
      __syncthreads();
      for (int f = 0; f < features; f++) {
        const Element value = columns[(first_feature + f) * count + query];
#pragma unroll
        for (int r = 0; r < ROWS; r++) squared[r] += (slab.values[f][r] - value) * (slab.values[f][r] - value);
      }
    }
    Element few = 0;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      const Element chord = sqrt(squared[r]);
      few += factors[r] * (measure == CHORD ? chord : 2 * asin(min(chord / 2, Element(1))));
    }
    sum += few;
  }
  if (mine < count) sums[piece * count + mine] = sum;
}

// Adds the pieces' sums into `by_group`, which is queries by groups. One thread takes one query and one group.
extern "C" __global__ void add_piece_sums(
    const double* sums, Index count, const Index* first_pieces, Index n_groups, double* by_group) {
  const Index at = Index(blockIdx.x) * THREADS + threadIdx.x, group = at / count, query = at % count;
  if (group >= n_groups) return;
  double sum = 0;
  for (Index piece = first_pieces[group]; piece < first_pieces[group + 1]; piece++) sum += sums[piece * count + query];
  by_group[query * n_groups + group] = sum;
}
