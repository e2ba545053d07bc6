"""Launchers for kernels/nearest_narrow.cu and kernels/nearest_grid.cu: a few hundred centres in a few features."""

import numpy as np

from gpuclust._ops.cuda.constants import (
    FULL_GRID,
    GRID_BLOCKS_AT_ONCE,
    GRID_FEATURES,
    NARROW_CENTERS,
    NARROW_FEATURES,
    NARROW_HELD,
    THREADS,
)
from gpuclust._ops.cuda.frames import CardFrame
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, multiprocessors, rows_per_block, zeros
from gpuclust._ops.cuda.sums import binning_arguments, shared_copies
from gpuclust._ops.exact import Binning, Bins
from gpuclust._ops.rounding import Frame
from gpuclust._runtime.arrays import Array, HostArray, placed_like

LEAST_GRID_ROWS = 1 << 18  # with fewer, listing the cells costs more than it saves
GRID_SIDES = {1: 4096, 2: 128, 3: 32}  # cells along each feature; more prune better, but fall out of the cache
GRID_MARGIN = 0.35  # of a sample's range, on each side; more leaves fewer rows outside, and makes cells coarser
GRID_SHARED_SUMS = 2600  # that a block gathers in shared memory
GRID_SHARED_CENTERS = 512  # counting copies
CENTER_BYTES = 4 * (GRID_FEATURES + 1)
NO_BINNING = Binning(Bins(0.0, 0.0, 0), Bins(0.0, 0.0, 0), 0.0)


def is_narrow(X: Array, k: int) -> bool:
    return X.shape[1] < NARROW_FEATURES and k <= NARROW_CENTERS


def suits_grid(X: Array, k: int) -> bool:
    return X.shape[1] <= GRID_FEATURES and 2 <= k <= NARROW_CENTERS and X.shape[0] >= LEAST_GRID_ROWS


class AllPairsSearch:
    def __init__(self, X: Array, frame: CardFrame) -> None:
        n, most_held = X.shape[0], THREADS * NARROW_HELD
        block_rows = rows_per_block(n) if n < most_held * FULL_GRID else 2 * most_held
        self.blocks = blocks_for(n, block_rows)
        self.rows = X, n, block_rows, np.int32(X.shape[1]), *frame.arguments
        self.labels = empty(n, np.int32)

    def nearest(self, centers: Array) -> Array:
        k = np.int32(centers.shape[0])
        launch("nearest_narrow.nearest_narrow", self.blocks, *self.rows, centers, k, self.labels)
        return self.labels


class GridSearch:
    """An `Assignment` that reads the rows once for both the labels and the sums. With no binning, it keeps no sums."""

    def __init__(
        self,
        X: Array,
        k: int,
        frame: CardFrame,
        sample: HostArray,
        weights: Array | None = None,
        binning: Binning | None = None,
    ) -> None:
        """The grid is laid over `sample`, which holds a few typical points."""
        n, d = X.shape
        self.X = X
        self.frame = np.int32(d), *frame.arguments
        side = GRID_SIDES[d]
        self.grid = *placed_like(_grid_over(sample, frame.on_host, side), X), np.int32(side)
        self.cells = empty(side**d, np.uint32)
        self.labels = empty(n, np.int32)
        self.has_labels = False

        self.table = None if binning is None else zeros((k, binning.table_width(d)), np.float64)
        n_copies = 0 if self.table is None else shared_copies(self.table.size, GRID_SHARED_SUMS)
        self.summing = weights, *binning_arguments(binning or NO_BINNING), np.int32(n_copies), self.table
        self.n_center_copies = min(8, shared_copies(k, GRID_SHARED_CENTERS))
        table_bytes = 0 if self.table is None else n_copies * self.table.nbytes
        self.shared_bytes = self.n_center_copies * k * CENTER_BYTES + table_bytes
        self.blocks = min(blocks_for(n, 4 * THREADS), GRID_BLOCKS_AT_ONCE * multiprocessors(X))

    def nearest(self, centers: Array) -> Array:
        X, n_cells = self.X, self.cells.shape[0]
        search = *self.frame, centers, np.int32(centers.shape[0]), *self.grid
        launch("nearest_grid.list_cells", blocks_for(n_cells), X, *search, np.int32(n_cells), self.cells)
        labelling = self.cells, np.int32(self.n_center_copies), self.labels, np.int32(self.has_labels)
        arguments = X, X.shape[0], *search, *labelling, *self.summing
        launch("nearest_grid.nearest_in_grid", self.blocks, *arguments, shared_bytes=self.shared_bytes)
        self.has_labels = self.table is not None
        return self.labels

    def sums(self) -> Array:
        return self.table


def _grid_over(sample: HostArray, frame: Frame, side: int) -> HostArray:
    """Return a row of the cells in a unit of the frame, and a row of the offsets that nearest_grid.cu describes.

    The grid covers the sample without its most extreme values, and a margin. A poor grid costs only time.
    """
    ordered = np.sort((sample.astype(np.float64) - frame.origin) * frame.scale, axis=0).clip(-(2.0**40), 2.0**40)
    n_extremes = len(ordered) // 32
    low, high = ordered[n_extremes], ordered[-1 - n_extremes]
    cells_per_unit = side / np.maximum((1 + 2 * GRID_MARGIN) * (high - low), 2.0**-10)
    offsets = np.round(side / 2 - cells_per_unit * (low + high) / 2).clip(-(2**20), 2**20)
    return np.array([cells_per_unit, offsets], np.float32)
