"""Launchers for kernels/sums.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, MOST_WARP_ROWS, THREADS, WARP
from gpuclust._ops.cuda.runtime import blocks_for, bound, empty, launch, zeros
from gpuclust._ops.shared.exact import Binning, Totals
from gpuclust._ops.sums import binning_of
from gpuclust._runtime.arrays import Array, to_host

MOST_SHARED_SUMS = 4096  # that a block gathers in shared memory; more would leave room for too few blocks
WARPS = THREADS // WARP


class LabelSums:
    def __init__(self, X: Array, weights: Array | None, n_labels: int, binning: Binning) -> None:
        n, d = X.shape
        self.table = zeros((n_labels, binning.table_width(d)), np.float64)
        self.rows = X, np.uint32(n), np.int32(d), weights
        self.earlier = empty(n, np.int32)
        warp_rows = min(MOST_WARP_ROWS, max(blocks_for(WARP, d), n // (FULL_GRID * WARPS)))
        self.blocks = min(blocks_for(n, WARPS * warp_rows), FULL_GRID)
        n_copies = shared_copies(self.table.size, MOST_SHARED_SUMS)
        self.shared_bytes = n_copies * self.table.nbytes
        self.layout = np.int32(warp_rows), np.int32(n_labels), *binning_arguments(binning), np.int32(n_copies)
        self.labels = None

    def update(self, labels: Array) -> Array:
        if labels is self.labels:  # a search writes to the same array each time
            self.repeat()
        else:
            self._bound_to(labels, has_earlier=self.labels is not None)()
            self.labels = labels
            self.repeat: Callable[[], None] = self._bound_to(labels, has_earlier=True)
        return self.table

    def _bound_to(self, labels: Array, has_earlier: bool) -> Callable[[], None]:
        arguments = *self.rows, labels, self.earlier, np.int32(has_earlier), *self.layout, self.table
        return bound("sums.move_rows", self.blocks, *arguments, shared_bytes=self.shared_bytes)


def shared_copies(table_size: int, most_sums: int) -> int:
    """Return how many copies of a table a block keeps in shared memory: a power of two, or 0 if not even one fits."""
    return min(WARP, 1 << (most_sums // table_size).bit_length() >> 1)


def binning_arguments(binning: Binning) -> tuple[Any, ...]:
    """Return the binning as exact.cuh's BINNING_PARAMETERS."""
    values, weights = ((bins.first_splitter, bins.ratio, np.int32(bins.n_bins)) for bins in binning[:2])
    return *values, *weights, binning.weight_scale


def cluster_means(table: Array, binning: Binning, centers: Array) -> tuple[Array, Array]:
    k, d = centers.shape
    results = empty((k, d), np.float64), empty((2, k), np.float64)
    shape = np.int32(k), np.int32(d)
    launch("sums.cluster_means", blocks_for(k, WARPS), centers, *shape, table, *binning_arguments(binning), *results)
    return results


def totals_by_label(values: Array, labels: Array, n_labels: int) -> Totals:
    n, binning = values.shape[0], binning_of(values[:, None], None)
    table = zeros((n_labels, binning.table_width(1)), np.float64)
    n_copies = shared_copies(table.size, MOST_SHARED_SUMS)
    arguments = values, n, labels, np.int32(n_labels), *binning_arguments(binning), np.int32(n_copies), table
    launch("sums.add_values", min(blocks_for(n), FULL_GRID), *arguments, shared_bytes=n_copies * table.nbytes)
    return Totals(to_host(table)[:, :-1].T)
