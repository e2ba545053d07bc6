"""Entropy-regularised feature weights: a feature gains weight as the clusters explain more of its variance."""

import math

import numpy as np

from gpuclust._algorithms.fuzzy.loop import Reweigh
from gpuclust._algorithms.fuzzy.update import dispersions
from gpuclust._ops.fuzzy import FuzzySums
from gpuclust._runtime.arrays import HostArray


def entropy_weights(variances: HostArray, total_weight: float, entropy: float) -> Reweigh:
    def reweigh(sums: FuzzySums) -> tuple[HostArray, float]:
        unexplained = dispersions(sums) / (total_weight * variances)
        least = np.min(unexplained)
        shares = np.exp((least - unexplained) / entropy)
        objective = float(least) - entropy * math.log(float(np.sum(variances * shares) / np.sum(variances)))
        return shares / np.sum(shares), objective

    return reweigh
