// The nearest of a few hundred centres in up to three features, and the sums by label, in one pass over the rows.
//
// A grid covers the usual rows. Each cell lists the centres that can be nearest somewhere in it, and most cells have
// four or fewer. Rows that this doesn't settle, and rows that change label, wait in queues until a whole warp can take
// them.
#include "exact.cuh"
#include "narrow.cuh"

constexpr int HELD = GRID_HELD;
// A cell lists this many different centres, a byte for each. Spare places are filled with centres that can't win there.
constexpr int LISTED = 4;
// The list of a cell that needs more. It names one centre four times, which is a tie and so leaves its rows unsure.
constexpr unsigned CROWDED = 0;
constexpr float ROUNDER = 0x1.8p23f;  // adding this leaves a float's nearest integer in its low bits
constexpr float TAG_ERROR = 0x1p-20f;  // of the squared norms, from numbering the scores in their two lowest bits
static_assert(NARROW_CENTERS <= 256);

// Along each feature, cell i lies around (i - offset) / cells_per_unit in the frame. The offsets are whole numbers. The
// last cell stands for all that lies outside the others.
#define GRID_PARAMETERS const float *cells_per_unit, const float *offsets, int side, int n_cells

// Lists each cell's centres, with one thread for each cell. A centre is left out if the centre nearest the cell's
// middle beats it throughout the cell. The first parameter only picks the build.
extern "C" __global__ void __launch_bounds__(THREADS) list_cells(const Stored*, int d, const Element* origin,
                                                                 double scale, double tolerance, const double* exact,
                                                                 int k, GRID_PARAMETERS, unsigned* cells) {
  __shared__ Center<GRID_FEATURES> centers[NARROW_CENTERS];
  __shared__ float slacks[NARROW_CENTERS];
  if (threadIdx.x < k)
    centers[threadIdx.x] =
        Center<GRID_FEATURES>(exact + threadIdx.x * d, d, origin, scale, tolerance, slacks[threadIdx.x]);
  __syncthreads();
  const int cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell >= n_cells) return;

  float middle[GRID_FEATURES] = {}, half_width[GRID_FEATURES] = {}, largest_norm = 0;
  int rest = cell;
  bool is_outside = false;
#pragma unroll
  for (int f = GRID_FEATURES - 1; f >= 0; f--) {
    if (f >= d) continue;
    middle[f] = (rest % side - offsets[f]) / cells_per_unit[f];
    half_width[f] =
        0.5001f / cells_per_unit[f] + 0x1p-22f * fabsf(middle[f]);  // with room for the rounding of `middle`
    largest_norm += (fabsf(middle[f]) + half_width[f]) * (fabsf(middle[f]) + half_width[f]);
    is_outside |= rest % side == side - 1;
    rest /= side;
  }
  TwoLeast least;
  for (int label = 0; label < k; label++) least.offer_in_order(centers[label].score(middle), label);

  // The filter's margin for any row in the cell, and as much again for the rounding here.
  const Center<GRID_FEATURES> nearest = centers[least.label];
  const float margin =
      largest_norm < LARGEST_ROW_NORM ? 2 * slacks[least.label] + 4 * float(tolerance) * largest_norm : infinity();
  unsigned list = 0, spares = 0;
  int count = 0, n_spares = 0;
  for (int label = 0; label < k; label++) {
    const Center<GRID_FEATURES> center = centers[label];
    float least_excess = center.score(middle) - least.best - float(tolerance) * fabsf(center.norm);
#pragma unroll
    for (int f = 0; f < GRID_FEATURES; f++)
      least_excess -= fabsf(center.factors[f] - nearest.factors[f]) * half_width[f];
    if (!(least_excess > margin))
      list = list << 8 | label, count++;
    else if (n_spares < LISTED)
      spares = spares << 8 | label, n_spares++;
  }
  for (; count < LISTED; count++, spares >>= 8) list = list << 8 | (spares & 255);
  cells[cell] = count > LISTED || is_outside ? CROWDED : list;
}

// A warp's list, in shared memory, of rows that wait until there is one for each lane.
template <class Item> struct Queue {
  Item* items;
  int length = 0;

  // Appends the items of the lanes that want to. Every lane of the warp must come here.
  __device__ __forceinline__ void push_if(bool is_wanted, Item item) {
    const unsigned wanted = __ballot_sync(WHOLE_WARP, is_wanted);
    if (is_wanted) items[length + lanes_before(wanted)] = item;
    length += __popc(wanted);
  }

  // Gives each lane an item from the end, and returns whether there was one for it.
  __device__ __forceinline__ bool pop(Item& item) {
    __syncwarp();
    const int at = length - 1 - threadIdx.x % WARP;
    if (at >= 0) item = items[at];
    length = max(length - WARP, 0);
    __syncwarp();
    return at >= 0;
  }
};

// A row that has been given a new label, and the one that it had.
struct alignas(8) Move {
  int row;
  short joins, leaves;
};

// One thread's view of the search. The rows that their cells don't settle wait in `unsure`, and those whose label has
// changed wait in `moved` for the sums to be updated.
struct GridSearch {
  const Stored* X;
  unsigned n;
  int d;
  const Element* origin;
  Element scale;
  float tolerance;
  const double* exact;
  int k;
  const unsigned* cells;
  const float *cells_per_unit, *rounders;  // the offsets with ROUNDER added
  unsigned side;
  const Center<GRID_FEATURES>* centers;  // this thread's copy, in which they lie `n_center_copies` apart
  int n_center_copies;
  const float* slacks;
  int* labels;
  bool has_labels;  // from the last search
  const double* weights;
  Table table;
  Queue<int> unsure;
  Queue<Move> moved;

  // Labels this warp's share of the rows, and works off a queue whenever it has a row for each lane, or at the end. The
  // template steps down until FEATURES is the rows' number of features.
  template <int FEATURES> __device__ __forceinline__ void run() {
    if constexpr (FEATURES > 1)
      if (d < FEATURES) return run<FEATURES - 1>();
    const unsigned stride = gridDim.x * blockDim.x * HELD;
    for (unsigned start = (blockIdx.x * blockDim.x + threadIdx.x / WARP * WARP) * HELD; start < n; start += stride) {
      const unsigned first = start + threadIdx.x % WARP;
      Element given[HELD][FEATURES];
      int earlier[HELD];
#pragma unroll
      for (int r = 0; r < HELD; r++) read(min(first + r * WARP, n - 1), given[r], earlier[r]);
      if (const unsigned coming = start + stride + threadIdx.x % WARP * HELD; coming < n) {
        prefetch_to_l2(X + Index(coming) * FEATURES);
        if (has_labels) prefetch_to_l2(labels + coming);
      }
      int found[HELD];
#pragma unroll
      for (int r = 0; r < HELD; r++) found[r] = search_cell(given[r]);
#pragma unroll
      for (int r = 0; r < HELD; r++) {
        const unsigned row = first + r * WARP;
        unsure.push_if(row < n && found[r] < 0, row);
        relabel_if(row < n && found[r] >= 0, row, found[r], earlier[r]);
      }
      const int least_taken = start + stride < n ? WARP : 1;
      while (unsure.length >= least_taken || moved.length >= least_taken) {
        if (moved.length >= least_taken)
          take_moved<FEATURES>();
        else
          take_unsure<FEATURES>();
      }
    }
  }

  // Reads a row and its earlier label. With no earlier labels it gives -2, which differs from every result.
  template <int FEATURES>
  __device__ __forceinline__ void read(Index row, Element (&given)[FEATURES], int& earlier) const {
    earlier = has_labels ? labels[row] : -2;
#pragma unroll
    for (int f = 0; f < FEATURES; f++) given[f] = X[row * FEATURES + f];
  }

  template <int FEATURES>
  __device__ __forceinline__ void scale_row(const Element (&given)[FEATURES], float (&values)[FEATURES]) const {
#pragma unroll
    for (int f = 0; f < FEATURES; f++) values[f] = float((given[f] - origin[f]) * scale);
  }

  // Returns the nearest of the centres that the row's cell lists, or -1 if the filter can't be sure of it.
  template <int FEATURES> __device__ __forceinline__ int search_cell(const Element (&given)[FEATURES]) const {
    float values[FEATURES], scores[LISTED];
    scale_row(given, values);
    unsigned cell = 0;
#pragma unroll
    for (int f = 0; f < FEATURES; f++)
      cell = cell * side +
             min(__float_as_uint(fmaf(values[f], cells_per_unit[f], rounders[f])) - __float_as_uint(ROUNDER), side - 1);
    const unsigned list = cells[cell];
#pragma unroll
    for (int i = 0; i < LISTED; i++)
      scores[i] = __int_as_float(
          with_low_bits<LISTED>(__float_as_int(center_at(__byte_perm(list, 0, 0x4440 + i)).score(values)), i));
    const float left = min(scores[0], scores[1]), right = min(scores[2], scores[3]);
    TwoLeast least{min(left, right), min(max(left, right), min(max(scores[0], scores[1]), max(scores[2], scores[3])))};
    least.label = __byte_perm(list, 0, with_low_bits<LISTED>(0x4440, __float_as_int(least.best)));
    return least.is_clear(values, tolerance, slacks) ? least.label : -1;
  }

  // Where `is_ours` and the label has changed, stores it, and queues the row if sums are kept.
  __device__ __forceinline__ void relabel_if(bool is_ours, unsigned row, int label, int earlier) {
    const bool has_moved = is_ours && label != earlier;
    if (has_moved) labels[row] = label;
    moved.push_if(has_moved && table.sums, {int(row), short(label), short(earlier)});
  }

  // Compares an unsure row in each lane with all centres: by the filter, and by the reference if that is too close.
  template <int FEATURES> __device__ __forceinline__ void take_unsure() {
    int row = 0, earlier = 0;
    const bool has_row = unsure.pop(row);
    Element given[FEATURES] = {};
    if (has_row) read(row, given, earlier);
    float values[FEATURES];
    scale_row(given, values);
    TwoLeast least;
    const Center<GRID_FEATURES>* first_copy = centers - threadIdx.x % n_center_copies;  // so one read serves all lanes
#pragma unroll 8
    for (int label = 0; label < k; label++)
      least.offer_in_order(first_copy[label * n_center_copies].score(values), label);
    if (has_row && !least.is_clear(values, tolerance, slacks))
      least.label = nearest_by_reference(X + Index(row) * FEATURES, exact, k, FEATURES);
    relabel_if(has_row, row, least.label, earlier);
  }

  // Moves a relabelled row in each lane from its old label's sums to its new label's.
  template <int FEATURES> __device__ __forceinline__ void take_moved() {
    Move move;
    if (!moved.pop(move)) return;
    Element given[FEATURES];
#pragma unroll
    for (int f = 0; f < FEATURES; f++) given[f] = X[Index(move.row) * FEATURES + f];
    const double* weight = weights ? weights + move.row : nullptr;
    table.move_values(given, weight, 0, 1, move.joins, move.leaves);
    table.move_weight(weight, move.joins, move.leaves);
  }

  __device__ __forceinline__ Center<GRID_FEATURES> center_at(int label) const {
    return centers[label * n_center_copies];
  }
};

// Labels every row, and brings `sums` up to date unless that is null. With `has_labels`, the sums are those under the
// `labels` that come in, and only the rows whose label changes are moved.
//
// One block stays on each multiprocessor. Its dynamic shared memory holds the copies of the centres, the cells, and
// then the copies of the sums. Neighbouring lanes read different copies of the centres, which lie in different banks.
extern "C" __global__ void __launch_bounds__(GRID_THREADS, 1) nearest_in_grid(
    const Stored* X, Index n, int d, const Element* origin, double scale, double filter_tolerance, const double* exact,
    int k, GRID_PARAMETERS, const unsigned* all_cells, int n_center_copies, int* labels, int has_labels,
    const double* weights, BINNING_PARAMETERS, int n_copies, double* sums) {
  extern __shared__ Center<GRID_FEATURES> centers[];
  __shared__ float slacks[NARROW_CENTERS];
  __shared__ int unsure[GRID_THREADS / WARP][(HELD + 1) * WARP];
  __shared__ Move moved[GRID_THREADS / WARP][(HELD + 1) * WARP];
  const double tolerance = filter_tolerance + TAG_ERROR;
  if (const int label = threadIdx.x; label < k) {
    const Center<GRID_FEATURES> center(exact + label * d, d, origin, scale, tolerance, slacks[label]);
    for (int copy = 0; copy < n_center_copies; copy++) centers[label * n_center_copies + copy] = center;
  }
  unsigned* cells = reinterpret_cast<unsigned*>(centers + k * n_center_copies);
#pragma unroll 8
  for (int cell = threadIdx.x; cell < n_cells; cell += GRID_THREADS) cells[cell] = all_cells[cell];
  const Table table(sums, cells + n_cells, n_copies, k, d, BINNING);

  Element own_origin[GRID_FEATURES];
  float per_unit[GRID_FEATURES], rounders[GRID_FEATURES];
#pragma unroll
  for (int f = 0; f < GRID_FEATURES; f++) {
    const int feature = min(f, d - 1);
    own_origin[f] = origin[feature], per_unit[f] = cells_per_unit[feature], rounders[f] = ROUNDER + offsets[feature];
  }
  GridSearch search{X,
                    unsigned(n),
                    d,
                    own_origin,
                    Element(scale),
                    float(tolerance),
                    exact,
                    k,
                    cells,
                    per_unit,
                    rounders,
                    unsigned(side),
                    centers + threadIdx.x % n_center_copies,
                    n_center_copies,
                    slacks,
                    labels,
                    has_labels != 0,
                    weights,
                    table,
                    {unsure[threadIdx.x / WARP]},
                    {moved[threadIdx.x / WARP]}};
  search.run<GRID_FEATURES>();
  table.flush();
}
