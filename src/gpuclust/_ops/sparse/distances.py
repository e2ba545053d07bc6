"""Distances as values."""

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
            return np.sqrt(self._prepared.squared_distances(X if rows.stop - rows.start == X.shape[0] else X[rows]))

        k = len(self._prepared.centers)
        return fill_by_tiles(of_tile, X, 24 * k, X.dtype, (k,))


def squared_distance_to_own(X: csr_array, centers: HostArray, labels: HostArray) -> HostArray:
    """Return the squared distances to nine digits, and the reference's where a row is close to its centre."""
    norms = np.array([np.add.reduce(center * center) for center in centers])[labels]  # no copy of all the centres
    squared = kernels().squared_to_own(X, centers, labels, norms)
    if len(close := np.flatnonzero(squared <= least_accurate(X, norms))):
        squared[close] = kernels().pair_squares(X, close, sparse_centers(centers), labels[close])
    return squared


def magnitudes_of(X: csr_array) -> Magnitudes:
    return contract.magnitudes_of(X.data) if X.nnz else Magnitudes(np.inf, 0.0)
