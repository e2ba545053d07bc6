"""The nearest centre: the choice among the searches for narrow rows and the one in stages."""

from functools import partial
from typing import Any

from gpuclust._ops.cuda.frames import CardFrame
from gpuclust._ops.cuda.narrow import AllPairsSearch, GridSearch, is_narrow, suits_grid
from gpuclust._ops.cuda.staged import StagedSearch
from gpuclust._ops.cuda.sums import LabelSums
from gpuclust._ops.nearest import Assignment, SearchThenSum
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.shared.rounding import frame_of, frame_of_centers, sample_of
from gpuclust._runtime.arrays import Array, to_host


class PackedCenters:
    """The rows need not have been validated. One that validation would refuse gets the label -1."""

    def __init__(self, centers: Array, dtype: Any) -> None:
        self.centers = centers
        self.frame = CardFrame(frame_of_centers(to_host(sample_of(centers)), dtype), centers)

    def nearest(self, X: Array) -> Array:
        k = self.centers.shape[0]
        if suits_grid(X, k):
            return GridSearch(X, k, self.frame).nearest(self.centers)
        return _search(X, k, self.frame, keeps_bounds=False).nearest(self.centers)


def assignment(
    X: Array, weights: Array | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
) -> Assignment:
    frame = CardFrame(frame_of(X), X)
    if suits_grid(X, n_centers):
        return GridSearch(X, n_centers, frame, weights, binning)
    search = _search(X, n_centers, frame, keeps_bounds=cache_bytes_per_row > 0)
    return SearchThenSum(search.nearest, partial(LabelSums, X, weights, n_centers, binning))


def _search(X: Array, k: int, frame: CardFrame, keeps_bounds: bool) -> AllPairsSearch | StagedSearch:
    return AllPairsSearch(X, frame) if is_narrow(X, k) else StagedSearch(X, k, frame, keeps_bounds)
