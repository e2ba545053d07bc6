"""`choose_k`: fitting each number of clusters, and scoring it by inertia and by silhouette."""

import math
from collections.abc import Iterable
from operator import add
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from gpuclust._algorithms.choose_k.baseline import baseline
from gpuclust._algorithms.choose_k.pipelines import (
    clusterer_in,
    count_parameter,
    ending_in,
    fit_earlier_steps,
    is_mixture,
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

# "auto" scores as many rows as make this many distances. More gives a smaller standard error, and takes longer.
MOST_PAIRS = 2 * 10**9
# The fewest rows that "auto" scores, so that the standard error stays small however many rows there are.
LEAST_SAMPLE = 2000
# How far to each side of k, in log k, the slopes of an elbow are taken. Wider is steadier against one unlucky fit, and
# narrower finds a sharper bend.
ELBOW_REACH = math.log(1.3)


class _Fit(NamedTuple):
    """The result of fitting one number of clusters."""

    model: Any
    labels: Array | None  # None if there are fewer than two clusters, which have no silhouette
    inertia: float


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
    """Fit each number of clusters, and compare the fits by inertia and by silhouette.

    The best k is the one with the highest mean silhouette. That is also compared with the silhouette of noise, to tell
    whether the data has clusters at all. For a `GaussianMixture`, whose clusters need not be round, the best k is the
    one with the lowest Bayesian information criterion (BIC).

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The samples to cluster.
    ks : iterable of int
        The numbers of clusters to try, such as ``range(2, 11)``. At least one must be 2 or more.
    estimator : estimator, default=None
        Anything with ``n_clusters`` and ``fit_predict``, a `GaussianMixture`, or a pipeline that ends in one. It is
        cloned for each k, and scored in its own ``metric``, on the samples as they reach it. A pipeline's earlier steps
        are fitted once. None is `KMeans`.
    sample_weight : array-like of shape (n_samples,), default=None
        The non-negative weight of each sample. It is used in the scores, and passed to the estimator and to each
        earlier step that takes it. None weighs all equally.
    sample_size : int, "auto" or None, default="auto"
        How many samples to compute silhouettes for, each against all samples. "auto" scores all of up to about 44,000
        samples, and a subsample beyond that. None scores all. The fits always use every sample.
    random_state : int, Generator, RandomState or None, default=None
        The source of the random draws for the subsample, the noise and the default estimator. An estimator that you
        pass keeps its own.
    device : {"cpu", "cuda", "cuda:N", "auto"} or None, default=None
        Where to score, and to fit the default estimator. "auto" is a GPU if one works, and otherwise the CPU. None is
        the configured default device, or else where X lies.

    Returns
    -------
    KChoice
        The scores for each k, the best k, and the model fitted with it.

    Raises
    ------
    ValueError
        If a k exceeds the number of samples of positive weight, no k gives more than one cluster, or the estimator has
        no number of clusters or can't take the given weights.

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
    count_parameter(clusterer)  # which refuses one that has none
    metric = metric_of(clusterer)
    fit_arguments = weight_argument(clusterer, sample_weight)
    if sample_weight is not None and not fit_arguments:
        raise ValueError(f"{type(clusterer).__name__} takes no sample_weight.")
    fitted_steps = clone(estimator)
    X = fit_earlier_steps(fitted_steps, X, sample_weight)

    with metric.open(X, sample_weight, device, takes_sparse=False) as rows:
        if counts[-1] > rows.n_present:
            raise ValueError(f"ks goes up to {counts[-1]}, which is more than the number of rows, {rows.n_present}.")
        queries, query_weights = rows.sample_by_weight(_sample_size(sample_size, rows.n_rows), rng)
        points = Rows(metric.points(metric.exact_rows(rows).X), rows.weights)

        fits = _fit_each(clusterer, counts, X, fit_arguments, rows, points, metric)
        means, errors = _mean_silhouettes(fits, rows, metric, queries, query_weights)
        inertias = np.array([fit.inertia for fit in fits.values()])
        bic = np.array([fit.model.bic(X, **fit_arguments) for fit in fits.values()]) if is_mixture(clusterer) else None
        best_k = counts[np.nanargmax(means) if bic is None else np.argmin(bic)]
        return KChoice(
            ks=np.array(counts),
            inertia=inertias,
            silhouette=means,
            standard_error=errors,
            n_scored=queries.shape[0],
            elbow_k=_elbow(counts, inertias),
            best_k=best_k,
            best_model=ending_in(fitted_steps, fits[best_k].model),
            baseline=baseline(points, metric, best_k, rng),
            bic=bic,
        )


def _fit_each(
    clusterer: Any, ks: list[int], X: Any, fit_arguments: dict[str, Any], rows: Rows, points: Rows, metric: Metric
) -> dict[int, _Fit]:
    """Fit a clone of the clusterer to X for each k. `rows` is X once opened, and `points` is the metric's embedding."""
    fits = {}
    with progress("choose_k", len(ks)) as advance:
        for k in ks:
            model = clone(clusterer).set_params(**{count_parameter(clusterer): k})
            classes, labels = encode_labels(model.fit_predict(X, **fit_arguments), rows, "labels")
            inertia = rows.at_given_weights(_inertia(points, labels, len(classes), metric))
            fits[k] = _Fit(model, labels if len(classes) > 1 else None, inertia)
            advance()
    return fits


def _mean_silhouettes(
    fits: dict[int, _Fit], rows: Rows, metric: Metric, queries: Array, query_weights: Array | None
) -> tuple[HostArray, HostArray]:
    """Return each fit's mean silhouette over the rows numbered in `queries`, and the standard error of that mean."""
    labelings = {k: fit.labels for k, fit in fits.items() if fit.labels is not None}
    if not labelings:
        raise ValueError("No k gave more than one cluster, so there is no silhouette to choose by.")
    scores = dict(zip(labelings, silhouettes(rows, metric, list(labelings.values()), queries), strict=True))
    means, errors = np.array([_mean_and_error(scores.get(k), query_weights, rows) for k in fits]).T
    return means, errors


def _inertia(points: Rows, labels: Array, k: int, metric: Metric) -> float:
    """Return the inertia of k clusters about their own means, leaving out noise, which has the label -1.

    It is computed from the labels, so that it means the same for any estimator.
    """

    def block_moments(block: Block) -> Moments:
        shifted = labels[block.start : block.start + block.n_rows] + 1  # noise becomes cluster 0
        return label_moments(block.X, block.weights, shifted, k + 1)

    moments = points.fold(block_moments, add)
    centers = metric.project(moments.means, moments.means)
    cluster_errors = moments.errors(centers)[1:]
    return metric.inertia(points.at_given_weights(float(points.xp.sum(cluster_errors))))


def _mean_and_error(scores: Array, weights: Array | None, rows: Rows) -> tuple[float, float]:
    """Return the mean of some rows' silhouettes, and its standard error as an estimate for all rows.

    A row of noise, whose silhouette is NaN, counts as 0. If `scores` is None, the mean is NaN.
    """
    if scores is None:
        return math.nan, 0.0
    xp = rows.xp
    size = scores.shape[0]
    scores = xp.where(xp.isnan(scores), 0.0, scores)
    if size == rows.n_present:
        return weighted_mean(scores, weights), 0.0
    # The finite population correction. Draws by weight may repeat, so they get none.
    unsampled = 1 - size / rows.n_rows if rows.weights is None else 1
    return float(xp.mean(scores)), math.sqrt(float(xp.var(scores, correction=1)) * unsampled / size)


def _elbow(ks: list[int], inertia: HostArray) -> int | None:
    """Return the k at the sharpest bend of the inertia on logarithmic axes, or None for fewer than three ks.

    On those axes, data with no clusters gives a straight line. Slopes are taken only near each k, so the answer doesn't
    move with the range of ks.
    """
    if len(ks) < 3:
        return None
    floor = 1e-12 * inertia.max() or 1  # keeps the logarithm of 0 finite
    x = np.log(ks)
    y = np.log(np.maximum(inertia, floor))
    before = np.maximum(x[1:-1] - ELBOW_REACH, x[0])
    after = np.minimum(x[1:-1] + ELBOW_REACH, x[-1])
    slope_before = (np.interp(before, x, y) - y[1:-1]) / (before - x[1:-1])
    slope_after = (np.interp(after, x, y) - y[1:-1]) / (after - x[1:-1])
    return ks[1 + int(np.argmax(slope_after - slope_before))]


def _check_ks(ks: Any) -> list[int]:
    """Return the distinct ks in rising order, or refuse them if none is 2 or more."""
    counts = sorted({check_count(k, "each of ks") for k in ks}) if isinstance(ks, Iterable) else []
    if not counts or counts[-1] < 2:
        raise ValueError(
            f"ks must list numbers of clusters, at least one of them 2 or more, as range(2, 11) does; got {ks!r}."
        )
    return counts


def _sample_size(size: Any, n_rows: int) -> int | None:
    """Return the most rows to score for this `sample_size` parameter, or None to score all."""
    if size == "auto":
        return max(LEAST_SAMPLE, MOST_PAIRS // n_rows)
    return None if size is None else check_count(size, "sample_size, if not 'auto',", least=2)
