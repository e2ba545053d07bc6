"""Drawing rows by their squared distance to the seeds, as k-means++ does."""

from typing import Protocol

from gpuclust._ops.paths import kernels_for_fit
from gpuclust._runtime.arrays import Array, namespace


class SeedingMass(Protocol):
    """Each row's weight times its squared distance to the nearest seed so far. The host waits for neither step."""

    def draw(self, fractions: Array) -> Array:
        """The int64 rows at which the running total of the mass passes each fraction of the whole."""

    def add_best(self, candidates: Array) -> Array:
        """Make a seed of the first of these rows that leaves the least mass. Returns it as an array of shape (1,).

        That holds -1 if there was no mass left.
        """


class Kernels(Protocol):
    def seeding_mass(self, X: Array, weights: Array | None, first_row: int, n_seeds: int) -> SeedingMass: ...


def seeding_mass(X: Array, weights: Array | None, first_row: int, n_seeds: int) -> SeedingMass:
    kernels: Kernels = kernels_for_fit("seeding", X, n_seeds, passes=3 * n_seeds)
    return kernels.seeding_mass(X, weights, first_row, n_seeds)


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
