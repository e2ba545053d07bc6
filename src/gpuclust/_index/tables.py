"""Distances that no tree can prune: given ones, SciPy's, and those of sparse rows. All lie on the host.

A table compares a tile of queries with all its rows. Its values stand where squared distances do elsewhere.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuclust._runtime.arrays import Array, HostArray, as_float64
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.sparse import dense, is_sparse, row_of_each_value, values_per_row
from gpuclust._runtime.threads import spans

BYTES_PER_PAIR = 32


class Pairs(NamedTuple):
    """In order of the query, and then of the row."""

    owners: HostArray  # the queries
    rows: HostArray
    values: HostArray

    def where(self, chosen: HostArray) -> "Pairs":
        return self if chosen.all() else Pairs(*(column[chosen] for column in self))


class Table:
    """By default the bounds are the values themselves."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    def as_queries(self, X: Array) -> Array:
        return X

    def bytes_per_query(self, queries: Array) -> int:
        return BYTES_PER_PAIR * self.n_rows

    def lower_bounds(self, queries: Array) -> HostArray:
        """A new float64 array of shape (queries, rows)."""
        raise NotImplementedError

    def upper_bounds(self, queries: Array, lower: HostArray) -> HostArray:
        """From one lower bound for each query."""
        return lower

    def exact(self, queries: Array, owners: HostArray, rows: HostArray, lower: HostArray) -> HostArray:
        return lower

    def values(self, queries: Array) -> HostArray:
        """All of them, to nine digits."""
        return self.lower_bounds(queries)

    def within(self, queries: Array, limit: float) -> Pairs:
        found = self._up_to(queries, self.lower_bounds(queries), np.array([limit]))
        return found.where(found.values <= limit)

    def nearest(self, queries: Array, k: int) -> Pairs:
        """Each query's k nearest, and perhaps more."""
        lower = self.lower_bounds(queries)
        return self._up_to(queries, lower, self.upper_bounds(queries, np.partition(lower, k - 1, axis=1)[:, k - 1]))

    def leaving(self, queries: Array, own: HostArray, floors: HostArray, components: HostArray) -> Pairs:
        """For these of its own rows, the shortest edge to another component, and perhaps other pairs."""
        lower = self.lower_bounds(queries)
        np.maximum(lower, floors, out=lower)
        np.copyto(lower, np.inf, where=components[own, None] == components)
        limits = self.upper_bounds(queries, lower.min(axis=1))
        return self._up_to(queries, lower, limits)

    def _up_to(self, queries: Array, lower: HostArray, limits: HostArray) -> Pairs:
        places = np.flatnonzero(lower <= limits[:, None])
        starts = np.arange(len(lower) + 1) * self.n_rows
        counts = np.diff(places.searchsorted(starts))
        owners, rows = np.repeat(np.arange(len(lower)), counts), places - np.repeat(starts[:-1], counts)
        return Pairs(owners, rows, self.exact(queries, owners, rows, as_float64(lower.ravel()[places])))


class GivenTable(Table):
    """Each query is its own distances to the rows. In a graph, a pair that is not stored is out of reach."""

    def bytes_per_query(self, queries: Array) -> int:
        return BYTES_PER_PAIR * values_per_row(queries)

    def lower_bounds(self, queries: Array) -> HostArray:
        return dense(queries).astype(np.float64)

    def within(self, queries: Array, limit: float) -> Pairs:
        if is_sparse(queries):
            return _stored(queries).where(queries.data <= np.float64(limit))
        return self._up_to(queries, queries, np.array([limit]))

    def nearest(self, queries: Array, k: int) -> Pairs:
        if not is_sparse(queries):
            return super().nearest(queries, k)
        if (fewest := np.diff(queries.indptr).min()) < k:
            raise ValueError(
                f"This needs the distances to each row's {k} nearest, and the graph stores only {fewest} for some; a "
                "fitted row counts itself. Build it with more neighbours."
            )
        return _stored(queries)

    def leaving(self, queries: Array, own: HostArray, floors: HostArray, components: HostArray) -> Pairs:
        return _stored(queries) if is_sparse(queries) else super().leaving(queries, own, floors, components)


class MeasuredTable(Table):
    def __init__(self, X: Array, measure: Callable[[HostArray, HostArray], HostArray]) -> None:
        super().__init__(X.shape[0])
        self.X, self.measure = X, measure

    def bytes_per_query(self, queries: Array) -> int:
        return super().bytes_per_query(queries) + 16 * queries.shape[1]

    def lower_bounds(self, queries: Array) -> HostArray:
        queries, parts = dense(queries), spans(self.n_rows, tile_rows(self.X, 16 * self.X.shape[1]))
        if len(parts) == 1:
            return self.measure(queries, dense(self.X))
        return np.concatenate([self.measure(queries, dense(self.X[part])) for part in parts], axis=1)


def _stored(graph: csr_array) -> Pairs:
    return Pairs(row_of_each_value(graph), graph.indices.astype(np.int64), graph.data.astype(np.float64))
