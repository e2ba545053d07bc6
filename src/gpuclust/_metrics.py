"""Metrics, each as Euclidean distance between embedded rows. Cosine and haversine are chords of the unit sphere."""

import math
from typing import Any

from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._ops.distances import Measure
from gpuclust._ops.points import Points
from gpuclust._ops.tree import WIDE_FEATURES
from gpuclust._runtime.arrays import Array, as_float64, namespace
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

ANGLE_ROUNDING = 1e-6  # π/2 in float32 is a little more than π/2
OFF_THE_SPHERE = 4.0  # every coordinate of an absent zero vector, which is then in reach of no row


class Metric:
    """Euclidean distance, and what another metric must override."""

    name = "euclidean"
    measure = Measure.CHORD
    n_features: int | None = None  # of rows, where the metric sets it
    embed: Any = None  # a method from a block to its points; None where they are its rows

    def points(self, X: Array, weights: Array | None = None) -> Array:
        """The rows as points whose Euclidean distances rise with their distances in this metric."""
        return X if self.embed is None else self.embed(Block(X, weights, 0))

    def search_points(self, X: Array, weights: Array | None = None) -> Points:
        """The same points, not written out where that would be a large copy."""
        return Points(self.points(X, weights))

    def exact_rows(self, rows: Rows) -> Rows:
        """Rows with the same distances in this metric, in which long integers lose as little as possible."""
        return rows.near_zero() if self.embed is None else rows

    def check_reach(self, distance: float, name: str) -> None:
        """Refuse a distance that can only be in the wrong unit."""

    def project(self, means: Array, where_undefined: Array) -> Array:
        """The valid point nearest each mean of points."""
        return means

    def valid_centers(self, centers: Array, name: str) -> Array:
        """A user's centres as points."""
        return centers

    def as_rows(self, points: Array) -> Array:
        """The reverse of `valid_centers`."""
        return points

    def squared_radius(self, distance: float, n_features: int) -> float:
        """The squared distance between points within which lie the rows that are this far apart."""
        return distance * distance

    def distance(self, squared: float) -> float:
        """The reverse of `squared_radius`."""
        return math.sqrt(squared)

    def from_chords(self, chords: Array) -> Array:
        """Distances in this metric, from Euclidean ones between points. May overwrite them."""
        return chords

    def from_squares(self, squared: Array) -> Array:
        """`distance`, for an array."""
        return self.from_chords(namespace(squared).sqrt(squared))

    def stretched(self, squared: Array, factor: float) -> Array:
        """Squared distances between points, once distances in this metric are multiplied by a factor."""
        return squared * factor**2

    def inertia(self, squared: float) -> float:
        """What k-means reports for this sum of squared distances between points."""
        return squared


class _Spherical(Metric):
    def project(self, means: Array, where_undefined: Array) -> Array:
        xp = namespace(means)
        lengths = xp.sqrt(xp.sum(means * means, axis=1, keepdims=True))
        is_unit = xp.abs(lengths - 1) <= 2.0**-50  # these stay as they are, so that identical rows keep their centre
        return xp.where(lengths > 0, means / xp.where((lengths > 0) & ~is_unit, lengths, 1.0), where_undefined)

    @staticmethod
    def _closed(chord: float, n_features: int) -> float:
        """A squared chord, widened by the embedding's rounding, so that a pair at exactly this distance is inside."""
        return (chord * (1 + (n_features + 4) * 2.0**-52) + 2.0**-50) ** 2


class _Cosine(_Spherical):
    """Between unit vectors, 1 - cos is half the squared distance."""

    name = "cosine"
    measure = Measure.HALF_SQUARE

    def embed(self, block: Block) -> Array:
        return self._unit_vectors(block).written_out(namespace(block.X).float64)

    def search_points(self, X: Array, weights: Array | None = None) -> Points:
        points = self._unit_vectors(Block(X, weights, 0))
        return points if X.shape[1] >= WIDE_FEATURES else Points(points.written_out(namespace(X).float64))

    def _unit_vectors(self, block: Block) -> Points:
        """Dividing by the largest value first keeps squares in range, and gives a row's multiples its own point."""
        X, xp = block.X, namespace(block.X)

        def divisors_of(rows: slice) -> Array:
            largest = as_float64(xp.max(xp.abs(X[rows, :]), axis=1))
            tile = as_float64(X[rows, :]) / xp.where(largest == 0, 1.0, largest)[:, None]
            tile *= tile
            return xp.stack([largest, xp.sqrt(xp.sum(tile, axis=1))], axis=1)

        divisors = fill_by_tiles(divisors_of, X, IN_CACHE * X.shape[1], xp.float64, (2,))
        if not xp.any(is_zero := divisors[:, :1] == 0):
            return Points(X, divisors)
        if xp.any(is_refused := is_zero[:, 0] if block.weights is None else is_zero[:, 0] & (block.weights > 0)):
            row = block.start + int(xp.nonzero(is_refused)[0][0])
            raise ValueError(
                f"Row {row} of X is a zero vector, which has no direction for metric='cosine'. Drop such rows, or give "
                "them a weight of 0."
            )
        units = Points(X, xp.where(is_zero, 1.0, divisors)).written_out(xp.float64)
        return Points(xp.where(is_zero, OFF_THE_SPHERE, units))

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
        return chords

    def stretched(self, squared: Array, factor: float) -> Array:
        return squared * factor

    def inertia(self, squared: float) -> float:
        return squared / 2


class _Haversine(_Spherical):
    name = "haversine"
    measure = Measure.ARC
    n_features = 2

    def embed(self, block: Block) -> Array:
        X, xp = block.X, namespace(block.X)
        if X.shape[1] != 2:
            raise ValueError(f"metric='haversine' needs 2 features, latitude and longitude, but X has {X.shape[1]}.")
        outside = (xp.abs(X[:, 0]) > math.pi / 2 + ANGLE_ROUNDING) | (xp.abs(X[:, 1]) > 2 * math.pi + ANGLE_ROUNDING)
        if xp.any(outside):
            row = int(xp.nonzero(outside)[0][0])
            raise ValueError(
                f"metric='haversine' takes latitude, then longitude, in radians, but row {block.start + row} is "
                f"({float(X[row, 0]):g}, {float(X[row, 1]):g}). If these are degrees, pass numpy.radians(X)."
            )

        def place(rows: slice) -> Array:
            latitude, longitude = as_float64(X[rows, 0]), as_float64(X[rows, 1])
            ring = xp.cos(latitude)
            return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)

        return fill_by_tiles(place, X, 96, xp.float64, (3,))

    def valid_centers(self, centers: Array, name: str) -> Array:
        return self.points(centers)

    def as_rows(self, points: Array) -> Array:
        xp, (x, y, z) = namespace(points), (points[:, axis] for axis in range(3))
        return xp.stack([xp.atan2(z, xp.hypot(x, y)), xp.atan2(y, x)], axis=1)

    def from_chords(self, chords: Array) -> Array:
        xp = namespace(chords)
        return 2 * xp.asin(xp.where(chords < 2, chords / 2, 1.0))

    def squared_radius(self, distance: float, n_features: int) -> float:
        return self._closed(2 * math.sin(min(distance, math.pi) / 2), n_features)

    def stretched(self, squared: Array, factor: float) -> Array:
        xp, arcs = namespace(squared), self.from_squares(squared) * factor
        return squared if factor == 1 else (2 * xp.sin(xp.where(arcs < math.pi, arcs, math.pi) / 2)) ** 2

    def check_reach(self, distance: float, name: str) -> None:
        if math.pi + ANGLE_ROUNDING < distance < math.inf:
            raise ValueError(
                f"{name}={distance:g} is more than π, but metric='haversine' measures in radians. On Earth, divide "
                "kilometres by 6,371."
            )

    def distance(self, squared: float) -> float:
        return 2 * math.asin(min(math.sqrt(squared) / 2, 1))


EUCLIDEAN = Metric()
_METRICS = {metric.name: metric for metric in (EUCLIDEAN, _Cosine(), _Haversine())}


def metric_named(name: object, p: object = None, metric_params: object = None) -> Metric:
    """`p` and `metric_params` are scikit-learn's."""
    if metric_params not in (None, {}):
        raise ValueError(f"No metric here takes metric_params, got {metric_params!r}.")
    if isinstance(name, str) and (name == "l2" or (name == "minkowski" and p in (None, 2))):
        return EUCLIDEAN
    if not (isinstance(name, str) and name in _METRICS):
        given = f"{name!r} with p={p!r}" if name == "minkowski" else repr(name)
        raise ValueError(f"metric must be 'euclidean', 'cosine' or 'haversine', got {given}.")
    return _METRICS[name]
