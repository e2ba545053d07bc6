"""A model of the GPU workloads on an H100, from counts on the stand-in. It needs no card, and measures none.

Each workload runs at two small sizes. Bytes are extended to the full size in proportion to the rows, and arithmetic by
the workload's own power of them. The least time assumes perfect caches, and that the host never keeps the card waiting.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import gpuclust
from bench.measure import target
from bench.workloads import DBSCAN, DBSCAN_GROUPS, KMEANS_ITERATIONS, MIN_SAMPLES, mixture
from gpuclust._ops.cuda import nearest, sums

# For each second on an H100 SXM: bytes, float32 and float64 instructions, and a thread's part of an mma.sync, which
# reaches about 63% of the tensor cores' peak (arXiv 2501.12084).
RATES = np.array([3.35e12, 33.5e12, 16.7e12, 0.63 * 989e12 / 128])
SHOWN_KERNELS = 3
TRIAL_ITERATIONS = 5  # a small trial would converge before 20
REPEATS = KMEANS_ITERATIONS // TRIAL_ITERATIONS


class Workload(NamedTuple):
    name: str
    n_rows: int
    trial_rows: int
    power: float
    rows: Callable
    work: Callable
    goal: float  # seconds
    repeats: int = 1  # of the trial's work, in the whole


def lloyd(k):
    return lambda X: gpuclust.KMeans(k, init=X[:k] + 0.01, max_iter=TRIAL_ITERATIONS, tol=0).fit(X)


def dbscan(name, n_rows, case, goal):
    rows, d, spread, eps = case

    def work(X):
        return gpuclust.DBSCAN(eps * (rows / len(X)) ** (1 / d), min_samples=MIN_SAMPLES).fit(X)

    return Workload(name, n_rows, 10_000, 1.1, lambda n: mixture(n, d, DBSCAN_GROUPS, spread), work, goal)


def silhouette(X):
    return gpuclust.silhouette_score(X, np.arange(len(X)) % 10)


WORKLOADS = [
    # flash-kmeans took 1.7 ms an iteration on an H200.
    Workload(
        "k-means 1M x 128, k=1024",
        10**6,
        8192,
        1,
        lambda n: mixture(n, 128, 512),
        lloyd(1024),
        KMEANS_ITERATIONS * 0.85e-3,
        REPEATS,
    ),
    Workload(
        "k-means 100M x 3, k=64",
        10**8,
        20_000,
        1,
        lambda n: mixture(n, 3, 32),
        lloyd(64),
        KMEANS_ITERATIONS * 2e-3,
        REPEATS,
    ),
    dbscan("DBSCAN 1M x 2", 10**6, DBSCAN[0], 0.02),
    dbscan("DBSCAN 10M x 3", 10**7, DBSCAN[1], 0.1),
    Workload("silhouette 1M x 32", 10**6, 2560, 2, lambda n: mixture(n, 32, 10), silhouette, 2),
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


def counted(workload, n_rows):
    """The calls, the host's seconds, and each kernel's work."""
    import cupy
    import standin

    X, by_kernel = cupy.asarray(workload.rows(n_rows)), defaultdict(lambda: np.zeros(4))
    started = time.perf_counter()
    with standin.record() as calls:
        workload.work(X)
    seconds = time.perf_counter() - started - calls.seconds_inside
    for launch in calls.launches:
        by_kernel[launch.name] += launch.work
    by_kernel["sorts and products"] += np.sum(calls.library_work or [[0] * 4], axis=0)
    return calls, seconds, by_kernel


def report(workload):
    n = workload.trial_rows
    counted(workload, n)  # compiles
    (_, _, small), (calls, host_seconds, large) = counted(workload, n), counted(workload, 2 * n)
    powers = np.array([1, *[workload.power] * 3])
    stretch = ((workload.n_rows / n) ** powers - 2**powers) / (2**powers - 1)
    full = {
        name: workload.repeats * (work + np.maximum(work - small[name], 0) * stretch) for name, work in large.items()
    }
    host_seconds *= workload.repeats
    seconds = {name: (work / RATES).max() for name, work in full.items()}
    n_bytes, float32, float64, tensor = sum(full.values())
    print(
        f"\n{workload.name}: {workload.repeats * calls.device_calls:,} device calls, {workload.repeats * calls.waits} "
        "waits, "
        f"{1e3 * host_seconds:.0f} ms on the host"
    )
    print(
        f"  {n_bytes / 1e9:.1f} GB; {float32:.1e} float32 and {float64:.1e} float64 instructions; "
        f"{128 * tensor:.1e} tensor operations"
    )
    print(
        "  "
        + ", ".join(
            f"{name} {1e3 * seconds[name]:.1f} ms" for name in sorted(seconds, key=seconds.get)[::-1][:SHOWN_KERNELS]
        )
    )
    target("modelled least seconds", max(sum(seconds.values()), host_seconds), at_most=workload.goal)


def gpu_model(workloads=WORKLOADS):
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    import standin

    standin.install()
    print("\nA MODEL of an H100, not a measurement. Calls, waits and host time are those of the larger trial.")
    # Small trials then give each block as many rows as the full size does.
    with mock.patch.object(nearest, "FULL_GRID", 1), mock.patch.object(sums, "TABLE_BLOCKS", 4):
        for workload in workloads:
            report(workload)
