"""Kernels as explicit features, made from distances to landmark rows.

A map is a dictionary of arrays, so that it pickles as plain NumPy.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.fuzzy.fuzziness import safe_exponent
from gpuclust._data.in_memory import Rows
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._runtime.arrays import Array, as_float64, namespace, to_host
from gpuclust._runtime.linalg import column_products, eigenvectors, mean_and_variance
from gpuclust._runtime.tiles import fill_by_tiles

KERNELS = "rbf", "diffusion"
RBF_LANDMARKS = 128
LEAST_EIGENVALUE = 1e-6  # of the largest; smaller ones would only amplify rounding

FeatureMap = dict[str, Array]


class Bandwidth(NamedTuple):
    """How far the diffusion kernel's walk steps from a row."""

    rank: int  # it follows the gap between the row's second nearest landmark and the one of this rank, counted from 0
    caps: Array = None  # by a row's nearest landmark, the most that a gap between squared distances counts for


def fit_rbf(rows: Rows, feature_weights: Array, variances: Array, width: float, rng: np.random.Generator) -> FeatureMap:
    """Nyström features, on landmarks drawn evenly."""
    xp, picked = rows.xp, rows.take(rng.choice(rows.n_rows, min(RBF_LANDMARKS, rows.n_rows), replace=False))
    scales = unit_variance_scales(feature_weights, variances) / math.sqrt(width)
    feature_map = {"origin": rows.origin, "scales": scales, "landmarks": (as_float64(picked) - rows.origin) * scales}
    to_landmarks, size = similarities("rbf", feature_map), picked.shape[0]
    bytes_per_row = 64 * size + 32 * rows.n_features
    among = fill_by_tiles(lambda part: to_landmarks(picked[part, :]), picked, bytes_per_row, xp.float64, (size,))
    values, vectors = eigenvectors(to_host(among))
    kept = values > LEAST_EIGENVALUE * values[0]
    return feature_map | {"projection": rows.on_device(vectors[:, kept] / np.sqrt(values[kept]))}


def unit_variance_scales(feature_weights: Array, variances: Array) -> Array:
    """Factors for the features, after which the rows' total variance is 1."""
    xp = namespace(variances)
    return xp.sqrt(feature_weights) / xp.sqrt(xp.sum(feature_weights * variances))


def features(kernel: str, feature_map: FeatureMap, X: Array) -> Array:
    to_landmarks = similarities(kernel, feature_map)
    projection = feature_map["projection"]

    def tile_features(rows: slice) -> Array:
        projected = to_landmarks(X[rows, :]) @ projection
        return projected if kernel == "rbf" else unit_rows(projected)

    return fill_by_tiles(tile_features, X, 64 * projection.shape[0] + 32 * X.shape[1], X.dtype, projection.shape[1:])


def safe_kernel_exponent(kernel: str, mapped: Rows, n_features: int, k: int) -> float:
    """An m that follows the features' effective dimension."""
    if kernel == "diffusion":
        return safe_exponent(k)
    scatter = to_host(column_products(mapped.X, mapped.weights, mean_and_variance(mapped.X, mapped.weights)[0]))
    concentration = np.sum(scatter * scatter) / np.trace(scatter) ** 2 if scatter.any() else 1.0
    return min(safe_exponent(n_features), 1 + float(concentration))


def similarities(kernel: str, feature_map: FeatureMap) -> Callable[[Array], Array]:
    """From a tile of rows to their similarity to each landmark."""
    landmarks = Targets(feature_map["landmarks"])
    rank = int(feature_map["rank"][0]) if kernel == "diffusion" else 0

    def of_tile(tile: Array) -> Array:
        squared = landmarks.squared_distances((as_float64(tile) - feature_map["origin"]) * feature_map["scales"])
        return (
            landmarks.xp.exp(-squared)
            if kernel == "rbf"
            else next(step_chances(squared, [Bandwidth(rank, feature_map.get("caps"))]))
        )

    return of_tile


def step_chances(squared: Array, bandwidths: Iterable[Bandwidth]) -> Iterator[Array]:
    """Yield, for each bandwidth, the chances of a step from each row to each landmark."""
    xp = namespace(squared)
    ranked = xp.sort(squared, axis=1, stable=False)
    for rank, caps in bandwidths:
        nearest, second, ranking = (ranked[:, min(place, squared.shape[1] - 1)][:, None] for place in (0, 1, rank))
        gaps = ranking - second
        if caps is not None:
            own_caps = xp.take(caps, xp.argmin(squared, axis=1))[:, None]
            second = xp.minimum(second, nearest + own_caps)
            gaps = xp.minimum(ranking - second, own_caps)
        steps = xp.where(squared > second, squared - second, 0.0) / (-0.25 * gaps - 1e-12)
        shares = xp.exp(xp.where(steps > -60, steps, -60.0))
        shares /= xp.sum(shares, axis=1, keepdims=True)
        yield shares


def unit_rows(values: Array) -> Array:
    xp = namespace(values)
    lengths = xp.sqrt(xp.sum(values * values, axis=1, keepdims=True))
    return values / xp.where(lengths > 0, lengths, 1.0)
