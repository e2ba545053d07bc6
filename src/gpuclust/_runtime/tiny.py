"""Whether float32 arithmetic could lose the difference between two rows to underflow."""

import numpy as np

from gpuclust._runtime.arrays import Array, as_float64, namespace, placed_like
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles


def differ_only_under(X: Array, least: float) -> bool:
    """Whether two rows may differ only in values smaller than this. Many embeddings have a few that don't matter."""
    xp, direction = namespace(X), placed_like(1 + np.random.default_rng(0).random(X.shape[1]), X)

    def keys_of(rows: slice) -> Array:
        tile = as_float64(X[rows, :])
        is_tiny = xp.abs(tile) < least
        tile = tile * direction
        return xp.stack([xp.sum(xp.where(part, tile, 0.0), axis=1) for part in (~is_tiny, is_tiny)], axis=1)

    keys = fill_by_tiles(keys_of, X, IN_CACHE * X.shape[1], xp.float64, (2,))
    keys = xp.take(keys, xp.argsort(keys[:, 0], stable=False), axis=0)
    return bool(xp.any((keys[1:, 0] == keys[:-1, 0]) & (keys[1:, 1] != keys[:-1, 1])))
