"""Pairs of calls: gpuclust's, and scikit-learn's on all cores."""

from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.decomposition
import sklearn.metrics
import sklearn.neighbors

import gpuclust

LIBRARIES = gpuclust, sklearn.cluster
BATCH_ROWS, BATCHES = 1000, 100

# These keep scikit-learn's calls to seconds.
MOST_MINI_BATCH_ROWS = 1_000_000
MOST_PAIR_WORK = 6e10  # pairs times features
MOST_HDBSCAN_ROWS = 10_000
MOST_PAIRED_ROWS, MOST_TREE_ROWS = 15_000, 300_000


def stream(library, batches, k):
    model = library.MiniBatchKMeans(k, random_state=0)
    for batch in batches:
        model.partial_fit(batch)
    return model


def fitted(estimator, X, k, seed):
    return estimator(k, random_state=seed).fit(X)


def fits(X, k):
    """Pairs of calls that take a seed and return a model."""
    for name in ("KMeans", "MiniBatchKMeans") if len(X) <= MOST_MINI_BATCH_ROWS else ("KMeans",):
        yield f"{name}.fit", [partial(fitted, getattr(library, name), X, k) for library in LIBRARIES]
    size = max(k, min(BATCH_ROWS, len(X) // 5))
    batches = [X[start : start + size] for start in range(0, min(len(X), BATCHES * size), size)]
    yield (
        f"partial_fit x {len(batches)}",
        [lambda _, library=library: stream(library, batches, k) for library in LIBRARIES],
    )


def others(X, k, models):
    """Pairs of calls that take nothing. `models` are the two libraries' fits."""
    for n_rows in sorted({1, min(1000, len(X)), len(X)}):
        rows = X[:n_rows]
        yield f"predict {n_rows:,}", [partial(model.predict, rows) for model in models]
        if n_rows * k <= 5e7:
            yield f"transform {n_rows:,}", [partial(model.transform, rows) for model in models]
    yield "score", [partial(model.score, X) for model in models]
    floats = np.asarray(X, np.result_type(np.asarray(X[:1]), np.float32))  # scikit-learn's takes no integers
    yield "kmeans_plusplus", [partial(library.kmeans_plusplus, floats, k, random_state=0) for library in LIBRARIES]


def by_metric(X):
    """The metrics that suit X, each with the leading rows that are searched."""
    X, d = np.asarray(X[:MOST_TREE_ROWS]), X.shape[1]
    paired = X[: min(MOST_PAIRED_ROWS, int((MOST_PAIR_WORK / d) ** 0.5))]
    yield "euclidean", X if d <= 3 else paired
    if d >= 16:
        yield "cosine", paired


def searches(X):
    for metric, rows in by_metric(X):
        ours = gpuclust.NearestNeighbors(metric=metric).fit(rows)
        theirs = sklearn.neighbors.NearestNeighbors(metric=metric, n_jobs=-1).fit(rows)
        reaches = ours.kneighbors(rows[:: 1 + len(rows) // 500], 6)[0][:, -1]
        eps = max(float(np.median(reaches)) * 1.001, 1e-9)  # about half the rows are core
        peer = sklearn.cluster.DBSCAN(eps, metric=metric, n_jobs=-1)
        yield f"DBSCAN {metric}", [partial(model.fit, rows) for model in (gpuclust.DBSCAN(eps, metric=metric), peer)]
        for method, argument in ("kneighbors", 10), ("radius_neighbors", eps):
            yield (
                f"{method} {metric}",
                [partial(_fit_and_ask, model, rows, method, argument) for model in (ours, theirs)],
            )
        if metric == "euclidean":
            few = rows[: min(MOST_HDBSCAN_ROWS, int((MOST_PAIR_WORK / 30 / rows.shape[1]) ** 0.5))]
            yield "HDBSCAN", [partial(library.HDBSCAN(n_jobs=-1, copy=True).fit, few) for library in LIBRARIES]
            # scikit-learn's DBSCAN has no predict, so its stand-in is a search of the core rows.
            dense = gpuclust.DBSCAN(eps).fit(rows)
            cores = sklearn.neighbors.NearestNeighbors(n_neighbors=1).fit(dense.components_)
            alone = sklearn.neighbors.NearestNeighbors().fit(rows)  # on one row, its threads would only slow it
            for few in (rows[:1], rows[:1000]):
                yield f"DBSCAN.predict {len(few):,}", [partial(dense.predict, few), partial(cores.kneighbors, few)]
                yield f"kneighbors {len(few):,}", [partial(model.kneighbors, few) for model in (ours, alone)]


def _fit_and_ask(model, rows, method, argument):
    return getattr(model.fit(rows), method)(None, argument)


def silhouettes(X, k):
    scores = gpuclust.silhouette_score, sklearn.metrics.silhouette_score
    for metric, rows in by_metric(X):
        labels = gpuclust.KMeans(min(k, 20), refine=False, random_state=0).fit_predict(rows)
        few = rows[:MOST_PAIRED_ROWS], labels[:MOST_PAIRED_ROWS]
        yield f"silhouette {metric}", [partial(score, *few, metric=metric) for score in scores]
        if len(rows) > MOST_PAIRED_ROWS:
            yield "silhouette, sampled", [partial(score, rows, labels, sample_size=10_000) for score in scores]


def decompositions(X, k):
    if X.shape[1] > 1:
        count = min(k, 50, min(X.shape) - 1)
        models = [estimator(count) for estimator in (gpuclust.PCA, sklearn.decomposition.PCA)]
        yield "PCA.fit", [partial(model.fit, X) for model in models]
        yield "PCA.transform", [partial(model.fit(X).transform, X) for model in models]
