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
RBF_LANDMARKS = 128  # more approximate the kernel better, and each adds a feature to every row
LEAST_EIGENVALUE = 1e-6  # of the largest; smaller ones would only amplify rounding

FeatureMap = dict[str, Array]
"""A kernel's arrays. `(x - origin) * scales` brings a row among the "landmarks", and "projection" takes its
similarities to them to its features. The diffusion kernel adds its bandwidth's "rank", and perhaps "caps".
"""


class Bandwidth(NamedTuple):
    """How far the diffusion kernel's walk steps from a row."""

    rank: int  # the width is the gap from a row's second nearest landmark to the one of this rank, counted from 0
    caps: Array = None  # for each landmark, the largest gap in squared distance for the rows that are nearest to it


def fit_rbf(rows: Rows, feature_weights: Array, variances: Array, width: float, rng: np.random.Generator) -> FeatureMap:
    """Return the map to the Nyström features of a Gaussian kernel, with rows drawn uniformly as landmarks.

    The kernel's squared width is `width` times the total variance of the weighted features.
    """
    size = min(RBF_LANDMARKS, rows.n_rows)
    picked = rows.take(rng.choice(rows.n_rows, size, replace=False))
    scales = unit_variance_scales(feature_weights, variances) / math.sqrt(width)
    feature_map = {"origin": rows.origin, "scales": scales, "landmarks": (as_float64(picked) - rows.origin) * scales}
    to_landmarks = similarities("rbf", feature_map)
    bytes_per_row = 64 * size + 32 * rows.n_features
    gram = fill_by_tiles(lambda part: to_landmarks(picked[part, :]), picked, bytes_per_row, rows.xp.float64, (size,))
    values, vectors = eigenvectors(to_host(gram))
    kept = values > LEAST_EIGENVALUE * values[0]
    return feature_map | {"projection": rows.on_device(vectors[:, kept] / np.sqrt(values[kept]))}


def unit_variance_scales(feature_weights: Array, variances: Array) -> Array:
    """Return a factor for each feature that applies its weight, and brings the rows' total variance to 1."""
    xp = namespace(variances)
    return xp.sqrt(feature_weights) / xp.sqrt(xp.sum(feature_weights * variances))


def features(kernel: str, feature_map: FeatureMap, X: Array) -> Array:
    """Return the rows' features under a fitted kernel, in X's dtype. Diffusion features have unit length."""
    to_landmarks = similarities(kernel, feature_map)
    projection = feature_map["projection"]

    def tile_features(rows: slice) -> Array:
        projected = to_landmarks(X[rows, :]) @ projection
        return projected if kernel == "rbf" else _unit_rows(projected)

    return fill_by_tiles(tile_features, X, 64 * projection.shape[0] + 32 * X.shape[1], X.dtype, projection.shape[1:])


def safe_kernel_exponent(kernel: str, mapped: Rows, n_features: int, k: int) -> float:
    """Return an m at which the centres don't collapse, from the effective dimension of a kernel's features.

    `mapped` holds those features, and `n_features` is the number that the rows had before.
    """
    if kernel == "diffusion":
        return safe_exponent(k)
    mean, _ = mean_and_variance(mapped.X, mapped.weights)
    scatter = to_host(column_products(mapped.X, mapped.weights, mean))
    # This is 1 / d for rows that spread evenly over d dimensions.
    concentration = np.sum(scatter * scatter) / np.trace(scatter) ** 2 if scatter.any() else 1.0
    return min(safe_exponent(n_features), 1 + float(concentration))


def similarities(kernel: str, feature_map: FeatureMap) -> Callable[[Array], Array]:
    """Return a function that gives a tile of rows their similarity to each landmark, under this kernel."""
    landmarks = Targets(feature_map["landmarks"])
    rank = int(feature_map["rank"][0]) if kernel == "diffusion" else 0

    def of_tile(tile: Array) -> Array:
        squared = landmarks.squared_distances((as_float64(tile) - feature_map["origin"]) * feature_map["scales"])
        if kernel == "rbf":
            return landmarks.xp.exp(-squared)
        return next(step_chances(squared, [Bandwidth(rank, feature_map.get("caps"))]))

    return of_tile


def step_chances(squared: Array, bandwidths: Iterable[Bandwidth]) -> Iterator[Array]:
    """Yield, for each bandwidth, the chances of a step from each row to each landmark, given their squared distances.

    A row's two nearest landmarks are equally likely, unless a cap parts them. Beyond those, the chance falls by a
    factor of e for each quarter of the bandwidth's gap.
    """
    xp = namespace(squared)
    ranked = xp.sort(squared, axis=1, stable=False)

    def at_rank(rank: int) -> Array:
        return ranked[:, min(rank, squared.shape[1] - 1)][:, None]

    for rank, caps in bandwidths:
        second = at_rank(1)
        gaps = at_rank(rank) - second
        if caps is not None:
            own_caps = xp.take(caps, xp.argmin(squared, axis=1))[:, None]
            second = xp.minimum(second, at_rank(0) + own_caps)
            gaps = xp.minimum(at_rank(rank) - second, own_caps)
        exponents = xp.where(squared > second, squared - second, 0.0) / (-0.25 * gaps - 1e-12)
        shares = xp.exp(xp.where(exponents > -60, exponents, -60.0))  # so that every landmark can be reached
        shares /= xp.sum(shares, axis=1, keepdims=True)
        yield shares


def _unit_rows(values: Array) -> Array:
    """Return the rows scaled to unit length. A row of zeros stays as it is."""
    xp = namespace(values)
    lengths = xp.sqrt(xp.sum(values * values, axis=1, keepdims=True))
    return values / xp.where(lengths > 0, lengths, 1.0)
