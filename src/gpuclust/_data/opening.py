"""Opening a user's input: whole, or for k-means, mixtures and PCA also a block at a time or on Dask.

A fit must run on the device that it names. New rows for a fitted model go there only if it exists, so that a model
runs on any machine.
"""

from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._data.blanks import checked_rows, with_blanks_filled
from gpuclust._data.containers import is_masked
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows, UncheckedRows
from gpuclust._data.long_integers import rounding_residuals
from gpuclust._data.out_of_core import Embed
from gpuclust._data.sparse import hold, kind_for
from gpuclust._data.streamed import StreamedRows
from gpuclust._data.validation import (
    as_matrix,
    as_sparse_matrix,
    as_weights,
    check_shape,
    check_values,
    float_dtype_for,
)
from gpuclust._index.long_integers import LONG
from gpuclust._ops.paths import takes_cuda_kernels
from gpuclust._runtime.arrays import Array, borrowed_in_16_bits, card_of, contiguous, current_device, item_size
from gpuclust._runtime.capacity import capacity
from gpuclust._runtime.devices import device_if_present, to_device
from gpuclust._runtime.memory import fits_memory, require_memory
from gpuclust._runtime.settings import chosen_device, settings
from gpuclust._runtime.sparse import is_sparse, stored_values

STATE_BYTES_PER_ROW = 40  # what labels, seeding and temporaries take, for rows in memory
LARGEST_MAPPED_COPY = 1 << 30  # bytes; a memory-mapped file whose converted copy would be larger is streamed
SMALL_INPUT = 1 << 20  # this many values fit any device, so its memory need not be asked for
SHARE_OF_DEVICE = 0.6  # input whose copies and state need more of the device's memory than this is streamed


def open_rows(X: Any, sample_weight: Any = None, *, device: str | None, takes_sparse: bool = False) -> Rows:
    """Validate training rows, and hold them whole in memory. Sparse X is an error unless `takes_sparse` is set."""
    return _load(X, sample_weight, chosen_device(device), takes_sparse).fittable()


def open_new_rows(X: Any, sample_weight: Any = None, *, device: str | None, takes_sparse: bool = False) -> Rows:
    """Validate rows for a fitted model, and hold them whole in memory, on `device` if this machine has it."""
    return _load(X, sample_weight, device_if_present(device), takes_sparse)


def open_dataset(
    X: Any,
    sample_weight: Any = None,
    *,
    device: str | None,
    embed: Embed | None = None,
    keeps_16_bits: bool = False,
    takes_sparse: bool = True,
) -> Dataset:
    """Validate training rows, and hold them in memory, as a stream or on Dask.

    `embed` turns rows into a metric's points. With `keeps_16_bits`, 16-bit floats on a card are left as they are. Only
    k-means' kernels read those. Sparse X is an error unless `takes_sparse` is set.
    """
    return _open(X, sample_weight, chosen_device(device), embed, keeps_16_bits, takes_sparse).fittable()


def open_new_dataset(
    X: Any, sample_weight: Any = None, *, device: str | None, embed: Embed | None = None, takes_sparse: bool = True
) -> Dataset:
    """Validate rows for a fitted model, and hold them in memory, as a stream or on Dask.

    They go to `device` if this machine has it. `embed` turns rows into a metric's points.
    """
    return _open(X, sample_weight, device_if_present(device), embed, takes_sparse=takes_sparse)


def open_rows_to_label(X: Any, *, device: str | None, embed: Embed | None) -> Dataset:
    """Open new rows whose only use is to find their nearest centres.

    On a card, that search checks their values too. It doesn't need the columns of sparse rows to be sorted.
    """
    device = device_if_present(device)
    if embed is None and is_sparse(X):
        matrix = as_sparse_matrix(X, needs_sorting=False)
        return hold(matrix, None, stored_values(X), check_values(matrix))
    is_float = "float" in str(getattr(X, "dtype", ""))  # integers may be too long for that search
    stays_on_card = is_float and embed is None and device != "cpu" and not is_sparse(X) and card_of(X) is not None
    if stays_on_card and takes_cuda_kernels(matrix := _as_matrix_on(device, X, keeps_16_bits=True)):
        return UncheckedRows(matrix, source=X)
    return _open(X, None, device, embed)


def _as_matrix_on(device: str | None, X: Any, keeps_16_bits: bool) -> Array:
    """Return X as a matrix of floats on the device, or where it lies if that is None. Its values are not checked.

    With `keeps_16_bits`, 16-bit floats on a card are not converted if the CUDA kernels will read them.
    """
    short = borrowed_in_16_bits(X) if keeps_16_bits and device != "cpu" else None
    if short is not None and takes_cuda_kernels(short):
        check_shape(short.shape, "X")
        return contiguous(short if device is None else to_device(short, device))
    return as_matrix(X) if device is None else to_device(as_matrix(X), device)


def embedded(rows: Rows, embed: Embed | None) -> Rows:
    """Return a dataset of the points that `embed` makes of these rows, or the rows themselves if it is None."""
    if embed is None:
        return rows
    with rows:
        n_bytes = 8 * rows.n_rows * rows.values_per_row
        require_memory(n_bytes, f"Putting {rows.n_rows:,} rows on the unit sphere", rows.X)
        block = embed(rows.whole)
        points = rows.holding(block.X, kind_for(block.X))
        points.reweigh(block.weights)
    return points


def _load(X: Any, sample_weight: Any, device: str | None, takes_sparse: bool, keeps_16_bits: bool = False) -> Rows:
    """Convert and validate X and its weights, and hold them whole, with their blank rows and long integers noted."""
    if takes_sparse and is_sparse(X):
        matrix = as_sparse_matrix(X)
        X = stored_values(X)  # results go where these lie
    else:
        matrix = _as_matrix_on(device, X, keeps_16_bits)
    with current_device(matrix):
        weights = None if sample_weight is None else as_weights(sample_weight, matrix)
        matrix, is_blank, magnitudes = checked_rows(matrix, weights, 0, X)
        rows = hold(matrix, weights, matrix if X is None else X, magnitudes)
        rows.is_blank = is_blank
        rows.largest_value = magnitudes.largest
        if magnitudes.largest >= LONG and item_size(matrix) == 8 and not is_sparse(matrix):
            residuals = rounding_residuals(X, matrix)
            rows.set_residuals(None if residuals is None else with_blanks_filled(residuals, is_blank))
    return rows


def _open(
    X: Any,
    sample_weight: Any,
    device: str | None,
    embed: Embed | None,
    keeps_16_bits: bool = False,
    takes_sparse: bool = True,
) -> Dataset:
    """Return the kind of dataset that suits X: on Dask, streamed if it is too large to hold, or else in memory."""
    if compat.is_dask_array(X):
        from gpuclust._data.dask import DaskRows

        return DaskRows(X, sample_weight, device).check_blocks(embed)

    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and not is_masked(X):
        like = np.empty(0) if device is None else to_device(np.empty(0), device)
        if _is_too_large(X, like, embed):
            with StreamedRows(np.asarray(X), sample_weight, like) as streamed:
                return streamed.check_blocks(embed)

    with _load(X, sample_weight, device, takes_sparse, keeps_16_bits=keeps_16_bits and embed is None) as rows:
        bytes_per_row = STATE_BYTES_PER_ROW + 8 * rows.values_per_row * bool(embed)
        require_memory(rows.n_rows * bytes_per_row, f"Holding {rows.n_rows:,} rows", rows.X)
        return embedded(rows, embed)


def _is_too_large(X: np.ndarray, like: Array, embed: Embed | None) -> bool:
    """Return whether X must be streamed, because its copies and per-row state won't fit the device of `like`."""
    if X.size < SMALL_INPUT and settings().memory_limit is None:
        return False
    dtype = float_dtype_for(X.dtype)
    stays_on_host = compat.is_numpy_array(like)
    is_usable = X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned and stays_on_host
    converted_bytes = 0 if is_usable else X.size * dtype.itemsize
    embedded_bytes = 0 if embed is None else X.size * 8
    copies = converted_bytes + embedded_bytes
    needed = copies + STATE_BYTES_PER_ROW * len(X)
    is_large_file = isinstance(X, np.memmap) and stays_on_host and copies > LARGEST_MAPPED_COPY
    return is_large_file or not fits_memory(needed) or needed > SHARE_OF_DEVICE * capacity(like)
