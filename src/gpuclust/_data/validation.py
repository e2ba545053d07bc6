"""Turn ordinary input into clean float arrays, and name what is wrong with bad input."""

import math
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse

from gpuclust._data.containers import column_name, host_numbers
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.paths import sparse_kernels
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.rounding import LARGEST_VALUE
from gpuclust._runtime.arrays import (
    Array,
    as_float64,
    borrowed,
    cast,
    chunks_on_host,
    contiguous,
    is_foreign,
    lacks_float64,
    namespace,
    placed_like,
    to_host,
)
from gpuclust._runtime.capacity import require_room
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.settings import settings
from gpuclust._runtime.sparse import is_sparse, row_of_each_value
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles

FLOAT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


def as_matrix(X: Any, name: str = "X") -> Array:
    """Return X as a non-empty, C-contiguous matrix: float32 for 16 and 32-bit floats, and otherwise float64.

    An array on a card stays there. Its values are not checked. Errors call it `name`.
    """
    X = _as_floats(X, name)
    check_shape(tuple(X.shape), name)
    return X


def as_sparse_matrix(X: Any, needs_sorting: bool = True) -> Array:
    """Return a sparse matrix of any format as sparse rows of float32 or float64. Stored zeros stay.

    Unless `needs_sorting` is set, a row's columns may be left in any order.
    """
    check_shape(tuple(X.shape), "X")
    X = well_formed_csr(X, "X")
    index = np.int32 if max(X.nnz, *X.shape) < 2**31 else np.int64
    X.indices = np.ascontiguousarray(X.indices, index)  # X is our own object, though it may share the user's arrays
    X.indptr = np.ascontiguousarray(X.indptr, index)
    if not (X.has_canonical_format or (not needs_sorting and sparse_kernels().repeats_no_column(X))):
        X = X.copy()
        X.sum_duplicates()
    values = as_matrix(X.data[:, None])[:, 0] if X.nnz else np.empty(0, float_dtype_for(X.dtype))
    if X.dtype.kind in "iu" and np.abs(values).max(initial=0) >= 2**53:
        raise ValueError("X is sparse and holds integers past 2**53, which float64 would round. Pass it dense.")
    X.data = values
    return X


def well_formed_csr(matrix: Any, name: str) -> scipy.sparse.csr_array:
    """Return a sparse or a dense matrix as CSR, once its indices are known to lie inside it.

    SciPy checks no index of a compressed matrix, and its conversions, like our kernels, write wherever one points.
    """
    matrix = to_host(matrix)
    try:
        if getattr(matrix, "format", None) == "coo":
            matrix = scipy.sparse.coo_array((matrix.data, matrix.coords), matrix.shape)  # which checks them
        elif getattr(matrix, "format", None) in ("csc", "bsr"):
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
            matrix.check_format()
        matrix = scipy.sparse.csr_array(matrix)
        matrix.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is not a well-formed matrix of shape {matrix.shape}: {error}") from error
    return matrix


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Raise a ValueError, with advice on reshaping, unless this is the shape of a non-empty matrix."""
    if len(shape) != 2:
        if len(shape) < 2:
            advice = f"numpy.reshape({name}, (-1, 1)) for one feature, or numpy.reshape({name}, (1, -1)) for one row"
        else:
            advice = (
                f"{name}.reshape(-1, {shape[-1]}) for a row for each pixel, or {name}.reshape({shape[0]}, -1) for a "
                "row for each image"
            )
        raise ValueError(
            f"{name} must be a 2D array of rows by features, got a {len(shape)}D array of shape {shape}. "
            f"Reshape your data: {advice}."
        )
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"{name} is empty: it has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required.")


def check_values(X: Array, name: str = "X", *, first_row: int = 0, source: Any = None) -> Magnitudes:
    """Return the range of the values' magnitudes, or raise a ValueError for NaN, infinity or a huge value.

    The message names the first such value's row, counted from `first_row`, and its column, by the label that it has in
    `source` if that is a frame.
    """
    magnitudes = magnitudes_of(X)
    if not magnitudes.largest <= LARGEST_VALUE:
        row, column = _first_bad_cell(X)
        value = float(X[row, column])
        has_columns = X.shape[1] > 1 or hasattr(source, "columns")
        place = f"at row {first_row + row}" + (f", column {column_name(source, column)}" if has_columns else "")
        if np.isfinite(value):
            raise ValueError(
                f"{name} holds {value:g} {place}: beyond ±{LARGEST_VALUE:g}, squares overflow. Rescale it."
            )
        problem = "NaN or a missing or masked value" if np.isnan(value) else "infinity"
        raise ValueError(f"{name} holds {problem} {place}. Drop such rows, or fill the values in.")
    return magnitudes


def as_weights(sample_weight: Any, X: Array, first_row: int = 0) -> Array:
    """Return one validated, non-negative float64 weight for each row of X, on its device.

    A scalar stands for all rows. Errors count rows from `first_row`.
    """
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
    """Return weights of shape (n_rows,) for a streamed or Dask dataset, without loading them, or None.

    Their values are not checked here: each slice is checked as its block is read.
    """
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
    """Return the dtype in which input is held: float32 for floats of up to 32 bits, and otherwise float64."""
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def computable(x: Any) -> Any:
    """Return another library's array as a NumPy or CuPy view, which the tuned kernels can read.

    With `kernels="portable"` it stays in its own library, if that can do the work. Anything else is returned as it is.
    """
    can_stay = compat.is_array_api_obj(x) and not compat.is_jax_array(x)  # JAX's arrays are immutable
    return x if can_stay and settings().kernels == "portable" and not lacks_float64(x) else borrowed(x)


def _as_floats(x: Any, name: str) -> Array:
    """Return input of any shape as a contiguous float32 or float64 array. Refuse sparse, Dask or complex input."""
    if type(x) is np.ndarray and x.dtype in FLOAT_DTYPES:
        return contiguous(x)
    if is_sparse(x) or (hasattr(x, "todense") and hasattr(x, "shape")):
        method = next(method for method in ("toarray", "to_dense", "todense") if hasattr(x, method))
        other_way = ", or reduce it to dense features with gpuclust.PCA" if is_sparse(x) else ""
        raise TypeError(f"{name} is sparse, and this call needs dense data. Pass {name}.{method}(){other_way}.")
    if compat.is_dask_array(x):
        raise TypeError(
            f"{name} is a Dask array. Of the estimators, only KMeans, MiniBatchKMeans, GaussianMixture and PCA take "
            f"one. Pass {name}.compute()."
        )
    x = computable(x)
    if not is_foreign(x):
        x = host_numbers(x, name)
    xp = namespace(x)
    if str(x.dtype) == "bfloat16":  # CuPy's, which the array API doesn't know
        x = cast(x, xp.float32)
    if xp.isdtype(x.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: pass the real and imaginary parts of {name} as features.")
    is_narrow = xp.isdtype(x.dtype, "real floating") and xp.finfo(x.dtype).bits <= 32
    dtype = xp.float32 if is_narrow else xp.float64
    if x.dtype != dtype:
        require_room(math.prod(x.shape) * (4 if is_narrow else 8), f"Converting {name} to floats", x)
    return contiguous(cast(x, dtype))


def unsound_rows(X: Array) -> Array:
    """Return whether each row holds a value that `check_values` would refuse."""
    if is_sparse(X):
        is_bad = ~(np.abs(X.data, dtype=np.float64) <= LARGEST_VALUE)
        return np.bincount(row_of_each_value(X)[is_bad], minlength=X.shape[0]) > 0
    xp = namespace(X)

    def of_tile(rows: slice) -> Array:
        return ~xp.all(xp.abs(as_float64(X[rows, :])) <= LARGEST_VALUE, axis=1)

    return fill_by_tiles(of_tile, X, 32 * X.shape[1], xp.bool)


def _first_bad_cell(X: Array) -> tuple[int, int]:
    """Return the row and the column of the first value that is NaN, infinite or huge. There must be one."""
    if is_sparse(X):
        place = np.argmin(np.abs(X.data, dtype=np.float64) <= LARGEST_VALUE)
        return int(X.indptr.searchsorted(place, side="right")) - 1, int(X.indices[place])
    xp = namespace(X)
    for rows in spans(X.shape[0], tile_rows(X, 32 * X.shape[1])):
        bad_rows, bad_columns = xp.nonzero(~(xp.abs(as_float64(X[rows, :])) <= LARGEST_VALUE))
        if bad_rows.shape[0]:
            break
    return rows.start + int(bad_rows[0]), int(bad_columns[0])
