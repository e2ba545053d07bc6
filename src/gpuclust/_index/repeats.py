"""Finding rows that repeat, so that a search need meet each only once."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._index.points import GivenRows, LongPoints, SearchPoints
from gpuclust._index.protocol import NeighborIndex
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.shared.rounding import frame_of
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, placed_like, row_numbers
from gpuclust._runtime.scatter import chain_ends
from gpuclust._runtime.sorting import sum_by_label
from gpuclust._runtime.sparse import Columns, is_sparse, values_per_row
from gpuclust._runtime.threads import long_step
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

LEAST_ROWS = 2000  # with fewer rows, copies cost a search too little to be worth finding
LEAST_TREE_FEATURES = 8  # with fewer features, a tree prunes copies as quickly as they could be merged
SAMPLE_PER_ROOT = 4  # the sample has this many times √n rows; if every row has one copy, it then holds about 8 pairs
LEAST_PAIRS = 6  # merging pays only if the sample holds this many pairs of copies


class Repeats(NamedTuple):
    """Groups of equal rows, each of which is represented by its first row."""

    firsts: Array  # the rows that stand for the others, in order
    places: Array  # for each row, the place in `firsts` of an equal row that is no later

    @classmethod
    def from_first_copies(cls, first_copies: Array) -> "Repeats":
        """Return the repeats in which row `first_copies[i]` represents row i, and also represents itself."""
        xp = namespace(first_copies)
        (firsts,) = xp.nonzero(first_copies == row_numbers(first_copies))
        return cls(firsts, xp.searchsorted(firsts, xp.astype(first_copies, firsts.dtype)))

    def totals(self, weights: Array | None) -> Array:
        """Return the weight of the rows that each of `firsts` stands for."""
        xp = namespace(self.places)
        if weights is None:
            weights = xp.ones(self.places.shape[0], dtype=xp.float64, device=device_of(self.places))
        if self.firsts.shape[0] == self.places.shape[0]:
            return weights
        return long_step(lambda: sum_by_label(weights, self.places, self.firsts.shape[0]), weights)


def find_repeats(points: SearchPoints, least_features: int = LEAST_TREE_FEATURES) -> Repeats | None:
    """Return the groups of equal rows if a sample shows many copies, and otherwise None.

    Rows of under `least_features` features are not searched. A few copies may be left apart, but unequal rows are never
    joined.
    """
    if isinstance(points, GivenRows) or points.n_rows < LEAST_ROWS or points.X.shape[1] < least_features:
        return None
    xp = namespace(points.X)
    X = xp.concat(list(points), axis=1) if isinstance(points, LongPoints) else points.X
    return _group_copies(X, _keys_of(X)) if _sample_has_copies(X) else None


def _sample_has_copies(X: Array) -> bool:
    """Return whether a random sample of the rows holds at least `LEAST_PAIRS` pairs of copies."""
    xp = namespace(X)
    n = X.shape[0]
    rng = np.random.default_rng(0)
    sample = placed_like(rng.choice(n, SAMPLE_PER_ROOT * math.isqrt(n), replace=False), X)
    keys = xp.sort(_keys_of(xp.take(X, sample, axis=0)), stable=False)
    return int(xp.count_nonzero(keys[1:] == keys[:-1])) >= LEAST_PAIRS


def copies_on_every_path(rows: Array | LongPoints) -> Repeats:
    """Return the groups of equal rows, for work whose result depends on them. Every path finds the same groups.

    The last bits of a product differ between paths, so dense rows are sorted by the reference's distance from a random
    point among them.
    """
    if is_sparse(rows):
        return _group_copies(rows, _keys_of(rows))
    X = namespace(rows.X).concat(list(rows), axis=1) if isinstance(rows, LongPoints) else rows
    xp = namespace(X)
    frame = frame_of(X)
    point = frame.origin + np.random.default_rng(1).random((1, X.shape[1])) / frame.scale
    one_label = xp.zeros(X.shape[0], dtype=xp.int32, device=device_of(X))
    return _group_copies(X, squared_distance_to_own(X, placed_like(point, X), one_label))


def _group_copies(X: Array, keys: Array) -> Repeats:
    """Return the groups of equal rows that sorting brings together.

    Equal rows have equal `keys`, so the rows are sorted by those. Each is then compared with the one before it, because
    unequal rows can share a key too.
    """
    xp = namespace(X)
    order = long_step(lambda: xp.argsort(keys, stable=True), keys)
    before = xp.concat([order[:1], order[:-1]])

    def differs(part: slice) -> Array:
        unequal = xp.take(X, order[part], axis=0) != xp.take(X, before[part], axis=0)
        return np.diff(unequal.indptr) > 0 if is_sparse(unequal) else xp.any(unequal, axis=1)

    # A run also starts wherever the row numbers fail to rise, so that its first row is its earliest.
    starts_run = fill_by_tiles(differs, order, 32 * values_per_row(X), xp.bool) | (order <= before)
    runs = xp.cumulative_sum(xp.astype(starts_run, xp.int64), axis=0) - 1
    run_of_each_row = xp.take(runs, long_step(lambda: xp.argsort(order, stable=False), order))
    return Repeats.from_first_copies(xp.take(order[starts_run], run_of_each_row))


def _keys_of(X: Array) -> Array:
    """Return each row's product with a fixed random direction."""
    X = Columns.used_by(X).narrowed(X) if is_sparse(X) else X
    direction = placed_like(np.random.default_rng(1).random(X.shape[1]), X)
    bytes_per_row = IN_CACHE * values_per_row(X)
    return fill_by_tiles(lambda part: as_float64(X[part, :]) @ direction, X, bytes_per_row, namespace(X).float64)


def all_repeats(index: NeighborIndex) -> Repeats:
    """Return the groups of equal rows in an index, with none missed. Each row's nearest neighbour is its first copy."""
    _, nearest = index.k_nearest(1)
    return repeats_by_chains(nearest[:, 0])


def repeats_by_chains(earlier: Array) -> Repeats:
    """Return the groups that result when each row i joins row `earlier[i]`, which is no later than i.

    Each chain is followed to its end, the row that joins itself, which represents the group.
    """
    return Repeats.from_first_copies(chain_ends(earlier))
