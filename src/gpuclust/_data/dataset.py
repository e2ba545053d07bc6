"""The data as k-means, mixtures and PCA see it: blocks of rows, each of which gives a small partial result."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add, or_
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from gpuclust._data.blanks import marked_blank
from gpuclust._data.containers import column_name
from gpuclust._data.long_integers import LEAST_STEPS, blurred_columns
from gpuclust._index.points import LongPoints
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.shared.exact import Binning, Magnitudes, Totals
from gpuclust._ops.shared.rounding import median_row, sample_of
from gpuclust._runtime.arrays import (
    Array,
    as_float64,
    current_device,
    joined,
    map_arrays,
    namespace,
    placed_like,
    row_numbers,
    to_host,
)
from gpuclust._runtime.sparse import Columns, dense

Partial = TypeVar("Partial")

SMALLEST_SCALE = 1e-140  # below this, squares vanish in float64


class WeightTotals(NamedTuple):
    """The range and the exact sum of a block's weights, and how many of them are positive."""

    magnitudes: Magnitudes | None  # None if every row weighs 1
    total: Totals
    n_present: int


@dataclass
class Block:
    """Some validated rows on one device, with their weights. It is the unit of work in a pass over a `Dataset`."""

    X: Array
    weights: Array | None
    start: int  # the number of its first row in the dataset
    residuals: Array = None  # what rounding long integers to float64 took from X, if anything
    is_blank: Array = None  # by row, whether it had missing values, if any had; see `blanks.py`

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @property
    def exact_values(self) -> Array | LongPoints:
        """The rows as `PreparedCenters` takes them: X, together with its residuals if there are any."""
        return self.X if self.residuals is None else LongPoints(self.X, self.residuals)

    def part(self, rows: slice) -> "Block":
        """Return a slice of the rows as a block, which still knows their numbers in the dataset."""
        return self._with_each(lambda x: x[rows, ...], self.X[rows, :], self.start + rows.start)

    def take(self, rows: Array) -> "Block":
        """Return a copy of the rows at these indices, as a block whose `start` is 0."""
        xp = namespace(self.X)
        return self._with_each(lambda x: xp.take(x, rows, axis=0), xp.take(self.X, rows, axis=0), 0)

    def _with_each(self, choose: Callable[[Array], Array], X: Array, start: int) -> "Block":
        """Return a block of the rows X, whose weights, residuals and blank mask are `choose` applied to these ones."""
        weights, residuals, is_blank = (
            x if x is None else choose(x) for x in (self.weights, self.residuals, self.is_blank)
        )
        return Block(X, weights, start, residuals, is_blank)

    def values_at(self, rows: Array) -> Array:
        """Return the values of a few rows, as a dense matrix."""
        return dense(namespace(self.X).take(self.X, rows, axis=0))

    def weights_at(self, rows: Array) -> Array:
        """Return the weights of some rows, as ones if there are no weights."""
        xp = namespace(rows)
        return xp.ones_like(rows, dtype=xp.float64) if self.weights is None else xp.take(self.weights, rows)

    def marked(self, values: Array) -> Array:
        """Return per-row results with -1 (for integers) or NaN in place of those of the blank rows."""
        return marked_blank(values, self.is_blank)

    def weight_totals(self) -> WeightTotals:
        if self.weights is None:
            return WeightTotals(None, Totals(np.array([[float(self.n_rows)]])), self.n_rows)
        magnitudes = magnitudes_of(self.weights)
        total = Totals.of_columns(self.weights[:, None], magnitudes)
        return WeightTotals(magnitudes, total, int(namespace(self.weights).count_nonzero(self.weights)))

    def weighted_sum(self, values: Array) -> float:
        return float(namespace(values).sum(values if self.weights is None else values * self.weights))

    def where_present(self, values: Array, otherwise: float) -> Array:
        """Return per-row values with `otherwise` in place of those of the rows of weight 0."""
        return values if self.weights is None else namespace(values).where(self.weights > 0, values, otherwise)

    def origin(self) -> Array:
        """Return a float64 point in the midst of the present rows: each column's median in a sample of them.

        It is made of the rows' own values, so sums of differences from it lose no accuracy to a large offset.
        """
        xp = namespace(self.X)
        indices = row_numbers(self.X) if self.weights is None else xp.nonzero(self.weights)[0]
        return as_float64(median_row(xp.take(self.X, sample_of(indices), axis=0)))


class Dataset(ABC):
    """Validated rows and their weights, which may be in memory, streamed from the host, or on Dask.

    Algorithms read them a `Block` at a time, through `fold` and `per_row`. Inside `with dataset:`, their device is the
    current one.

    Weights are held divided by a power of two, so that no sum over them leaves float64's range. `at_given_weights`
    undoes that.
    """

    source: Any  # what the user passed
    device_array: Array  # any array on the device where partial results and centres lie
    n_rows: int
    n_features: int  # the columns that work runs on; `columns` says which of the user's those are
    has_long_integers = False  # whether X holds integers past 2**53 that float64 has rounded
    float_dtype: np.dtype  # of per-row results
    largest_value: float  # the largest magnitude in X
    n_present: int  # how many rows have a positive weight
    total_weight: float  # of the held weights
    _weight_unit: float  # the power of two by which the user's weights were divided
    _weight_magnitudes: Magnitudes | None  # of the held weights, or None if every row weighs 1
    is_in_memory = False  # if so, many passes are cheap
    queues_work = False  # whether a pass returns before its device has finished it

    def __enter__(self) -> Self:
        self._device = current_device(self.device_array)
        self._device.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._device.__exit__(*error)

    @property
    def xp(self) -> Any:
        return namespace(self.device_array)

    @property
    def is_weighted(self) -> bool:
        return self._weight_magnitudes is not None

    @cached_property
    def columns(self) -> Columns:
        """The user's columns that these rows hold."""
        return Columns(self.n_features)

    @property
    def values_per_row(self) -> int:
        """How many values a row stores, on average."""
        return self.n_features

    def on_used_columns(self, *others: Array | Columns) -> Self:
        """Return the same rows, without the columns in which neither they nor the other matrices hold anything.

        Only sparse rows leave any out. `columns` then narrows other matrices to match, and widens the results.
        """
        return self

    @abstractmethod
    def fold(
        self, work: Callable[..., Partial], combine: Callable[[Partial, Partial], Partial], *shared: Any
    ) -> Partial:
        """Return the results of `work(block, *shared)` for every block, reduced by `combine` in row order.

        On Dask, the arrays in `shared` move to each block's device, and those in the results to the host, also from
        inside tuples.
        """

    @abstractmethod
    def per_row(self, work: Callable[..., Array], *shared: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        """Return `work(block, *shared)` for every block, joined into one array of the kind that the user passed.

        It has shape `(n_rows, *columns)` and the NumPy `dtype`. Blank rows get -1 or NaN.
        """

    @abstractmethod
    def require_result(self, columns: tuple[int, ...], dtype: Any) -> None:
        """Raise a MemoryError now if a later `per_row` with these columns and this dtype would not fit."""

    @abstractmethod
    def with_state(self, add_state: Callable[[Block, int], Block]) -> Self:
        """Return the same rows, with each block replaced by `add_state(block, cache_bytes_per_row)`.

        Blocks in memory keep their state from one pass to the next. Others start afresh, with no cache.
        """

    @property
    @abstractmethod
    def origin(self) -> Array:
        """A float64 point in the midst of the present rows, from which sums lose no accuracy to a large offset."""

    @property
    @abstractmethod
    def binning(self) -> Binning:
        """The bins for exact sums of the weighted rows. They don't depend on how the rows are cut into blocks."""

    def present_rows(self) -> Block:
        """Return all the rows of positive weight, loaded as one block."""
        parts = map_arrays(self.on_device, self.fold(_present_part, tuple.__add__))
        block = Block(joined([part.X for part in parts]), None, 0)
        if any(part.weights is not None for part in parts):
            block.weights = joined(
                [self.on_device(np.ones(part.X.shape[0])) if part.weights is None else part.weights for part in parts]
            )
        if any(part.residuals is not None for part in parts):
            block.residuals = joined(
                [self.xp.zeros_like(part.X) if part.residuals is None else part.residuals for part in parts]
            )
        return block

    def on_device(self, x: Array) -> Array:
        """Return x in the library and on the device where this dataset's partial results lie."""
        return placed_like(x, self.device_array)

    def result(self, x: Array) -> Array:
        """Return x in the kind of array that the user passed, or as NumPy if the rows are not held in memory."""
        return to_host(x)

    def lasting(self, labels: Array, n_labels: int) -> Array:
        """Return labels from `per_row` in a form that outlives whatever holds the rows, so that a model can keep it."""
        return labels

    def at_given_weights(self, weighted: Any) -> Any:
        """Return held weights, or a sum that is weighted by them, at the scale of the user's own weights."""
        return weighted * self._weight_unit

    def fittable(self) -> Self:
        """Return the dataset itself, or raise a ValueError if its values are all too tiny or its weights all 0."""
        if 0 < self.largest_value < SMALLEST_SCALE:
            raise ValueError(f"X has no value beyond ±{SMALLEST_SCALE:g}, so its squares vanish. Rescale it.")
        if self.n_present == 0:
            raise ValueError(
                "sample_weight is zero for every row, as it is for a zero vector under cosine. At least one weight "
                "must be positive."
            )
        return self

    def check_resolved(self, mean_square: float, least_steps: float = LEAST_STEPS) -> None:
        """Raise a ValueError if rounding long integers to float64 has blurred clusters of this mean squared radius.

        It has if, in a column that was rounded, both that radius and a gap between two values are under `least_steps`
        times float64's spacing.
        """
        spread = math.sqrt(mean_square)
        if not self.has_long_integers or spread >= least_steps * math.ulp(self.largest_value):
            return
        if columns := self.fold(_blurred_columns, list.__add__, spread, least_steps):
            raise ValueError(
                f"Column {column_name(self.source, columns[0])} of X holds integers past 2**53, which float64 rounds "
                "too coarsely to tell clusters this tight apart. Subtract a nearby integer from it first, such as its "
                "minimum."
            )

    def _set_weight_totals(self, by_block: list[WeightTotals]) -> None:
        """Choose the unit in which weights are held, and note their totals in that unit."""
        magnitudes = reduce(or_, (block.magnitudes or Magnitudes(1.0, 1.0) for block in by_block))
        _, exponent = math.frexp(magnitudes.largest)
        unit = self._weight_unit = math.ldexp(0.5, exponent)  # the largest held weight then lies in [1, 2)
        held = Magnitudes(max(magnitudes.smallest / unit, math.ulp(0)), magnitudes.largest / unit)
        self._weight_magnitudes = held if any(block.magnitudes for block in by_block) else None
        self.total_weight = reduce(add, (block.total for block in by_block)).overall() / unit
        self.n_present = sum(block.n_present for block in by_block)


def held_weights(weights: Array | None, unit: float, held: Magnitudes | None) -> Array | None:
    """Return the user's weights in this unit. `held` is their range in it. No positive weight underflows to 0."""
    if weights is None:
        return None
    scaled = weights / unit
    if held is None or held.smallest > math.ulp(0):
        return scaled
    return namespace(weights).where((scaled == 0) & (weights > 0), math.ulp(0), scaled)


def _blurred_columns(block: Block, spread: float, least_steps: float) -> list[int]:
    return [] if block.residuals is None else blurred_columns(block.X, block.residuals, spread, least_steps)


class _PresentPart(NamedTuple):
    """A block's rows of positive weight. It is a tuple so that `fold` can move its arrays between devices."""

    X: Array
    weights: Array | None
    residuals: Array


def _present_part(block: Block) -> tuple[_PresentPart]:
    """Return a block's rows of positive weight, in a tuple of one, so that adding the results lists them all."""
    if block.weights is None:
        return (_PresentPart(block.X, None, block.residuals),)
    is_present = block.weights > 0
    residuals = None if block.residuals is None else block.residuals[is_present]
    return (_PresentPart(block.X[is_present], block.weights[is_present], residuals),)
