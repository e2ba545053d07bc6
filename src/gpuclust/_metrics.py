"""Metrics, each as Euclidean distance between embedded rows. Cosine and haversine are chords of the unit sphere."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from gpuclust._arrays import Array, as_float64, namespace
from gpuclust._ops import Measure, fill_by_tiles

ANGLE_ROUNDING = 1e-6  # π/2 in float32 is a little more than π/2


@dataclass(frozen=True)
class Metric:
    measure: Measure
    embed: Callable[[Array], Array]
    squared_radius: Callable[[float, int], float]
    """A distance in this metric, and a feature count, to a squared distance between embedded rows."""
    distance: Callable[[float], float]
    """The reverse."""


def unit_rows(X: Array, first_row: int = 0) -> Array:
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


def _points_on_sphere(X: Array) -> Array:
    xp = namespace(X)
    if X.shape[1] != 2:
        raise ValueError(f"metric='haversine' needs 2 features, latitude and longitude, but X has {X.shape[1]}.")
    outside = (xp.abs(X[:, 0]) > math.pi / 2 + ANGLE_ROUNDING) | (xp.abs(X[:, 1]) > 2 * math.pi + ANGLE_ROUNDING)
    if xp.any(outside):
        row = int(xp.nonzero(outside)[0][0])
        raise ValueError(
            f"metric='haversine' takes latitude, then longitude, in radians, but row {row} is "
            f"({float(X[row, 0]):g}, {float(X[row, 1]):g}). If these are degrees, pass numpy.radians(X)."
        )

    def place(rows: slice) -> Array:
        latitude, longitude = as_float64(X[rows, 0]), as_float64(X[rows, 1])
        ring = xp.cos(latitude)
        return xp.stack([ring * xp.cos(longitude), ring * xp.sin(longitude), xp.sin(latitude)], axis=1)

    return fill_by_tiles(place, X, 96, xp.float64, (3,))


def _closed(chord: float, n_features: int) -> float:
    """A squared chord, widened by the embedding's rounding, so that a pair at exactly this distance is inside."""
    return (chord * (1 + (n_features + 4) * 2.0**-52) + 2.0**-50) ** 2


_METRICS = {
    "euclidean": Metric(Measure.CHORD, lambda X: X, lambda eps, _: eps * eps, math.sqrt),
    "cosine": Metric(
        Measure.HALF_SQUARE,
        unit_rows,
        lambda eps, d: _closed(math.sqrt(2 * min(eps, 2)), d),
        lambda squared: squared / 2,
    ),
    "haversine": Metric(
        Measure.ARC,
        _points_on_sphere,
        lambda eps, d: _closed(2 * math.sin(min(eps, math.pi) / 2), d),
        lambda squared: 2 * math.asin(min(math.sqrt(squared) / 2, 1)),
    ),
}


def metric_named(name: object) -> Metric:
    if not (isinstance(name, str) and name in _METRICS):
        raise ValueError(f"metric must be 'euclidean', 'cosine' or 'haversine', got {name!r}.")
    return _METRICS[name]
