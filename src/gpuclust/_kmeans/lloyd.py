"""Lloyd's algorithm."""

import math
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Dataset
from gpuclust._kmeans.assignment import AssignedBlock, farthest_rows
from gpuclust._metrics import Metric
from gpuclust._ops.sums import Update, update_centers
from gpuclust._runtime.arrays import Array, namespace
from gpuclust._runtime.progress import is_verbose, progress

PATIENCE = 6  # iterations at the current rate of gain; more finds slow wins, and wastes longer on losses


class Clustering(NamedTuple):
    rows: Dataset  # assigned, so that they may still know their labels
    centers: Array
    update: Update  # from the rows nearest each centre
    inertia: float  # in squared distances between points, at the weights that `rows` holds
    n_iter: int


def lloyd(
    rows: Dataset, centers: Array, max_iter: int, tol: float, metric: Metric, to_beat: float = math.inf
) -> Clustering:
    """Alternate means and nearest centres, until the centres move by under `tol` of the within-cluster variance.

    It gives up once the inertia falls too slowly to get below `to_beat`.
    """
    k, d = centers.shape
    update = lloyd_step(rows, centers, metric)
    n_iter = 0
    with progress("k-means", max_iter) as advance:
        while n_iter < max_iter:
            n_iter += 1
            if is_verbose() and to_beat == math.inf:
                inertia = metric.inertia(rows.at_given_weights(update.inertia))
                print(f"k-means on {rows.n_rows:,} rows: iteration {n_iter} starts from inertia {inertia:.8g}")
            last = (
                update if update.n_filled == k else lloyd_step(rows, centers, metric, _refills(rows, centers, update))
            )
            if last.movement == 0:
                break
            centers = last.means
            update = lloyd_step(rows, centers, metric)
            if last.movement <= tol * last.scatter / (rows.total_weight * d) and update.n_filled == k:
                break
            if n_iter > 1 and update.scatter - to_beat > PATIENCE * (last.scatter - update.scatter):
                break
            advance()
    return Clustering(rows, centers, update, update.inertia, n_iter)


def lloyd_step(rows: Dataset, centers: Array, metric: Metric, moves: dict[int, int] | None = None) -> Update:
    return projected(update_centers(rows.fold(AssignedBlock.moments, add, centers, moves), centers), centers, metric)


def projected(update: Update, centers: Array, metric: Metric) -> Update:
    """The update, with its means moved to where the metric allows centres."""
    if (means := metric.project(update.means, where_undefined=centers)) is update.means:
        return update
    return update._replace(means=means, movement=float(namespace(means).sum((means - centers) ** 2)))


def _refills(rows: Dataset, centers: Array, update: Update) -> dict[int, int]:
    """For each empty cluster, one of the rows farthest from their centres."""
    empty = np.flatnonzero(update.weights == 0).tolist()
    return {far.row: label for far, label in zip(farthest_rows(rows, centers, len(empty)), empty, strict=False)}
