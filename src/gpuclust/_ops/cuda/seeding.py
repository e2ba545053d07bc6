"""The steps of k-means++: drawing candidates, and making a seed of the best. Launches kernels/seeding.cu."""

import numpy as np

from gpuclust._ops.cuda.constants import STRIPE_ROWS, WARP
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, zeros
from gpuclust._ops.seeding import MASS_BINS, mass_bins
from gpuclust._ops.shared.rounding import difference_error, float32_scale
from gpuclust._runtime.arrays import Array, placed_like


class SeedingMass:
    """The rows' masses as seeds are added. A mass is a row's weight times its squared distance to the nearest seed.

    Everything stays on the card, so the host never waits. Each `add_best` must follow a `draw`, which clears the
    candidates' gains.
    """

    def __init__(self, X: Array, weights: Array | None, first_row: int) -> None:
        n, d = X.shape
        self.X = X
        self.weights = weights
        self.row_arguments = X, n, np.int32(d)
        self.filter_arguments = float32_scale(X), difference_error(X).relative
        self.unit_bins = mass_bins(0.5, n)  # the kernels scale these bins to the largest mass
        self.n_stripes = blocks_for(n, STRIPE_ROWS)
        self.closest = empty(n, np.float64)  # each row's squared distance to its nearest seed
        self.stripe_masses = empty(self.n_stripes, np.float64)
        self.largest = empty(1, np.float64)  # the largest mass
        self.next_largest = zeros(1, np.float64)  # what that becomes with the seed that is being added
        self._accept(placed_like(np.array([first_row], np.int64), X), gains=None, improved=None, chosen=None)

    def draw(self, fractions: Array) -> Array:
        count = fractions.shape[0]
        drawn = empty(count, np.int64)
        self.gains = empty((MASS_BINS, count), np.float64)  # the mass that each candidate would remove, in exact bins
        masses = self.X, self.X.shape[0], *self._mass_arguments(), self.stripe_masses
        launch("seeding.sum_stripes", self.n_stripes, *masses)
        launch("seeding.draw_rows", count, *masses, fractions, drawn, self.gains)
        return drawn

    def add_best(self, candidates: Array) -> Array:
        count = candidates.shape[0]
        # For each candidate, a bit for each row: whether the candidate is nearer than the row's seed.
        improved = empty((count, self.n_stripes * STRIPE_ROWS // WARP), np.uint32)
        rows = *self.row_arguments, *self.filter_arguments, *self._mass_arguments()
        scored = candidates, np.int32(count), self.gains, improved, self.next_largest
        launch("seeding.score_candidates", self.n_stripes, *rows, *scored)
        chosen = empty(1, np.int64)
        self._accept(candidates, self.gains, improved, chosen)
        return chosen

    def _mass_arguments(self) -> tuple[Array, Array, Array, float, float]:
        """Return the arguments for seeding.cu's MASS_PARAMETERS."""
        return self.weights, self.closest, self.largest, self.unit_bins.first_splitter, self.unit_bins.ratio

    def _accept(self, candidates: Array, gains: Array, improved: Array, chosen: Array) -> None:
        """Make a seed of the candidate with the greatest gain, update the masses, and write its row to `chosen`.

        The first seed is the only candidate, and the other arguments are then None.
        """
        scored = candidates, np.int32(candidates.shape[0]), gains, improved, self.next_largest
        launch("seeding.accept_best", self.n_stripes, *self.row_arguments, *self._mass_arguments(), *scored, chosen)
        self.largest, self.next_largest = self.next_largest, self.largest
