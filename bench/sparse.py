"""Sparse rows, given distances and SciPy's metrics, beside scikit-learn at default settings."""

from functools import partial

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import cluster, decomposition, metrics, neighbors
from sklearn.feature_extraction.text import TfidfTransformer

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import KMEANS_ITERATIONS, mixture


def documents(n, d, words, n_topics=20):
    """TF-IDF of words drawn by Zipf's law: a third in the order of a document's topic, and the rest in a common one."""
    rng = np.random.default_rng(0)
    orders = np.array([rng.permutation(d) for _ in range(n_topics + 1)])
    sources = np.where(rng.random((n, words)) < 1 / 3, rng.integers(n_topics, size=(n, 1)), n_topics)
    columns = orders[sources, (d ** rng.random((n, words))).astype(int) - 1].astype(np.int32)
    rows = np.repeat(np.arange(n, dtype=np.int32), words)
    counts = scipy.sparse.csr_matrix((np.ones(n * words, np.float32), (rows, columns.ravel())), (n, d))
    return TfidfTransformer().fit_transform(counts)


def versus(title, ours, theirs, describe=lambda result: ""):
    contenders = {"gpuclust": ours, "scikit-learn": theirs}
    return lead(race(title, contenders, lambda _, result, __: (True, describe(result)), {"scikit-learn": lambda: None}))


def centers(X, k=20):
    def fits(make):
        return [make(k, random_state=seed).fit(X) for seed in range(3)]

    def describe(models):
        return f"mean inertia {np.mean([model.inertia_ for model in models]):.1f}"

    for name in "KMeans", "MiniBatchKMeans":
        ours, theirs = (partial(fits, getattr(module, name)) for module in (gpuclust, cluster))
        target("lead", versus(f"{name}, k={k}, three seeds", ours, theirs, describe), at_least=1 + (name == "KMeans"))
    given = {"init": X[:k].toarray(), "n_init": 1, "max_iter": KMEANS_ITERATIONS, "tol": 0}
    runs = (partial(module.KMeans(k, **given).fit, X) for module in (gpuclust, cluster))
    target("lead", versus("Lloyd from a given start", *runs, lambda model: f"{model.n_iter_} iterations"), at_least=2)
    models = [module.KMeans(k, random_state=0).fit(X[:3000]) for module in (gpuclust, cluster)]
    target("lead", versus("predict", *(partial(model.predict, X) for model in models)), at_least=2)
    versus("transform", *(partial(model.transform, X) for model in models))
    versus("PCA to 50", *(partial(module.PCA(50).fit_transform, X) for module in (gpuclust, decomposition)))


def pairs(X, metric, eps):
    labels, options = np.arange(X.shape[0]) % 20, {"metric": metric, "n_jobs": -1}
    versus(f"DBSCAN, {metric}", *(partial(module.DBSCAN(eps, **options).fit, X) for module in (gpuclust, cluster)))
    fits = (partial(module.HDBSCAN(copy=True, **options).fit, X) for module in (gpuclust, cluster))
    versus(f"HDBSCAN, {metric}", *fits)
    searches = (module.NearestNeighbors(**options).fit(X).kneighbors for module in (gpuclust, neighbors))
    versus(f"5 nearest, {metric}", *searches)
    scores = (partial(module.silhouette_score, X, labels, metric=metric) for module in (gpuclust, metrics))
    versus(f"silhouette, {metric}", *scores)


def sparse(files=()):
    inputs = (scipy.sparse.load_npz(file) for file in files if file.endswith(".npz"))
    for X in list(inputs) or (documents(12_000, 5000, 10), documents(100_000, 50_000, 100)):
        print(f"\n== {X.shape[0]:,} x {X.shape[1]:,}, with {X.nnz:,} stored")
        centers(X)
        if X.shape[0] <= 20_000:
            pairs(X, "cosine", 0.3)


def other_metrics():
    X = mixture(6000, 16, 20)
    print(f"\n== {len(X):,} x {X.shape[1]}")
    pairs(X, "manhattan", 12)
    pairs(cdist(X, X), "precomputed", 4)
