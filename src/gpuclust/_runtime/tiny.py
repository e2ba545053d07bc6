"""Whether float32 arithmetic could lose the difference between two rows to underflow."""

import array_api_compat as compat
import numpy as np

from gpuclust._runtime import cards
from gpuclust._runtime.arrays import Array, as_float64, namespace, placed_like
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

LEAST_UNFLUSHED = 2.0**-102  # from here up, float32 values lie 2⁻¹²⁵ apart or more, so no difference is subnormal
LEAST_SCALE = 2.0**-60


def safe_from_flushing(X: Array) -> Array:
    """X, in float64 if CuPy's float32 arithmetic, in which subnormals are 0, could change a result."""
    if not (compat.is_cupy_array(X) and X.dtype == np.float32):
        return X
    has_subnormal, has_tiny, has_ordinary = cards.magnitudes_held(X, LEAST_UNFLUSHED, LEAST_SCALE)
    is_unsafe = has_tiny and (has_subnormal or not has_ordinary or differ_only_under(X, LEAST_UNFLUSHED))
    return as_float64(X) if is_unsafe else X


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
