"""Which of the given labels to trust, and what they say about each cluster. The arrays hold labelled rows only."""

import numpy as np

from gpuclust._index.tree import TreeIndex
from gpuclust._runtime.arrays import Array, HostArray, to_host

JURY = 5  # nearest labelled rows that must all disagree with a label to overrule it


def trusted_labels(points: Array, codes: HostArray, weights: HostArray) -> HostArray:
    """False for a row that lies among rows of one other class, unless its class would then have no row."""
    if len(codes) <= JURY:
        return np.ones(len(codes), bool)
    squared, nearest = map(to_host, TreeIndex(points).k_nearest(JURY + 1))
    is_self = nearest == np.arange(len(codes))[:, None]
    is_self[~is_self.any(axis=1), -1] = True  # a row with many copies need not be among its own nearest
    squared, jurors = squared[~is_self].reshape(-1, JURY), nearest[~is_self].reshape(-1, JURY)
    is_opposed = (codes[jurors] == codes[jurors[:, :1]]).all(axis=1) & (codes[jurors[:, 0]] != codes)
    is_outweighed = weights[jurors].sum(axis=1) > 2 * weights
    is_among_them = squared[:, 0] <= squared[jurors, -1].max(axis=1)
    trusted = ~(is_opposed & is_outweighed & is_among_them)
    return trusted | ~np.isin(codes, codes[trusted])


def majorities(clusters: HostArray, codes: HostArray, weights: HostArray, squared: HostArray, k: int) -> HostArray:
    """Each cluster's heaviest class, or -1. A tie goes to the class of the row nearest the centre."""
    ballots = np.unique(clusters.astype(np.int64) * (codes.max() + 1) + codes, return_inverse=True)[1]
    order = np.lexsort((squared, -np.bincount(ballots, weights)[ballots], clusters))
    voted, firsts = np.unique(clusters[order], return_index=True)
    winners = np.full(k, -1, np.int32)
    winners[voted] = codes[order[firsts]]
    return winners
