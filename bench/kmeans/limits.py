"""k-means with size limits, against k-means-constrained. Both run at their default settings."""

from functools import partial

import numpy as np

import gpuclust
from bench.measure import lead, measure, race, target
from bench.workloads import mixture


def inertia(X, model):
    """The inertia of a model's own labels, measured alike for both libraries."""
    return float(((X.astype(np.float64) - model.cluster_centers_[model.labels_]) ** 2).sum())


def meets_limits(model):
    sizes = np.bincount(model.labels_, minlength=model.n_clusters)
    return (model.size_min or 0) <= sizes.min() and sizes.max() <= (model.size_max or len(model.labels_))


def fit(estimator, X, k, **limits):
    return estimator(k, random_state=0, **limits).fit(X)


def against_the_peer(name, X, k, **limits):
    """Race the two libraries, and return our lead, and the percentage by which our inertia is higher."""
    from k_means_constrained import KMeansConstrained

    def compare(_, model, ours):
        sizes = np.bincount(model.labels_, minlength=k)
        return meets_limits(model), f"sizes {sizes.min()} to {sizes.max()}, inertia {inertia(X, model):.6g}"

    settings = ", ".join(f"{key}={value}" for key, value in limits.items())
    runs = race(
        f"{name}, {len(X):,} x {X.shape[1]}, k={k}, {settings}",
        {
            "gpuclust": partial(fit, gpuclust.KMeans, X, k, **limits),
            "k-means-constrained": partial(fit, KMeansConstrained, X, k, **limits),
        },
        compare,
        warm_ups={"k-means-constrained": partial(fit, KMeansConstrained, X[:50], 2)},
    )
    ours, theirs = (inertia(X, run.result) for run in runs.values())
    return lead(runs), 100 * (ours / theirs - 1)


def size_limits():
    speedup, excess = against_the_peer("Mixture", mixture(10_000, 16, 20), 20, size_max=550)
    target("lead", speedup, at_least=10)
    target("% inertia over the peer's", excess, at_most=0.5)

    repetitive = np.random.default_rng(0).integers(0, 5, (3000, 3)).astype(np.float64)
    for name, X, k, limits in [
        ("Small", mixture(500, 4, 5), 7, {"size_min": 60, "size_max": 80}),
        ("Equal territories", mixture(3000, 2, 8, spread=2), 30, {"size_min": 100, "size_max": 100}),
        ("Wide", mixture(3000, 384, 12), 16, {"size_min": 150, "size_max": 200}),
        ("Repetitive", repetitive, 16, {"size_max": 190}),
    ]:
        speedup, excess = against_the_peer(name, X, k, **limits)
        target("lead", speedup, at_least=1)
        target("% inertia over the peer's", excess, at_most=0.5)

    X = mixture(1_000_000, 32, 500)
    print("\nMixture, 1,000,000 x 32, k=1000")
    for name, limits in [("no limits", {}), ("size_max=1100", {"size_max": 1100})]:
        warm_up = partial(fit, gpuclust.KMeans, X[:50_000], 50, **limits)
        run = measure(partial(fit, gpuclust.KMeans, X, 1000, **limits), warm_up)
        largest = np.bincount(run.result.labels_).max()
        print(f"  {name:22} {run.seconds:8.3f} s {run.megabytes:6.0f} MB   inertia {run.result.inertia_:.6g}")
    target("largest cluster, over size_max", largest / 1100, at_most=1)
