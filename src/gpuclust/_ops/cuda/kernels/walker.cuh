// Walking the tree of shared/tree.py. Arrays are by node or by *position*, a row's place in the tree's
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

// Every walking kernel starts with these parameters: the tree's panels, the number of the launch's first block, the
// tree's boxes and shape, the error of differences between rows in panels, the queries in panels, both sets of points
// for the reference, both in f16, and the batch of queries that is searched. A query's *slot* is its place in the
// batch.
//
// Positions come in whole blocks. The tree is cut into *parts*, subtrees of one height, and a block walks only one.
// That lets few queries fill a card, and keeps each block short. Each part has its own results.
#define WALK_PARAMETERS \
  const Element *panels, Index first_block, const Element *lows, const Element *highs, int d, int leaf_rows, \
      int depth, int part_height, double relative_error, double error_floor, const Element *queries, \
      const Element *X, const double *divisors, const int *order, const Element *Q, const double *query_divisors, \
      const int *query_order, double scale, int words, const unsigned *packed, const float *target_lows, \
      const float *target_slacks, const unsigned *query_words, const float *query_lows, const float *query_slacks, \
      Index first_position, Index n_slots
#define START_WALK \
  WALK_MEMORY; \
  const Index block = first_block + blockIdx.x; \
  const int part = block % (1 << (depth - part_height)); \
  const Index slot = (block >> (depth - part_height)) * THREADS + threadIdx.x, position = first_position + slot; \
  [[maybe_unused]] const Index result_at = part * n_slots + slot; \
  const Walker walker{panels, lows, highs, d, leaf_rows, depth, part, part_height, relative_error, error_floor, \
                      row_in(queries, position, d), {X, divisors}, {Q, query_divisors}, order, \
                      query_order[position], F16_FILTER}

// Features that a box test reads first. With more, boxes seldom prune, and cost more than a tile.
constexpr int BOX_FEATURES = 64;

// A squared radius for the reference, and two limits for a sum of squared differences in Element. A sum under `surely`
// is within the radius, and one over `possibly` is not.
struct Radius {
  double exact;
  Element surely, possibly;
};

// Returns the radius for this squared distance, given the error of a sum of squared differences.
__device__ __forceinline__ Radius radius_of(double squared, double relative_error, double error_floor) {
  return {squared, Element(squared * (1 - relative_error) - error_floor),
          Element(squared * (1 + relative_error) + error_floor)};
}

// The two builds differ in how many threads walk together, and in whether an f16 filter sifts a leaf's rows first.
// `anyone` returns whether any of the threads that walk together wants a node.
#if TENSOR_CORES
constexpr int TOGETHER = THREADS, WALK_BLOCKS = 1;
#define WALK_MEMORY __shared__ F16Slabs slabs
#define F16_FILTER \
  {slabs, scale, words, packed, target_lows, target_slacks, query_words + (position - threadIdx.x) * words, \
   query_lows[position], query_slacks[position]}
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

  __device__ Radius radius(double squared) const { return radius_of(squared, relative_error, error_floor); }

  // Returns by how much the rounding of the rows in panels can change a squared distance of this size.
  __device__ double margin(double squared) const { return squared * (relative_error + 0x1p-20) + error_floor; }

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

  // Adds the query's squared differences from each row of the panel at position `start` to `sums`.
  __device__ __forceinline__ void add_differences(int start, Element (&sums)[PANEL]) const {
    struct alignas(16) Column { Element rows[PANEL]; };
    const Column* columns = reinterpret_cast<const Column*>(row_in(panels, start, d));
    for (int feature = 0; feature < d; feature++) {
      const Element value = query[feature * PANEL];
      const Column column = columns[feature];
#pragma unroll
      for (int r = 0; r < PANEL; r++) sums[r] += (column.rows[r] - value) * (column.rows[r] - value);
    }
  }

  // Returns a bit for each row of the panel at position `start`, set if the row is within the radius. The reference
  // decides the close calls.
  __device__ unsigned hits(int start, const Radius& radius) const {
    Element sums[PANEL] = {};
    add_differences(start, sums);
    unsigned inside = 0, unsure = 0;
#pragma unroll
    for (int r = 0; r < PANEL; r++)
      inside |= (sums[r] < radius.surely) << r, unsure |= (sums[r] <= radius.possibly) << r;
    for (unsure &= ~inside; unsure; unsure &= unsure - 1)
      inside |= (exact_distance(start + __ffs(unsure) - 1) <= radius.exact) << (__ffs(unsure) - 1);
    return inside;
  }

  // Walks from step `at` up to `end`, starting on the node at `height`. `wants(node, at, height)` says whether this
  // thread needs a node. `visit(start, maybe, surely)` takes each panel of the wanted leaves, with a bit for each row
  // that the leaf filter leaves within the radius, and for each that it knows to be. Both may shrink the radius.
  template <class Wants, class Visit>
  __device__ __forceinline__ void walk(
      int home, int at, int height, int end, const Radius& radius, Wants wants, Visit visit) const {
    while (at < end) {
      const bool wanted = wants(((1 << depth) + (at ^ home)) >> height, at, height);
      if (anyone(wanted)) {
        if (height > 0) {
          height--;
          continue;
        }
        const int first = (at ^ home) * leaf_rows;
        Bits maybe, surely;
        filter.sift(first, radius.exact, margin(radius.exact), maybe, surely);
        for (int start = first; wanted && start < first + leaf_rows; start += PANEL, maybe >>= PANEL, surely >>= PANEL)
          visit(start, unsigned(maybe % (1 << PANEL)), unsigned(surely % (1 << PANEL)));
      }
      at += 1 << height;
      height = __ffs(at) - 1;
      // Cross each new subtree from left to right, which meets identical rows lowest first.
      if (at == 1 << height) home &= -at;
    }
  }

  // Walks this block's part: outward from the leaf `home` if that is in it, and otherwise from the top.
  template <class Wants, class Visit>
  __device__ __forceinline__ void walk_part(int home, const Radius& radius, Wants wants, Visit visit) const {
    const bool is_inside = home >> part_height == part;
    walk(is_inside ? home : part << part_height, 0, is_inside ? 0 : part_height, 1 << part_height, radius, wants,
         visit);
  }

  // Returns a visitor of panels that calls `meet(position)` for each row within the radius.
  template <class Meet> __device__ __forceinline__ auto within(const Radius& radius, Meet meet) const {
    return [this, &radius, meet](int start, unsigned maybe, unsigned surely) {
      for (unsigned rows = maybe & ~surely ? hits(start, radius) : surely; rows; rows &= rows - 1)
        meet(start + __ffs(rows) - 1);
    };
  }

  // Returns the leaf of the first of the queries that walk together with this position.
  __device__ int home_of(Index position) const { return position / TOGETHER * TOGETHER / leaf_rows; }
};

constexpr int NO_HOME = -1;
