"""Integers past 2**53, such as nanosecond timestamps. Each is held as its float64 value and a small residual.

`_index/long_integers.py` compares such rows exactly.
"""

import math
import re
from numbers import Integral
from typing import Any

import numpy as np

from gpuclust._data.containers import frame_columns
from gpuclust._data.validation import computable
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

LEAST_STEPS = 16  # times float64's spacing; a centre can't stand for a cluster that is narrower than this
LOW_BITS = 2047  # a mask of the lowest 11 bits; without them, any 64-bit integer is exact in float64


def rounding_residuals(source: Any, X: Array) -> Array:
    """Return what rounding took from each value of `source` to make X, or None if it took nothing."""
    if hasattr(source, "columns"):
        residuals = np.stack([_residuals(_unrounded(column)) for _, column in frame_columns(source)], axis=1)
    elif is_foreign(source):
        residuals = _residuals(computable(source))
    else:
        residuals = _residuals(np.array(source, object) if isinstance(source, list | tuple) else np.asarray(source))
    residuals = placed_like(residuals, X)
    return residuals if namespace(X).any(residuals != 0) else None


def _unrounded(column: Any) -> HostArray:
    """Return a frame's column as an array. NumPy would make floats of integers that have a missing value among them."""
    values = np.asarray(column)
    has_rounded = values.dtype.kind == "f" and re.match("u?int", str(column.dtype), re.IGNORECASE)
    return np.array(column.to_list(), object) if has_rounded else values


def _residuals(values: Array) -> Array:
    """Return each value minus its nearest float64. That is 0 for all but long integers."""
    xp = namespace(values)
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.vectorize(_residual_of_object, [float])(values)
    with current_device(values):
        if not xp.isdtype(values.dtype, "integral") or xp.iinfo(values.dtype).bits < 64:
            return xp.zeros_like(values, dtype=xp.float64)
        # Both the high and the low part convert exactly, and no step rounds or overflows.
        low = values & LOW_BITS
        return (as_float64(values - low) - as_float64(values)) + as_float64(low)


def _residual_of_object(value: Any) -> int:
    return int(value) - int(float(value)) if isinstance(value, Integral) else 0


def blurred_columns(X: Array, residuals: Array, spread: float, least_steps: float) -> list[int]:
    """Return the columns in which rounding to float64 is too coarse for clusters of radius `spread`.

    Those are the rounded columns in which both that radius and a gap between two exact values are under `least_steps`
    times float64's spacing.
    """
    found = []
    for column in np.flatnonzero(to_host(down_columns(namespace(X).any, residuals != 0))).tolist():
        values = to_host(X[:, column])
        rest = to_host(residuals[:, column])
        least = least_steps * math.ulp(np.abs(values).max())
        order = np.lexsort((rest, values))
        gaps = np.diff(values[order]) + np.diff(rest[order])
        if spread < least and ((gaps > 0) & (gaps < least)).any():
            found.append(column)
    return found
