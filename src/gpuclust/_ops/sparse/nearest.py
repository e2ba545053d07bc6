"""The nearest dense centre of each sparse row."""

from functools import partial
from typing import Any

from scipy.sparse import csr_array

from gpuclust._ops.nearest import SearchThenSum
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.sparse.centers import Centers
from gpuclust._ops.sparse.sums import LabelSums
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.sparse import Columns


class PackedCenters(Centers):
    """Centres that are compared with rows only in the columns that some centre uses."""

    def __init__(self, centers: HostArray, dtype: Any) -> None:
        super().__init__(centers, Columns.used_by(centers))


def assignment(
    X: csr_array, weights: HostArray | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
) -> SearchThenSum:
    prepared = None

    def search(centers: HostArray) -> HostArray:
        nonlocal prepared
        prepared = Centers(centers, Columns(X.shape[1]), prepared)  # a fit has left out the unused columns already
        return prepared.nearest(X)

    return SearchThenSum(search, partial(LabelSums, X, weights, n_centers, binning))
