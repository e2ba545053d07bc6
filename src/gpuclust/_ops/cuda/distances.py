"""Launchers for kernels/distances.cu."""

import numpy as np

from gpuclust._ops.cuda.runtime import blocks_for, empty, launch
from gpuclust._ops.distances import Measure
from gpuclust._ops.points import Points
from gpuclust._ops.portable.distances import CenterDistances as CenterDistances
from gpuclust._ops.portable.distances import safe_for_differences
from gpuclust._runtime.arrays import Array, device_of, namespace, placed_like, to_host

MOST_BLOCKS = 2048  # for a pass whose blocks all end in one atomic


class DistanceSums:
    def __init__(self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure) -> None:
        self.X = safe_for_differences(X)
        self.weights = weights
        self.groups = groups
        self.n_groups = n_groups
        self.measure = measure

    def from_rows(self, positions: Array) -> Array:
        xp, (n, d), count = namespace(self.X), self.X.shape, positions.shape[0]
        columns = xp.reshape(xp.take(self.X, positions, axis=0).T, (-1,))
        sums = xp.empty((self.n_groups, count), dtype=xp.float64, device=device_of(self.X))
        shape = n, np.int32(d), self.weights, self.groups, np.int32(self.measure)
        launch("distances.distance_sums", blocks_for(count), self.X, *shape, columns, count, sums)
        return sums.T


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    xp, (n, d) = namespace(X), X.shape
    result = xp.empty(n, dtype=xp.float64, device=device_of(X))
    launch("distances.squared_distance_to_own", blocks_for(n), X, n, np.int32(d), centers, labels, result)
    return result


def pair_distances(A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
    n, d = a_rows.shape[0], A.X.shape[1]
    result = empty(n, np.float64)
    launch("distances.pair_distances", blocks_for(n), *A, a_rows, *B, b_rows, np.int32(d), n, result)
    return result


def largest_magnitude(X: Array) -> float:
    bits = placed_like(np.zeros(1, np.int64), X)
    launch("distances.largest_magnitude", min(blocks_for(X.size), MOST_BLOCKS), X, X.size, bits)
    return float(to_host(bits).view(np.float64)[0])
