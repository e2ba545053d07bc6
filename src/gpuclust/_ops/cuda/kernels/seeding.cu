// The k-means++ step. The host never sees a total, a draw or a choice.

// One block adds up, for a stripe of rows, what their mass would be with each candidate as a seed. Unless it only
// scores them, the first candidate becomes one. A candidate of -1 stands for none.
extern "C" __global__ void __launch_bounds__(THREADS, 2) weigh_candidates(
    const Element* X, Index n, int d, const double* weights, const Index* candidates, int n_candidates, int purpose,
    double* closest, double* totals) {
  __shared__ double shared[THREADS];
  if (candidates[0] < 0) return;
  const Index start = Index(blockIdx.x) * STRIPE_ROWS;
  for (int first = 0; first < n_candidates; first += MOST_CANDIDATES) {
    const int count = min(MOST_CANDIDATES, n_candidates - first);
    const Element* points[MOST_CANDIDATES];
    double masses[MOST_CANDIDATES] = {};
#pragma unroll
    for (int c = 0; c < MOST_CANDIDATES; c++) points[c] = X + candidates[first + min(c, count - 1)] * d;
    for (Index row = start + threadIdx.x; row < min(start + STRIPE_ROWS, n); row += THREADS) {
      double squared[MOST_CANDIDATES] = {};
      for (int feature = 0; feature < d; feature++) {
        const double value = widen(X[row * d + feature]);
#pragma unroll
        for (int c = 0; c < MOST_CANDIDATES; c++)
          if (c < count) squared[c] = add_squared_difference(squared[c], value, widen(points[c][feature]));
      }
      const double so_far = purpose == FIRST_SEED ? squared[0] : closest[row], weight = weights ? weights[row] : 1.0;
#pragma unroll
      for (int c = 0; c < MOST_CANDIDATES; c++) masses[c] += weight * min(squared[c], so_far);
      if (purpose != SCORE) closest[row] = min(squared[0], so_far);
    }
#pragma unroll
    for (int c = 0; c < MOST_CANDIDATES; c++) {
      if (c >= count) continue;
      const double total = sum_lines(masses[c], 1, shared);
      if (threadIdx.x == 0) totals[Index(first + c) * gridDim.x + blockIdx.x] = total;
    }
  }
}

// The sum of these values, in the block's first thread.
__device__ double block_sum(const double* values, Index count, double* shared) {
  double sum = 0;
  for (Index at = threadIdx.x; at < count; at += THREADS) sum += values[at];
  return sum_lines(sum, 1, shared);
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
  __shared__ double runs[THREADS];
  const Index length = (stop - start + THREADS - 1) / THREADS;
  double sum = 0;
  for (Index item = start + threadIdx.x * length; item < min(start + (threadIdx.x + 1) * length, stop); item++) sum += mass_of(item);
  runs[threadIdx.x] = sum;
  __syncthreads();
  if (is_share) {
    double total = 0;
#pragma unroll 8
    for (int run = 0; run < THREADS; run++) total += runs[run];
    target *= total;
  }
  start += length * pass(0, THREADS, target, [&](Index run) { return runs[run]; });
  return pass(start, min(start + length, stop), target, mass_of);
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
