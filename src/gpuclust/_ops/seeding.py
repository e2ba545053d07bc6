"""Drawing rows by their mass, as k-means++ does. Every path draws the same rows.

A row's *mass* is its weight times the reference's squared distance to the nearest seed so far. Masses are added in the
bins of `exact.py`, counted from the largest mass down, so that the order of adding doesn't matter. A draw needs only
the first bin.
"""

import math
from typing import Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._ops.shared.exact import Bins, bins_for
from gpuclust._runtime.arrays import Array, namespace

MASS_BINS = 3  # in which candidates are compared; fewer can't tell them apart beside a very distant group
STEP_WORK = 1 << 15  # what a candidate costs in Python on the portable path, in rows compared


class SeedingMass(Protocol):
    """The masses of the rows as seeds are added. The host waits for neither step."""

    def draw(self, fractions: Array) -> Array:
        """Return the int64 rows at which the running total of the mass passes each fraction of the whole."""

    def add_best(self, candidates: Array) -> Array:
        """Make a seed of the first of these drawn rows that removes the most mass, and return it with shape (1,).

        The result is -1 if there was no mass left.
        """


class Kernels(Protocol):
    def SeedingMass(self, X: Array, weights: Array | None, first_row: int) -> SeedingMass: ...


def seeding_mass(X: Array, weights: Array | None, first_row: int, n_comparisons: int) -> SeedingMass:
    """Start from one seed. `n_comparisons` is how many candidates will be tried in all."""
    kernels: Kernels = kernels_for("seeding", X, n_comparisons * (4 + STEP_WORK // X.shape[0]))
    return kernels.SeedingMass(X, weights, first_row)


def mass_bins(largest: float, n_rows: int) -> Bins:
    """Return the bins for the masses of this many rows, and for the differences between two sets of them."""
    high = math.frexp(largest)[1]
    first_splitter, ratio, _ = bins_for(high, high, 2 * n_rows)
    return Bins(first_splitter, ratio, MASS_BINS)


def best_candidate(gains: Array) -> Array:
    """Return, with shape (1,), the first candidate whose gain is greatest. `gains` has a row for each of the bins."""
    xp = namespace(gains)
    leads = gains - xp.take(gains, xp.argmax(gains[0, :], keepdims=True), axis=1)
    return xp.argmax((leads[0, :] + leads[1, :]) + leads[2, :], keepdims=True)


def draw_rows(mass: Array, fractions: Array) -> Array:
    """Return the rows at which the running total of `mass` passes each fraction of the whole.

    A row of mass 0 is never drawn, unless all are, and then the result is row 0.
    """
    xp = namespace(mass)
    if (largest := float(xp.max(mass))) == 0:
        return xp.zeros_like(fractions, dtype=xp.int64)
    splitter = mass_bins(largest, mass.shape[0]).first_splitter
    running = xp.cumulative_sum((mass + splitter) - splitter)
    drawn = xp.searchsorted(running, fractions * running[-1], side="right")
    return xp.astype(drawn, xp.int64, copy=False)
