"""Distances between pairs of rows, from rows to centres, and summed over groups, on the array API."""

from operator import or_
from typing import Any

from gpuclust._ops import distances as contract
from gpuclust._ops.distances import Measure
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.product_filter import Targets, reference
from gpuclust._ops.shared.rounding import differ_only_under
from gpuclust._runtime.arrays import Array, as_float64, device_of, item_size, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles, fold_tiles

TARGET_ROWS = 512  # rows that a tile of queries is compared with at once; more would leave too few queries in a tile

# With every value 0 or in this range, no float32 difference's square overflows or vanishes.
FLOAT32_MAGNITUDES = (2.0**-38, 2.0**50)
MOST_FLOAT32_FEATURES = 3000  # keeps the error of a float32 distance under 1e-4


class CenterDistances:
    def __init__(self, centers: Array, dtype: Any) -> None:
        self.targets = Targets(centers)

    def from_rows(self, X: Array) -> Array:
        targets = self.targets
        k = targets.rows.shape[0]

        def tile_distances(rows: slice) -> Array:
            return targets.xp.sqrt(targets.squared_distances(X[rows, :]))

        return fill_by_tiles(tile_distances, X, targets.bytes_per_row, X.dtype, (k,))


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    xp = namespace(X)

    def tile_distances(rows: slice) -> Array:
        return reference(X[rows, :], xp.take(centers, xp.astype(labels[rows], xp.int64), axis=0))

    return fill_by_tiles(tile_distances, X, 32 * X.shape[1] + 24, xp.float64)


def pair_distances(A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
    def tile_distances(pairs: slice) -> Array:
        return reference(A.exact(a_rows[pairs]), B.exact(b_rows[pairs]))

    return fill_by_tiles(tile_distances, a_rows, 48 * A.X.shape[1] + 24, namespace(a_rows).float64)


def magnitudes_of(X: Array) -> Magnitudes:
    xp = namespace(X)

    def of_tile(rows: slice) -> Magnitudes:
        sizes = xp.abs(as_float64(X[rows, :]))  # CuPy's float32 arithmetic would take subnormals for 0
        return Magnitudes(float(xp.min(xp.where(sizes > 0, sizes, xp.inf))), float(xp.max(sizes)))

    return fold_tiles(of_tile, or_, X, IN_CACHE * X.shape[1])


def safe_for_differences(X: Array) -> Array:
    """Return X, converted to float64 if sums of squared differences would not be accurate in its own dtype."""
    least, most = FLOAT32_MAGNITUDES
    if item_size(X) == 8 or X.shape[1] > MOST_FLOAT32_FEATURES:
        return as_float64(X)
    smallest, largest = contract.magnitudes_of(X)
    is_unsafe = largest > most or (smallest < least and differ_only_under(X, least))
    return as_float64(X) if is_unsafe else X


class DistanceSums:
    """Sums distances by multiplying tiles of them by a matrix of each row's weight in each group."""

    def __init__(
        self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure, n_queries: int
    ) -> None:
        self.X = X
        self.weights = weights
        self.groups = groups
        self.n_groups = n_groups
        self.measure = measure

    def from_rows(self, positions: Array) -> Array:
        X = self.X
        xp = namespace(X)
        queries = xp.take(X, positions, axis=0)
        sums = xp.zeros((queries.shape[0], self.n_groups), dtype=xp.float64, device=device_of(X))
        for part in spans(X.shape[0], min(TARGET_ROWS, tile_rows(X, 32 * X.shape[1]))):
            first = int(self.groups[part.start])
            stop = int(self.groups[part.stop - 1]) + 1
            group_weights = self._group_weights(part, first, stop)
            sums[:, first:stop] += self._sums_to(queries, Targets(X[part, :]), group_weights)
        return sums

    def _group_weights(self, rows: slice, first: int, stop: int) -> Array:
        """Return a matrix with a column for each group from `first` up to `stop`, and each row's weight in its own."""
        xp = namespace(self.X)
        group_numbers = xp.arange(first, stop, dtype=xp.int32, device=device_of(self.X))
        group_weights = as_float64(self.groups[rows][:, None] == group_numbers)
        if self.weights is not None:
            group_weights *= self.weights[rows][:, None]
        return group_weights

    def _sums_to(self, queries: Array, targets: Targets, group_weights: Array) -> Array:
        """Return each query's sums of distances to the targets, weighted by each column of `group_weights`."""
        xp = targets.xp

        def tile_sums(rows: slice) -> Array:
            chords = xp.sqrt(targets.squared_distances(queries[rows, :]))
            if self.measure == Measure.CHORD:
                return chords @ group_weights
            arcs = 2 * xp.asin(xp.where(chords < 2, chords / 2, 1.0))  # rounding can make a chord longer than 2
            return arcs @ group_weights

        return fill_by_tiles(tile_sums, queries, targets.bytes_per_row, xp.float64, group_weights.shape[1:])
