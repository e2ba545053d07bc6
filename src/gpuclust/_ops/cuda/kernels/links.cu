// Writes each query's shortest link among its k nearest rows, as _ops/links.py defines it. A query's own floor is
// `own_floors[query * step]`.
extern "C" __global__ void shortest_links(const double* squared, const int* rows, Index n_queries, int k,
                                          const double* floors, const double* own_floors, Index step, double* lengths,
                                          int* partners) {
  const Index query = Index(blockIdx.x) * THREADS + threadIdx.x, first = query * k;
  if (query >= n_queries) return;
  Index best = first;
  double shortest = floors[rows[first]];
  for (Index at = first; squared[first] > 0 && at < first + k; at++) {
    const double length = max(max(squared[at], floors[rows[at]]), own_floors[query * step]);
    if (at == first || length < shortest) best = at, shortest = length;
  }
  lengths[query] = shortest, partners[query] = rows[best];
}
