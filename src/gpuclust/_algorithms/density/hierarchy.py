"""The condensed tree of Campello, Moulavi and Sander (2013), and the choice of clusters from it.

A *level* is a mutual reachability distance. As the level falls, edges of the spanning tree are cut: a cluster is *born*
where its parent splits, loses rows, and *dies* where it splits in turn or has too little weight left. Equal edges are
cut together, so nothing depends on which of them the spanning tree holds.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.density.spanning_tree import Edges
from gpuclust._ops import forests
from gpuclust._runtime.arrays import HostArray


class Hierarchy(NamedTuple):
    """HDBSCAN's condensed tree of clusters. Children come before their parent, and the root is last."""

    parents: HostArray  # by cluster; -1 for the root
    deaths: HostArray  # by cluster: the level below which it splits or has too little weight
    row_clusters: HostArray  # by row: the last cluster that it is in as the level falls
    row_levels: HostArray  # by row: the level below which it is in no cluster
    weights: HostArray  # by row

    @property
    def births(self) -> HostArray:
        """The level below which each cluster is apart from its parent, and infinity for the root."""
        return np.append(self.deaths[self.parents[:-1]], np.inf)

    def own_sums(self, values: HostArray | float = 1.0) -> HostArray:
        """Return each cluster's weighted sum of `values`, one for each row, over the rows whose last cluster it is."""
        return np.bincount(self.row_clusters, self.weights * values, len(self.parents))

    def with_descendants(self, values: HostArray) -> HostArray:
        """Return each cluster's value plus the values of all its descendants."""
        totals = values.tolist()
        for child, parent in enumerate(self.parents[:-1].tolist()):
            totals[parent] += totals[child]
        return np.array(totals)

    def holders(self, is_chosen: HostArray) -> HostArray:
        """Return for each cluster the highest chosen one among itself and its ancestors, or -1 if there is none."""
        holders = np.where(is_chosen, np.arange(len(is_chosen)), -1).tolist()
        holders.append(-1)  # for the root's parent, at index -1
        for child, parent in reversed(list(enumerate(self.parents.tolist()))):
            if holders[parent] >= 0:
                holders[child] = holders[parent]
        return np.array(holders[:-1])


def condensed(edges: Edges, cores: HostArray, weights: HostArray, least_size: float) -> Hierarchy:
    """Return the condensed tree of a minimum spanning tree, in which a cluster weighs `least_size` or more.

    `edges` come shortest first. Their lengths and the rows' core distances, `cores`, are in the units that levels will
    have. The rows must weigh `least_size` or more in all.
    """
    n = len(weights)
    grain = math.ulp(2 * weights.sum())
    weights = np.ceil(weights / grain) * grain  # so that no order of adding changes a sum
    edges = _with_self_loops(edges, cores, np.flatnonzero(weights >= least_size).astype(np.int32))
    most_leaves = min(n, int(weights.sum() / least_size) + 1)
    most_clusters = 2 * most_leaves
    sets = forests.Sets(
        parents=np.arange(n, dtype=np.int32),
        sizes=weights.copy(),
        cluster_of=np.full(n, -1, np.int32),
        next_waiting=np.arange(n, dtype=np.int32),
        last_waiting=np.arange(n, dtype=np.int32),
        met=np.empty((most_clusters, 2), np.int32),
    )
    rows = forests.RowEntries(clusters=np.full(n, -1, np.int32), levels=np.empty(n))
    clusters = forests.Clusters(parents=np.full(most_clusters, -1, np.int32), levels=np.empty(most_clusters))
    count = forests.run(forests.condense, *edges, float(least_size), sets, rows, clusters)
    tree = Hierarchy(clusters.parents[:count], clusters.levels[:count], rows.clusters, rows.levels, weights)
    return _in_a_fixed_order(tree)


def _with_self_loops(edges: Edges, cores: HostArray, heavy_rows: HostArray) -> Edges:
    """Return the edges, still in order, with one more from each heavy row to itself, as long as its core distance.

    A heavy row weighs enough to be a cluster alone, and this edge makes it one down to that level.
    """
    if not len(heavy_rows):
        return edges
    rows = heavy_rows[cores[heavy_rows].argsort()]
    places = edges.lengths.searchsorted(cores[rows])
    return Edges(
        np.insert(edges.lengths, places, cores[rows]),
        np.insert(edges.firsts, places, rows),
        np.insert(edges.seconds, places, rows),
    )


def _in_a_fixed_order(tree: Hierarchy) -> Hierarchy:
    """Return the tree with its clusters numbered by their deaths, and then by the lowest row that each holds.

    Otherwise the order of equal edges would decide the order of the clusters, and so the rounding of sums over them.
    """
    n = len(tree.weights)
    own_first_rows = np.full(len(tree.parents), n)
    own_first_rows[tree.row_clusters[::-1]] = np.arange(n)[::-1]  # the last write wins, and it is the lowest row's
    order = np.lexsort((_least_with_descendants(tree, own_first_rows), tree.deaths))
    new_numbers = np.append(order.argsort(), -1).astype(np.int32)  # the root's parent, -1, stays -1
    return tree._replace(
        parents=new_numbers[tree.parents[order]], deaths=tree.deaths[order], row_clusters=new_numbers[tree.row_clusters]
    )


def _least_with_descendants(tree: Hierarchy, values: HostArray) -> HostArray:
    """Return the least of each cluster's value and the values of all its descendants."""
    least = values.tolist()
    for child, parent in enumerate(tree.parents[:-1].tolist()):
        least[parent] = min(least[parent], least[child])
    return np.array(least)


def most_stable(tree: Hierarchy, allows_root: bool, most_size: float) -> HostArray:
    """Return whether each cluster is chosen by excess of mass: the disjoint clusters with the most stability in all.

    No cluster that weighs more than `most_size` is chosen, and the root only if that is allowed.
    """
    sizes = tree.with_descendants(tree.own_sums())
    stabilities = _stabilities(tree, sizes)
    best_below = [0.0] * (len(sizes) + 1)  # the stability of the best choice of descendants; the last is a spare for -1
    is_chosen = []
    clusters = zip(tree.parents.tolist(), stabilities.tolist(), sizes.tolist(), strict=True)
    for cluster, (parent, stability, size) in enumerate(clusters):
        is_best = stability >= best_below[cluster] and size <= most_size and (parent >= 0 or allows_root)
        is_chosen.append(is_best)
        best_below[parent] += stability if is_best else best_below[cluster]
    return _without_nested(tree, np.array(is_chosen))


def _stabilities(tree: Hierarchy, sizes: HostArray) -> HostArray:
    """Return each cluster's stability, given its weight at birth. A cluster that lasts to level 0 has infinity.

    That is the weighted sum, over its rows, of 1 / level where the row leaves it, less 1 / level at its birth.
    """
    with np.errstate(divide="ignore"):
        from_own_rows = tree.own_sums(1 / np.where(tree.row_levels > 0, tree.row_levels, np.inf))
        passed_on = sizes - tree.own_sums()  # the weight that leaves at the cluster's death, for its children
        from_passed_on = np.where(tree.deaths > 0, passed_on / np.where(tree.deaths > 0, tree.deaths, 1), np.inf)
        return (from_own_rows - sizes / tree.births) + from_passed_on


def _without_nested(tree: Hierarchy, is_chosen: HostArray) -> HostArray:
    """Return whether each cluster is chosen and has no chosen ancestor."""
    return tree.holders(is_chosen) == np.arange(len(tree.parents))


def leaves(tree: Hierarchy, allows_root: bool) -> HostArray:
    """Return whether each cluster is a leaf. A root that never splits is one only if that is allowed."""
    is_leaf = np.ones(len(tree.parents), bool)
    is_leaf[-1] = allows_root
    is_leaf[tree.parents[:-1]] = False
    return is_leaf


def born_above(tree: Hierarchy, is_chosen: HostArray, epsilon: float, allows_root: bool) -> HostArray:
    """Return a choice of clusters in which each one born under `epsilon` gives way to its first ancestor born above it.

    If the root isn't allowed, the climb stops at a child of the root.
    """
    births = tree.births
    root = len(tree.parents) - 1
    is_climbing = (is_chosen & (births < epsilon)).tolist()
    is_chosen = is_chosen.copy()
    for child, parent in enumerate(tree.parents[:-1].tolist()):
        if is_climbing[child] and (parent < root or allows_root):
            is_chosen[parent] = True
            is_climbing[parent] = not births[parent] > epsilon
    return _without_nested(tree, is_chosen)


def outlier_scores(tree: Hierarchy) -> HostArray:
    """Return each row's GLOSH score (Campello et al., 2015): 1 less the ratio of its cluster's lowest level to its own.

    A stack of `min_samples` equal rows has a level of 0, which would give every other row a score of 1. So a stack
    counts at the level at which its cluster was born. Where stacks hold most of a cluster's weight, the lowest level
    also shrinks with the share that is left to the other rows.
    """
    is_stacked = tree.row_levels == 0
    levels = np.where(is_stacked, tree.births[tree.row_clusters], tree.row_levels)
    own_lowest = np.full(len(tree.parents), np.inf)
    np.minimum.at(own_lowest, tree.row_clusters, np.where(tree.weights > 0, levels, np.inf))
    lowest = _least_with_descendants(tree, own_lowest)
    factors = np.ones(len(lowest))
    if is_stacked.any():
        unstacked_sizes = tree.with_descendants(tree.own_sums(~is_stacked))
        sizes = tree.with_descendants(tree.own_sums())
        factors = np.minimum(2 * unstacked_sizes / sizes, 1)
    shrunk = np.multiply(lowest, factors, out=np.zeros(len(lowest)), where=factors > 0)
    return np.where(tree.row_levels < np.inf, 1 - at_most_one(shrunk[tree.row_clusters], tree.row_levels), 1.0)


def at_most_one(numerators: HostArray, denominators: HostArray) -> HostArray:
    """Return the ratios, with 1 wherever the numerator is no less than the denominator."""
    return np.divide(numerators, denominators, out=np.ones(len(numerators)), where=numerators < denominators)
