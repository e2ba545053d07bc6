"""How working memory is shared out.

Under a `memory_limit`, per-row state and results may take half, caches a quarter, and tiles a quarter.
"""

import math
from collections.abc import Callable
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._runtime.arrays import Array
from gpuclust._runtime.capacity import ALWAYS_FITS, require_room
from gpuclust._runtime.settings import settings

HOST_TILE_BYTES = 8 << 20  # larger tiles amortise Python's overhead; smaller ones stay in cache
DEVICE_TILE_BYTES = 512 << 20  # enough rows to fill a card
CACHE_SHARE_OF_INPUT = 0.3  # a larger cache of bounds prunes more, but must stay well under the input's size
SMALL_CACHE_BYTES = 64 << 20  # a cache this small is allowed whatever the input's size


def tile_rows(X: Array, bytes_per_row: int) -> int:
    """Return how many rows of X to work on at once, if each needs `bytes_per_row`. The thread count plays no part."""
    budget = DEVICE_TILE_BYTES if compat.is_cupy_array(X) else HOST_TILE_BYTES
    if limit := settings().memory_limit:
        budget = min(budget, limit // 4)
    return max(1, budget // bytes_per_row)


def tile_bytes_for(usual: int, most: int) -> int:
    """Return the bytes by which to size tiles: what work usually needs, or under a `memory_limit` the most it can."""
    return most if settings().memory_limit else usual


def tiles_at_once(bytes_per_tile: int) -> int | None:
    """Return how many tiles may be worked on at once under the `memory_limit`, or None if there is no limit."""
    limit = settings().memory_limit
    return max(1, limit // 4 // bytes_per_tile) if limit else None


def cache_bytes_per_row(n_rows: int, input_bytes_per_row: int) -> int:
    """Return the bytes that an optional cache, such as k-means' distance bounds, may take for each row."""
    budget = max(SMALL_CACHE_BYTES / n_rows, CACHE_SHARE_OF_INPUT * input_bytes_per_row)
    if limit := settings().memory_limit:
        budget = min(budget, limit / 4 / n_rows)
    return int(budget)


def fits_memory(n_bytes: int) -> bool:
    """Return whether per-row state or a result of this size fits its half of the `memory_limit`."""
    return 2 * n_bytes <= (settings().memory_limit or math.inf)


def require_result(n_rows: int, columns: tuple[int, ...], dtype: Any, on: Array) -> None:
    """Raise a MemoryError if a result of shape `(n_rows, *columns)` can't fit the limit or the device of `on`."""
    n_bytes = n_rows * math.prod(columns) * np.dtype(dtype).itemsize
    if n_bytes > ALWAYS_FITS or not fits_memory(n_bytes):
        shape = f"{n_rows:,} rows" + "".join(f" by {size:,} columns" for size in columns)
        require_memory(n_bytes, f"A result of {shape}", on)


def require_memory(n_bytes: int, purpose: str, on: Array) -> None:
    """Raise a MemoryError, before any work is done, if `n_bytes` can't fit `memory_limit` or the device of `on`.

    `purpose` names the work, and starts the message.
    """
    if not fits_memory(n_bytes):
        limit = settings().memory_limit
        raise MemoryError(
            f"{purpose} needs a memory_limit of at least {2 * n_bytes:,} bytes, and it is {limit:,}. "
            "Raise the limit, or pass fewer rows."
        )
    require_room(n_bytes, purpose, on)


def retry_in_smaller_tiles(work: Callable[[slice], None], rows: slice, bytes_per_row: int) -> None:
    """Call `work(rows)`, and if memory runs out, call it on each half of the rows in the same way.

    This is only for work whose result doesn't depend on how the rows are cut into tiles.
    """
    try:
        return work(rows)
    except MemoryError as error:
        if rows.stop - rows.start == 1:
            raise MemoryError(
                f"Out of memory even one row at a time, which needs {bytes_per_row:,} bytes. {error}"
            ) from error
    middle = (rows.start + rows.stop) // 2
    retry_in_smaller_tiles(work, slice(rows.start, middle), bytes_per_row)
    retry_in_smaller_tiles(work, slice(middle, rows.stop), bytes_per_row)
