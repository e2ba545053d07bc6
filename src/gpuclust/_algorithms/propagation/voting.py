"""Which of the given labels to trust, and what they say about each cluster.

The arguments here hold labelled rows only. A *code* is a class's place among the sorted classes.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

from gpuclust._index.protocol import without_self
from gpuclust._index.tree import TreeIndex
from gpuclust._runtime.arrays import Array, as_float64, namespace, take_rows
from gpuclust._runtime.scatter import sums_at
from gpuclust._runtime.sorting import first_by_label, sort_by_label, sum_by_label

# The nearest labelled rows that must all disagree with a label to overrule it. Fewer catch more mistakes, and overrule
# more true labels.
JURY = 5


class Vote(NamedTuple):
    """What the labelled rows say about the clusters."""

    is_trusted: Array  # for each labelled row
    trusted_codes: Array  # of each trusted row
    cluster_codes: Array  # each cluster's heaviest class among its trusted members, or -1 if it has none
    unanimous_codes: Array  # each cluster's class, or -1 if it has no trusted member or they disagree


def vote(points: Array, codes: Array, weights: Array, clusters: Array, squared: Array, k: int) -> Vote:
    """Decide which labels to trust, and give a class to each of k clusters.

    `clusters` holds each labelled row's cluster, and `squared` its squared distance to that cluster's centre.
    """
    is_trusted = _trusted_labels(points, codes, weights)
    trusted_codes = codes[is_trusted]
    cluster_codes = _majorities(clusters[is_trusted], trusted_codes, weights[is_trusted], squared[is_trusted], k)
    xp = namespace(codes)
    dissents = is_trusted & (codes != xp.take(cluster_codes, clusters))
    unanimous_codes = xp.where(sums_at(clusters, as_float64(dissents), k) > 0, -1, cluster_codes)
    return Vote(is_trusted, trusted_codes, cluster_codes, unanimous_codes)


def _trusted_labels(points: Array, codes: Array, weights: Array) -> Array:
    """Return whether to trust each row's label.

    A label is distrusted if its nearest labelled rows, the jurors, all have one other class, weigh over twice as much,
    and lie around it. A class that would be left with no row keeps them all.
    """
    xp = namespace(codes)
    if codes.shape[0] <= JURY:
        return xp.ones_like(codes, dtype=xp.bool)
    squared, jurors = without_self(*TreeIndex(points).k_nearest(JURY + 1))

    def of_jurors(values: Array) -> Array:
        return take_rows(values, jurors)

    verdicts = of_jurors(codes)
    is_opposed = xp.all(verdicts == verdicts[:, :1], axis=1) & (verdicts[:, 0] != codes)
    jury_weights = reduce(add, xp.unstack(of_jurors(weights), axis=1))  # added in the same order on every device
    # A row is among its jurors if the nearest is no farther from it than some juror is from its own last juror.
    is_among_them = squared[:, 0] <= xp.max(of_jurors(squared[:, -1]), axis=1)
    trusted = ~(is_opposed & (jury_weights > 2 * weights) & is_among_them)
    n_trusted_by_class = sums_at(codes, as_float64(trusted), int(xp.max(codes)) + 1)
    return trusted | (xp.take(n_trusted_by_class, codes) == 0)


def _majorities(clusters: Array, codes: Array, weights: Array, squared: Array, k: int) -> Array:
    """Return each cluster's heaviest class, or -1 if it has no row. A tie goes to the row nearest the centre."""
    xp = namespace(codes)
    pairs = (xp.astype(clusters, xp.int64) << 32) + codes  # one number for each cluster and class
    distinct, ballots = xp.unique_inverse(pairs)
    support = xp.take(sum_by_label(weights, ballots, distinct.shape[0]), ballots)  # of each row's class in its cluster
    by_distance = xp.argsort(squared, stable=True)
    by_support = xp.take(by_distance, xp.argsort(-xp.take(support, by_distance), stable=True))
    order, starts = sort_by_label(clusters, k, within=by_support)
    return xp.where(starts[:-1] < starts[1:], xp.take(codes, first_by_label(order, starts)), -1)
