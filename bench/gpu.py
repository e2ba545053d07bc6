"""A CUDA card beside the host."""

from functools import partial

import numpy as np
import sklearn.cluster

import gpuclust
from bench.kmeans import fitted
from bench.measure import race
from bench.workloads import DBSCAN, DBSCAN_GROUPS, KMEANS, MIN_SAMPLES, mixture, random_start


def fit_on_card(kernels, X, start):
    with gpuclust.backend.config(kernels=kernels):
        model = fitted(gpuclust.KMeans, X, start)
    X.device.synchronize()
    return model


def compare(name, theirs, ours):
    excess = theirs.inertia_ / ours.inertia_ - 1
    return abs(excess) < (2e-3 if name == "scikit-learn" else 1e-6), f"inertia {excess:+.3%}"


def everything():
    gpuclust.backend.to_device(np.zeros(1), "cuda")  # names what is missing
    import cupy

    print(f"\n{cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)['name'].decode()}, CuPy {cupy.__version__}")
    kmeans(cupy)
    dbscan(cupy)


def dbscan(cupy):
    def labels(X, eps):
        return gpuclust.backend.to_device(gpuclust.DBSCAN(eps, min_samples=MIN_SAMPLES).fit(X).labels_, "cpu")

    for n, d, spread, eps in DBSCAN:
        X = mixture(n, d, DBSCAN_GROUPS, spread)
        fits = {"tuned": partial(labels, cupy.asarray(X), eps), "gpuclust on the host": partial(labels, X, eps)}
        race(f"DBSCAN {n:,} x {d}", fits, lambda _, theirs, ours: (np.array_equal(theirs, ours), ""))


def kmeans(cupy):
    for n, d, k in KMEANS:
        for dtype in ("float32", "float64"):
            X = mixture(n, d, k // 2).astype(dtype)
            start, on_card = random_start(X, k), cupy.asarray(X)
            fits = {kernels: partial(fit_on_card, kernels, on_card, start) for kernels in ("tuned", "portable")}
            fits["scikit-learn"] = partial(fitted, sklearn.cluster.KMeans, X, start)
            race(f"{dtype}: fit {n:,} x {d}, k={k}", fits, compare)

            pool = cupy.get_default_memory_pool()
            pool.free_all_blocks()
            before = pool.total_bytes()
            fits["tuned"]()
            print(f"  the tuned path took {(pool.total_bytes() - before) / 1e6:.0f} MB of the card's memory")
