"""Fuzzy memberships, and the sums that they weigh."""

from gpuclust._arrays import Array, as_float64, device_of, namespace
from gpuclust._ops.fuzzy_sums import FuzzySums
from gpuclust._ops.portable.distance import Targets
from gpuclust._ops.portable.tiles import fold_tiles
from gpuclust._ops.rounding import LEAST_RATIO


class FuzzySweep:
    def __init__(self, X: Array, weights: Array | None, n_centers: int, origin: Array) -> None:
        self.X, self.weights, self.origin = X, weights, origin
        self.memberships = namespace(X).zeros((X.shape[0], n_centers), dtype=X.dtype, device=device_of(X))

    def step(self, centers: Array, m: float, scales: Array) -> FuzzySums:
        xp, targets = namespace(centers), Targets((centers - self.origin) * scales)

        def tile_sums(rows: slice) -> FuzzySums:
            tile = as_float64(self.X[rows, :]) - self.origin
            squared = targets.squared_distances(tile * scales)
            # Ratios to the nearest centre lie in [0, 1], so no power of them overflows.
            nearest = xp.min(squared, axis=1, keepdims=True)
            ratios = xp.where(squared > nearest, nearest / xp.where(squared > 0, squared, 1.0), 1.0)
            shares = xp.where(ratios > LEAST_RATIO, ratios, 0.0) ** (1 / (m - 1))
            memberships = shares / xp.sum(shares, axis=1, keepdims=True)
            stored = xp.astype(memberships, self.X.dtype)
            changes = as_float64(stored - self.memberships[rows, :])
            self.memberships[rows, :] = stored
            weights = None if self.weights is None else self.weights[rows]
            return weigh_tile(tile, weights, memberships, m, changes, self.origin, squared)

        return fold_tiles(tile_sums, FuzzySums.combined_with, self.X, 2 * targets.bytes_per_row)


def membership_sums(
    X: Array, weights: Array | None, origin: Array, memberships: Array, earlier: Array, m: float
) -> FuzzySums:
    """The sums for given memberships. No centres made them, so the objective is 0."""

    def tile_sums(rows: slice) -> FuzzySums:
        tile, now = as_float64(X[rows, :]) - origin, as_float64(memberships[rows, :])
        return weigh_tile(tile, None if weights is None else weights[rows], now, m, now - earlier[rows, :], origin, 0.0)

    return fold_tiles(tile_sums, FuzzySums.combined_with, X, 24 * X.shape[1] + 48 * memberships.shape[1])


def weigh_tile(
    tile: Array, weights: Array | None, memberships: Array, m: float, changes: Array, origin: Array, squared: Array
) -> FuzzySums:
    xp, pulls = namespace(tile), memberships**m
    if weights is not None:
        pulls, changes = pulls * weights[:, None], xp.where(weights[:, None] > 0, changes, 0.0)
    squares, change = xp.sum(pulls, axis=1) @ (tile * tile), xp.max(xp.abs(changes))
    return FuzzySums(origin, xp.sum(pulls, axis=0), pulls.T @ tile, squares, xp.sum(pulls * squared), change)
