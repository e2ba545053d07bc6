"""The centroid and the medoid of each of HDBSCAN's clusters.

Throughout, `labels` and `weights` have an item for each row. Noise has the label -1 and the weight 0.
"""

import numpy as np

from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._index.table import sums_by_group
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import Measure, distance_sums
from gpuclust._ops.sums import label_moments
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace, row_numbers
from gpuclust._runtime.progress import progress


def centroids(rows: Rows, metric: Metric, labels: HostArray, weights: HostArray) -> Array:
    """Return each cluster's weighted mean of its rows. Under haversine, that is their mean on the sphere."""
    is_haversine = metric.measure == Measure.ARC
    rows = rows if is_haversine else rows.on_used_columns()
    X = metric.points(rows.X) if is_haversine else rows.X
    scaled_weights = rows.on_device(weights / (weights.max() or 1))
    moments = label_moments(X, scaled_weights, rows.on_device(labels + 1), int(labels.max()) + 2)
    means = moments.means[1:, :]  # the first is that of the noise
    return metric.as_rows(means) if is_haversine else rows.columns.widened(means)


def medoids(rows: Rows, metric: Metric, labels: HostArray, weights: HostArray) -> Array:
    """Return each cluster's member that has the least weighted sum of distances to the other members."""
    order = np.argsort(labels, kind="stable")
    order = order[weights[order] > 0]
    starts = labels[order].searchsorted(np.arange(labels.max() + 1))
    clusters = np.split(order, starts)[1:]
    whole = metric.exact_rows(rows).whole
    chosen = []
    with progress("medoids", len(clusters)) as advance:
        for members in clusters:
            scaled_weights = rows.on_device(weights[members] / weights[members].max())
            sums = _sums_of_distances(whole.take(rows.on_device(members)), scaled_weights, metric)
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
        # A sum of cosine distances rises with the squared distance to the mean, so no pairs are needed.
        return xp.sum((X - weights @ X / xp.sum(weights)) ** 2, axis=1)
    return distance_sums(X, weights, one_group, 1, metric.measure).from_rows(row_numbers(X))[:, 0]
