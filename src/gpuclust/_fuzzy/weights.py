"""Entropy-regularised feature weights: a feature gains weight as the clusters explain more of its variance."""

import math

from gpuclust._fuzzy.loop import Reweigh
from gpuclust._fuzzy.update import dispersions
from gpuclust._ops.fuzzy import FuzzySums
from gpuclust._runtime.arrays import Array, namespace


def entropy_weights(variances: Array, total_weight: float, entropy: float) -> Reweigh:
    xp = namespace(variances)

    def reweigh(sums: FuzzySums) -> tuple[Array, float]:
        unexplained = dispersions(sums) / (total_weight * variances)
        least = xp.min(unexplained)
        shares = xp.exp((least - unexplained) / entropy)
        objective = float(least) - entropy * math.log(float(xp.sum(variances * shares) / xp.sum(variances)))
        return shares / xp.sum(shares), objective

    return reweigh
