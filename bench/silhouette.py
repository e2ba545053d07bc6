"""The silhouette on the CPU."""

from functools import partial

import sklearn.metrics

import gpuclust
from bench.measure import lead, race, target, within
from bench.workloads import SILHOUETTE, mixture


def silhouette():
    X = mixture(*SILHOUETTE)
    labels = gpuclust.KMeans(SILHOUETTE[2], random_state=0).fit_predict(X)
    functions = {"gpuclust": gpuclust.silhouette_samples, "scikit-learn": sklearn.metrics.silhouette_samples}
    runs = race(
        f"silhouette {len(X):,} x {X.shape[1]}",
        {name: partial(f, X, labels) for name, f in functions.items()},
        within(1e-4),
    )
    target("lead", lead(runs), at_least=10)
    target("MB", runs["gpuclust"].megabytes, at_most=100)
