"""What streamed and Dask data share: blocks are loaded for each pass, after one pass that checks them all."""

from collections.abc import Callable
from copy import copy
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.in_memory import Rows
from gpuclust._data.long_integers import LONG, rounding_residuals
from gpuclust._data.validation import as_matrix, as_weights, check_values
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.shared.exact import Binning, binning_for
from gpuclust._ops.shared.rounding import median_row
from gpuclust._runtime.arrays import Array, device_of, namespace, to_host

Embed = Callable[[Block], Block]
"""From a block of rows to one of the points that are clustered. A row that has no point gets a weight of 0."""


class Loader(NamedTuple):
    """Makes a block of a stored chunk. Until the chunks have been checked, it leaves weights as they are stored."""

    embed: Embed | None = None
    weight_unit: float | None = None
    has_long_values: bool = False
    is_weighted: bool = False
    add_state: Callable[[Block, int], Block] | None = None

    def __call__(self, chunk: Array, weights: Any, start: int) -> Block:
        X = safe_from_flushing(as_matrix(chunk))
        if weights is not None and self.weight_unit is not None:
            weights = as_weights(weights, X, start) / self.weight_unit
        block = Block(X, weights, start)
        if self.embed is not None:
            block = self.embed(block)
        elif self.has_long_values:
            block.residuals = rounding_residuals(chunk, X)
        if self.is_weighted and block.weights is None:  # another block has a row that the embedding leaves out
            block.weights = namespace(X).ones(block.n_rows, dtype=namespace(X).float64, device=device_of(X))
        return block if self.add_state is None else self.add_state(block, 0)


class OutOfCoreDataset(Dataset):
    loader = Loader()

    def check_blocks(self, embed: Embed | None) -> Self:
        reports = self.fold(_check_block, list.__add__, embed)
        for report in reports:
            if isinstance(report, ValueError):
                raise report
        largest_values, magnitudes, weight_totals, origins = zip(*reports, strict=True)
        self.largest_value = max(largest_values)
        self._set_weight_totals(list(weight_totals))
        self._magnitudes = reduce(or_, magnitudes)
        self._origins = [origin for origin in origins if origin is not None]
        self.loader = Loader(embed, self._weight_unit, self.largest_value > LONG, self.is_weighted)
        return self

    def with_state(self, add_state: Callable[[Block, int], Block]) -> Self:
        rows = copy(self)
        rows.loader = self.loader._replace(add_state=add_state)
        return rows

    def in_memory(self, otherwise: Callable[[], Rows]) -> Rows:
        return otherwise()

    @property
    def binning(self) -> Binning:
        item_size = 8 if self.loader.embed else self.float_dtype.itemsize
        return binning_for(self.n_rows, self._magnitudes, item_size, self._weight_magnitudes)

    @property
    def origin(self) -> Array:
        return self.on_device(median_row(np.array(self._origins)))


def _check_block(block: Block, embed: Embed | None) -> list[Any]:
    """A problem is returned, not raised, so that the first one is reported in whatever order blocks run."""
    try:
        magnitudes = check_values(block.X, first_row=block.start)
        block = Loader(embed, 1.0)(block.X, block.weights, block.start)
    except ValueError as problem:
        return [problem]
    totals = block.weight_totals()
    of_points = magnitudes if embed is None else magnitudes_of(block.X)
    return [(magnitudes.largest, of_points, totals, to_host(block.origin()) if totals.n_present else None)]
