"""The data as k-means and PCA see it: blocks of rows, each of which gives a small partial result."""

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
    namespace,
    placed_like,
    row_numbers,
    to_host,
)
from gpuclust._runtime.sparse import Columns, dense

Partial = TypeVar("Partial")

SMALLEST_SCALE = 1e-140  # below this, squares vanish in float64


class WeightTotals(NamedTuple):
    magnitudes: Magnitudes | None  # None if every row weighs 1
    total: Totals
    n_present: int


@dataclass
class Block:
    """Some checked rows, on one device."""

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
        """Return a run of the rows."""
        return self._with_each(lambda x: x[rows, ...], self.X[rows, :], self.start + rows.start)

    def take(self, rows: Array) -> "Block":
        """Return a copy of the rows at these places."""
        xp = namespace(self.X)
        return self._with_each(lambda x: xp.take(x, rows, axis=0), xp.take(self.X, rows, axis=0), 0)

    def _with_each(self, choose: Callable[[Array], Array], X: Array, start: int) -> "Block":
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
        """Return a result for each row, with -1 or NaN for each blank row."""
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
        """`values`, with `otherwise` for each row of weight 0."""
        return values if self.weights is None else namespace(values).where(self.weights > 0, values, otherwise)

    def origin(self) -> Array:
        """A float64 point among the present rows, made of their own values, from which sums lose no accuracy."""
        xp = namespace(self.X)
        indices = row_numbers(self.X) if self.weights is None else xp.nonzero(self.weights)[0]
        return as_float64(median_row(xp.take(self.X, sample_of(indices), axis=0)))


class Dataset(ABC):
    """Checked rows: in memory, streamed from the host, or on Dask. Inside `with`, their device is the current one.

    Weights are held divided by a power of two, so that no sum over them leaves float64's range.
    """

    source: Any  # what the user passed
    device_array: Array  # any array on the device where partial results and centres lie
    n_rows: int
    n_features: int  # that work runs on; `columns` says which of the user's those are
    has_long_integers = False  # that float64 has rounded
    float_dtype: np.dtype  # of per-row results
    largest_value: float
    n_present: int  # rows of positive weight
    total_weight: float
    _weight_unit: float
    _weight_magnitudes: Magnitudes | None  # of the held weights, or None if every row weighs 1
    is_in_memory = False  # so that many passes are cheap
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
        """`work(block, *shared)` for every block, combined in order. Arrays, also in tuples, move as needed."""

    @abstractmethod
    def per_row(self, work: Callable[..., Array], *shared: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        """`work(block, *shared)` for every block, as one array of the user's kind. `dtype` is NumPy's."""

    @abstractmethod
    def require_result(self, columns: tuple[int, ...], dtype: Any) -> None:
        """Refuse now if `per_row` would not have the memory."""

    @abstractmethod
    def with_state(self, add_state: Callable[[Block, int], Block]) -> Self:
        """The same rows, whose blocks are `add_state(block, cache_bytes_per_row)`.

        Blocks in memory keep their state from one pass to the next. Others start afresh, with no cache.
        """

    @property
    @abstractmethod
    def origin(self) -> Array:
        """As for a block."""

    @property
    @abstractmethod
    def binning(self) -> Binning:
        """The bins for exact sums of the weighted rows. They don't depend on how the rows are cut into blocks."""

    def present_rows(self) -> Block:
        """All rows of positive weight, loaded as one block."""
        fields = zip(*self.fold(_present_fields, tuple.__add__), strict=True)
        X, weights, residuals = ([x if x is None else self.on_device(x) for x in field] for field in fields)
        block = Block(joined(X), None, 0)
        if any(part is not None for part in weights):
            ones = (self.on_device(np.ones(x.shape[0])) for x in X if x is not None)
            block.weights = joined([one if part is None else part for one, part in zip(ones, weights, strict=True)])
        if any(rest is not None for rest in residuals):
            filled = [self.xp.zeros_like(x) if rest is None else rest for x, rest in zip(X, residuals, strict=True)]
            block.residuals = joined(filled)
        return block

    def on_device(self, x: Array) -> Array:
        return placed_like(x, self.device_array)

    def result(self, x: Array) -> Array:
        """x in the kind that the user passed. NumPy where the rows are not in memory."""
        return to_host(x)

    def lasting(self, labels: Array, n_labels: int) -> Array:
        """Return labels from `per_row` in a form that outlives whatever holds the rows, so that a model can keep it."""
        return labels

    def at_given_weights(self, weighted: Any) -> Any:
        """Weights, or a sum over them, at the scale at which the user gave them."""
        return weighted * self._weight_unit

    def fittable(self) -> Self:
        if 0 < self.largest_value < SMALLEST_SCALE:
            raise ValueError(f"X has no value beyond ±{SMALLEST_SCALE:g}, so its squares vanish. Rescale it.")
        if self.n_present == 0:
            raise ValueError(
                "sample_weight is zero for every row, as it is for a zero vector under cosine. At least one weight "
                "must be positive."
            )
        return self

    def check_resolved(self, mean_square: float, least_steps: float = LEAST_STEPS) -> None:
        """Refuse clusters of this mean squared radius if rounding long integers has blurred them.

        It has if both their radius and a gap between two values are under `least_steps` of float64's spacing.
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
        unit = self._weight_unit = math.ldexp(0.5, math.frexp(magnitudes.largest)[1])
        held = Magnitudes(max(magnitudes.smallest / unit, math.ulp(0)), magnitudes.largest / unit)
        self._weight_magnitudes = held if any(block.magnitudes for block in by_block) else None
        self.total_weight = reduce(add, (block.total for block in by_block)).overall() / unit
        self.n_present = sum(block.n_present for block in by_block)


def _blurred_columns(block: Block, spread: float, least_steps: float) -> list[int]:
    return [] if block.residuals is None else blurred_columns(block.X, block.residuals, spread, least_steps)


def _present_fields(block: Block) -> tuple[Any, ...]:
    fields = block.X, block.weights, block.residuals
    return (tuple(x if x is None or block.weights is None else x[block.weights > 0] for x in fields),)
