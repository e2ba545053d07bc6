"""How low the default k-means and the mini-batch get, and how soon."""

import time
from functools import partial

import numpy as np
import sklearn.cluster
from sklearn.datasets import load_digits, load_sample_image

import gpuclust
from bench.kmeans.lloyd import inertia
from bench.measure import lead, race, target
from bench.workloads import KMEANS, blobs, mixture

SEEDS = range(5)


def over_seeds(make, X, seeds):
    """The mean inertia, measured alike for all, and the mean time."""
    results = []
    for seed in seeds:
        started = time.perf_counter()
        centers = make(random_state=seed).fit(X).cluster_centers_
        seconds = time.perf_counter() - started
        results.append((inertia(X, centers), seconds))
    return np.mean(results, axis=0)


def default_fits():
    """On the large inputs scikit-learn runs one seed, because ten starts take minutes."""
    photo = load_sample_image("china.jpg").reshape(-1, 3).astype(np.float32) / 255
    inputs = [("digits", lambda: load_digits().data, 50), ("china.jpg", lambda: photo, 64)]
    inputs += [(f"{n:,} x {d}", partial(mixture, n, d, k // 2), k) for n, d, k in KMEANS]
    for name, load, k in inputs:
        X, n_init, is_large = load(), 10 if k <= 100 else 1, name[0].isdigit()
        gpuclust.KMeans(k, max_iter=1).fit(X)
        ours, seeds = over_seeds(partial(gpuclust.KMeans, k), X, SEEDS), SEEDS[: 1 if is_large else None]
        single = over_seeds(partial(sklearn.cluster.KMeans, k), X, seeds)
        best = over_seeds(partial(sklearn.cluster.KMeans, k, n_init=n_init), X, seeds) if n_init > 1 else single
        print(
            f"\n{name}, k={k}: {ours[1]:.2f} s. scikit-learn: {single[1]:.2f} s, or {best[1]:.1f} s at n_init={n_init}"
        )
        target(f"% inertia over scikit-learn's n_init={n_init}", 100 * (ours[0] / best[0] - 1), at_most=0.1)
        if is_large:
            target("lead over its single start", single[1] / ours[1], at_least=1)

    X, groups = blobs([(10 * i, 10 * j) for i in range(10) for j in range(10)], 100)
    found = [
        len(set(zip(groups, gpuclust.KMeans(100, random_state=seed).fit_predict(X), strict=True))) for seed in range(10)
    ]
    print("\n100 separated blobs")
    target("seeds of 10 that find all", found.count(100), at_least=10)


def mini_batch():
    X = mixture(1_000_000, 32, 50)
    full = gpuclust.KMeans(100, random_state=0).fit(X).inertia_
    estimators = {"gpuclust": gpuclust.MiniBatchKMeans, "scikit-learn": sklearn.cluster.MiniBatchKMeans}

    def excess(X, model, best):
        return 100 * (inertia(X, model.cluster_centers_) / best - 1)

    fits = {name: partial(estimator(100, random_state=0).fit, X) for name, estimator in estimators.items()}
    runs = race(
        "mini-batch 1,000,000 x 32, k=100", fits, lambda _, model, __: (True, f"inertia {excess(X, model, full):+.2f}%")
    )
    ours, theirs = (excess(X, run.result, full) for run in runs.values())
    target("% inertia over full k-means", ours, at_most=2)
    target("% inertia over scikit-learn's", ours - theirs, at_most=0)
    target("lead", lead(runs), at_least=1)

    rare = blobs([[0, 0], [30, 0], [0, 30], [500, 500], [-500, 500]], [33_000] * 3 + [50, 50])
    for name, (rows, groups) in {
        "rare groups": rare,
        "a sorted stream": blobs(30 * np.eye(5), 10_000, shuffle=False),
    }.items():
        best = inertia(rows, [rows[groups == group].mean(axis=0) for group in range(5)])
        models = [estimator(5, random_state=0) for estimator in estimators.values()]
        for model in models:
            for batch in [rows] if name == "rare groups" else np.split(rows, 50):
                (model.fit if batch is rows else model.partial_fit)(batch)
        print(f"\n{name}: scikit-learn ends {excess(rows, models[1], best):.0f}% over the best")
        target("% inertia over the best", excess(rows, models[0], best), at_most=5)
