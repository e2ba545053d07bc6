// The stages of the nearest-centre search, apart from the one in f16. staged.py launches them in this order:
// `prepare_centers`, `loosen_bounds`, `filter_nearest` or `filter_narrow`, `settle_contests` and `settle_nearest`.
// results.cuh describes the lists and bounds that pass between them, and float_filter.cuh the scores.
//
// In the float32 filter's tile, a block holds 128 rows while centres stream past, 64 at a time.
#include "results.cuh"
#include "float_filter.cuh"

// A block's threads form a square, and each holds the products of 8 rows with 4 centres.
constexpr int SIDE = 16, OWN_ROWS = TILE_ROWS / SIDE, OWN_CENTERS = 4;
static_assert(SIDE * SIDE == THREADS && SIDE * OWN_CENTERS == TILE_CENTERS);

// Sixteen features of the tile, transposed. The padding spreads stores over the banks.
struct alignas(16) Slab {
  float rows[SIDE][TILE_ROWS + 4], centers[SIDE][TILE_CENTERS + 4];
};

// The two least scores so far with their centres, and the next least score.
struct ThreeLeast {
  float best, second, third;
  int label, second_label;

  __device__ static ThreeLeast of_none() { return {infinity(), infinity(), infinity(), 0, 0}; }

  // Takes in a centre's score. A tie leaves both centres in reach of each other, so it doesn't matter which comes
  // first.
  __device__ __forceinline__ void offer(float score, int candidate) {
    const int beaten = score < best ? label : candidate;
    second_label = score < second ? beaten : second_label;
    label = score < best ? candidate : label;
    third = min(third, max(score, second));
    second = min(second, max(score, best));
    best = min(best, score);
  }

  // Takes in what another thread or block found among other centres.
  __device__ __forceinline__ void join(ThreeLeast other) {
    offer(other.best, other.label);
    offer(other.second, other.second_label);
    third = min(third, other.third);
  }
};
static_assert(sizeof(ThreeLeast) == 4 * RANKING_WORDS);

// What the float32 filter reads. `row` gives a feature, in the frame, of the row at place `first + slot` of the stage's
// list. `center` gives what that feature is multiplied by for a centre.
struct Filter {
  const Stored* X;
  const Element* origin;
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

// Ranks the centres from `start` to `stop` for each of the tile's `rows`, into `ranked`. It also writes the rows'
// squared norms to `row_norms`. Every thread of the block must come here.
__device__ __forceinline__ void search(const Filter& filter, const int* rows, int start, int stop, Slab& slab,
                                       ThreeLeast* ranked, float* row_norms) {
  const int column = threadIdx.x % SIDE, line = threadIdx.x / SIDE;
  ThreeLeast least[OWN_ROWS];
#pragma unroll
  for (ThreeLeast& of_row : least) of_row = ThreeLeast::of_none();
  float norm = 0;

  for (int first_label = start; first_label < stop; first_label += TILE_CENTERS) {
    float sums[OWN_ROWS][OWN_CENTERS] = {};
    for (int first_feature = 0; first_feature < filter.d; first_feature += SIDE) {
      const int features = min(SIDE, filter.d - first_feature), own_feature = min(first_feature + column, filter.d - 1);
      float values[OWN_ROWS], factors[OWN_CENTERS];
#pragma unroll
      for (int i = 0; i < OWN_ROWS; i++)
        values[i] =
            float((filter.X[Index(rows[line + SIDE * i]) * filter.d + own_feature] - filter.origin[own_feature]) *
                  filter.scale);
#pragma unroll
      for (int i = 0; i < OWN_CENTERS; i++)
        factors[i] = filter.center(min(first_label + line + SIDE * i, stop - 1), own_feature);
      __syncthreads();  // the last slab has been read
#pragma unroll
      for (int i = 0; i < OWN_ROWS; i++) slab.rows[column][line + SIDE * i] = values[i];
#pragma unroll
      for (int i = 0; i < OWN_CENTERS; i++) slab.centers[column][line + SIDE * i] = factors[i];
      __syncthreads();

      if (first_label == start && threadIdx.x < TILE_ROWS) {
        float of_slab = 0;
        for (int feature = 0; feature < features; feature++)
          of_slab = fmaf(slab.rows[feature][threadIdx.x], slab.rows[feature][threadIdx.x], of_slab);
        norm += of_slab;
      }
#pragma unroll 1
      for (int feature = 0; feature < features; feature++) {
#pragma unroll
        for (int pair = 0; pair < OWN_ROWS * OWN_CENTERS; pair++) {
          const int r = pair / OWN_CENTERS, c = pair % OWN_CENTERS;
          sums[r][c] = fmaf(slab.rows[feature][line * OWN_ROWS + r], slab.centers[feature][column * OWN_CENTERS + c],
                            sums[r][c]);
        }
      }
    }
#pragma unroll
    for (int pair = 0; pair < OWN_ROWS * OWN_CENTERS; pair++) {
      const int r = pair / OWN_CENTERS, c = pair % OWN_CENTERS, label = first_label + column * OWN_CENTERS + c;
      if (label < stop) least[r].offer(sums[r][c] + filter.norms[label], label);
    }
  }

  if (threadIdx.x < TILE_ROWS) row_norms[threadIdx.x] = norm;
#pragma unroll
  for (int r = 0; r < OWN_ROWS; r++) {
#pragma unroll
    for (int step = 1; step < SIDE; step *= 2) {
      auto theirs = [&](auto value) { return __shfl_xor_sync(WHOLE_WARP, value, step); };
      least[r].join({theirs(least[r].best), theirs(least[r].second), theirs(least[r].third), theirs(least[r].label),
                     theirs(least[r].second_label)});
    }
    if (column == 0) ranked[line * OWN_ROWS + r] = least[r];
  }
}

// Starts a search. One warp moves one centre into the frame, copies it to `last_centers` for the later stages, and
// notes in `drifts` how far it has moved. The lists are emptied, and the two lengths after theirs become the numbers of
// rows and of centres. The first parameter only picks the build that the stages use.
extern "C" __global__ void prepare_centers(const Stored*, int n, const Element* origin, double scale, double tolerance,
                                           const double* centers, int k, int d, float* minus_twice, float* norms,
                                           float* slack, double* last_centers, float* drifts, int* list_lengths) {
  if (blockIdx.x == 0 && threadIdx.x < LISTS + 2)
    list_lengths[threadIdx.x] = threadIdx.x < LISTS ? 0 : threadIdx.x == LISTS ? n : k;
  const Index label = (Index(blockIdx.x) * THREADS + threadIdx.x) / 32;
  const int lane = threadIdx.x % 32;
  if (label >= k) return;
  auto scaled = [&](int feature) { return (centers[label * d + feature] - widen(origin[feature])) * scale; };
  double norm = 0, moved = 0;
  for (int feature = lane; feature < d; feature += 32) {
    norm += scaled(feature) * scaled(feature);
    const double step = (centers[label * d + feature] - last_centers[label * d + feature]) * scale;
    moved += step * step;
    last_centers[label * d + feature] = centers[label * d + feature];
  }
  const ScaledCenter center(sum_across(norm, 32), tolerance);
  moved = sum_across(moved, 32);
  for (int feature = lane; feature < d; feature += 32)
    minus_twice[label * d + feature] = center.factor(scaled(feature));
  if (lane == 0) norms[label] = center.norm, slack[label] = center.slack, drifts[label] = float(sqrt(moved)) * UP;
}

// Loosens every row's bounds by how far the centres have moved: one bound for all other centres, as in Hamerly's
// method, and one for each rival, as in Elkan's. A row that any centre could now take is listed as unsure, and one that
// only a rival could take as contested. A block gathers its rows first, so that it needs one global atomic for each
// list. The first parameter only picks the build that the stages use.
extern "C" __global__ void __launch_bounds__(THREADS) loosen_bounds(const Stored*, const float* drifts, int k,
                                                                    STAGE_PARAMETERS) {
  __shared__ int largest_bits, found[2][LOOSENED_ROWS], n_found[2], starts[2];
  const Stage stage = STAGE;
  if (threadIdx.x < 2) n_found[threadIdx.x] = 0;
  if (threadIdx.x == 0) largest_bits = 0;
  __syncthreads();
  int bits = 0;  // of the largest drift; the bits of floats that aren't negative rise with their values
  for (int label = threadIdx.x; label < k; label += THREADS) bits = max(bits, __float_as_int(drifts[label]));
  for (int step = 1; step < WARP; step *= 2) bits = max(bits, __shfl_xor_sync(WHOLE_WARP, bits, step));
  if (threadIdx.x % WARP == 0) atomicMax(&largest_bits, bits);
  __syncthreads();

  const Index start = Index(blockIdx.x) * LOOSENED_ROWS;
#pragma unroll 2
  for (Index row = start + threadIdx.x; row < min(start + LOOSENED_ROWS, Index(stage.count)); row += THREADS) {
    Bounds loose = stage.bounds[row];
    loose.own = (loose.own + drifts[labels[row]] + FLOAT32_FLOOR) * UP;
    loose.rest = (loose.rest - __int_as_float(largest_bits) - FLOAT32_FLOOR) * DOWN;
#pragma unroll
    for (int rival = 0; rival < RIVALS; rival++)
      loose.rivals[rival] = (loose.rivals[rival] - drifts[loose.rival_labels[rival]] - FLOAT32_FLOOR) * DOWN;
    if (loose.is_open()) {
      found[0][atomicAdd(n_found, 1)] = int(row);
      continue;
    }
    stage.bounds[row] = loose;
    if (loose.is_contested()) found[1][atomicAdd(n_found + 1, 1)] = int(row);
  }
  __syncthreads();
  if (threadIdx.x < 2) starts[threadIdx.x] = atomicAdd(threadIdx.x ? n_contested : n_unsure, n_found[threadIdx.x]);
  __syncthreads();
  for (int at = threadIdx.x; at < n_found[0]; at += THREADS) unsure[starts[0] + at] = found[0][at];
  for (int at = threadIdx.x; at < n_found[1]; at += THREADS) contested[starts[1] + at] = found[1][at];
}

#define FILTER_PARAMETERS \
  const Stored *X, int d, const Element *origin, double scale, double tolerance, const float *minus_twice, \
      const float *norms, const float *slack, int k, STAGE_PARAMETERS
#define FILTER(first) \
  Filter { X, origin, minus_twice, norms, Element(scale), STAGE, first, d }

// Runs the float32 filter on the listed rows, and settles each or lists it for a later stage.
//
// Blocks take the tiles of the list in turn. A short list would leave most of them idle, so each of its tiles is shared
// among several blocks, which take a slice of the centres each. They leave their results in `partial` and count
// themselves in `n_finished`, and the last to finish joins the results.
extern "C" __global__ void __launch_bounds__(THREADS, 2) filter_nearest(FILTER_PARAMETERS, float* partial,
                                                                        unsigned* n_finished) {
  __shared__ Slab slab;
  __shared__ ThreeLeast by_row[TILE_ROWS];
  __shared__ float row_norms[TILE_ROWS];
  __shared__ int rows[TILE_ROWS];
  __shared__ bool is_last;
  const int n_tiles = (*n_listed + unsigned(TILE_ROWS - 1)) / TILE_ROWS;
  if (n_tiles == 0) return;
  const int center_tiles = (k + TILE_CENTERS - 1) / TILE_CENTERS, most_slices = max(1, int(gridDim.x) / n_tiles);
  const int slice_size = (center_tiles + most_slices - 1) / most_slices * TILE_CENTERS;
  const int n_slices = (k + slice_size - 1) / slice_size;
  for (int task = blockIdx.x; task < n_tiles * n_slices; task += gridDim.x) {
    const int tile = task / n_slices, start = task % n_slices * slice_size;
    const Filter filter = FILTER(Index(tile) * TILE_ROWS);
    if (threadIdx.x < TILE_ROWS) rows[threadIdx.x] = int(filter.stage.row(filter.first + threadIdx.x));
    __syncthreads();
    search(filter, rows, start, min(start + slice_size, k), slab, by_row, row_norms);
    __syncthreads();
    if (n_slices > 1) {
      for (int at = threadIdx.x; at < TILE_ROWS * RANKING_WORDS; at += THREADS)
        partial[task * TILE_ROWS * RANKING_WORDS + at] = reinterpret_cast<float*>(by_row)[at];
      __threadfence();
      __syncthreads();
      if (threadIdx.x == 0) is_last = atomicInc(n_finished + tile, n_slices - 1) == n_slices - 1, __threadfence();
      __syncthreads();
      if (!is_last) return;  // no block has a second slice
    }
    if (threadIdx.x >= TILE_ROWS || filter.first + threadIdx.x >= filter.stage.count) continue;

    // One thread turns one row's ranking into bounds, with the second centre as the only rival.
    ThreeLeast least = n_slices > 1 ? ThreeLeast::of_none() : by_row[threadIdx.x];
#pragma unroll 4
    for (int slice = 0; slice < (n_slices > 1 ? n_slices : 0); slice++) {
      const float* words = partial + ((tile * n_slices + slice) * TILE_ROWS + threadIdx.x) * RANKING_WORDS;
      least.join({__ldcg(words), __ldcg(words + 1), __ldcg(words + 2), __float_as_int(__ldcg(words + 3)),
                  __float_as_int(__ldcg(words + 4))});
    }
    const float norm = row_norms[threadIdx.x];
    const TwoLeast two{least.best, least.second, least.label};
    Bounds found = Bounds::without_rivals(upper_bound(two.own_at_most(norm, float(tolerance), slack)),
                                          lower_bound(fmaf(1 - float(tolerance), norm, least.third)));
    found.rivals[0] = lower_bound(two.others_at_least(norm, float(tolerance)));
    found.rival_labels[0] = least.second_label;
    filter.stage.settle_or_list(rows[threadIdx.x], least.label, found);
  }
}

// Filters this thread's row, which it keeps in registers, while the whole warp reads each centre together. The template
// steps down until FEATURES is the rows' number of features.
template <int FEATURES>
__device__ __forceinline__ void filter_few(const Filter& filter, int k, float tolerance, const float* slack) {
  if constexpr (FEATURES > 1)
    if (filter.d < FEATURES) return filter_few<FEATURES - 1>(filter, k, tolerance, slack);
  float row[FEATURES], norm = 0;
#pragma unroll
  for (int f = 0; f < FEATURES; f++) row[f] = filter.row(threadIdx.x, f), norm = fmaf(row[f], row[f], norm);
  TwoLeast least;
  for (int label = 0; label < k; label++) {
    float score = filter.norms[label];
#pragma unroll
    for (int f = 0; f < FEATURES; f++) score = fmaf(row[f], filter.minus_twice[label * FEATURES + f], score);
    least.offer_in_order(score, label);
  }
  const Bounds found = Bounds::without_rivals(upper_bound(least.own_at_most(norm, tolerance, slack)),
                                              lower_bound(least.others_at_least(norm, tolerance)));
  filter.stage.settle_or_list(filter.stage.row(filter.first + threadIdx.x), least.label, found);
}

// Runs the float32 filter on listed rows of under 8 features, and settles each or lists it for the reference.
extern "C" __global__ void __launch_bounds__(THREADS, 2) filter_narrow(FILTER_PARAMETERS) {
  const Filter filter = FILTER(Index(blockIdx.x) * THREADS);
  if (filter.first + threadIdx.x < filter.stage.count)
    filter_few<NARROW_FEATURES - 1>(filter, k, float(tolerance), slack);
}

// Decides, with eight lanes, between the own centre of the contested row at `place` and those of its rivals that are in
// reach. These centres are the *entrants*. The lanes share out the features for the float32 filter, and then the first
// four take an entrant each. A near tie goes to the reference.
template <bool IS_ALIGNED>
__device__ __forceinline__ void settle_contest(const Filter& filter, Index place, const double* centers, double scale,
                                               float tolerance, const float* slack) {
  constexpr int LANES = 8, ENTRANTS = 1 + RIVALS;
  static_assert(ENTRANTS == 4);
  const Stage& stage = filter.stage;
  const int d = filter.d, lane = threadIdx.x % LANES, entrant = lane % ENTRANTS;
  const bool is_listed = place < *stage.n_contested;
  const Index row = stage.contested[is_listed ? place : 0];
  Bounds& bounds = stage.bounds[row];
  const float old_reach = is_listed ? bounds.own : 0.f;
  int label = !is_listed ? 0 : entrant ? bounds.rival_labels[entrant - 1] : stage.labels[row];
  float lower = is_listed && entrant ? bounds.rivals[entrant - 1] : 0.f;
  const bool is_in_reach = is_listed && !(lower > old_reach);

  // Score the entrants that are in reach.
  int measured[ENTRANTS];
#pragma unroll
  for (int e = 0; e < ENTRANTS; e++) measured[e] = __shfl_sync(WHOLE_WARP, is_in_reach ? label : -1, e, LANES);
  float norm = 0, products[ENTRANTS] = {};
#pragma unroll 2
  for (int feature = 4 * lane; feature < d; feature += 4 * LANES) {
    float scaled[4];
    scale_four(four_of(filter.X + row * d, feature, d, IS_ALIGNED), four_of(filter.origin, feature, d, IS_ALIGNED),
               filter.scale, scaled, norm);
#pragma unroll
    for (int e = 0; e < ENTRANTS; e++) {
      const Four<float> factors =
          four_of(filter.minus_twice + Index(measured[e]) * d, feature, measured[e] < 0 ? 0 : d, IS_ALIGNED);
#pragma unroll
      for (int i = 0; i < 4; i++) products[e] = fmaf(scaled[i], factors.values[i], products[e]);
    }
  }
  norm = sum_across(norm, LANES);
  float score = filter.norms[label];
#pragma unroll
  for (int e = 0; e < ENTRANTS; e++)
    if (const float product = sum_across(products[e], LANES); e == entrant) score += product;

  auto least_of_entrants = [](auto value) {
    value = min(value, __shfl_xor_sync(WHOLE_WARP, value, 1));
    return min(value, __shfl_xor_sync(WHOLE_WARP, value, 2));
  };
  auto entrants_with = [](bool is_true) {
    return __ballot_sync(WHOLE_WARP, is_true) >> threadIdx.x % WARP / LANES * LANES & 15;
  };
  // An entrant could win if its lower bound is within the least upper bound.
  const bool is_filtered = is_in_reach && norm < LARGEST_ROW_NORM;
  if (is_filtered) lower = lower_bound(fmaf(1 - tolerance, norm, score));
  float reach =
      least_of_entrants(is_filtered ? upper_bound(fmaf(1 + tolerance, norm, score) + slack[label]) : infinity());
  const bool could_win = is_in_reach && !(lower > reach), is_close = __popc(entrants_with(could_win)) > 1;

  // If several could, the reference decides, and a tie goes to the lowest label.
  double squared = could_win ? 0 : infinity();
  if (could_win && is_close) {
    squared = reference_distance(filter.X + row * d, centers + Index(label) * d, d);
    lower = lower_bound(float(squared * scale * scale));
  }
  const double best = least_of_entrants(squared);
  if (is_close) reach = upper_bound(float(best * scale * scale));
  const int best_label = least_of_entrants(could_win && squared == best ? label : 0x7fffffff);
  const int winner = __ffs(entrants_with(could_win && label == best_label)) - 1;

  // The old centre takes the winner's place among the rivals.
  const float old_lower = __shfl_sync(WHOLE_WARP, lower, 0, LANES);
  const int old_label = __shfl_sync(WHOLE_WARP, label, 0, LANES);
  __syncwarp();  // the bounds have been read
  if (!is_listed || lane >= ENTRANTS) return;
  if (entrant == 0) {
    stage.labels[row] = best_label;
    bounds.own = reach;
  } else {
    bounds.rivals[entrant - 1] = entrant == winner ? old_lower : lower;
    bounds.rival_labels[entrant - 1] = entrant == winner ? old_label : label;
  }
}

// Settles every contested row. Each warp takes four at a time.
extern "C" __global__ void __launch_bounds__(THREADS, 3) settle_contests(FILTER_PARAMETERS, const double* centers) {
  const Filter filter = FILTER(0);
  const Index first = (Index(blockIdx.x) * THREADS + threadIdx.x / WARP * WARP) / 8;
  for (Index start = first; start < *n_contested; start += Index(gridDim.x) * THREADS / 8) {
    const Index place = start + threadIdx.x % WARP / 8;
    if (d % 4 == 0 && Index(X) % 16 == 0)
      settle_contest<true>(filter, place, centers, scale, float(tolerance), slack);
    else
      settle_contest<false>(filter, place, centers, scale, float(tolerance), slack);
  }
}

// Settles one row with the whole block. The reference first measures the row's present label, which is a guess. Groups
// of lanes then filter the centres, and the reference measures those that could beat the guess. A row that validation
// would refuse gets the label -1.
__device__ __forceinline__ void settle_row(const Filter& filter, const double* centers, int k, double scale,
                                           float tolerance) {
  __shared__ double bests[THREADS];
  __shared__ int winners[THREADS];
  const int d = filter.d;
  const int width = d > 16 ? WARP : d > 8 ? 16 : d > 2 ? 8 : 2;  // lanes in a group
  const int lane = threadIdx.x % width, group = threadIdx.x / width;
  const Index row = filter.stage.row(filter.first);
  float norm = 0;
  for (int feature = lane; feature < d; feature += width)
    norm = fmaf(filter.row(0, feature), filter.row(0, feature), norm);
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
      for (int i = 0; i < AT_ONCE; i++)
        products[i] = fmaf(value, filter.center(min(first_label + i, k - 1), feature), products[i]);
    }
    unsigned close = 0;
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const float score = sum_across(products[i], width) + filter.norms[min(first_label + i, k - 1)];
      close |= unsigned(!(fmaf(1 - tolerance, norm, score) > reach)) << i;
    }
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
    if (bests[other] < best || (bests[other] == best && winners[other] < winner))
      best = bests[other], winner = winners[other];
  const bool is_refused = !(norm < LARGEST_ROW_NORM) && !is_valid(filter.X + row * d, d);
  filter.stage.settle(row, is_refused ? -1 : winner,
                      Bounds::without_rivals(upper_bound(float(best * scale * scale)), 0));
}

// Settles every row that the filters have left. Blocks take the rows of the list in turn.
extern "C" __global__ void __launch_bounds__(THREADS, 2) settle_nearest(FILTER_PARAMETERS, const double* centers) {
  for (Filter filter = FILTER(blockIdx.x); filter.first < filter.stage.count; filter.first += gridDim.x)
    settle_row(filter, centers, k, scale, float(tolerance));
}
