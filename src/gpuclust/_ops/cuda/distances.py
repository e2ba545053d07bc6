"""Launchers for kernels/distances.cu."""

from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import DISTANCE_TILE, FULL_GRID, NARROW_FEATURES, NARROW_HELD
from gpuclust._ops.cuda.distance_sums import DistanceSums as DistanceSums
from gpuclust._ops.cuda.runtime import blocks_for, blocks_to_fill, empty, launch, zeros
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import frame_of_centers, sample_of
from gpuclust._runtime.arrays import Array, to_host

INFINITY_BITS = 0x7FF << 52


class CenterDistances:
    def __init__(self, centers: Array, dtype: Any) -> None:
        self.centers = centers
        self.scale = frame_of_centers(to_host(sample_of(centers)), dtype).scale if dtype == np.float32 else 1.0

    def from_rows(self, X: Array) -> Array:
        result = empty((X.shape[0], self.centers.shape[0]), X.dtype)
        fill_distances(result, X, self.centers, (None, None), self.scale, unit=1.0)
        return result


def fill_distances(
    result: Array, X: Array, centers: Array, features: tuple[Array, Array], scale: float, unit: float
) -> None:
    """`features` are an origin and a scale for each."""
    (n, d), k = X.shape, centers.shape[0]
    blocks = blocks_for(n, DISTANCE_TILE) * blocks_for(k, DISTANCE_TILE)
    launch(
        "distances.center_distances", blocks, X, n, np.int32(d), centers, np.int32(k), *features, scale, unit, result
    )


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    n, d = X.shape
    result = empty(n, np.float64)
    arguments = X, n, np.int32(d), centers, labels, result
    if d < NARROW_FEATURES:
        launch("distances.narrow_distance_to_own", blocks_to_fill(n, NARROW_HELD), *arguments)
    else:
        launch("distances.squared_distance_to_own", blocks_for(n), *arguments)
    return result


def pair_distances(A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
    n, d = a_rows.shape[0], A.X.shape[1]
    result = empty(n, np.float64)
    launch("distances.pair_distances", blocks_for(n), *A, a_rows, *B, b_rows, np.int32(d), n, result)
    return result


def magnitudes_of(X: Array) -> Magnitudes:
    found = zeros(2, np.int64)
    launch("distances.magnitudes", min(blocks_for(X.size), FULL_GRID), X, X.size, found)
    largest, under_infinity = to_host(found).tolist()
    return Magnitudes(*np.array([INFINITY_BITS - under_infinity, largest]).view(np.float64).tolist())
