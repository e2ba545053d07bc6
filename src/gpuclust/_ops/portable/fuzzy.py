"""Fuzzy memberships, and the sums that they weigh."""

from gpuclust._ops.fuzzy import FuzzySums, ShareOut, weigh_tile
from gpuclust._ops.product_filter import Targets
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace
from gpuclust._runtime.tiles import fold_tiles


class FuzzySweep:
    def __init__(self, X: Array, weights: Array | None, k: int, origin: Array, share_out: ShareOut) -> None:
        self.X, self.weights, self.origin, self.share_out = X, weights, origin, share_out
        self.memberships = namespace(X).zeros((X.shape[0], k), dtype=X.dtype, device=device_of(X))

    def step(self, centers: Array, m: float, scales: Array) -> FuzzySums:
        xp, targets = namespace(centers), Targets((centers - self.origin) * scales)

        def tile_sums(rows: slice) -> FuzzySums:
            tile = as_float64(self.X[rows, :]) - self.origin
            squared = targets.squared_distances(tile * scales)
            memberships = self.share_out(squared, m)
            stored = xp.astype(memberships, self.X.dtype)
            changes = as_float64(stored - self.memberships[rows, :])
            self.memberships[rows, :] = stored
            weights = None if self.weights is None else self.weights[rows]
            return weigh_tile(tile, weights, memberships, m, changes, self.origin, squared)

        return fold_tiles(tile_sums, FuzzySums.combined_with, self.X, 2 * targets.bytes_per_row)
