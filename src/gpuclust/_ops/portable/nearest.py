"""The nearest centre of each row, on the array API."""

from functools import partial
from typing import Any

from gpuclust._ops.nearest import SearchThenSum
from gpuclust._ops.portable.sums import LabelSums
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._runtime.arrays import Array, namespace
from gpuclust._runtime.tiles import fill_by_tiles


class PackedCenters:
    def __init__(self, centers: Array, dtype: Any) -> None:
        self.targets = Targets(centers)

    def nearest(self, X: Array) -> Array:
        targets = self.targets
        return fill_by_tiles(lambda rows: _nearest(X[rows, :], targets), X, targets.bytes_per_row, targets.xp.int32)


def assignment(
    X: Array, weights: Array | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
) -> SearchThenSum:
    def search(centers: Array) -> Array:
        return PackedCenters(centers, X.dtype).nearest(X)

    return SearchThenSum(search, partial(LabelSums, X, weights, n_centers, binning))


def _nearest(tile: Array, centers: Targets) -> Array:
    """Return each row's nearest centre. A matrix product decides most rows, and the reference settles the rest."""
    xp = namespace(tile)
    lower, norms = centers.lower_bounds(tile)
    best = xp.argmin(lower, axis=1)
    best_lower = xp.take_along_axis(lower, best[:, None], axis=1)[:, 0]
    upper = best_lower + centers.slack(norms, xp.take(centers.norms, best))
    in_reach = lower <= upper[:, None]
    if int(xp.count_nonzero(in_reach)) == tile.shape[0]:  # each row has only its best centre in reach
        return best
    unsure = xp.count_nonzero(in_reach, axis=1) > 1
    candidates = in_reach[unsure]
    exact = centers.exact_where(candidates, tile[unsure], lower[unsure])
    best[unsure] = xp.argmin(xp.where(candidates, exact, xp.inf), axis=1)
    return best
