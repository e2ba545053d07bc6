// One step of k-means++: `sum_stripes` and `draw_rows` draw the candidates, `score_candidates` measures them, and
// `accept_best` makes a seed of one. The host never sees a total, a draw or a choice.
//
// A row's *mass* is its weight times `closest`, its squared distance to the nearest seed. A candidate's *gain* is the
// mass that it would remove. A *stripe* is the consecutive rows that one block takes.

constexpr int SLAB_FEATURES = 128 / sizeof(Element);
static_assert(STRIPE_ROWS == THREADS);

// Masses are added in the bins of `mass_bins` in _ops/seeding.py. Sums in them are exact, so atomics may add in any
// order. `unit_splitter` and `ratio` give the bins for a largest mass between a half and 1, and `Masses` scales them to
// `largest`.
#define MASS_PARAMETERS \
  const double *weights, double *closest, const double *largest, double unit_splitter, double ratio
#define MASSES Masses(weights, closest, largest, unit_splitter, ratio)

struct Masses {
  const double *weights, *closest;
  double splitter, ratio;

  __device__ Masses(MASS_PARAMETERS) : weights(weights), closest(closest), ratio(ratio) {
    int exponent;
    frexp(*largest, &exponent);
    splitter = max(ldexp(unit_splitter, exponent), 0x1.8p-1022);
  }

  __device__ double weighted(double squared, Index row) const {
    return weights ? __dmul_rn(squared, weights[row]) : squared;
  }
  // Returns a row's mass rounded to the first bin, which is all that a draw uses.
  __device__ double first_piece(Index row) const { return (weighted(closest[row], row) + splitter) - splitter; }
};

// Returns the first candidate whose gain is greatest, as in _ops/seeding.py. `gains` has a row for each bin. Gains are
// compared by their leads over the best in the first bin, so that the later bins aren't rounded away.
__device__ __forceinline__ int best_candidate(const double* gains, int count) {
  int pivot = 0, best = 0;
  for (int c = 1; c < count; c++) pivot = gains[c] > gains[pivot] ? c : pivot;
  double most = -infinity();
  for (int c = 0; c < count; c++) {
    double lead = 0;
    for (int bin = 0; bin < MASS_BINS; bin++) lead += gains[bin * count + c] - gains[bin * count + pivot];
    if (lead > most) most = lead, best = c;
  }
  return best;
}

// Adds to `gains` the mass that each candidate would remove, with one block for each stripe. It marks in `improved` the
// rows to which a candidate is nearer than their seed, and clears `next_largest`. Differences in the rows' own type
// rule out most pairs, and the reference measures the others.
extern "C" __global__ void __launch_bounds__(THREADS, 2) score_candidates(const Stored* X, Index n, int d, double scale,
                                                                          double relative_error, MASS_PARAMETERS,
                                                                          const Index* candidates, int n_candidates,
                                                                          double* gains, unsigned* improved,
                                                                          double* next_largest) {
  __shared__ double by_warp[MASS_BINS][MOST_CANDIDATES][THREADS / WARP];
  __shared__ Element rows[SLAB_FEATURES][THREADS + 1];
  __shared__ struct alignas(16) {
    Element values[MOST_CANDIDATES];
  } points[SLAB_FEATURES];
  const Index start = Index(blockIdx.x) * THREADS, row = min(start + threadIdx.x, n - 1);
  if (start + threadIdx.x == 0) *next_largest = 0;
  const Masses masses = MASSES;
  const double so_far = start + threadIdx.x < n ? closest[row] : 0.0;
  const Element reach = Element((so_far * (1 + relative_error) + 0x1p-1000) * scale * scale);
  for (int first = 0; first < n_candidates; first += MOST_CANDIDATES) {
    const int count = min(MOST_CANDIDATES, n_candidates - first);
    // Measure the row against a batch of candidates in its own type.
    Element squared[MOST_CANDIDATES] = {};
    for (int first_feature = 0; first_feature < d; first_feature += SLAB_FEATURES) {
      const unsigned features = min(SLAB_FEATURES, d - first_feature);
      __syncthreads();  // the last slab has been read
#pragma unroll 4
      for (unsigned at = threadIdx.x; at < THREADS * features; at += THREADS)
        rows[at % features][at / features] =
            X[min(start + at / features, n - 1) * d + first_feature + at % features] * Element(scale);
      if (const unsigned c = threadIdx.x / features, f = threadIdx.x % features; c < MOST_CANDIDATES)
        points[f].values[c] = X[candidates[first + min(int(c), count - 1)] * d + first_feature + f] * Element(scale);
      __syncthreads();
#pragma unroll 2
      for (int f = 0; f < features; f++) {
        const Element value = rows[f][threadIdx.x];
#pragma unroll
        for (int c = 0; c < MOST_CANDIDATES; c++)
          squared[c] += (value - points[f].values[c]) * (value - points[f].values[c]);
      }
    }
    // The reference measures the candidates that could be nearer than the seed, and each warp adds up its gains.
    unsigned in_reach = 0;
#pragma unroll
    for (int c = 0; c < MOST_CANDIDATES; c++)
      in_reach |= unsigned(so_far > 0 && !(is_in_range(squared[c]) && squared[c] > reach)) << c;
#pragma unroll 1
    for (int c = 0; c < count; c++) {
      const double squared =
          in_reach >> c & 1 ? reference_distance({X, nullptr}, row, {X, nullptr}, candidates[first + c], d) : so_far;
      const unsigned marks = __ballot_sync(WHOLE_WARP, squared < so_far);
      if (threadIdx.x % WARP == 0)
        improved[(Index(first + c) * gridDim.x * THREADS + start + threadIdx.x) / WARP] = marks;
      double gain[MASS_BINS] = {};
      if (squared < so_far) {
        double before = masses.weighted(so_far, row), after = masses.weighted(squared, row), splitter = masses.splitter;
#pragma unroll
        for (int bin = 0; bin < MASS_BINS; bin++, splitter = __dmul_rn(splitter, ratio)) {
          const double piece_before = (before + splitter) - splitter, piece_after = (after + splitter) - splitter;
          gain[bin] = piece_before - piece_after;
          before -= piece_before, after -= piece_after;
        }
      }
      double total = 0;
#pragma unroll
      for (int bin = 0; bin < MASS_BINS; bin++)
        if (const double of_warp = marks ? sum_across(gain[bin], WARP) : 0.0; threadIdx.x % WARP == bin)
          total = of_warp;
      if (threadIdx.x % WARP < MASS_BINS) by_warp[threadIdx.x % WARP][c][threadIdx.x / WARP] = total;
    }
    __syncthreads();
    if (threadIdx.x >= MASS_BINS * count) continue;
    const int bin = threadIdx.x / count, c = threadIdx.x % count;
    double gain = 0;
    for (int warp = 0; warp < THREADS / WARP; warp++) gain += by_warp[bin][c][warp];
    if (gain != 0) atomicAdd(gains + bin * n_candidates + first + c, gain);
  }
}

// Makes a seed of the best candidate, and raises `next_largest` to the largest mass that is left. `chosen` gets the
// seed's row, or -1 if there was no mass to remove. For the first seed, `gains` is null.
extern "C" __global__ void __launch_bounds__(THREADS) accept_best(const Stored* X, Index n, int d, MASS_PARAMETERS,
                                                                  const Index* candidates, int n_candidates,
                                                                  const double* gains, const unsigned* improved,
                                                                  double* next_largest, Index* chosen) {
  __shared__ int best;
  if (threadIdx.x == 0) best = gains ? best_candidate(gains, n_candidates) : 0;
  __syncthreads();
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (row == 0 && gains) *chosen = *largest > 0 ? candidates[best] : -1;
  double mass = 0;
  if (row < n) {
    if (!gains || improved[(Index(best) * gridDim.x * THREADS + row) / WARP] >> row % WARP & 1)
      closest[row] = reference_distance({X, nullptr}, row, {X, nullptr}, candidates[best], d);
    mass = weights ? closest[row] * weights[row] : closest[row];
  }
  Index bits = __double_as_longlong(mass), *most_bits = reinterpret_cast<Index*>(next_largest);
  for (int step = 1; step < WARP; step *= 2) bits = max(bits, __shfl_xor_sync(WHOLE_WARP, bits, step));
  if (threadIdx.x % WARP == 0 && bits > __ldcg(most_bits)) atomicMax(most_bits, bits);
}

// One block adds up one stripe's masses. The first parameter only picks the build.
extern "C" __global__ void __launch_bounds__(THREADS) sum_stripes(const Stored*, Index n, MASS_PARAMETERS,
                                                                  double* stripe_masses) {
  __shared__ double by_warp[THREADS / WARP];
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  const double total = sum_block(row < n ? MASSES.first_piece(row) : 0.0, by_warp);
  if (threadIdx.x == 0) stripe_masses[blockIdx.x] = total;
}

// Returns the item at which the running total of the masses passes `target`, or else the last item that has any mass.
// It takes the mass before that item off the target.
template <class Mass> __device__ Index pass(Index start, Index stop, double& target, Mass mass_of) {
  Index found = start;
  double rest = target;
#pragma unroll 1
  for (Index item = start; item < stop && rest >= 0; item++)
    if (const double mass = mass_of(item); mass > 0) found = item, target = rest, rest -= mass;
  return found;
}

// Returns the item at which the running total of the masses passes `target`, and takes the mass before it off the
// target. The whole block works on this, and each thread adds up a run of items. With `is_fraction`, the target comes
// in as a share of the total.
template <class Mass>
__device__ Index pass_together(Index start, Index stop, double& target, bool is_fraction, Mass mass_of) {
  __shared__ double by_warp[THREADS / WARP], rest;
  __shared__ int chosen;
  __shared__ Index found;
  const Index length = (stop - start + THREADS - 1) / THREADS, first = start + threadIdx.x * length;
  const Index last = min(first + length, stop);
  double own = 0;
  for (Index item = first; item < last; item++) own += mass_of(item);
  double running = own, total = 0;
  for (int step = 1; step < WARP; step *= 2)
    if (const double before = __shfl_up_sync(WHOLE_WARP, running, step); threadIdx.x % WARP >= step) running += before;
  if (threadIdx.x % WARP == WARP - 1) by_warp[threadIdx.x / WARP] = running;
  if (threadIdx.x == 0) chosen = 2 * THREADS, found = start, rest = 0;
  __syncthreads();
  for (int warp = 0; warp < THREADS / WARP; warp++)
    running += warp == threadIdx.x / WARP ? total : 0.0, total += by_warp[warp];
  if (is_fraction) target = __dmul_rn(target, total);
  // The first thread to pass the target has the least rank. If none passes it, the last that has any mass does.
  const int rank = running > target ? threadIdx.x : 2 * THREADS - 1 - threadIdx.x;
  if (own > 0) atomicMin(&chosen, rank);
  __syncthreads();
  if (rank == chosen) {
    target = max(target - (running - own), 0.0);
    found = pass(first, last, target, mass_of);
    rest = target;
  }
  __syncthreads();
  target = rest;
  return found;
}

// Draws one row with each block: first the stripe, and then the row, at which the running total of the masses passes
// the block's fraction of the whole. It also clears that candidate's gain.
extern "C" __global__ void __launch_bounds__(THREADS) draw_rows(const Stored*, Index n, MASS_PARAMETERS,
                                                                const double* stripe_masses, const double* fractions,
                                                                Index* drawn, double* gains) {
  const Masses masses = MASSES;
  double target = fractions[blockIdx.x];
  const Index n_stripes = (n + STRIPE_ROWS - 1) / STRIPE_ROWS;
  const Index start =
      STRIPE_ROWS * pass_together(0, n_stripes, target, true, [&](Index stripe) { return stripe_masses[stripe]; });
  const Index row = pass_together(start, min(start + STRIPE_ROWS, n), target, false,
                                  [&](Index at) { return masses.first_piece(at); });
  if (threadIdx.x == 0) drawn[blockIdx.x] = row;
  if (threadIdx.x < MASS_BINS) gains[threadIdx.x * gridDim.x + blockIdx.x] = 0;
}
