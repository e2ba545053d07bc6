"""DBSCAN (Ester et al., 1996) in three searches, in linear memory."""

from gpuclust._index.repeats import find_repeats
from gpuclust._index.tree import NeighborIndex, exactly_summable
from gpuclust._model.metrics import Index, Metric
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, joined, namespace, row_numbers
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.sorting import sum_by_label
from gpuclust._runtime.threads import spans


def dbscan(
    points: Points, metric: Metric, squared_radius: float, min_samples: int, weights: Array | None
) -> tuple[Array, Array]:
    """Each row's label, and whether it is core."""
    if metric.is_tabled or (repeats := find_repeats(points.X)) is None:
        return _label_rows(metric.index(points), squared_radius, min_samples, weights)
    xp, (firsts, places) = namespace(points.X), repeats
    weights = xp.ones_like(places, dtype=xp.float64) if weights is None else exactly_summable(weights, min_samples)
    totals = sum_by_label(weights, places, firsts.shape[0])
    labels, is_core = _label_rows(NeighborIndex(points.take(firsts)), squared_radius, min_samples, totals)
    return xp.take(labels, places), xp.take(is_core, places)


def _label_rows(index: Index, squared_radius: float, min_samples: int, weights: Array) -> tuple[Array, Array]:
    balls = index.within(squared_radius)
    is_core = balls.weigh(weights, enough=min_samples) >= float(min_samples)
    labels = balls.spread(balls.link(is_core))
    return balls.by_row(labels), balls.by_row(is_core)


def vote(cores: Index, queries: Points, n_neighbors: int, squared_radius: float) -> Array:
    """The commonest label among each query's nearest cores within the radius. Ties go to the lowest label."""
    k = min(n_neighbors, cores.labels.shape[0])
    batches = spans(queries.X.shape[0], max(tile_rows(queries.X, 64 * k), cores.labels.shape[0] // k))
    return joined([_vote(cores, queries.take(batch), k, squared_radius) for batch in batches])


def _vote(cores: Index, queries: Points, k: int, squared_radius: float) -> Array:
    xp = namespace(queries.X)
    squared, indices = cores.k_nearest(k, queries)
    ballots = xp.reshape(xp.take(cores.labels, xp.reshape(indices, (-1,))), (-1, k))
    ballots = xp.sort(xp.where(squared <= squared_radius, ballots, -1), axis=1, stable=False)
    # Give each query a range of its own, so that one sorted search counts every run of equal ballots.
    keys = xp.reshape(row_numbers(ballots)[:, None] * 2**32 + ballots, (-1,))
    counts = xp.reshape(xp.searchsorted(keys, keys, side="right") - xp.searchsorted(keys, keys), (-1, k))
    best = xp.argmax(xp.where(ballots < 0, 0, counts), axis=1, keepdims=True)
    return xp.take_along_axis(ballots, best, axis=1)[:, 0]
