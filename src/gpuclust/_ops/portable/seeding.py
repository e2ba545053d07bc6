"""Sampling rows by their squared distance to the seeds."""

from operator import add

from gpuclust._arrays import Array, HostArray, device_of, namespace, placed_like, to_host
from gpuclust._ops.portable.distance import Targets
from gpuclust._ops.portable.tiles import fold_tiles, map_tiles


def draw_rows(mass: Array, targets: HostArray) -> HostArray:
    """The rows at which the running total of `mass` passes each target. Never a row of mass 0."""
    xp = namespace(mass)
    (present,) = xp.nonzero(mass)
    # Naming the axis keeps CuPy off CUB's scan, whose rounding varies between runs.
    running = xp.cumulative_sum(xp.take(mass, present), axis=0)
    rank = xp.searchsorted(running, placed_like(targets, mass), side="right")
    return to_host(xp.take(present, xp.where(rank < present.shape[0], rank, present.shape[0] - 1)))


class SeedingMass:
    def __init__(self, X: Array, weights: Array | None, first_seed: Array) -> None:
        self.X, self.weights = X, weights
        self.xp = xp = namespace(X)
        self.closest = xp.full(X.shape[0], xp.inf, dtype=xp.float64, device=device_of(X))
        self.candidates = first_seed
        self.accept(0)

    def draw(self, targets: HostArray) -> HostArray:
        return draw_rows(self._mass(), targets)

    def totals_with(self, candidates: Array) -> HostArray:
        self.candidates = candidates
        xp, targets = self.xp, Targets(candidates)

        def tile_totals(rows: slice) -> Array:
            closest = xp.minimum(targets.squared_distances(self.X[rows, :]), self.closest[rows][:, None])
            return xp.sum(closest, axis=0) if self.weights is None else self.weights[rows] @ closest

        return to_host(fold_tiles(tile_totals, add, self.X, targets.bytes_per_row))

    def accept(self, choice: int) -> None:
        xp, seed = self.xp, Targets(self.candidates[choice : choice + 1, :])

        def update(rows: slice) -> None:
            offsets = xp.astype(self.X[rows, :], xp.float64) - seed.rows
            self.closest[rows] = xp.minimum(self.closest[rows], xp.vecdot(offsets, offsets))

        map_tiles(update, self.X, seed.bytes_per_row)
        self.total = float(xp.sum(self._mass()))

    def _mass(self) -> Array:
        return self.closest if self.weights is None else self.closest * self.weights
