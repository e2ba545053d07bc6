"""The Davies-Bouldin and Calinski-Harabasz scores beside scikit-learn's, and `describe` beside a fit, on the CPU."""

from functools import partial

import numpy as np
import pandas as pd
import sklearn.metrics

import gpuclust
from bench.measure import lead, measure, race, target
from bench.sparse import documents
from bench.workloads import mixture

SCORES = "calinski_harabasz_score", "davies_bouldin_score"
SMALL_CALLS = 200  # a call on small input is repeated this often, so that its time shows in the report


def inputs():
    """Yield a name, the rows, the number of clusters and the metric of each input."""
    yield "small", mixture(150, 4, 3), 3, "euclidean"
    yield "middling", mixture(20_000, 16, 8), 8, "euclidean"
    yield "large", mixture(1_000_000, 32, 10), 10, "euclidean"
    yield "many clusters", mixture(200_000, 16, 500), 500, "euclidean"
    yield "wide", mixture(10_000, 1536, 20), 20, "cosine"
    yield "sparse", documents(10_000, 10_000, 40), 20, "cosine"
    yield "large and sparse", documents(100_000, 50_000, 40), 100, "cosine"
    yield "repetitive", mixture(1_000_000, 3, 8).round(), 8, "euclidean"


def repeated(work, times):
    return lambda: [work() for _ in range(times)][-1]


def agree(_, theirs, ours):
    return abs(theirs / ours - 1) < 1e-3, f"within {abs(theirs / ours - 1):.0e}"  # scikit-learn may add in float32


def time_scores(title, X, labels):
    """scikit-learn takes no sparse rows, so it gets a dense copy for nothing, if that fits in a gigabyte."""
    is_small = X.shape[0] < 1000
    times = SMALL_CALLS if is_small else 1
    dense = X if isinstance(X, np.ndarray) else X.toarray() if 4 * np.prod(X.shape) < 1e9 else None
    for name in SCORES:
        contenders = {"gpuclust": repeated(partial(getattr(gpuclust, name), X, labels), times)}
        if dense is not None:
            contenders["scikit-learn"] = repeated(partial(getattr(sklearn.metrics, name), dense, labels), times)
        runs = race(f"{name}, {title}" + (f", {times} calls" if is_small else ""), contenders, agree)
        if is_small:
            extra_seconds = (runs["gpuclust"].seconds - runs["scikit-learn"].seconds) / times
            target("extra ms for each call", 1000 * extra_seconds, at_most=0.2)
        elif dense is not None:
            target("lead", lead(runs), at_least=2)


def time_describe(title, X, fit, **options):
    run = measure(partial(gpuclust.describe, X, fit.result, **options))
    print(f"\ndescribe, {title}")
    print(f"  {'gpuclust':22} {run.seconds:8.3f} s {run.megabytes:14.0f} MB", end="   ")
    print(f"{run.result.n_scored:,} rows scored, largest standard error {run.result.standard_error.max():.3f}")
    print(f"  {'the fit of KMeans':22} {fit.seconds:8.3f} s {fit.seconds / run.seconds:6.1f}x", flush=True)


def mixed_table(X):
    """Return a frame like the one from which X might have been made: with units, missing values and categories."""
    table = pd.DataFrame(1000 * X[:, :8]).add_prefix("amount ")
    table.iloc[::10, :4] = np.nan
    return table.assign(channel=np.array(["app", "web", "shop"])[X[:, :3].argmax(axis=1)], member=X[:, 3] > 0)


def explain():
    for name, X, k, metric in inputs():
        title = f"{name}: {X.shape[0]:,} x {X.shape[1]:,}, k={k}"
        fit = measure(partial(gpuclust.KMeans(k, metric=metric, random_state=0).fit_predict, X))
        time_scores(title, X, fit.result)
        time_describe(title, X, fit, metric=metric)
        if name == "large":
            time_describe(f"{title}, by a mixed table", X, fit, original=mixed_table(X))
