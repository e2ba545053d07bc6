"""The k nearest rows on the CPU."""

from functools import partial

import numpy as np
import sklearn.neighbors
from scipy.spatial import KDTree

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import NEIGHBORS, mixture

K = 10
MOST_TREE_FEATURES, MOST_FLAT_ROWS = 32, 50_000  # past these, SciPy and faiss take minutes


def by_estimator(estimator, X):
    return estimator(n_neighbors=K, n_jobs=-1).fit(X).kneighbors(return_distance=False)


def by_faiss(X):
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return index.search(X, K + 1)[1][:, 1:]


def by_scipy(X):
    return KDTree(X).query(X, K + 1, workers=-1)[1][:, 1:]


def same_neighbors(_, theirs, ours):
    return np.mean(theirs != ours) < 0.01, f"{np.count_nonzero(theirs != ours)} differ"


def neighbors():
    for n, d, groups in NEIGHBORS:
        X = mixture(n, d, groups)
        contenders = {
            "gpuclust": partial(by_estimator, gpuclust.NearestNeighbors, X),
            "scikit-learn": partial(by_estimator, sklearn.neighbors.NearestNeighbors, X),
        }
        contenders |= {"faiss, flat": partial(by_faiss, X)} if n <= MOST_FLAT_ROWS else {}
        contenders |= {"SciPy's k-d tree": partial(by_scipy, X)} if d <= MOST_TREE_FEATURES else {}
        runs = race(f"Each row's {K} nearest, {n:,} x {d}", contenders, same_neighbors)
        target("lead over the fastest peer", lead(runs), at_least=2)
