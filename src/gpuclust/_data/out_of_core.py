"""What streamed and Dask data share: blocks are loaded for each pass, after one pass that checks them all."""

from collections.abc import Callable
from copy import copy
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust._data.blanks import checked_rows, with_blanks_filled
from gpuclust._data.dataset import Block, Dataset, WeightTotals
from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.long_integers import rounding_residuals
from gpuclust._data.validation import as_matrix, as_weights, unsound_rows
from gpuclust._index.long_integers import LONG
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.shared.exact import Binning, Magnitudes, binning_for
from gpuclust._ops.shared.rounding import median_row
from gpuclust._runtime.arrays import Array, HostArray, device_of, namespace, to_host

Embed = Callable[[Block], Block]
"""A function that turns a block of rows into a block of a metric's points. A row with no point gets a weight of 0."""


class Loader(NamedTuple):
    """A function that turns a stored chunk, its weights and its first row's number into a `Block`.

    Its fields say what checking all the chunks has found. Until then they have their defaults, and weights are left as
    they are stored.
    """

    embed: Embed | None = None
    weight_unit: float | None = None  # the power of two by which weights are divided
    has_long_values: bool = False  # whether any value is past 2**53, and so may be a rounded integer
    is_weighted: bool = False
    has_blanks: bool = False
    add_state: Callable[[Block, int], Block] | None = None

    def __call__(self, chunk: Array, weights: Any, start: int) -> Block:
        X = as_matrix(chunk)
        is_blank = unsound_rows(X) if self.has_blanks else None
        X = safe_from_flushing(with_blanks_filled(X, is_blank))
        if weights is not None and self.weight_unit is not None:
            weights = as_weights(weights, X, start) / self.weight_unit
        block = Block(X, weights, start)
        if self.embed is not None:
            block = self.embed(block)
        elif self.has_long_values:
            block.residuals = rounding_residuals(chunk, X)
        block.is_blank = is_blank
        if self.is_weighted and block.weights is None:  # another block has a row that the embedding leaves out
            block.weights = namespace(X).ones(block.n_rows, dtype=namespace(X).float64, device=device_of(X))
        return block if self.add_state is None else self.add_state(block, 0)


class OutOfCoreDataset(Dataset):
    """A dataset whose blocks are loaded anew for each pass. Call `check_blocks` before anything else."""

    loader = Loader()

    def check_blocks(self, embed: Embed | None) -> Self:
        """Validate every block, note the totals and ranges that later passes need, and return the dataset.

        From then on, blocks hold the points that `embed` makes of the rows.
        """
        reports = []
        for outcome in self.fold(_check_block, list.__add__, embed):
            if isinstance(outcome, ValueError):
                raise outcome
            reports.append(outcome)
        self.largest_value = max(report.largest_value for report in reports)
        self._set_weight_totals([report.weight_totals for report in reports])
        self._magnitudes = reduce(or_, (report.magnitudes for report in reports))
        self._origins = [report.origin for report in reports if report.origin is not None]
        has_long_values = embed is None and self.largest_value >= LONG
        has_blanks = any(report.has_blanks for report in reports)
        self.loader = Loader(embed, self._weight_unit, has_long_values, self.is_weighted, has_blanks)
        self.has_long_integers = has_long_values and self.fold(_has_residuals, max)
        return self

    def with_state(self, add_state: Callable[[Block, int], Block]) -> Self:
        rows = copy(self)
        rows.loader = self.loader._replace(add_state=add_state)
        return rows

    @property
    def binning(self) -> Binning:
        item_size = 8 if self.loader.embed else self.float_dtype.itemsize
        return binning_for(self.n_rows, self._magnitudes, item_size, self._weight_magnitudes)

    @property
    def origin(self) -> Array:
        return self.on_device(median_row(np.array(self._origins)))


class _Report(NamedTuple):
    """What checking one block has shown."""

    largest_value: float
    magnitudes: Magnitudes  # of its points
    weight_totals: WeightTotals
    origin: HostArray | None  # None if no row is present
    has_blanks: bool


def _check_block(block: Block, embed: Embed | None) -> list[_Report | ValueError]:
    """Check a block. A problem is returned, not raised, so that the first is reported in whatever order blocks run."""
    try:
        weights = None if block.weights is None else as_weights(block.weights, block.X, block.start)
        X, is_blank, magnitudes = checked_rows(block.X, weights, block.start, source=None)
        block = Loader(embed)(X, weights, block.start)
    except ValueError as problem:
        return [problem]
    totals = block.weight_totals()
    of_points = magnitudes if embed is None else magnitudes_of(block.X)
    origin = to_host(block.origin()) if totals.n_present else None
    return [_Report(magnitudes.largest, of_points, totals, origin, is_blank is not None)]


def _has_residuals(block: Block) -> bool:
    return block.residuals is not None
