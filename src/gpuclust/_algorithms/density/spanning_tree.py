"""Core distances, and the minimum spanning tree under mutual reachability. Lengths are squared distances of points."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NearestRows, NeighborIndex, nearest_in_batches
from gpuclust._ops import forests
from gpuclust._ops.forests import Edges
from gpuclust._runtime.arrays import Array, cast, joined, namespace, take_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.scatter import sums_at
from gpuclust._runtime.threads import long_step
from gpuclust._runtime.tiles import take

# With weights, the first search finds this share more rows than usually suffice. More leaves fewer queries to repeat.
SPARE_SHARE = 0.25
# The factor by which k grows for queries whose k nearest weighed too little. More takes fewer, but larger, searches.
GROWTH = 4


class Neighbors(NamedTuple):
    """The nearest rows of some queries, nearest first. Each field has a row for each query."""

    squared: Array  # their squared distances
    rows: Array  # their numbers in the index
    running_weights: Array | None  # of each row together with those before it, or None if every row weighs 1

    def radii_holding(self, weight: int) -> Array:
        """Return the least squared radius that holds this weight, or that of the last row if they all weigh less."""
        if self.running_weights is None:
            return self.squared[:, min(weight, self.squared.shape[1]) - 1]
        xp = namespace(self.squared)
        return xp.min(xp.where(self.running_weights >= float(weight), self.squared, self.squared[:, -1:]), axis=1)

    def up_to_weight(self, weight: int) -> Array:
        """Return the squared distances, with infinity for each row that has this weight or more before it.

        Without weights, there must be no such row.
        """
        if self.running_weights is None:
            return self.squared
        xp = namespace(self.squared)
        later = xp.where(self.running_weights[:, :-1] < float(weight), self.squared[:, 1:], xp.inf)
        return xp.concat([self.squared[:, :1], later], axis=1)


def from_nearest_weighing(
    index: NeighborIndex,
    weights: Array | None,
    enough: int,
    queries: SearchPoints | None,
    summarise: Callable[[Neighbors], tuple[Array, ...]],
    least_count: int = 0,
) -> tuple[Array, ...]:
    """Find each query's nearest rows up to a total weight of `enough`, and return what `summarise` makes of them.

    `summarise` gets the neighbours of a batch of queries, and returns arrays with a row for each. It gets at least
    `least_count` neighbours, and may get more than are needed, or too few if no more are in reach. If `queries` is
    None, they are the index's own rows.

    The number of neighbours to search for follows from the weights, so the work doesn't depend on their unit. Queries
    whose neighbours turn out to weigh too little are searched again with more.
    """
    xp = namespace(index.points.X)
    n = index.points.n_rows

    def search(k: int, asking: SearchPoints | None) -> list[Array]:
        """Return the summaries of the k nearest rows. With weights, a mask of the queries that need more follows."""
        parts = []
        for squared, rows in nearest_in_batches(index, k, asking):
            found = _with_weights(squared, rows, weights)
            parts.append(summarise(found))
            if found.running_weights is not None:
                parts[-1] += ((found.running_weights[:, -1] < float(enough)) & (squared[:, -1] < xp.inf) & (k < n),)
        return [joined(list(column)) for column in zip(*parts, strict=True)]

    k = min(max(enough if weights is None else _usual_count(weights, enough), least_count), n)
    if weights is None:
        return tuple(search(k, queries))
    *summaries, needs_more = search(k, queries)
    while xp.any(needs_more):
        k = min(GROWTH * k, n)
        all_queries = index.points if queries is None else queries
        *new_summaries, still_needs_more = search(k, all_queries.take(xp.nonzero(needs_more)[0]))
        was_searched = xp.asarray(needs_more, copy=True)
        for summary, new_values in zip(summaries, new_summaries, strict=True):
            summary[was_searched] = new_values
        needs_more[was_searched] = still_needs_more
    return tuple(summaries)


def _with_weights(squared: Array, rows: Array, weights: Array | None) -> Neighbors:
    """Return the result of a search with the neighbours' running weights, looked up in those of the index's rows."""
    if weights is None:
        return Neighbors(squared, rows, None)
    return Neighbors(squared, rows, namespace(squared).cumulative_sum(take_rows(weights, rows), axis=1))


def _usual_count(weights: Array, enough: int) -> int:
    """Return how many rows will usually weigh `enough` together, with some to spare."""
    xp = namespace(weights)
    mean = float(xp.mean(xp.where(weights < float(enough), weights, float(enough))))
    return math.ceil(min((1 + SPARE_SHARE) * enough / mean, weights.shape[0]))


def core_distances(
    index: NeighborIndex, weights: Array | None, enough: int, queries: SearchPoints | None = None
) -> Array:
    """Return each query's squared core distance: the least squared radius that holds a weight of `enough`.

    If all the rows weigh less, it is the one that holds them all. If `queries` is None, they are the index's own rows.
    """
    return _cores_and_nearest(index, weights, enough, queries, n_kept=0)[0]


def cores_for_spanning_tree(
    index: NeighborIndex, weights: Array | None, enough: int
) -> tuple[Array, NearestRows | None]:
    """Return the squared core distances of the index's rows, and their nearest rows if those would spare searches."""
    cores, squared, rows = _cores_and_nearest(index, weights, enough, None, index.n_nearest_for_edges)
    return cores, NearestRows(squared, rows) if rows.shape[1] else None


def _cores_and_nearest(
    index: NeighborIndex, weights: Array | None, enough: int, queries: SearchPoints | None, n_kept: int
) -> tuple[Array, ...]:
    """Return each query's squared core distance, and the squared distances and numbers of its `n_kept` nearest rows."""
    xp = namespace(index.points.X)
    n_kept = min(n_kept, index.points.n_rows)

    def summarise(found: Neighbors) -> tuple[Array, ...]:
        kept = found.radii_holding(enough), found.squared[:, :n_kept], found.rows[:, :n_kept]
        return tuple(xp.asarray(x, copy=True) for x in kept)  # a view would keep the whole batch

    return from_nearest_weighing(index, weights, enough, queries, summarise, least_count=n_kept)


def spanning_tree(index: NeighborIndex, cores: Array, nearest: NearestRows | None = None) -> Edges:
    """Return the edges of the minimum spanning tree under mutual reachability, shortest first, by Borůvka's method.

    `cores` are the rows' squared core distances. In each round every component takes its shortest edge to another,
    except the largest component: its search would cost most, and the others' edges reach it anyway.
    """
    xp = namespace(cores)
    search = index.edge_search(cores, nearest)
    sizes = xp.ones_like(cores)  # of each component
    no_rows = xp.astype(cores[:0], xp.int32)
    found = [Edges(cores[:0], no_rows, no_rows)]
    with progress("spanning tree", sizes.shape[0].bit_length() // 2 + 1) as advance:
        while sizes.shape[0] > 1:
            shortest, reached = search.shortest_edges(skipped=int(xp.argmax(sizes)))
            merged = forests.kernels_like(reached).join_partners(reached)
            (needed,) = xp.nonzero(merged.is_needed)
            found.append(Edges(*(xp.take(x, needed) for x in shortest)))
            search.merge(merged.numbers, merged.n_sets)
            sizes = sums_at(merged.numbers, sizes, merged.n_sets)
            advance()
    return shortest_first(*found)


def shortest_first(*parts: Edges, is_stable: bool = False) -> Edges:
    """Return the edges of all the parts, in order of length. With `is_stable`, equal ones keep their order."""
    xp = namespace(parts[0].lengths)
    lengths, firsts, seconds = (xp.concat(field) for field in zip(*parts, strict=True))
    order = long_step(lambda: xp.argsort(lengths, stable=is_stable), lengths)
    return Edges(take(lengths, order), take(cast(firsts, xp.int32), order), take(cast(seconds, xp.int32), order))
