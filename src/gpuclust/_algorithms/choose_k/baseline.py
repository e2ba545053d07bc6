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
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust._runtime.linalg import matrix_product, singular_vectors

BASELINE_ROWS = 2000
SKEWED_DRAWS = 3  # heavy tails make the score vary between draws
SKEWS, TAIL_WEIGHTS = np.linspace(0.02, 2, 20), (0, 0.05, 0.1, 0.2, 0.35, 0.5)  # Tukey's g and h
MOST_LATTICE_VALUES = 50  # a finer lattice changes no silhouette
VALLEY_ERRORS = 3.5  # standard errors by which a histogram must dip between two peaks to have two modes

Source = Callable[[int, np.random.Generator], HostArray]
"""From a number of rows and a generator to that many rows of noise."""


def baseline(points: Rows, metric: Metric, k: int, rng: np.random.Generator) -> float:
    """The highest of k-means' silhouettes on uniform noise, and on noise that is as skewed as the points."""
    shares = None if points.weights is None else to_host(points.weights) / points.total_weight
    size = min(BASELINE_ROWS, points.n_present)
    sample = to_host(points.take(rng.choice(points.n_rows, size, replace=shares is not None, p=shares))).astype(float)
    mean, n_rows = sample.mean(axis=0), max(size, 2 * k)
    sample -= mean
    if not sample.any():
        return 0.0

    def score(noise: HostArray) -> float:
        noise = noise if metric.embed is None else metric.project(mean + noise, noise)
        n_clusters = min(k, len(np.unique(noise, axis=0))) if len(np.unique(noise[:, 0])) < k else k
        if n_clusters < 2:
            return 0.0
        labels = KMeans(n_clusters, random_state=rng, device="cpu").fit_predict(noise)
        return silhouette_score(
            noise, labels, metric="cosine" if metric.name == "cosine" else "euclidean", device="cpu"
        )

    # Skew may lie in the features, or along the principal axes.
    pca = PCA(device="cpu").fit(sample)
    by_feature, by_axis = _one_mode_like(sample), _one_mode_like(pca.transform(sample))
    sides = np.sqrt(12 * pca.explained_variance_)
    scores = [score(pca.inverse_transform(rng.uniform(-0.5, 0.5, (n_rows, len(sides))) * sides))]
    for _ in range(SKEWED_DRAWS):
        scores += score(by_feature(n_rows, rng)), score(pca.inverse_transform(by_axis(n_rows, rng)))
    if (counts_like := _counts_like(sample)) is not None:
        scores += [score(counts_like(n_rows, rng)) for _ in range(SKEWED_DRAWS)]
    return max(scores)


def _counts_like(centred: HostArray) -> Source | None:
    """Return a source of noise in which each count keeps its own values, or None if no feature is a count.

    Counts and ratings lie on a lattice, whose gaps raise the silhouette though they part no groups. A feature of two
    values may well mark two groups. So it is taken for a count only among other counts, and is drawn on its own.
    """
    n_values = np.array([_count_lattice_values(column) for column in centred.T])
    is_varying = np.ptp(centred, axis=0) > 0
    are_all_counts = is_varying.sum() > 1 and n_values[is_varying].all()
    is_count = n_values >= (2 if are_all_counts else 3)
    return _one_mode_like(centred, is_count, is_independent=is_count & (n_values == 2)) if is_count.any() else None


def _count_lattice_values(column: HostArray) -> int:
    """Return how many values a feature has, if they are few, evenly spaced and rise to one mode. Otherwise return 0."""
    values, counts = np.unique(column, return_counts=True)
    if not 1 < len(values) <= MOST_LATTICE_VALUES:
        return 0
    steps = (values - values[0]) / np.diff(values).min()
    if steps[-1] > 4 * MOST_LATTICE_VALUES or not np.allclose(steps, np.round(steps), rtol=0, atol=0.05):
        return 0
    histogram = np.bincount(np.round(steps).astype(int), counts)
    lower_peaks = np.minimum(np.maximum.accumulate(histogram), np.maximum.accumulate(histogram[::-1])[::-1])
    has_valley = (lower_peaks - histogram > VALLEY_ERRORS * np.sqrt(lower_peaks + histogram)).any()
    return 0 if has_valley else len(values)


def _one_mode_like(centred: HostArray, is_count: Any = False, is_independent: Any = False) -> Source:
    """Return a source of noise with the features' rank correlations, and each one's best-fitting shape with one mode.

    The features that `is_count` marks keep their own distributions. Those that `is_independent` marks are uncorrelated.
    """
    n = len(centred)
    shapes = _shapes(n)
    fits = matrix_product(shapes, np.sort(centred, axis=0))
    quantiles = np.where(is_count, np.sort(centred, axis=0), shapes[fits.argmax(axis=0)].T * fits.max(axis=0))
    scores = ndtri((rankdata(centred, axis=0) - 0.5) / n)
    scores -= scores.mean(axis=0)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-300)
    sizes, axes = singular_vectors(scores)

    def draw(n_rows: int, rng: np.random.Generator) -> HostArray:
        correlated = matrix_product(rng.standard_normal((n_rows, len(sizes))) * sizes, axes)
        if np.any(is_independent):
            correlated = np.where(is_independent, rng.standard_normal(correlated.shape), correlated)
        return np.take_along_axis(quantiles, np.minimum(ndtr(correlated) * n, n - 1).astype(int), axis=0)

    return draw


@lru_cache(1)
def _shapes(n: int) -> HostArray:
    """n quantiles each, centred and of length 1, of gamma and Tukey's g-and-h distributions and their mirror images."""
    shares = (np.arange(n) + 0.5) / n
    normal = ndtri(shares)
    gammas = [gammaincinv(shape, shares) for shape in np.geomspace(0.2, 4, 12)]
    tukeys = [np.expm1(g * normal) * np.exp(h * normal**2 / 2) for g, h in product(SKEWS, TAIL_WEIGHTS)]
    shapes = np.array(gammas + tukeys)
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    return np.r_[shapes, -shapes[:, ::-1]]
