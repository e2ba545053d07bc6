"""The centroid and the medoid of each cluster, with rows counted by their pulls. Noise has the label -1."""

import numpy as np

from gpuclust._data.in_memory import Rows
from gpuclust._index.table_index import sums_by_group
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import Measure, distance_sums
from gpuclust._ops.sums import label_moments
from gpuclust._runtime.arrays import Array, HostArray, as_float64, row_numbers
from gpuclust._runtime.progress import progress


def centroids(rows: Rows, metric: Metric, labels: HostArray, pulls: HostArray) -> Array:
    """Means of the rows as given; for places, the mean on the sphere."""
    is_place = metric.measure == Measure.ARC
    X, k = metric.points(rows.X) if is_place else rows.X, int(labels.max()) + 1
    moments = label_moments(X, rows.on_device(pulls / (pulls.max() or 1)), rows.on_device(labels + 1), k + 1)
    means = moments.means[1:, :]
    return metric.as_rows(means) if is_place else means


def medoids(rows: Rows, metric: Metric, labels: HostArray, pulls: HostArray) -> Array:
    """The member with the least sum of distances to the others."""
    xp, points, chosen = rows.xp, metric.points(metric.exact_rows(rows).X, rows.weights), []
    order = np.argsort(labels, kind="stable")
    order = order[pulls[order] > 0]
    clusters = np.split(order, labels[order].searchsorted(np.arange(labels.max() + 1)))[1:]
    with progress("medoids", len(clusters)) as advance:
        for members in clusters:
            X, weights = (
                xp.take(points, rows.on_device(members), axis=0),
                rows.on_device(pulls[members] / pulls[members].max()),
            )
            one_group = xp.zeros_like(weights, dtype=xp.int32)
            if table := metric.table(X):
                sums = sums_by_group(table, X, metric.from_squares, weights, one_group)(row_numbers(X))[:, 0]
            elif metric.measure == Measure.HALF_SQUARE:
                sums = xp.sum((X - weights @ X / xp.sum(weights)) ** 2, axis=1)
            else:
                sums = distance_sums(X, weights, one_group, 1, metric.measure).from_rows(row_numbers(X))[:, 0]
            chosen.append(members[int(xp.argmin(sums))])
            advance()
    return as_float64(rows.take(np.array(chosen, np.int64)))
