"""Kernels as explicit features, made from distances to landmark rows.

A map is a dictionary of arrays, so that it pickles as plain NumPy.
"""

from collections.abc import Callable
from operator import add

import numpy as np

from gpuclust._data.in_memory import Rows
from gpuclust._fuzzy.loop import safe_exponent
from gpuclust._ops.product_filter import Targets
from gpuclust._runtime.arrays import Array, as_float64, namespace, to_host
from gpuclust._runtime.linalg import column_products, eigenvectors, mean_and_variance
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

LANDMARKS = {"rbf": 128, "diffusion": 512}
LEAST_EIGENVALUE = 1e-6  # of the largest; smaller ones would only amplify rounding

FeatureMap = dict[str, Array]


def fit_feature_map(
    kernel: str, rows: Rows, feature_weights: Array, variances: Array, width: float, k: int, rng: np.random.Generator
) -> FeatureMap:
    xp, picked = rows.xp, rows.take(rng.choice(rows.n_rows, min(LANDMARKS[kernel], rows.n_rows), replace=False))
    # In these units the rows' total variance is 1, or 1 / width for "rbf".
    scales = xp.sqrt(feature_weights) / xp.sqrt(xp.sum(feature_weights * variances) * (width if kernel == "rbf" else 1))
    feature_map = {"origin": rows.origin, "scales": scales, "landmarks": (as_float64(picked) - rows.origin) * scales}
    similarities, size = _similarities(kernel, feature_map), picked.shape[0]
    bytes_per_row = 64 * size + 32 * rows.n_features
    if kernel == "rbf":
        among = fill_by_tiles(lambda part: similarities(picked[part, :]), picked, bytes_per_row, xp.float64, (size,))
        values, vectors = eigenvectors(to_host(among))
        kept = values > LEAST_EIGENVALUE * values[0]
        return feature_map | {"projection": rows.on_device(vectors[:, kept] / np.sqrt(values[kept]))}

    def tile_products(part: slice) -> Array:
        tile = similarities(rows.X[part, :])
        return tile.T @ (tile * rows.weights[part][:, None])  # type: ignore[index]

    products = to_host(fold_tiles(tile_products, add, rows.X, bytes_per_row))
    roots = np.sqrt(products.sum(axis=1))[:, None]  # each row's similarities sum to 1, so these are the columns' sums
    return feature_map | {"projection": rows.on_device(eigenvectors(products / roots / roots.T)[1][:, :k] / roots)}


def features(kernel: str, feature_map: FeatureMap, X: Array) -> Array:
    xp = namespace(X)
    similarities = _similarities(kernel, feature_map)
    projection = feature_map["projection"]

    def tile_features(rows: slice) -> Array:
        projected = similarities(X[rows, :]) @ projection
        if kernel == "rbf":
            return projected
        lengths = xp.sqrt(xp.sum(projected * projected, axis=1, keepdims=True))
        return projected / xp.where(lengths > 0, lengths, 1.0)

    return fill_by_tiles(tile_features, X, 64 * projection.shape[0] + 32 * X.shape[1], X.dtype, projection.shape[1:])


def safe_kernel_exponent(kernel: str, mapped: Rows, n_features: int, k: int) -> float:
    """An m that follows the features' effective dimension."""
    if kernel == "diffusion":
        return safe_exponent(k)
    scatter = to_host(column_products(mapped.X, mapped.weights, mean_and_variance(mapped.X, mapped.weights)[0]))
    concentration = np.sum(scatter * scatter) / np.trace(scatter) ** 2 if scatter.any() else 1.0
    return min(safe_exponent(n_features), 1 + float(concentration))


def _similarities(kernel: str, feature_map: FeatureMap) -> Callable[[Array], Array]:
    landmarks = Targets(feature_map["landmarks"])
    xp, last = landmarks.xp, landmarks.rows.shape[0] - 1

    def similarities(tile: Array) -> Array:
        squared = landmarks.squared_distances((as_float64(tile) - feature_map["origin"]) * feature_map["scales"])
        if kernel == "rbf":
            return xp.exp(-squared)
        # The bandwidth adapts to the gap between the second and the eighth nearest landmark.
        ranked = xp.sort(squared, axis=1, stable=False)
        second, eighth = (ranked[:, min(rank, last)][:, None] for rank in (1, 7))
        steps = (squared - second) / (0.25 * (eighth - second) + 1e-12)
        shares = xp.exp(-xp.where(steps > 0, xp.where(steps < 60, steps, 60.0), 0.0))
        return shares / xp.sum(shares, axis=1, keepdims=True)

    return similarities
