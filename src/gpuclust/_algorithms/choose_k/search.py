"""Fitting and scoring each number of clusters."""

import math
from collections.abc import Iterable
from operator import add
from typing import Any

import numpy as np
from sklearn.base import clone

from gpuclust._algorithms.choose_k.baseline import baseline
from gpuclust._algorithms.choose_k.pipelines import (
    clusterer_in,
    ending_in,
    fit_earlier_steps,
    metric_of,
    weight_argument,
)
from gpuclust._algorithms.choose_k.result import KChoice
from gpuclust._algorithms.kmeans.estimator import KMeans
from gpuclust._algorithms.silhouette import silhouettes
from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._data.labels import encode_labels
from gpuclust._data.parameters import check_count, random_generator
from gpuclust._model.metrics import Metric
from gpuclust._ops.sums import Moments, label_moments
from gpuclust._runtime.arrays import Array, HostArray
from gpuclust._runtime.linalg import weighted_mean
from gpuclust._runtime.progress import progress

MOST_PAIRS, LEAST_SAMPLE = 2 * 10**9, 2000  # "auto" scores as many rows as make this many distances

ELBOW_REACH = math.log(1.3)  # wider is steadier against one unlucky fit; narrower finds a sharper bend


def choose_k(
    X: Any,
    ks: Iterable[int],
    estimator: Any = None,
    *,
    sample_weight: Any = None,
    sample_size: int | str | None = "auto",
    random_state: Any = None,
    device: str | None = None,
) -> KChoice:
    """Fit each number of clusters, and compare them by inertia and by silhouette.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    ks : iterable of int
        At least one must be 2 or more.
    estimator : estimator, optional
        Anything with `n_clusters` and `fit_predict`, or a pipeline that ends in one. It is cloned for each
        k, and scored in its own `metric`, on the rows that it sees. A pipeline's earlier steps are fitted
        once. By default, `KMeans`.
    sample_weight : array-like of shape (n_samples,), optional
        For the scores, the estimator, and each earlier step that takes it.
    sample_size : int, "auto" or None, default="auto"
        How many rows to score, each against all rows. "auto" scores all of up to 44,000 rows, and a sample
        beyond. None scores all. The fits always use every row.
    random_state : int, Generator or RandomState, optional
        For the sample and the default estimator.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to score, and to fit the default estimator. By default, where X lies.

    Returns
    -------
    KChoice

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import choose_k
    >>> X, _ = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choose_k(X, range(2, 7), random_state=0).best_k
    3
    """
    counts = _check_ks(ks)
    rng = random_generator(random_state)
    if estimator is None:
        estimator = KMeans(random_state=int(rng.integers(2**31)), device=device)
    clusterer = clusterer_in(estimator)
    metric = metric_of(clusterer)
    weights = weight_argument(clusterer, sample_weight)
    if sample_weight is not None and not weights:
        raise ValueError(f"{type(clusterer).__name__} takes no sample_weight.")
    fitted_steps = clone(estimator)
    X = fit_earlier_steps(fitted_steps, X, sample_weight)
    with metric.open(X, sample_weight, device, takes_sparse=False) as rows:
        if counts[-1] > rows.n_present:
            raise ValueError(f"ks goes up to {counts[-1]}, which is more than the number of rows, {rows.n_present}.")
        queries, query_weights = rows.sample_by_weight(_sample_size(sample_size, rows.n_rows), rng)
        points = Rows(metric.points(metric.exact_rows(rows).X), rows.weights)
        models, inertias = {}, []
        labelings: dict[int, Array] = {}
        with progress("choose_k", len(counts)) as advance:
            for k in counts:
                models[k] = clone(clusterer).set_params(n_clusters=k)
                classes, labels = encode_labels(models[k].fit_predict(X, **weights), rows, "labels")
                inertias.append(rows.at_given_weights(_inertia(points, labels, len(classes), metric)))
                labelings |= {k: labels} if len(classes) > 1 else {}
                advance()
        if not labelings:
            raise ValueError("No k gave more than one cluster, so there is no silhouette to choose by.")
        scores = dict(zip(labelings, silhouettes(rows, metric, list(labelings.values()), queries), strict=True))
        means, errors = np.array([_mean_and_error(scores.get(k), query_weights, rows) for k in counts]).T
        best_k = counts[np.nanargmax(means)]
        return KChoice(
            ks=np.array(counts),
            inertia=np.array(inertias),
            silhouette=means,
            standard_error=errors,
            n_scored=queries.shape[0],
            elbow_k=_elbow(counts, np.array(inertias)),
            best_k=best_k,
            best_model=ending_in(fitted_steps, models[best_k]),
            baseline=baseline(points, metric, best_k, rng),
        )


def _inertia(points: Rows, labels: Array, k: int, metric: Metric) -> float:
    """From the labels, so that it means the same for any estimator. Noise is left out."""

    def block_moments(block: Block) -> Moments:
        return label_moments(block.X, block.weights, labels[block.start : block.start + block.n_rows] + 1, k + 1)

    moments = points.fold(block_moments, add)
    centers = metric.project(moments.means, moments.means)
    return metric.inertia(points.at_given_weights(float(points.xp.sum(moments.errors(centers)[1:]))))


def _mean_and_error(scores: Array, weights: Array | None, rows: Rows) -> tuple[float, float]:
    """Noise scores 0."""
    if scores is None:
        return math.nan, 0.0
    xp, size = rows.xp, scores.shape[0]
    scores = xp.where(xp.isnan(scores), 0.0, scores)
    if size == rows.n_present:
        return weighted_mean(scores, weights), 0.0
    unsampled = 1 - size / rows.n_rows if rows.weights is None else 1  # draws by weight may repeat
    return float(xp.mean(scores)), math.sqrt(float(xp.var(scores, correction=1)) * unsampled / size)


def _elbow(ks: list[int], inertia: HostArray) -> int | None:
    """The k at the sharpest bend of the inertia on logarithmic axes, where data with no clusters is straight.

    It looks only nearby, so the answer doesn't move with the range of ks.
    """
    if len(ks) < 3:
        return None
    x, y = np.log(ks), np.log(np.maximum(inertia, 1e-12 * inertia.max() or 1))
    before = np.maximum(x[1:-1] - ELBOW_REACH, x[0])
    after = np.minimum(x[1:-1] + ELBOW_REACH, x[-1])
    slope_before, slope_after = ((np.interp(side, x, y) - y[1:-1]) / (side - x[1:-1]) for side in (before, after))
    return ks[1 + int(np.argmax(slope_after - slope_before))]


def _check_ks(ks: Any) -> list[int]:
    counts = sorted({check_count(k, "each of ks") for k in ks}) if isinstance(ks, Iterable) else []
    if not counts or counts[-1] < 2:
        raise ValueError(
            f"ks must list numbers of clusters, at least one of them 2 or more, as range(2, 11) does; got {ks!r}."
        )
    return counts


def _sample_size(size: Any, n_rows: int) -> int | None:
    if size == "auto":
        return max(LEAST_SAMPLE, MOST_PAIRS // n_rows)
    return None if size is None else check_count(size, "sample_size, if not 'auto',", least=2)
