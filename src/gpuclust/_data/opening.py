"""How k-means and PCA read their input: whole, a block at a time, or on Dask."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust import backend
from gpuclust._arrays import Array, current_device
from gpuclust._data.blocks import Dataset
from gpuclust._data.passing import Embed
from gpuclust._data.rows import open_rows, usable_device
from gpuclust._data.streamed import StreamedRows
from gpuclust._data.validation import float_dtype_for
from gpuclust._ops.memory import fits_memory, require_memory
from gpuclust._settings import chosen_device

STATE_BYTES_PER_ROW = 40  # labels, seeding and temporaries, for rows in memory
LARGEST_MAPPED_COPY = 1 << 30  # a memory-mapped file is never converted into more than this at once
SHARE_OF_CARD = 0.6


@contextmanager
def open_dataset(
    X: Any, sample_weight: Any = None, *, device: str | None, fitting: bool, embed: Embed | None = None
) -> Iterator[Dataset]:
    if compat.is_dask_array(X):
        from gpuclust._data.distributed import DaskRows

        # The workers may have a card where this process has none.
        on_dask = DaskRows(X, sample_weight, chosen_device(device) if fitting else usable_device(device, fitting))
        on_dask.check(embed, fitting)
        yield on_dask
        return

    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "biuf" and not np.ma.is_masked(X):
        like = backend.to_device(np.empty(0), usable_device(device, fitting) or "cpu")
        if _is_too_large(X, like, embed):
            with current_device(like):
                streamed = StreamedRows(np.asarray(X), sample_weight, like)
                streamed.check(embed, fitting)
                yield streamed
            return

    with open_rows(X, sample_weight, device=device, fitting=fitting) as rows:
        require_memory(
            rows.n_rows * (STATE_BYTES_PER_ROW + 8 * rows.n_features * bool(embed)), f"Holding {rows.n_rows:,} rows"
        )
        rows.X = rows.X if embed is None else embed(rows.X, 0)
        yield rows


def _is_too_large(X: np.ndarray, like: Array, embed: Embed | None) -> bool:
    dtype = float_dtype_for(X.dtype)
    is_usable = X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned and compat.is_numpy_array(like)
    copies = X.size * (dtype.itemsize * (not is_usable) + 8 * bool(embed))
    needed = copies + STATE_BYTES_PER_ROW * len(X)
    is_large_file = isinstance(X, np.memmap) and compat.is_numpy_array(like) and copies > LARGEST_MAPPED_COPY
    return is_large_file or not fits_memory(needed) or needed > SHARE_OF_CARD * _card_bytes(like)


def _card_bytes(like: Array) -> float:
    """All of the card's memory, not what is free now, which must not steer a result."""
    return like.device.mem_info[1] if compat.is_cupy_array(like) else float("inf")
