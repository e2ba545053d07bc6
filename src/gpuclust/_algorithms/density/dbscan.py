"""DBSCAN (Ester et al., 1996) in linear memory, and the vote that labels new rows.

No neighbourhood is stored. Three searches find the core rows, link them into clusters, and label the border rows.
"""

import math
from typing import Any

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, check_distance
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex, exactly_summable
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array, joined, namespace, row_numbers
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans

BYTES_PER_BALLOT = 64  # working memory for each neighbour of each query in a vote


def dbscan(rows: Rows, metric: Metric, eps: float, min_samples: int) -> tuple[Array, Array]:
    """Return each row's label, and whether it is a core sample. Where many rows repeat, each is searched for once."""
    squared_radius = metric.squared_radius(eps, rows.n_features)
    weights = None if rows.weights is None else rows.at_given_weights(rows.weights)
    repeats = metric.repeats(rows.whole)
    if repeats is None:
        return _label_rows(metric.index(metric.search_points(rows.whole)), squared_radius, min_samples, weights)
    index = metric.index(metric.search_points(rows.whole.take(repeats.firsts)))
    totals = repeats.totals(None if weights is None else exactly_summable(weights, min_samples))
    labels, is_core = _label_rows(index, squared_radius, min_samples, totals)
    return rows.xp.take(labels, repeats.places), rows.xp.take(is_core, repeats.places)


def _label_rows(index: NeighborIndex, squared_radius: float, min_samples: int, weights: Array) -> tuple[Array, Array]:
    """Return the label of each of the index's rows, and whether it is a core sample."""
    balls = index.within(squared_radius)
    is_core = balls.weigh(weights, enough=min_samples) >= float(min_samples)
    labels = balls.spread(balls.link(is_core))
    return balls.by_row(labels), balls.by_row(is_core)


def checked_vote(n_neighbors: Any, max_distance: Any, metric: Metric) -> tuple[int | None, float]:
    """Check the parameters of a `predict` that may vote. Return the number of voters, if any, and their reach."""
    if n_neighbors is None and max_distance is not None:
        raise ValueError("max_distance limits the vote, so it needs n_neighbors.")
    reach = math.inf if max_distance is None else check_distance(max_distance, "max_distance")
    metric.check_reach(reach, "max_distance")
    return None if n_neighbors is None else check_count(n_neighbors, "n_neighbors"), reach


def vote(cores: NeighborIndex, queries: SearchPoints, n_neighbors: int, squared_radius: float) -> Array:
    """Return the commonest label among each query's nearest core rows within the radius, or -1 if there is none.

    `cores` is an index of the core rows, with their labels. Ties go to the lowest label.
    """
    n_cores = cores.labels.shape[0]
    k = min(n_neighbors, n_cores)
    batch_size = max(tile_rows(queries.X, BYTES_PER_BALLOT * k), n_cores // k)
    batches = spans(queries.n_rows, batch_size)
    return joined([_vote_in_batch(cores, queries.take(batch), k, squared_radius) for batch in batches])


def _vote_in_batch(cores: NeighborIndex, queries: SearchPoints, k: int, squared_radius: float) -> Array:
    """Return the winning label among the k nearest core rows of each query, for queries that fit in memory."""
    squared, indices = cores.k_nearest(k, queries)
    xp = namespace(squared)
    ballots = xp.reshape(xp.take(cores.labels, xp.reshape(indices, (-1,))), (-1, k))
    is_in_reach = (squared <= squared_radius) & (squared < xp.inf)
    ballots = xp.sort(xp.where(is_in_reach, ballots, -1), axis=1, stable=False)
    # Give each query a range of its own, so that one sorted search counts every run of equal ballots.
    keys = xp.reshape(row_numbers(ballots)[:, None] * 2**32 + ballots, (-1,))
    counts = xp.reshape(xp.searchsorted(keys, keys, side="right") - xp.searchsorted(keys, keys), (-1, k))
    best = xp.argmax(xp.where(ballots < 0, 0, counts), axis=1, keepdims=True)
    return xp.take_along_axis(ballots, best, axis=1)[:, 0]
