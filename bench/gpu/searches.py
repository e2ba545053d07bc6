"""Neighbours, density clustering, the silhouette and PCA on a card, beside flashlib where it has the call."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import gpuclust
from bench.measure import disagreements, target
from bench.workloads import DBSCAN, DBSCAN_GROUPS, MIN_SAMPLES

CHECKED_ROWS = 2000  # queries that the host searches again, and rows in its estimate of a silhouette
MOST_PEER_ROWS = 1_000_000  # flashlib compares all pairs, so more rows would take it minutes
MOST_CHECKED_ROWS = 1_000_000  # for which the host repeats an HDBSCAN


def on_host(X):
    return gpuclust.backend.to_device(X, "cpu")


def timed(card, title, work, most_ms=None, is_right=None):
    """Time and profile a call. `is_right` checks its result against the host's."""
    run = card.report(title + ", checked on the host" * bool(is_right), work)
    if is_right and not is_right(run.result):
        disagreements.append(title)
    if most_ms:
        target("ms", 1e3 * run.seconds, at_most=most_ms)
    return run


def beside_flashlib(card, ours, function, arrays, *arguments, dtypes=("float32",), **options):
    """Time one of flashlib's functions on the same arrays, if it is installed."""
    if not find_spec("flashlib"):
        return
    torch = import_module("torch")
    for dtype in dtypes:
        tensors = [torch.from_dlpack(x).to(getattr(torch, dtype)) for x in arrays]
        run = card.run(partial(getattr(import_module("flashlib"), function), *tensors, *arguments, **options))
        print(f"  flashlib in {dtype}: {1e3 * run.seconds:.2f} ms, {run.seconds / ours.seconds:.2f} times ours")


def nearest_rows(card, million):
    def fit_and_ask(X, queries, k):
        return gpuclust.NearestNeighbors(n_neighbors=k).fit(X).kneighbors(queries)

    def agrees(X, queries, k, found):
        queries = X if queries is None else queries
        is_own = queries is X
        expected = fit_and_ask(on_host(X), on_host(queries[:CHECKED_ROWS]), k + is_own)[1][:, is_own:]
        return np.array_equal(on_host(found[1][:CHECKED_ROWS]), expected)

    n, n_queries = million // 10, max(1, million * 16 // 1000)
    rows = card.mixture(n + n_queries, 128, 512)
    X, queries = rows[:n], rows[n:]
    title = f"The 16 nearest of {n_queries:,} queries in {n:,} x 128"
    timed(card, f"{title}, with building the index", partial(fit_and_ask, X, queries, 16))
    model = gpuclust.NearestNeighbors(n_neighbors=16).fit(X)
    run = timed(card, title, partial(model.kneighbors, queries), 1.9, partial(agrees, X, queries, 16))
    beside_flashlib(card, run, "flash_knn", (queries, X), 16, dtypes=("float32", "bfloat16"))

    X = card.mixture(10 * million, 3, DBSCAN_GROUPS, 6)
    title = f"The 30 nearest of each of {len(X):,} x 3"
    timed(card, title, partial(fit_and_ask, X, None, 30), 30, partial(agrees, X, None, 30))


def same_labels_as_on_host(model, X):
    return lambda labels: np.array_equal(on_host(labels), model.fit_predict(on_host(X)))


def density(card, million):
    for (rows, d, spread, eps), n, most_ms in (DBSCAN[0], million, 20), (DBSCAN[1], 10 * million, 17):
        model = gpuclust.DBSCAN(eps * (rows / n) ** (1 / d), min_samples=MIN_SAMPLES)
        X = card.mixture(n, d, DBSCAN_GROUPS, spread)
        run = timed(
            card, f"DBSCAN, {n:,} x {d}", partial(model.fit_predict, X), most_ms, same_labels_as_on_host(model, X)
        )
        if n <= MOST_PEER_ROWS:
            beside_flashlib(card, run, "flash_dbscan", (X,), model.eps, MIN_SAMPLES)

    for n, d in (10 * million, 3), (million, 8):
        model = gpuclust.HDBSCAN()
        X = card.mixture(n, d, DBSCAN_GROUPS, 6)
        is_right = same_labels_as_on_host(model, X) if n <= MOST_CHECKED_ROWS else None
        run = timed(card, f"HDBSCAN, {n:,} x {d}", partial(model.fit_predict, X), 300, is_right)
        if n <= MOST_PEER_ROWS:
            beside_flashlib(card, run, "flash_hdbscan", (X,), 5, 5)  # by default it is not exact


def silhouette(card, million):
    X = card.mixture(million, 32, 10)
    labels = gpuclust.KMeans(10, random_state=0).fit_predict(X)
    estimate = gpuclust.silhouette_score(on_host(X), on_host(labels), sample_size=CHECKED_ROWS, random_state=0)
    score = partial(gpuclust.silhouette_score, X, labels)
    timed(card, f"Silhouette, {million:,} x 32", score, 400, lambda found: abs(found - estimate) < 0.01)


def pca(card, million, d):
    X = card.mixture(2 * million, d, 100)

    def has_the_variances_of_its_projection(model):
        variances = model.transform(X).astype(np.float64).var(axis=0, ddof=1)
        return np.allclose(on_host(variances), on_host(model.explained_variance_), rtol=1e-5)

    run = card.report(f"PCA to 32, {len(X):,} x {d:,}", partial(gpuclust.PCA(32).fit, X))
    target("ms", 1e3 * run.seconds, at_most=70)
    if not has_the_variances_of_its_projection(run.result):
        disagreements.append("PCA")
    beside_flashlib(card, run, "flash_pca", (X,), 32)
