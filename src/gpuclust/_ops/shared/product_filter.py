"""Squared distances from a matrix product on the array API, checked against the reference where that is not enough.

The product is always float64: a library's float32 product may silently be tf32, which no bound covers.
"""

import numpy as np

from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance, median_row
from gpuclust._runtime.arrays import Array, as_float64, joined, namespace, squared_norms, sum_in_order
from gpuclust._runtime.threads import spans

VALUE_ACCURACY = 1e-9
LEAST_PAIRS_PER_STEP = 256  # fewer would spend the time in Python


def reference(A: Array, B: Array) -> Array:
    """The squared distance from each row of A to the same row of B."""
    difference = as_float64(A) - as_float64(B)
    return add_features(difference * difference)


def distance_from_gaps(gaps: Array, norm: float | None) -> Array:
    """Return each row's sum of squares, or with a norm of 1 or infinity the sum or the largest of its magnitudes."""
    if norm is None:
        return add_features(gaps * gaps)
    xp = namespace(gaps)
    return add_features(xp.abs(gaps)) if norm == 1 else xp.max(xp.abs(gaps), axis=1)


def add_features(terms: Array) -> Array:
    """Each row's sum, strictly from left to right."""
    if isinstance(terms, np.ndarray) and terms.shape[0] < LEAST_PAIRS_PER_STEP:
        return sum_in_order(terms, axis=1)
    total = terms[:, 0]
    for feature in range(1, terms.shape[1]):
        total = total + terms[:, feature]
    return total


class Targets:
    """Rows that many tiles will be compared with."""

    def __init__(self, rows: Array) -> None:
        self.xp = namespace(rows)
        self.rows = as_float64(rows)
        self.origin = median_row(self.rows)
        centred = self.rows - self.origin
        self.norms = squared_norms(centred)
        self.minus_twice = -2 * centred.T
        self.tolerance = float64_tolerance(rows.shape[1])
        self.bytes_per_row = 40 * rows.shape[0] + 32 * rows.shape[1]

    def lower_bounds(self, tile: Array) -> tuple[Array, Array]:
        """Lower bounds on all squared distances, and the tile's norms for `slack`."""
        centred = as_float64(tile) - self.origin
        norms = squared_norms(centred)
        lower = centred @ self.minus_twice
        lower += (1 - self.tolerance) * self.norms - FLOAT64_FLOOR
        lower += (1 - self.tolerance) * norms[:, None]
        return lower, norms

    def slack(self, row_norms: Array, target_norms: Array) -> Array:
        """How far above its lower bound a squared distance can be."""
        return 2 * self.tolerance * (row_norms + target_norms) + 2 * FLOAT64_FLOOR

    def squared_distances(self, tile: Array) -> Array:
        lower, norms = self.lower_bounds(tile)
        return self.exact_where(self.slack(norms[:, None], self.norms) > VALUE_ACCURACY * lower, tile, lower)

    def exact_pairs(self, tile: Array, rows: Array, targets: Array) -> Array:
        take = self.xp.take
        parts = spans(rows.shape[0], max(tile.shape[0], LEAST_PAIRS_PER_STEP))
        return joined([reference(take(tile, rows[p], axis=0), take(self.rows, targets[p], axis=0)) for p in parts])

    def exact_where(self, wanted: Array, tile: Array, otherwise: Array) -> Array:
        """The reference's squared distance for the wanted pairs, and `otherwise` for the rest."""
        xp = self.xp
        rows, targets = xp.nonzero(wanted)
        if rows.shape[0] == 0:
            return otherwise
        exact = self.exact_pairs(tile, rows, targets)
        # There is no scatter, so each wanted pair looks its value up by its rank.
        rank = xp.cumulative_sum(xp.astype(xp.reshape(wanted, (-1,)), xp.int64), axis=0)
        spread = xp.take(xp.concat([exact[:1], exact]), rank)
        return xp.where(wanted, xp.reshape(spread, wanted.shape), otherwise)
