// The nearest centre: bounds, the float32 filter, and the reference for its close calls.
// In the filter's tile, a block holds 128 rows while centres stream past, 64 at a time.
#include "results.cuh"
#include "scaled_center.cuh"

constexpr int SIDE = 16, OWN_ROWS = TILE_ROWS / SIDE, OWN_CENTERS = 4;  // threads form a square, and each holds 8 x 4 pairs
constexpr int TILE_CENTERS = SIDE * OWN_CENTERS;
static_assert(SIDE * SIDE == THREADS);

// Sixteen features of the tile, transposed. The padding spreads stores over the banks.
struct alignas(16) Slab {
  float rows[SIDE][TILE_ROWS + 4], centers[SIDE][TILE_CENTERS + 4];
};

struct TwoLeast {
  float best, second;
  int label;

  __device__ __forceinline__ void offer(float score, int candidate) {
    bool wins = score < best || (score == best && candidate < label);
    float loser = wins ? best : score;
    if (loser < second) second = loser;
    if (wins) best = score, label = candidate;
  }
};

// Scores leave out the row's norm, which is the same for every centre.
struct Filter {
  const Element *X, *origin;
  const float *minus_twice, *norms;
  Element scale;
  Stage stage;
  Index first;
  int d;

  __device__ float row(int slot, int feature) const {
    return float((X[stage.row(first + slot) * d + feature] - origin[feature]) * scale);
  }
  __device__ float center(int label, int feature) const { return minus_twice[Index(label) * d + feature]; }
};

// Afterwards each thread knows the two least scores of its eight rows.
__device__ __forceinline__ void search(const Filter& filter, int k, Slab& slab, TwoLeast (&least)[OWN_ROWS]) {
  const int column = threadIdx.x % SIDE, line = threadIdx.x / SIDE;
#pragma unroll
  for (int r = 0; r < OWN_ROWS; r++) least[r] = {infinity(), infinity(), 0};

  for (int first_label = 0; first_label < k; first_label += TILE_CENTERS) {
    float sums[OWN_ROWS][OWN_CENTERS] = {};
    for (int first_feature = 0; first_feature < filter.d; first_feature += SIDE) {
      const int features = min(SIDE, filter.d - first_feature);
      __syncthreads();  // the last slab has been read
      if (column < features) {
        for (int slot = line; slot < TILE_ROWS; slot += SIDE)
          slab.rows[column][slot] = filter.row(slot, first_feature + column);
        for (int slot = line; slot < TILE_CENTERS; slot += SIDE)
          slab.centers[column][slot] = filter.center(min(first_label + slot, k - 1), first_feature + column);
      }
      __syncthreads();
      for (int feature = 0; feature < features; feature++) {
#pragma unroll
        for (int pair = 0; pair < OWN_ROWS * OWN_CENTERS; pair++) {
          const int r = pair / OWN_CENTERS, c = pair % OWN_CENTERS;
          sums[r][c] = fmaf(slab.rows[feature][line * OWN_ROWS + r], slab.centers[feature][column * OWN_CENTERS + c], sums[r][c]);
        }
      }
    }
#pragma unroll
    for (int pair = 0; pair < OWN_ROWS * OWN_CENTERS; pair++) {
      const int r = pair / OWN_CENTERS, c = pair % OWN_CENTERS, label = first_label + column * OWN_CENTERS + c;
      if (label < k) least[r].offer(sums[r][c] + filter.norms[label], label);
    }
  }

#pragma unroll
  for (int r = 0; r < OWN_ROWS; r++)
    for (int step = 1; step < SIDE; step *= 2) {
      const float best = __shfl_xor_sync(WHOLE_WARP, least[r].best, step);
      const float second = __shfl_xor_sync(WHOLE_WARP, least[r].second, step);
      least[r].offer(best, __shfl_xor_sync(WHOLE_WARP, least[r].label, step));
      if (second < least[r].second) least[r].second = second;
    }
}

// One warp moves one centre into the frame. Where bounds are kept, it also notes how far the centre has moved.
extern "C" __global__ void prepare_centers(const Element* origin, double scale, double tolerance, const double* centers,
                                           int k, int d, float* minus_twice, float* norms, float* slack, double* last_centers,
                                           float* drifts, int* list_lengths) {
  if (blockIdx.x == 0 && threadIdx.x < LISTS) list_lengths[threadIdx.x] = 0;
  const Index label = (Index(blockIdx.x) * THREADS + threadIdx.x) / 32;
  const int lane = threadIdx.x % 32;
  if (label >= k) return;
  auto scaled = [&](int feature) { return (centers[label * d + feature] - widen(origin[feature])) * scale; };
  double norm = 0, moved = 0;
  for (int feature = lane; feature < d; feature += 32) {
    norm += scaled(feature) * scaled(feature);
    if (!last_centers) continue;
    const double step = (centers[label * d + feature] - last_centers[label * d + feature]) * scale;
    moved += step * step;
    last_centers[label * d + feature] = centers[label * d + feature];
  }
  const ScaledCenter center(sum_across(norm, 32), tolerance);
  moved = sum_across(moved, 32);
  for (int feature = lane; feature < d; feature += 32) minus_twice[label * d + feature] = center.factor(scaled(feature));
  if (lane == 0) norms[label] = center.norm, slack[label] = center.slack, drifts[label] = float(sqrt(moved)) * UP;
}

// Hamerly's test, after the centres have moved. The first parameter only picks the build that the stages use.
extern "C" __global__ void loosen_bounds(const Element*, Index n, Index block_rows, const float* drifts, int k, int* labels, float* uppers,
                                         float* lowers, int* unsure, int* n_unsure) {
  __shared__ float by_warp[THREADS / 32];
  float largest = 0;
  for (int label = threadIdx.x; label < k; label += THREADS) largest = max(largest, drifts[label]);
  for (int step = 1; step < 32; step *= 2) largest = max(largest, __shfl_xor_sync(WHOLE_WARP, largest, step));
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = largest;
  __syncthreads();
  for (int warp = 0; warp < THREADS / 32; warp++) largest = max(largest, by_warp[warp]);

  const Index start = Index(blockIdx.x) * block_rows;
  for (Index row = start + threadIdx.x; row < min(start + block_rows, n); row += THREADS) {
    const float upper = uppers[row] = (uppers[row] + drifts[labels[row]] + FLOAT32_FLOOR) * UP;
    const float lower = lowers[row] = (lowers[row] - largest - FLOAT32_FLOOR) * DOWN;
    if (!(lower > upper)) unsure[atomicAdd(n_unsure, 1)] = int(row);
  }
}

#define FILTER_PARAMETERS                                                                                       \
  const Element *X, int d, const Element *origin, double scale, double tolerance, const float *minus_twice,     \
      const float *norms, const float *slack, int k, STAGE_PARAMETERS
#define FILTER(rows_per_block) \
  Filter{X, origin, minus_twice, norms, Element(scale), STAGE, Index(blockIdx.x) * rows_per_block, d}

__device__ __forceinline__ void conclude(const Filter& filter, int slot, TwoLeast least, float norm,
                                         double tolerance, const float* slack) {
  if (filter.first + slot >= filter.stage.count) return;
  const float reach = fmaf(float(1 + tolerance), norm, least.best) + slack[least.label];
  filter.stage.settle_if_clear(filter.stage.row(filter.first + slot), least.label, norm < LARGEST_ROW_NORM ? reach : infinity(),
                               fmaf(float(1 - tolerance), norm, least.second));
}

// A list no longer than `most_passed_on` would leave most of a card idle here, so it goes straight to the last stage.
extern "C" __global__ void __launch_bounds__(THREADS, 2) filter_nearest(FILTER_PARAMETERS, int most_passed_on) {
  __shared__ Slab slab;
  const Filter filter = FILTER(TILE_ROWS);
  if (filter.first >= filter.stage.count) return;
  if (filter.stage.count <= most_passed_on) {
    if (threadIdx.x < TILE_ROWS && filter.first + threadIdx.x < filter.stage.count) unsure[atomicAdd(n_unsure, 1)] = listed[filter.first + threadIdx.x];
    return;
  }
  TwoLeast least[OWN_ROWS];
  search(filter, k, slab, least);
#pragma unroll
  for (int r = 0; r < OWN_ROWS; r++) {
    const int slot = threadIdx.x / SIDE * OWN_ROWS + r;
    float norm = 0;
    for (int feature = threadIdx.x % SIDE; feature < d; feature += SIDE)
      norm = fmaf(filter.row(slot, feature), filter.row(slot, feature), norm);
    norm = sum_across(norm, SIDE);
    if (threadIdx.x % SIDE == r) conclude(filter, slot, least[r], norm, tolerance, slack);
  }
}

// With under 8 features a thread keeps its row in registers, and the whole warp reads each centre together.
template <int FEATURES> __device__ __forceinline__ void filter_few(const Filter& filter, int k, double tolerance, const float* slack) {
  if constexpr (FEATURES > 1)
    if (filter.d < FEATURES) return filter_few<FEATURES - 1>(filter, k, tolerance, slack);
  float row[FEATURES], norm = 0;
#pragma unroll
  for (int f = 0; f < FEATURES; f++) row[f] = filter.row(threadIdx.x, f), norm = fmaf(row[f], row[f], norm);
  TwoLeast least{infinity(), infinity(), 0};
  for (int label = 0; label < k; label++) {
    float score = filter.norms[label];
#pragma unroll
    for (int f = 0; f < FEATURES; f++) score = fmaf(row[f], filter.minus_twice[label * FEATURES + f], score);
    least = {min(score, least.best), min(least.second, max(score, least.best)), score < least.best ? label : least.label};
  }
  conclude(filter, threadIdx.x, least, norm, tolerance, slack);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) filter_narrow(FILTER_PARAMETERS) {
  const Filter filter = FILTER(THREADS);
  if (filter.first + threadIdx.x < filter.stage.count) filter_few<NARROW_FEATURES - 1>(filter, k, tolerance, slack);
}

// One warp decides between a row's label and one other centre. Only a near tie needs the reference's order of adding.
__device__ __forceinline__ void settle_pair(const Element* X, int d, const double* centers, double scale, Index row, int other,
                                            const Stage& stage) {
  const int one = stage.labels[row];
  const double *first = centers + Index(one) * d, *second = centers + Index(other) * d;
  double to_one = 0, to_other = 0;
  for (int feature = threadIdx.x % WARP; feature < d; feature += WARP) {
    const double value = widen(X[row * d + feature]);
    to_one = add_squared_difference(to_one, value, first[feature]), to_other = add_squared_difference(to_other, value, second[feature]);
  }
  to_one = sum_across(to_one, WARP), to_other = sum_across(to_other, WARP);
  if (threadIdx.x % WARP) return;
  if (!(fabs(to_one - to_other) > d * 0x1p-51 * (to_one + to_other)))
    to_one = reference_distance(X + row * d, first, d), to_other = reference_distance(X + row * d, second, d);
  const float rest = stage.lowers ? stage.lowers[row] * stage.lowers[row] : 0.f;
  stage.settle(row, to_one < to_other || (to_one == to_other && one < other) ? one : other,
               float(min(to_one, to_other) * scale * scale), min(float(max(to_one, to_other) * scale * scale), rest));
}

// One block settles one row. Groups of lanes filter a centre each, and the reference measures those that could win.
__device__ __forceinline__ void settle_row(const Filter& filter, const double* centers, int k, double scale, float tolerance) {
  __shared__ double bests[THREADS];
  __shared__ int winners[THREADS];
  const int d = filter.d, width = d > 16 ? WARP : d > 8 ? 16 : d > 2 ? 8 : 2, lane = threadIdx.x % width, group = threadIdx.x / width;
  const Index row = filter.stage.row(filter.first);
  float norm = 0;
  for (int feature = lane; feature < d; feature += width) norm = fmaf(filter.row(0, feature), filter.row(0, feature), norm);
  norm = sum_across(norm, width);
  int winner = filter.stage.labels[row];
  double best = reference_distance(filter.X + row * d, centers + Index(winner) * d, d);
  const float reach = norm < LARGEST_ROW_NORM ? float(best * scale * scale) * UP + FLOAT32_FLOOR : infinity();
  constexpr int AT_ONCE = 8;  // centres whose loads overlap
  for (int first_label = group * AT_ONCE; first_label - group * AT_ONCE < k; first_label += THREADS / width * AT_ONCE) {
    float products[AT_ONCE] = {};
    for (int feature = lane; feature < d; feature += width) {
      const float value = filter.row(0, feature);
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) products[i] = fmaf(value, filter.center(min(first_label + i, k - 1), feature), products[i]);
    }
    unsigned close = 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      close |= unsigned(!(fmaf(1 - tolerance, norm, sum_across(products[i], width) + filter.norms[min(first_label + i, k - 1)]) > reach)) << i;
    for (; close; close &= close - 1) {
      const int label = first_label + __ffs(close) - 1;
      if (label >= k || label == winner) continue;
      const double squared = reference_distance(filter.X + row * d, centers + Index(label) * d, d);
      if (squared < best || (squared == best && label < winner)) best = squared, winner = label;
    }
  }
  __syncthreads();  // the last row's results, and this row's first guess, have been read
  if (lane == 0) bests[group] = best, winners[group] = winner;
  __syncthreads();
  if (threadIdx.x) return;
  for (int other = 1; other < THREADS / width; other++)
    if (bests[other] < best || (bests[other] == best && winners[other] < winner)) best = bests[other], winner = winners[other];
  filter.stage.settle(row, winner, float(best * scale * scale), 0);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) settle_nearest(FILTER_PARAMETERS, const double* centers, const int* pairs,
                                                                        const int* n_pairs) {
  Filter filter = FILTER(1);
  for (Index pair = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP; pair < *n_pairs; pair += Index(gridDim.x) * THREADS / WARP)
    settle_pair(X, d, centers, scale, pairs[2 * pair], pairs[2 * pair + 1], filter.stage);
  for (; filter.first < filter.stage.count; filter.first += gridDim.x) settle_row(filter, centers, k, scale, float(tolerance));
}
