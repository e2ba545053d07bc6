"""Launchers for kernels/nearest_narrow.cu and kernels/nearest_grid.cu: a few hundred centres in a few features."""

import numpy as np

from gpuclust._ops.cuda.constants import (
    FULL_GRID,
    GRID_FEATURES,
    GRID_HELD,
    GRID_THREADS,
    NARROW_CENTERS,
    NARROW_FEATURES,
    NARROW_HELD,
    THREADS,
)
from gpuclust._ops.cuda.frames import CardFrame
from gpuclust._ops.cuda.runtime import (
    blocks_for,
    empty,
    launch,
    most_shared_bytes,
    multiprocessors,
    rows_per_block,
    zeros,
)
from gpuclust._ops.cuda.sums import binning_arguments, shared_copies
from gpuclust._ops.shared.exact import Binning, Bins
from gpuclust._ops.shared.rounding import Frame
from gpuclust._runtime.arrays import Array, HostArray, placed_like, to_host

LEAST_GRID_ROWS = 1 << 18  # with fewer, listing the cells costs more than it saves
LEAST_GRID_CENTERS = 4  # that a cell lists
MOST_CELLS = {1: 1 << 12, 2: 1 << 14, 3: 30**3}  # by the number of features; more leave too little cache
GRID_SAMPLE = 1024  # rows over which the grid is laid
GRID_MARGIN = 0.05  # of their range, on each side; more leaves fewer rows outside, and makes cells coarser
GRID_SHARED_SUMS = 2600  # that a block gathers in shared memory, counting copies
GRID_SHARED_CENTERS = 1024  # likewise
CENTER_BYTES = 4 * (GRID_FEATURES + 1)
FIXED_SHARED_BYTES = 12 * GRID_THREADS * (GRID_HELD + 1) + 4 * NARROW_CENTERS  # the kernel's queues and slacks
LEAST_SHARED_BYTES = 96 << 10  # a card with less has no room for a grid beside all that
NO_BINNING = Binning(Bins(0.0, 0.0, 0), Bins(0.0, 0.0, 0), 0.0)


def is_narrow(X: Array, k: int) -> bool:
    return X.shape[1] < NARROW_FEATURES and k <= NARROW_CENTERS


def suits_grid(X: Array, k: int) -> bool:
    n, d = X.shape
    is_worth_it = d <= GRID_FEATURES and LEAST_GRID_CENTERS <= k <= NARROW_CENTERS and n >= LEAST_GRID_ROWS
    return is_worth_it and most_shared_bytes(X) >= LEAST_SHARED_BYTES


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
        self, X: Array, k: int, frame: CardFrame, weights: Array | None = None, binning: Binning | None = None
    ) -> None:
        n, d = X.shape
        self.X = X
        self.frame = np.int32(d), *frame.arguments
        self.labels = empty(n, np.int32)
        self.has_labels = False
        self.blocks = min(blocks_for(n, GRID_HELD * GRID_THREADS), multiprocessors(X))

        self.table = None if binning is None else zeros((k, binning.table_width(d)), np.float64)
        n_copies = 0 if self.table is None else shared_copies(self.table.size, GRID_SHARED_SUMS)
        self.summing = weights, *binning_arguments(binning or NO_BINNING), np.int32(n_copies), self.table
        self.n_center_copies = min(8, shared_copies(k, GRID_SHARED_CENTERS))  # eight lanes read at once
        table_bytes = 0 if self.table is None else n_copies * self.table.nbytes
        other_bytes = self.n_center_copies * k * CENTER_BYTES + table_bytes

        room = (most_shared_bytes(X) - FIXED_SHARED_BYTES - other_bytes) // 4
        side = int((min(room, MOST_CELLS[d]) + 0.5) ** (1 / d))
        self.cells = empty(side**d, np.uint32)
        self.shared_bytes = other_bytes + self.cells.nbytes
        grid = _grid_over(to_host(X[:: blocks_for(n, GRID_SAMPLE)]), frame.on_host, side - 1)
        self.grid = *placed_like(grid, X), np.int32(side), np.int32(side**d), self.cells

    def nearest(self, centers: Array) -> Array:
        X, search = self.X, (*self.frame, centers, np.int32(centers.shape[0]), *self.grid)
        launch("nearest_grid.list_cells", blocks_for(self.cells.shape[0]), X, *search)
        labelling = np.int32(self.n_center_copies), self.labels, np.int32(self.has_labels)
        arguments = X, X.shape[0], *search, *labelling, *self.summing
        launch(
            "nearest_grid.nearest_in_grid",
            self.blocks,
            *arguments,
            threads=GRID_THREADS,
            shared_bytes=self.shared_bytes,
        )
        self.has_labels = self.table is not None
        return self.labels

    def sums(self) -> Array:
        return self.table


def _grid_over(sample: HostArray, frame: Frame, n_cells: int) -> HostArray:
    """Lay this many cells along each feature. Return a row each of nearest_grid.cu's cells per unit, and its offsets.

    The grid covers the sample but for its most extreme values. A poor grid costs only time.
    """
    with np.errstate(all="ignore"):  # the rows may not have been validated yet
        scaled = np.nan_to_num((sample.astype(np.float64) - frame.origin) * frame.scale).clip(-(2.0**40), 2.0**40)
    low, inner_low, inner_high, high = np.sort(scaled, axis=0)[[len(scaled) * i // 400 for i in (1, 20, 379, 398)]]
    # Outliers may be too many for the outer quantiles to leave out.
    low, high = np.maximum(low, 2 * inner_low - inner_high), np.minimum(high, 2 * inner_high - inner_low)
    cells_per_unit = n_cells / np.maximum((1 + 2 * GRID_MARGIN) * (high - low), 2.0**-10)
    offsets = np.round((n_cells - 1) / 2 - cells_per_unit * (low + high) / 2).clip(-(2**20), 2**20)
    return np.array([cells_per_unit, offsets], np.float32)
