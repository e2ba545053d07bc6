"""The centroid and the medoid of each cluster, with rows counted by their pulls. Noise has the label -1."""

import numpy as np

from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._index.table import sums_by_group
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import Measure, distance_sums
from gpuclust._ops.sums import label_moments
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace, row_numbers
from gpuclust._runtime.progress import progress


def centroids(rows: Rows, metric: Metric, labels: HostArray, pulls: HostArray) -> Array:
    """Return the clusters' means of the rows as they were given. For places, they are means on the sphere."""
    is_place = metric.measure == Measure.ARC
    rows = rows if is_place else rows.on_used_columns()
    X = metric.points(rows.X) if is_place else rows.X
    weights = rows.on_device(pulls / (pulls.max() or 1))
    means = label_moments(X, weights, rows.on_device(labels + 1), int(labels.max()) + 2).means[1:, :]
    return metric.as_rows(means) if is_place else rows.columns.widened(means)


def medoids(rows: Rows, metric: Metric, labels: HostArray, pulls: HostArray) -> Array:
    """Return each cluster's member with the least sum of distances to the others."""
    order = np.argsort(labels, kind="stable")
    order = order[pulls[order] > 0]
    clusters = np.split(order, labels[order].searchsorted(np.arange(labels.max() + 1)))[1:]
    whole = metric.exact_rows(rows).whole
    chosen = []
    with progress("medoids", len(clusters)) as advance:
        for members in clusters:
            weights = rows.on_device(pulls[members] / pulls[members].max())
            sums = _sums_of_distances(whole.take(rows.on_device(members)), weights, metric)
            chosen.append(members[int(rows.xp.argmin(sums))])
            advance()
    return as_float64(rows.take(np.array(chosen, np.int64)))


def _sums_of_distances(members: Block, weights: Array, metric: Metric) -> Array:
    """Return values that rank the members as their weighted sums of distances to each other do."""
    xp = namespace(weights)
    one_group = xp.zeros_like(weights, dtype=xp.int32)
    points = metric.search_points(members)
    if table := metric.table(points):
        return sums_by_group(table, points, metric.from_squares, weights, one_group)(row_numbers(weights))[:, 0]
    X = metric.points(members.X)
    if metric.measure == Measure.HALF_SQUARE:
        return xp.sum((X - weights @ X / xp.sum(weights)) ** 2, axis=1)
    return distance_sums(X, weights, one_group, 1, metric.measure).from_rows(row_numbers(X))[:, 0]
