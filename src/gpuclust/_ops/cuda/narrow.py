"""The nearest of a few hundred centres, for rows of a few features.

`AllPairsSearch` launches kernels/nearest_narrow.cu, and `GridSearch` launches kernels/nearest_grid.cu.
"""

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

LEAST_GRID_ROWS = 1 << 18  # with fewer rows, listing each cell's centres costs more than it saves
LEAST_GRID_CENTERS = 4  # a cell's list names this many different centres
MOST_CELLS = {1: 1 << 12, 2: 1 << 14, 3: 30**3}  # by the number of features; more leave too little cache
GRID_SAMPLE = 1024  # rows that are copied to the host to place the grid
GRID_MARGIN = 0.05  # of the sample's range, on each side; more leaves fewer rows outside, and makes cells coarser

# A block keeps several copies of the sums and of the centres in shared memory. More copies make threads collide less,
# and leave less room for cells.
GRID_SHARED_SUMS = 2600  # sums, counting every copy
GRID_SHARED_CENTERS = 1024  # centres, counting every copy
MOST_CENTER_COPIES = 8  # only eight lanes read centres at once

CENTER_BYTES = 4 * (GRID_FEATURES + 1)  # a float for each feature, and one for the squared norm
CELL_BYTES = 4  # a byte for each centre that the cell lists
FIXED_SHARED_BYTES = 12 * GRID_THREADS * (GRID_HELD + 1) + 4 * NARROW_CENTERS  # the kernel's queues and slacks
LEAST_SHARED_BYTES = 96 << 10  # a card with less has no room for cells beside the queues, centres and sums
NO_BINNING = Binning(Bins(0.0, 0.0, 0), Bins(0.0, 0.0, 0), 0.0)  # fills the kernel's arguments when it keeps no sums


def is_narrow(X: Array, k: int) -> bool:
    """Return whether a thread can hold a whole row of X, and a block all k centres, as `AllPairsSearch` needs."""
    return X.shape[1] < NARROW_FEATURES and k <= NARROW_CENTERS


def suits_grid(X: Array, k: int) -> bool:
    """Return whether a `GridSearch` would pay for these rows and k centres, and would fit their card."""
    n, d = X.shape
    is_worth_it = d <= GRID_FEATURES and LEAST_GRID_CENTERS <= k <= NARROW_CENTERS and n >= LEAST_GRID_ROWS
    return is_worth_it and most_shared_bytes(X) >= LEAST_SHARED_BYTES


class AllPairsSearch:
    """Finds each row's nearest centre by comparing it with every centre, in one launch."""

    def __init__(self, X: Array, frame: CardFrame) -> None:
        n, d = X.shape
        rows_at_once = THREADS * NARROW_HELD  # in a block
        block_rows = rows_per_block(n) if n < rows_at_once * FULL_GRID else 2 * rows_at_once
        self.blocks = blocks_for(n, block_rows)
        self.row_arguments = X, n, block_rows, np.int32(d), *frame.arguments
        self.labels = empty(n, np.int32)

    def nearest(self, centers: Array) -> Array:
        """Return each row's nearest centre, in an array that the next call overwrites."""
        k = np.int32(centers.shape[0])
        launch("nearest_narrow.nearest_narrow", self.blocks, *self.row_arguments, centers, k, self.labels)
        return self.labels


class GridSearch:
    """An `Assignment` that compares a row only with the centres that can be nearest in its cell of a grid.

    One pass over the rows finds the labels and updates the sums by label. With no binning, it keeps no sums.
    """

    def __init__(
        self, X: Array, k: int, frame: CardFrame, weights: Array | None = None, binning: Binning | None = None
    ) -> None:
        n, d = X.shape
        self.X = X
        self.frame_arguments = np.int32(d), *frame.arguments
        self.labels = empty(n, np.int32)
        self.has_labels = False  # whether the table holds the sums under `labels`, so that only moved rows change it
        self.blocks = min(blocks_for(n, GRID_HELD * GRID_THREADS), multiprocessors(X))

        self.table = None
        n_table_copies = table_bytes = 0
        if binning is not None:
            self.table = zeros((k, binning.table_width(d)), np.float64)
            n_table_copies = shared_copies(self.table.size, GRID_SHARED_SUMS)
            table_bytes = n_table_copies * self.table.nbytes
        self.sum_arguments = weights, *binning_arguments(binning or NO_BINNING), np.int32(n_table_copies), self.table

        self.n_center_copies = min(MOST_CENTER_COPIES, shared_copies(k, GRID_SHARED_CENTERS))
        copy_bytes = self.n_center_copies * k * CENTER_BYTES + table_bytes
        side = _cells_per_side(d, free_bytes=most_shared_bytes(X) - FIXED_SHARED_BYTES - copy_bytes)
        self.cells = empty(side**d, np.uint32)
        self.shared_bytes = copy_bytes + self.cells.nbytes

        sample = to_host(X[:: blocks_for(n, GRID_SAMPLE)])
        grid = _grid_over(sample, frame.on_host, side - 1)  # the last cell of a side stands for all that lies outside
        cells_per_unit, offsets = placed_like(grid, X)
        self.grid_arguments = cells_per_unit, offsets, np.int32(side), np.int32(side**d), self.cells

    def nearest(self, centers: Array) -> Array:
        X = self.X
        search = *self.frame_arguments, centers, np.int32(centers.shape[0]), *self.grid_arguments
        launch("nearest_grid.list_cells", blocks_for(self.cells.shape[0]), X, *search)
        labeling = np.int32(self.n_center_copies), self.labels, np.int32(self.has_labels)
        arguments = X, X.shape[0], *search, *labeling, *self.sum_arguments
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


def _cells_per_side(n_features: int, free_bytes: int) -> int:
    """Return the cells along each feature of the largest grid that fits both `free_bytes` and MOST_CELLS."""
    most_cells = min(free_bytes // CELL_BYTES, MOST_CELLS[n_features])
    return int((most_cells + 0.5) ** (1 / n_features))  # the half keeps an exact power from being rounded down


def _grid_over(sample: HostArray, frame: Frame, n_cells: int) -> HostArray:
    """Place a grid with `n_cells` cells along each feature over a sample of rows, leaving out its extreme values.

    The result has two rows, `cells_per_unit` and `offsets`. Along a feature, a value x in the frame lies in the cell
    `round(x * cells_per_unit + offset)`. A poor grid costs only time.
    """
    with np.errstate(all="ignore"):  # the rows may not have been validated yet
        in_frame = (sample.astype(np.float64) - frame.origin) * frame.scale
        in_frame = np.nan_to_num(in_frame).clip(-(2.0**40), 2.0**40)
    ranks = [len(in_frame) * i // 400 for i in (1, 20, 379, 398)]  # about 0.25%, 5%, 95% and 99.5%
    low, inner_low, inner_high, high = np.sort(in_frame, axis=0)[ranks]

    # Outliers may be too many for the outer quantiles to leave out, so go at most one inner range past the inner ones.
    low = np.maximum(low, 2 * inner_low - inner_high)
    high = np.minimum(high, 2 * inner_high - inner_low)
    cells_per_unit = n_cells / np.maximum((1 + 2 * GRID_MARGIN) * (high - low), 2.0**-10)
    offsets = np.round((n_cells - 1) / 2 - cells_per_unit * (low + high) / 2).clip(-(2**20), 2**20)
    return np.array([cells_per_unit, offsets], np.float32)
