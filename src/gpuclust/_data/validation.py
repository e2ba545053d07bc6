"""Turn ordinary input into clean float arrays, and name what is wrong with bad input."""

import re
import sys
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust import _ops
from gpuclust._arrays import Array, HostArray, as_float64, contiguous, is_foreign, namespace, placed_like
from gpuclust._ops.memory import tile_rows
from gpuclust._ops.threads import spans

# Sums of squares of values in this range stay inside float64.
LARGEST_VALUE, SMALLEST_SCALE = 1e140, 1e-140


def as_matrix(X: Any, name: str = "X") -> Array:
    """A non-empty, C-contiguous matrix in its own library: float32 for 16 and 32-bit floats, else float64."""
    X = _as_floats(X, name)
    if X.ndim != 2:
        raise ValueError(
            f"{name} must be a 2D array of rows by features, got a {X.ndim}D array of shape {tuple(X.shape)}. "
            f"Reshape your data: {name}.reshape(-1, 1) for one feature, or {name}.reshape(1, -1) for one row."
        )
    for size, unit in zip(X.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"{name} is empty: it has 0 {unit}(s) (shape={tuple(X.shape)}) while a minimum of 1 is required."
            )
    return X


def check_values(X: Array, name: str = "X", *, fitting: bool = False) -> None:
    largest = _ops.largest_magnitude(X)
    if not largest <= LARGEST_VALUE:
        row, column = _first_bad_cell(X)
        value = float(X[row, column])
        place = f"at row {row}" + (f", column {column}" if X.shape[1] > 1 else "")
        if np.isfinite(value):
            raise ValueError(
                f"{name} holds {value:g} {place}: beyond ±{LARGEST_VALUE:g}, squares overflow. Rescale it."
            )
        problem = "NaN or a missing or masked value" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} holds {problem} {place}. Drop such rows, or fill the values in.")
    if fitting and 0 < largest < SMALLEST_SCALE:
        raise ValueError(f"{name} has no value beyond ±{SMALLEST_SCALE:g}, so its squares vanish. Rescale it.")


def as_weights(sample_weight: Any, X: Array) -> Array:
    """One non-negative float64 weight for each row of X, on its device. A scalar stands for all rows."""
    weights = as_float64(placed_like(_as_floats(sample_weight, "sample_weight"), X))
    xp = namespace(X)
    if weights.ndim == 0:
        weights = contiguous(xp.broadcast_to(weights, (X.shape[0],)))
    if tuple(weights.shape) != (X.shape[0],):
        raise ValueError(
            f"sample_weight must have shape ({X.shape[0]},), one for each row, got {tuple(weights.shape)}."
        )
    check_values(weights[:, None], "sample_weight")
    if float(xp.min(weights)) < 0:
        row = int(xp.nonzero(weights < 0)[0][0])
        raise ValueError(f"sample_weight can't be negative, but row {row} has {float(weights[row]):g}.")
    return weights


def _as_floats(x: Any, name: str) -> Array:
    if scipy.sparse.issparse(x) or hasattr(x, "tocsr") or "sparse" in str(getattr(x, "layout", "")):
        raise TypeError(
            f"{name} is sparse, and gpuclust needs dense data. Pass {name}.toarray(), or reduce it to "
            "dense features first, for example with sklearn.decomposition.TruncatedSVD."
        )
    if compat.is_dask_array(x):
        raise TypeError(f"{name} is a Dask array, and gpuclust needs it in memory. Pass {name}.compute().")
    if not is_foreign(x):
        x = _host_numbers(x, name)
    xp = namespace(x)
    if xp.isdtype(x.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: pass the real and imaginary parts of {name} as features.")
    is_narrow = xp.isdtype(x.dtype, "real floating") and xp.finfo(x.dtype).bits <= 32
    return contiguous(xp.astype(x, xp.float32 if is_narrow else xp.float64, copy=False))


def _host_numbers(x: Any, name: str) -> Array:
    """A NumPy array of numbers, with NaN wherever a value is missing or masked."""
    if isinstance(x, list | tuple) and np.ma.MaskedArray in set(map(type, x)):
        x = np.ma.stack(x)
    if np.ma.is_masked(x):
        return np.where(x.mask, np.nan, _host_numbers(x.data, name))
    advice = f"{name} must hold numbers. Encode text, and turn dates into seconds."
    if hasattr(x, "columns") and hasattr(x, "dtypes"):
        for column, dtype in zip(x.columns, x.dtypes, strict=True):
            if re.match("date|time|duration|period|str", str(dtype), re.IGNORECASE):
                raise ValueError(f"{advice} Column {column!r} has dtype {dtype}.")
    if hasattr(x, "iloc") and not np.any(x.dtypes == np.dtype(object)):  # pandas, whose nullable dtypes this converts
        x = check_array(x, ensure_all_finite=False, ensure_2d=False, ensure_min_samples=0, input_name=name)
    x = np.asarray(x)
    if x.dtype.kind in "biufc":
        return x.astype(x.dtype.newbyteorder("="), copy=False)
    if x.dtype.kind != "O":
        raise ValueError(f"{advice} Its dtype is {x.dtype}.")
    return with_nan_for_missing(x).astype(np.float64)


def with_nan_for_missing(objects: HostArray) -> HostArray:
    """pandas has missing values of its own, which neither convert to a float nor compare."""
    pandas = sys.modules.get("pandas")
    return np.where(pandas.isna(objects), np.nan, objects) if pandas else objects


def _first_bad_cell(X: Array) -> tuple[int, int]:
    xp = namespace(X)
    for rows in spans(X.shape[0], tile_rows(X, 32 * X.shape[1])):
        bad_rows, bad_columns = xp.nonzero(~(xp.abs(as_float64(X[rows, :])) <= LARGEST_VALUE))
        if bad_rows.shape[0]:
            break
    return rows.start + int(bad_rows[0]), int(bad_columns[0])
