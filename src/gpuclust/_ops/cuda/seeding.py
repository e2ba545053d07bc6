"""Launchers for kernels/seeding.cu."""

import numpy as np

from gpuclust._ops.cuda.constants import FIRST_SEED, NEXT_SEED, SCORE, STRIPE_ROWS
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch
from gpuclust._ops.rounding import float32_scale
from gpuclust._runtime.arrays import Array, placed_like


class seeding_mass:
    def __init__(self, X: Array, weights: Array | None, first_row: int, n_seeds: int) -> None:
        self.X, self.weights = X, weights
        self.scale = float32_scale(X)
        self.n_stripes = blocks_for(X.shape[0], STRIPE_ROWS)
        self.closest = empty(X.shape[0], np.float64)
        self.stripe_masses = empty(self.n_stripes, np.float64)
        self._weigh(placed_like(np.array([first_row], np.int64), X), FIRST_SEED, self.stripe_masses)

    def draw(self, fractions: Array) -> Array:
        drawn = empty(fractions.shape[0], np.int64)
        masses = self.closest, self.weights, self.stripe_masses
        launch("seeding.draw_rows", drawn.shape[0], self.X, self.X.shape[0], *masses, fractions, drawn)
        return drawn

    def add_best(self, candidates: Array) -> Array:
        count = candidates.shape[0]
        totals, best = empty((count, self.n_stripes), np.float64), empty(1, np.int64)
        self._weigh(candidates, SCORE, totals)
        masses = self.stripe_masses, totals, self.n_stripes
        launch("seeding.choose_candidate", 1, self.X, *masses, candidates, np.int32(count), best)
        self._weigh(best, NEXT_SEED, self.stripe_masses)
        return best

    def _weigh(self, candidates: Array, purpose: int, totals: Array) -> None:
        n, d = self.X.shape
        arguments = (
            self.X,
            n,
            np.int32(d),
            self.scale,
            self.weights,
            candidates,
            np.int32(candidates.shape[0]),
            np.int32(purpose),
        )
        launch("seeding.weigh_candidates", self.n_stripes, *arguments, self.closest, totals)
