"""`python -m gpuclust`: list the devices and kernel paths, and check each on a small input."""

import argparse
import sys
import time

import numpy as np

from gpuclust import DBSCAN, KMeans, __version__, backend
from gpuclust._ops.paths import path_name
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
                path = path_name(backend.to_device(np.zeros((1, 1)), device), 1)
                try:
                    check(device)
                    verdict = f"ok ({time.perf_counter() - started:.2f} s)"
                except Exception as error:
                    failed = True
                    verdict = f"FAILED: {type(error).__name__}: {error}"
            print(f"{device:8} {kernels if path == 'portable' else f'tuned ({path})':13} {verdict}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
