"""Squared distances from a matrix product on the array API, checked against the reference where that is not enough.

The product is always float64: a library's float32 product may silently be tf32, which no bound covers.
"""

import numpy as np

from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance, median_row
from gpuclust._runtime.arrays import Array, as_float64, joined, namespace, squared_norms, sum_in_order
from gpuclust._runtime.threads import spans

VALUE_ACCURACY = 1e-9  # the relative error allowed in a squared distance that is used as a value
LEAST_PAIRS_PER_STEP = 256  # in one array operation; with fewer, Python's overhead takes most of the time


def reference(A: Array, B: Array) -> Array:
    """Return the reference's float64 squared distance from each row of A to the same row of B."""
    difference = as_float64(A) - as_float64(B)
    return add_features(difference * difference)


def distance_from_gaps(gaps: Array, norm: float | None) -> Array:
    """Return a distance for each row of coordinate differences.

    `norm` is None for squared Euclidean distance, 1 for Manhattan distance, or infinity for Chebyshev distance.
    """
    if norm is None:
        return add_features(gaps * gaps)
    xp = namespace(gaps)
    return add_features(xp.abs(gaps)) if norm == 1 else xp.max(xp.abs(gaps), axis=1)


def add_features(terms: Array) -> Array:
    """Return each row's sum, added strictly from left to right as the reference requires."""
    if isinstance(terms, np.ndarray) and terms.shape[0] < LEAST_PAIRS_PER_STEP:
        return sum_in_order(terms, axis=1)
    total = terms[:, 0]
    for feature in range(1, terms.shape[1]):
        total = total + terms[:, feature]
    return total


class Targets:
    """Rows, such as centres, that are prepared for comparison with many tiles of other rows.

    Both sides are measured from the targets' median, so that fewer digits cancel in |x|² + |c|² - 2 x·c. A *norm* here
    is a squared length from that origin. Matrices have a row for each row of the tile, and a column for each target.
    """

    def __init__(self, rows: Array) -> None:
        self.xp = namespace(rows)
        self.rows = as_float64(rows)
        self.origin = median_row(self.rows)
        centred = self.rows - self.origin
        self.norms = squared_norms(centred)
        self.minus_twice = -2 * centred.T
        self.tolerance = float64_tolerance(rows.shape[1])
        self.bytes_per_row = 40 * rows.shape[0] + 32 * rows.shape[1]  # of temporaries, for each row of a tile

    def lower_bounds(self, tile: Array) -> tuple[Array, Array]:
        """Return a lower bound on the squared distance from each row to each target, and the rows' norms."""
        centred = as_float64(tile) - self.origin
        norms = squared_norms(centred)
        lower = centred @ self.minus_twice
        lower += (1 - self.tolerance) * self.norms - FLOAT64_FLOOR
        lower += (1 - self.tolerance) * norms[:, None]
        return lower, norms

    def slack(self, row_norms: Array, target_norms: Array) -> Array:
        """Return how far a squared distance can lie above its lower bound, given the norms of its two ends."""
        return 2 * self.tolerance * (row_norms + target_norms) + 2 * FLOAT64_FLOOR

    def squared_distances(self, tile: Array) -> Array:
        """Return the squared distance from each row to each target, with a relative error under VALUE_ACCURACY."""
        lower, norms = self.lower_bounds(tile)
        is_too_rough = self.slack(norms[:, None], self.norms) > VALUE_ACCURACY * lower
        return self.exact_where(is_too_rough, tile, lower)

    def exact_pairs(self, tile: Array, rows: Array, targets: Array) -> Array:
        """Return the reference's squared distance from `tile[rows[i]]` to target `targets[i]`, for each i."""
        take = self.xp.take
        parts = spans(rows.shape[0], max(tile.shape[0], LEAST_PAIRS_PER_STEP))
        return joined([reference(take(tile, rows[p], axis=0), take(self.rows, targets[p], axis=0)) for p in parts])

    def exact_where(self, wanted: Array, tile: Array, otherwise: Array) -> Array:
        """Return the matrix `otherwise`, with the reference's squared distance wherever `wanted` is true."""
        xp = self.xp
        rows, targets = xp.nonzero(wanted)
        if rows.shape[0] == 0:
            return otherwise
        exact = self.exact_pairs(tile, rows, targets)
        # The array API can't assign by index, so each wanted pair looks its value up by its rank, counted from 1.
        rank = xp.cumulative_sum(xp.astype(xp.reshape(wanted, (-1,)), xp.int64), axis=0)
        spread = xp.take(xp.concat([exact[:1], exact]), rank)
        return xp.where(wanted, xp.reshape(spread, wanted.shape), otherwise)
