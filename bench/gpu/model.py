"""A model of the GPU workloads on an H100, from counts on the stand-in. It needs no card, and measures none.

Each workload runs at two small sizes. Bytes are extended to the full size in proportion to the rows, and arithmetic by
the workload's own power of them. The least time assumes perfect caches, and that the host never keeps the card waiting.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpuclust
from bench.measure import target
from bench.workloads import DBSCAN, DBSCAN_GROUPS, KMEANS_ITERATIONS, MIN_SAMPLES, mixture, noise
from gpuclust._ops.cpu import nearest as cpu_nearest
from gpuclust._ops.cuda import distance_sums, k_nearest, narrow, products, staged, sums, walker

# For each second on an H100 SXM: bytes, float32 and float64 instructions, and a thread's part of an mma.sync, which
# reaches about 63% of the tensor cores' peak (arXiv 2501.12084). Hopper's own products are counted at that rate too.
RATES = np.array([3.35e12, 33.5e12, 16.7e12, 0.63 * 989e12 / 128])
SHOWN_KERNELS = 3
TRIAL_ITERATIONS = 5  # a small trial would converge before 20


class Workload(NamedTuple):
    name: str
    n_rows: int
    trial_rows: int
    power: float
    rows: Callable
    work: Callable
    goal: float  # seconds
    shorter: Callable | None = None  # the work without its last step
    repeats: int = 0  # of that step, which the whole has beyond the trial
    more_centers: float = 1  # the whole's centres over the trial's, by which the filters' arithmetic grows too


def lloyd(name, n_rows, trial_rows, rows, k, goal):
    """The trial's last iteration stands for those that it leaves out, which errs high."""

    def fit(X, max_iter=TRIAL_ITERATIONS):
        return gpuclust.KMeans(k, init=X[:k] + 0.01, max_iter=max_iter, tol=0).fit(X)

    repeats = KMEANS_ITERATIONS - TRIAL_ITERATIONS
    return Workload(name, n_rows, trial_rows, 1, rows, fit, goal, partial(fit, max_iter=TRIAL_ITERATIONS - 1), repeats)


def predict(X):
    model = gpuclust.KMeans()
    model.cluster_centers_ = X[:1024] + 0.01
    return model.predict(X)


def dbscan(name, n_rows, case, goal):
    rows, d, spread, eps = case

    def work(X):
        return gpuclust.DBSCAN(eps * (rows / len(X)) ** (1 / d), min_samples=MIN_SAMPLES).fit(X)

    return Workload(name, n_rows, 10_000, 1.1, lambda n: mixture(n, d, DBSCAN_GROUPS, spread), work, goal)


def many_clusters(n_rows, k, goal):
    """The trial has fewer centres, and half as many groups as centres. It runs every iteration, since the bounds spare
    little in the first few."""
    trial_k = 128
    rows = partial(mixture, d=256, groups=trial_k // 2)

    def fit(X):
        return gpuclust.KMeans(trial_k, init=X[:trial_k] + 0.01, max_iter=KMEANS_ITERATIONS, tol=0).fit(X)

    name = f"k-means 10M x 256, k={k:,}, 20 iterations"
    return Workload(name, n_rows, 16_384, 1, rows, fit, KMEANS_ITERATIONS * goal, more_centers=k / trial_k)


def nearest_in_wide_rows(X):
    """The queries are 16% of the rows, so the pairs grow as their square. The count includes building the index."""
    n_queries = len(X) * 16 // 116
    return gpuclust.NearestNeighbors(n_neighbors=16).fit(X[n_queries:]).kneighbors(X[:n_queries])


def nearest_of_each(X):
    return gpuclust.NearestNeighbors(n_neighbors=30).fit(X).kneighbors()


def hdbscan(name, n_rows, d, power):
    rows = partial(mixture, d=d, groups=DBSCAN_GROUPS, spread=6)
    return Workload(name, n_rows, 8192, power, rows, lambda X: gpuclust.HDBSCAN().fit(X), 0.3)


def silhouette(X):
    return gpuclust.silhouette_score(X, np.arange(len(X)) % 10)


WORKLOADS = [
    lloyd("k-means 1M x 128, k=1024", 10**6, 8192, lambda n: mixture(n, 128, 512), 1024, 0.010),
    lloyd("k-means 100M x 3, k=64", 10**8, 20_000, lambda n: mixture(n, 3, 32), 64, 0.020),
    lloyd("k-means on noise, 1M x 128, k=1024", 10**6, 8192, lambda n: noise(n, 128), 1024, 0.016),
    Workload("predict 1M x 128, k=1024", 10**6, 8192, 1, lambda n: mixture(n, 128, 512), predict, 0.0008),
    dbscan("DBSCAN 1M x 2", 10**6, DBSCAN[0], 0.02),
    dbscan("DBSCAN 10M x 3", 10**7, DBSCAN[1], 0.017),
    many_clusters(10**7, 20_000, 0.09),
    Workload("16 nearest of 16k in 100k x 128", 116_000, 7424, 2, partial(noise, d=128), nearest_in_wide_rows, 0.0019),
    Workload("30 nearest of each of 10M x 3", 10**7, 8192, 1.05, partial(noise, d=3), nearest_of_each, 0.03),
    hdbscan("HDBSCAN 10M x 3", 10**7, 3, 1.1),
    hdbscan("HDBSCAN 1M x 8", 10**6, 8, 1.4),
    Workload("PCA 2M x 1,024", 2 * 10**6, 2048, 1, partial(noise, d=1024), gpuclust.PCA(32).fit, 0.07),
    Workload("silhouette 1M x 32", 10**6, 2560, 2, lambda n: mixture(n, 32, 10), silhouette, 0.4),
    Workload(
        "GF-FCM 1M x 16",
        10**6,
        2048,
        1.6,
        lambda n: mixture(n, 16, 10),
        lambda X: gpuclust.GuidedFuzzyCMeans(10, random_state=0).fit(X),
        2,
    ),
]


class Counts(NamedTuple):
    host: np.ndarray  # device calls, waits and the host's seconds
    by_kernel: dict  # bytes, and float32, float64 and tensor-core instructions


def counted(work, X):
    import standin

    by_kernel, started = defaultdict(lambda: np.zeros(4)), time.perf_counter()
    with standin.record() as calls:
        work(X)
    seconds = time.perf_counter() - started - calls.seconds_inside
    for launch in calls.launches:
        by_kernel[launch.name] += launch.work
    by_kernel["sorts and products"] += np.sum(calls.library_work or [[0] * 4], axis=0)
    return Counts(np.array([calls.device_calls, calls.waits, seconds]), by_kernel)


def trial(workload, n_rows):
    """Return the counts of the whole workload on this many rows."""
    import cupy

    def extended(whole, shorter):
        return whole + workload.repeats * np.maximum(whole - shorter, 0)

    X = cupy.asarray(workload.rows(n_rows))
    whole = counted(workload.work, X)
    shorter = counted(workload.shorter, X) if workload.shorter else whole
    by_kernel = {name: extended(work, shorter.by_kernel[name]) for name, work in whole.by_kernel.items()}
    return Counts(extended(whole.host, shorter.host), by_kernel)


def report(workload):
    n = workload.trial_rows
    trial(workload, n)  # compiles
    small, large = trial(workload, n), trial(workload, 2 * n)
    powers = np.array([1, *[workload.power] * 3])
    stretch = ((workload.n_rows / n) ** powers - 2**powers) / (2**powers - 1)
    full = {
        name: work + np.maximum(work - small.by_kernel.get(name, 0), 0) * stretch
        for name, work in large.by_kernel.items()
    }
    full = {name: work * [1, *[workload.more_centers] * 3] if "filter" in name else work for name, work in full.items()}
    seconds = {name: (work / RATES).max() for name, work in full.items()}
    n_calls, n_waits, host_seconds = large.host
    n_bytes, float32, float64, tensor = sum(full.values())
    print(
        f"\n{workload.name}: {n_calls:,.0f} device calls, {n_waits:.0f} waits, {1e3 * host_seconds:.0f} ms on the host"
    )
    print(
        f"  {n_bytes / 1e9:.1f} GB; {float32:.1e} float32 and {float64:.1e} float64 instructions; "
        f"{128 * tensor:.1e} tensor operations"
    )
    slowest = sorted(seconds, key=seconds.get, reverse=True)[:SHOWN_KERNELS]
    print("  " + ", ".join(f"{name} {1e3 * seconds[name]:.1f} ms" for name in slowest))
    target("modelled least seconds on the card", sum(seconds.values()), at_most=workload.goal)
    target("modelled least seconds, with the host's", max(sum(seconds.values()), host_seconds), at_most=workload.goal)


def report_default_fit(n=10**6, d=128, k=1024, goal=0.08):
    """Model a default fit, whose samples don't grow with the rows, by the searches that it makes on the CPU.

    A seed gives the same course on every path. Each search is charged as if no bound spared it anything, with one more
    reading of its rows for the sums or the errors that follow.
    """
    searches, new_sweep = [], cpu_nearest._new_sweep

    def counting(X, panels, *arguments, **options):
        sweep = new_sweep(X, panels, *arguments, **options)
        return lambda is_warm: (searches.append((len(X), len(panels.drift))), sweep(is_warm))

    with mock.patch.object(cpu_nearest, "_new_sweep", counting), gpuclust.backend.config(kernels="tuned"):
        gpuclust.KMeans(k, random_state=0).fit(mixture(n, d, k // 2))
    rows, centers = np.array(searches, float).T
    reading = 4 * d * rows / RATES[0]
    seconds = np.sum(np.maximum(reading, rows * centers * d / 64 / RATES[3]) + reading)
    print(f"\nThe default fit of {n:,} x {d}, k={k}: {len(searches):,} searches of {rows.sum():.2g} rows in all")
    target("modelled seconds on the card", seconds, at_most=goal)


def gpu_model(workloads=WORKLOADS):
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    import standin

    standin.install()
    print("\nA MODEL of an H100, not a measurement. Calls, waits and host time are those of the larger trial.")
    # Small trials then take the kernels that the full size does, and give each block many rows.
    few_blocks = {"multiprocessors": lambda X: 2}
    with (
        mock.patch.multiple(narrow, LEAST_GRID_ROWS=1, **few_blocks),
        mock.patch.multiple(staged, **few_blocks),
        mock.patch.object(sums, "FULL_GRID", 4),
        mock.patch.object(walker, "FULL_GRID", 4),
        mock.patch.object(products, "FULL_GRID", 4),
        mock.patch.multiple(k_nearest, **few_blocks),
        mock.patch.multiple(distance_sums, LEAST_MIRRORED_ROWS=1, QUERY_BATCH=256),
    ):
        for workload in workloads:
            report(workload)
    if workloads is WORKLOADS:
        report_default_fit()
