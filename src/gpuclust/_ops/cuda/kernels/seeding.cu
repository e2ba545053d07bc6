// The k-means++ step. The host never sees a total, a draw or a choice.

// One block adds up, for a stripe of rows, what their mass would be with each candidate as a seed.
extern "C" __global__ void __launch_bounds__(THREADS, 2) weigh_candidates(
    const Element* X, Index n, int d, const double* weights, const Element* candidates, int count, int accept_first,
    double* closest, double* totals) {
  __shared__ double shared[THREADS];
  const Index start = Index(blockIdx.x) * STRIPE_ROWS;
  double masses[MOST_CANDIDATES] = {};
  for (Index row = start + threadIdx.x; row < min(start + STRIPE_ROWS, n); row += THREADS) {
    double squared[MOST_CANDIDATES] = {};
    for (int feature = 0; feature < d; feature++) {
      const double value = widen(X[row * d + feature]);
#pragma unroll
      for (int c = 0; c < MOST_CANDIDATES; c++)
        if (c < count) squared[c] = add_squared_difference(squared[c], value, widen(candidates[c * d + feature]));
    }
    const double so_far = closest[row], weight = weights ? weights[row] : 1.0;
#pragma unroll
    for (int c = 0; c < MOST_CANDIDATES; c++) masses[c] += weight * min(squared[c], so_far);
    if (accept_first) closest[row] = min(squared[0], so_far);
  }
#pragma unroll
  for (int c = 0; c < MOST_CANDIDATES; c++) {
    if (c >= count) continue;
    const double total = sum_lines(masses[c], 1, shared);
    if (threadIdx.x == 0) totals[Index(c) * gridDim.x + blockIdx.x] = total;
  }
}

// The item at which the running mass passes the target, or else the last that has any. Takes what came before it off the target.
template <class Mass> __device__ Index pass(Index start, Index stop, double& target, Mass mass_of) {
  Index found = start;
  double rest = target;
  for (Index item = start; item < stop && rest >= 0; item++)
    if (const double mass = mass_of(item); mass > 0) found = item, target = rest, rest -= mass;
  return found;
}

extern "C" __global__ void draw_rows(const Element* closest, Index n, const double* weights, const double* stripe_masses,
                                     const double* targets, Index count, Index* drawn) {
  const Index mine = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (mine >= count) return;
  double target = targets[mine];
  const Index start = STRIPE_ROWS * pass(0, (n + STRIPE_ROWS - 1) / STRIPE_ROWS, target, [&](Index stripe) { return stripe_masses[stripe]; });
  drawn[mine] = pass(start, min(start + STRIPE_ROWS, n), target, [&](Index row) { return closest[row] * (weights ? weights[row] : 1.0); });
}
