// The searches within a radius, and the search for the shortest edges between components.
#include "walker.cuh"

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
                   walker.within(radius, [&](int other) { total += weights[other]; }));
  totals[result_at] = total;
}

// Writes `query row << 32 | row` to `pairs` for each row within each query's radius. A query's pairs go from its start
// on, and `ends` begins as a copy of `starts`. A query that is only padding has no room between its starts.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) pairs_within(
    WALK_PARAMETERS, double squared_radius, Index n, const Index* starts, Index* ends, Index* pairs) {
  START_WALK;
  const Radius radius = walker.radius(squared_radius);
  const bool has_pairs = starts[position] < starts[position + 1];
  auto wants = [&](int node, int, int) { return has_pairs && walker.could_reach(node, radius); };
  auto meet = [&](int other) {
    if (other < n)
      pairs[atomicAdd(reinterpret_cast<Bits*>(ends + position), 1)] = Index(walker.query_row) << 32 | order[other];
  };
  walker.walk_part(NO_HOME, radius, wants, walker.within(radius, meet));
}

// Lowers each query's `result` to the least label within its radius. `node_labels` is the least label in each node.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) least_label_within(
    WALK_PARAMETERS, double squared_radius, const int* labels, const int* node_labels, int* result) {
  START_WALK;
  const Radius radius = walker.radius(squared_radius);
  int least = result[position];
  auto wants = [&](int node, int, int) { return node_labels[node] < least && walker.could_reach(node, radius); };
  auto meet = [&](int other) { least = min(least, labels[other]); };
  walker.walk_part(NO_HOME, radius, wants, walker.within(radius, meet));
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
              1 << (is_whole ? high : part_height), radius, wants, walker.within(radius, meet));
}

// Writes each member's root, and -1 for other rows. The first parameter only picks the build that the walks use.
extern "C" __global__ void find_roots(const Element*, int* parents, Index n, int* roots) {
  const Index position = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (position < n) roots[position] = parents[position] < 0 ? -1 : find(parents, position);
}

// The search for each component's shortest edge to another, with the fields of `Outside` in shared/tree.py. An edge's
// length is its squared distance, or either end's floor if that is more. No edge from a row is shorter than its entry
// in `lengths`, and its *partner* is a position that an edge of that length reaches, or -1.
//
// `bounds` holds each component's shortest length so far as bits. Lengths are never negative, so their bits rise with
// them, and integer atomics can take the least.
#define OUTSIDE \
  const double *floors, const double *node_floors, const int *components, const int *node_components, double *lengths, \
      int *partners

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

// Finds the shortest edge into this block's part from each of the `n_searching` rows at the positions `searching`, if
// that edge leads to another component and beats the bound of the row's own. The queries are those rows, in that order.
// A row that finds none gets the bound as its length, and a partner of -1.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) shortest_edges(
    WALK_PARAMETERS, OUTSIDE, const Index* searching, Index n_searching, Index* bounds, double* found_lengths,
    int* found_partners) {
  START_WALK;
  const int from = int(searching[min(position, n_searching - 1)]), own = components[from];
  const double least = lengths[from];
  auto bound = [&] { return __longlong_as_double(*static_cast<volatile Index*>(bounds + own)); };
  Radius radius = walker.radius(position < n_searching ? bound() : 0.0);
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
    const double length = max(walker.exact_distance(other), max(floors[other], floors[from]));
    if (!(length < radius.exact)) return;
    radius = walker.radius(length), partner = other;
    if (length < bound()) atomicMin(bounds + own, __double_as_longlong(length));
  };
  const int home = int(searching[min(position / TOGETHER * TOGETHER, n_searching - 1)]) / leaf_rows;
  walker.walk_part(home, radius, wants, walker.within(radius, meet));
  found_lengths[result_at] = radius.exact, found_partners[result_at] = partner;
}

// Records each searching row's shortest edge over all the parts. The first parameter only picks the build.
extern "C" __global__ void keep_edges(const Element*, const Index* searching, Index n_searching, Index n_slots,
                                      int n_parts, const double* found_lengths, const int* found_partners, OUTSIDE) {
  const Index slot = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (slot >= n_searching) return;
  Index best = slot;
  for (Index at = slot + n_slots; at < n_parts * n_slots; at += n_slots) {
    const double length = found_lengths[at];
    if (length < found_lengths[best] || (length == found_lengths[best] && found_partners[at] >= 0)) best = at;
  }
  const Index position = searching[slot];
  lengths[position] = max(lengths[position], found_lengths[best]), partners[position] = found_partners[best];
}
