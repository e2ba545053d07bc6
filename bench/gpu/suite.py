"""Every public call on a CUDA card, timed whole and profiled by kernel. The inputs start on the card."""

from functools import partial
from pathlib import Path

import numpy as np

import gpuclust
from bench.gpu import kmeans
from bench.gpu.card import Card
from bench.measure import disagreements, target
from bench.workloads import DBSCAN, DBSCAN_GROUPS, MIN_SAMPLES

CHECKED_ROWS = 2000  # of the host's estimate of a silhouette
BATCHES = 20  # in a stream


def on_host(X):
    return gpuclust.backend.to_device(X, "cpu")


def checked_on_host(card, title, X, work, agree, seconds, host_work=None):
    run = card.report(f"{title}, checked on the host", partial(work, X))
    if not agree(on_host(run.result), (host_work or work)(on_host(X))):
        disagreements.append(title)
    target("seconds", run.seconds, at_most=seconds)


def calls_with_targets(card, million):
    for (rows, d, spread, eps), n, seconds in (DBSCAN[0], million, 0.02), (DBSCAN[1], 10 * million, 0.1):
        labels = gpuclust.DBSCAN(eps * (rows / n) ** (1 / d), min_samples=MIN_SAMPLES).fit_predict
        X = card.mixture(n, d, DBSCAN_GROUPS, spread)
        checked_on_host(card, f"DBSCAN, {n:,} x {d}", X, labels, np.array_equal, seconds)

    X = card.mixture(million, 32, 10)
    score = partial(gpuclust.silhouette_score, labels=gpuclust.KMeans(10, random_state=0).fit_predict(X))
    estimate = partial(score, labels=on_host(score.keywords["labels"]), sample_size=CHECKED_ROWS, random_state=0)
    checked_on_host(card, f"Silhouette, {million:,} x 32", X, score, lambda a, b: abs(a - b) < 0.01, 2, estimate)

    def guided(rows):
        return gpuclust.GuidedFuzzyCMeans(10, random_state=0).fit(rows).memberships_.max(axis=1).mean()

    X, title = card.mixture(million, 16, 10), f"GF-FCM, {million:,} x 16"
    checked_on_host(card, title, X, guided, lambda a, b: abs(a - b) < 0.05, 2, lambda X: guided(X[:50_000]))


def stream(X, k):
    model, size = gpuclust.MiniBatchKMeans(k, random_state=0), len(X) // BATCHES
    for first in range(0, len(X), size):
        model.partial_fit(X[first : first + size])
    return model


def other_calls(card, million):
    """Yield the title and the work of each public call that has no target of its own."""
    X, k = card.mixture(million, 32, 50), min(100, million // BATCHES)
    shape, model = f"{million:,} x 32", gpuclust.KMeans(k, random_state=0)
    yield f"KMeans.fit, {shape}, k={k}", partial(model.fit, X)
    yield "KMeans.transform", partial(model.transform, X)
    yield "KMeans.score", partial(model.score, X)
    yield "KMeans.representatives", partial(model.representatives, X)
    yield "kmeans_plusplus", partial(gpuclust.kmeans_plusplus, X, k, random_state=0)
    yield "MiniBatchKMeans.fit", partial(gpuclust.MiniBatchKMeans(k, random_state=0).fit, X)
    yield f"MiniBatchKMeans.partial_fit in {BATCHES} batches", partial(stream, X, k)
    yield "choose_k from 2 to 6", partial(gpuclust.choose_k, X, range(2, 7), random_state=0)
    few_labels = card.xp.where(card.xp.arange(million) < 2 * k, model.labels_ % 3, -1)
    yield "ClusterLabelPropagation.fit", partial(gpuclust.ClusterLabelPropagation(random_state=0).fit, X, few_labels)
    fuzzy, pca = gpuclust.FuzzyCMeans(10, random_state=0), gpuclust.PCA(8)
    yield f"FuzzyCMeans.fit, {shape}, k=10", partial(fuzzy.fit, X)
    yield "FuzzyCMeans.predict", partial(fuzzy.predict, X)
    yield f"PCA.fit, {shape}", partial(pca.fit, X)
    yield "PCA.transform", partial(pca.transform, X)

    points = card.mixture(million, 3, DBSCAN_GROUPS, 6)
    shape, queries, eps = f"{million:,} x 3", points[:1000], gpuclust.suggest_eps(points)
    search, dense, tree = gpuclust.NearestNeighbors(radius=eps), gpuclust.DBSCAN(eps).fit(points), gpuclust.HDBSCAN()
    yield f"suggest_eps, {shape}", partial(gpuclust.suggest_eps, points)
    yield f"DBSCAN.predict of {len(queries):,} rows", partial(dense.predict, queries)
    yield f"HDBSCAN.fit, {shape}", partial(tree.fit, points)
    yield f"HDBSCAN.predict of {len(queries):,} rows", partial(tree.predict, queries)
    yield f"The 10 nearest of each row, {shape}", lambda: search.fit(points).kneighbors(None, 10)
    yield f"radius_neighbors of {len(queries):,} rows", partial(search.radius_neighbors, queries)


def everything(files=(), shrink=1):
    """`files` are .npy files of real embeddings. `shrink` divides the sizes, for a trial of this code."""
    card, million, k = Card(), 1_000_000 // shrink, max(4, 1024 // shrink)
    products, copies = card.ceilings(max(64, 8192 // shrink))
    print(f"\n{card.name}: {products:.0f} TFLOP/s in f16, {copies:.0f} GB/s")
    kmeans.wide_rows(card, million, k)
    kmeans.embeddings(card, million // 2, k, map(Path, files))
    kmeans.narrow_rows(card, 100 * million)
    kmeans.many_clusters(card, 10 * million, max(4, 20_000 // shrink))
    calls_with_targets(card, million)
    for title, work in other_calls(card, million):
        card.report(title, work)
