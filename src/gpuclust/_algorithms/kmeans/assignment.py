"""The assignment step: passes over a dataset that find each row's nearest centre.

An *assigned* dataset is one that `assigned` has returned. Its blocks hold their own labels, so a pass brings back only
a small result from each block, such as its sums by cluster.
"""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._index.centers import PreparedCenters
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.nearest import AssignmentOnBestPath
from gpuclust._ops.shared.exact import Binning, Totals
from gpuclust._ops.sums import Moments, cluster_means, totals_by_label
from gpuclust._runtime.arrays import Array, joined, namespace, to_host
from gpuclust._runtime.sorting import largest_values


class FarRow(NamedTuple):
    """A row that lies far from its centre, and so is a good place for another centre."""

    distance: float  # squared, to its centre
    label: int
    weight: float
    values: list[float]


class AssignedBlock(Block):
    """A block that remembers its labels and sums, so that a pass is quicker when the centres have moved little."""

    def __init__(self, k: int, binning: Binning, block: Block, cache_bytes_per_row: int) -> None:
        super().__init__(block.X, block.weights, block.start, block.residuals, block.is_blank)
        self._assignment = AssignmentOnBestPath(block.X, block.weights, k, binning, cache_bytes_per_row)
        self._centers = None

    def labels(self, centers: Array) -> Array:
        """Return each row's nearest centre. A call with other centres may overwrite the array."""
        if centers is not self._centers:
            self._labels = self._assignment.nearest(centers)
            self._centers = centers
        return self._labels

    def exact_labels(self, centers: Array) -> Array:
        """Return each row's nearest centre as `predict` finds it.

        This differs from `labels` only for integers past 2**53, which Lloyd's loop reads as float64 rounds them.
        """
        if self.residuals is None:
            return self.labels(centers)
        return PreparedCenters(centers).nearest(self.exact_values)

    def sums(self, centers: Array) -> Array:
        """Return the table of sums of the rows nearest each centre. A call with other centres may overwrite it."""
        self.labels(centers)
        return self._assignment.sums()

    def errors(self, centers: Array) -> Totals:
        """Return each cluster's weighted sum of squared distances to its centre."""
        labels = self.labels(centers)
        return totals_by_label(squared_distance_to_own(self.X, centers, labels), self.weights, labels, centers.shape[0])

    def farthest(self, centers: Array, count: int) -> list[FarRow]:
        """Return up to `count` rows that lie farthest from their centres. Rows on a centre or of weight 0 never do."""
        labels = self.labels(centers)
        squared = self.where_present(squared_distance_to_own(self.X, centers, labels), 0.0)
        largest, rows = largest_values(squared, count)
        fields = largest, namespace(self.X).take(labels, rows), self.weights_at(rows), self.values_at(rows)
        far_rows = map(FarRow, *(to_host(field).tolist() for field in fields))
        return [far for far in far_rows if far.distance > 0]


def assigned(rows: Dataset, k: int) -> Dataset:
    """Return the same rows in blocks that remember which of k centres each row is nearest."""
    return rows.with_state(partial(AssignedBlock, k, rows.binning))


def cluster_errors(rows: Dataset, centers: Array) -> Totals:
    """Return each cluster's weighted sum of squared distances to its centre, for an assigned dataset."""
    return rows.fold(AssignedBlock.errors, add, centers)


def cluster_moments(rows: Dataset, centers: Array, errors: Totals) -> Moments:
    """Return each cluster's mean, weight and scatter for an assigned dataset, at the weights that the user gave.

    `errors` holds each cluster's weighted sum of squared distances to its centre.
    """
    means, figures = cluster_means(rows.fold(AssignedBlock.sums, add, centers), rows.binning, centers)
    weights, movements = to_host(figures)
    # The error about a centre is the scatter about the mean, plus the weight times their squared distance.
    scatters = np.maximum(errors.by_label() - weights * movements, 0)
    return Moments(means, *(rows.on_device(rows.at_given_weights(x)) for x in (weights, scatters)))


def farthest_rows(rows: Dataset, centers: Array, count: int) -> list[FarRow]:
    """Return up to `count` rows of an assigned dataset that lie farthest from their centres, farthest first."""
    far_rows = rows.fold(AssignedBlock.farthest, add, centers, count)
    return sorted(far_rows, key=lambda far: -far.distance)[:count]


def nearest_labels(rows: Dataset, centers: PreparedCenters) -> Array:
    """Return each row's nearest centre, in the user's kind of array. The dataset need not be assigned."""
    return rows.per_row(_block_labels, centers, dtype=np.int32)


def exact_labels(rows: Dataset, centers: Array) -> Array:
    """Return the labels of an assigned dataset that is in memory, on its own device."""
    return joined(rows.fold(lambda block: [block.exact_labels(centers)], add))


def lasting_labels(rows: Dataset, centers: Array) -> Array:
    """Return the labels of an assigned dataset, in a form that a model can keep once the rows are gone."""
    return rows.lasting(rows.per_row(AssignedBlock.exact_labels, centers, dtype=np.int32), centers.shape[0])


def errors_about(rows: Dataset, centers: PreparedCenters) -> Totals:
    """Return each cluster's weighted sum of squared distances to its centre. The dataset need not be assigned."""
    return rows.fold(_block_errors, add, centers)


def _block_errors(block: Block, centers: PreparedCenters) -> Totals:
    labels, squared = centers.nearest_and_squared(block.exact_values)
    return totals_by_label(squared, block.weights, labels, centers.count)


def _block_labels(block: Block, centers: PreparedCenters) -> Array:
    return centers.nearest(block.exact_values)
