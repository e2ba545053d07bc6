// The k-means++ step. The host never sees a total, a draw or a choice.

constexpr int SLAB_FEATURES = 128 / sizeof(Element);
static_assert(STRIPE_ROWS == THREADS);

// One block adds up, for a stripe of rows, what their mass would be with each candidate as a seed. Unless it only
// scores them, the first candidate becomes one. A candidate of -1 stands for none.
extern "C" __global__ void __launch_bounds__(THREADS, 2) weigh_candidates(
    const Element* X, Index n, int d, double scale, const double* weights, const Index* candidates, int n_candidates,
    int purpose, double* closest, double* totals) {
  __shared__ double shared[THREADS / WARP];
  __shared__ Element kept[MOST_CANDIDATES][THREADS / WARP];
  __shared__ Element rows[SLAB_FEATURES][THREADS + 1];
  __shared__ struct alignas(16) { Element values[MOST_CANDIDATES]; } points[SLAB_FEATURES];
  if (candidates[0] < 0) return;
  const Index start = Index(blockIdx.x) * THREADS, row = min(start + threadIdx.x, n - 1);
  const double weight = start + threadIdx.x >= n ? 0.0 : weights ? weights[row] : 1.0, unit = 1 / (scale * scale);
  const double so_far = purpose == FIRST_SEED ? infinity() : closest[row];
  // A score only ranks candidates, so it is summed as shares of the stripe's mass, in Element.
  const double mass = purpose == SCORE ? sum_block(weight * so_far, shared) : 0.0;
  const Element share = mass > 0 ? Element(weight * so_far / mass) : 0, scaled_so_far = Element(so_far / unit);
  for (int first = 0; first < n_candidates; first += MOST_CANDIDATES) {
    const int count = min(MOST_CANDIDATES, n_candidates - first);
    Element squared[MOST_CANDIDATES] = {};
    for (int first_feature = 0; first_feature < d; first_feature += SLAB_FEATURES) {
      const unsigned features = min(SLAB_FEATURES, d - first_feature);
      __syncthreads();  // the last slab has been read
#pragma unroll 4
      for (unsigned at = threadIdx.x; at < THREADS * features; at += THREADS)
        rows[at % features][at / features] = X[min(start + at / features, n - 1) * d + first_feature + at % features] * Element(scale);
      if (const unsigned c = threadIdx.x / features, f = threadIdx.x % features; c < MOST_CANDIDATES)
        points[f].values[c] = X[candidates[first + min(int(c), count - 1)] * d + first_feature + f] * Element(scale);
      __syncthreads();
#pragma unroll 2
      for (int f = 0; f < features; f++) {
        const Element value = rows[f][threadIdx.x];
#pragma unroll
        for (int c = 0; c < MOST_CANDIDATES; c++) squared[c] += (value - points[f].values[c]) * (value - points[f].values[c]);
      }
    }
    auto exact = [&](int c) { return reference_distance({X, nullptr}, row, {X, nullptr}, candidates[first + c], d); };
    if (purpose != SCORE) {
      const double least = min(is_in_range(squared[0]) ? squared[0] * unit : exact(0), so_far), total = sum_block(weight * least, shared);
      if (start + threadIdx.x < n) closest[row] = least;
      if (threadIdx.x == 0) totals[blockIdx.x] = total;
      return;
    }
#pragma unroll
    for (int c = 0; c < MOST_CANDIDATES; c++) {
      if (c >= count) break;
      const Element ratio = share == 0 ? 0 : is_in_range(squared[c]) && is_in_range(scaled_so_far) ? squared[c] / scaled_so_far : Element(exact(c) / so_far);
      const Element left = sum_across(share * min(ratio, Element(1)), WARP);
      if (threadIdx.x % WARP == 0) kept[c][threadIdx.x / WARP] = left;
    }
    __syncthreads();
    if (threadIdx.x >= count) continue;
    Element left = 0;
    for (int warp = 0; warp < THREADS / WARP; warp++) left += kept[threadIdx.x][warp];
    totals[Index(first + threadIdx.x) * gridDim.x + blockIdx.x] = mass * left;
  }
}

// The sum of these values, in all threads.
__device__ double block_sum(const double* values, Index count, double* shared) {
  double sum = 0;
  for (Index at = threadIdx.x; at < count; at += THREADS) sum += values[at];
  return sum_block(sum, shared);
}

// One block. The first parameter only picks the build.
extern "C" __global__ void __launch_bounds__(THREADS) choose_candidate(
    const Element*, const double* stripe_masses, const double* totals, Index n_stripes, const Index* candidates, int count, Index* chosen) {
  __shared__ double shared[THREADS];
  const bool has_mass = block_sum(stripe_masses, n_stripes, shared) > 0;
  double least = 0;
  int best = 0;
  for (int c = 0; c < count; c++)
    if (const double total = block_sum(totals + c * n_stripes, n_stripes, shared); c == 0 || total < least) least = total, best = c;
  if (threadIdx.x == 0) *chosen = has_mass ? candidates[best] : -1;
}

// The item at which the running mass passes the target, or else the last that has any. Takes what came before it off the target.
template <class Mass> __device__ Index pass(Index start, Index stop, double& target, Mass mass_of) {
  Index found = start;
  double rest = target;
#pragma unroll 1
  for (Index item = start; item < stop && rest >= 0; item++)
    if (const double mass = mass_of(item); mass > 0) found = item, target = rest, rest -= mass;
  return found;
}

// The same, by a whole block: each thread adds up a run of items. With `is_share`, the target is a share of the total.
template <class Mass> __device__ Index pass_together(Index start, Index stop, double& target, bool is_share, Mass mass_of) {
  __shared__ double by_warp[THREADS / WARP], rest;
  __shared__ int chosen;
  __shared__ Index found;
  const Index length = (stop - start + THREADS - 1) / THREADS, first = start + threadIdx.x * length, last = min(first + length, stop);
  double own = 0;
  for (Index item = first; item < last; item++) own += mass_of(item);
  double running = own, total = 0;
  for (int step = 1; step < WARP; step *= 2)
    if (const double before = __shfl_up_sync(WHOLE_WARP, running, step); threadIdx.x % WARP >= step) running += before;
  if (threadIdx.x % WARP == WARP - 1) by_warp[threadIdx.x / WARP] = running;
  if (threadIdx.x == 0) chosen = 2 * THREADS, found = start, rest = 0;
  __syncthreads();
  for (int warp = 0; warp < THREADS / WARP; warp++) running += warp == threadIdx.x / WARP ? total : 0.0, total += by_warp[warp];
  if (is_share) target *= total;
  const int rank = running > target ? threadIdx.x : 2 * THREADS - 1 - threadIdx.x;
  if (own > 0) atomicMin(&chosen, rank);
  __syncthreads();
  if (rank == chosen) target = max(target - (running - own), 0.0), found = pass(first, last, target, mass_of), rest = target;
  __syncthreads();
  target = rest;
  return found;
}

// One block draws one row.
extern "C" __global__ void __launch_bounds__(THREADS) draw_rows(
    const Element*, Index n, const double* closest, const double* weights, const double* stripe_masses, const double* fractions, Index* drawn) {
  double target = fractions[blockIdx.x];
  const Index n_stripes = (n + STRIPE_ROWS - 1) / STRIPE_ROWS;
  const Index start = STRIPE_ROWS * pass_together(0, n_stripes, target, true, [&](Index stripe) { return stripe_masses[stripe]; });
  auto mass_of = [&](Index row) { return closest[row] * (weights ? weights[row] : 1.0); };
  const Index row = pass_together(start, min(start + STRIPE_ROWS, n), target, false, mass_of);
  if (threadIdx.x == 0) drawn[blockIdx.x] = row;
}
