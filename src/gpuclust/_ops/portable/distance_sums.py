"""Sums of distances to runs of rows."""

from gpuclust._arrays import Array, as_float64, device_of, item_size, namespace
from gpuclust._ops.measure import Measure
from gpuclust._ops.memory import tile_rows
from gpuclust._ops.portable.distance import Targets
from gpuclust._ops.portable.tiles import fill_by_tiles, fold_tiles
from gpuclust._ops.threads import spans

COLUMNS = 512  # rows of X in one tile; more would leave too few queries in it

# With every value 0 or in this range, no float32 difference's square overflows or vanishes.
FLOAT32_MAGNITUDES = (2.0**-38, 2.0**50)
MOST_FLOAT32_FEATURES = 3000  # keeps the error of a float32 distance under 1e-4


def safe_for_differences(X: Array) -> Array:
    """X, in float64 if sums of squared differences would not be accurate in its own dtype."""
    xp, (least, most) = namespace(X), FLOAT32_MAGNITUDES

    def is_extreme(rows: slice) -> Array:
        sizes = xp.abs(X[rows, :])
        return xp.any((sizes > most) | ((sizes < least) & (sizes > 0)))

    if item_size(X) == 4 and (
        X.shape[1] > MOST_FLOAT32_FEATURES or fold_tiles(is_extreme, xp.logical_or, X, 8 * X.shape[1])
    ):
        return xp.astype(X, xp.float64)
    return X


class DistanceSums:
    def __init__(self, X: Array, cells: Array, n_cells: int, measure: Measure) -> None:
        self.X, self.cells, self.n_cells, self.measure = X, cells, n_cells, measure

    def from_rows(self, positions: Array) -> Array:
        xp, X = namespace(self.X), self.X
        queries = xp.take(X, positions, axis=0)
        sums = xp.zeros((queries.shape[0], self.n_cells), dtype=xp.float64, device=device_of(X))
        for part in spans(X.shape[0], min(COLUMNS, tile_rows(X, 32 * X.shape[1]))):
            first, stop = int(self.cells[part.start]), int(self.cells[part.stop - 1]) + 1
            in_cell = as_float64(
                self.cells[part][:, None] == xp.arange(first, stop, dtype=xp.int32, device=device_of(X))
            )
            sums[:, first:stop] += self._tile_sums(queries, Targets(X[part, :]), in_cell)
        return sums

    def _tile_sums(self, queries: Array, targets: Targets, in_cell: Array) -> Array:
        xp = targets.xp

        def tile_sums(rows: slice) -> Array:
            squared = targets.squared_distances(queries[rows, :])
            if self.measure == Measure.HALF_SQUARE:
                return squared @ in_cell / 2
            chords = xp.sqrt(squared)
            return (
                chords if self.measure == Measure.CHORD else 2 * xp.asin(xp.where(chords < 2, chords / 2, 1.0))
            ) @ in_cell

        return fill_by_tiles(tile_sums, queries, targets.bytes_per_row, xp.float64, in_cell.shape[1:])
