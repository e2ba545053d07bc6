"""Sampling rows by their squared distance to the seeds."""

from operator import add

from gpuclust._arrays import Array, as_float64, device_of, namespace
from gpuclust._ops.portable.distance import Targets
from gpuclust._ops.portable.tiles import fold_tiles, map_tiles


def draw_rows(mass: Array, targets: Array) -> Array:
    """The rows at which the running total of `mass` passes each target. Never a row of mass 0, unless all are."""
    xp = namespace(mass)
    (present,) = xp.nonzero(mass)
    if present.shape[0] == 0:
        return xp.zeros_like(targets, dtype=xp.int64)
    # Naming the axis keeps CuPy off CUB's scan, whose rounding varies between runs.
    running = xp.cumulative_sum(xp.take(mass, present), axis=0)
    rank = xp.searchsorted(running, targets, side="right")
    return xp.take(present, xp.where(rank < present.shape[0], rank, present.shape[0] - 1))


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
