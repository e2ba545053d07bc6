"""The contract for computing distances: between pairs of rows, from rows to centres, and summed over groups."""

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

    CHORD = 0  # its square root: the Euclidean distance
    HALF_SQUARE = 1  # half of it, which is 1 - cos between unit vectors
    ARC = 2  # the angle between unit vectors


class DistanceSums(Protocol):
    """The rows of a matrix X, divided into groups and prepared for summing the distances to each group."""

    def from_rows(self, positions: Array) -> Array:
        """Return, for each given row of X, the weighted sum of its distances to the rows of each group.

        `positions` holds row numbers, and is quickest in rising order. The result is float64, with a column for each
        group.
        """


class CenterDistances(Protocol):
    """Centres that are prepared for measuring the distances from many rows."""

    def from_rows(self, X: Array) -> Array:
        """Return the Euclidean distance from each row to each centre, as (n, k) in the dtype of X.

        The relative error is under 1e-4 for float32 and 1e-9 for float64. A row that equals a centre gets exactly 0.
        """


class Kernels(Protocol):
    """What each path's `distances` module must define."""

    def DistanceSums(
        self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure, n_queries: int
    ) -> DistanceSums:
        """Prepare to sum distances to groups of rows, under the measure CHORD or ARC.

        `groups` holds each row's group as int32. It starts at 0, never falls, and skips no number. `n_queries` is how
        many rows will be asked for in all, which a path may use to plan its work.
        """

    def CenterDistances(self, centers: Array, dtype: Any) -> CenterDistances:
        """Prepare the centres for rows of this dtype."""

    def squared_distance_to_own(self, X: Array, centers: Array, labels: Array) -> Array:
        """Return the reference's float64 squared distance from each row to `centers[label]`."""

    def pair_distances(self, A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
        """Return the reference's float64 squared distance from `A[a_rows[i]]` to `B[b_rows[i]]`, for each i.

        The row numbers are int64. A and B have the same dtype, and either both have divisors or neither has.
        """

    def magnitudes_of(self, X: Array) -> Magnitudes:
        """Return the smallest nonzero and the largest absolute value in a matrix, which need not be finite."""


def distance_sums(
    X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure, n_queries: int = 0
) -> DistanceSums:
    """Prepare to sum the distances from rows of X to each group of its rows, under the measure CHORD or ARC.

    `groups` holds each row's group as int32. It starts at 0, never falls, and skips no number. `n_queries` is how many
    rows will be asked for in all, if that is known.
    """
    kernels: Kernels = kernels_by_size("distances", X, X.shape[0])
    return kernels.DistanceSums(X, weights, groups, n_groups, measure, n_queries)


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    """Return the reference's float64 squared distance from each row to `centers[label]`.

    For sparse rows, the result has a relative error of up to 1e-9.
    """
    kernels: Kernels = kernels_for("distances", X, 0)
    return kernels.squared_distance_to_own(X, centers, labels)


def pair_distances(A: Points, a_rows: Array, B: Points, b_rows: Array) -> Array:
    """Return the reference's float64 squared distance from `A[a_rows[i]]` to `B[b_rows[i]]`, for each i.

    The row numbers are int64. A and B have the same dtype, and either both have divisors or neither has.
    """
    kernels: Kernels = kernels_for("distances", A.X, a_rows.shape[0] // A.X.shape[0])
    return kernels.pair_distances(A, a_rows, B, b_rows)


def norm_distances(A: Array, a_rows: Array, B: Array, b_rows: Array, norm: float | None) -> Array:
    """Return the float64 distance from `A[a_rows[i]]` to `B[b_rows[i]]`, for each i.

    `norm` is 1 for Manhattan distance, infinity for Chebyshev distance, or None for squared Euclidean distance.
    """
    xp = namespace(A)

    def of_tile(pairs: slice) -> Array:
        gaps = as_float64(xp.take(A, a_rows[pairs], axis=0)) - as_float64(xp.take(B, b_rows[pairs], axis=0))
        return distance_from_gaps(gaps, norm)

    return fill_by_tiles(of_tile, a_rows, 48 * A.shape[1] + 24, xp.float64)


def squared_distances_between(points: Array) -> Array:
    """Return the reference's squared distance between every two of some float64 points, as a square matrix."""
    xp = namespace(points)
    count = points.shape[0]

    def from_rows(rows: slice) -> Array:
        pairs = xp.arange(rows.start * count, rows.stop * count, dtype=xp.int64, device=device_of(points))
        squared = pair_distances(Points(points), pairs // count, Points(points), pairs % count)
        return xp.reshape(squared, (-1, count))

    tiles = spans(count, tile_rows(points, 40 * count))
    return joined([from_rows(rows) for rows in tiles])


def squared_lengths(X: Array) -> Array:
    """Return the reference's squared distance from each row to the origin."""
    xp = namespace(X)
    origin = xp.zeros((1, X.shape[1]), dtype=xp.float64, device=device_of(X))
    return squared_distance_to_own(X, origin, xp.zeros(X.shape[0], dtype=xp.int32, device=device_of(X)))


def magnitudes_of(values: Array) -> Magnitudes:
    """Return the smallest nonzero and the largest absolute value in a vector or matrix, which need not be finite."""
    X = values[:, None] if values.ndim == 1 else values
    kernels: Kernels = kernels_for("distances", X, 0)
    return kernels.magnitudes_of(X)
