"""Cosine and haversine, as chords between points on the unit sphere."""

import math

import numpy as np
from scipy.sparse import csr_array

from gpuclust._data.dataset import Block
from gpuclust._model.metrics.base import Metric
from gpuclust._ops.distances import Measure, squared_lengths
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import WIDE_FEATURES
from gpuclust._runtime.arrays import Array, HostArray, as_float64, contiguous, namespace
from gpuclust._runtime.sparse import dense, is_sparse, row_of_each_value, with_values
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

ANGLE_ROUNDING = 1e-6  # π/2 in float32 is a little more than π/2
# A zero vector has no direction, so it gets a point off the sphere, with one of these as its first coordinate.
ABSENT_ROW = 4.0  # out of reach of every unit vector
ABSENT_QUERY = 2.0**60  # so far that rounding puts it equally far from every row, other zero vectors included


class _Spherical(Metric):
    """A metric whose points are unit vectors."""

    is_embedded = True

    def project(self, means: Array, where_undefined: Array) -> Array:
        xp = namespace(means)
        lengths = xp.sqrt(squared_lengths(contiguous(means)))[:, None]
        is_unit = xp.abs(lengths - 1) <= 2.0**-50  # these stay as they are, so that identical rows keep their centre
        return xp.where(lengths > 0, means / xp.where((lengths > 0) & ~is_unit, lengths, 1.0), where_undefined)

    @staticmethod
    def _closed(chord: float, n_features: int) -> float:
        """Return a chord's square, widened by the embedding's rounding so that a pair just that far apart is inside."""
        return (chord * (1 + (n_features + 4) * 2.0**-52) + 2.0**-50) ** 2


class Cosine(_Spherical):
    """Cosine distance, 1 - cos. Rows are scaled to unit vectors, between which it is half the squared distance."""

    name = "cosine"
    measure = Measure.HALF_SQUARE
    greatest_distance = 2.0

    def points(self, X: Array) -> Array:
        return _unit_vectors(X, ABSENT_ROW).written_out(namespace(X).float64)

    def weights_for(self, X: Array, weights: Array | None = None) -> Array | None:
        """Return the weights, with 0 for each zero vector, because it has no direction."""
        xp = namespace(X)
        if is_sparse(X):
            is_zero = _largest_stored(X) == 0
        elif xp.any(is_zero := X[:, 0] == 0):  # the first column alone rules out most data, which saves a pass
            is_zero = fill_by_tiles(lambda rows: xp.all(X[rows, :] == 0, axis=1), X, 8 * X.shape[1], xp.bool)
        if not xp.any(is_zero):
            return weights
        return as_float64(~is_zero) * (1.0 if weights is None else weights)

    def search_points(self, block: Block) -> Points:
        return _searchable(_unit_vectors(block.X, ABSENT_ROW))

    def query_points(self, block: Block) -> Points:
        return _searchable(_unit_vectors(block.X, ABSENT_QUERY))

    def valid_centers(self, centers: Array, name: str) -> Array:
        xp = namespace(centers)
        squares = xp.sum(centers * centers, axis=1)
        if xp.all(xp.abs(squares - 1) < 1e-12):  # fitted centres must keep their bits
            return centers
        if not xp.all(squares > 0):
            raise ValueError(f"{name} holds a zero vector, which has no direction for metric={self.name!r}.")
        return self.project(centers, centers)

    def squared_radius(self, distance: float, n_features: int) -> float:
        return self._closed(math.sqrt(2 * min(distance, 2)), n_features)

    def distance(self, squared: float) -> float:
        return squared / 2

    def from_chords(self, chords: Array) -> Array:
        chords **= 2
        chords /= 2
        chords[chords > 2] = 2.0  # as from a zero vector
        return chords

    def from_squares(self, squared: Array) -> Array:
        return squared / 2

    def stretched(self, squared: Array, factor: float) -> Array:
        return squared * factor

    def inertia(self, squared: float) -> float:
        return squared / 2


def _searchable(points: Points) -> Points:
    """Return unit vectors as an index takes them: computed in float64 if they have few features.

    For wide rows that would be a large copy, so those stay as rows and divisors, and searches divide as they go.
    """
    return points if points.X.shape[1] >= WIDE_FEATURES else Points(points.written_out(namespace(points.X).float64))


def _unit_vectors(X: Array, absent: float) -> Points:
    """Return the rows over their lengths, with `absent` as the first coordinate of each zero vector.

    Dividing by the largest value first keeps squares in range, and gives a row's multiples its own point.
    """
    if is_sparse(X):
        return Points(_sparse_unit_vectors(X, absent))
    xp = namespace(X)

    def divisors_of(rows: slice) -> Array:
        largest = as_float64(xp.max(xp.abs(X[rows, :]), axis=1))
        tile = as_float64(X[rows, :]) / xp.where(largest == 0, 1.0, largest)[:, None]
        return xp.stack([largest, xp.sqrt(squared_lengths(tile))], axis=1)

    divisors = fill_by_tiles(divisors_of, X, IN_CACHE * X.shape[1], xp.float64, (2,))
    if not xp.any(is_zero := divisors[:, :1] == 0):
        return Points(X, divisors)
    units = Points(X, xp.where(is_zero, 1.0, divisors)).written_out(xp.float64)
    units[:, :1] = xp.where(is_zero, absent, units[:, :1])
    return Points(units)


def _largest_stored(X: Array) -> HostArray:
    """Return the largest magnitude in each sparse row, or 0 if it stores nothing."""
    largest = np.zeros(X.shape[0])
    is_filled = np.diff(X.indptr) > 0
    largest[is_filled] = np.maximum.reduceat(np.abs(X.data), X.indptr[:-1][is_filled])
    return largest


def _sparse_unit_vectors(X: Array, absent: float) -> Array:
    """Return sparse rows over their lengths, with `absent` as the first coordinate of each zero vector."""
    largest = _largest_stored(X)
    counts = np.diff(X.indptr)
    values = X.data / np.repeat(np.where(largest == 0, 1, largest), counts)
    lengths = np.sqrt(np.bincount(row_of_each_value(X), values * values, X.shape[0]))
    values /= np.repeat(np.where(largest == 0, 1, lengths), counts)
    if largest.all():
        return with_values(X, values)
    starts = np.append(0, np.cumsum(largest == 0)).astype(X.indptr.dtype)
    n_zero = starts[-1]
    off_sphere = csr_array((np.full(n_zero, absent), np.zeros(n_zero, starts.dtype), starts), X.shape)
    return with_values(X, values) + off_sphere


class Haversine(_Spherical):
    """Great-circle distance in radians, between rows of latitude and longitude. Its points are unit vectors in 3D."""

    name = "haversine"
    measure = Measure.ARC
    n_features = 2

    def check_rows(self, block: Block) -> None:
        X = block.X
        xp = namespace(X)
        if X.shape[1] != 2:
            raise ValueError(f"metric='haversine' needs 2 features, latitude and longitude, but X has {X.shape[1]}.")
        X = dense(X)
        outside = (xp.abs(X[:, 0]) > math.pi / 2 + ANGLE_ROUNDING) | (xp.abs(X[:, 1]) > 2 * math.pi + ANGLE_ROUNDING)
        if xp.any(outside):
            row = int(xp.nonzero(outside)[0][0])
            raise ValueError(
                f"metric='haversine' takes latitude, then longitude, in radians, but row {block.start + row} is "
                f"({float(X[row, 0]):g}, {float(X[row, 1]):g}). If these are degrees, pass numpy.radians(X)."
            )

    def search_points(self, block: Block) -> Points:
        return Points(self.points(block.X))

    def points(self, X: Array) -> Array:
        X = dense(X)
        xp = namespace(X)

        def place(rows: slice) -> Array:
            latitude, longitude = as_float64(X[rows, 0]), as_float64(X[rows, 1])
            ring = xp.cos(latitude)
            return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)

        return fill_by_tiles(place, X, 96, xp.float64, (3,))

    def valid_centers(self, centers: Array, name: str) -> Array:
        self.check_rows(Block(centers, None, 0))
        return self.points(centers)

    def as_rows(self, points: Array) -> Array:
        xp = namespace(points)
        x, y, z = (points[:, axis] for axis in range(3))
        return xp.stack([xp.atan2(z, xp.hypot(x, y)), xp.atan2(y, x)], axis=1)

    def from_chords(self, chords: Array) -> Array:
        xp = namespace(chords)
        return 2 * xp.asin(xp.where(chords < 2, chords / 2, 1.0))

    def squared_radius(self, distance: float, n_features: int) -> float:
        return self._closed(2 * math.sin(min(distance, math.pi) / 2), n_features)

    def stretched(self, squared: Array, factor: float) -> Array:
        xp = namespace(squared)
        arcs = self.from_squares(squared) * factor
        return squared if factor == 1 else (2 * xp.sin(xp.where(arcs < math.pi, arcs, math.pi) / 2)) ** 2

    def check_reach(self, distance: float, name: str) -> None:
        if math.pi + ANGLE_ROUNDING < distance < math.inf:
            raise ValueError(
                f"{name}={distance:g} is more than π, but metric='haversine' measures in radians. On Earth, divide "
                "kilometres by 6,371."
            )

    def distance(self, squared: float) -> float:
        return 2 * math.asin(min(math.sqrt(squared) / 2, 1))
