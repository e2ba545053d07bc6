"""Sampling rows by their squared distance to the seeds."""

from operator import add

from gpuclust._ops.paths import is_tiny
from gpuclust._ops.product_filter import Targets, reference_pairs
from gpuclust._ops.seeding import draw_rows
from gpuclust._runtime.arrays import Array, as_float64, device_of, down_columns, namespace, squared_norms, sum_in_order
from gpuclust._runtime.tiles import fold_tiles, map_tiles


class seeding_mass:
    def __init__(self, X: Array, weights: Array | None, first_row: int, n_seeds: int) -> None:
        self.X = X
        self.weights = weights
        self.xp = xp = namespace(X)
        self.is_tiny = is_tiny(X, n_seeds)
        self.closest = xp.full(X.shape[0], xp.inf, dtype=xp.float64, device=device_of(X))
        self._add_seed(X[first_row : first_row + 1, :])

    def draw(self, fractions: Array) -> Array:
        mass = self._weighted(self.closest)
        return draw_rows(mass, fractions * sum_in_order(mass, axis=0))

    def add_best(self, candidates: Array) -> Array:
        xp = self.xp
        has_mass = xp.any(self._weighted(self.closest) > 0)
        best = xp.take(candidates, xp.argmin(self._totals_with(xp.take(self.X, candidates, axis=0)), keepdims=True))
        self._add_seed(xp.take(self.X, best, axis=0))
        return xp.where(has_mass, best, -1)

    def _totals_with(self, points: Array) -> Array:
        xp = self.xp
        if self.is_tiny:
            return sum_in_order(self._weighted(xp.minimum(reference_pairs(points, self.X), self.closest)), axis=1)
        targets = Targets(points)

        def tile_totals(rows: slice) -> Array:
            closest = xp.minimum(targets.squared_distances(self.X[rows, :]), self.closest[rows][:, None])
            return down_columns(xp.sum, closest) if self.weights is None else self.weights[rows] @ closest

        return fold_tiles(tile_totals, add, self.X, targets.bytes_per_row)

    def _add_seed(self, seed: Array) -> None:
        def update(rows: slice) -> None:
            offsets = as_float64(self.X[rows, :]) - as_float64(seed)
            squared = sum_in_order(offsets * offsets, axis=1) if self.is_tiny else squared_norms(offsets)
            self.closest[rows] = self.xp.minimum(self.closest[rows], squared)

        map_tiles(update, self.X, 32 * self.X.shape[1] + 40)

    def _weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights
