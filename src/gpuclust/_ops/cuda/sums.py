"""Exact sums of rows by label, and the means that they give. Launches kernels/sums.cu."""

from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, MOST_WARP_ROWS, THREADS, WARP
from gpuclust._ops.cuda.runtime import Launch, blocks_for, bound, empty, launch, zeros
from gpuclust._ops.shared.exact import Binning, Totals
from gpuclust._ops.sums import binning_of
from gpuclust._runtime.arrays import Array, to_host

MOST_SHARED_SUMS = 4096  # sums that a block gathers in shared memory; more would leave room for too few blocks
WARPS = THREADS // WARP  # in a block


class LabelSums:
    """A table of exact sums by label. An update moves only the rows whose label has changed."""

    def __init__(self, X: Array, weights: Array | None, n_labels: int, binning: Binning) -> None:
        n, d = X.shape
        self.table = zeros((n_labels, binning.table_width(d)), np.float64)
        self.row_arguments = X, np.uint32(n), np.int32(d), weights
        self.earlier = empty(n, np.int32)  # a copy of the labels under which the table was last updated
        self.labels = None  # the array that the last update was given

        # A warp takes enough rows at once to give each lane a value, and more only if the card would still be full.
        warp_rows = min(MOST_WARP_ROWS, max(blocks_for(WARP, d), n // (FULL_GRID * WARPS)))
        self.blocks = min(blocks_for(n, WARPS * warp_rows), FULL_GRID)
        n_copies = shared_copies(self.table.size, MOST_SHARED_SUMS)
        self.shared_bytes = n_copies * self.table.nbytes
        self.layout = np.int32(warp_rows), np.int32(n_labels), *binning_arguments(binning), np.int32(n_copies)

    def update(self, labels: Array) -> Array:
        if labels is self.labels:  # a search writes to the same array each time, so its launch can be repeated
            self.repeat()
        else:
            move_rows = self._bound_to(labels, has_earlier=self.labels is not None)
            move_rows()
            self.labels = labels
            self.repeat: Launch = self._bound_to(labels, has_earlier=True)
        return self.table

    def _bound_to(self, labels: Array, has_earlier: bool) -> Launch:
        """Return the launch that updates the table from this array of labels. The first one adds every row."""
        arguments = *self.row_arguments, labels, self.earlier, np.int32(has_earlier), *self.layout, self.table
        return bound("sums.move_rows", self.blocks, *arguments, shared_bytes=self.shared_bytes)


def shared_copies(table_size: int, most_sums: int) -> int:
    """Return how many copies of a table a block keeps in shared memory, if they may have `most_sums` entries in all.

    The result is a power of two, at most one for each lane, or 0 if not even one copy fits.
    """
    n_fitting = most_sums // table_size
    power_of_two = (1 << n_fitting.bit_length()) >> 1  # rounded down
    return min(WARP, power_of_two)


def binning_arguments(binning: Binning) -> tuple[Any, ...]:
    """Return the arguments for exact.cuh's BINNING_PARAMETERS."""
    values, weights = binning.values, binning.weights
    return (
        values.first_splitter,
        values.ratio,
        np.int32(values.n_bins),
        weights.first_splitter,
        weights.ratio,
        np.int32(weights.n_bins),
        binning.weight_scale,
    )


def cluster_means(table: Array, binning: Binning, centers: Array) -> tuple[Array, Array]:
    """Return each label's mean from a table of sums, or its centre if it has no weight.

    The second result has two rows: each label's weight, and the squared distance from its centre to its mean.
    """
    k, d = centers.shape
    means = empty((k, d), np.float64)
    figures = empty((2, k), np.float64)
    sums = table, *binning_arguments(binning)
    launch("sums.cluster_means", blocks_for(k, WARPS), centers, np.int32(k), np.int32(d), *sums, means, figures)
    return means, figures


def totals_by_label(values: Array, labels: Array, n_labels: int) -> Totals:
    """Return the exact sum of each label's values, on the host."""
    n = values.shape[0]
    binning = binning_of(values[:, None], None)
    table = zeros((n_labels, binning.table_width(1)), np.float64)
    n_copies = shared_copies(table.size, MOST_SHARED_SUMS)
    arguments = values, n, labels, np.int32(n_labels), *binning_arguments(binning), np.int32(n_copies), table
    launch("sums.add_values", min(blocks_for(n), FULL_GRID), *arguments, shared_bytes=n_copies * table.nbytes)
    value_bins = to_host(table)[:, :-1]  # the last column is for the weights, which are not summed here
    return Totals(value_bins.T)
