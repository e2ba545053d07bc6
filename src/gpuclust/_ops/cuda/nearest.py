"""Choosing the search for each row's nearest centre.

Many rows of up to three features use a `GridSearch`. Other rows of few features use an `AllPairsSearch`. Both need few
centres, and everything else uses a `StagedSearch`. All three give the same labels.
"""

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
    """Fixed centres, ready to label any rows of one dtype.

    The rows need not have been validated. One that validation would refuse gets the label -1.
    """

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
    """Return what keeps the rows' labels and sums as the centres move.

    A staged search carries its bounds from one call to the next unless `cache_bytes_per_row` is 0.
    """
    frame = CardFrame(frame_of(X), X)
    if suits_grid(X, n_centers):
        return GridSearch(X, n_centers, frame, weights, binning)
    search = _search(X, n_centers, frame, keeps_bounds=cache_bytes_per_row > 0)
    return SearchThenSum(search.nearest, partial(LabelSums, X, weights, n_centers, binning))


def _search(X: Array, k: int, frame: CardFrame, keeps_bounds: bool) -> AllPairsSearch | StagedSearch:
    """Return the search for rows that don't suit a grid."""
    return AllPairsSearch(X, frame) if is_narrow(X, k) else StagedSearch(X, k, frame, keeps_bounds)
