"""What the silhouette would be on data like the user's, but with no clusters."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri
from scipy.stats import rankdata

from gpuclust._algorithms.kmeans.estimator import KMeans
from gpuclust._algorithms.pca.estimator import PCA
from gpuclust._algorithms.silhouette import silhouette_score
from gpuclust._data.in_memory import Rows
from gpuclust._model.metrics import Metric
from gpuclust._ops.seeding import draw_rows
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust._runtime.linalg import matrix_product, singular_vectors

# The most rows that are sampled to shape the noise. More give a steadier baseline, and take longer.
BASELINE_ROWS = 2000
# Draws of each kind of skewed noise, since heavy tails make the score vary between draws. Each costs a k-means fit.
SKEWED_DRAWS = 3
# The values of Tukey's g (skew) and h (tail weight) that are tried for each feature. More fit closer, and take longer.
SKEWS = np.linspace(0.02, 2, 20)
TAIL_WEIGHTS = (0, 0.05, 0.1, 0.2, 0.35, 0.5)
# The most distinct values that a feature may have to be taken for a count. A finer lattice changes no silhouette.
MOST_LATTICE_VALUES = 50
# Standard errors by which a histogram must dip between two peaks to have two modes. Fewer take chance dips for valleys.
VALLEY_ERRORS = 3.5

Source = Callable[[int, np.random.Generator], HostArray]
"""A function that takes a number of rows and a generator, and returns that many rows of noise."""


def baseline(points: Rows, metric: Metric, k: int, rng: np.random.Generator) -> float:
    """Return the highest silhouette that k-means reaches on noise like the points, but with no clusters.

    The noise is uniform along the points' principal axes, or as skewed as the points, or on their lattice of counts.
    """
    sample = _host_sample(points, rng)
    n_rows = max(len(sample), 2 * k)
    mean = sample.mean(axis=0)
    sample -= mean
    if not sample.any():
        return 0.0

    def score(noise: HostArray) -> float:
        if metric.embed is not None:
            noise = metric.project(mean + noise, noise)
        return _kmeans_silhouette(noise, k, metric, rng)

    pca = PCA(device="cpu").fit(sample)
    sides = np.sqrt(12 * pca.explained_variance_)  # of the box in which uniform noise has these variances
    uniform = rng.uniform(-0.5, 0.5, (n_rows, len(sides))) * sides
    scores = [score(pca.inverse_transform(uniform))]

    # Skew may lie in the features, or along the principal axes.
    by_feature = _one_mode_like(sample)
    by_axis = _one_mode_like(pca.transform(sample))
    for _ in range(SKEWED_DRAWS):
        scores.append(score(by_feature(n_rows, rng)))
        scores.append(score(pca.inverse_transform(by_axis(n_rows, rng))))

    if (counts_like := _counts_like(sample)) is not None:
        scores += [score(counts_like(n_rows, rng)) for _ in range(SKEWED_DRAWS)]
    return max(scores)


def _host_sample(points: Rows, rng: np.random.Generator) -> HostArray:
    """Return up to `BASELINE_ROWS` of the points, drawn by weight, as float64 on the host."""
    size = min(BASELINE_ROWS, points.n_present)
    if points.weights is None:
        chosen = points.on_device(rng.choice(points.n_rows, size, replace=False))
    else:
        chosen = draw_rows(points.weights, points.on_device(rng.random(size)))
    return to_host(points.whole.values_at(chosen)).astype(float)


def _kmeans_silhouette(noise: HostArray, k: int, metric: Metric, rng: np.random.Generator) -> float:
    """Return the silhouette of k-means on the noise, with fewer than k clusters if it has fewer distinct rows."""
    if len(np.unique(noise[:, 0])) < k:  # one feature usually shows that there are enough, and is quicker to sort
        k = min(k, len(np.unique(noise, axis=0)))
    if k < 2:
        return 0.0
    labels = KMeans(k, random_state=rng, device="cpu").fit_predict(noise)
    return silhouette_score(noise, labels, metric="cosine" if metric.name == "cosine" else "euclidean", device="cpu")


def _counts_like(centred: HostArray) -> Source | None:
    """Return a source of noise in which each count keeps its own values, or None if no feature is a count.

    Counts and ratings lie on a lattice, whose gaps raise the silhouette though they part no groups. A feature of two
    values may well mark two groups. So it is taken for a count only among other counts, and is drawn on its own.
    """
    n_values = np.array([_count_lattice_values(column) for column in centred.T])
    is_varying = np.ptp(centred, axis=0) > 0
    are_all_counts = is_varying.sum() > 1 and n_values[is_varying].all()
    is_count = n_values >= (2 if are_all_counts else 3)
    if not is_count.any():
        return None
    return _one_mode_like(centred, is_count, is_independent=is_count & (n_values == 2))


def _count_lattice_values(column: HostArray) -> int:
    """Return how many values a feature has, if they are few, evenly spaced and rise to one mode. Otherwise return 0."""
    values, counts = np.unique(column, return_counts=True)
    if not 1 < len(values) <= MOST_LATTICE_VALUES:
        return 0
    steps = (values - values[0]) / np.diff(values).min()
    if steps[-1] > 4 * MOST_LATTICE_VALUES or not np.allclose(steps, np.round(steps), rtol=0, atol=0.05):
        return 0
    histogram = np.bincount(np.round(steps).astype(int), counts)
    # For each value, the lower of the highest bars to its left and to its right.
    lower_peaks = np.minimum(np.maximum.accumulate(histogram), np.maximum.accumulate(histogram[::-1])[::-1])
    has_valley = (lower_peaks - histogram > VALLEY_ERRORS * np.sqrt(lower_peaks + histogram)).any()
    return 0 if has_valley else len(values)


def _one_mode_like(centred: HostArray, is_count: Any = False, is_independent: Any = False) -> Source:
    """Return a source of noise with the features' rank correlations, and each one's best-fitting shape with one mode.

    This is a Gaussian copula. The features that `is_count` marks keep their own distributions. Those that
    `is_independent` marks are uncorrelated.
    """
    n = len(centred)
    shapes = _shapes(n)
    ordered = np.sort(centred, axis=0)
    # Each shape has length 1, so its product with a feature is both how well it fits and its best scale.
    fits = matrix_product(shapes, ordered)
    best_shapes = shapes[fits.argmax(axis=0)].T * fits.max(axis=0)
    quantiles = np.where(is_count, ordered, best_shapes)

    # The normal scores of the ranks, whose correlations the noise takes on.
    scores = ndtri((rankdata(centred, axis=0) - 0.5) / n)
    scores -= scores.mean(axis=0)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-300)
    sizes, axes = singular_vectors(scores)

    def draw(n_rows: int, rng: np.random.Generator) -> HostArray:
        correlated = matrix_product(rng.standard_normal((n_rows, len(sizes))) * sizes, axes)
        if np.any(is_independent):
            correlated = np.where(is_independent, rng.standard_normal(correlated.shape), correlated)
        ranks = np.minimum(ndtr(correlated) * n, n - 1).astype(int)
        return np.take_along_axis(quantiles, ranks, axis=0)

    return draw


@lru_cache(1)
def _shapes(n: int) -> HostArray:
    """Return a row of n quantiles, centred and of length 1, for each of many distributions with one mode.

    They are gamma distributions, Tukey's g-and-h distributions, and the mirror images of both.
    """
    shares = (np.arange(n) + 0.5) / n
    normal = ndtri(shares)
    gammas = [gammaincinv(shape, shares) for shape in np.geomspace(0.2, 4, 12)]
    tukeys = [np.expm1(g * normal) * np.exp(h * normal**2 / 2) for g, h in product(SKEWS, TAIL_WEIGHTS)]
    shapes = np.array(gammas + tukeys)
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    return np.r_[shapes, -shapes[:, ::-1]]
