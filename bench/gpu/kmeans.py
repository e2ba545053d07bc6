"""k-means on a card: races with the peers from the same start, and the targets for whole calls."""

from functools import partial

import numpy as np

import gpuclust
from bench.gpu.peers import contenders, our_fit
from bench.measure import disagreements, target
from bench.workloads import KMEANS_ITERATIONS, random_start

CHECKED_VALUES = 2**27  # float64 distances or features that the check of labels holds at once
FLASH_PEERS = "flash_kmeans", "flashlib"


def count_wrong_labels(xp, X, centers, labels):
    """Count the rows that have a nearer centre than their own, by float64 brute force on the values as given."""
    centers, wrong = centers.astype(np.float64), 0
    half_norms, step = (centers * centers).sum(axis=1) / 2, CHECKED_VALUES // max(centers.shape)
    for first in range(0, len(X), step):
        rows = X[first : first + step].astype(np.float64)
        nearest = (half_norms - rows @ centers.T).argmin(axis=1)
        own, least = (((rows - centers[j]) ** 2).sum(axis=1) for j in (labels[first : first + step], nearest))
        wrong += int(xp.count_nonzero(own > least * (1 + 1e-12)))
    return wrong


def race(card, title, X, k, peers=FLASH_PEERS):
    """Time each contender in each of its dtypes. Return our time in float32, and the least time of any peer."""
    print(f"\nk-means on {title}, {len(X):,} x {X.shape[1]}, k={k}, {KMEANS_ITERATIONS} iterations")
    seconds = {}
    for name, contender in contenders().items():
        for dtype in contender.dtypes if name in ("gpuclust", *peers) else ():
            rows = X.astype(dtype, copy=False)
            start = random_start(rows, k)
            fit = partial(contender.fit, rows, start, KMEANS_ITERATIONS)
            seconds[name, dtype] = card.run(fit).seconds
            wrong = count_wrong_labels(card.xp, rows, start, card.xp.from_dlpack(contender.assign(rows, start)))
            print(f"  {name:13} {dtype} {1e3 * seconds[name, dtype]:9.2f} ms {wrong:9,} wrong labels", flush=True)
            if name == "gpuclust":
                card.print_profile(fit)
                disagreements.extend([f"k-means on {title} in {dtype}"] * bool(wrong))
    ours = seconds["gpuclust", "float32"]
    if theirs := [time for (name, _), time in seconds.items() if name != "gpuclust"]:
        target("lead in float32 over the best peer in its best dtype", min(theirs) / ours, at_least=2)
    return ours


def wide_rows(card, n, k):
    X = card.mixture(n, 128, k // 2)
    target("ms", 1e3 * race(card, "the mixture", X, k, (*FLASH_PEERS, "torch", "cuml")), at_most=10)
    fit = card.report("The default fit of the mixture", partial(gpuclust.KMeans(k, random_state=0).fit, X))
    target("ms", 1e3 * fit.seconds, at_most=80)
    predict = card.report("Its predict", partial(fit.result.predict, X))
    target("ms", 1e3 * predict.seconds, at_most=0.8)
    if count_wrong_labels(card.xp, X, fit.result.cluster_centers_, predict.result):
        disagreements.append("predict after the default fit")
    target("ms", 1e3 * race(card, "noise", card.noise(n, 128), k), at_most=16)


def embeddings(card, n, k, files):
    """The made embeddings are a mixture of unit length. Real ones come from .npy files."""
    X = card.mixture(n, 384, k // 2, 0.4)
    race(card, "made embeddings", X / card.xp.linalg.norm(X, axis=1, keepdims=True), k)
    for file in files:
        X = card.put(np.load(file).astype(np.float32))
        race(card, file.name, X, int(len(X) ** 0.5))


def narrow_rows(card, n):
    """The flash libraries need at least 16 features."""
    target("ms", 1e3 * race(card, "the mixture", card.mixture(n, 3, 32), 64, ("torch", "cuml")), at_most=20)


def many_clusters(card, n, k):
    X = card.mixture(n, 256, k // 2)
    title = f"k-means on the mixture, {n:,} x 256, k={k:,}, {KMEANS_ITERATIONS} iterations"
    run = card.report(title, partial(our_fit, X, random_start(X, k), KMEANS_ITERATIONS))
    target("ms in a mean iteration", 1e3 * run.seconds / run.result.n_iter_, at_most=90)
