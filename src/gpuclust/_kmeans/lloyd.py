"""Lloyd's algorithm."""

from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Dataset
from gpuclust._kmeans.assignment import AssignedBlock, farthest_rows
from gpuclust._metrics import Metric
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, as_float64, to_host
from gpuclust._runtime.progress import progress


class Clustering(NamedTuple):
    rows: Dataset  # assigned, so that they may still know their labels
    centers: Array
    moments: Moments  # of the rows nearest each centre
    inertia: float  # in squared distances between points, at the weights that `rows` holds
    n_iter: int
    n_filled: int  # clusters that have rows


def lloyd(rows: Dataset, centers: Array, max_iter: int, tol: float, metric: Metric) -> Clustering:
    """Alternate means and nearest centres, until the centres move by under `tol` of the within-cluster variance."""
    xp, k = rows.xp, centers.shape[0]
    moments = rows.fold(AssignedBlock.moments, add, centers)
    n_filled = int(xp.count_nonzero(moments.weights))
    n_iter = 0
    with progress("k-means", max_iter) as advance:
        while n_iter < max_iter:
            n_iter += 1
            if n_filled < k:
                moments = _fill_empty_clusters(rows, centers, moments)
            previous = centers
            centers = metric.project(moments.means(where_empty=previous), where_undefined=previous)
            movement = xp.sum((centers - previous) ** 2)
            variance = xp.sum(moments.scatter()) / (rows.total_weight * rows.n_features)
            moments = rows.fold(AssignedBlock.moments, add, centers)
            figures = xp.stack([movement, variance, xp.sum(as_float64(moments.weights > 0))])
            moved, variance, n_filled = to_host(figures).tolist()  # the iteration's one wait for the device
            if moved == 0 or (moved <= tol * variance and n_filled == k):
                break
            advance()
    return Clustering(rows, centers, moments, float(xp.sum(moments.squares_about(centers))), n_iter, int(n_filled))


def _fill_empty_clusters(rows: Dataset, centers: Array, moments: Moments) -> Moments:
    """The moments once each empty cluster has taken one of the rows farthest from their centres."""
    empty = np.flatnonzero(to_host(moments.weights) == 0).tolist()
    moves = {far.row: label for far, label in zip(farthest_rows(rows, centers, len(empty)), empty, strict=False)}
    return rows.fold(AssignedBlock.moments, add, centers, moves)
