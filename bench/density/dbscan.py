"""DBSCAN on the CPU."""

import os
from functools import partial

import numpy as np
import sklearn.cluster
from sklearn.metrics import adjusted_rand_score

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import DBSCAN, DBSCAN_GROUPS, MIN_SAMPLES, mixture
from gpuclust._runtime.memory import HOST_TILE_BYTES

ESTIMATORS = {"gpuclust": gpuclust.DBSCAN, "scikit-learn": partial(sklearn.cluster.DBSCAN, n_jobs=-1)}
WIDTHS = 128, 384, 1536


def labels(estimator, X, eps, **settings):
    with gpuclust.backend.config(**settings):
        return estimator(eps, min_samples=MIN_SAMPLES).fit(X).labels_


def compare(name, theirs, ours):
    """Other peers number clusters and share out border rows in their own ways, and sklearnex measures in float32."""
    different, agreement = np.count_nonzero(theirs != ours), adjusted_rand_score(theirs, ours)
    agrees = different == 0 if name == "scikit-learn" else agreement > 0.98
    return agrees, f"ARI {agreement:.4f}" if different else "same labels"


def check_memory(X, run):
    allowed = 3 * X.nbytes + 100 * len(X) + HOST_TILE_BYTES  # as if every row were core
    target("memory over the allowance", run.megabytes * 1e6 / allowed, at_most=1)


def fits():
    import dbscan

    for n, d, spread, eps in DBSCAN:
        X = mixture(n, d, DBSCAN_GROUPS, spread)
        estimators = dict(ESTIMATORS)
        if d > 8 and os.uname().machine == "x86_64":  # it compares all pairs, which is minutes on the longer inputs
            import sklearnex.cluster

            estimators["sklearnex"] = sklearnex.cluster.DBSCAN
        contenders = {name: partial(labels, estimator, X, eps) for name, estimator in estimators.items()}
        if d <= 20:  # its limit
            contenders["dbscan"] = lambda X=X.astype(float), eps=eps: dbscan.DBSCAN(X, eps, MIN_SAMPLES)[0]  # noqa: B008
        runs = race(f"DBSCAN {n:,} x {d}", contenders, compare)
        target("lead over the fastest peer", lead(runs), at_least=1.5 if d <= 3 else 4)
        check_memory(X, runs["gpuclust"])

    n, d, spread, eps = DBSCAN[0]
    X, eps = mixture(n // 5, d, DBSCAN_GROUPS, spread), eps * 5**0.5
    contenders = {
        "gpuclust, portable": partial(labels, gpuclust.DBSCAN, X, eps, kernels="portable"),
        "scikit-learn": partial(labels, ESTIMATORS["scikit-learn"], X, eps),
    }
    target("time over scikit-learn's", 1 / lead(race(f"DBSCAN {len(X):,} x {d}", contenders, compare)), at_most=3)


def extremes():
    n, d, spread, eps = DBSCAN[0]
    X = mixture(n, d, DBSCAN_GROUPS, spread)
    cases = {
        "1M rows": (X, eps, None),
        "10M, as dense": (mixture(10 * n, d, DBSCAN_GROUPS, spread), eps / 10**0.5, 12),
        "1M identical": (np.ones_like(X), eps, 1),
        "1M, all within eps": (X, 1e3, 1),
    }
    contenders = {name: partial(labels, gpuclust.DBSCAN, X, eps) for name, (X, eps, _) in cases.items()}

    def describe(name, found, _):
        return cases[name][2] != 1 or not found.any(), f"{found.max() + 1} clusters, {np.mean(found < 0):.1%} noise"

    runs = race("gpuclust's DBSCAN on 2 features", contenders, describe)
    for name, (X, _, limit) in list(cases.items())[1:]:
        target(f"{name}: time over the first", runs[name].seconds / runs["1M rows"].seconds, at_most=limit)
        check_memory(X, runs[name])


def wide():
    for d in WIDTHS:
        X = mixture(12_000, d, DBSCAN_GROUPS)
        for metric in ("euclidean", "cosine"):
            eps = float(
                np.median(gpuclust.NearestNeighbors(metric=metric).fit(X).kneighbors(X[:500], MIN_SAMPLES)[0][:, -1])
            )
            contenders = {
                name: partial(labels, partial(estimator, metric=metric), X, eps)
                for name, estimator in ESTIMATORS.items()
            }
            runs = race(f"DBSCAN {len(X):,} x {d}, {metric}", contenders, lambda _, *found: compare("float32", *found))
            target("lead", lead(runs), at_least=3)
