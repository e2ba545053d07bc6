// The passes of a Gaussian mixture, in float64. _ops/mixture.py defines scores and responsibilities.
//
// A block takes a *chunk* of THREADS rows at a time, and keeps the chunk's features and scores in its own part of
// `scratch`, with a column for each thread. So nothing grows with the rows, and k and d have no limit.

// Whitened features that a thread sums at once, and that share each read of a row's feature.
constexpr int WHITENED = 4;

// The components, which arrive in one array, and a block's part of the scratch.
struct Mixture {
  int d, k;
  bool is_diagonal;
  const double *means, *factors, *offsets;
  double *columns, *shares;

  __device__ Mixture(int d, int k, int is_diagonal, const double* packed, double* scratch)
      : d(d), k(k), is_diagonal(is_diagonal), means(packed), factors(means + Index(k) * d),
        offsets(factors + k * factor_size()), columns(scratch + Index(blockIdx.x) * THREADS * (k + d)),
        shares(columns + Index(THREADS) * d) {}

  __device__ Index factor_size() const { return is_diagonal ? d : Index(d) * d; }

  // This thread's row's value of a feature, and its score or responsibility for a component.
  __device__ double& value(int feature) const { return columns[Index(feature) * THREADS + threadIdx.x]; }
  __device__ double& share(int component) const { return shares[Index(component) * THREADS + threadIdx.x]; }

  // Returns the squared Mahalanobis distance of this thread's row from a component.
  __device__ double mahalanobis(int component) const {
    const double* mean = means + Index(component) * d;
    const double* factor = factors + component * factor_size();
    double squared = 0;
    if (is_diagonal) {
      for (int feature = 0; feature < d; feature++) {
        const double whitened = (value(feature) - mean[feature]) * factor[feature];
        squared += whitened * whitened;
      }
      return squared;
    }
    for (int first = 0; first < d; first += WHITENED) {
      double whitened[WHITENED] = {};
      // The factor is 0 below its diagonal.
      for (int feature = 0; feature < min(first + WHITENED, d); feature++) {
        const double difference = value(feature) - mean[feature];
#pragma unroll
        for (int i = 0; i < WHITENED; i++)
          if (first + i < d) whitened[i] += difference * factor[Index(feature) * d + first + i];
      }
#pragma unroll
      for (int i = 0; i < WHITENED; i++) squared += whitened[i] * whitened[i];
    }
    return squared;
  }

  // Sets this thread's shares to a row's responsibilities times its weight, and `label` to its best component. Returns
  // the row's log density. A score that is farther than `reach` under the best gets no responsibility.
  __device__ double share_out(const Element* row, double weight, double reach, int& label) const {
    for (int feature = 0; feature < d; feature++) value(feature) = widen(row[feature]);
    double best = 0, total = 0;
    for (int component = 0; component < k; component++) {
      const double score = share(component) = offsets[component] - 0.5 * min(mahalanobis(component), MOST_MAHALANOBIS);
      if (component == 0 || score > best) best = score, label = component;
    }
    for (int component = 0; component < k; component++) {
      const double behind = share(component) - best;
      total += share(component) = behind >= -reach ? exp(behind) : 0.0;
    }
    const double scale = weight / total;
    for (int component = 0; component < k; component++) share(component) *= scale;
    return best + log(total);
  }
};

// Adds the rows from `start` to `stop` to each block's own running sums in `by_block`. Those are, for each component,
// its mass, its d sums and its products, and at the end the log-likelihood. Of a matrix of products, only the lower
// triangle is filled.
//
// One thread first takes one row of the chunk, and then some of the sums.
extern "C" __global__ void __launch_bounds__(THREADS, 2) add_rows(
    const Element* X, Index start, Index stop, int d, int k, int is_diagonal, const double* packed, double* scratch,
    double reach, const double* weights, double* by_block) {
  __shared__ double shared[THREADS / WARP];
  const Mixture mixture(d, k, is_diagonal, packed, scratch);
  const Index per_component = 1 + d + mixture.factor_size();
  double* own = by_block + blockIdx.x * (k * per_component + 1);
  double log_likelihood = 0;
  for (Index first = start + Index(blockIdx.x) * THREADS; first < stop; first += Index(gridDim.x) * THREADS) {
    const int count = int(min(Index(THREADS), stop - first));
    const Element* chunk = X + first * d;
    __syncthreads();  // the last chunk's shares have been read
    if (threadIdx.x < count) {
      const double weight = weights ? weights[first + threadIdx.x] : 1.0;
      int label;
      log_likelihood += weight * mixture.share_out(chunk + Index(threadIdx.x) * d, weight, reach, label);
    }
    __syncthreads();
    for (Index at = threadIdx.x; at < k * per_component; at += THREADS) {
      const Index component = at / per_component, entry = at % per_component, product = entry - 1 - d;
      // Every sum is of share * a * b, where a and b are features less their means. A feature of -1 stands for 1.
      const int a = int(product < 0 ? entry - 1 : is_diagonal ? product : product / d);
      const int b = int(product < 0 ? -1 : product % d);
      if (b > a) continue;
      const double* shares = mixture.shares + component * THREADS;
      const double* mean = mixture.means + component * d;
      double sum = 0;
      for (int row = 0; row < count; row++) {
        double term = shares[row];
        if (term == 0) continue;
        if (a >= 0) term *= widen(chunk[Index(row) * d + a]) - mean[a];
        if (b >= 0) term *= widen(chunk[Index(row) * d + b]) - mean[b];
        sum += term;
      }
      own[at] += sum;
    }
  }
  log_likelihood = sum_block(log_likelihood, shared);
  if (threadIdx.x == 0) own[k * per_component] += log_likelihood;
}

// Adds up the blocks' running sums, of `size` values each. One warp takes one value.
extern "C" __global__ void add_blocks(const double* by_block, Index n_blocks, Index size, double* totals) {
  const Index at = (Index(blockIdx.x) * THREADS + threadIdx.x) / WARP;
  if (at >= size) return;
  double sum = 0;
  for (Index block = threadIdx.x % WARP; block < n_blocks; block += WARP) sum += by_block[block * size + at];
  sum = sum_across(sum, WARP);
  if (threadIdx.x % WARP == 0) totals[at] = sum;
}

// Writes the label and the log density of each row from `start` to `stop`, and its responsibilities unless that pointer
// is null. One thread takes one row at a time.
extern "C" __global__ void __launch_bounds__(THREADS, 2) answer_rows(
    const Element* X, Index start, Index stop, int d, int k, int is_diagonal, const double* packed, double* scratch,
    double reach, int* labels, double* log_densities, Element* responsibilities) {
  const Mixture mixture(d, k, is_diagonal, packed, scratch);
  for (Index row = start + Index(blockIdx.x) * THREADS + threadIdx.x; row < stop; row += Index(gridDim.x) * THREADS) {
    int label = 0;
    log_densities[row] = mixture.share_out(X + row * d, 1.0, reach, label);
    labels[row] = label;
    if (!responsibilities) continue;
    for (int component = 0; component < k; component++)
      responsibilities[row * k + component] = Element(mixture.share(component));
  }
}
