"""The dataset for dense rows that are held whole in memory, on any device."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from operator import add
from typing import Any, NamedTuple, Self

import array_api_compat as compat
import numpy as np

from gpuclust._data.dataset import Block, Dataset, Partial, held_weights
from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.validation import FLOAT_DTYPES, check_values
from gpuclust._index.centers import PreparedCenters
from gpuclust._index.long_integers import long_origin, moved_to
from gpuclust._index.points import LongPoints
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.seeding import draw_rows
from gpuclust._ops.shared.exact import Binning, Magnitudes, binning_for
from gpuclust._ops.shared.points import Points
from gpuclust._ops.sums import Moments, label_moments
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    as_float64,
    cast,
    down_columns,
    item_size,
    joined,
    placed_like,
    row_numbers,
    take_rows,
)
from gpuclust._runtime.memory import cache_bytes_per_row, require_result
from gpuclust._runtime.sparse import is_sparse
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fold_tiles

BLOCK_ROWS = 1 << 23  # bounds the per-row temporaries of a block, and keeps its row numbers in 32 bits
# A block on a card has this many times more rows, or adding up the blocks' results would take longer than making them.
BLOCKS_ON_A_CARD = 32


class Summary(NamedTuple):
    """A few weighted points that stand for many rows."""

    means: Array
    weights: Array  # as the user gave them
    scatter: float  # the rows' weighted squared distances to their means


class RowGroups(NamedTuple):
    """Small groups of rows, as dense matrices. Those of sparse rows have only the columns that the group uses."""

    values: Array  # (groups, rows in a group, width)
    arranged: Callable[
        [Array], Array
    ]  # takes a value for each feature, and lines those up with the last axis of `values`


class Rows(Dataset):
    """A dense matrix that is held whole, on any device."""

    residuals: Array = None  # what rounding long integers to float64 took from X, if anything
    is_blank: Array = None  # by row, whether it had missing values, if any had; see `blanks.py`
    largest_value = 0.0
    is_in_memory = True
    _to_hold = staticmethod(safe_from_flushing)

    def __init__(
        self, X: Array, weights: Array | None = None, source: object = None, magnitudes: Magnitudes | None = None
    ) -> None:
        """Hold rows that are already valid. Passing the `magnitudes` of X saves a pass over it.

        Results are returned in the kind of array that `source` is. It is what the user passed, and defaults to X.
        """
        self.X = self.device_array = self._to_hold(X, magnitudes)
        self._magnitudes = magnitudes
        self.queues_work = compat.is_cupy_array(X)
        self.source = X if source is None else source
        self.n_rows, self.n_features = map(int, X.shape)
        self.float_dtype = FLOAT_DTYPES[item_size(X) == 8]
        self._set_weight_totals([Block(X, weights, 0).weight_totals()])
        self.weights = held_weights(weights, self._weight_unit, self._weight_magnitudes)

    @property
    def whole(self) -> Block:
        """All the rows as one block."""
        return Block(self.X, self.weights, 0, self.residuals, self.is_blank)

    @cached_property
    def blocks(self) -> list[Block]:
        """The rows cut into blocks. There is only one, unless there are millions of rows."""
        whole = self.whole
        size = BLOCK_ROWS * (1 if isinstance(self.X, np.ndarray) or is_sparse(self.X) else BLOCKS_ON_A_CARD)
        return [whole] if self.n_rows <= size else list(map(whole.part, spans(self.n_rows, size)))

    def fold(
        self, work: Callable[..., Partial], combine: Callable[[Partial, Partial], Partial], *shared: Any
    ) -> Partial:
        total = work(self.blocks[0], *shared)
        for block in self.blocks[1:]:
            total = combine(total, work(block, *shared))
        return total

    def with_state(self, add_state: Callable[[Block, int], Block]) -> Self:
        allowance = cache_bytes_per_row(self.n_rows, self.n_features * self.float_dtype.itemsize)
        rows = copy(self)
        rows.blocks = [add_state(block, allowance) for block in self.blocks]
        return rows

    def present_rows(self) -> Block:
        return self.whole if self.weights is None else super().present_rows()

    def per_row(self, work: Callable[..., Array], *shared: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        self.require_result(columns, dtype)
        wanted = dtype if type(self.X) is np.ndarray else getattr(self.xp, np.dtype(dtype).name)
        return self.result(joined([block.marked(cast(work(block, *shared), wanted)) for block in self.blocks]))

    def require_result(self, columns: tuple[int, ...], dtype: Any) -> None:
        require_result(self.n_rows, columns, dtype, self.X)
        if self.source is not self.X:
            require_result(self.n_rows, columns, dtype, self.source)

    def row_result(self, values: Array) -> Array:
        """Return labels or floats for each row in the user's kind of array and float dtype, with blank rows marked."""
        values = self.on_device(values)
        values = self.as_float_dtype(values) if self.xp.isdtype(values.dtype, "real floating") else values
        return self.result(self.whole.marked(values))

    def as_float_dtype(self, values: Array) -> Array:
        """Return values in the float dtype of per-row results."""
        return cast(values, getattr(self.xp, self.float_dtype.name))

    def result(self, x: Array) -> Array:
        return placed_like(x, self.source)

    @cached_property
    def origin(self) -> Array:
        return Block(self.X, self.weights, 0).origin()

    @cached_property
    def binning(self) -> Binning:
        self._magnitudes = self._magnitudes or magnitudes_of(self.X)
        return binning_for(self.n_rows, self._magnitudes, item_size(self.X), self._weight_magnitudes)

    def long_origin(self) -> LongPoints | None:
        """Return a point from which the rows' long integers are smallest, or None if they have none."""
        return long_origin(LongPoints(self.X, self.residuals)) if self.has_long_integers else None

    def seen_from(self, origin: LongPoints | None) -> Self:
        """Return the rows minus an origin from `long_origin`, for work in which only differences matter.

        That makes most long integers small enough to be exact in float64. With no origin, the rows are returned as they
        are.
        """
        if origin is None:
            return self
        moved = moved_to(origin, LongPoints.of(self.whole.exact_values if self.has_long_integers else Points(self.X)))
        rows = self.holding(moved.X)
        rows.set_residuals(moved.residuals if moved.blur else None)
        rows.largest_value = magnitudes_of(moved.X).largest
        return rows

    def set_residuals(self, residuals: Array) -> None:
        self.residuals = residuals
        self.has_long_integers = residuals is not None

    def holding(self, points: Array, kind: "type[Rows] | None" = None) -> Any:
        """Return a copy that holds these points in place of X, as an instance of `kind` or else of this class.

        It keeps the weights, and its results still go to the user's kind of array and dtype. It has no residuals.
        """
        rows = object.__new__(kind or type(self))
        vars(rows).update(vars(self), X=points, device_array=points, _magnitudes=None)
        vars(rows).pop("origin", None)
        rows.set_residuals(None)
        rows._forget_derived()
        return rows

    def reweigh(self, weights: Array | None) -> None:
        """Replace the weights. The new ones must be at the scale of the held weights, not of the user's."""
        if weights is not self.weights:
            self.weights = weights
            self._weight_magnitudes, total, self.n_present = Block(self.X, weights, 0).weight_totals()
            self.total_weight = total.overall()
            self._forget_derived()

    def _forget_derived(self) -> None:
        """Drop the cached properties that depend on both the rows and the weights."""
        for name in ("blocks", "binning"):
            vars(self).pop(name, None)

    def take(self, indices: HostArray) -> Array:
        """Return the values of a few rows, as a dense matrix."""
        return self.whole.values_at(self.on_device(np.asarray(indices, np.int64)))

    def sample(self, size: int | None, rng: np.random.Generator, among: Array = None) -> Array:
        """Return up to `size` different row numbers, drawn uniformly from `among` or from all rows, and kept in order.

        A `size` of None takes them all.
        """
        among = row_numbers(self.X) if among is None else among
        if size is None or size >= among.shape[0]:
            return among
        return self.xp.take(among, self.on_device(np.sort(rng.choice(among.shape[0], size, replace=False))))

    def sample_by_weight(self, size: int | None, rng: np.random.Generator, among: Array = None) -> tuple[Array, Array]:
        """Return up to `size` row numbers, and the weights (None if equal) with which they stand for all the rows.

        If `among` is given, it replaces all the rows. If the present rows number no more than `size`, they all come
        with their own weights. Otherwise weighted rows are drawn with replacement, in proportion to their weights.
        """
        if self.weights is None:
            return self.sample(size, rng, among), None
        among = row_numbers(self.X) if among is None else among
        among = among[self.xp.take(self.weights, among) > 0]
        weights = self.xp.take(self.weights, among)
        if size is None or size >= among.shape[0]:
            return among, weights
        return self.xp.take(among, draw_rows(weights, self.on_device(np.sort(rng.random(size))))), None

    def present(self, values: Array) -> Array:
        """Return those of some per-row values that belong to rows of positive weight."""
        return values if self.weights is None or self.n_present == self.n_rows else values[self.weights > 0]

    def present_numbers(self) -> Array:
        """Return the numbers of the rows of positive weight, in rising order."""
        return row_numbers(self.X) if self.weights is None else self.xp.nonzero(self.weights)[0]

    def cell_means(self, rows: Dataset) -> Summary:
        """Summarise other rows by the means of their Voronoi cells: each joins the nearest of this dataset's rows.

        Empty cells are left out.
        """
        means, weights, scatters = rows.fold(_cell_moments, add, PreparedCenters(as_float64(self.X)), rows.binning)
        is_filled = weights > 0
        scatter = rows.at_given_weights(float(rows.xp.sum(scatters)))
        return Summary(means[is_filled], rows.at_given_weights(weights[is_filled]), scatter)

    def nudged(self, steps: Array, labels: Array) -> Array:
        """Return the rows in float64, each moved by its label's step, `steps[label]`. Sparse rows are not moved."""
        return as_float64(self.X) + self.xp.take(steps, labels, axis=0)

    def groups(self, members: Array) -> RowGroups:
        """Return the groups whose row numbers are the rows of `members`."""
        return RowGroups(take_rows(self.X, members), lambda by_feature: by_feature)

    def group_width(self, size: int) -> int:
        """Return the most columns that `groups` gives to groups of this size."""
        return self.n_features

    def varying_features(self) -> Array:
        """Return, for each feature, whether it has more than one value among the present rows."""
        xp = self.xp
        usual = xp.astype(self.origin, self.X.dtype)

        def varies(part: slice) -> Array:
            differs = self.X[part, :] != usual
            if self.weights is not None:
                differs = differs & (self.weights[part] > 0)[:, None]
            return down_columns(xp.any, differs)

        return fold_tiles(varies, xp.logical_or, self.X, 8 * self.n_features)


def _cell_moments(block: Block, points: PreparedCenters, binning: Binning) -> Moments:
    """Return the mean, weight and scatter of the block's rows that are nearest each of the points."""
    return label_moments(block.X, block.weights, points.nearest(block.X), points.count, binning)


class UncheckedRows(Rows):
    """Rows on a card whose values have not been read yet. They serve only the CUDA search for the nearest centre.

    That search is exact for subnormals as they are, and gives the label -1 to a row that validation would refuse.
    """

    @staticmethod
    def _to_hold(X: Array, magnitudes: Magnitudes | None = None) -> Array:
        return X

    def result(self, labels: Array) -> Array:
        """Return the labels in the user's kind of array. If any is -1, raise the error that names the bad value."""
        if int(labels.min()) < 0:
            check_values(self.X, source=self.source)
        return super().result(labels)
