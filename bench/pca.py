"""PCA on the CPU."""

from functools import partial

import sklearn.decomposition

import gpuclust
from bench.measure import lead, race, target, within
from bench.workloads import mixture


def pca():
    X = mixture(1_000_000, 128, 50)

    def shares(estimator):
        return estimator(32).fit(X).explained_variance_ratio_

    contenders = {"gpuclust": partial(shares, gpuclust.PCA), "scikit-learn": partial(shares, sklearn.decomposition.PCA)}
    target("time over scikit-learn's", 1 / lead(race("PCA 1,000,000 x 128", contenders, within(1e-4))), at_most=1.5)
