"""DBSCAN (Ester et al., 1996) in three searches, none of which stores a neighbour list."""

from typing import NamedTuple

from gpuclust import _ops
from gpuclust._arrays import Array, joined, namespace, row_numbers
from gpuclust._ops.memory import tile_rows
from gpuclust._ops.threads import spans


class Clustering(NamedTuple):
    labels: Array
    is_core: Array


def dbscan(X: Array, squared_radius: float, min_samples: int, weights: Array | None) -> Clustering:
    index = _ops.RadiusIndex(X, squared_radius)
    is_core = index.holds_at_least(min_samples, weights)
    labels = index.spread_labels(index.components(is_core))
    return Clustering(index.by_row(labels), index.by_row(is_core))


def vote(cores: Array, core_labels: Array, queries: Array, n_neighbors: int, squared_radius: float) -> Array:
    """The commonest label among each query's nearest cores within the radius. Ties go to the lowest label."""
    k = min(n_neighbors, cores.shape[0])
    # Each batch builds the index again, so it holds at least as many ballots as there are cores.
    batches = spans(queries.shape[0], max(tile_rows(queries, 64 * k), cores.shape[0] // k))
    return joined([_vote(cores, core_labels, queries[batch, :], k, squared_radius) for batch in batches])


def _vote(cores: Array, core_labels: Array, queries: Array, k: int, squared_radius: float) -> Array:
    xp, (distances, indices) = namespace(cores), _ops.k_nearest(cores, queries, k)
    ballots = xp.reshape(xp.take(core_labels, xp.reshape(indices, (-1,))), (-1, k))
    ballots = xp.sort(xp.where(distances <= squared_radius, ballots, -1), axis=1, stable=False)
    # Give each query a range of its own, so that one sorted search counts every run of equal ballots.
    keys = xp.reshape(row_numbers(ballots)[:, None] * 2**32 + ballots, (-1,))
    counts = xp.reshape(xp.searchsorted(keys, keys, side="right") - xp.searchsorted(keys, keys), (-1, k))
    best = xp.argmax(xp.where(ballots < 0, 0, counts), axis=1, keepdims=True)
    return xp.take_along_axis(ballots, best, axis=1)[:, 0]
