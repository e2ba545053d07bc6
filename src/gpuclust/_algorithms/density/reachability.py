"""The levels at which rows are linked, in the metric's units: fitted rows to each other, and new rows to those."""

from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.density.spanning_tree import (
    Edges,
    core_distances,
    nearest_in_batches,
    shortest_first,
    spanning_tree,
)
from gpuclust._data.in_memory import Rows
from gpuclust._index.tree import exactly_summable
from gpuclust._model.indexed import as_queries
from gpuclust._model.metrics import Index, Metric
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, HostArray, joined, map_arrays, namespace, take_rows, to_host
from gpuclust._runtime.sparse import is_sparse


class Reachability(NamedTuple):
    """Dividing distances by alpha gives the same tree as multiplying core distances by it, which `floors` are."""

    floors: Array  # squared, for each row of the index
    weights: Array | None
    min_samples: int
    alpha: float

    def on_device_of(self, rows: Rows) -> "Reachability":
        return map_arrays(rows.on_device, self)

    def levels(self, metric: Metric, lengths: Array) -> HostArray:
        return metric.from_squares(to_host(lengths)) / self.alpha

    def links(self, index: Index, metric: Metric, queries: Points) -> tuple[HostArray, Array]:
        """Each new row's lowest level, and the row that it links to. A copy of a fitted row is that row."""
        xp, k = namespace(self.floors), min(2 * self.min_samples, self.floors.shape[0])
        if metric.is_given and is_sparse(queries.X):  # a graph may hold fewer
            k = min(k, max(self.min_samples - 1, 1, int(np.diff(queries.X.indptr).min())))
        lengths: list[Array] = []
        partners = []
        n_others = self.min_samples - 1
        own = None if self.weights is None or not n_others else core_distances(index, self.weights, n_others, queries)
        for squared, rows in nearest_in_batches(index, k, queries):
            first = sum(part.shape[0] for part in lengths)
            cores = squared[:, min(max(n_others, 1), k) - 1] if own is None else own[first : first + rows.shape[0]]
            floors = take_rows(self.floors[:, None], rows)[..., 0]
            edges = xp.maximum(
                xp.maximum(squared, floors), metric.stretched(cores * float(n_others > 0), self.alpha)[:, None]
            )
            is_copy = squared[:, :1] == 0
            best = xp.where(is_copy, 0, xp.argmin(edges, axis=1, keepdims=True))
            lengths.append(xp.take_along_axis(xp.where(is_copy, floors, edges), best, axis=1)[:, 0])
            partners.append(xp.take_along_axis(rows, best, axis=1)[:, 0])
        return self.levels(metric, joined(lengths)), joined(partners)


def tree_of_all_rows(
    rows: Rows, index: Index, origin: Array, metric: Metric, min_samples: int, alpha: float
) -> tuple[Reachability, Edges, HostArray]:
    """Also the edges and core distances as levels. The index holds the present rows, and others hang on those."""
    xp, given = rows.xp, None if rows.weights is None else rows.at_given_weights(rows.present(rows.weights))
    weights = None if given is None else exactly_summable(given, min_samples)
    found = Reachability(
        metric.stretched(core_distances(index, weights, min_samples), alpha), weights, min_samples, alpha
    )
    lengths, firsts, seconds = spanning_tree(index, found.floors)
    edges, cores = Edges(found.levels(metric, lengths), firsts, seconds), found.levels(metric, found.floors)
    if rows.weights is None or rows.n_present == rows.n_rows:
        return found, edges, cores

    (absent,), (present,) = xp.nonzero(rows.weights == 0), np.nonzero(to_host(rows.weights))
    X, residuals = (x if x is None else xp.take(x, absent, axis=0) for x in (rows.X, rows.residuals))
    levels, partners = found.links(index, metric, as_queries(X, residuals, metric, index, origin))
    hung, all_cores = Edges(levels, to_host(absent), present[to_host(partners)]), np.empty(rows.n_rows)
    all_cores[present], all_cores[hung.firsts] = cores, levels
    return found, shortest_first(Edges(edges.lengths, present[firsts], present[seconds]), hung), all_cores
