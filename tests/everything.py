"""One run of every algorithm, for tests that it gives the same bits in any setting."""

import hashlib

import numpy as np
from reference import blobs

import gpuclust


def digest_of_everything(kernels, n_threads=3, random_state=0):
    X, groups = blobs(4 * np.eye(12)[:4], 3000, 1.0)
    seeded, few = {"random_state": random_state}, X[:1500]
    with gpuclust.backend.config(kernels=kernels, n_threads=n_threads):
        results = [
            gpuclust.KMeans(20, max_iter=3, **seeded).fit(X).transform(X),
            gpuclust.MiniBatchKMeans(4, **seeded).fit(X).cluster_centers_,
            gpuclust.PCA(3).fit_transform(X),
            gpuclust.FuzzyCMeans(4, n_init=1, **seeded).fit(X).memberships_,
            gpuclust.GuidedFuzzyCMeans(4, kernel="rbf", n_init=1, **seeded).fit(few).memberships_,
            gpuclust.GaussianMixture(4, **seeded).fit(X).precisions_,
            gpuclust.DBSCAN(gpuclust.suggest_eps(few[:300])).fit(few).labels_,
            gpuclust.HDBSCAN().fit(few[:600]).outlier_scores_,
            gpuclust.Leiden(**seeded).fit(few[:600]).labels_,
            gpuclust.AgglomerativeClustering().fit(few[:900]).distances_,
            gpuclust.NearestNeighbors().fit(few).kneighbors()[0],
            gpuclust.choose_k(few, [3, 4], **seeded).silhouette,
            np.array([gpuclust.calinski_harabasz_score(X, groups), gpuclust.davies_bouldin_score(X, groups)]),
            gpuclust.describe(X, groups, sample_size=40, **seeded).differences,
            gpuclust.ClusterLabelPropagation(4, **seeded)
            .fit(few, np.where(few[:, 11] > 2, groups[:1500], -1))
            .transduction_,
        ]
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()
