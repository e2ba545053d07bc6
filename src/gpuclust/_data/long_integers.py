"""Integers past 2**53, such as nanosecond timestamps. Each is held as its float64 value and a small residual."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from gpuclust._data.containers import frame_columns
from gpuclust._data.validation import computable
from gpuclust._ops.shared.rounding import median_row
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    as_float64,
    current_device,
    down_columns,
    is_foreign,
    namespace,
    placed_like,
    to_host,
)

LONG = 2.0**53
LEAST_STEPS = 16  # of float64's spacing; a cluster or a gap narrower than this is blurred by rounding
LOW_BITS = 2047  # without them, any 64-bit integer is exact in float64


def rounding_residuals(source: Any, X: Array) -> Array:
    """What rounding took from each value of `source` to make X, or None if nothing."""
    if hasattr(source, "columns"):
        columns = [np.asarray(column) for _, column in frame_columns(source)]
        residuals = np.stack([_residuals(column) for column in columns], axis=1)
    elif is_foreign(source):
        residuals = _residuals(computable(source))
    else:
        residuals = _residuals(np.array(source, object) if isinstance(source, list | tuple) else np.asarray(source))
    residuals = placed_like(residuals, X)
    return residuals if namespace(X).any(residuals != 0) else None


def _residuals(values: Array) -> Array:
    xp = namespace(values)
    if isinstance(values, np.ndarray) and values.dtype == object:
        exact = np.vectorize(
            lambda value: int(value) - int(float(value)) if isinstance(value, Integral) else 0, [float]
        )
        return exact(values)
    with current_device(values):
        if not xp.isdtype(values.dtype, "integral") or xp.iinfo(values.dtype).bits < 64:
            return xp.zeros_like(values, dtype=xp.float64)
        low = values & LOW_BITS
        return (as_float64(values - low) - as_float64(values)) + as_float64(low)


def blurred_columns(X: Array, residuals: Array, spread: float) -> list[int]:
    """The rounded columns in which both this spread and some gap between values are within a few steps."""
    found = []
    for column, values, rest in _rounded_columns(X, residuals):
        least = LEAST_STEPS * math.ulp(np.abs(values).max())
        gaps = _gaps(values, rest)[1]
        if spread < least and ((gaps > 0) & (gaps < least)).any():
            found.append(column)
    return found


def moved_near_zero(X: Array, residuals: Array) -> tuple[Array, Array]:
    """The exact rows less a typical one, and their new residuals. Differences between rows stay the same."""
    xp = namespace(X)
    offsets = X - xp.where(down_columns(xp.any, residuals != 0), median_row(X), 0.0)
    moved = offsets + residuals
    return moved, (offsets - moved) + residuals


def long_origin(X: Array) -> Array:
    """A typical row's long values, and 0 in the other columns."""
    xp, typical = namespace(X), median_row(X)
    return xp.where(xp.abs(typical) > LONG / 2, typical, 0.0)


def measured_from(origin: Array, X: Array, residuals: Array) -> Array:
    offsets = X - origin if isinstance(X, np.ndarray) else as_float64(X) - origin  # NumPy casts as it goes
    return offsets if residuals is None else offsets + residuals


def with_gaps_closed(X: Array, residuals: Array, reach: float) -> Array:
    """Rows with the exact differences up to `reach`. Wider gaps in a column shrink, so that its span fits float64."""
    closed = namespace(X).asarray(X, copy=True)
    for column, values, rest in _rounded_columns(X, residuals):
        order, gaps = _gaps(values, rest)
        places = np.empty(len(order))
        places[order] = np.cumsum(np.r_[0, np.minimum(gaps, 2 * np.ceil(reach) + 1)])
        closed[:, column] = placed_like(places, X)
    return closed


def _rounded_columns(X: Array, residuals: Array) -> Iterator[tuple[int, HostArray, HostArray]]:
    for column in np.flatnonzero(to_host(down_columns(namespace(X).any, residuals != 0))).tolist():
        yield column, to_host(X[:, column]), to_host(residuals[:, column])


def _gaps(values: HostArray, residuals: HostArray) -> tuple[HostArray, HostArray]:
    """The order of the exact values, and the gaps between them."""
    order = np.lexsort((residuals, values))
    return order, np.diff(values[order]) + np.diff(residuals[order])
