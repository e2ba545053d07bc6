// Neighbour searches on the tree of shared/tree.py. Arrays are by node or by *position*, a row's place in the tree's
// order. A *panel* is sixteen positions, stored feature by feature.
//
// A warp takes 32 neighbouring queries, one in each thread, and walks the tree as one: every thread reads the same box
// or panel, and a thread's tile is its query by sixteen rows. On tensor cores, the whole block walks as one.
//
// A walk needs no stack. It counts leaves `at` 0, 1, 2, ... and visits leaf `at ^ home`, so it starts at the leaf
// `home` and works outward. It stands on the node `height` levels above the leaf that it visits, and goes down or skips
// past.
constexpr int PANEL = PANEL_ROWS;
using Bits = unsigned long long;

// Every walking kernel starts with these parameters: the tree's panels and boxes, the error of differences between rows
// in panels, the queries in panels, both sets of points for the reference, both in f16, and the launch's first query.
//
// Positions come in whole blocks. Where queries are too few to fill a card, the tree is cut into *parts*, subtrees of
// one height, and a block walks only one. Each part then has its own results.
#define WALK_PARAMETERS \
  const Element *panels, const Element *lows, const Element *highs, int d, int leaf_rows, int depth, int part_height, \
    double relative_error, double error_floor, const Element *queries, Index n_queries, const Element *X, \
    const double *divisors, const int *order, const Element *Q, const double *query_divisors, const int *query_order, \
    double scale, int words, const unsigned *packed, const float *target_lows, const float *target_slacks, \
    const unsigned *query_words, const float *query_lows, const float *query_slacks, Index first
#define START_WALK \
  WALK_MEMORY; \
  const int part = blockIdx.x % (1 << (depth - part_height)); \
  const Index position = first + Index(blockIdx.x >> (depth - part_height)) * THREADS + threadIdx.x; \
  [[maybe_unused]] const Index result_at = part * n_queries + position; \
  const Walker walker{panels, lows, highs, d, leaf_rows, depth, part, part_height, relative_error, error_floor, \
                      row_in(queries, position, d), {X, divisors}, {Q, query_divisors}, order, query_order[position], F16_FILTER}

// Features that a box test reads first. With more, boxes seldom prune, and cost more than a tile.
constexpr int BOX_FEATURES = 64;

// A squared radius for the reference, and two limits for a sum of squared differences in Element. A sum under `surely`
// is within the radius, and one over `possibly` is not.
struct Radius {
  double exact;
  Element surely, possibly;
};

// The two builds differ in how many threads walk together, and in whether an f16 filter sifts a leaf's rows first.
// `anyone` returns whether any of the threads that walk together wants a node.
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

  // Sets a bit in `maybe` for each of the leaf's 64 rows that may be within this thread's radius, and in `surely` for
  // each that surely is. `margin` covers the error of the rows in panels.
  __device__ __forceinline__ void sift(
      int start, double squared_radius, double margin, Bits& maybe, Bits& surely) const {
    const bool is_ordinary = low < LARGEST_F16_QUERY;
    const float outer = is_ordinary ? float((squared_radius + margin) * scale * scale - low) : infinity();
    const float inner = is_ordinary ? float((squared_radius - margin) * scale * scale - low - slack) : -infinity();
    float outers[HELD_ROWS], inners[HELD_ROWS];
    Bits maybes[HELD_ROWS] = {}, sures[HELD_ROWS] = {};
#pragma unroll
    for (int r = 0; r < HELD_ROWS; r++)
      outers[r] = __shfl_sync(WHOLE_WARP, outer, held_row(r) % 32),
      inners[r] = __shfl_sync(WHOLE_WARP, inner, held_row(r) % 32);
    tile_products(queries, packed + Index(start) * words, lows + start, words, 1, slabs, [&](int, Products& products) {
#pragma unroll
      for (int pair = 0; pair < HELD_ROWS * 16; pair++) {
        const int r = pair / 16, place = pair % 16 / 2 * 8 + pair % 2;  // as for the first of the four threads
        const float score = -2 * products.at(r, pair % 16);
        maybes[r] |= Bits(!(score > outers[r])) << place;
        sures[r] |= Bits(score + slacks[start + Products::target(pair % 16)] < inners[r]) << place;
      }
    });
    maybe = for_own_row<Bits>([&](int r) { return sum_across(maybes[r] << Products::target(0), 4); });
    surely = for_own_row<Bits>([&](int r) { return sum_across(sures[r] << Products::target(0), 4); });
  }
};
#else
constexpr int TOGETHER = 32, WALK_BLOCKS = 2;
#define WALK_MEMORY
#define F16_FILTER {}
__device__ __forceinline__ bool anyone(bool wants) { return __any_sync(WHOLE_WARP, wants); }

struct LeafFilter {
  __device__ __forceinline__ void sift(int, double, double, Bits& maybe, Bits& surely) const {
    maybe = ~Bits(0), surely = 0;
  }
};
#endif

// Returns the address of a row's first feature. Its features lie PANEL apart.
__device__ __forceinline__ const Element* row_in(const Element* panels, Index position, int d) {
  return panels + position / PANEL * d * PANEL + position % PANEL;
}

// One thread's query, and the tree that it walks.
struct Walker {
  const Element *panels, *lows, *highs;
  int d, leaf_rows, depth, part, part_height;
  double relative_error, error_floor;
  const Element* query;
  Points points, query_points;
  const int* order;
  int query_row;
  LeafFilter filter;

  __device__ Radius radius(double squared) const {
    return {squared, Element(squared * (1 - relative_error) - error_floor),
            Element(squared * (1 + relative_error) + error_floor)};
  }

  // Returns the squared distance, over the first `features`, from the query to a box's nearest point or its farthest.
  // In float64, rounding is monotonic, so these bound the reference exactly.
  template <class T, bool FARTHEST> __device__ __forceinline__ T box_distance(int node, int features) const {
    auto read = [](Element value) { if constexpr (sizeof(T) == 8) return widen(value); else return value; };
    T sum = 0;
    for (int feature = 0; feature < features; feature++) {
      const T value = read(query[feature * PANEL]), low = read(lows[Index(node) * d + feature]),
              high = read(highs[Index(node) * d + feature]);
      const T gap = FARTHEST ? max(value - low, high - value) : max(max(low - value, value - high), T(0));
      if constexpr (sizeof(T) == 8) sum = add_squared_difference(sum, gap, 0); else sum += gap * gap;
    }
    return sum;
  }

  // Returns whether a node's box could hold a row inside the radius, or one on its edge if those count.
  __device__ __forceinline__ bool could_reach(int node, const Radius& radius, bool edge_counts = true) const {
    const Element rough = box_distance<Element, false>(node, min(d, BOX_FEATURES));
    if (rough > radius.possibly || rough < radius.surely) return rough < radius.surely;
    const double exact = box_distance<double, false>(node, d);
    return exact < radius.exact || (edge_counts && exact == radius.exact);
  }

  // Returns whether a node's whole box is surely inside the radius. For wide rows it doesn't try, and returns false.
  __device__ __forceinline__ bool surely_holds(int node, const Radius& radius) const {
    return d <= BOX_FEATURES && box_distance<Element, true>(node, d) < radius.surely;
  }

  __device__ double exact_distance(int position) const {
    return reference_distance(query_points, query_row, points, order[position], d);
  }

  // Returns a bit for each row of the panel at position `start`, set if the row is within the radius. The reference
  // decides the close calls.
  __device__ unsigned hits(int start, const Radius& radius) const {
    struct alignas(16) Column { Element rows[PANEL]; };
    const Column* columns = reinterpret_cast<const Column*>(row_in(panels, start, d));
    Element sums[PANEL] = {};
    for (int feature = 0; feature < d; feature++) {
      const Element value = query[feature * PANEL];
      const Column column = columns[feature];
#pragma unroll
      for (int r = 0; r < PANEL; r++) sums[r] += (column.rows[r] - value) * (column.rows[r] - value);
    }
    unsigned inside = 0, unsure = 0;
#pragma unroll
    for (int r = 0; r < PANEL; r++)
      inside |= (sums[r] < radius.surely) << r, unsure |= (sums[r] <= radius.possibly) << r;
    for (unsure &= ~inside; unsure; unsure &= unsure - 1)
      inside |= (exact_distance(start + __ffs(unsure) - 1) <= radius.exact) << (__ffs(unsure) - 1);
    return inside;
  }

  // Walks from step `at` up to `end`, starting on the node at `height`. `wants(node, at, height)` says whether this
  // thread needs a node. `meet(position)` takes each row within the radius, and may shrink the radius.
  template <class Wants, class Meet>
  __device__ __forceinline__ void walk(
      int home, int at, int height, int end, const Radius& radius, Wants wants, Meet meet) const {
    while (at < end) {
      const bool wanted = wants(((1 << depth) + (at ^ home)) >> height, at, height);
      if (anyone(wanted)) {
        if (height > 0) {
          height--;
          continue;
        }
        const int first = (at ^ home) * leaf_rows;
        Bits maybe, surely;
        filter.sift(first, radius.exact, radius.exact * (relative_error + 0x1p-20) + error_floor, maybe, surely);
        for (int start = first; wanted && start < first + leaf_rows;
             start += PANEL, maybe >>= PANEL, surely >>= PANEL) {
          unsigned rows = (maybe & ~surely) % (1 << PANEL) ? hits(start, radius) : surely % (1 << PANEL);
          for (; rows; rows &= rows - 1) meet(start + __ffs(rows) - 1);
        }
      }
      at += 1 << height;
      height = __ffs(at) - 1;
      // Cross each new subtree from left to right, which meets identical rows lowest first.
      if (at == 1 << height) home &= -at;
    }
  }

  // Walks this block's part: outward from the leaf `home` if that is in it, and otherwise from the top.
  template <class Wants, class Meet>
  __device__ __forceinline__ void walk_part(int home, const Radius& radius, Wants wants, Meet meet) const {
    const bool is_inside = home >> part_height == part;
    walk(is_inside ? home : part << part_height, 0, is_inside ? 0 : part_height, 1 << part_height, radius, wants, meet);
  }

  // Returns the leaf of the first of the queries that walk together with this position.
  __device__ int home_of(Index position) const { return position / TOGETHER * TOGETHER / leaf_rows; }
};

constexpr int NO_HOME = -1;

// Writes the total weight of the rows within each query's radius. A node that is wholly inside adds its weight at once,
// and a query stops searching when it has `enough`.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) weigh_within(
    WALK_PARAMETERS, double squared_radius, const double* weights, const double* node_weights, double enough,
    double* totals) {
  START_WALK;
  const Radius radius = walker.radius(squared_radius);
  double total = 0;
  int counted_up_to = 0;  // the step after the last node that was added whole, which other threads may still enter
  auto wants = [&](int node, int at, int height) {
    if (total >= enough || at < counted_up_to || node_weights[node] == 0 || !walker.could_reach(node, radius))
      return false;
    if (!walker.surely_holds(node, radius)) return true;
    total += node_weights[node], counted_up_to = at + (1 << height);
    return false;
  };
  walker.walk_part(queries == panels ? walker.home_of(position) : NO_HOME, radius, wants,
                   [&](int other) { total += weights[other]; });
  totals[result_at] = total;
}

// Writes `query row << 32 | row` to `pairs` for each row within each query's radius. A query's pairs go from its start
// on, and `ends` begins as a copy of `starts`. A query that is only padding has no room between its starts.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) pairs_within(
    WALK_PARAMETERS, double squared_radius, Index n, const Index* starts, Index* ends, Index* pairs) {
  START_WALK;
  const Radius radius = walker.radius(squared_radius);
  const bool has_pairs = starts[position] < starts[position + 1];
  walker.walk_part(NO_HOME, radius, [&](int node, int, int) { return has_pairs && walker.could_reach(node, radius); },
                   [&](int other) {
    if (other < n)
      pairs[atomicAdd(reinterpret_cast<Bits*>(ends + position), 1)] = Index(walker.query_row) << 32 | order[other];
  });
}

// Lowers each query's `result` to the least label within its radius. `node_labels` is the least label in each node.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) least_label_within(
    WALK_PARAMETERS, double squared_radius, const int* labels, const int* node_labels, int* result) {
  START_WALK;
  const Radius radius = walker.radius(squared_radius);
  int least = result[position];
  auto wants = [&](int node, int, int) { return node_labels[node] < least && walker.could_reach(node, radius); };
  walker.walk_part(NO_HOME, radius, wants, [&](int other) { least = min(least, labels[other]); });
  atomicMin(result + position, least);
}

// Returns the root of a position's set in the union-find, and halves the path on the way. A race can only put another
// ancestor in a parent's place.
__device__ int find(volatile int* parents, int here) {
  for (;;) {
    const int parent = parents[here], above = parents[parent];
    if (above == parent) return parent;
    parents[here] = above;
    here = above;
  }
}

// Joins two positions' sets, and returns the new root. A root is always the position of its set's first row, so the
// result is the same however threads interleave.
__device__ int unite(const int* order, int* parents, int one, int other) {
  for (;;) {
    one = find(parents, one), other = find(parents, other);
    if (one == other) return one;
    const int kept = order[one] < order[other] ? one : other, hung = kept == one ? other : one;
    if (atomicCAS(parents + hung, hung, kept) == hung) return kept;
  }
}

// Joins each member's set with those of the members at earlier positions within its radius. Other rows have a parent of
// -1. One launch is one phase of linking.py: it covers the rows whose leaves meet at a height above `low`, up to
// `high`. It skips a node whose members are all in the query's set already, as `node_roots` shows.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) link_within(
    WALK_PARAMETERS, double squared_radius, int* parents, const int* node_roots, int low, int high) {
  START_WALK;
  const Radius radius = walker.radius(squared_radius);
  int root = parents[position];  // may be stale, which is safe: an equal root still proves a link
  auto wants = [&](int node, int, int height) {
    const int shared = node_roots[node];
    if (root < 0 || shared == NO_MEMBERS || Index((node << height) - (1 << depth)) * leaf_rows > position) return false;
    if (shared != MIXED && find(parents, shared) == (root = find(parents, root))) return false;
    return walker.could_reach(node, radius);
  };
  auto meet = [&](int other) {
    if (other < position && parents[other] >= 0 && parents[other] != root) root = unite(order, parents, root, other);
  };
  const int home = walker.home_of(position);
  // Only the last phase is cut into parts. It then walks all of a part, since pairs that are met again cost little.
  const bool is_whole = part_height == depth;
  walker.walk(is_whole ? home : part << part_height, is_whole && low ? 1 << low : 0, is_whole ? low : part_height,
              1 << (is_whole ? high : part_height), radius, wants, meet);
}

// Writes each member's root, and -1 for other rows. The first parameter only picks the build that the walks use.
extern "C" __global__ void find_roots(const Element*, int* parents, Index n, int* roots) {
  const Index position = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (position < n) roots[position] = parents[position] < 0 ? -1 : find(parents, position);
}

// A query's neighbours so far, in a binary heap with the farthest on top. Among equal distances, higher rows are
// farther.
struct Heap {
  double* distances;
  int* rows;

  __device__ bool is_after(int place, double distance, int row) const {
    return distances[place] > distance || (distances[place] == distance && rows[place] > row);
  }

  // Puts a neighbour in the top's place, and sifts it down among the first `size` places.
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

// Writes each query's k nearest rows in this block's part, and their squared distances, nearest first. The walk starts
// at a leaf in `homes`, with a squared radius from `radii` that holds k rows of the tree, and shrinks it as the heap
// fills. `node_first_rows`, the lowest row in each node, lets it skip a node that could only lose a tie.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) k_nearest(
    WALK_PARAMETERS, Index n, const int* node_first_rows, const int* homes, const double* radii, int k,
    double* distances, int* rows) {
  START_WALK;
  const Heap heap{distances + result_at * k, rows + result_at * k};
  for (int place = 0; place < k; place++) heap.distances[place] = radii[position], heap.rows[place] = NONE;
  Radius radius = walker.radius(radii[position]);
  int last_row = NONE;
  auto wants = [&](int node, int, int) { return walker.could_reach(node, radius, node_first_rows[node] < last_row); };
  auto meet = [&](int other) {
    const double distance = walker.exact_distance(other);
    if (other >= n || distance > radius.exact || (distance == radius.exact && order[other] >= last_row)) return;
    heap.replace_top(k, distance, order[other]);
    radius = walker.radius(heap.distances[0]), last_row = heap.rows[0];
  };
  walker.walk_part(homes[position / TOGETHER * TOGETHER], radius, wants, meet);
  for (int size = k - 1; size > 0; size--) {  // heapsort
    const double distance = heap.distances[0];
    const int row = heap.rows[0];
    heap.replace_top(size, heap.distances[size], heap.rows[size]);
    heap.distances[size] = distance, heap.rows[size] = row;
  }
}

// The search for each component's shortest edge to another, with the fields of `Outside` in shared/tree.py. An edge's
// length is its squared distance, or either end's floor if that is more. No edge from a row is shorter than its entry
// in `lengths`, and its *partner* is a position that an edge of that length reaches, or -1.
//
// `bounds` holds each component's shortest length so far as bits. Lengths are never negative, so their bits rise with
// them, and integer atomics can take the least.
#define OUTSIDE const double *floors, const double *node_floors, const int *components, const int *node_components, double *lengths, int *partners

// Forgets partners that have joined their row's component, and lowers `bounds` to the other rows' edges. With `starts`,
// it picks there a row for each component whose edge is the shortest. The first parameter only picks the build.
extern "C" __global__ void note_edges(const Element*, Index n, OUTSIDE, Index* bounds, int* starts) {
  const Index position = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (position >= n || partners[position] < 0) return;
  const int own = components[position];
  const Index length = __double_as_longlong(lengths[position]);
  if (components[partners[position]] == own) partners[position] = -1;
  else if (starts && length == bounds[own]) starts[own] = int(position);
  else if (length < bounds[own]) atomicMin(bounds + own, length);
}

// Finds the shortest edge to another component from each row that has no partner, if that edge beats its component's
// bound. A row that finds none keeps the bound as its length. The rows of the component `skipped` don't search.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) shortest_edges(
    WALK_PARAMETERS, OUTSIDE, int skipped, Index* bounds) {
  START_WALK;
  const int own = components[position];
  const double least = lengths[position];
  auto bound = [&] { return __longlong_as_double(*static_cast<volatile Index*>(bounds + own)); };
  const bool is_wanted = own >= 0 && own != skipped && partners[position] < 0 && least < bound();
  Radius radius = walker.radius(is_wanted ? bound() : 0.0);
  int partner = -1;
  auto wants = [&](int node, int, int height) {
    if (!(least < radius.exact) || node_components[node] == own) return false;
    // Every fourth level, see whether another row has lowered the component's bound.
    if (const double shared = height % 4 ? radius.exact : bound(); shared < radius.exact)
      radius = walker.radius(shared), partner = -1;
    return node_floors[node] < radius.exact && walker.could_reach(node, radius, false);
  };
  auto meet = [&](int other) {
    if (components[other] == own || !(floors[other] < radius.exact)) return;
    const double length = max(walker.exact_distance(other), max(floors[other], floors[position]));
    if (!(length < radius.exact)) return;
    radius = walker.radius(length), partner = other;
    if (length < bound()) atomicMin(bounds + own, __double_as_longlong(length));
  };
  walker.walk_part(walker.home_of(position), radius, wants, meet);
  if (is_wanted) lengths[position] = radius.exact, partners[position] = partner;
}
