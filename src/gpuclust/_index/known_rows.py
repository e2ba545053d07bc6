"""Recognising the rows of a fit, where distances alone can't.

A row of a neighbour graph need not list itself, and a precomputed or measured distance from a row to itself need not
be 0. So a model keeps a 64-bit hash of each row, and a new row with the same hash is taken to be that row.
"""

import numpy as np

from gpuclust._runtime.arrays import Array, HostArray
from gpuclust._runtime.sparse import is_sparse, values_per_row
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

EMPTY = 0  # the hash of a row that has only unstored values
MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # odd, with no pattern in their bits


def row_hashes(X: Array, unstored: float) -> HostArray:
    """Return a uint64 for each row, which depends on its values and not on their dtype or on whether X is sparse.

    `unstored` is the value that a sparse matrix leaves out.
    """

    def words_of(values: HostArray) -> HostArray:
        """Return each value's bits, mixed so that an unstored value gives 0 and adds nothing to a hash."""
        words = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # the addition turns -0.0 into 0.0
        words ^= np.float64(unstored).view(np.uint64)
        words ^= words >> 32
        return words

    def of_tile(rows: slice) -> HostArray:
        tile = X[rows]
        if not is_sparse(tile):
            return words_of(tile) @ all_keys
        running = np.cumulative_sum(words_of(tile.data) * _keys_of(tile.indices), include_initial=True)
        return np.diff(running[tile.indptr])

    all_keys = None if is_sparse(X) else _keys_of(np.arange(X.shape[1]))
    return fill_by_tiles(of_tile, X, IN_CACHE // 2 * values_per_row(X), np.uint64)


def _keys_of(columns: HostArray) -> HostArray:
    """Return an odd multiplier for each column."""
    keys = columns.astype(np.uint64) + 1
    for mixer in MIXERS:
        keys *= mixer
        keys ^= keys >> 29
    return keys | 1


class KnownRows:
    """The hashes of a fit's rows, sorted for looking up."""

    def __init__(self, hashes: HostArray) -> None:
        self._hashes = hashes
        self._order = np.argsort(hashes, kind="stable")
        self._sorted = hashes[self._order]

    def find(self, hashes: HostArray) -> HostArray:
        """Return the number of the fitted row that has each hash, or -1.

        Where fitted rows are alike, or empty, only the whole matrix in its own order tells which is which.
        """
        if np.array_equal(hashes, self._hashes):
            return np.arange(len(hashes))
        places = np.minimum(self._sorted.searchsorted(hashes), len(self._sorted) - 1)
        return np.where((self._sorted[places] == hashes) & (hashes != EMPTY), self._order[places], -1)
