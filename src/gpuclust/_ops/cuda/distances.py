"""Distances from rows to centres and to other rows, and the range of an array. Launches kernels/distances.cu."""

from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import DISTANCE_TILE, FULL_GRID, NARROW_FEATURES, NARROW_HELD
from gpuclust._ops.cuda.distance_sums import DistanceSums as DistanceSums
from gpuclust._ops.cuda.runtime import blocks_for, blocks_to_fill, empty, launch, zeros
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import frame_of_centers, sample_of
from gpuclust._runtime.arrays import Array, to_host

INFINITY_BITS = 0x7FF << 52  # of a float64


class CenterDistances:
    """The Euclidean distances to fixed centres, from any rows of one dtype."""

    def __init__(self, centers: Array, dtype: Any) -> None:
        self.centers = centers
        self.scale = frame_of_centers(to_host(sample_of(centers)), dtype).scale if dtype == np.float32 else 1.0

    def from_rows(self, X: Array) -> Array:
        result = empty((X.shape[0], self.centers.shape[0]), X.dtype)
        fill_distances(result, X, self.centers, self.scale, unit=1.0)
        return result


def fill_distances(
    result: Array,
    X: Array,
    centers: Array,
    scale: float,
    unit: float,
    origin: Array = None,
    feature_scales: Array = None,
) -> None:
    """Fill `result`, of shape (n, k), with each row's distance to each centre, times `unit`.

    `scale` is a power of two that keeps the squared differences in the dtype's range, and is divided out again.
    `origin` is a point among the rows, from which float64 rows are measured. Each feature is multiplied by its entry in
    `feature_scales`.
    """
    n, d = X.shape
    k = centers.shape[0]
    blocks = blocks_for(n, DISTANCE_TILE) * blocks_for(k, DISTANCE_TILE)
    scaling = origin, feature_scales, scale, unit
    launch("distances.center_distances", blocks, X, n, np.int32(d), centers, np.int32(k), *scaling, result)


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    """Return the reference's squared distance from each row to `centers[label]`."""
    n, d = X.shape
    result = empty(n, np.float64)
    arguments = X, n, np.int32(d), centers, labels, result
    if d < NARROW_FEATURES:
        launch("distances.narrow_distance_to_own", blocks_to_fill(n, NARROW_HELD), *arguments)
    else:
        launch("distances.squared_distance_to_own", blocks_for(n), *arguments)
    return result


def pair_distances(A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
    """Return the reference's squared distance between row `a_rows[i]` of A and row `b_rows[i]` of B, for each i."""
    n_pairs = a_rows.shape[0]
    d = A.X.shape[1]
    result = empty(n_pairs, np.float64)
    launch("distances.pair_distances", blocks_for(n_pairs), *A, a_rows, *B, b_rows, np.int32(d), n_pairs, result)
    return result


def magnitudes_of(X: Array) -> Magnitudes:
    """Return the smallest absolute value in X that isn't 0, and the largest."""
    found = zeros(2, np.int64)
    launch("distances.magnitudes", min(blocks_for(X.size), FULL_GRID), X, X.size, found)
    # Both results are maxima that start at 0, so the smallest value comes as how far its bits are below infinity's.
    largest_bits, below_infinity = to_host(found).tolist()
    smallest, largest = np.array([INFINITY_BITS - below_infinity, largest_bits]).view(np.float64).tolist()
    return Magnitudes(smallest, largest)
