// Building the tree of shared/tree.py: ordering the rows, laying them out, and reducing values over the nodes.
//
// A row's *position* is its place in the order. A *panel* is sixteen positions, stored feature by feature. Nodes are
// numbered as in a heap, from the root at 1.
constexpr int PANEL = PANEL_ROWS;
// Within this distance of the frame's origin the curve's cells are about even, and beyond it they widen.
constexpr double CURVE_REACH = 8;

// Writes each row's place along a Hilbert curve, by Skilling's method (AIP Conference Proceedings 707, 2004). Unlike
// Morton's curve it has no jumps, so any run of rows along it has a small box.
extern "C" __global__ void curve_keys(
    const Element* X, Index n, int d, const Element* origin, double scale, Index* keys) {
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (row >= n) return;
  const int bits = min(62 / d, 31);
  unsigned cell[CURVE_FEATURES] = {};
#pragma unroll
  for (int f = 0; f < CURVE_FEATURES; f++) {
    if (f >= d) break;
    const double offset = (widen(X[row * d + f]) - widen(origin[f])) * scale;
    cell[f] = min(unsigned((1 + offset / (fabs(offset) + CURVE_REACH)) * (1u << (bits - 1))), (1u << bits) - 1);
  }
  unsigned long long key = 0;
  for (int bit = bits - 1; bit >= 0; bit--) {
    const unsigned below = (1u << bit) - 1;
#pragma unroll
    for (int f = 0; f < CURVE_FEATURES; f++) {
      if (f >= d) break;
      const unsigned is_set = cell[f] >> bit & 1, swapped = is_set ? 0 : (cell[0] ^ cell[f]) & below;
      cell[0] ^= is_set ? below : swapped, cell[f] ^= swapped;
      key = key << 1 | ((key & 1) ^ is_set);  // undoes the Gray code
    }
  }
  keys[row] = Index(key);
}

// Writes the leaf of another tree that each row reaches by always stepping to the child whose box is nearer.
extern "C" __global__ void find_homes(
    const Element* X, Index n, int d, const Element* lows, const Element* highs, int depth, int* homes) {
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (row >= n) return;
  Index node = 1;
  for (int level = 0; level < depth; level++) {
    Element to_child[2] = {};
    for (int f = 0; f < d; f++)
#pragma unroll
      for (int side = 0; side < 2; side++) {
        const Index at = (2 * node + side) * d + f;
        const Element gap = max(max(lows[at] - X[row * d + f], X[row * d + f] - highs[at]), Element(0));
        to_child[side] += gap * gap;
      }
    node = 2 * node + (to_child[1] < to_child[0]);
  }
  homes[row] = int(node - (1 << depth));
}

// Writes `n` rows into panels in the order `sorted`, with the maps from position to row and, unless that is null, back.
// A null `sorted` keeps their own order. Positions past the rows repeat the last.
// With `keys`, it counts in `n_blurred` the rows that have the key of a different row 64 positions earlier,
// which shows that the curve is too coarse there.
extern "C" __global__ void arrange_rows(
    const Element* X, Index n, int d, const Index* sorted, const Index* keys, int* order, int* position_of,
    Element* panels, int* n_blurred) {
  const Index position = Index(blockIdx.x) * THREADS + threadIdx.x, place = min(position, n - 1);
  const Index row = sorted ? sorted[place] : place, earlier = keys ? sorted[max(place - 2 * WARP, Index(0))] : row;
  order[position] = int(row);
  if (position_of && position < n) position_of[row] = int(position);
  const bool is_tied = keys && keys[row] == keys[earlier];
  bool differs = false;
  for (int f = 0; f < d; f++) {
    panels[(position / PANEL * d + f) * PANEL + position % PANEL] = X[row * d + f];
    differs |= is_tied && X[row * d + f] != X[earlier * d + f];
  }
  if (differs) atomicAdd(n_blurred, 1);
}

// Reduces one level of the tree into the levels above it, by a sum, a minimum or a maximum as `how` says. A block takes
// 256 values of one column up eight levels. The level that is read has `count` places: positions, whose values are in
// `panels`, or nodes if that is null. Places with no rows have the value `empty`.
template <class T>
__device__ __forceinline__ void fold(
    T* nodes, const T* panels, Index n_positions, Index count, Index n_leaves, int columns, int how, T empty) {
  __shared__ T shared[THREADS];
  const Index subtree = blockIdx.x / columns, column = blockIdx.x % columns, at = subtree * THREADS + threadIdx.x;
  T value = empty;
  if (panels ? at < n_positions : at < count)
    value = panels ? panels[(at / PANEL * columns + column) * PANEL + at % PANEL]
                   : nodes[(count + at) * columns + column];
  if (at == 0) nodes[column] = empty;
  for (int width = THREADS / 2; width >= 1 && count > 1; width /= 2) {
    shared[threadIdx.x] = value, count /= 2;
    __syncthreads();
    if (const Index place = subtree * width + threadIdx.x; threadIdx.x < width && place < count) {
      const T left = shared[2 * threadIdx.x], right = shared[2 * threadIdx.x + 1];
      value = how == SUM ? left + right : how == LEAST ? min(left, right) : max(left, right);
      if (count <= n_leaves) nodes[(count + place) * columns + column] = value;
    }
    __syncthreads();
  }
}

extern "C" __global__ void fold_reals(
    Element* nodes, const Element* panels, Index n_positions, Index count, Index n_leaves, int columns, int how,
    double empty) {
  fold(nodes, panels, n_positions, count, n_leaves, columns, how, Element(empty));
}

extern "C" __global__ void fold_integers(
    int* nodes, const int* panels, Index n_positions, Index count, Index n_leaves, int columns, int how, double empty) {
  fold(nodes, panels, n_positions, count, n_leaves, columns, how, int(empty));
}
