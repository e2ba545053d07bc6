// The passes of fuzzy c-means, and the guided filter's smoothing. The formulas are those of _algorithms/fuzzy/loop.py
// and _ops/portable/fuzzy.py.

// Turns each row's distances, which arrive in `memberships`, into its memberships. It writes the row's part of the
// objective to `costs`. With t = (nearest / distance) ** (2 / (m - 1)), a membership is t / sum(t), and that part is
// the least squared distance times sum(t) ** (1 - m). One thread takes one row.
extern "C" __global__ void __launch_bounds__(THREADS, 2) share_out(
    const Element* X, Index n, int d, const double* centers, int k, const double* scales, double m,
    Element* memberships, double* costs) {
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (row >= n) return;
  Element* own = memberships + row * k;
  Element nearest = own[0], total = 0;
  Index label = 0;
  for (int other = 1; other < k; other++)
    if (own[other] < nearest) nearest = own[other], label = other;
  const Element power = Element(2 / (m - 1));
  for (int other = 0; other < k; other++)
    total += own[other] = own[other] > nearest ? pow(nearest / own[other], power) : Element(1);
  for (int other = 0; other < k; other++) own[other] /= total;
  double squared = 0;
  for (int f = 0; f < d; f++)
    squared = add_squared_difference(squared, (widen(X[row * d + f]) - centers[label * d + f]) * scales[f], 0);
  costs[row] = squared * pow(double(total), 1 - m);
}

// Rows that a block holds in shared memory at a time.
constexpr int STAGED = 64;
static_assert(PULL_TILE * PULL_TILE == THREADS);

// Adds up the sums that give the next centres, for each *stripe* of consecutive rows. A row's *pull* on a centre is p =
// weight * membership ** m, and x is the row measured from `origin`.
//
// For each stripe and centre, `partial` gets 2 d + 3 values: d sums of p x, d sums of p x^2, the sum of p, the weighted
// sum of the costs (for the first centre only), and the largest change from the `earlier` memberships.
//
// A block takes a stripe, sixteen centres and sixteen features. A thread adds one centre's pulls on one feature.
extern "C" __global__ void __launch_bounds__(THREADS, 2) sum_pulls(
    const Element* X, Index n, int d, const double* weights, const double* origin, const Element* memberships,
    const Element* earlier, const double* costs, int k, double m, Index stripe_rows, double* partial) {
  __shared__ double pulls[STAGED][PULL_TILE], offsets[STAGED][PULL_TILE], shared[THREADS];
  const int column = threadIdx.x % PULL_TILE, line = threadIdx.x / PULL_TILE;
  const int across = (d + PULL_TILE - 1) / PULL_TILE, down = (k + PULL_TILE - 1) / PULL_TILE;
  const int feature = blockIdx.x % across * PULL_TILE + column, first_center = blockIdx.x / across % down * PULL_TILE;
  const Index stripe = blockIdx.x / across / down, stop = min((stripe + 1) * stripe_rows, n);
  double sum = 0, squares = 0, mass = 0, cost = 0;
  Element change = 0;
  for (Index first = stripe * stripe_rows; first < stop; first += STAGED) {
    __syncthreads();  // the last rows have been read
    for (int slot = line; slot < STAGED; slot += PULL_TILE) {
      const Index row = first + slot, at = row * k + first_center + column;
      const double weight = row >= stop ? 0.0 : weights ? weights[row] : 1.0;
      double pull = 0;
      if (weight > 0 && first_center + column < k) {
        const Element share = memberships[at], power = pow(share, Element(m));
        // A float32 power that is near underflow is redone in float64, unless the membership itself is tiny.
        pull = weight * (sizeof(Element) == 4 && power < 0x1p-100f && share > 0x1p-40f ? pow(double(share), m)
            : double(power));
        change = max(change, fabs(share - earlier[at]));
        if (costs && first_center + column == 0) cost += weight * costs[row];
      }
      pulls[slot][column] = pull, mass += pull;
      offsets[slot][column] = weight > 0 && feature < d ? widen(X[row * d + feature]) - origin[feature] : 0.0;
    }
    __syncthreads();
#pragma unroll 8
    for (int slot = 0; slot < STAGED; slot++) {
      const double offset = offsets[slot][column], term = pulls[slot][line] * offset;
      sum += term, squares += term * offset;
    }
  }
  auto result = [&](int center) { return partial + (stripe * k + center) * (2 * d + 3); };
  if (first_center + line < k && feature < d)
    result(first_center + line)[feature] = sum, result(first_center + line)[d + feature] = squares;
  if (blockIdx.x % across) return;  // the block with the first features writes each centre's last three values
  mass = sum_lines(mass, PULL_TILE, shared), cost = sum_lines(cost, PULL_TILE, shared);
  shared[threadIdx.x] = change;
  __syncthreads();
  if (line > 0 || first_center + column >= k) return;
  double largest = 0;
  for (int other = column; other < THREADS; other += PULL_TILE) largest = max(largest, shared[other]);
  double* last = result(first_center + column) + 2 * d;
  last[0] = mass, last[1] = cost, last[2] = largest;
}

// Combines the stripes' partial results, of `size` values each. One warp takes one value. The last of each centre's
// values is a maximum, and the others are sums.
extern "C" __global__ void add_stripes(const double* partial, Index n_stripes, Index size, int d, double* result) {
  const Index at = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP;
  if (at >= size) return;
  auto combine = [&](double a, double b) { return at % (2 * d + 3) == 2 * d + 2 ? max(a, b) : a + b; };
  double value = 0;
  for (Index stripe = threadIdx.x % WARP; stripe < n_stripes; stripe += WARP)
    value = combine(value, partial[stripe * size + at]);
  for (int step = 1; step < WARP; step *= 2) value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, step));
  if (threadIdx.x % WARP == 0) result[at] = value;
}

// Multiplies each window's values by the window's matrix in `blocks`, and gives each row the mean of its results in all
// its windows. Every row has a window of `size` members, and `mirror_slots` says where the row stands in each member's
// own window. One thread makes one value.
extern "C" __global__ void smooth(
    const Element* values, Index n, int k, const int* members, const bool* in_use, const int* mirror_slots, int size,
    const Element* blocks, Element* result) {
  const Index at = Index(blockIdx.x) * THREADS + threadIdx.x, row = at / k, column = at % k;
  if (row >= n) return;
  Element sum = 0, count = 0;
  for (Index slot = row * size; slot < (row + 1) * size; slot++) {
    if (!in_use[slot]) continue;
    const Index window = Index(members[slot]) * size;
    const Element* factors = blocks + (window + mirror_slots[slot]) * size;
#pragma unroll 4
    for (int other = 0; other < size; other++)
      sum += factors[other] * values[Index(members[window + other]) * k + column];
    count += 1;
  }
  result[at] = sum / count;
}

// Clips negative values to 0, and scales each row to sum to 1. One thread takes one row.
extern "C" __global__ void clip_to_shares(Element* values, Index n, int k) {
  const Index row = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (row >= n) return;
  Element total = 0;
  for (Index at = row * k; at < (row + 1) * k; at++) total += max(values[at], Element(0));
  for (Index at = row * k; at < (row + 1) * k; at++) values[at] = max(values[at], Element(0)) / total;
}
