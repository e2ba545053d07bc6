"""The silhouette, choose_k and PCA on the CPU."""

from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.decomposition
import sklearn.metrics

import gpuclust
from bench.measure import lead, race, target
from bench.workloads import SILHOUETTE, mixture


def within(tolerance):
    def compare(_, theirs, ours):
        return np.abs(theirs - ours).max() < tolerance, f"within {np.abs(theirs - ours).max():.0e}"

    return compare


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


def choose_k():
    X = mixture(*SILHOUETTE)

    def ours():
        return gpuclust.choose_k(X, range(2, 21), sample_size=None, random_state=0).silhouette.max()

    def loop(ks=range(2, 21)):
        return max(
            sklearn.metrics.silhouette_score(X, sklearn.cluster.KMeans(k, random_state=0).fit_predict(X)) for k in ks
        )

    contenders = {"gpuclust": ours, "scikit-learn's loop": loop}
    runs = race("choose k from 2 to 20", contenders, within(0.03), warm_ups={"scikit-learn's loop": partial(loop, [2])})
    target("lead", lead(runs), at_least=30)


def pca():
    X = mixture(1_000_000, 128, 50)

    def shares(estimator):
        return estimator(32).fit(X).explained_variance_ratio_

    contenders = {"gpuclust": partial(shares, gpuclust.PCA), "scikit-learn": partial(shares, sklearn.decomposition.PCA)}
    target("time over scikit-learn's", 1 / lead(race("PCA 1,000,000 x 128", contenders, within(1e-4))), at_most=1.5)
