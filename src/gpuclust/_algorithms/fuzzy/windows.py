"""Each row's window: itself, and those of its nearest rows that count it among theirs."""

import math

from gpuclust._index.tree import TreeIndex
from gpuclust._ops.fuzzy import Windows
from gpuclust._runtime.arrays import Array, namespace, row_numbers, take_rows
from gpuclust._runtime.tiles import fill_by_tiles


def mutual_windows(X: Array, n_neighbors: int, squared_reach: float = math.inf) -> Windows:
    """X must have no two rows alike. Rows out of reach of each other share no window."""
    xp, size = namespace(X), min(n_neighbors + 1, X.shape[0])
    squared, nearest = TreeIndex(X).k_nearest(size)
    own = xp.astype(row_numbers(X), xp.int32)[:, None]

    def mirror_slots(rows: slice) -> Array:
        is_me = take_rows(nearest, nearest[rows, :]) == own[rows, :, None]
        is_linked = xp.any(is_me, axis=2) & (squared[rows, :] <= squared_reach)
        return xp.where(is_linked, xp.argmax(xp.astype(is_me, xp.int8), axis=2), -1)

    slots = fill_by_tiles(mirror_slots, X, 8 * size * size, xp.int32, (size,))
    return Windows(xp.where(slots >= 0, nearest, own), slots >= 0, xp.where(slots >= 0, slots, 0))
