"""Finding rows that repeat, so that a search need meet each only once."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._runtime.arrays import Array, as_float64, namespace, placed_like, row_numbers
from gpuclust._runtime.sparse import is_sparse
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

LEAST_ROWS, LEAST_FEATURES = 2000, 8  # with fewer of either, a search takes copies in its stride
SAMPLE_PER_ROOT = 4  # times the root of n; if every row has one copy, the sample then has 8 pairs
LEAST_PAIRS = 6


class Repeats(NamedTuple):
    firsts: Array  # the rows that stand for the others, in order
    places: Array  # for each row, the place in `firsts` of an equal row that is no later


def find_repeats(X: Array) -> Repeats | None:
    """None unless a sample shows many. Some copies may be left apart, but rows that differ are never joined."""
    xp, (n, d) = namespace(X), X.shape
    if is_sparse(X) or n < LEAST_ROWS or d < LEAST_FEATURES:
        return None
    rng = np.random.default_rng(0)
    direction = placed_like(rng.random(d), X)

    def keys_of(rows: Array) -> Array:
        return fill_by_tiles(lambda part: as_float64(rows[part, :]) @ direction, rows, IN_CACHE * d, xp.float64)

    sample = placed_like(rng.choice(n, SAMPLE_PER_ROOT * math.isqrt(n), replace=False), X)
    keys = xp.sort(keys_of(xp.take(X, sample, axis=0)), stable=False)
    if int(xp.count_nonzero(keys[1:] == keys[:-1])) < LEAST_PAIRS:
        return None

    order = xp.argsort(keys_of(X), stable=True)
    before = xp.concat([order[:1], order[:-1]])

    def differs(part: slice) -> Array:
        return xp.any(xp.take(X, order[part], axis=0) != xp.take(X, before[part], axis=0), axis=1)

    starts_run = fill_by_tiles(differs, order, 32 * d, xp.bool) | (order <= before)
    runs = xp.cumulative_sum(xp.astype(starts_run, xp.int64), axis=0) - 1
    first_copies = xp.take(xp.take(order[starts_run], runs), xp.argsort(order, stable=False))
    (firsts,) = xp.nonzero(first_copies == row_numbers(X))
    return Repeats(firsts, xp.searchsorted(firsts, first_copies))
