"""Drawing rows by their squared distance to the seeds, as k-means++ does."""

from typing import Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._runtime.arrays import Array, namespace


class SeedingMass(Protocol):
    """Each row's weight times its squared distance to the nearest seed so far."""

    total: Array

    def draw(self, targets: Array) -> Array:
        """The rows at which the running total of the mass passes each target. Any rows, if there is no mass."""

    def totals_with(self, candidates: Array) -> Array:
        """What `total` would be if each of these rows of the data became a seed."""

    def accept(self, choice: Array) -> None:
        """Make a seed of one of the last candidates. `choice` has shape (1,), so the host need not read it."""


class Kernels(Protocol):
    def SeedingMass(self, X: Array, weights: Array | None, first_seed: Array) -> SeedingMass: ...


def seeding_mass(X: Array, weights: Array | None, first_seed: Array, n_seeds: int) -> SeedingMass:
    kernels: Kernels = kernels_for("seeding", X, n_seeds)
    return kernels.SeedingMass(X, weights, first_seed)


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
