"""Which of the given labels to trust, and what they say about each cluster.

The arguments here hold labelled rows only. A *code* is a class's place among the sorted classes.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._index.tree import TreeIndex
from gpuclust._runtime.arrays import Array, HostArray, to_host

# The nearest labelled rows that must all disagree with a label to overrule it. Fewer catch more mistakes, and overrule
# more true labels.
JURY = 5


class Vote(NamedTuple):
    """What the labelled rows say about the clusters."""

    is_trusted: HostArray  # for each labelled row
    trusted_codes: HostArray  # of each trusted row
    cluster_codes: HostArray  # each cluster's heaviest class among its trusted members, or -1 if it has none
    unanimous_codes: HostArray  # each cluster's class, or -1 if it has no trusted member or they disagree


def vote(points: Array, codes: HostArray, weights: HostArray, clusters: HostArray, squared: HostArray, k: int) -> Vote:
    """Decide which labels to trust, and give a class to each of k clusters.

    `clusters` holds each labelled row's cluster, and `squared` its squared distance to that cluster's centre.
    """
    is_trusted = _trusted_labels(points, codes, weights)
    trusted_codes = codes[is_trusted]
    cluster_codes = _majorities(clusters[is_trusted], trusted_codes, weights[is_trusted], squared[is_trusted], k)
    dissents = is_trusted & (codes != cluster_codes[clusters])
    unanimous_codes = cluster_codes.copy()
    unanimous_codes[clusters[dissents]] = -1
    return Vote(is_trusted, trusted_codes, cluster_codes, unanimous_codes)


def _trusted_labels(points: Array, codes: HostArray, weights: HostArray) -> HostArray:
    """Return whether to trust each row's label.

    A label is distrusted if its nearest labelled rows, the jurors, all have one other class, weigh over twice as much,
    and lie around it. A class that would be left with no row keeps them all.
    """
    if len(codes) <= JURY:
        return np.ones(len(codes), bool)
    squared, nearest = map(to_host, TreeIndex(points).k_nearest(JURY + 1))
    is_self = nearest == np.arange(len(codes))[:, None]
    is_self[~is_self.any(axis=1), -1] = True  # a row with many copies need not be among its own nearest
    squared = squared[~is_self].reshape(-1, JURY)
    jurors = nearest[~is_self].reshape(-1, JURY)

    is_unanimous = (codes[jurors] == codes[jurors[:, :1]]).all(axis=1)
    is_opposed = is_unanimous & (codes[jurors[:, 0]] != codes)
    is_outweighed = weights[jurors].sum(axis=1) > 2 * weights
    # A row is among its jurors if the nearest is no farther from it than some juror is from its own last juror.
    is_among_them = squared[:, 0] <= squared[jurors, -1].max(axis=1)
    trusted = ~(is_opposed & is_outweighed & is_among_them)
    return trusted | ~np.isin(codes, codes[trusted])


def _majorities(clusters: HostArray, codes: HostArray, weights: HostArray, squared: HostArray, k: int) -> HostArray:
    """Return each cluster's heaviest class, or -1 if it has no row. A tie goes to the row nearest the centre."""
    pairs = clusters.astype(np.int64) * (codes.max() + 1) + codes  # one number for each cluster and class
    _, ballots = np.unique(pairs, return_inverse=True)
    support = np.bincount(ballots, weights)[ballots]  # the weight of each row's class in its cluster
    order = np.lexsort((squared, -support, clusters))
    voted, firsts = np.unique(clusters[order], return_index=True)
    winners = np.full(k, -1, np.int32)
    winners[voted] = codes[order[firsts]]
    return winners
