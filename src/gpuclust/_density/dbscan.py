"""DBSCAN (Ester et al., 1996) in three searches, none of which stores a neighbour list."""

from gpuclust._ops.neighbors import NeighborIndex
from gpuclust._runtime.arrays import Array, joined, namespace, row_numbers
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans


def dbscan(index: NeighborIndex, squared_radius: float, min_samples: int, weights: Array | None) -> tuple[Array, Array]:
    """Each row's label, and whether it is core."""
    is_core = index.weigh_within(squared_radius, weights, enough=min_samples) >= float(min_samples)
    core_labels = index.link_within(squared_radius, is_core)
    labels = index.least_label_within(squared_radius, core_labels)
    return index.by_row(labels), index.by_row(is_core)


def vote(cores: NeighborIndex, core_labels: Array, queries: Array, n_neighbors: int, squared_radius: float) -> Array:
    """The commonest label among each query's nearest cores within the radius. Ties go to the lowest label."""
    k = min(n_neighbors, core_labels.shape[0])
    batches = spans(queries.shape[0], max(tile_rows(queries, 64 * k), core_labels.shape[0] // k))
    return joined([_vote(cores, core_labels, queries[batch, :], k, squared_radius) for batch in batches])


def _vote(cores: NeighborIndex, core_labels: Array, queries: Array, k: int, squared_radius: float) -> Array:
    xp = namespace(queries)
    squared, indices = cores.k_nearest(k, queries)
    ballots = xp.reshape(xp.take(core_labels, xp.reshape(indices, (-1,))), (-1, k))
    ballots = xp.sort(xp.where(squared <= squared_radius, ballots, -1), axis=1, stable=False)
    # Give each query a range of its own, so that one sorted search counts every run of equal ballots.
    keys = xp.reshape(row_numbers(ballots)[:, None] * 2**32 + ballots, (-1,))
    counts = xp.reshape(xp.searchsorted(keys, keys, side="right") - xp.searchsorted(keys, keys), (-1, k))
    best = xp.argmax(xp.where(ballots < 0, 0, counts), axis=1, keepdims=True)
    return xp.take_along_axis(ballots, best, axis=1)[:, 0]
