"""The masses of k-means++."""

from collections.abc import Iterator
from itertools import islice
from operator import add, sub

from gpuclust._ops.seeding import MASS_BINS, best_candidate, draw_rows, mass_bins
from gpuclust._ops.shared.exact import split
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._runtime.arrays import Array, device_of, down_columns, namespace
from gpuclust._runtime.tiles import fold_tiles, map_tiles


class SeedingMass:
    def __init__(self, X: Array, weights: Array | None, first_row: int) -> None:
        self.xp = xp = namespace(X)
        self.X = X
        self.weights = xp.ones(X.shape[0], dtype=xp.float64, device=device_of(X)) if weights is None else weights
        self.closest = xp.full(X.shape[0], xp.inf, dtype=xp.float64, device=device_of(X))
        self._add_seed(X[first_row : first_row + 1, :])

    def draw(self, fractions: Array) -> Array:
        return draw_rows(self.closest * self.weights, fractions)

    def add_best(self, candidates: Array) -> Array:
        xp = self.xp
        if (largest := float(xp.max(self.closest * self.weights))) == 0:
            return xp.full_like(candidates[:1], -1)
        bins = mass_bins(largest, self.X.shape[0])
        targets = Targets(xp.take(self.X, candidates, axis=0))

        def pieces_of(closest: Array, rows: slice) -> Iterator[Array]:
            # What is left for one more bin is dropped.
            return islice(split(closest * self.weights[rows][:, None], bins._replace(n_bins=MASS_BINS + 1)), MASS_BINS)

        def gains_of(rows: slice) -> Array:
            before = pieces_of(self.closest[rows][:, None], rows)
            after = pieces_of(self._closest_with(targets, rows), rows)
            return xp.stack([down_columns(xp.sum, removed) for removed in map(sub, before, after)])

        best = candidates
        if candidates.shape[0] > 1:
            best = xp.take(candidates, best_candidate(fold_tiles(gains_of, add, self.X, 2 * targets.bytes_per_row)))
        self._add_seed(xp.take(self.X, best, axis=0))
        return best

    def _add_seed(self, seed: Array) -> None:
        targets = Targets(seed)

        def update(rows: slice) -> None:
            self.closest[rows] = self._closest_with(targets, rows)[:, 0]

        map_tiles(update, self.X, targets.bytes_per_row)

    def _closest_with(self, candidates: Targets, rows: slice) -> Array:
        """Return a column for each candidate: each row's squared distance to its nearest seed, were that one added."""
        tile = self.X[rows, :]
        so_far = self.closest[rows][:, None]
        lower = candidates.lower_bounds(tile)[0]
        return self.xp.minimum(candidates.exact_where(lower < so_far, tile, lower), so_far)
