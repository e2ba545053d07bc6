"""Squared distances between sparse rows, from products through an inverted index."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._index.tables import Table
from gpuclust._ops.cpu.jit import kernel, step
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance
from gpuclust._ops.sparse.pairs import Stored, pair_squares, squared_length, squared_lengths, stored
from gpuclust._runtime.arrays import Array, HostArray


class SparseTable(Table):
    def __init__(self, X: csr_array) -> None:
        super().__init__(X.shape[0])
        self.X, self.by_feature, self.norms = X, stored(X.tocsc()), squared_lengths(X)
        self.most_stored = int(np.diff(X.indptr).max())

    def as_queries(self, X: Array) -> csr_array:
        return csr_array(X)

    def lower_bounds(self, queries: csr_array) -> HostArray:
        lower = np.empty((queries.shape[0], self.n_rows))
        _lower_bounds(stored(queries), self.by_feature, self.norms, 1 - self._tolerance(queries), lower)
        return lower

    def upper_bounds(self, queries: csr_array, lower: HostArray) -> HostArray:
        """A row r away from the query q has |row|² under 2 |q|² + 2 r²."""
        return lower + 8 * self._tolerance(queries) * (squared_lengths(queries) + np.abs(lower)) + 2 * FLOAT64_FLOOR

    def exact(self, queries: csr_array, owners: HostArray, rows: HostArray, lower: HostArray) -> HostArray:
        return pair_squares(queries, owners, self.X, rows)

    def values(self, queries: csr_array) -> HostArray:
        lower = self.lower_bounds(queries)
        close = self._up_to(queries, lower, self.upper_bounds(queries, np.zeros(len(lower))) / VALUE_ACCURACY)
        lower[close.owners, close.rows] = close.values
        return lower

    def _tolerance(self, queries: csr_array) -> float:
        return float64_tolerance(self.most_stored + int(np.diff(queries.indptr).max()))


@step
def bound_query(
    queries: Stored, query: int, by_feature: Stored, norms: HostArray, share: float, found: HostArray
) -> None:
    """share * (|q|² + |x|²) - 2 q·x, less the floor, for every row x."""
    length = squared_length(queries, query)
    for row in range(len(norms)):
        found[row] = share * (norms[row] + length) - FLOAT64_FLOOR
    for place in range(queries.starts[query], queries.starts[query + 1]):
        feature, twice = queries.columns[place], 2 * np.float64(queries.values[place])
        for other in range(np.uint64(by_feature.starts[feature]), np.uint64(by_feature.starts[feature + 1])):
            found[np.uint64(by_feature.columns[other])] -= twice * by_feature.values[other]


@kernel
def _lower_bounds(queries: Stored, by_feature: Stored, norms: HostArray, share: float, lower: HostArray) -> None:
    for query in range(len(lower)):
        bound_query(queries, query, by_feature, norms, share, lower[query])
