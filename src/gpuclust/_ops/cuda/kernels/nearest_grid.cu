// The nearest of a few hundred centres in up to three features, and the sums by label, in one pass over the rows.
//
// A grid covers the usual rows. Each cell lists the centres that can be nearest somewhere in it, and most cells have four
// or fewer. Rows that this doesn't settle, and rows that change label, wait in queues until a whole warp can take them.
#include "exact.cuh"
#include "narrow.cuh"

constexpr int HELD = 4;                    // rows that a thread asks for before it waits for one
constexpr int LISTED = 4;                  // centres in a cell: a byte for each, rising, and then the last one repeated
constexpr unsigned CROWDED = 1;            // a cell with more; no list falls from 1 to 0
constexpr float ROUNDER = 0x1.8p23f;       // adding this leaves a float's nearest integer in its low bits
static_assert(NARROW_CENTERS <= 256);

// Along each feature, cell i lies around (i - offset) / cells_per_unit in the frame. The offsets are whole numbers.
#define GRID_PARAMETERS const float *cells_per_unit, const float *offsets, int side

// One thread lists one cell's centres: all but those that the centre nearest its middle beats throughout it.
extern "C" __global__ void __launch_bounds__(THREADS) list_cells(const Stored*, int d, const Element* origin, double scale, double tolerance,
                                                                 const double* exact, int k, GRID_PARAMETERS, int n_cells, unsigned* cells) {
  __shared__ Center<GRID_FEATURES> centers[NARROW_CENTERS];
  __shared__ float slacks[NARROW_CENTERS];
  if (threadIdx.x < k) centers[threadIdx.x] = Center<GRID_FEATURES>(exact + threadIdx.x * d, d, origin, scale, tolerance, slacks[threadIdx.x]);
  __syncthreads();
  const int cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell >= n_cells) return;

  float middle[GRID_FEATURES] = {}, half_width[GRID_FEATURES] = {}, largest_norm = 0;
  int rest = cell;
#pragma unroll
  for (int f = GRID_FEATURES - 1; f >= 0; f--) {
    if (f >= d) continue;
    middle[f] = (rest % side - offsets[f]) / cells_per_unit[f];
    half_width[f] = 0.5001f / cells_per_unit[f] + 0x1p-22f * fabsf(middle[f]);  // with room for the rounding of `middle`
    largest_norm += (fabsf(middle[f]) + half_width[f]) * (fabsf(middle[f]) + half_width[f]);
    rest /= side;
  }
  TwoLeast least;
  for (int label = 0; label < k; label++) least.offer_in_order(centers[label].score(middle), label);

  // The filter's margin for any row in the cell, and as much again for the rounding here.
  const Center<GRID_FEATURES> nearest = centers[least.label];
  const float margin = largest_norm < LARGEST_ROW_NORM ? 2 * slacks[least.label] + 4 * float(tolerance) * largest_norm : infinity();
  unsigned list = 0;
  int count = 0;
  for (int label = 0; label < k; label++) {
    const Center<GRID_FEATURES> center = centers[label];
    float least_excess = center.score(middle) - least.best - float(tolerance) * fabsf(center.norm);
#pragma unroll
    for (int f = 0; f < GRID_FEATURES; f++) least_excess -= fabsf(center.factors[f] - nearest.factors[f]) * half_width[f];
    if (least_excess > margin) continue;
    if (count < LISTED) list = (list & ((1u << 8 * count) - 1)) | 0x01010101u * label << 8 * count;
    count++;
  }
  cells[cell] = count > LISTED ? CROWDED : list;
}

// Rows that wait for a whole warp, each with a label.
struct Queue {
  int2* items;
  int length = 0;

  __device__ __forceinline__ void push_if(bool is_wanted, int row, int label) {
    const unsigned wanted = __ballot_sync(WHOLE_WARP, is_wanted);
    if (is_wanted) items[length + lanes_before(wanted)] = {row, label};
    length += __popc(wanted);
  }

  // Calls take(row, label) for a warp's worth at a time, while at least `least` are waiting.
  template <class Take> __device__ __forceinline__ void drain(int least, Take take) {
    while (length >= least) {
      __syncwarp();
      if (const int at = length - 1 - threadIdx.x % WARP; at >= 0) take(items[at].x, items[at].y);
      length = max(length - WARP, 0);
      __syncwarp();
    }
  }
};

struct GridSearch {
  const Stored* X;
  Index n;
  int d;
  const Element* origin;
  Element scale;
  float tolerance;
  const double* exact;
  int k;
  const unsigned* cells;
  const float *cells_per_unit, *offsets;
  int side;
  const Center<GRID_FEATURES>* centers;  // this thread's copy, in which they lie `n_center_copies` apart
  int n_center_copies;
  const float* slacks;
  int* labels;
  bool has_labels;  // from the last search
  const double* weights;
  Table table;

  template <int FEATURES> __device__ __forceinline__ void run(Queue unsure, Queue moved) const {
    if constexpr (FEATURES > 1)
      if (d < FEATURES) return run<FEATURES - 1>(unsure, moved);
    Element from[FEATURES];
    float per_unit[FEATURES], rounder[FEATURES];
#pragma unroll
    for (int f = 0; f < FEATURES; f++) from[f] = origin[f], per_unit[f] = cells_per_unit[f], rounder[f] = ROUNDER + offsets[f];

    auto relabel = [&](int row, int label) {
      const int earlier = has_labels ? labels[row] : -1;
      labels[row] = label;
      if (!table.sums || label == earlier) return;
      const double* weight = weights ? weights + row : nullptr;
#pragma unroll 1
      for (int f = 0; f < FEATURES; f++) table.move_value(widen(X[Index(row) * FEATURES + f]), weight, f, label, earlier);
      table.move_weight(weight, label, earlier);
    };
    auto search_all = [&](int row, int) {
      float values[FEATURES];
#pragma unroll
      for (int f = 0; f < FEATURES; f++) values[f] = float((X[Index(row) * FEATURES + f] - from[f]) * scale);
      TwoLeast least;
#pragma unroll 4
      for (int label = 0; label < k; label++) least.offer_in_order(center_at(label).score(values), label);
      relabel(row, least.is_clear(values, tolerance, slacks) ? least.label : nearest_by_reference(X + Index(row) * FEATURES, exact, k, FEATURES));
    };

    const Index stride = Index(gridDim.x) * THREADS * HELD;
    for (Index start = (Index(blockIdx.x) * THREADS + threadIdx.x / WARP * WARP) * HELD; start < n; start += stride) {
      const unsigned first = unsigned(start) + threadIdx.x % WARP;
      float values[HELD][FEATURES];
      int earlier[HELD];
      unsigned lists[HELD];
#pragma unroll
      for (int r = 0; r < HELD; r++) {
        const Index row = min(first + r * WARP, unsigned(n - 1));
        earlier[r] = has_labels ? __ldcg(labels + row) : -1;
#pragma unroll
        for (int f = 0; f < FEATURES; f++) values[r][f] = float((read_once(X + row * FEATURES + f) - from[f]) * scale);
      }
#pragma unroll
      for (int r = 0; r < HELD; r++) {
        unsigned cell = 0, farthest = 0;
#pragma unroll
        for (int f = 0; f < FEATURES; f++) {
          const unsigned place = __float_as_uint(fmaf(values[r][f], per_unit[f], rounder[f])) - __float_as_uint(ROUNDER);
          cell = cell * side + place, farthest = max(farthest, place);
        }
        lists[r] = farthest < side ? __ldg(cells + cell) : CROWDED;
      }
#pragma unroll
      for (int r = 0; r < HELD; r++) {
        TwoLeast least;
#pragma unroll
        for (int i = 0; i < LISTED; i++) {
          const int label = lists[r] >> 8 * i & 255;
          const bool is_repeat = i > 0 && label == (lists[r] >> 8 * (i - 1) & 255);
          least.offer_in_order(is_repeat ? infinity() : center_at(label).score(values[r]), label);
        }
        const unsigned row = first + r * WARP;
        const bool is_clear = lists[r] != CROWDED && least.is_clear(values[r], tolerance, slacks);
        unsure.push_if(row < n && !is_clear, row, 0);
        if (table.sums) moved.push_if(row < n && is_clear && least.label != earlier[r], row, least.label);
        else if (row < n && is_clear) labels[row] = least.label;
      }
      const int least_taken = start + stride < n ? WARP : 1;
      unsure.drain(least_taken, search_all);
      moved.drain(least_taken, relabel);
    }
  }

  __device__ __forceinline__ Center<GRID_FEATURES> center_at(int label) const { return centers[label * n_center_copies]; }
};

// `sums` is null where only labels are wanted. Neighbouring lanes read different copies of the centres, in different banks.
extern "C" __global__ void __launch_bounds__(THREADS, GRID_BLOCKS_AT_ONCE) nearest_in_grid(
    const Stored* X, Index n, int d, const Element* origin, double scale, double tolerance, const double* exact, int k,
    GRID_PARAMETERS, const unsigned* cells, int n_center_copies, int* labels, int has_labels, const double* weights,
    BINNING_PARAMETERS, int n_copies, double* sums) {
  extern __shared__ Center<GRID_FEATURES> centers[];
  __shared__ float slacks[NARROW_CENTERS];
  __shared__ int2 queues[2][THREADS / WARP][(HELD + 1) * WARP];
  if (const int label = threadIdx.x; label < k) {
    const Center<GRID_FEATURES> center(exact + label * d, d, origin, scale, tolerance, slacks[label]);
    for (int copy = 0; copy < n_center_copies; copy++) centers[label * n_center_copies + copy] = center;
  }
  const Table table(sums, reinterpret_cast<unsigned*>(centers + k * n_center_copies), n_copies, k, d, BINNING);
  const GridSearch search{X, n, d, origin, Element(scale), float(tolerance), exact, k, cells, cells_per_unit, offsets, side,
                          centers + threadIdx.x % n_center_copies, n_center_copies, slacks, labels, has_labels != 0, weights, table};
  search.run<GRID_FEATURES>({queues[0][threadIdx.x / WARP]}, {queues[1][threadIdx.x / WARP]});
  table.flush();
}
