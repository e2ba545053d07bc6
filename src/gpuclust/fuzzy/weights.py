"""Entropy-regularised feature weights: a feature gains weight as the clusters explain more of its variance."""

import math

from gpuclust import _ops
from gpuclust._arrays import Array, namespace
from gpuclust.fuzzy.loop import Reweigh


def entropy_weights(variances: Array, total_weight: float, entropy: float) -> Reweigh:
    xp = namespace(variances)

    def reweigh(sums: _ops.FuzzySums) -> tuple[Array, float]:
        unexplained = sums.dispersions() / (total_weight * variances)
        least = xp.min(unexplained)
        shares = xp.exp((least - unexplained) / entropy)
        objective = float(least) - entropy * math.log(float(xp.sum(variances * shares) / xp.sum(variances)))
        return shares / xp.sum(shares), objective

    return reweigh
