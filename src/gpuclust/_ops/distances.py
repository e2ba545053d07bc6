"""Distances as values."""

from enum import IntEnum
from typing import Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._runtime.arrays import Array


class Measure(IntEnum):
    """How a squared Euclidean distance becomes a metric's distance."""

    CHORD = 0  # its root
    HALF_SQUARE = 1  # 1 - cos, between unit vectors
    ARC = 2  # the angle between unit vectors


class DistanceSums(Protocol):
    def from_rows(self, positions: Array) -> Array:
        """For these rows of X, the weighted float64 sum of their distances to the rows of each group."""


class Kernels(Protocol):
    def DistanceSums(
        self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure
    ) -> DistanceSums: ...
    def distances(self, X: Array, centers: Array) -> Array: ...
    def squared_distance_to_own(self, X: Array, centers: Array, labels: Array) -> Array: ...
    def largest_magnitude(self, X: Array) -> float: ...


def distance_sums(X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure) -> DistanceSums:
    """Sums of distances to groups of rows. `groups` is int32, and rises from 0 with no gaps."""
    return _kernels(X, X.shape[0] // 16).DistanceSums(X, weights, groups, n_groups, measure)


def distances(X: Array, centers: Array) -> Array:
    """All Euclidean distances, (n, k) in the dtype of X, to its accuracy or 1e-9; 0 for identical rows."""
    return _kernels(X, centers.shape[0]).distances(X, centers)


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    """The reference's float64 squared distance from each row to `centers[label]`."""
    return _kernels(X, centers.shape[0]).squared_distance_to_own(X, centers, labels)


def largest_magnitude(X: Array) -> float:
    """max |X|, or NaN if X holds one."""
    return _kernels(X, 0).largest_magnitude(X)


def _kernels(X: Array, n_targets: int) -> Kernels:
    return kernels_for("distances", X, n_targets)
