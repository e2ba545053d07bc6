"""choose_k on the CPU."""

from functools import partial

import sklearn.cluster
import sklearn.metrics

import gpuclust
from bench.measure import lead, race, target, within
from bench.workloads import SILHOUETTE, mixture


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
