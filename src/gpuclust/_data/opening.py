"""Opening a user's input: whole, or for k-means and PCA also a block at a time or on Dask.

A fit must run on the device that it names. New rows for a fitted model go there only if it exists, so that a model
runs on any machine.
"""

from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._data.containers import is_masked
from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.long_integers import LONG, rounding_residuals
from gpuclust._data.out_of_core import Embed
from gpuclust._data.streamed import StreamedRows
from gpuclust._data.validation import as_matrix, as_sparse_matrix, as_weights, check_values, float_dtype_for
from gpuclust._runtime.arrays import Array, current_device, item_size
from gpuclust._runtime.capacity import capacity
from gpuclust._runtime.devices import device_if_present, to_device
from gpuclust._runtime.memory import fits_memory, require_memory
from gpuclust._runtime.settings import chosen_device, settings
from gpuclust._runtime.sparse import is_sparse, values_per_row

STATE_BYTES_PER_ROW = 40  # labels, seeding and temporaries, for rows in memory
LARGEST_MAPPED_COPY = 1 << 30  # a memory-mapped file is never converted into more than this at once
SMALL_INPUT = 1 << 20  # values; this many fit any device
SHARE_OF_DEVICE = 0.6  # of its memory; input whose copies need more is streamed


def open_rows(X: Any, sample_weight: Any = None, *, device: str | None, takes_sparse: bool = False) -> Rows:
    return _load(X, sample_weight, chosen_device(device), takes_sparse).fittable()


def open_new_rows(X: Any, sample_weight: Any = None, *, device: str | None, takes_sparse: bool = False) -> Rows:
    return _load(X, sample_weight, device_if_present(device), takes_sparse)


def open_dataset(X: Any, sample_weight: Any = None, *, device: str | None, embed: Embed | None = None) -> Dataset:
    return _open(X, sample_weight, chosen_device(device), embed).fittable()


def open_new_dataset(X: Any, sample_weight: Any = None, *, device: str | None, embed: Embed | None = None) -> Dataset:
    return _open(X, sample_weight, device_if_present(device), embed)


def _load(X: Any, sample_weight: Any, device: str | None, takes_sparse: bool) -> Rows:
    if takes_sparse and is_sparse(X):
        matrix, X = as_sparse_matrix(X), getattr(X, "data", X)  # results go where the stored values lie
    else:
        matrix = as_matrix(X) if device is None else to_device(as_matrix(X), device)
    with current_device(matrix):
        largest_value = check_values(matrix, source=X)
        rows = Rows(matrix, None if sample_weight is None else as_weights(sample_weight, matrix), source=X)
        rows.largest_value = largest_value
        if largest_value > LONG and item_size(matrix) == 8 and not is_sparse(matrix):
            rows.residuals = rounding_residuals(X, matrix)
    return rows


def _open(X: Any, sample_weight: Any, device: str | None, embed: Embed | None) -> Dataset:
    if compat.is_dask_array(X):
        from gpuclust._data.dask import DaskRows

        return DaskRows(X, sample_weight, device).check_blocks(embed)

    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and not is_masked(X):
        like = np.empty(0) if device is None else to_device(np.empty(0), device)
        if _is_too_large(X, like, embed):
            with StreamedRows(np.asarray(X), sample_weight, like) as streamed:
                return streamed.check_blocks(embed)

    with _load(X, sample_weight, device, takes_sparse=True) as rows:
        bytes_per_row = STATE_BYTES_PER_ROW + 8 * values_per_row(rows.X) * bool(embed)
        require_memory(rows.n_rows * bytes_per_row, f"Holding {rows.n_rows:,} rows", rows.X)
        if embed is not None:
            block = embed(Block(rows.X, rows.weights, 0))
            rows.X, rows.residuals = block.X, None
            rows.reweigh(block.weights)
        return rows


def _is_too_large(X: np.ndarray, like: Array, embed: Embed | None) -> bool:
    if X.size < SMALL_INPUT and settings().memory_limit is None:
        return False
    dtype = float_dtype_for(X.dtype)
    is_usable = X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned and compat.is_numpy_array(like)
    copies = X.size * (dtype.itemsize * (not is_usable) + 8 * bool(embed))
    needed = copies + STATE_BYTES_PER_ROW * len(X)
    is_large_file = isinstance(X, np.memmap) and compat.is_numpy_array(like) and copies > LARGEST_MAPPED_COPY
    return is_large_file or not fits_memory(needed) or needed > SHARE_OF_DEVICE * capacity(like)
