"""Fitting and scoring each number of clusters."""

import math
from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.base import clone

from gpuclust._choose_k.result import KChoice
from gpuclust._data.in_memory import Rows
from gpuclust._data.labels import encode_labels
from gpuclust._data.opening import open_rows
from gpuclust._data.parameters import check_count, random_generator
from gpuclust._kmeans.estimator import KMeans
from gpuclust._metrics import metric_named
from gpuclust._ops.sums import label_sums
from gpuclust._pca import PCA
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.progress import progress
from gpuclust._silhouette import silhouette_score, silhouettes

MOST_PAIRS, LEAST_SAMPLE = 2 * 10**9, 2000  # "auto" scores as many rows as make this many distances
BASELINE_ROWS = 2000

ELBOW_REACH = math.log(1.3)  # wider is steadier against one unlucky fit; narrower finds a sharper bend


def choose_k(
    X: Any,
    ks: Iterable[int],
    estimator: Any = None,
    *,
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
        k, and scored on X as passed, in Euclidean distance. By default, `KMeans`.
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
    parameter = _cluster_count_parameter(estimator)
    with open_rows(X, device=device) as rows:
        if counts[-1] > rows.n_rows:
            raise ValueError(f"ks goes up to {counts[-1]}, which is more than the number of rows, {rows.n_rows}.")
        queries = rows.sample(_sample_size(sample_size, rows.n_rows), rng)
        models = {}
        inertias = []
        labelings: dict[int, Array] = {}
        with progress("choose_k", len(counts)) as advance:
            for k in counts:
                models[k] = clone(estimator).set_params(**{parameter: k})
                classes, labels = encode_labels(models[k].fit_predict(X), rows, "labels")
                inertias.append(_inertia(rows, labels, len(classes)))
                labelings |= {k: labels} if len(classes) > 1 else {}
                advance()
        if not labelings:
            raise ValueError("No k gave more than one cluster, so there is no silhouette to choose by.")
        scores = silhouettes(rows.X, metric_named("euclidean"), list(labelings.values()), queries)
        summaries = {k: _mean_and_error(found, rows) for k, found in zip(labelings, scores, strict=True)}
        means, errors = np.array([summaries.get(k, (math.nan, 0.0)) for k in counts]).T
        best_k = counts[np.nanargmax(means)]
        return KChoice(
            ks=np.array(counts),
            inertia=np.array(inertias),
            silhouette=means,
            standard_error=errors,
            n_scored=queries.shape[0],
            elbow_k=_elbow(counts, np.array(inertias)),
            best_k=best_k,
            best_model=models[best_k],
            baseline=_baseline(rows, best_k, rng),
        )


def _inertia(rows: Rows, labels: Array, k: int) -> float:
    """From the labels, so that it means the same for any estimator. Noise is left out."""
    by_block = (
        label_sums(block.X, None, k + 1).moments(labels[block.start : block.start + block.n_rows] + 1)
        for block in rows.blocks
    )
    return float(rows.xp.sum(reduce(add, by_block).scatter()[1:]))


def _mean_and_error(scores: Array, rows: Rows) -> tuple[float, float]:
    xp, unsampled = rows.xp, 1 - scores.shape[0] / rows.n_rows
    scores = scores[~xp.isnan(scores)]
    if scores.shape[0] < 2:
        return math.nan, 0.0
    return float(xp.mean(scores)), math.sqrt(float(xp.var(scores, correction=1)) * unsampled / scores.shape[0])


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


def _baseline(rows: Rows, k: int, rng: np.random.Generator) -> float:
    some = rows.xp.take(rows.X, rows.sample(BASELINE_ROWS, rng), axis=0)
    spreads = np.sqrt(PCA(device="cpu").fit(to_host(some)).explained_variance_ratio_)
    noise = rng.random((max(some.shape[0], 2 * k), len(spreads))) * (spreads if spreads.any() else 1)
    return silhouette_score(
        noise, KMeans(k, refine=False, random_state=rng, device="cpu").fit_predict(noise), device="cpu"
    )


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


def _cluster_count_parameter(estimator: Any) -> str:
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        return f"{name}__{_cluster_count_parameter(last)}"
    if not hasattr(estimator, "n_clusters"):
        raise ValueError(f"estimator must have an n_clusters parameter, and {type(estimator).__name__} has none.")
    return "n_clusters"
