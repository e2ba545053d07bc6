"""Distances that no tree can prune: precomputed ones, SciPy's, and those of sparse rows. All lie on the host.

A table compares a tile of queries with all its rows. Its values stand where squared distances do elsewhere.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._index.points import GivenRows
from gpuclust._index.protocol import Pairs
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance
from gpuclust._ops.sparse.contract import kernels
from gpuclust._runtime.arrays import Array, HostArray
from gpuclust._runtime.memory import require_memory, tile_bytes_for, tile_rows
from gpuclust._runtime.sparse import Columns, dense, is_sparse, row_of_each_value, values_per_row
from gpuclust._runtime.threads import spans

USUAL_BYTES_PER_PAIR = 32  # of a tile's temporaries, where few of its pairs are listed
MOST_BYTES_PER_PAIR = 128  # where all are; a memory limit must allow for that
FARTHEST = np.finfo(np.float64).max  # a pair beyond this is out of reach at any radius


class Table:
    """Distances from a tile of queries to all of `n_rows` rows.

    A subclass gives a lower bound for every pair, and exact values for the pairs that may matter. By default the bounds
    are themselves exact.
    """

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    def as_queries(self, queries: Any) -> Any:
        """Return the queries in the form that the other methods take."""
        return queries

    def bytes_per_query(self, queries: Any) -> int:
        """Return the temporary memory that each query of a tile needs."""
        return _bytes_per_pair() * self.n_rows

    def lower_bounds(self, queries: Any) -> HostArray:
        """Return a lower bound on the value of every pair, as a new float64 array of shape (queries, rows)."""
        raise NotImplementedError

    def upper_bounds(self, queries: Any, lower: HostArray) -> HostArray:
        """Return, for each query, the most that a pair's exact value can be if its lower bound is `lower[query]`."""
        return lower

    def exact(self, queries: Any, owners: HostArray, rows: HostArray, lower: HostArray) -> HostArray:
        """Return the exact values of these pairs of a query and a row, whose lower bounds are given."""
        return lower

    def values(self, queries: Any) -> HostArray:
        """Return the value of every pair, to nine digits."""
        return self.lower_bounds(queries)

    def within(self, queries: Any, limit: float) -> Pairs:
        """Return the pairs whose values are at most the limit."""
        found = self._up_to(queries, self.lower_bounds(queries), np.array([limit]))
        return found.where(found.values <= limit)

    def nearest(self, queries: Any, k: int) -> Pairs:
        """Return pairs that include each query's k nearest rows, and perhaps more."""
        lower = self.lower_bounds(queries)
        limits = self.upper_bounds(queries, np.partition(lower, k - 1, axis=1)[:, k - 1])
        return self._up_to(queries, lower, limits)

    def leaving(self, queries: Any, own: HostArray, floors: HostArray, components: HostArray) -> Pairs:
        """Return pairs that include each query's shortest edge to another component, and perhaps more.

        The queries are the table's rows with the numbers `own`. `floors` and `components` have, for each of the table's
        rows, the least length of its edges and its component.
        """
        lower = self.lower_bounds(queries)
        np.maximum(lower, floors, out=lower)
        np.copyto(lower, np.inf, where=components[own, None] == components)
        return self._up_to(queries, lower, np.minimum(self.upper_bounds(queries, lower.min(axis=1)), FARTHEST))

    def _up_to(self, queries: Any, lower: HostArray, limits: HostArray) -> Pairs:
        """Return the pairs whose lower bounds are within their query's limit, with their exact values."""
        places = np.flatnonzero(lower <= limits[:, None])
        starts = np.arange(len(lower) + 1) * self.n_rows
        counts = np.diff(places.searchsorted(starts))
        owners = np.repeat(np.arange(len(lower)), counts)
        rows = places - np.repeat(starts[:-1], counts)
        return Pairs(owners, rows, self.exact(queries, owners, rows, lower.ravel()[places]))


class GivenTable(Table):
    """Precomputed distances to the samples with these rising numbers. Each query is its own row of distances.

    A distance that rounding has made negative counts as 0. A pair that a graph doesn't store is out of reach.
    """

    def __init__(self, numbers: HostArray) -> None:
        super().__init__(len(numbers))
        self.numbers = numbers

    def bytes_per_query(self, queries: GivenRows) -> int:
        return _bytes_per_pair() * values_per_row(queries.X)

    def lower_bounds(self, queries: GivenRows) -> HostArray:
        tile = dense(queries.X[queries.numbers]).astype(np.float64, copy=False)
        np.maximum(tile, 0, out=tile)
        if queries.is_square:
            tile[np.arange(queries.n_rows), queries.numbers] = 0
        return self._own_columns(tile)

    def within(self, queries: GivenRows, limit: float) -> Pairs:
        if not is_sparse(queries.X):
            return super().within(queries, limit)
        stored = self._stored(queries)
        return stored.where(stored.values <= limit)

    def nearest(self, queries: GivenRows, k: int) -> Pairs:
        return self._stored(queries) if is_sparse(queries.X) else super().nearest(queries, k)

    def leaving(self, queries: GivenRows, own: HostArray, floors: HostArray, components: HostArray) -> Pairs:
        return self._stored(queries) if is_sparse(queries.X) else super().leaving(queries, own, floors, components)

    def _stored(self, queries: GivenRows) -> Pairs:
        """Return the pairs that a sparse graph stores between the queries and this table's samples."""
        graph = queries.X[queries.numbers]
        found = Pairs(row_of_each_value(graph), graph.indices.astype(np.int64), np.maximum(graph.data, 0, dtype=float))
        if self.n_rows == graph.shape[1]:
            return found
        places = self.numbers.searchsorted(found.rows)
        return found._replace(rows=places).where(self.numbers.take(places, mode="clip") == found.rows)

    def _own_columns(self, tile: HostArray) -> HostArray:
        """Return the columns of a tile of distances that belong to this table's samples."""
        return tile if self.n_rows == tile.shape[1] else tile.take(self.numbers, axis=1)


class MeasuredTable(Table):
    """Distances from a function of two dense matrices. Sparse rows are written out a few at a time.

    If the function `ignores_zeros`, columns that hold nothing in either matrix are left out.
    """

    def __init__(self, X: Array, measure: Callable[[HostArray, HostArray], HostArray], ignores_zeros: bool) -> None:
        super().__init__(X.shape[0])
        self.X = X
        self.measure = measure
        self.columns = Columns.used_by(X) if ignores_zeros and is_sparse(X) else Columns(X.shape[1])

    def bytes_per_query(self, queries: Points) -> int:
        return super().bytes_per_query(queries) + 16 * self.columns.n_kept

    def lower_bounds(self, queries: Points) -> HostArray:
        columns = self.columns if self.columns.kept is None else self.columns | Columns.used_by(queries.X)
        asking = dense(columns.narrowed(queries.X))
        parts = spans(self.n_rows, tile_rows(self.X, _bytes_per_pair() // 2 * columns.n_kept))
        if len(parts) == 1:
            return self.measure(asking, dense(columns.narrowed(self.X)))
        return np.hstack([self.measure(asking, dense(columns.narrowed(self.X[part]))) for part in parts])


class SparseTable(Table):
    """Squared Euclidean distances between sparse rows, from their products."""

    def __init__(self, X: csr_array) -> None:
        super().__init__(X.shape[0])
        require_memory(2 * (X.data.nbytes + X.indices.nbytes), f"An index of {X.nnz:,} stored values", X)
        self.X = X
        self.columns = Columns.used_by(X)
        self.most_stored = int(np.diff(X.indptr).max())
        self.products = kernels().RowProducts(self.columns.with_spare(X))

    def as_queries(self, queries: Points) -> Points:
        return Points(csr_array(queries.X))

    def lower_bounds(self, queries: Points) -> HostArray:
        return self.products.lower_bounds(self.columns.with_spare(queries.X), self._tolerance(queries))

    def upper_bounds(self, queries: Points, lower: HostArray) -> HostArray:
        # A row at a distance r from the query q has a squared length under 2 |q|² + 2 r².
        lengths = kernels().squared_lengths(queries.X)
        return lower + 8 * self._tolerance(queries) * (lengths + np.abs(lower)) + 2 * FLOAT64_FLOOR

    def exact(self, queries: Points, owners: HostArray, rows: HostArray, lower: HostArray) -> HostArray:
        return kernels().pair_squares(queries.X, owners, self.X, rows)

    def values(self, queries: Points) -> HostArray:
        lower = self.lower_bounds(queries)
        # A bound serves as the value, except for pairs so close that its error would show.
        close = self._up_to(queries, lower, self.upper_bounds(queries, np.zeros(len(lower))) / VALUE_ACCURACY)
        lower[close.owners, close.rows] = close.values
        return lower

    def _tolerance(self, queries: Points) -> float:
        """Return a bound on the relative rounding error in the product of a query and a row."""
        return float64_tolerance(self.most_stored + int(np.diff(queries.X.indptr).max()))


def _bytes_per_pair() -> int:
    return tile_bytes_for(USUAL_BYTES_PER_PAIR, MOST_BYTES_PER_PAIR)
