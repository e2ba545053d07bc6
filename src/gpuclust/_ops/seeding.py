"""The contract for drawing rows by their mass, as k-means++ does. Every dense path draws the same rows.

A row's *mass* is its weight times the reference's squared distance to the nearest seed so far. Masses are added in the
bins of `shared/exact.py`, counted from the largest mass down, so that the order of adding doesn't matter. A draw needs
only the first bin.
"""

import math
from typing import Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._ops.shared.exact import Bins, bins_for
from gpuclust._runtime.arrays import Array, namespace

MASS_BINS = 3  # the bins in which candidates are compared; fewer can't tell them apart beside a very distant group
STEP_WORK = 1 << 15  # what a candidate costs in Python on the portable path, in rows compared


class SeedingMass(Protocol):
    """The masses of the rows, kept up to date as seeds are added. On a GPU, the host waits for neither method."""

    def draw(self, fractions: Array) -> Array:
        """Return the int64 rows at which the running total of the mass passes each fraction of the whole."""

    def add_best(self, candidates: Array) -> Array:
        """Add as a seed the candidate row that removes the most mass, and return it with shape (1,).

        The candidates come from `draw`, and ties go to the first. The result is -1 if there was no mass left.
        """


class Kernels(Protocol):
    """What each path's `seeding` module must define."""

    def SeedingMass(self, X: Array, weights: Array | None, first_row: int) -> SeedingMass:
        """Return the masses of the rows of X when `first_row` is the only seed."""


def seeding_mass(X: Array, weights: Array | None, first_row: int, n_comparisons: int) -> SeedingMass:
    """Return the masses of the rows of X when `first_row` is the only seed.

    `n_comparisons` is how many candidates will be tried in all. It only guides the choice of path.
    """
    kernels: Kernels = kernels_for("seeding", X, n_comparisons * (4 + STEP_WORK // X.shape[0]))
    return kernels.SeedingMass(X, weights, first_row)


def mass_bins(largest: float, n_rows: int) -> Bins:
    """Return bins for summing `n_rows` masses of up to `largest`, or the differences between two sets of them."""
    high = math.frexp(largest)[1]
    bins = bins_for(high, high, 2 * n_rows)
    return Bins(bins.first_splitter, bins.ratio, MASS_BINS)


def best_candidate(gains: Array) -> Array:
    """Return, with shape (1,), the index of the first candidate that removes the most mass.

    `gains` holds the mass removed, with a row for each of the three bins and a column for each candidate.
    """
    xp = namespace(gains)
    # Subtracting the leader of the coarsest bin first keeps small differences from being rounded away.
    leader = xp.argmax(gains[0, :], keepdims=True)
    leads = gains - xp.take(gains, leader, axis=1)
    return xp.argmax((leads[0, :] + leads[1, :]) + leads[2, :], keepdims=True)


def draw_rows(mass: Array, fractions: Array) -> Array:
    """Return the rows at which the running total of `mass` passes each fraction of the whole.

    A row of mass 0 is never drawn, unless all are, and then the result is row 0.
    """
    xp = namespace(mass)
    if (largest := float(xp.max(mass))) == 0:
        return xp.zeros_like(fractions, dtype=xp.int64)
    splitter = mass_bins(largest, mass.shape[0]).first_splitter
    coarse_mass = (mass + splitter) - splitter  # the pieces in the first bin, which add up without rounding
    running = xp.cumulative_sum(coarse_mass)
    drawn = xp.searchsorted(running, fractions * running[-1], side="right")
    return xp.astype(drawn, xp.int64, copy=False)
