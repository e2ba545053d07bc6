"""Distances as values."""

from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from gpuclust._ops.paths import kernels_for
from gpuclust._ops.points import Points
from gpuclust._runtime.arrays import Array

FEW_VALUES = 1 << 17  # NumPy checks this many sooner than a kernel would load or start


class Measure(IntEnum):
    """How a squared Euclidean distance becomes a metric's distance."""

    CHORD = 0  # its root
    HALF_SQUARE = 1  # 1 - cos, between unit vectors
    ARC = 2  # the angle between unit vectors


class DistanceSums(Protocol):
    def from_rows(self, positions: Array) -> Array:
        """For these rows of X, the weighted float64 sum of their distances to the rows of each group.

        It is quickest for positions in order.
        """


class CenterDistances(Protocol):
    def from_rows(self, X: Array) -> Array:
        """All Euclidean distances, (n, k) in the dtype of X, to 1e-4 or 1e-9 of themselves; 0 for identical rows."""


class Kernels(Protocol):
    def DistanceSums(
        self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure
    ) -> DistanceSums: ...
    def CenterDistances(self, centers: Array, dtype: Any) -> CenterDistances: ...
    def squared_distance_to_own(self, X: Array, centers: Array, labels: Array) -> Array: ...
    def pair_distances(self, A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array: ...
    def largest_magnitude(self, X: Array) -> float: ...


def distance_sums(X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure) -> DistanceSums:
    """Sums of distances to groups. `groups` is int32, and rises from 0 with no gaps. The measure is CHORD or ARC."""
    kernels: Kernels = kernels_for("distances", X, X.shape[0])
    return kernels.DistanceSums(X, weights, groups, n_groups, measure)


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    """The reference's float64 squared distance from each row to `centers[label]`."""
    kernels: Kernels = kernels_for("distances", X, 0, same_bits=True)
    return kernels.squared_distance_to_own(X, centers, labels)


def pair_distances(A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
    """The reference's float64 squared distances, for pairs of int64 row numbers. A and B are in one form."""
    kernels: Kernels = kernels_for("distances", A.X, a_rows.shape[0] // A.X.shape[0], same_bits=True)
    return kernels.pair_distances(A, a_rows, B, b_rows)


def largest_magnitude(X: Array) -> float:
    """max |X|, or NaN if X holds one."""
    if type(X) is np.ndarray and X.size <= FEW_VALUES:
        return float(np.maximum.reduce(np.abs(X), axis=None))
    kernels: Kernels = kernels_for("distances", X, 0, same_bits=True)
    return kernels.largest_magnitude(X)
