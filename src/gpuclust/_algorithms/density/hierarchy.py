"""The condensed tree of Campello, Moulavi and Sander (2013), and the choice of clusters from it.

As the distance falls, equal edges are cut together. So nothing depends on which of them the spanning tree holds.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.density.spanning_tree import Edges
from gpuclust._ops import forests
from gpuclust._runtime.arrays import HostArray


class Hierarchy(NamedTuple):
    """Children come before their parent, and the root is last. Levels are distances."""

    parents: HostArray  # by cluster; -1 for the root
    deaths: HostArray  # the level below which it splits or has too little weight
    row_clusters: HostArray  # the last cluster that each row is in
    row_levels: HostArray  # the level below which it is in none
    weights: HostArray

    @property
    def births(self) -> HostArray:
        """The level below which each cluster is apart from its parent."""
        return np.append(self.deaths[self.parents[:-1]], np.inf)

    def own_sums(self, values: HostArray | float = 1.0) -> HostArray:
        """By cluster, the weighted sum over the rows that end in it."""
        return np.bincount(self.row_clusters, self.weights * values, len(self.parents))

    def with_descendants(self, values: HostArray) -> HostArray:
        totals = values.tolist()
        for child, parent in enumerate(self.parents[:-1].tolist()):
            totals[parent] += totals[child]
        return np.array(totals)

    def holders(self, is_chosen: HostArray) -> HostArray:
        """For each cluster, the highest chosen one that is it or holds it, or -1."""
        holders = [*np.where(is_chosen, np.arange(len(is_chosen)), -1).tolist(), -1]
        for child, parent in reversed(list(enumerate(self.parents.tolist()))):
            if holders[parent] >= 0:
                holders[child] = holders[parent]
        return np.array(holders[:-1])


def condensed(edges: Edges, cores: HostArray, weights: HostArray, least_size: float) -> Hierarchy:
    """`edges` and `cores` are in the units that levels will have. The rows must weigh `least_size` or more in all."""
    n, grain = len(weights), math.ulp(2 * weights.sum())
    weights = np.ceil(weights / grain) * grain  # so that no order of adding changes a sum
    heavy = np.flatnonzero(weights >= least_size).astype(np.int32)  # each is a cluster alone, down to its core distance
    if len(heavy):
        heavy = heavy[cores[heavy].argsort()]
        places = edges.lengths.searchsorted(cores[heavy])
        edges = Edges(
            *(np.insert(old, places, new) for old, new in zip(edges, (cores[heavy], heavy, heavy), strict=True))
        )
    numbers, most = np.arange(n, dtype=np.int32), 2 * min(n, int(weights.sum() / least_size) + 1)
    sets = (
        numbers,
        weights.copy(),
        np.full(n, -1, np.int32),
        numbers.copy(),
        numbers.copy(),
        np.empty((most, 2), np.int32),
    )
    rows, clusters = (np.full(n, -1, np.int32), np.empty(n)), (np.full(most, -1, np.int32), np.empty(most))
    count = forests.run(forests.condense, *edges, float(least_size), sets, rows, clusters)
    return _in_a_fixed_order(Hierarchy(clusters[0][:count], clusters[1][:count], *rows, weights))


def _in_a_fixed_order(tree: Hierarchy) -> Hierarchy:
    """Clusters that die together go by their first rows, so that no sum over them follows the edges' order."""
    firsts = np.full(len(tree.parents), len(tree.weights))
    firsts[tree.row_clusters[::-1]] = np.arange(len(tree.weights))[::-1]
    first_rows = firsts.tolist()
    for child, parent in enumerate(tree.parents[:-1].tolist()):
        first_rows[parent] = min(first_rows[parent], first_rows[child])
    order = np.lexsort((first_rows, tree.deaths))
    places = np.append(order.argsort(), -1).astype(np.int32)
    return tree._replace(
        parents=places[tree.parents[order]], deaths=tree.deaths[order], row_clusters=places[tree.row_clusters]
    )


def most_stable(tree: Hierarchy, allows_root: bool, most_size: float) -> HostArray:
    """Excess of mass: whether each cluster lasts better than the best choice among its descendants."""
    sizes, finite = tree.with_descendants(tree.own_sums()), tree.row_levels > 0
    with np.errstate(divide="ignore"):
        # The sum, over the weight that a cluster holds, of 1 / level where that leaves it, less 1 / level at its birth.
        passed_on = sizes - tree.own_sums()
        stabilities = tree.own_sums(1 / np.where(finite, tree.row_levels, np.inf)) - sizes / tree.births
        stabilities += np.where(tree.deaths > 0, passed_on / np.where(tree.deaths > 0, tree.deaths, 1), np.inf)
    below, is_chosen = [0.0] * (len(sizes) + 1), []
    for cluster, (parent, stability, size) in enumerate(
        zip(*(x.tolist() for x in (tree.parents, stabilities, sizes)), strict=True)
    ):
        is_chosen.append(stability >= below[cluster] and size <= most_size and (parent >= 0 or allows_root))
        below[parent] += stability if is_chosen[-1] else below[cluster]
    return tree.holders(np.array(is_chosen)) == np.arange(len(sizes))


def leaves(tree: Hierarchy, allows_root: bool) -> HostArray:
    """Return whether each cluster is a leaf. A root that never splits is one only if that is allowed."""
    is_leaf = np.ones(len(tree.parents), bool)
    is_leaf[-1] = allows_root
    is_leaf[tree.parents[:-1]] = False
    return is_leaf


def born_above(tree: Hierarchy, is_chosen: HostArray, epsilon: float, allows_root: bool) -> HostArray:
    """The same choice, with each cluster born under `epsilon` replaced by its first ancestor born above it."""
    births, root = tree.births, len(tree.parents) - 1
    is_chosen, is_climbing = is_chosen.copy(), (is_chosen & (births < epsilon)).tolist()
    for child, parent in enumerate(tree.parents[:-1].tolist()):
        if is_climbing[child] and (parent < root or allows_root):
            is_chosen[parent], is_climbing[parent] = True, not births[parent] > epsilon
    return tree.holders(is_chosen) == np.arange(root + 1)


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
    lowest = own_lowest.tolist()
    for child, parent in enumerate(tree.parents[:-1].tolist()):
        lowest[parent] = min(lowest[parent], lowest[child])
    factors = np.ones(len(lowest))
    if is_stacked.any():
        factors = np.minimum(
            2 * tree.with_descendants(tree.own_sums(~is_stacked)) / tree.with_descendants(tree.own_sums()), 1
        )
    shrunk = np.multiply(lowest, factors, out=np.zeros(len(lowest)), where=factors > 0)
    return np.where(tree.row_levels < np.inf, 1 - at_most_one(shrunk[tree.row_clusters], tree.row_levels), 1.0)


def at_most_one(numerators: HostArray, denominators: HostArray) -> HostArray:
    """Return the ratios, with 1 wherever the numerator is no less than the denominator."""
    return np.divide(numerators, denominators, out=np.ones(len(numerators)), where=numerators < denominators)
