"""The data as algorithms see it: blocks of rows, each of which returns a small summary."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust import _ops, backend
from gpuclust._arrays import Array, HostArray, as_float64, current_device, joined, namespace, placed_like, row_numbers
from gpuclust._data.validation import as_matrix, as_weights, check_values
from gpuclust._ops.threads import spans
from gpuclust._settings import chosen_device

BLOCK_ROWS = 1 << 23  # bounds the per-row temporaries of a block, and keeps its row numbers in 32 bits


@dataclass(frozen=True)
class Block:
    X: Array
    weights: Array | None
    start: int

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    def weighted_sum(self, values: Array) -> float:
        return float(namespace(values).sum(values if self.weights is None else values * self.weights))

    def where_present(self, values: Array, otherwise: float) -> Array:
        """A row of weight 0 is absent."""
        return values if self.weights is None else namespace(values).where(self.weights > 0, values, otherwise)


class Rows:
    """Checked rows on the device that computes.

    Weights are held divided by `weight_unit`, a power of two, so that no sum over them leaves float64's range.
    """

    def __init__(self, X: Array, weights: Array | None, source: object) -> None:
        self.X, self.source = X, source
        self.xp = xp = namespace(X)
        self.n_rows, self.n_features = map(int, X.shape)
        self.weight_unit, self.n_present, self.total_weight = 1.0, self.n_rows, float(self.n_rows)
        if weights is not None:
            self.weight_unit = math.ldexp(0.5, math.frexp(float(xp.max(weights)))[1])
            weights = weights / self.weight_unit
            self.n_present, self.total_weight = int(xp.count_nonzero(weights)), float(xp.sum(weights))
        self.weights = weights
        self.blocks = [
            Block(X[rows, :], None if weights is None else weights[rows], rows.start)
            for rows in spans(self.n_rows, BLOCK_ROWS)
        ]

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

    @cached_property
    def origin(self) -> Array:
        """A float64 point among the present rows, made of their own values, from which sums lose no accuracy."""
        indices = row_numbers(self.X) if self.weights is None else self.xp.nonzero(self.weights)[0]
        return as_float64(_ops.median_row(self.xp.take(self.X, _ops.sample_of(indices), axis=0)))

    def varying_features(self) -> Array:
        """For each feature, whether it has more than one value among the present rows."""
        xp, usual = self.xp, self.xp.astype(self.origin, self.X.dtype)

        def varies(part: slice) -> Array:
            differs = self.X[part, :] != usual
            return xp.any(differs if self.weights is None else differs & (self.weights[part] > 0)[:, None], axis=0)

        return _ops.fold_tiles(varies, xp.logical_or, self.X, 8 * self.n_features)

    def here(self, x: Array) -> Array:
        """x on the device that computes."""
        return placed_like(x, self.X)

    def result(self, *parts: Array) -> Array:
        """The parts, joined, in the kind of array that the user passed."""
        return placed_like(joined(list(parts)), self.source)


@contextmanager
def open_rows(X: Any, sample_weight: Any = None, *, device: str | None, fitting: bool) -> Iterator[Rows]:
    """Check the input, put it on the device that computes, and make that device the current one.

    `device` binds a fit. Other work goes there only if it exists, so that a model runs on any machine.
    """
    name = chosen_device(device)
    with current_device(X):
        matrix = as_matrix(X)
        try:
            matrix = matrix if name is None else as_matrix(backend.to_device(matrix, name))
        except backend.DeviceUnavailableError:
            if fitting:
                raise
    with current_device(matrix):
        check_values(matrix, fitting=fitting)
        rows = Rows(matrix, None if sample_weight is None else as_weights(sample_weight, matrix), source=X)
        if fitting and rows.n_present == 0:
            raise ValueError("sample_weight is zero for every row. At least one weight must be positive.")
        yield rows


def as_centers(init: Any, k: int, rows: Rows) -> Array:
    """A user's starting centres, in float64 on the device that computes."""
    with current_device(init):
        centers = as_float64(as_matrix(init, "init"))
    if tuple(centers.shape) != (k, rows.n_features):
        raise ValueError(
            f"init must have shape ({k}, {rows.n_features}), n_clusters by n_features, got {tuple(centers.shape)}."
        )
    centers = rows.here(centers)
    check_values(centers, "init")
    return centers
