"""The launcher for kernels/distance_sums.cu."""

import numpy as np

from gpuclust._arrays import Array, device_of, namespace
from gpuclust._ops.cuda.runtime import blocks_for, launch
from gpuclust._ops.measure import Measure
from gpuclust._ops.portable.distance_sums import safe_for_differences


class DistanceSums:
    def __init__(self, X: Array, cells: Array, n_cells: int, measure: Measure) -> None:
        self.X, self.cells, self.n_cells, self.measure = safe_for_differences(X), cells, n_cells, measure

    def from_rows(self, positions: Array) -> Array:
        xp, (n, d), count = namespace(self.X), self.X.shape, positions.shape[0]
        columns = xp.reshape(xp.take(self.X, positions, axis=0).T, (-1,))
        sums = xp.empty((self.n_cells, count), dtype=xp.float64, device=device_of(self.X))
        shape = n, np.int32(d), self.cells, np.int32(self.measure)
        launch("distance_sums.distance_sums", blocks_for(count), self.X, *shape, columns, count, sums)
        return sums.T
