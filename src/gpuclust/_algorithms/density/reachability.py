"""The levels at which rows are linked, in the metric's units: fitted rows to each other, and new rows to those."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.density.spanning_tree import (
    Edges,
    Neighbors,
    core_distances,
    from_nearest_weighing,
    shortest_first,
    spanning_tree,
)
from gpuclust._data.dataset import Block
from gpuclust._data.distances import undirected
from gpuclust._data.in_memory import Rows
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex, exactly_summable
from gpuclust._index.repeats import Repeats
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array, HostArray, map_arrays, namespace, row_numbers, take_rows, to_host


class Reachability(NamedTuple):
    """Mutual reachability to the rows of an index.

    Dividing distances by alpha gives the same tree as multiplying core distances by it, which is what `floors` hold.
    """

    floors: Array  # squared, for each row of the index
    weights: Array | None
    min_samples: int
    alpha: float

    def on_device_of(self, rows: Rows) -> "Reachability":
        return map_arrays(rows.on_device, self)

    def levels(self, metric: Metric, lengths: Array) -> HostArray:
        """Return the levels, on the host, of edges of these squared lengths."""
        return metric.from_squares(to_host(lengths)) / self.alpha

    def links(self, index: NeighborIndex, metric: Metric, queries: SearchPoints) -> tuple[HostArray, Array]:
        """Return the lowest level at which each new row links to a row of the index, and that row.

        The candidates are its nearest rows, up to a weight of 2 `min_samples`. A copy of a fitted row is that row.
        """
        xp = namespace(self.floors)
        candidates_weight = 2 * self.min_samples

        def best_links(found: Neighbors) -> tuple[Array, Array]:
            floors = take_rows(self.floors[:, None], found.rows)[..., 0]
            edges = xp.maximum(found.squared, floors)
            if self.min_samples > 1:  # the new row is itself one of the samples
                own_floors = metric.stretched(found.radii_holding(self.min_samples - 1), self.alpha)
                edges = xp.maximum(edges, own_floors[:, None])
            edges = xp.where(found.running_weights - found.weights < float(candidates_weight), edges, xp.inf)
            is_copy = found.squared[:, :1] == 0
            best = xp.where(is_copy, 0, xp.argmin(edges, axis=1, keepdims=True))
            lengths = xp.take_along_axis(xp.where(is_copy, floors, edges), best, axis=1)
            return lengths[:, 0], xp.take_along_axis(found.rows, best, axis=1)[:, 0]

        lengths, partners = from_nearest_weighing(index, self.weights, candidates_weight, queries, best_links)
        return self.levels(metric, lengths), partners


@dataclass(frozen=True)
class LinkedRows:
    """A spanning tree of all the rows. Only some are *members* of the index; the others hang on those by one edge."""

    index: NeighborIndex
    members: HostArray  # the rows of positive weight, less any repeats that were merged
    member_rows: Block | None  # a copy of them, unless the distances were given
    reachability: Reachability
    edges: Edges  # with levels for lengths
    core_levels: HostArray  # by row


def link_rows(rows: Rows, metric: Metric, min_samples: int, alpha: float) -> LinkedRows:
    """Return the minimum spanning tree of the rows under mutual reachability."""
    present = row_numbers(rows.X) if rows.weights is None else rows.xp.nonzero(rows.weights)[0]
    weights = None if rows.weights is None else rows.at_given_weights(rows.present(rows.weights))
    weights = None if weights is None else exactly_summable(weights, 2 * min_samples)
    repeats = None
    if metric.is_given:
        member_rows = None
        index = metric.index(metric.search_points(Block(undirected(rows.X, rows.largest_value), None, 0)).take(present))
    else:
        member_rows = rows.whole.take(present)
        if repeats := metric.repeats(member_rows):
            member_rows = member_rows.take(repeats.firsts)
            weights = repeats.totals(weights)
        index = metric.index(metric.search_points(member_rows))
    floors = metric.stretched(core_distances(index, weights, min_samples), alpha)
    reachability = Reachability(floors, weights, min_samples, alpha)
    lengths, firsts, seconds = spanning_tree(index, floors)
    edges = Edges(reachability.levels(metric, lengths), firsts, seconds)
    members = to_host(present if repeats is None else rows.xp.take(present, repeats.firsts))
    linked = LinkedRows(index, members, member_rows, reachability, edges, reachability.levels(metric, floors))
    return linked if len(members) == rows.n_rows else _with_other_rows(linked, rows, metric, to_host(present), repeats)


def _with_other_rows(
    linked: LinkedRows, rows: Rows, metric: Metric, present: HostArray, repeats: Repeats | None
) -> LinkedRows:
    """Number a tree of the members by row, and hang the other rows on it.

    A repeat hangs on its first copy, at that one's core distance. A row of weight 0 hangs where a new row would.
    """
    members = linked.members
    partners = np.empty(rows.n_rows, np.int64)  # places in the index
    partners[present] = np.arange(len(present)) if repeats is None else to_host(repeats.places)
    levels = np.empty(rows.n_rows)
    levels[present] = linked.core_levels[partners[present]]
    if len(present) < rows.n_rows:
        (absent,) = rows.xp.nonzero(rows.weights == 0)
        found = linked.reachability.links(linked.index, metric, metric.query_points(rows.whole.take(absent)))
        levels[to_host(absent)], partners[to_host(absent)] = map(to_host, found)
    if rows.is_blank is not None:
        levels[to_host(rows.is_blank)] = np.inf
    hung = np.flatnonzero(members[partners] != np.arange(rows.n_rows))
    among_members = Edges(linked.edges.lengths, members[linked.edges.firsts], members[linked.edges.seconds])
    edges = shortest_first(among_members, Edges(levels[hung], hung, members[partners[hung]]))
    return replace(linked, edges=edges, core_levels=levels)
