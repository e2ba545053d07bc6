"""Every public call that takes rows, for tests that hold for all of them."""

import numpy as np
from numpy.testing import assert_allclose
from reference import blobs

import gpuclust
from gpuclust import backend

X, GROUPS = blobs([[9, 1, 1], [1, 9, 1], [1, 1, 9]], 30, 1.0)
GROUPS = GROUPS.astype(np.int32)
WEIGHTS = 1 + np.arange(len(X)) % 3


def kmeans(X, weights, labels, unit, device):
    model = gpuclust.KMeans(3, init=X[:3], device=device).fit(X, sample_weight=weights)
    answers = model.predict(X), model.transform(X), model.affinity(X), model.representatives(X, sample_weight=weights)
    return model.cluster_centers_, model.labels_, *answers, model.score(X, sample_weight=weights)


def size_limits(X, weights, labels, unit, device):
    model = gpuclust.KMeans(4, size_max=25, init=X[:4], max_iter=2, device=device).fit(X, sample_weight=weights)
    return model.cluster_centers_, model.labels_


def mini_batch(X, weights, labels, unit, device):
    model = gpuclust.MiniBatchKMeans(3, init=X[:3], device=device).fit_batches([(X, weights)])
    return model.partial_fit(X, sample_weight=weights).labels_, model.cluster_centers_


def seeding(X, weights, labels, unit, device):
    return gpuclust.kmeans_plusplus(X, 3, sample_weight=weights, random_state=0, device=device)


def dbscan(X, weights, labels, unit, device):
    model = gpuclust.DBSCAN(1.5 * unit, device=device).fit(X, sample_weight=weights)
    return model.labels_, model.components_, model.predict(X[:9]), model.predict(X[:9], n_neighbors=3)


def hdbscan(X, weights, labels, unit, device):
    model = gpuclust.HDBSCAN(10, store_centers="both", device=device).fit(
        X, sample_weight=weights if unit == 1 else None
    )
    answers = model.predict(X[:9]), model.dbscan_clustering(1.5 * unit), model.predict_proba(X[:9])
    answers += model.predict(X[:9], n_neighbors=2), model.cluster_persistence_, model.relative_validity_
    return model.labels_, model.probabilities_, model.outlier_scores_, model.centroids_, model.medoids_, *answers


def leiden(X, weights, labels, unit, device):
    model = gpuclust.Leiden(n_neighbors=10, resolution=0.3, random_state=0, device=device).fit(X, sample_weight=weights)
    return (
        model.labels_,
        model.modularity_,
        model.predict(X[:9]),
        model.labels_at(n_clusters=2),
        model.representatives(),
    )


def agglomerative(X, weights, labels, unit, device):
    answers = ()
    for linkage in ("ward", "single", "average"):
        model = gpuclust.AgglomerativeClustering(3, linkage=linkage, device=device).fit(X, sample_weight=weights)
        answers += model.labels_, model.distances_, model.predict(X[:9]), model.cut(n_clusters=2).labels_
    return answers


def neighbors(X, weights, labels, unit, device):
    model = gpuclust.NearestNeighbors(radius=unit, device=device).fit(X)
    return *model.kneighbors(), *(found[0] for found in model.radius_neighbors(X))


def suggest_eps(X, weights, labels, unit, device):
    return (gpuclust.suggest_eps(X, device=device),)


def silhouette(X, weights, labels, unit, device):
    return tuple(
        gpuclust.silhouette_samples(X, labels, metric=name, sample_weight=weights, device=device)
        for name in ("euclidean", "cosine")
    )


def explain(X, weights, labels, unit, device):
    options = {"sample_weight": weights, "device": device}
    found = gpuclust.describe(X, labels, **options)
    figures = found.silhouette[0], found.typical_rows[0], found.differences[0, 0]
    scores = gpuclust.calinski_harabasz_score(X, labels, **options), gpuclust.davies_bouldin_score(X, labels, **options)
    return *scores, *map(float, figures)


def choose_k(X, weights, labels, unit, device):
    choice = gpuclust.choose_k(X, [3], sample_weight=weights, random_state=0, device=device)
    return float(choice.silhouette[0]), float(choice.inertia[0]), float(choice.davies_bouldin[0])


def pca(X, weights, labels, unit, device):
    model = gpuclust.PCA(2, device=device).fit(X, sample_weight=weights)
    return model.explained_variance_, model.transform(X), model.inverse_transform(model.transform(X))


def fuzzy(X, weights, labels, unit, device):
    model = gpuclust.FuzzyCMeans(3, init=X[:3], device=device).fit(X, sample_weight=weights)
    return model.cluster_centers_, model.memberships_, model.predict_proba(X)


def guided(X, weights, labels, unit, device):
    model = gpuclust.GuidedFuzzyCMeans(3, n_init=1, random_state=0, device=device).fit(X, sample_weight=weights)
    return model.cluster_centers_, model.memberships_, model.predict_proba(X[:9])


def mixture(X, weights, labels, unit, device):
    model = gpuclust.GaussianMixture(3, random_state=0, device=device)
    answers = model.fit_predict(X, sample_weight=weights), model.predict_proba(X), model.score_samples(X)
    return model.means_, model.covariances_, *answers, model.bic(X, weights), model.sample(5)[0]


def propagation(X, weights, labels, unit, device):
    model = gpuclust.ClusterLabelPropagation(3, random_state=0, device=device).fit(X, labels, sample_weight=weights)
    return model.transduction_, model.predict(X), model.score(X, labels, sample_weight=weights)


CALLS = [
    kmeans,
    size_limits,
    mini_batch,
    seeding,
    dbscan,
    hdbscan,
    leiden,
    agglomerative,
    neighbors,
    suggest_eps,
    silhouette,
    explain,
    choose_k,
    pca,
    fuzzy,
    guided,
    mixture,
    propagation,
]


def assert_agrees_with_numpy(call, put, is_right_kind, *, rows=X, weights=WEIGHTS, unit=1.0, device=None):
    """`put` places the inputs, and every array that comes back must pass `is_right_kind`. `unit` is the rows' scale."""
    found = call(put(rows), put(weights), put(GROUPS), unit, device)
    for answer, expected in zip(found, call(rows, weights, GROUPS, unit, "cpu"), strict=True):
        if isinstance(expected, np.ndarray):
            assert is_right_kind(answer)
            answer = backend.to_device(answer, "cpu")
            assert answer.dtype == expected.dtype
        assert_allclose(answer, expected, rtol=0, atol=1e-4 * float(np.max(np.abs(expected))))
