"""Opening a user's input: whole, or for k-means and PCA also a block at a time or on Dask.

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

STATE_BYTES_PER_ROW = 40  # labels, seeding and temporaries, for rows in memory
LARGEST_MAPPED_COPY = 1 << 30  # a memory-mapped file is never converted into more than this at once
SMALL_INPUT = 1 << 20  # values; this many fit any device
SHARE_OF_DEVICE = 0.6  # of its memory; input whose copies need more is streamed


def open_rows(X: Any, sample_weight: Any = None, *, device: str | None, takes_sparse: bool = False) -> Rows:
    return _load(X, sample_weight, chosen_device(device), takes_sparse).fittable()


def open_new_rows(X: Any, sample_weight: Any = None, *, device: str | None, takes_sparse: bool = False) -> Rows:
    return _load(X, sample_weight, device_if_present(device), takes_sparse)


def open_dataset(
    X: Any, sample_weight: Any = None, *, device: str | None, embed: Embed | None = None, keeps_16_bits: bool = False
) -> Dataset:
    """Validate training rows, and hold them in memory, as a stream or on Dask.

    With `keeps_16_bits`, 16-bit floats on a card are left as they are. Only k-means' kernels read those.
    """
    return _open(X, sample_weight, chosen_device(device), embed, keeps_16_bits).fittable()


def open_new_dataset(X: Any, sample_weight: Any = None, *, device: str | None, embed: Embed | None = None) -> Dataset:
    return _open(X, sample_weight, device_if_present(device), embed)


def open_rows_to_label(X: Any, *, device: str | None, embed: Embed | None) -> Dataset:
    """Open new rows whose only use is to find their nearest centres. On a card, that search checks their values too."""
    device = device_if_present(device)
    is_float = "float" in str(getattr(X, "dtype", ""))  # integers may be too long for that search
    stays_on_card = is_float and embed is None and device != "cpu" and not is_sparse(X) and card_of(X) is not None
    if stays_on_card and takes_cuda_kernels(matrix := _as_matrix_on(device, X, keeps_16_bits=True)):
        return UncheckedRows(matrix, source=X)
    return _open(X, None, device, embed)


def _as_matrix_on(device: str | None, X: Any, keeps_16_bits: bool) -> Array:
    short = borrowed_in_16_bits(X) if keeps_16_bits and device != "cpu" else None
    if short is not None and takes_cuda_kernels(short):
        check_shape(short.shape, "X")
        return contiguous(short if device is None else to_device(short, device))
    return as_matrix(X) if device is None else to_device(as_matrix(X), device)


def embedded(rows: Rows, embed: Embed | None) -> Rows:
    """Return rows that hold the points which a metric makes of these."""
    if embed is None:
        return rows
    with rows:
        require_memory(
            8 * rows.n_rows * rows.values_per_row, f"Putting {rows.n_rows:,} rows on the unit sphere", rows.X
        )
        block = embed(rows.whole)
        points = rows.holding(block.X, kind_for(block.X))
        points.reweigh(block.weights)
    return points


def _load(X: Any, sample_weight: Any, device: str | None, takes_sparse: bool, keeps_16_bits: bool = False) -> Rows:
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
        if magnitudes.largest > LONG and item_size(matrix) == 8 and not is_sparse(matrix):
            residuals = rounding_residuals(X, matrix)
            rows.set_residuals(None if residuals is None else with_blanks_filled(residuals, is_blank))
    return rows


def _open(X: Any, sample_weight: Any, device: str | None, embed: Embed | None, keeps_16_bits: bool = False) -> Dataset:
    if compat.is_dask_array(X):
        from gpuclust._data.dask import DaskRows

        return DaskRows(X, sample_weight, device).check_blocks(embed)

    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and not is_masked(X):
        like = np.empty(0) if device is None else to_device(np.empty(0), device)
        if _is_too_large(X, like, embed):
            with StreamedRows(np.asarray(X), sample_weight, like) as streamed:
                return streamed.check_blocks(embed)

    with _load(X, sample_weight, device, takes_sparse=True, keeps_16_bits=keeps_16_bits and embed is None) as rows:
        bytes_per_row = STATE_BYTES_PER_ROW + 8 * rows.values_per_row * bool(embed)
        require_memory(rows.n_rows * bytes_per_row, f"Holding {rows.n_rows:,} rows", rows.X)
        return embedded(rows, embed)


def _is_too_large(X: np.ndarray, like: Array, embed: Embed | None) -> bool:
    if X.size < SMALL_INPUT and settings().memory_limit is None:
        return False
    dtype = float_dtype_for(X.dtype)
    is_usable = X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned and compat.is_numpy_array(like)
    copies = X.size * (dtype.itemsize * (not is_usable) + 8 * bool(embed))
    needed = copies + STATE_BYTES_PER_ROW * len(X)
    is_large_file = isinstance(X, np.memmap) and compat.is_numpy_array(like) and copies > LARGEST_MAPPED_COPY
    return is_large_file or not fits_memory(needed) or needed > SHARE_OF_DEVICE * capacity(like)
