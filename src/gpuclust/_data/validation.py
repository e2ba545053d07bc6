"""Turn ordinary input into clean float arrays, and name what is wrong with bad input."""

import re
import sys
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust._ops.distances import largest_magnitude
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    as_float64,
    borrowed,
    cast,
    chunks_on_host,
    contiguous,
    is_foreign,
    namespace,
    placed_like,
    to_host,
)
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.settings import settings
from gpuclust._runtime.threads import spans

LARGEST_VALUE = 1e140  # up to this, sums of squares stay inside float64


def as_matrix(X: Any, name: str = "X") -> Array:
    """A non-empty, C-contiguous matrix in its own library: float32 for 16 and 32-bit floats, else float64."""
    X = _as_floats(X, name)
    check_shape(tuple(X.shape), name)
    return X


def check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be a 2D array of rows by features, got a {len(shape)}D array of shape {shape}. "
            f"Reshape your data: {name}.reshape(-1, 1) for one feature, or {name}.reshape(1, -1) for one row."
        )
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"{name} is empty: it has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required.")


def check_values(X: Array, name: str = "X", *, first_row: int = 0) -> float:
    """Refuse NaN, infinity and huge values. Returns the largest magnitude."""
    largest = largest_magnitude(X)
    if not largest <= LARGEST_VALUE:
        row, column = _first_bad_cell(X)
        value = float(X[row, column])
        place = f"at row {first_row + row}" + (f", column {column}" if X.shape[1] > 1 else "")
        if np.isfinite(value):
            raise ValueError(
                f"{name} holds {value:g} {place}: beyond ±{LARGEST_VALUE:g}, squares overflow. Rescale it."
            )
        problem = "NaN or a missing or masked value" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} holds {problem} {place}. Drop such rows, or fill the values in.")
    return largest


def as_weights(sample_weight: Any, X: Array, first_row: int = 0) -> Array:
    """One non-negative float64 weight for each row of X, on its device. A scalar stands for all rows."""
    weights = as_float64(placed_like(_as_floats(sample_weight, "sample_weight"), X))
    xp = namespace(X)
    if weights.ndim == 0:
        weights = contiguous(xp.broadcast_to(weights, (X.shape[0],)))
    _check_weights_shape(weights, X.shape[0])
    check_values(weights[:, None], "sample_weight", first_row=first_row)
    if float(xp.min(weights)) < 0:
        row = int(xp.nonzero(weights < 0)[0][0])
        raise ValueError(f"sample_weight can't be negative, but row {first_row + row} has {float(weights[row]):g}.")
    return weights


def weights_for_slicing(sample_weight: Any, n_rows: int) -> Array:
    """Weights of the right shape, left as they are stored. Each slice is checked as its block is read."""
    if sample_weight is None:
        return None
    if compat.is_dask_array(sample_weight):
        weights = chunks_on_host(sample_weight)
    elif type(sample_weight) in (np.ndarray, np.memmap):
        weights = sample_weight
    else:
        weights = to_host(_as_floats(sample_weight, "sample_weight"))
    weights = np.broadcast_to(weights, n_rows) if weights.ndim == 0 else weights
    _check_weights_shape(weights, n_rows)
    return weights


def _check_weights_shape(weights: Array, n_rows: int) -> None:
    if tuple(weights.shape) != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), one for each row, got {tuple(weights.shape)}.")


def float_dtype_for(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def computable(x: Any) -> Any:
    """Another library's array as NumPy or CuPy, for their kernels. The portable path computes in its own library."""
    can_stay = compat.is_array_api_obj(x) and not compat.is_jax_array(x)  # JAX's arrays are immutable
    return x if can_stay and settings().kernels == "portable" else borrowed(x)


def _as_floats(x: Any, name: str) -> Array:
    if scipy.sparse.issparse(x) or hasattr(x, "tocsr") or "sparse" in str(getattr(x, "layout", "")):
        raise TypeError(
            f"{name} is sparse, and gpuclust needs dense data. Pass {name}.toarray(), or reduce it to "
            "dense features first, for example with sklearn.decomposition.TruncatedSVD."
        )
    if compat.is_dask_array(x):
        raise TypeError(
            f"{name} is a Dask array, which only KMeans, MiniBatchKMeans and PCA take. Pass {name}.compute()."
        )
    x = computable(x)
    if not is_foreign(x):
        x = _host_numbers(x, name)
    xp = namespace(x)
    if xp.isdtype(x.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: pass the real and imaginary parts of {name} as features.")
    is_narrow = xp.isdtype(x.dtype, "real floating") and xp.finfo(x.dtype).bits <= 32
    return contiguous(cast(x, xp.float32 if is_narrow else xp.float64))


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
