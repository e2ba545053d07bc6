"""Sampling rows by their squared distance to the seeds."""

from operator import add

from gpuclust._ops.product_filter import Targets
from gpuclust._ops.seeding import draw_rows
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace
from gpuclust._runtime.tiles import fold_tiles, map_tiles


class SeedingMass:
    def __init__(self, X: Array, weights: Array | None, first_seed: Array) -> None:
        self.X, self.weights = X, weights
        self.xp = xp = namespace(X)
        self.closest = xp.full(X.shape[0], xp.inf, dtype=xp.float64, device=device_of(X))
        self._add_seed(first_seed)

    def draw(self, targets: Array) -> Array:
        return draw_rows(self._mass(), targets)

    def totals_with(self, candidates: Array) -> Array:
        self.candidates = candidates
        xp, targets = self.xp, Targets(candidates)

        def tile_totals(rows: slice) -> Array:
            closest = xp.minimum(targets.squared_distances(self.X[rows, :]), self.closest[rows][:, None])
            return xp.sum(closest, axis=0) if self.weights is None else self.weights[rows] @ closest

        return fold_tiles(tile_totals, add, self.X, targets.bytes_per_row)

    def accept(self, choice: Array) -> None:
        self._add_seed(self.xp.take(self.candidates, choice, axis=0))

    def _add_seed(self, seed: Array) -> None:
        xp = self.xp

        def update(rows: slice) -> None:
            offsets = as_float64(self.X[rows, :]) - as_float64(seed)
            self.closest[rows] = xp.minimum(self.closest[rows], xp.vecdot(offsets, offsets))

        map_tiles(update, self.X, 32 * self.X.shape[1] + 40)
        self.total = xp.sum(self._mass())

    def _mass(self) -> Array:
        return self.closest if self.weights is None else self.closest * self.weights
