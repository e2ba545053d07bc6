"""`python -m gpuclust`: list the devices and kernel paths, check each, and compile every kernel into the cache."""

import argparse
import sys
import time
import warnings

import numpy as np
from scipy.sparse import csr_array

from gpuclust import (
    DBSCAN,
    HDBSCAN,
    PCA,
    AgglomerativeClustering,
    GaussianMixture,
    GuidedFuzzyCMeans,
    KMeans,
    Leiden,
    NearestNeighbors,
    __version__,
    backend,
    kmeans_plusplus,
    silhouette_samples,
)
from gpuclust._ops.paths import path_name
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.settings import thread_count


def check(device: str) -> None:
    """Raise a RuntimeError unless k-means and DBSCAN agree with float64 brute force on this device.

    The data is like map coordinates in float32, far from the origin, where careless arithmetic fails.
    """
    X = (np.random.default_rng(0).normal(0, 50, (1000, 11)) + 5.4e6).astype(np.float32)
    _check_kmeans(X, device)
    _check_dbscan(X, device)


def _check_kmeans(X: HostArray, device: str) -> None:
    """Check that each row has its nearest centre, and that each centre is the mean of its rows."""
    k = 20
    model = KMeans(k, init=X[:k], tol=0, device=device).fit(X)
    labels = model.labels_
    centers = model.cluster_centers_
    nearest = ((X[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    means = [X[labels == label].mean(axis=0, dtype=np.float64) for label in range(k)]
    if not (np.array_equal(labels, nearest) and np.allclose(centers, means, rtol=1e-12)):
        raise RuntimeError("k-means differs from float64 brute force")


def _check_dbscan(X: HostArray, device: str) -> None:
    """Check that noise is just the rows with no core row in reach, and that neighbouring core rows share a label."""
    eps = 130
    min_samples = 5
    labels = DBSCAN(eps, min_samples=min_samples, device=device).fit(X).labels_
    inside = ((X[:, None].astype(np.float64) - X) ** 2).sum(axis=2) <= eps**2
    is_core = inside.sum(axis=1) >= min_samples
    reaches_core = (inside & is_core).any(axis=1)
    firsts, seconds = np.nonzero(inside & is_core & is_core[:, None])
    if not (np.array_equal(labels >= 0, reaches_core) and np.array_equal(labels[firsts], labels[seconds])):
        raise RuntimeError("DBSCAN differs from float64 brute force")


def warm_kernels(device: str) -> None:
    """Compile every kernel into the cache, by making each call that has one of its own.

    Kernels differ by dtype, for each narrow width, and between small and large input.
    """
    rng = np.random.default_rng(0)
    with backend.config(kernels="tuned", device=device), warnings.catch_warnings(action="ignore"):
        for dtype in (np.float32, np.float64):
            for d in (*range(1, 8), 20):
                X: HostArray = rng.random((7000, d)).astype(dtype)
                KMeans(3, init=X[:3], max_iter=2).fit(X).transform(X)
            _warm_dense_kernels(X)
            _warm_sparse_kernels(csr_array(X[:300] * (X[:300] > 0.7)))
        PCA(1).fit(csr_array(np.diag(0.9 ** np.arange(300))))


def _warm_dense_kernels(X: HostArray) -> None:
    """Run seeding, the silhouette, the soft models, the searches and the linkages, on wide and on narrow rows."""
    labels = np.arange(300) % 2
    wide = X[:300]
    narrow = X[:300, :2]
    KMeans(3, max_iter=2, random_state=0).fit(X)
    silhouette_samples(np.tile(wide, 7), labels)
    kmeans_plusplus(X * 1e-15, 3, random_state=0)  # too small to score in float32
    for few in (wide, narrow):
        model = GuidedFuzzyCMeans(2, n_init=1, max_iter=2, max_filter_iter=1, random_state=0).fit(few)
        silhouette_samples(few, labels)
        DBSCAN(0.5).fit(few).predict(few)
        HDBSCAN().fit(few).dbscan_clustering(0.5)
        Leiden(random_state=0).fit(few)
        NearestNeighbors(radius=0.5).fit(few).radius_neighbors(few)
        model.predict(few)
    HDBSCAN().fit(wide + labels[:, None] / 2)  # two groups, between which only a scan finds the shortest edge
    GuidedFuzzyCMeans(2, grid=(15, 20), n_init=1, max_iter=2, random_state=0).fit(narrow)
    for many in (X[:1000], X[:1000, :2]):  # enough for Ward's method to take rounds
        AgglomerativeClustering(linkage="ward").fit(many)
    AgglomerativeClustering(linkage="single").fit(np.round(9 * narrow))  # whose edges tie
    AgglomerativeClustering(connectivity=np.eye(300, k=1)).fit(narrow)
    GaussianMixture(2, random_state=0).fit_predict(narrow)
    DBSCAN(0.5, metric="manhattan").fit(narrow).predict(narrow)
    HDBSCAN(metric="manhattan").fit(narrow)
    NearestNeighbors(radius=0.5, metric="manhattan").fit(narrow).radius_neighbors(narrow)


def _warm_sparse_kernels(X: csr_array) -> None:
    KMeans(3, max_iter=2, random_state=0).fit(X).transform(X.astype(np.float64))
    KMeans(3, init=np.zeros((3, X.shape[1])), max_iter=1).fit(X).transform(X)
    DBSCAN(0.5).fit(X)
    KMeans(3, max_iter=1, random_state=0).fit(X).predict(X[:, ::-1])  # whose columns are out of order


def _check_and_report(device: str, kernels: str) -> bool:
    """Check one device with one choice of kernels, print a line about it, and return whether it passed."""
    started = time.perf_counter()
    with backend.config(kernels=kernels):
        path = path_name("nearest", backend.to_device(np.zeros((1, 1)), device), 1)
        try:
            check(device)
            passed = True
            verdict = f"ok ({time.perf_counter() - started:.2f} s)"
        except Exception as error:
            passed = False
            verdict = f"FAILED: {type(error).__name__}: {error}"
    name = kernels if path == "portable" else f"tuned ({path})"
    print(f"{device:8} {name:13} {verdict}", flush=True)
    return passed


def main(arguments: list[str] | None = None) -> int:
    """Run the command, and return its exit status: 1 if a check fails or a required GPU is missing, and else 0."""
    parser = argparse.ArgumentParser(prog="python -m gpuclust", description=__doc__)
    parser.add_argument("--require-gpu", action="store_true", help="fail if no CUDA card works")
    require_gpu = parser.parse_args(arguments).require_gpu
    print(f"gpuclust {__version__}, {thread_count()} CPU threads")
    try:
        backend.to_device(np.zeros(1), "cuda")
    except backend.DeviceUnavailableError as error:
        print(f"cuda     not available: {error}")
        if require_gpu:
            return 1
    failed = False
    for device in backend.available_devices():
        for kernels in ("portable", "tuned"):
            if not _check_and_report(device, kernels):
                failed = True
        if not failed:
            started = time.perf_counter()
            warm_kernels(device)
            print(f"{device:8} kernels are cached ({time.perf_counter() - started:.0f} s)", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
