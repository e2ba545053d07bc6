"""The targets on a CUDA card, beside its measured ceilings. The inputs start on the card."""

from functools import partial

import numpy as np

import gpuclust
from bench.gpu.peers import contenders
from bench.measure import disagreements, measure, target
from bench.workloads import DBSCAN, DBSCAN_GROUPS, KMEANS_ITERATIONS, MIN_SAMPLES, mixture, random_start

CHECKED_ROWS = 2000


class Card:
    def __init__(self):
        gpuclust.backend.to_device(np.zeros(1), "cuda")  # names what is missing
        import cupy

        self.put, self.device, self.pool = cupy.asarray, cupy.cuda.Device(), cupy.get_default_memory_pool()
        self.name = f"{cupy.cuda.runtime.getDeviceProperties(self.device.id)['name'].decode()}, CuPy {cupy.__version__}"

    def finished(self, work):
        result = work()
        self.device.synchronize()
        return result

    def run(self, work):
        """Memory is what CuPy's pool grew by, so it misses other libraries'."""
        self.pool.free_all_blocks()
        before, run = self.pool.total_bytes(), measure(partial(self.finished, work))
        run.megabytes = (self.pool.total_bytes() - before) / 1e6
        return run


def ceilings(card, size):
    """TFLOP/s of an f16 matrix product, and GB/s of a copy."""
    matrix = card.put(np.random.default_rng(0).standard_normal((size, size)).astype(np.float16))
    memory = card.put(np.zeros(4 * size * size, np.float32))
    return 2 * size**3 / card.run(lambda: matrix @ matrix).seconds / 1e12, 2 * memory.nbytes / card.run(
        memory.copy
    ).seconds / 1e9


def kmeans(card, n, d, k, peak, names=None):
    X = mixture(n, d, k // 2)
    start, on_card, runs = random_start(X, k), card.put(X), {}
    exact = [((row - start.astype(float)) ** 2).sum(axis=1).argmin() for row in X[:CHECKED_ROWS]]
    print(f"\nk-means {n:,} x {d}, k={k}, {KMEANS_ITERATIONS} iterations. Rates are as if every pair were computed.")
    for name, contender in contenders().items():
        if names and name not in names:
            continue
        run = runs[name] = card.run(partial(contender.fit, on_card, card.put(start), KMEANS_ITERATIONS))
        labels = gpuclust.backend.to_device(contender.assign(on_card, card.put(start))[:CHECKED_ROWS], "cpu")
        wrong, each = np.mean(labels != exact), run.seconds / KMEANS_ITERATIONS
        if wrong and name in ("tuned", "portable"):
            disagreements.append(f"k-means {n:,} x {d}: {name}")
        flops, traffic = 2 * n * k * d / each / 1e12, X.nbytes / each / 1e9
        rates = f"{flops:6.1f} of {peak[0]:.0f} TFLOP/s {traffic:6.0f} of {peak[1]:.0f} GB/s"
        print(
            f"  {name:13} {1e3 * each:8.2f} ms an iteration {rates} {run.megabytes:6.0f} MB {wrong:7.2%} wrong labels",
            flush=True,
        )
    return runs


def beside_the_host(card, title, X, work, agree, seconds, host_work=None):
    run = card.run(partial(work, card.put(X)))
    expected = (host_work or work)(X)
    print(f"\n{title}\n  {run.seconds:.3f} s and {run.megabytes:.0f} MB; checked on the host")
    if not agree(gpuclust.backend.to_device(run.result, "cpu"), expected):
        disagreements.append(title)
    target("seconds", run.seconds, at_most=seconds)
    return run


def everything(shrink=1):
    """`shrink` divides the sizes, for a trial of this code."""
    card, million = Card(), 1_000_000 // shrink
    peak = ceilings(card, max(64, 8192 // shrink))
    print(f"\n{card.name}: {peak[0]:.0f} TFLOP/s in f16, {peak[1]:.0f} GB/s")

    runs = kmeans(card, million, 128, max(4, 1024 // shrink), peak)
    target("lead over the portable path", runs["portable"].seconds / runs["tuned"].seconds, at_least=5)
    if "flash_kmeans" in runs:
        target("lead over flash-kmeans", runs["flash_kmeans"].seconds / runs["tuned"].seconds, at_least=2)
    runs = kmeans(card, 100 * million, 3, 64, peak, names=("tuned", "torch"))
    target("ms an iteration", 1e3 * runs["tuned"].seconds / KMEANS_ITERATIONS, at_most=2)

    for (rows, d, spread, eps), n, seconds in (DBSCAN[0], million, 0.02), (DBSCAN[1], 10 * million, 0.1):
        labels = gpuclust.DBSCAN(eps * (rows / n) ** (1 / d), min_samples=MIN_SAMPLES).fit_predict
        beside_the_host(
            card, f"DBSCAN {n:,} x {d}", mixture(n, d, DBSCAN_GROUPS, spread), labels, np.array_equal, seconds
        )

    X = mixture(million, 32, 10)
    score = partial(gpuclust.silhouette_score, labels=gpuclust.KMeans(10, random_state=0).fit_predict(X))
    estimate = partial(score, sample_size=CHECKED_ROWS, random_state=0)
    run = beside_the_host(card, f"silhouette {million:,} x 32", X, score, lambda a, b: abs(a - b) < 0.01, 2, estimate)
    print(f"  {million**2 / run.seconds:.1e} pairs a second")

    def guided(rows):
        return gpuclust.GuidedFuzzyCMeans(10, random_state=0).fit(rows).memberships_.max(axis=1).mean()

    X = mixture(million, 16, 10)
    beside_the_host(
        card, f"GF-FCM {million:,} x 16", X, guided, lambda a, b: abs(a - b) < 0.05, 2, lambda X: guided(X[:50_000])
    )
