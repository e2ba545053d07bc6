"""Core distances, and the minimum spanning tree under mutual reachability. Lengths are squared distances of points."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex
from gpuclust._ops import forests
from gpuclust._runtime.arrays import Array, HostArray, device_of, joined, namespace, take_rows
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.settings import settings
from gpuclust._runtime.threads import long_step, spans
from gpuclust._runtime.tiles import take

HELD_NEIGHBORS = 32  # for each row of the index; longer lists are found for some rows at a time
BYTES_PER_NEIGHBOR = 96  # of a list, with all that is worked out from it
SPARE_SHARE = 0.25  # of the rows that usually hold a weight, added to the first search; more leaves fewer to repeat
GROWTH = 4  # of k, for the queries whose k nearest rows weighed too little


class Edges(NamedTuple):
    lengths: HostArray
    firsts: HostArray
    seconds: HostArray


class Neighbors(NamedTuple):
    """The nearest rows of some queries, nearest first. Each field has a row for each query."""

    squared: Array
    rows: Array
    weights: Array
    running_weights: Array  # of each row together with those before it

    def radii_holding(self, weight: float) -> Array:
        """Return the least squared radius that holds this weight, or that of the last row if they all weigh less."""
        xp = namespace(self.squared)
        return xp.min(xp.where(self.running_weights >= weight, self.squared, self.squared[:, -1:]), axis=1)


def nearest_in_batches(index: NeighborIndex, k: int, queries: SearchPoints | None) -> Iterator[tuple[Array, Array]]:
    """Yield `index.k_nearest` for some queries at a time, in memory that doesn't grow with k."""
    asking = index.points if queries is None else queries
    held = min(HELD_NEIGHBORS * index.points.n_rows, (settings().memory_limit or math.inf) // (4 * BYTES_PER_NEIGHBOR))
    size = max(int(held) // k, tile_rows(asking.X, BYTES_PER_NEIGHBOR * k))
    if size >= asking.n_rows:
        yield index.k_nearest(k, queries)
        return
    batches = spans(asking.n_rows, size)
    with progress("neighbours", len(batches)) as advance:
        for batch in batches:
            yield index.k_nearest(k, asking.take(batch))
            advance()


def from_nearest_weighing(
    index: NeighborIndex,
    weights: Array | None,
    enough: int,
    queries: SearchPoints | None,
    summarise: Callable[[Neighbors], tuple[Array, ...]],
) -> tuple[Array, ...]:
    """Find nearest rows that weigh `enough` for each query, or all in reach, and return vectors that summarise them.

    How many rows are searched for follows from the weights, so the work doesn't depend on their unit.
    """
    xp = namespace(index.points.X)
    n = index.points.n_rows

    def search(k: int, asking: SearchPoints | None) -> list[Array]:
        """Return the summaries, and last whether each query needs more rows."""
        parts = []
        for squared, rows in nearest_in_batches(index, k, asking):
            found = _with_weights(squared, rows, weights)
            needs_more = (found.running_weights[:, -1] < float(enough)) & (squared[:, -1] < xp.inf) & (k < n)
            parts.append((*summarise(found), needs_more))
        return [joined(list(column)) for column in zip(*parts, strict=True)]

    k = min(enough if weights is None else _usual_count(weights, enough), n)
    *summaries, needs_more = search(k, queries)
    while xp.any(needs_more):
        k = min(GROWTH * k, n)
        *again, still = search(k, (index.points if queries is None else queries).take(xp.nonzero(needs_more)[0]))
        is_searched = xp.asarray(needs_more, copy=True)
        for summary, values in zip((*summaries, needs_more), (*again, still), strict=True):
            summary[is_searched] = values
    return tuple(summaries)


def _with_weights(squared: Array, rows: Array, weights: Array | None) -> Neighbors:
    xp = namespace(squared)
    if weights is None:
        counts = xp.arange(1, rows.shape[1] + 1, dtype=xp.float64, device=device_of(squared))
        return Neighbors(squared, rows, 1.0, xp.broadcast_to(counts, rows.shape))
    own = take_rows(weights[:, None], rows)[..., 0]
    return Neighbors(squared, rows, own, xp.cumulative_sum(own, axis=1))


def _usual_count(weights: Array, enough: int) -> int:
    """Return how many rows will usually hold this weight."""
    xp = namespace(weights)
    mean = float(xp.mean(xp.where(weights < float(enough), weights, float(enough))))
    return math.ceil(min((1 + SPARE_SHARE) * enough / mean, weights.shape[0]))


def core_distances(
    index: NeighborIndex, weights: Array | None, enough: int, queries: SearchPoints | None = None
) -> Array:
    """Return the least squared radius around each query that holds this much weight, or else all rows."""
    if weights is not None:
        return from_nearest_weighing(index, weights, enough, queries, lambda found: (found.radii_holding(enough),))[0]
    batches = nearest_in_batches(index, min(enough, index.points.n_rows), queries)
    return joined([namespace(squared).asarray(squared[:, -1], copy=True) for squared, _ in batches])


def spanning_tree(index: NeighborIndex, cores: Array) -> Edges:
    """Return the minimum spanning tree's edges, shortest first, by Borůvka's method.

    In each round every component takes its shortest edge, except the largest. Its search would cost most, and the
    others' edges reach it.
    """
    search = index.edge_search(cores)
    sizes = np.ones(cores.shape[0])
    found = [Edges(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32))]
    with progress("spanning tree", len(sizes).bit_length() // 2 + 1) as advance:
        while len(sizes) > 1:
            firsts, seconds, lengths, reached = search.shortest_edges(skipped=int(sizes.argmax()))
            is_new = np.empty(len(sizes), bool)
            numbers = np.empty(len(sizes), np.int32)
            count = forests.run(forests.join_all, reached, np.arange(len(sizes), dtype=np.int32), is_new, numbers)
            found.append(Edges(lengths[is_new], firsts[is_new], seconds[is_new]))
            search.merge(numbers, count)
            sizes = np.bincount(numbers, sizes)
            advance()
    return shortest_first(*found)


def shortest_first(*parts: Edges) -> Edges:
    """Return the edges of all the parts, in order of length."""
    lengths, firsts, seconds = map(np.concatenate, zip(*parts, strict=True))
    order = long_step(lengths.argsort, lengths)
    return Edges(take(lengths, order), take(firsts.astype(np.int32), order), take(seconds.astype(np.int32), order))
