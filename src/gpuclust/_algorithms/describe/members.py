"""What the distances say about each cluster: its mean silhouette, and its most typical member."""

import math
from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._algorithms.dispersion import moments_by_label
from gpuclust._algorithms.silhouette import is_scored_by_moments, mean_and_error, silhouettes
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import embedded
from gpuclust._data.parameters import check_count
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._runtime.arrays import Array, HostArray, joined, row_numbers, to_host
from gpuclust._runtime.scatter import least_at
from gpuclust._runtime.sorting import sort_by_label

# "auto" scores as many rows as take this much work, in pairs times features. More gives smaller standard errors, and
# takes longer.
MOST_WORK = 2 * 10**10
PAIR_OVERHEAD = 32  # the fixed cost of a pair, as a number of extra features
MEAN_OVERHEAD = 1000  # the same for a row and a cluster's mean, which are compared without a fused kernel
LEAST_SAMPLE = 500  # the fewest rows that "auto" scores in all, however many rows there are
LEAST_PER_CLUSTER = 10  # fewer would save time with many clusters, but give no standard error worth the name


def typical_rows(rows: Rows, metric: Metric, codes: Array, n_clusters: int) -> HostArray:
    """Return the number of the member that is nearest each cluster's centroid, or -1 if none has a point.

    Ties go to the lowest row. Unit vectors rank alike by their distances to their mean and to its direction.
    """
    xp = rows.xp
    points = embedded(metric.exact_rows(rows), metric.embed).on_used_columns()
    labels = codes + 1  # noise becomes label 0
    means = moments_by_label(points, labels, n_clusters + 1).means
    squared = points.whole.where_present(squared_distance_to_own(points.X, means, labels), math.inf)
    least = least_at(labels, squared, n_clusters + 1, math.inf)
    is_nearest = (squared == xp.take(least, labels)) & (squared < math.inf)
    first = to_host(least_at(labels[is_nearest], row_numbers(labels)[is_nearest], n_clusters + 1, rows.n_rows))[1:]
    return np.where(first < rows.n_rows, first, -1)


def cluster_silhouettes(
    rows: Rows, metric: Metric, codes: Array, n_clusters: int, sample_size: Any, rng: np.random.Generator
) -> tuple[HostArray, HostArray, int]:
    """Return each cluster's mean silhouette, the standard error of that, and how many rows were scored.

    Every cluster gets an equal part of the sample, so that small ones are judged as well as large ones.
    """
    rows = copy(rows)
    rows.reweigh(metric.weights_for(rows.X, rows.weights))
    order, bounds = sort_by_label(codes, n_clusters)
    starts = to_host(bounds).tolist()
    members = [order[start:stop] for start, stop in pairwise(starts)]
    if rows.weights is not None:
        members = [some[rows.xp.take(rows.weights, some) > 0] for some in members]
    counts = np.array([some.shape[0] for some in members], int)

    means = np.full(n_clusters, np.nan)
    errors = np.zeros(n_clusters)
    quota = _quota(counts, _sample_size(sample_size, rows, metric, n_clusters))
    if counts.sum() == 0 or counts.max() == rows.n_present:  # there is nothing to score, or nothing to compare with
        return means, errors, 0
    samples = {cluster: rows.sample_by_weight(quota, rng, members[cluster]) for cluster in np.flatnonzero(counts)}
    (scores,) = silhouettes(rows, metric, [codes], joined([queries for queries, _ in samples.values()]))
    stop = 0
    for cluster, (queries, weights) in samples.items():
        start, stop = stop, stop + queries.shape[0]
        means[cluster], errors[cluster] = mean_and_error(scores[start:stop], weights, counts[cluster], rows.is_weighted)
    return means, errors, stop


def _sample_size(size: Any, rows: Rows, metric: Metric, n_clusters: int) -> int:
    """Return about how many rows to score in all, for this `sample_size` parameter."""
    if size != "auto":
        return rows.n_rows if size is None else check_count(size, "sample_size, if not 'auto',")
    if is_scored_by_moments(rows.on_used_columns(), metric, n_clusters + 1):
        work_per_row = (n_clusters + 1) * (rows.values_per_row + MEAN_OVERHEAD)
    else:
        work_per_row = rows.n_rows * (rows.values_per_row + PAIR_OVERHEAD)
    return max(LEAST_SAMPLE, MOST_WORK // work_per_row)


def _quota(counts: HostArray, total: int) -> int | None:
    """Return the most rows to score in each cluster so that about `total` are scored in all, or None if all can be.

    What a small cluster doesn't need of its part goes to the larger ones.
    """
    if counts.sum() <= total:
        return None
    ascending = np.sort(counts)
    taken_whole = np.cumsum(ascending) - ascending
    return max(LEAST_PER_CLUSTER, int(((total - taken_whole) // np.arange(len(counts), 0, -1)).max()))
