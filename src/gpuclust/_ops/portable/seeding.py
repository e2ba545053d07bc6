"""The masses by which k-means++ draws its seeds, on the array API."""

from collections.abc import Iterator
from itertools import islice
from operator import add, sub

from gpuclust._ops.seeding import MASS_BINS, best_candidate, draw_rows, mass_bins
from gpuclust._ops.shared.exact import Bins, split
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._runtime.arrays import Array, device_of, down_columns, namespace
from gpuclust._runtime.tiles import fold_tiles, map_tiles


class SeedingMass:
    def __init__(self, X: Array, weights: Array | None, first_row: int) -> None:
        self.xp = xp = namespace(X)
        self.X = X
        self.weights = xp.ones(X.shape[0], dtype=xp.float64, device=device_of(X)) if weights is None else weights
        # Each row's squared distance to its nearest seed.
        self.closest = xp.full(X.shape[0], xp.inf, dtype=xp.float64, device=device_of(X))
        self._add_seed(X[first_row : first_row + 1, :])

    def draw(self, fractions: Array) -> Array:
        return draw_rows(self.closest * self.weights, fractions)

    def add_best(self, candidates: Array) -> Array:
        xp = self.xp
        largest = float(xp.max(self.closest * self.weights))
        if largest == 0:
            return xp.full_like(candidates[:1], -1)
        best = candidates
        if candidates.shape[0] > 1:
            gains = self._gains(candidates, mass_bins(largest, self.X.shape[0]))
            best = xp.take(candidates, best_candidate(gains))
        self._add_seed(xp.take(self.X, best, axis=0))
        return best

    def _gains(self, candidates: Array, bins: Bins) -> Array:
        """Return the mass that each candidate would remove, as (bins, candidates)."""
        xp = self.xp
        targets = Targets(xp.take(self.X, candidates, axis=0))
        # `split` leaves its last piece unrounded, so it is given one more bin, which is dropped.
        with_remainder = bins._replace(n_bins=MASS_BINS + 1)

        def pieces_of(closest: Array, rows: slice) -> Iterator[Array]:
            return islice(split(closest * self.weights[rows][:, None], with_remainder), MASS_BINS)

        def tile_gains(rows: slice) -> Array:
            before = pieces_of(self.closest[rows][:, None], rows)
            after = pieces_of(self._closest_with(targets, rows), rows)
            return xp.stack([down_columns(xp.sum, removed) for removed in map(sub, before, after)])

        return fold_tiles(tile_gains, add, self.X, 2 * targets.bytes_per_row)

    def _add_seed(self, seed: Array) -> None:
        """Update each row's squared distance to its nearest seed, for a new seed of shape (1, d)."""
        targets = Targets(seed)

        def update(rows: slice) -> None:
            self.closest[rows] = self._closest_with(targets, rows)[:, 0]

        map_tiles(update, self.X, targets.bytes_per_row)

    def _closest_with(self, candidates: Targets, rows: slice) -> Array:
        """Return each row's squared distance to its nearest seed if a candidate were added, as (rows, candidates)."""
        tile = self.X[rows, :]
        so_far = self.closest[rows][:, None]
        lower, _ = candidates.lower_bounds(tile)
        return self.xp.minimum(candidates.exact_where(lower < so_far, tile, lower), so_far)
