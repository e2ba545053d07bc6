// Neighbour searches on the tree of tree.py. A warp takes 32 neighbouring queries, one in each thread, and walks
// the tree as one: every thread reads the same box or panel, and a thread's tile is its query by sixteen rows.
// On tensor cores, the whole block walks as one.
//
// A walk needs no stack. It counts leaves `at` 0, 1, 2, ... and visits leaf `at ^ home`, so it starts at home and
// works outward. It stands on the node `height` levels above that leaf, and goes down or skips past.
constexpr int PANEL = PANEL_ROWS;
using Bits = unsigned long long;

// Every walking kernel starts with these. Positions come in whole blocks.
#define WALK_PARAMETERS                                                                                       \
  const Element *panels, const Element *lows, const Element *highs, int d, int leaf_rows, int depth,          \
      double relative_error, double error_floor, const Element *queries, const Element *X, const double *divisors, \
      const int *order, const Element *Q, const double *query_divisors, const int *query_order, double scale, int words, \
      const unsigned *packed, const float *target_lows, const float *target_slacks, const unsigned *query_words, \
      const float *query_lows, const float *query_slacks, Index first
#define START_WALK                                                                                              \
  WALK_MEMORY;                                                                                                  \
  const Index position = first + Index(blockIdx.x) * THREADS + threadIdx.x;                                     \
  const Walker walker{panels, lows, highs, d, leaf_rows, depth, relative_error, error_floor,                    \
                      row_in(queries, position, d), {X, divisors}, {Q, query_divisors}, order, query_order[position], F16_FILTER}

#if TENSOR_CORES
constexpr int TOGETHER = THREADS, WALK_BLOCKS = 1;
#define WALK_MEMORY __shared__ F16Slabs slabs
#define F16_FILTER \
  {slabs, scale, words, packed, target_lows, target_slacks, query_words + (position - threadIdx.x) * words, query_lows[position], query_slacks[position]}
__device__ __forceinline__ bool anyone(bool wants) { return __syncthreads_or(wants); }

struct LeafFilter {
  F16Slabs& slabs;
  double scale;
  int words;
  const unsigned* packed;
  const float *lows, *slacks;
  const unsigned* queries;
  float low, slack;

  // A bit for each of the leaf's 64 rows that may be within this thread's radius, and for each that surely is.
  __device__ __forceinline__ void sift(int start, double squared_radius, double margin, Bits& maybe, Bits& surely) const {
    const bool is_ordinary = low < LARGEST_F16_QUERY;
    const float outer = is_ordinary ? float((squared_radius + margin) * scale * scale - low) : infinity();
    const float inner = is_ordinary ? float((squared_radius - margin) * scale * scale - low - slack) : -infinity();
    float outers[HELD_ROWS], inners[HELD_ROWS];
    Bits maybes[HELD_ROWS] = {}, sures[HELD_ROWS] = {};
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++)
      outers[r] = __shfl_sync(WHOLE_WARP, outer, held_row(r) % 32), inners[r] = __shfl_sync(WHOLE_WARP, inner, held_row(r) % 32);
    tile_products(queries, packed + Index(start) * words, words, 1, slabs, [&](int r, int target, float product) {
      const float score = fmaf(-2.f, product, lows[start + target]);
      maybes[r] |= Bits(!(score > outers[r])) << target, sures[r] |= Bits(score + slacks[start + target] < inners[r]) << target;
    });
    maybe = for_own_row<Bits>([&](int r) { return sum_across(maybes[r], 4); });
    surely = for_own_row<Bits>([&](int r) { return sum_across(sures[r], 4); });
  }
};
#else
constexpr int TOGETHER = 32, WALK_BLOCKS = 2;
#define WALK_MEMORY
#define F16_FILTER {}
__device__ __forceinline__ bool anyone(bool wants) { return __any_sync(WHOLE_WARP, wants); }

struct LeafFilter {
  __device__ __forceinline__ void sift(int, double, double, Bits& maybe, Bits& surely) const { maybe = ~Bits(0), surely = 0; }
};
#endif

// A row's features lie PANEL apart.
__device__ __forceinline__ const Element* row_in(const Element* panels, Index position, int d) {
  return panels + position / PANEL * d * PANEL + position % PANEL;
}

struct Walker {
  const Element *panels, *lows, *highs;
  int d, leaf_rows, depth;
  double relative_error, error_floor;
  const Element* query;
  Points points, query_points;
  const int* order;
  int query_row;
  LeafFilter filter;

  // To a box's nearest point or its farthest. Rounding is monotonic, so these bound the reference exactly.
  template <bool FARTHEST = false> __device__ double box_distance(int node) const {
    double sum = 0;
    for (int feature = 0; feature < d; feature++) {
      const double value = widen(query[feature * PANEL]);
      const double low = widen(lows[Index(node) * d + feature]), high = widen(highs[Index(node) * d + feature]);
      const double gap = FARTHEST ? max(value - low, high - value) : max(max(low - value, value - high), 0.0);
      sum = add_squared_difference(sum, gap, 0);
    }
    return sum;
  }

  __device__ double exact_distance(int position) const {
    return reference_distance(query_points, query_row, points, order[position], d);
  }

  // A bit for each row of the panel that starts here, set if the row is within the radius.
  __device__ unsigned hits(int start, double squared_radius) const {
    struct alignas(16) Column { Element rows[PANEL]; };
    const Column* columns = reinterpret_cast<const Column*>(row_in(panels, start, d));
    Element sums[PANEL] = {};
    for (int feature = 0; feature < d; feature++) {
      const Element value = query[feature * PANEL];
      const Column column = columns[feature];
#pragma unroll
      for (int r = 0; r < PANEL; r++) sums[r] += (column.rows[r] - value) * (column.rows[r] - value);
    }
    const Element surely = Element(squared_radius * (1 - relative_error) - error_floor);
    const Element possibly = Element(squared_radius * (1 + relative_error) + error_floor);
    unsigned inside = 0, unsure = 0;
#pragma unroll
    for (int r = 0; r < PANEL; r++) inside |= (sums[r] < surely) << r, unsure |= (sums[r] <= possibly) << r;
    for (unsure &= ~inside; unsure; unsure &= unsure - 1)
      inside |= (exact_distance(start + __ffs(unsure) - 1) <= squared_radius) << (__ffs(unsure) - 1);
    return inside;
  }

  // wants(node, at, height) says whether this thread needs a node; meet(position) takes each row within radius().
  template <class Wants, class Radius, class Meet>
  __device__ __forceinline__ void walk(int home, int at, int height, int end, Wants wants, Radius radius, Meet meet) const {
    while (at < end) {
      const bool wanted = wants(((1 << depth) + (at ^ home)) >> height, at, height);
      if (anyone(wanted)) {
        if (height > 0) {
          height--;
          continue;
        }
        const int first = (at ^ home) * leaf_rows;
        Bits maybe, surely;
        filter.sift(first, radius(), radius() * (relative_error + 0x1p-20) + error_floor, maybe, surely);
        for (int start = first; wanted && start < first + leaf_rows; start += PANEL, maybe >>= PANEL, surely >>= PANEL) {
          unsigned rows = (maybe & ~surely) % (1 << PANEL) ? hits(start, radius()) : surely % (1 << PANEL);
          for (; rows; rows &= rows - 1) meet(start + __ffs(rows) - 1);
        }
      }
      at += 1 << height;
      height = __ffs(at) - 1;
      if (at == 1 << height) home &= -at;  // cross each new subtree left to right, which meets identical rows lowest first
    }
  }

  __device__ int home_of(Index position) const { return position / TOGETHER * TOGETHER / leaf_rows; }
};

extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) weigh_within(
    WALK_PARAMETERS, double squared_radius, const double* weights, const double* node_weights, double enough, double* totals) {
  START_WALK;
  double total = 0;
  int counted_up_to = 0;
  auto wants = [&](int node, int at, int height) {
    if (total >= enough || at < counted_up_to || node_weights[node] == 0) return false;
    if (walker.box_distance(node) > squared_radius) return false;
    if (walker.box_distance<true>(node) > squared_radius) return true;
    total += node_weights[node], counted_up_to = at + (1 << height);
    return false;
  };
  const bool is_own = queries == panels;
  walker.walk(is_own ? walker.home_of(position) : 0, 0, is_own ? 0 : depth, 1 << depth, wants, [&] { return squared_radius; },
              [&](int other) { total += weights[other]; });
  totals[position] = total;
}

extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) pairs_within(
    WALK_PARAMETERS, double squared_radius, Index n, const Index* starts, Index* pairs) {
  START_WALK;
  Index next = starts[position];
  auto wants = [&](int node, int, int) { return next < starts[position + 1] && walker.box_distance(node) <= squared_radius; };
  walker.walk(0, 0, depth, 1 << depth, wants, [&] { return squared_radius; }, [&](int other) {
    if (other < n) pairs[next++] = Index(walker.query_row) << 32 | order[other];
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) least_label_within(
    WALK_PARAMETERS, double squared_radius, const int* labels, const int* node_labels, int* result) {
  START_WALK;
  int least = result[position];
  auto wants = [&](int node, int, int) { return node_labels[node] < least && walker.box_distance(node) <= squared_radius; };
  walker.walk(0, 0, depth, 1 << depth, wants, [&] { return squared_radius; },
              [&](int other) { least = min(least, labels[other]); });
  result[position] = least;
}

// Halves the path on the way. A race can only put another ancestor in a parent's place.
__device__ int find(volatile int* parents, int here) {
  for (;;) {
    const int parent = parents[here], above = parents[parent];
    if (above == parent) return parent;
    parents[here] = above;
    here = above;
  }
}

// A root is always the position of its set's first row, so the result is the same however threads interleave.
__device__ int unite(const int* order, int* parents, int one, int other) {
  for (;;) {
    one = find(parents, one), other = find(parents, other);
    if (one == other) return one;
    const int kept = order[one] < order[other] ? one : other, hung = kept == one ? other : one;
    if (atomicCAS(parents + hung, hung, kept) == hung) return kept;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) link_within(
    WALK_PARAMETERS, double squared_radius, int* parents, const int* node_roots, int low, int high) {
  START_WALK;
  int root = parents[position];  // may be out of date: an equal root proves a link, and another only costs a look
  auto wants = [&](int node, int, int height) {
    const int shared = node_roots[node];
    if (root < 0 || shared == NO_MEMBERS || Index((node << height) - (1 << depth)) * leaf_rows > position) return false;
    if (shared != MIXED && find(parents, shared) == (root = find(parents, root))) return false;
    return walker.box_distance(node) <= squared_radius;
  };
  auto meet = [&](int other) {
    if (other < position && parents[other] >= 0 && parents[other] != root) root = unite(order, parents, root, other);
  };
  walker.walk(walker.home_of(position), low ? 1 << low : 0, low, 1 << high, wants, [&] { return squared_radius; }, meet);
}

// The first parameter only picks the build that the walks use.
extern "C" __global__ void find_roots(const Element*, int* parents, Index n, int* roots) {
  const Index position = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (position < n) roots[position] = parents[position] < 0 ? -1 : find(parents, position);
}

// A query's neighbours so far, with the worst on top.
struct Heap {
  double* distances;
  int* rows;

  __device__ bool is_after(int place, double distance, int row) const {
    return distances[place] > distance || (distances[place] == distance && rows[place] > row);
  }

  __device__ void replace_top(int size, double distance, int row) const {
    int place = 0;
    for (int child = 1; child < size; place = child, child = 2 * child + 1) {
      if (child + 1 < size && is_after(child + 1, distances[child], rows[child])) child++;
      if (!is_after(child, distance, row)) break;
      distances[place] = distances[child], rows[place] = rows[child];
    }
    distances[place] = distance, rows[place] = row;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) k_nearest(
    WALK_PARAMETERS, Index n, const int* node_first_rows, const int* homes, const double* radii, int k,
    double* distances, int* rows) {
  START_WALK;
  const Heap heap{distances + position * k, rows + position * k};
  for (int place = 0; place < k; place++) heap.distances[place] = radii[position], heap.rows[place] = NONE;
  auto wants = [&](int node, int, int) { return heap.is_after(0, walker.box_distance(node), node_first_rows[node]); };
  auto meet = [&](int other) {
    const double distance = walker.exact_distance(other);
    if (other < n && heap.is_after(0, distance, order[other])) heap.replace_top(k, distance, order[other]);
  };
  walker.walk(homes[position / TOGETHER * TOGETHER], 0, 0, 1 << depth, wants, [&] { return heap.distances[0]; }, meet);
  for (int size = k - 1; size > 0; size--) {
    const double distance = heap.distances[0];
    const int row = heap.rows[0];
    heap.replace_top(size, heap.distances[size], heap.rows[size]);
    heap.distances[size] = distance, heap.rows[size] = row;
  }
}
