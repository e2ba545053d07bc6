"""Core distances, and the shortest tree under mutual reachability. All lengths are squared distances between points."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust._model.metrics import Index
from gpuclust._ops import forests
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, HostArray, joined, namespace, row_numbers, take_rows
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import spans

HELD_NEIGHBORS = 32  # for each row of the index; longer lists are found for some rows at a time


class Edges(NamedTuple):
    lengths: HostArray
    firsts: HostArray
    seconds: HostArray


def nearest_in_batches(index: Index, k: int, queries: Points | None) -> Iterator[tuple[Array, Array]]:
    """`index.k_nearest`, in memory that doesn't grow with k."""
    n, asking = index.points.X.shape[0], index.points if queries is None else queries
    size = max(HELD_NEIGHBORS * n // k, tile_rows(asking.X, 32 * k))
    if size >= asking.X.shape[0]:
        yield index.k_nearest(k, queries)
        return
    batches = spans(asking.X.shape[0], size)
    with progress("neighbours", len(batches)) as advance:
        for batch in batches:
            yield index.k_nearest(k, asking.take(batch))
            advance()


def core_distances(index: Index, weights: Array | None, enough: int, queries: Points | None = None) -> Array:
    """The least radius around each query that holds this much weight, or else all rows."""
    xp, n = namespace(index.points.X), index.points.X.shape[0]
    if weights is None:
        batches = nearest_in_batches(index, min(enough, n), queries)
        return joined([xp.asarray(squared[:, -1], copy=True) for squared, _ in batches])

    def within_nearest(k: int, asking: Points | None) -> Array:
        """Or infinity, where k rows weigh too little."""
        radii = []
        for squared, rows in nearest_in_batches(index, k, asking):
            is_enough = xp.cumulative_sum(take_rows(weights[:, None], rows)[..., 0], axis=1) >= float(enough)
            radii.append(xp.min(xp.where(is_enough, squared, squared[:, -1:] if k == n else xp.inf), axis=1))
        return joined(radii)

    k = min(enough, n)
    cores = within_nearest(k, queries)
    while xp.any(is_short := cores == xp.inf):
        k = min(4 * k, n)
        cores[is_short] = within_nearest(
            k, (index.points if queries is None else queries).take(row_numbers(cores)[is_short])
        )
    return cores


def spanning_tree(index: Index, cores: Array) -> Edges:
    """Borůvka's method: each component takes its shortest edge, until one is left. Edges come shortest first.

    The largest component takes none. Its search would cost most, and the others' edges reach it.
    """
    search, sizes = index.edge_search(cores), np.ones(cores.shape[0])
    found = [Edges(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32))]
    with progress("spanning tree", len(sizes).bit_length() // 2 + 1) as advance:
        while len(sizes) > 1:
            firsts, seconds, lengths, reached = search.shortest_edges(skipped=int(sizes.argmax()))
            is_new, numbers = np.empty(len(sizes), bool), np.empty(len(sizes), np.int32)
            count = forests.run(forests.join_all, reached, np.arange(len(sizes), dtype=np.int32), is_new, numbers)
            found.append(Edges(lengths[is_new], firsts[is_new], seconds[is_new]))
            search.merge(numbers, count)
            sizes = np.bincount(numbers, sizes)
            advance()
    return shortest_first(*found)


def shortest_first(*parts: Edges) -> Edges:
    edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
    order = edges.lengths.argsort()
    return Edges(edges.lengths[order], edges.firsts[order].astype(np.int32), edges.seconds[order].astype(np.int32))
