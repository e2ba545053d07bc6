"""Products of sparse rows with each other, and with a few dense vectors."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import kernel, read_only, step, weights_argument
from gpuclust._ops.cpu.sparse.pairs import Stored, merged_square, squared_length, squared_lengths, stored
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR
from gpuclust._runtime.arrays import HostArray


class RowProducts:
    """Sparse rows with an inverted index, so that a query is multiplied only by the rows that share a feature."""

    def __init__(self, X: csr_array) -> None:
        self._rows = stored(X)
        self._by_feature = stored(X.tocsc())
        self._norms = squared_lengths(X)

    def lower_bounds(self, queries: csr_array, tolerance: float) -> HostArray:
        lower = np.empty((queries.shape[0], len(self._norms)))
        _lower_bounds(stored(queries), self._by_feature, self._norms, 1 - tolerance, lower)
        return lower

    def try_seeds(
        self, candidates: HostArray, closest: HostArray, weights: HostArray | None, least_share: float
    ) -> tuple[HostArray, HostArray]:
        after = np.empty((len(candidates), len(closest)))
        totals = np.empty(len(candidates))
        weights = weights_argument(weights)
        _try_seeds(self._rows, self._by_feature, self._norms, weights, least_share, candidates, closest, after, totals)
        return after, totals


def there_and_back(
    X: csr_array, weights: HostArray, vectors: HostArray, shifts: HostArray
) -> tuple[HostArray, HostArray]:
    """Return P @ X, and the sums of the rows of P, for P = (vectors @ X.T - shifts) * weights. X is float64.

    P is never stored. Each pass over X serves two vectors, and an odd one out is paired with itself.
    """
    count, d = vectors.shape
    products = np.empty((count, d))
    totals = np.empty(count)
    for first in range(0, count, 2):
        pair = [first, min(first + 1, count - 1)]
        by_feature = np.zeros((d, 4))  # both vectors' values and both results share a cache line
        by_feature[:, :2] = vectors[pair].T
        totals[pair] = _there_and_back(stored(X), read_only(weights), *shifts[pair], by_feature)
        products[pair] = by_feature[:, 2:].T
    return products, totals


@kernel
def _there_and_back(
    X: Stored, weights: HostArray, first_shift: float, second_shift: float, by_feature: HostArray
) -> tuple[float, float]:
    """Multiply two vectors by X.T, shift and weight the results, and multiply those by X. Return their two sums.

    `by_feature` has the vectors in its columns 0 and 1, and the final products are added to its columns 2 and 3.
    """
    first_total, second_total = 0.0, 0.0
    for row in range(len(weights)):
        start, stop = np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])
        first, second = 0.0, 0.0
        for place in range(start, stop):
            column = np.uint64(X.columns[place])
            first += X.values[place] * by_feature[column, 0]
            second += X.values[place] * by_feature[column, 1]
        first = (first - first_shift) * weights[row]
        second = (second - second_shift) * weights[row]
        for place in range(start, stop):
            column = np.uint64(X.columns[place])
            by_feature[column, 2] += X.values[place] * first
            by_feature[column, 3] += X.values[place] * second
        first_total += first
        second_total += second
    return first_total, second_total


@step
def bound_query(
    queries: Stored, query: int, by_feature: Stored, norms: HostArray, share: float, found: HostArray
) -> None:
    """Write share * (|q|² + |x|²) - 2 q·x to `found`, less `FLOAT64_FLOOR`, for one query q and every row x.

    `by_feature` holds the rows' transpose, and `norms` their squared lengths. With a `share` of 1 less the tolerance
    for rounding, these are lower bounds on the squared distances.
    """
    length = squared_length(queries, query)
    for row in range(len(norms)):
        found[row] = share * (norms[row] + length) - FLOAT64_FLOOR
    for place in range(queries.starts[query], queries.starts[query + 1]):
        feature = queries.columns[place]
        twice = 2 * np.float64(queries.values[place])
        for other in range(np.uint64(by_feature.starts[feature]), np.uint64(by_feature.starts[feature + 1])):
            found[np.uint64(by_feature.columns[other])] -= twice * by_feature.values[other]


@kernel
def _lower_bounds(queries: Stored, by_feature: Stored, norms: HostArray, share: float, lower: HostArray) -> None:
    for query in range(len(lower)):
        bound_query(queries, query, by_feature, norms, share, lower[query])


@kernel
def _try_seeds(
    X: Stored,
    by_feature: Stored,
    norms: HostArray,
    weights: HostArray,
    least_share: float,
    candidates: HostArray,
    before: HostArray,
    after: HostArray,
    totals: HostArray,
) -> None:
    """Write each row's squared distance to its nearest seed if a candidate were added, for each candidate in turn.

    `before` has those distances now, `after` gets the new ones, and `totals` their weighted sums. Products cancel for
    a row near the candidate, so the reference measures those under `least_share` of the candidate's squared length.
    """
    for trial, candidate in enumerate(candidates):
        found = after[trial]
        total = 0.0
        least_accurate = least_share * norms[candidate]
        bound_query(X, candidate, by_feature, norms, 1.0, found)
        for row in range(len(found)):
            squared = found[row] if found[row] > least_accurate else merged_square(X, candidate, X, row)
            found[row] = min(squared, before[row])
            total += found[row] * weights[row] if len(weights) else found[row]
        totals[trial] = total
