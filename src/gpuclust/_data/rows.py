"""Rows in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from typing import Any

import numpy as np

from gpuclust import _ops, backend
from gpuclust._arrays import (
    Array,
    HostArray,
    as_float64,
    cast,
    current_device,
    item_size,
    joined,
    namespace,
    placed_like,
    row_numbers,
    safe_from_flushing,
)
from gpuclust._data.blocks import Block, Dataset, Summary, power_of_two_below
from gpuclust._data.validation import as_matrix, as_weights, check_present, check_values
from gpuclust._ops.memory import require_result
from gpuclust._ops.threads import spans
from gpuclust._settings import chosen_device

BLOCK_ROWS = 1 << 23  # bounds the per-row temporaries of a block, and keeps its row numbers in 32 bits


class Rows(Dataset):
    is_resident = True

    def __init__(self, X: Array, weights: Array | None, source: object) -> None:
        self.X, self.source = safe_from_flushing(X), source
        self.xp = xp = namespace(X)
        self.n_rows, self.n_features = map(int, X.shape)
        self.float_dtype = np.dtype(f"f{item_size(X)}")
        self.weight_unit, self.n_present, self.total_weight = 1.0, self.n_rows, float(self.n_rows)
        if weights is not None:
            self.weight_unit = power_of_two_below(float(xp.max(weights)))
            weights = weights / self.weight_unit
            self.n_present, self.total_weight = int(xp.count_nonzero(weights)), float(xp.sum(weights))
        self.weights = weights

    @property
    def blocks(self) -> list[Block]:
        parts = spans(self.n_rows, BLOCK_ROWS)
        return [
            Block(self.X[part, :], None if self.weights is None else self.weights[part], part.start) for part in parts
        ]

    def fold(
        self, work: Callable[..., Summary], combine: Callable[[Summary, Summary], Summary], *shared: Any
    ) -> Summary:
        return reduce(combine, (work(block, *shared) for block in self.blocks))

    def per_row(self, work: Callable[..., Array], *shared: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        require_result(self.n_rows, columns, dtype)
        wanted = getattr(self.xp, np.dtype(dtype).name)
        return self.result(joined([cast(work(block, *shared), wanted) for block in self.blocks]))

    def float_result(self, values: Array) -> Array:
        """Values for each row, in the kind and the float dtype that the user passed."""
        return self.result(cast(values, getattr(self.xp, self.float_dtype.name)))

    def here(self, x: Array) -> Array:
        return placed_like(x, self.X)

    def result(self, x: Array) -> Array:
        return placed_like(x, self.source)

    @cached_property
    def origin(self) -> Array:
        return Block(self.X, self.weights, 0).origin()

    def take(self, indices: HostArray) -> Array:
        return self.xp.take(self.X, self.here(np.asarray(indices, np.int64)), axis=0)

    def sample(self, size: int | None, rng: np.random.Generator, among: Array = None) -> Array:
        """Up to `size` different row numbers, in order."""
        among = row_numbers(self.X) if among is None else among
        if size is None or size >= among.shape[0]:
            return among
        return self.xp.take(among, self.here(np.sort(rng.choice(among.shape[0], size, replace=False))))

    def present(self, values: Array) -> Array:
        """The values that belong to rows of positive weight."""
        return values if self.weights is None or self.n_present == self.n_rows else values[self.weights > 0]

    def varying_features(self) -> Array:
        """For each feature, whether it has more than one value among the present rows."""
        xp, usual = self.xp, self.xp.astype(self.origin, self.X.dtype)

        def varies(part: slice) -> Array:
            differs = self.X[part, :] != usual
            return xp.any(differs if self.weights is None else differs & (self.weights[part] > 0)[:, None], axis=0)

        return _ops.fold_tiles(varies, xp.logical_or, self.X, 8 * self.n_features)


@contextmanager
def open_rows(X: Any, sample_weight: Any = None, *, device: str | None, fitting: bool) -> Iterator[Rows]:
    """Check the input, put it on the device that computes, and make that device the current one."""
    name = usable_device(device, fitting)
    matrix = as_matrix(X)
    matrix = matrix if name is None else backend.to_device(matrix, name)
    with current_device(matrix):
        check_values(matrix, fitting=fitting)
        rows = Rows(matrix, None if sample_weight is None else as_weights(sample_weight, matrix), source=X)
        check_present(rows.n_present, fitting)
        yield rows


def usable_device(device: str | None, fitting: bool) -> str | None:
    """`device` binds a fit. Other work goes there only if it exists, so that a model runs on any machine."""
    name = chosen_device(device)
    if name is None or fitting:
        return name
    try:
        backend.to_device(np.empty(0), name)
    except backend.DeviceUnavailableError:
        return None
    return name


def as_centers(init: Any, k: int, rows: Dataset) -> Array:
    """A user's starting centres, in float64 on the device that computes."""
    centers = as_float64(as_matrix(init, "init"))
    if tuple(centers.shape) != (k, rows.n_features):
        raise ValueError(
            f"init must have shape ({k}, {rows.n_features}), n_clusters by n_features, got {tuple(centers.shape)}."
        )
    centers = rows.here(centers)
    check_values(centers, "init")
    return centers
