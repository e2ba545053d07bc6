"""Launchers for kernels/seeding.cu."""

import numpy as np

from gpuclust._ops.cuda.constants import STRIPE_ROWS, WARP
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, zeros
from gpuclust._ops.seeding import MASS_BINS, mass_bins
from gpuclust._ops.shared.rounding import difference_error, float32_scale
from gpuclust._runtime.arrays import Array, placed_like


class SeedingMass:
    def __init__(self, X: Array, weights: Array | None, first_row: int) -> None:
        n, d = X.shape
        self.X = X
        self.rows = X, n, np.int32(d)
        self.filter = float32_scale(X), difference_error(X).relative
        self.weights = weights
        self.unit_bins = mass_bins(0.5, n)
        self.n_stripes = blocks_for(n, STRIPE_ROWS)
        self.closest = empty(n, np.float64)
        self.stripe_masses = empty(self.n_stripes, np.float64)
        self.largest = empty(1, np.float64)  # of the masses
        self.next_largest = zeros(1, np.float64)
        self._accept(placed_like(np.array([first_row], np.int64), X), None, None, None)

    def draw(self, fractions: Array) -> Array:
        X, count = self.X, fractions.shape[0]
        drawn = empty(count, np.int64)
        self.gains = empty((MASS_BINS, count), np.float64)
        launch("seeding.sum_stripes", self.n_stripes, X, X.shape[0], *self._masses(), self.stripe_masses)
        launch(
            "seeding.draw_rows", count, X, X.shape[0], *self._masses(), self.stripe_masses, fractions, drawn, self.gains
        )
        return drawn

    def add_best(self, candidates: Array) -> Array:
        count = candidates.shape[0]
        improved = empty((count, self.n_stripes * STRIPE_ROWS // WARP), np.uint32)
        scored = candidates, np.int32(count), self.gains, improved, self.next_largest
        launch("seeding.score_candidates", self.n_stripes, *self.rows, *self.filter, *self._masses(), *scored)
        chosen = empty(1, np.int64)
        self._accept(candidates, self.gains, improved, chosen)
        return chosen

    def _masses(self) -> tuple[Array, Array, Array, float, float]:
        return self.weights, self.closest, self.largest, self.unit_bins.first_splitter, self.unit_bins.ratio

    def _accept(self, candidates: Array, gains: Array, improved: Array, chosen: Array) -> None:
        scored = candidates, np.int32(candidates.shape[0]), gains, improved, self.next_largest
        launch("seeding.accept_best", self.n_stripes, *self.rows, *self._masses(), *scored, chosen)
        self.largest, self.next_largest = self.next_largest, self.largest
