"""`choose_k`: fitting each number of clusters, and scoring the fits."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import clone

from gpuclust._algorithms.choose_k.baseline import baseline
from gpuclust._algorithms.choose_k.fitting import Fit, fit_each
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
from gpuclust._algorithms.choose_k.stability import stability
from gpuclust._algorithms.dispersion import Dispersion
from gpuclust._algorithms.kmeans.estimator import KMeans
from gpuclust._algorithms.silhouette import mean_and_error, silhouettes
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, random_generator
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array, HostArray

# "auto" scores as many rows as make this many distances. More gives a smaller standard error, and takes longer.
MOST_PAIRS = 2 * 10**9
# The fewest rows that "auto" scores, so that the standard error stays small however many rows there are.
LEAST_SAMPLE = 2000
# How far to each side of k, in log k, the slopes of an elbow are taken. Wider is steadier against one unlucky fit, and
# narrower finds a sharper bend.
ELBOW_REACH = math.log(1.3)


def choose_k(
    X: Any,
    ks: Iterable[int],
    estimator: Any = None,
    *,
    sample_weight: Any = None,
    sample_size: int | str | None = "auto",
    n_resamples: int | None = None,
    random_state: Any = None,
    device: str | None = None,
) -> KChoice:
    """Fit each number of clusters, and compare the fits by their silhouettes and by other scores.

    The best k is the one with the highest mean silhouette. That is also compared with the silhouette of noise, to tell
    whether the data has clusters at all. For a `GaussianMixture`, whose clusters need not be round, the best k is the
    one with the lowest Bayesian information criterion (BIC).

    The inertia, the Davies-Bouldin and Calinski-Harabasz scores and, on request, the stability are reported beside it.
    They play no part in the choice.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The samples to cluster.
    ks : iterable of int
        The numbers of clusters to try, such as ``range(2, 11)``. At least one must be 2 or more.
    estimator : estimator, default=None
        Anything with ``n_clusters`` and ``fit_predict``, a `GaussianMixture`, or a pipeline that ends in one. It is
        cloned for each k, and scored in its own ``metric``, on the samples as they reach it. A pipeline's earlier steps
        are fitted once, and so is the tree of an `AgglomerativeClustering`. None is `KMeans`.
    sample_weight : array-like of shape (n_samples,), default=None
        The non-negative weight of each sample. It is used in the scores, and passed to the estimator and to each
        earlier step that takes it. None weighs all equally.
    sample_size : int, "auto" or None, default="auto"
        How many samples to compute silhouettes for, each against all samples. "auto" scores all of up to about 44,000
        samples, and a subsample beyond that. None scores all. The fits always use every sample.
    n_resamples : int, default=None
        If given, also measure how stable each k is, by fitting it again to this many subsamples of 80% of the samples.
        It must be at least 2, and 10 is usually enough. A sample that is drawn keeps its whole weight.
    random_state : int, Generator, RandomState or None, default=None
        The source of the random draws for the subsamples, the noise and the default estimator. An estimator that you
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
    if n_resamples is not None:
        n_resamples = check_count(n_resamples, "n_resamples, if not None,", least=2)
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
        exact = metric.exact_rows(rows)
        points = exact.holding(metric.points(exact.X))

        fits = fit_each(clusterer, counts, X, sample_weight, rows)
        means, errors = _mean_silhouettes(fits, rows, metric, queries, query_weights)
        inertias, davies_bouldin, calinski_harabasz = np.array([_spreads(fit, points, metric) for fit in fits]).T
        bic = np.array([fit.model.bic(X, **fit_arguments) for fit in fits]) if is_mixture(clusterer) else None
        best = int(np.nanargmax(means) if bic is None else np.argmin(bic))
        return KChoice(
            ks=np.array(counts),
            inertia=inertias,
            silhouette=means,
            standard_error=errors,
            n_scored=queries.shape[0],
            elbow_k=_elbow(counts, inertias),
            best_k=counts[best],
            best_model=ending_in(fitted_steps, fits[best].model),
            baseline=baseline(points, metric, counts[best], rng),
            bic=bic,
            davies_bouldin=davies_bouldin,
            calinski_harabasz=calinski_harabasz,
            # Its draws come last, so that asking for it changes no other result.
            stability=None if n_resamples is None else stability(clusterer, counts, exact, n_resamples, rng),
        )


def _mean_silhouettes(
    fits: list[Fit], rows: Rows, metric: Metric, queries: Array, query_weights: Array | None
) -> tuple[HostArray, HostArray]:
    """Return each fit's mean silhouette over the rows numbered in `queries`, and the standard error of that mean.

    The mean is NaN for a fit of fewer than two clusters.
    """
    labelings = {place: fit.labels for place, fit in enumerate(fits) if fit.n_labels > 1}
    if not labelings:
        raise ValueError("No k gave more than one cluster, so there is no silhouette to choose by.")
    means = np.full(len(fits), np.nan)
    errors = np.zeros(len(fits))
    for place, scores in zip(labelings, silhouettes(rows, metric, list(labelings.values()), queries), strict=True):
        means[place], errors[place] = mean_and_error(scores, query_weights, rows.n_present, rows.is_weighted)
    return means, errors


def _spreads(fit: Fit, points: Rows, metric: Metric) -> tuple[float, float, float]:
    """Return a fit's inertia, and its Davies-Bouldin and Calinski-Harabasz scores, or NaN where it has none.

    They leave out noise. They are computed from the labels, so that they mean the same for any estimator.
    """
    dispersion = Dispersion(points, fit.labels, fit.n_labels)
    if dispersion.n_clusters == 0:
        return 0.0, math.nan, math.nan
    moments = dispersion.moments
    cluster_errors = moments.errors(metric.project(moments.means, moments.means))
    inertia = metric.inertia(points.at_given_weights(float(points.xp.sum(cluster_errors))))
    if not dispersion.has_scores:
        return inertia, math.nan, math.nan
    return inertia, dispersion.davies_bouldin(), dispersion.calinski_harabasz()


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
