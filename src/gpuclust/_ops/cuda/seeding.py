"""Launchers for kernels/seeding.cu."""

import numpy as np

from gpuclust._ops.cuda.constants import MOST_CANDIDATES, STRIPE_ROWS
from gpuclust._ops.cuda.runtime import blocks_for, launch
from gpuclust._runtime.arrays import Array, device_of, joined, namespace
from gpuclust._runtime.threads import spans


class SeedingMass:
    def __init__(self, X: Array, weights: Array | None, first_seed: Array) -> None:
        self.X, self.weights, self.xp = X, weights, namespace(X)
        self.closest = self.xp.full(X.shape[0], self.xp.inf, dtype=self.xp.float64, device=device_of(X))
        self._add_seed(first_seed)

    def draw(self, targets: Array) -> Array:
        drawn, count = self.xp.empty_like(targets, dtype=self.xp.int64), targets.shape[0]
        masses = self.closest, self.X.shape[0], self.weights, self.stripe_masses
        launch("seeding.draw_rows", blocks_for(count), *masses, targets, count, drawn)
        return drawn

    def totals_with(self, candidates: Array) -> Array:
        self.candidates, parts = candidates, spans(candidates.shape[0], MOST_CANDIDATES)
        return joined([self.xp.sum(self._stripe_masses(candidates[part, :], accept=False), axis=1) for part in parts])

    def accept(self, choice: Array) -> None:
        self._add_seed(self.xp.take(self.candidates, choice, axis=0))

    def _add_seed(self, seed: Array) -> None:
        self.stripe_masses = self._stripe_masses(seed, accept=True)
        self.total = self.xp.sum(self.stripe_masses)

    def _stripe_masses(self, candidates: Array, accept: bool) -> Array:
        (n, d), count = self.X.shape, candidates.shape[0]
        totals = self.xp.empty((count, blocks_for(n, STRIPE_ROWS)), dtype=self.xp.float64, device=device_of(self.X))
        arguments = self.X, n, np.int32(d), self.weights, candidates, np.int32(count), np.int32(accept), self.closest
        launch("seeding.weigh_candidates", totals.shape[1], *arguments, totals)
        return totals
