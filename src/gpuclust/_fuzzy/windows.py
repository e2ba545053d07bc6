"""Each row's window: itself, and those of its nearest rows that count it among theirs."""

from gpuclust._ops.fuzzy import Windows
from gpuclust._ops.neighbors import NeighborIndex
from gpuclust._runtime.arrays import Array, namespace, row_numbers, take_rows
from gpuclust._runtime.tiles import fill_by_tiles


def mutual_windows(X: Array, n_neighbors: int) -> Windows:
    """X must have no two rows alike."""
    xp, size = namespace(X), min(n_neighbors + 1, X.shape[0])
    nearest = NeighborIndex(X).k_nearest(size)[1]
    own = xp.astype(row_numbers(X), xp.int32)[:, None]

    def mirror_slots(rows: slice) -> Array:
        is_me = take_rows(nearest, nearest[rows, :]) == own[rows, :, None]
        return xp.where(xp.any(is_me, axis=2), xp.argmax(xp.astype(is_me, xp.int8), axis=2), -1)

    slots = fill_by_tiles(mirror_slots, X, 8 * size * size, xp.int32, (size,))
    return Windows(xp.where(slots >= 0, nearest, own), slots >= 0, xp.where(slots >= 0, slots, 0))
