"""The centroid and the medoid of each of HDBSCAN's clusters.

Throughout, `labels` and `weights` have an item for each row. Noise has the label -1 and the weight 0.
"""

from itertools import pairwise

from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._index.table import sums_by_group
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import Measure, distance_sums
from gpuclust._ops.sums import label_moments
from gpuclust._runtime.arrays import Array, as_float64, namespace, row_numbers, to_host
from gpuclust._runtime.progress import progress
from gpuclust._runtime.sorting import sort_by_label


def centroids(rows: Rows, metric: Metric, labels: Array, weights: Array) -> Array:
    """Return each cluster's weighted mean of its rows. Under haversine, that is their mean on the sphere."""
    is_haversine = metric.measure == Measure.ARC
    rows = rows if is_haversine else rows.on_used_columns()
    X = metric.points(rows.X) if is_haversine else rows.X
    scaled_weights = weights / (float(rows.xp.max(weights)) or 1)
    moments = label_moments(X, scaled_weights, labels + 1, int(rows.xp.max(labels)) + 2)
    means = moments.means[1:, :]  # the first is that of the noise
    return metric.as_rows(means) if is_haversine else rows.columns.widened(means)


def medoids(rows: Rows, metric: Metric, labels: Array, weights: Array) -> Array:
    """Return each cluster's member that has the least weighted sum of distances to the other members."""
    xp = rows.xp
    n_clusters = int(xp.max(labels)) + 1
    order, starts = sort_by_label(xp.where(weights > 0, labels, -1), n_clusters)
    whole = metric.exact_rows(rows).whole
    chosen = [order[:0]]
    with progress("medoids", n_clusters) as advance:
        for start, stop in pairwise(to_host(starts).tolist()):
            members = order[start:stop]
            member_weights = xp.take(weights, members)
            sums = _sums_of_distances(whole.take(members), member_weights / xp.max(member_weights), metric)
            chosen.append(xp.take(members, xp.argmin(sums, axis=0, keepdims=True)))
            advance()
    return as_float64(rows.whole.values_at(xp.concat(chosen)))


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
