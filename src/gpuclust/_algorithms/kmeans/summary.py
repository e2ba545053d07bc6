"""A small weighted summary of many rows: the mean and the weight of the rows nearest each point of a sample."""

from collections.abc import Sequence
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuclust._algorithms.kmeans.assignment import AssignedBlock, assigned, cluster_errors, cluster_moments
from gpuclust._algorithms.kmeans.lloyd import Clustering
from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.offsets import SparseOffsets
from gpuclust._data.validation import as_sparse_matrix
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.metrics import EUCLIDEAN
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import median_row
from gpuclust._ops.sums import Moments, label_moments
from gpuclust._runtime.arrays import Array, as_float64, device_of, joined
from gpuclust._runtime.sparse import is_sparse


class Summary(NamedTuple):
    means: Array
    weights: Array
    scatter: float  # the rows' weighted squared distances to their means

    def as_rows(self) -> Rows:
        return Rows(self.means, self.weights)


def pooled(summaries: Sequence[tuple[Array, Array, float]]) -> Summary:
    means, weights, scatters = zip(*summaries, strict=True)
    if len({part.dtype for part in means}) > 1:
        means = tuple(map(as_float64, means))
    return Summary(joined(list(means)), joined(list(weights)), sum(scatters))


def as_they_are(rows: Dataset) -> Summary:
    xp, block = rows.xp, rows.present_rows()
    weights = (
        xp.ones(block.n_rows, dtype=xp.float64, device=device_of(block.X)) if block.weights is None else block.weights
    )
    return Summary(xp.asarray(block.X, copy=True), rows.at_given_weights(weights), 0.0)


def summarise(rows: Dataset, size: int, k: int, rng: np.random.Generator) -> Summary:
    """Rare, distant groups get points of their own."""
    points = as_float64(weighted_sample(rows, size, k, rng).X)
    if is_sparse(points):
        return _sparse_cells(rows, points)
    means, weights, scatters = rows.fold(_cell_moments, add, PreparedCenters(points), rows.binning)
    filled = weights > 0
    scatter = rows.at_given_weights(float(rows.xp.sum(scatters)))
    return Summary(means[filled], rows.at_given_weights(weights[filled]), scatter)


def matched_to(sample: Rows, found: Clustering) -> Summary:
    """A sample of the clustered rows, moved and weighted so that each cluster has its true weight and mean."""
    xp, k = sample.xp, found.centers.shape[0]
    on_sample = assigned(sample, k)
    own = cluster_moments(on_sample, found.centers, cluster_errors(on_sample, found.centers))
    labels = on_sample.per_row(AssignedBlock.labels, found.centers, dtype=np.int32)
    true = cluster_moments(found.rows, found.centers, found.errors)
    factors = true.weights / xp.where(own.weights > 0, own.weights, 1.0)
    means = as_float64(sample.X)
    if not is_sparse(means):  # moving sparse rows would fill them
        means = means + xp.take(true.means - own.means, labels, axis=0)
    weights = xp.take(factors, labels) * sample.at_given_weights(1.0 if sample.weights is None else sample.weights)
    missed = own.weights == 0
    means = xp.concat([means, true.means[missed]])
    weights = xp.concat([weights, true.weights[missed]])
    scatter = float(xp.sum(true.scatters - factors * own.scatters))
    return Summary(means[weights > 0], weights[weights > 0], scatter)


def _sparse_cells(rows: Dataset, points: Array) -> Summary:
    """Means of sparse rows hold no more values than those do."""
    X, weights, _ = as_they_are(rows)
    cells = EUCLIDEAN.index(Points(points)).k_nearest(1, Points(X))[1][:, 0]
    cells = np.unique_inverse(cells).inverse_indices
    totals = np.bincount(cells, weights)
    shares = csr_array((weights / totals[cells], (cells, np.arange(len(cells)))))
    centred = SparseOffsets(X, median_row(X)).stored  # or a large offset would cancel the scatter
    scatter = weights @ (centred * centred).sum(axis=1) - totals @ ((shares @ centred) ** 2).sum(axis=1)
    return Summary(as_sparse_matrix(shares @ X), totals, max(float(scatter), 0.0))


def _cell_moments(block: Block, points: PreparedCenters, binning: Binning) -> Moments:
    return label_moments(block.X, block.weights, points.nearest(block.X), points.count, binning)
