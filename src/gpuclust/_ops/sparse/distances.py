"""Distances from sparse rows to dense centres."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops import distances as contract
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.sparse.centers import Centers, least_accurate, sparse_centers
from gpuclust._ops.sparse.contract import kernels
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.sparse import Columns
from gpuclust._runtime.tiles import fill_by_tiles


class CenterDistances:
    def __init__(self, centers: HostArray, dtype: Any) -> None:
        self._prepared = Centers(centers, Columns.used_by(centers))

    def from_rows(self, X: csr_array) -> HostArray:
        def of_tile(rows: slice) -> HostArray:
            tile = X if rows.stop - rows.start == X.shape[0] else X[rows]  # slicing would copy the whole matrix
            return np.sqrt(self._prepared.squared_distances(tile))

        k = len(self._prepared.centers)
        return fill_by_tiles(of_tile, X, 24 * k, X.dtype, (k,))


def squared_distance_to_own(X: csr_array, centers: HostArray, labels: HostArray) -> HostArray:
    """Return each row's squared distance to `centers[label]`, to nine digits.

    Where a row is so close to its centre that digits would cancel, the value is the reference's.
    """
    center_norms = np.array([np.add.reduce(center * center) for center in centers])  # one at a time, to save memory
    norms = center_norms[labels]
    squared = kernels().squared_to_own(X, centers, labels, norms)
    close = np.flatnonzero(squared <= least_accurate(X, norms))
    if len(close):
        squared[close] = kernels().pair_squares(X, close, sparse_centers(centers), labels[close])
    return squared


def magnitudes_of(X: csr_array) -> Magnitudes:
    return contract.magnitudes_of(X.data) if X.nnz else Magnitudes(np.inf, 0.0)
