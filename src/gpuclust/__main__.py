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
    GuidedFuzzyCMeans,
    KMeans,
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
    """Cluster map coordinates in float32, where careless arithmetic fails, and compare with brute force."""
    X = (np.random.default_rng(0).normal(0, 50, (1000, 11)) + 5.4e6).astype(np.float32)
    model = KMeans(20, init=X[:20], tol=0, device=device).fit(X)
    labels, centers = model.labels_, model.cluster_centers_
    nearest = ((X[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    means = [X[labels == label].mean(axis=0, dtype=np.float64) for label in range(20)]
    if not (np.array_equal(labels, nearest) and np.allclose(centers, means, rtol=1e-12)):
        raise RuntimeError("k-means differs from float64 brute force")

    model = DBSCAN(130, min_samples=5, device=device).fit(X)
    inside = ((X[:, None].astype(np.float64) - X) ** 2).sum(axis=2) <= 130**2
    is_core, labels = inside.sum(axis=1) >= 5, model.labels_
    linked = np.nonzero(inside & is_core & is_core[:, None])
    if not (np.array_equal(labels >= 0, (inside & is_core).any(axis=1)) and np.array_equal(*labels[np.array(linked)])):
        raise RuntimeError("DBSCAN differs from float64 brute force")


def warm_kernels(device: str) -> None:
    """Make every call that has a kernel of its own: for each dtype, each narrow width, and small and large input."""
    rng = np.random.default_rng(0)
    with backend.config(kernels="tuned", device=device), warnings.catch_warnings(action="ignore"):
        for dtype in (np.float32, np.float64):
            for d in (*range(1, 8), 20):
                X: HostArray = rng.random((7000, d)).astype(dtype)
                KMeans(3, init=X[:3], max_iter=2).fit(X).transform(X)
            KMeans(3, max_iter=2, random_state=0).fit(X)
            silhouette_samples(np.tile(X[:300], 7), np.arange(300) % 2)
            kmeans_plusplus(X * 1e-15, 3, random_state=0)  # too small to score in float32
            for few in (X[:300], X[:300, :2]):
                model = GuidedFuzzyCMeans(2, n_init=1, max_iter=2, max_filter_iter=1, random_state=0).fit(few)
                silhouette_samples(few, np.arange(300) % 2)
                DBSCAN(0.5).fit(few).predict(few)
                HDBSCAN().fit(few)
                NearestNeighbors(radius=0.5).fit(few).radius_neighbors(few)
                model.predict(few)
            DBSCAN(0.5, metric="manhattan").fit(few).predict(few)
            HDBSCAN(metric="manhattan").fit(few)
            NearestNeighbors(radius=0.5, metric="manhattan").fit(few).radius_neighbors(few)
            documents = csr_array(X[:300] * (X[:300] > 0.7))
            KMeans(3, max_iter=2, random_state=0).fit(documents).transform(documents.astype(np.float64))
            KMeans(3, init=np.zeros((3, d)), max_iter=1).fit(documents).transform(documents)
            DBSCAN(0.5).fit(documents)
        PCA(1).fit(csr_array(np.diag(0.9 ** np.arange(300))))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gpuclust", description=__doc__)
    parser.add_argument("--require-gpu", action="store_true", help="fail if no CUDA card works")
    failed = False
    require_gpu = parser.parse_args(arguments).require_gpu
    print(f"gpuclust {__version__}, {thread_count()} CPU threads")
    try:
        backend.to_device(np.zeros(1), "cuda")
    except backend.DeviceUnavailableError as error:
        print(f"cuda     not available: {error}")
        if require_gpu:
            return 1
    for device in backend.available_devices():
        for kernels in ("portable", "tuned"):
            started = time.perf_counter()
            with backend.config(kernels=kernels):
                path = path_name("nearest", backend.to_device(np.zeros((1, 1)), device), 1)
                try:
                    check(device)
                    verdict = f"ok ({time.perf_counter() - started:.2f} s)"
                except Exception as error:
                    failed = True
                    verdict = f"FAILED: {type(error).__name__}: {error}"
            print(f"{device:8} {kernels if path == 'portable' else f'tuned ({path})':13} {verdict}", flush=True)
        if not failed:
            started = time.perf_counter()
            warm_kernels(device)
            print(f"{device:8} kernels are cached ({time.perf_counter() - started:.0f} s)", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
