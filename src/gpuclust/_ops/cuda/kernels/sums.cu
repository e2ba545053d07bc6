// Exact sums by label, and the means that they give.
#include "exact.cuh"

constexpr int IN_FLIGHT = 4;  // values that a thread asks for before it waits for one
constexpr int MOVING_BLOCKS = __CUDA_ARCH__ < 1200 ? 3 : 2;  // on a multiprocessor; sm_120 needs more registers

// Brings the table `sums` up to date for the rows whose label differs from the `earlier` one, and stores the new labels
// there. Without `has_earlier`, it adds every row. A warp lists the rows that moved among `warp_rows` of them, and then
// shares those out among groups of lanes.
extern "C" __global__ void __launch_bounds__(THREADS, MOVING_BLOCKS) move_rows(const Stored* X, unsigned n, int d,
                                                                               const double* weights, const int* labels,
                                                                               int* earlier, int has_earlier,
                                                                               int warp_rows, int k, BINNING_PARAMETERS,
                                                                               int n_copies, double* sums) {
  extern __shared__ unsigned words[];
  __shared__ struct Move {
    int row, joins, leaves;
  } moves[THREADS / WARP][MOST_WARP_ROWS];
  const Table table(sums, words, n_copies, k, d, BINNING);
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  int width = 1;  // lanes for each row
  while (width < min(d, WARP)) width *= 2;
  const int group = lane / width, first_feature = lane % width, n_groups = WARP / width;

  const unsigned stride = gridDim.x * (THREADS / WARP) * warp_rows;
  for (unsigned start = (blockIdx.x * (THREADS / WARP) + warp) * warp_rows; start < n; start += stride) {
    Move found[MOST_WARP_ROWS / WARP];
#pragma unroll
    for (int i = 0; i < MOST_WARP_ROWS / WARP; i++) {
      const unsigned row = start + i * WARP + lane;
      const bool is_ours = i * WARP + lane < warp_rows && row < n;
      found[i] = {int(row), is_ours ? labels[row] : -1, is_ours && has_earlier ? earlier[row] : -1};
    }
    int count = 0;
#pragma unroll
    for (const Move move : found) {
      const unsigned moved = __ballot_sync(WHOLE_WARP, move.joins != move.leaves);
      if (move.joins != move.leaves) moves[warp][count + lanes_before(moved)] = move, earlier[move.row] = move.joins;
      count += __popc(moved);
    }
    __syncwarp();

    for (int place = group; place < count; place += n_groups) {
      const Move move = moves[warp][place];
      const Stored* row = X + Index(move.row) * d;
      const double* weight = weights ? weights + move.row : nullptr;
      if (first_feature == 0) table.move_weight(weight, move.joins, move.leaves);
      for (int feature = first_feature; feature < d; feature += IN_FLIGHT * WARP) {
        Element values[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) values[i] = feature + i * WARP < d ? Element(row[feature + i * WARP]) : 0;
        if (d > WARP)
          table.move_values(values, weight, feature, WARP, move.joins, move.leaves);
        else
          table.move_values<1>({values[0]}, weight, feature, 0, move.joins, move.leaves);
      }
    }
    __syncwarp();  // the list has been read
  }
  table.flush();
}

// Adds one value for each row to its label's bins, in a table of sums for one feature.
extern "C" __global__ void __launch_bounds__(THREADS, 4) add_values(const Stored* values, Index n, const int* labels,
                                                                    int k, BINNING_PARAMETERS, int n_copies,
                                                                    double* sums) {
  extern __shared__ unsigned words[];
  const Table table(sums, words, n_copies, k, 1, BINNING);
  const Index n_threads = Index(gridDim.x) * THREADS;
  for (Index first = Index(blockIdx.x) * THREADS + threadIdx.x; first < n; first += n_threads * IN_FLIGHT) {
    Element found[IN_FLIGHT];
    int own[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const Index row = first + i * n_threads;
      found[i] = row < n ? Element(values[row]) : 0, own[i] = row < n ? labels[row] : 0;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) table.move_values<1>({found[i]}, nullptr, 0, 0, own[i], -1);
  }
  table.flush();
}

// Returns the total of one sum's bins, which lie `pitch` apart, with the error of rounding it.
__device__ __forceinline__ Rounded add_bins(const double* sums, int pitch, int n_bins) {
  Rounded total{sums[0], 0};
  for (int bin = 1; bin < n_bins; bin++) {
    const Rounded step = two_sum(total.value, sums[bin * pitch]);
    total = {step.value, total.error + step.error};
  }
  return total;
}

// Writes each label's mean, or its centre if it has no weight, with one warp for each label. `figures` has a row for
// the weights, and one for the squared distances from the centres to the means.
extern "C" __global__ void __launch_bounds__(THREADS) cluster_means(const double* centers, int k, int d,
                                                                    const double* table, BINNING_PARAMETERS,
                                                                    double* means, double* figures) {
  const Index label = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP;
  if (label >= k) return;
  const double* sums = table + label * BINNING.table_width(d);
  const Rounded weight = add_bins(sums + value_bins * d, 1, weight_bins);
  double movement = 0;
  for (int first = 0; first < d; first += WARP) {
    double term = 0;
    if (const int feature = first + threadIdx.x % WARP; feature < d) {
      const double center = centers[label * d + feature];
      const double mean = weight.value > 0 ? quotient(add_bins(sums + feature, d, value_bins), weight) : center;
      means[label * d + feature] = mean;
      term = add_squared_difference(0, mean, center);
    }
    for (int lane = 0; lane < min(WARP, d - first); lane++)
      movement += __shfl_sync(WHOLE_WARP, term, lane);  // in the reference's order
  }
  if (threadIdx.x % WARP) return;
  figures[label] = (weight.value + weight.error) / weight_scale;
  figures[k + label] = movement;
}
