"""Metrics, each as Euclidean distance between embedded rows. Cosine and haversine are chords of the unit sphere."""

import math
from typing import Any

from gpuclust._ops.distances import Measure
from gpuclust._runtime.arrays import Array, as_float64, namespace
from gpuclust._runtime.tiles import fill_by_tiles

ANGLE_ROUNDING = 1e-6  # π/2 in float32 is a little more than π/2


class Metric:
    """Euclidean distance, and what another metric must override."""

    name = "euclidean"
    measure = Measure.CHORD
    embed: Any = None  # a method from rows, and the number of the first, to points; None where they are the same

    def points(self, X: Array) -> Array:
        """The rows as points whose Euclidean distances rise with their distances in this metric."""
        return X if self.embed is None else self.embed(X, 0)

    def project(self, means: Array, where_undefined: Array) -> Array:
        """The valid point nearest each mean of points."""
        return means

    def squared_radius(self, distance: float, n_features: int) -> float:
        """The squared distance between points within which lie the rows that are this far apart."""
        return distance * distance

    def distance(self, squared: float) -> float:
        """The reverse of `squared_radius`."""
        return math.sqrt(squared)

    def from_chords(self, chords: Array) -> Array:
        """Distances in this metric, from Euclidean ones between points. May overwrite them."""
        return chords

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

    def embed(self, X: Array, first_row: int) -> Array:
        xp = namespace(X)
        largest = xp.maximum(xp.max(X, axis=1), -xp.min(X, axis=1))
        if not xp.all(largest > 0):
            row = first_row + int(xp.nonzero(largest == 0)[0][0])
            raise ValueError(
                f"Row {row} of X is a zero vector, which has no direction for metric='cosine'. Drop such rows."
            )

        def normalise(rows: slice) -> Array:
            tile = as_float64(X[rows, :]) / as_float64(largest[rows])[:, None]
            return tile / xp.sqrt(xp.sum(tile * tile, axis=1, keepdims=True))

        return fill_by_tiles(normalise, X, 32 * X.shape[1], xp.float64, (X.shape[1],))

    def squared_radius(self, distance: float, n_features: int) -> float:
        return self._closed(math.sqrt(2 * min(distance, 2)), n_features)

    def distance(self, squared: float) -> float:
        return squared / 2

    def from_chords(self, chords: Array) -> Array:
        chords **= 2
        chords /= 2
        return chords

    def inertia(self, squared: float) -> float:
        return squared / 2


class _Haversine(_Spherical):
    name = "haversine"
    measure = Measure.ARC

    def embed(self, X: Array, first_row: int) -> Array:
        xp = namespace(X)
        if X.shape[1] != 2:
            raise ValueError(f"metric='haversine' needs 2 features, latitude and longitude, but X has {X.shape[1]}.")
        outside = (xp.abs(X[:, 0]) > math.pi / 2 + ANGLE_ROUNDING) | (xp.abs(X[:, 1]) > 2 * math.pi + ANGLE_ROUNDING)
        if xp.any(outside):
            row = int(xp.nonzero(outside)[0][0])
            raise ValueError(
                f"metric='haversine' takes latitude, then longitude, in radians, but row {first_row + row} is "
                f"({float(X[row, 0]):g}, {float(X[row, 1]):g}). If these are degrees, pass numpy.radians(X)."
            )

        def place(rows: slice) -> Array:
            latitude, longitude = as_float64(X[rows, 0]), as_float64(X[rows, 1])
            ring = xp.cos(latitude)
            return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)

        return fill_by_tiles(place, X, 96, xp.float64, (3,))

    def squared_radius(self, distance: float, n_features: int) -> float:
        return self._closed(2 * math.sin(min(distance, math.pi) / 2), n_features)

    def distance(self, squared: float) -> float:
        return 2 * math.asin(min(math.sqrt(squared) / 2, 1))


_METRICS = {metric.name: metric for metric in (Metric(), _Cosine(), _Haversine())}


def metric_named(name: object) -> Metric:
    if not (isinstance(name, str) and name in _METRICS):
        raise ValueError(f"metric must be 'euclidean', 'cosine' or 'haversine', got {name!r}.")
    return _METRICS[name]
