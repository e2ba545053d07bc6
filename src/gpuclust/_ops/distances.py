"""Distances as values."""

from enum import IntEnum
from typing import Any, Protocol

from gpuclust._ops.paths import kernels_by_size, kernels_for
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.product_filter import distance_from_gaps
from gpuclust._runtime.arrays import Array, as_float64, device_of, joined, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles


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
    def magnitudes_of(self, X: Array) -> Magnitudes: ...


def distance_sums(X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure) -> DistanceSums:
    """Sums of distances to groups. `groups` is int32, and rises from 0 with no gaps. The measure is CHORD or ARC."""
    kernels: Kernels = kernels_by_size("distances", X, X.shape[0])
    return kernels.DistanceSums(X, weights, groups, n_groups, measure)


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    """The reference's float64 squared distance from each row to `centers[label]`."""
    kernels: Kernels = kernels_for("distances", X, 0)
    return kernels.squared_distance_to_own(X, centers, labels)


def pair_distances(A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
    """The reference's float64 squared distances, for pairs of int64 row numbers. A and B are in one form."""
    kernels: Kernels = kernels_for("distances", A.X, a_rows.shape[0] // A.X.shape[0])
    return kernels.pair_distances(A, a_rows, B, b_rows)


def norm_distances(A: Array, a_rows: Array, B: Array, b_rows: Array, norm: float | None) -> Array:
    """Return the float64 Manhattan (1) or Chebyshev (infinity) distances, for pairs of row numbers."""
    xp = namespace(A)

    def of_tile(pairs: slice) -> Array:
        gaps = as_float64(xp.take(A, a_rows[pairs], axis=0)) - as_float64(xp.take(B, b_rows[pairs], axis=0))
        return distance_from_gaps(gaps, norm)

    return fill_by_tiles(of_tile, a_rows, 48 * A.shape[1] + 24, xp.float64)


def squared_distances_between(points: Array) -> Array:
    """Return the reference's squared distance between every two of some float64 points, as a square matrix."""
    xp, count = namespace(points), points.shape[0]

    def from_rows(rows: slice) -> Array:
        pairs = xp.arange(rows.start * count, rows.stop * count, dtype=xp.int64, device=device_of(points))
        squared = pair_distances(Points(points), pairs // count, Points(points), pairs % count)
        return xp.reshape(squared, (-1, count))

    return joined(list(map(from_rows, spans(count, tile_rows(points, 40 * count)))))


def squared_lengths(X: Array) -> Array:
    """Return the reference's squared distance from each row to the origin."""
    xp = namespace(X)
    origin = xp.zeros((1, X.shape[1]), dtype=xp.float64, device=device_of(X))
    return squared_distance_to_own(X, origin, xp.zeros(X.shape[0], dtype=xp.int32, device=device_of(X)))


def magnitudes_of(values: Array) -> Magnitudes:
    """Return the range of the absolute values in a vector or a matrix of floats. They need not be finite."""
    X = values[:, None] if values.ndim == 1 else values
    kernels: Kernels = kernels_for("distances", X, 0)
    return kernels.magnitudes_of(X)
