"""Every public call on a CUDA card, timed whole and profiled by kernel. The inputs start on the card."""

from functools import partial
from pathlib import Path

import gpuclust
from bench.gpu import kmeans, searches
from bench.gpu.card import Card
from bench.workloads import DBSCAN_GROUPS

BATCHES = 20  # in a stream


def guided_fuzzy(card, million):
    def mean_membership(rows):
        return float(gpuclust.GuidedFuzzyCMeans(10, random_state=0).fit(rows).memberships_.max(axis=1).mean())

    X = card.mixture(million, 16, 10)
    expected = mean_membership(searches.on_host(X[:50_000]))
    work = partial(mean_membership, X)
    searches.timed(card, f"GF-FCM, {million:,} x 16", work, 2000, lambda found: abs(found - expected) < 0.05)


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
    mixture = gpuclust.GaussianMixture(10, random_state=0)
    yield f"GaussianMixture.fit, {shape}, k=10", partial(mixture.fit, X)
    yield "GaussianMixture.predict", partial(mixture.predict, X)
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
    searches.nearest_rows(card, million)
    searches.density(card, million)
    searches.silhouette(card, million)
    searches.pca(card, million, max(40, 1024 // shrink))
    guided_fuzzy(card, million)
    for title, work in other_calls(card, million):
        card.report(title, work)
