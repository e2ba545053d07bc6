"""Mutual reachability: the spanning tree of the fitted rows, and the links from new rows to those.

A *level* is a mutual reachability distance in the metric's units. A *length* is the squared distance between points
that an index works with.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuclust._algorithms.density.spanning_tree import (
    Neighbors,
    cores_for_spanning_tree,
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
from gpuclust._ops.forests import Edges
from gpuclust._ops.links import shortest_links
from gpuclust._runtime.arrays import Array, map_arrays, row_numbers
from gpuclust._runtime.scatter import written_at


class Reachability(NamedTuple):
    """What defines the mutual reachability distance to the rows of an index.

    Dividing distances by alpha gives the same tree as multiplying core distances by it. So the index keeps its own
    distances, `floors` are multiplied by alpha, and `levels` divides the results by it.
    """

    floors: Array  # for each row of the index, its core distance times alpha, as a squared length
    weights: Array | None  # for each row of the index
    min_samples: int
    alpha: float

    def on_device_of(self, rows: Rows) -> "Reachability":
        """Return a copy whose arrays are on the device of these rows."""
        return map_arrays(rows.on_device, self)

    def levels(self, metric: Metric, lengths: Array) -> Array:
        """Return the levels of edges of these squared lengths."""
        distances = metric.from_squares(lengths)
        return distances if self.alpha == 1 else distances / self.alpha

    def links(self, index: NeighborIndex, metric: Metric, queries: SearchPoints) -> tuple[Array, Array]:
        """Return the lowest level at which each query links to a row of the index, and that row.

        The candidates are the query's nearest rows, up to a total weight of `2 * min_samples`. A query that is a copy
        of a row links to that row, at its core distance.
        """
        candidates_weight = 2 * self.min_samples

        def best_links(found: Neighbors) -> tuple[Array, Array]:
            if self.min_samples == 1:
                own_floors = found.squared[:, 0]  # no link is shorter anyway
            else:  # the new row is itself one of the samples within its core distance
                own_cores = found.radii_holding(self.min_samples - 1)
                own_floors = own_cores if self.alpha == 1 else metric.stretched(own_cores, self.alpha)
            return shortest_links(found.up_to_weight(candidates_weight), found.rows, self.floors, own_floors)

        lengths, partners = from_nearest_weighing(index, self.weights, candidates_weight, queries, best_links)
        return self.levels(metric, lengths), partners


@dataclass(frozen=True)
class LinkedRows:
    """A minimum spanning tree of all the rows, with the index that it was found in.

    Only some rows are *members* of the index. Each other row, a repeat or one of weight 0, is a leaf of the tree.
    """

    index: NeighborIndex
    members: Array  # the numbers of the rows of positive weight, less any repeats that were merged
    member_rows: Block | None  # a copy of those rows, or None if the distances are precomputed
    reachability: Reachability
    edges: Edges  # their lengths are levels
    core_levels: Array  # each row's core distance, as a level


def link_rows(rows: Rows, metric: Metric, min_samples: int, alpha: float) -> LinkedRows:
    """Return the minimum spanning tree of the rows under mutual reachability."""
    present = rows.present_numbers()
    weights = None if rows.weights is None else rows.at_given_weights(rows.present(rows.weights))
    weights = None if weights is None else exactly_summable(weights, 2 * min_samples)
    repeats = None
    if metric.is_given:
        member_rows = None
        index = index_of_distances(rows, metric, present)
    else:
        member_rows = rows.whole.take(present)
        if repeats := metric.repeats(member_rows):
            member_rows = member_rows.take(repeats.firsts)
            weights = repeats.totals(weights)
        index = metric.index(metric.search_points(member_rows))

    cores, nearest = cores_for_spanning_tree(index, weights, min_samples)
    floors = metric.stretched(cores, alpha)
    reachability = Reachability(floors, weights, min_samples, alpha)
    lengths, firsts, seconds = spanning_tree(index, floors, nearest)
    edges = Edges(reachability.levels(metric, lengths), firsts, seconds)

    members = present if repeats is None else rows.xp.take(present, repeats.firsts)
    linked = LinkedRows(index, members, member_rows, reachability, edges, reachability.levels(metric, floors))
    return linked if members.shape[0] == rows.n_rows else _with_other_rows(linked, rows, metric, present, repeats)


def index_of_distances(rows: Rows, metric: Metric, present: Array) -> NeighborIndex:
    """Return an index of the `present` rows of precomputed distances, in which each link goes both ways."""
    points = metric.search_points(Block(undirected(rows.X, rows.largest_value), None, 0))
    return metric.index(points.take(present))


def _with_other_rows(
    linked: LinkedRows, rows: Rows, metric: Metric, present: Array, repeats: Repeats | None
) -> LinkedRows:
    """Extend a spanning tree of the index's members to all the rows, and number its ends by row.

    A repeat is attached to its first copy, at that one's core distance. A row of weight 0 is attached where a new row
    would be, or at an infinite level if it is blank. `present` lists the rows of positive weight.
    """
    xp = rows.xp
    members = linked.members
    all_rows = row_numbers(rows.X)
    places = row_numbers(present) if repeats is None else repeats.places
    partners = written_at(xp.zeros_like(all_rows), present, places)  # the place in the index of the member it joins
    levels = xp.take(linked.core_levels, partners)
    if present.shape[0] < rows.n_rows:
        (absent,) = xp.nonzero(rows.weights == 0)
        queries = metric.query_points(rows.whole.take(absent))
        absent_levels, absent_partners = linked.reachability.links(linked.index, metric, queries)
        levels = written_at(levels, absent, absent_levels)
        partners = written_at(partners, absent, absent_partners)
    if rows.is_blank is not None:
        levels = xp.where(rows.is_blank, xp.inf, levels)

    partner_rows = xp.take(members, partners)
    is_other = partner_rows != all_rows
    lengths, firsts, seconds = linked.edges
    among_members = Edges(lengths, xp.take(members, firsts), xp.take(members, seconds))
    to_others = Edges(levels[is_other], all_rows[is_other], partner_rows[is_other])
    return replace(linked, edges=shortest_first(among_members, to_others), core_levels=levels)
