// The search for each query's k nearest rows. Quick arithmetic lists a few *candidates* for each query, which are sure
// to hold the k nearest, and the reference then measures only those. k_nearest.py gives the order of the kernels.
#include "walker.cuh"

// The state of a batch's search. By slot, it has a squared radius that holds k rows, which kernels lower, and a list of
// up to `capacity` candidates' positions. The sweep of k_nearest_f16.cu fills that list if it can, and a walk does
// otherwise. Each has its own count of candidates, and a count above the capacity says that they didn't fit.
#define LISTS_PARAMETERS \
  Index n_rows, Index n_queries, int k, double *radii, int capacity, int *candidates, int *n_swept, int *n_walked

// Returns a squared radius that surely holds a row whose squared differences add up to `sum`.
__device__ __forceinline__ double radius_holding(double sum, double relative_error, double error_floor) {
  return min((sum + error_floor) * (1 + 2 * relative_error), EVERYWHERE);
}

// Returns, to the whole warp, a value just above the kth least of `value_of(0)` to `value_of(count - 1)`, none of which
// is negative. It finds the upper half of that value's bits, one bit at a time.
template <class Get> __device__ __forceinline__ double above_kth_least(int count, int k, Get value_of) {
  constexpr int INFINITE = 0x7ff00000;
  int bits = 0;
  for (int bit = 1 << 30; bit; bit >>= 1) {
    int n_below = 0;
    for (int i = threadIdx.x % WARP; i < count; i += WARP) n_below += __double2hiint(value_of(i)) < (bits | bit);
    if (sum_across(n_below, WARP) < k) bits |= bit;
  }
  return __hiloint2double(min(bits, INFINITE - 1) + 1, 0);
}

// Returns the leaf at which a query's walk starts. `homes` has one for each query's row, and is null if the queries are
// the tree's own rows.
__device__ __forceinline__ int home_leaf(const int* homes, const int* query_order, Index position, int leaf_rows) {
  return homes ? homes[query_order[position]] : int(position / leaf_rows);
}

// Empties each query's list, and sets its radius to the distance to the farthest corner of a node that is near the
// query and holds k rows. `sweeps` says whether the sweep will run.
extern "C" __global__ void __launch_bounds__(THREADS) start_lists(WALK_PARAMETERS, LISTS_PARAMETERS, const int* homes,
                                                                  int sweeps) {
  START_WALK;
  const int height = 32 - __clz((k - 1) / leaf_rows);  // a full node of this height holds k rows
  const int last_full = int(max(n_rows / (Index(leaf_rows) << height), Index(1))) - 1;
  const int home = home_leaf(homes, query_order, position, leaf_rows);
  const int node = ((1 << depth) >> height) + min(home >> height, last_full);
  radii[slot] = walker.box_distance<double, true>(node, d);
  n_swept[slot] = sweeps ? 0 : capacity + 1;
  n_walked[slot] = 0;
}

// A thread's k least sums so far and their rows' positions, in a binary heap with the greatest on top. The block's
// heaps are interleaved, so that threads never contend for a bank of shared memory.
struct RoughHeap {
  Element* sums;
  int* positions;

  __device__ RoughHeap(Element* memory, int k)
      : sums(memory + threadIdx.x), positions(reinterpret_cast<int*>(memory + Index(k) * THREADS) + threadIdx.x) {}

  // Puts a row in the top's place, and sifts it down.
  __device__ void replace_top(int k, Element sum, int position) const {
    int place = 0;
    for (int child = 1; child < k; place = child, child = 2 * child + 1) {
      if (child + 1 < k && sums[(child + 1) * THREADS] > sums[child * THREADS]) child++;
      if (!(sums[child * THREADS] > sum)) break;
      sums[place * THREADS] = sums[child * THREADS], positions[place * THREADS] = positions[child * THREADS];
    }
    sums[place * THREADS] = sum, positions[place * THREADS] = position;
  }
};

// Lists candidates for the queries that the sweep has not served, by a walk that keeps the k least sums of squared
// differences. A row that is too close to the kth to be ruled out is listed at once, and the heap's rows at the end.
// The parts of a tree share each query's radius. The heaps lie in `heaps`, or in shared memory if that is null.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) walk_to_candidates(
    WALK_PARAMETERS, LISTS_PARAMETERS, const int* homes, Element* heaps) {
  START_WALK;
  extern __shared__ Element heaps_on_chip[];
  bool is_searching = position < n_queries && n_swept[slot] > capacity;
  if (!anyone(is_searching)) return;
  constexpr int HEAP_ELEMENTS = THREADS + THREADS * sizeof(int) / sizeof(Element);  // for each of the k places
  const RoughHeap heap(heaps ? heaps + block * k * HEAP_ELEMENTS : heaps_on_chip, k);
  for (int place = 0; place < k; place++) heap.sums[place * THREADS] = infinity(), heap.positions[place * THREADS] = -1;

  Index* const shared_radius = reinterpret_cast<Index*>(radii + slot);
  const bool has_parts = part_height < depth;
  Radius radius = walker.radius(radii[slot]);
  auto list = [&](Element sum, int other) {
    if (other < 0 || !(sum <= radius.possibly)) return;
    const int place = atomicAdd(n_walked + slot, 1);
    if (place < capacity) candidates[slot * capacity + place] = other;
    else is_searching = false;  // so many rows tie that `walk_exactly` must take over
  };
  auto share_radius = [&] {
    const double least = __longlong_as_double(atomicMin(shared_radius, __double_as_longlong(radius.exact)));
    if (least < radius.exact) radius = walker.radius(least);
  };
  auto wants = [&](int node, int, int height) {
    if (is_searching && has_parts && height % 4 == 2) share_radius();
    return is_searching && walker.could_reach(node, radius);
  };
  auto visit = [&](int start, unsigned maybe, unsigned) {
    if (!maybe) return;
    Element sums[PANEL] = {};
    walker.add_differences(start, sums);
    unsigned rows = 0;
#pragma unroll
    for (int r = 0; r < PANEL; r++) rows |= (sums[r] <= radius.possibly && start + r < n_rows) << r;
    for (; rows; rows &= rows - 1) {
      int other = __ffs(rows) - 1;
      Element sum = 0;
#pragma unroll
      for (int r = 0; r < PANEL; r++) sum = r == other ? sums[r] : sum;  // an index would move the sums to memory
      other += start;
      if (const Element top = heap.sums[0]; sum < top) {
        const int displaced = heap.positions[0];
        heap.replace_top(k, sum, other);
        radius = walker.radius(min(radius.exact, radius_holding(heap.sums[0], relative_error, error_floor)));
        sum = top, other = displaced;
      }
      list(sum, other);
    }
  };
  const bool was_searching = is_searching;
  walker.walk_part(home_leaf(homes, query_order, position / TOGETHER * TOGETHER, leaf_rows), radius, wants, visit);
  if (was_searching) share_radius();

  // One addition claims the places of all the heap's rows that are still in reach.
  auto is_kept = [&](int place) {
    return heap.positions[place * THREADS] >= 0 && heap.sums[place * THREADS] <= radius.possibly;
  };
  int n_kept = 0;
  for (int place = 0; is_searching && place < k; place++) n_kept += is_kept(place);
  if (!n_kept) return;
  Index at = atomicAdd(n_walked + slot, n_kept);
  for (int place = 0; place < k && at < capacity; place++)
    if (is_kept(place)) candidates[slot * capacity + at++] = heap.positions[place * THREADS];
}

// Returns the sum of the squared differences between two rows.
__device__ __forceinline__ Element rough_distance(const Element* a, const Element* b, int d) {
  const bool is_aligned = d % 4 == 0 && (Index(a) | Index(b)) % 16 == 0;
  Element sum = 0;
  for (int feature = 0; feature < d; feature += 4) {
    const Four<Element> from = four_of(a, feature, d, is_aligned), to = four_of(b, feature, d, is_aligned);
#pragma unroll
    for (int i = 0; i < 4; i++) sum += (from.values[i] - to.values[i]) * (from.values[i] - to.values[i]);
  }
  return sum;
}

// Writes each query's k nearest candidates and their squared distances, nearest first, at the query's row of the
// results. A warp takes one query, and leaves it alone if its candidates didn't fit. `rounded` and `rounded_queries`
// are the points in the dtype of the panels, by row. `measured` has room for a value for each candidate.
extern "C" __global__ void settle_candidates(
    const Element* rounded, const Element* rounded_queries, int d, double relative_error, double error_floor,
    const Element* X, const double* divisors, const int* order, const Element* Q, const double* query_divisors,
    const int* query_order, Index first_position, LISTS_PARAMETERS, double* measured, double* distances, int* rows) {
  const Index slot = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP;
  if (first_position + slot >= n_queries) return;
  int count = n_swept[slot] <= capacity ? n_swept[slot] : n_walked[slot];
  if (count > capacity) return;
  const Index query = query_order[first_position + slot];
  const int lane = threadIdx.x % WARP;
  int* const listed = candidates + slot * capacity;
  double* const values = measured + slot * capacity;
  for (int i = lane; i < count; i += WARP) listed[i] = order[listed[i]];

  // Drop the candidates that sums of squared differences can rule out.
  if (count > k) {
    for (int i = lane; i < count; i += WARP)
      values[i] = rough_distance(rounded_queries + query * d, rounded + Index(listed[i]) * d, d);
    const double kth = above_kth_least(count, k, [&](int i) { return values[i]; });
    const Radius radius = radius_of(radius_holding(kth, relative_error, error_floor), relative_error, error_floor);
    int n_kept = 0;
    for (int i = lane; i - lane < count; i += WARP) {
      const int row = i < count && values[i] <= radius.possibly ? listed[i] : -1;
      const unsigned kept = __ballot_sync(WHOLE_WARP, row >= 0);
      __syncwarp();  // every lane has read its row
      if (row >= 0) listed[n_kept + lanes_before(kept)] = row;
      n_kept += __popc(kept);
    }
    count = n_kept;
    __syncwarp();
  }

  // Measure the rest by the reference. A candidate's rank is the number of those that come before it.
  for (int i = lane; i < count; i += WARP)
    values[i] = reference_distance(Points{Q, query_divisors}, query, Points{X, divisors}, listed[i], d);
  __syncwarp();
  auto bits_of = [&](int i) { return __double_as_longlong(values[i]); };  // integers are quicker to compare
  for (int i = lane; i < count; i += WARP) {
    const Index own_bits = bits_of(i);
    const int own_row = listed[i];
    int rank = 0;
    for (int j = 0; j < count; j++) rank += bits_of(j) < own_bits || (bits_of(j) == own_bits && listed[j] < own_row);
    if (rank < k) distances[query * k + rank] = __longlong_as_double(own_bits), rows[query * k + rank] = own_row;
  }
}

// A query's neighbours so far, in a binary heap with the farthest on top. Among equal distances, higher rows are
// farther.
struct ExactHeap {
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

// Writes the k nearest rows of the queries whose candidates didn't fit, by a walk that measures every row within the
// radius by the reference. `node_first_rows`, the lowest row in each node, lets it skip a node that could only lose a
// tie. The tree must be in one part.
extern "C" __global__ void __launch_bounds__(THREADS, WALK_BLOCKS) walk_exactly(
    WALK_PARAMETERS, LISTS_PARAMETERS, const int* homes, const int* node_first_rows, double* distances, int* rows) {
  START_WALK;
  const bool is_searching = position < n_queries && n_swept[slot] > capacity && n_walked[slot] > capacity;
  if (!anyone(is_searching)) return;
  const ExactHeap heap{distances + Index(walker.query_row) * k, rows + Index(walker.query_row) * k};
  for (int place = 0; is_searching && place < k; place++) heap.distances[place] = radii[slot], heap.rows[place] = NONE;
  Radius radius = walker.radius(radii[slot]);
  int last_row = NONE;
  auto wants = [&](int node, int, int) {
    return is_searching && walker.could_reach(node, radius, node_first_rows[node] < last_row);
  };
  auto meet = [&](int other) {
    const double distance = walker.exact_distance(other);
    if (other >= n_rows || distance > radius.exact || (distance == radius.exact && order[other] >= last_row)) return;
    heap.replace_top(k, distance, order[other]);
    radius = walker.radius(heap.distances[0]), last_row = heap.rows[0];
  };
  const int home = home_leaf(homes, query_order, position / TOGETHER * TOGETHER, leaf_rows);
  walker.walk_part(home, radius, wants, walker.within(radius, meet));
  for (int size = k - 1; is_searching && size > 0; size--) {  // heapsort
    const double distance = heap.distances[0];
    const int row = heap.rows[0];
    heap.replace_top(size, heap.distances[size], heap.rows[size]);
    heap.distances[size] = distance, heap.rows[size] = row;
  }
}
