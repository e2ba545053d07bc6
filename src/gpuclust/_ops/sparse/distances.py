"""Distances as values."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.distances import magnitudes_of as dense_magnitudes_of
from gpuclust._ops.cpu.jit import kernel, read_only
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.sparse.pairs import Stored, pair_squares, row_spans, stored
from gpuclust._ops.sparse.panels import Panels, least_accurate, sparse_centers
from gpuclust._runtime.arrays import HostArray, contiguous
from gpuclust._runtime.threads import run_all
from gpuclust._runtime.tiles import fill_by_tiles


class CenterDistances:
    def __init__(self, centers: HostArray, dtype: Any) -> None:
        self.panels = Panels(centers)

    def from_rows(self, X: csr_array) -> HostArray:
        def of_tile(rows: slice) -> HostArray:
            return np.sqrt(self.panels.squared_distances(X if rows.stop - rows.start == X.shape[0] else X[rows]))

        k = len(self.panels.centers)
        return fill_by_tiles(of_tile, X, 24 * k, X.dtype, (k,))


def squared_distance_to_own(X: csr_array, centers: HostArray, labels: HostArray) -> HostArray:
    """To nine digits, and the reference's where a row is close to its centre."""
    squared, norms, rows = np.empty(X.shape[0]), np.sum(centers * centers, axis=1)[labels], stored(X)
    centers, labels = read_only(contiguous(centers)), read_only(np.asarray(labels, np.int32))
    run_all(lambda part: _to_own(rows, part.start, centers, labels[part], norms[part], squared[part]), row_spans(X))
    if len(close := np.flatnonzero(squared <= least_accurate(X, norms))):
        squared[close] = pair_squares(X, close, sparse_centers(centers), labels[close])
    return squared


def magnitudes_of(X: csr_array) -> Magnitudes:
    return dense_magnitudes_of(X.data[:, None])


@kernel
def _to_own(
    X: Stored, first_row: int, centers: HostArray, labels: HostArray, norms: HostArray, squared: HostArray
) -> None:
    for row, label in enumerate(labels):
        where_stored, center_there = 0.0, 0.0
        for place in range(np.uint64(X.starts[first_row + row]), np.uint64(X.starts[first_row + row + 1])):
            value = centers[label, np.uint64(X.columns[place])]
            where_stored += (X.values[place] - value) * (X.values[place] - value)
            center_there += value * value
        squared[row] = where_stored + (norms[row] - center_there)
