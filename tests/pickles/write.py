"""Store a pickle of each estimator in the current format. A stored pickle is never rewritten."""

import pickle
from pathlib import Path

import numpy as np

import gpuclust
from gpuclust._model.estimator import PICKLE_FORMAT

X = np.array([[0.0, 0.0], [0.0, 2.0], [9.0, 0.0], [9.0, 4.0]])
Y = [3, -1, 5, -1]
MODELS = [
    gpuclust.MiniBatchKMeans(2, metric="euclidean", random_state=7),
    gpuclust.PCA(2, whiten=True),
    gpuclust.ClusterLabelPropagation(2, random_state=7),
    gpuclust.KMeans(2, init=X[1:3], tol=0.5, random_state=7),
    gpuclust.DBSCAN(2.0, min_samples=2),
    gpuclust.HDBSCAN(2),
    gpuclust.Leiden(2, n_neighbors=2, random_state=7),
    gpuclust.AgglomerativeClustering(2),
    gpuclust.NearestNeighbors(n_neighbors=2, metric="euclidean"),
    gpuclust.FuzzyCMeans(2, m=1.5, n_init=5, random_state=7),
    gpuclust.GuidedFuzzyCMeans(
        2, weighted=True, kernel="rbf", n_neighbors=1, averaging=0, eps=0.01, n_init=5, random_state=7
    ),
    gpuclust.GaussianMixture(2, covariance_type="diag", reg_covar=0.01, random_state=7),
]

if __name__ == "__main__":
    for model in MODELS:
        file = Path(__file__).with_name(f"{type(model).__name__}-format{PICKLE_FORMAT}.pickle")
        if not file.exists():
            file.write_bytes(pickle.dumps(model.fit(X, Y), protocol=4))
