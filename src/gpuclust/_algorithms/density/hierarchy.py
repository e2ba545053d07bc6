"""The condensed tree of Campello, Moulavi and Sander (2013), and what it says of its clusters and rows.

A *level* is a mutual reachability distance. As the level falls, edges of the spanning tree are cut: a cluster is *born*
where its parent splits, loses rows, and *dies* where it splits in turn or has too little weight left. Equal edges are
cut together, so nothing depends on which of them the spanning tree holds.

The tree stays on the rows' device. It can have a cluster for every few rows, so even the passes over the
clusters are primitives.
"""

import math
from typing import NamedTuple

from gpuclust._ops import forests
from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.forests import Edges
from gpuclust._ops.shared.exact import Totals
from gpuclust._ops.sums import order_free_sums
from gpuclust._runtime.arrays import Array, as_float64, namespace, row_numbers
from gpuclust._runtime.scatter import inverse_of, least_at, sums_at

MOST_DENSITY = 1e280  # of a row's weight over its level; exact sums of larger terms would overflow


class Hierarchy(NamedTuple):
    """HDBSCAN's condensed tree of clusters. Children come before their parent, and the root is last."""

    parents: Array  # by cluster; -1 for the root
    deaths: Array  # by cluster: the level below which it splits or has too little weight
    row_clusters: Array  # by row: the last cluster that it is in as the level falls
    row_levels: Array  # by row: the level below which it is in no cluster
    weights: Array  # by row, rounded so that their sums are exact

    @property
    def n_clusters(self) -> int:
        return int(self.parents.shape[0])

    @property
    def births(self) -> Array:
        """The level below which each cluster is apart from its parent, and infinity for the root."""
        xp = namespace(self.deaths)
        return xp.where(self.parents < 0, xp.inf, xp.take(self.deaths, self.parents))

    def own_sizes(self) -> Array:
        """Return the weight of the rows whose last cluster each one is."""
        return self.own_sums(self.weights)

    def sizes(self) -> Array:
        """Return each cluster's weight at its birth."""
        return self.sums(self.weights)

    def own_sums(self, values: Array) -> Array:
        """Return each cluster's sum of `values` over the rows whose last cluster it is. The sums must be exact."""
        return sums_at(self.row_clusters, values, self.n_clusters)

    def sums(self, values: Array) -> Array:
        """Return each cluster's sum of `values` over all the rows that it holds at birth. The sums must be exact."""
        return self.with_descendants(self.own_sums(values))

    def with_descendants(self, values: Array) -> Array:
        """Return each cluster's float64 value plus the values of all its descendants. The sums must be exact."""
        return forests.kernels_like(values).subtree_sums(self.parents, values)

    def least(self, values: Array, most: float) -> Array:
        """Return each cluster's least of `values`, over all the rows that it holds at birth. None exceeds `most`."""
        own = least_at(self.row_clusters, values, self.n_clusters, most)
        return forests.kernels_like(own).subtree_least(self.parents, own, most)

    def holders(self, is_chosen: Array) -> Array:
        """Return for each cluster the highest chosen one among itself and its ancestors, or -1 if there is none."""
        return forests.kernels_like(is_chosen).highest_marked(self.parents, is_chosen)

    def without_nested(self, is_chosen: Array) -> Array:
        """Return whether each cluster is chosen and has no chosen ancestor."""
        return self.holders(is_chosen) == row_numbers(self.parents)


def condensed(edges: Edges, cores: Array, weights: Array, least_size: float) -> Hierarchy:
    """Return the condensed tree of a minimum spanning tree, in which a cluster weighs `least_size` or more.

    `edges` come shortest first. Their lengths and the rows' core distances, `cores`, are in the units that levels will
    have. The rows must weigh `least_size` or more in all.
    """
    total = Totals.of_columns(weights[:, None], magnitudes_of(weights)).overall()
    grain = math.ulp(2 * total)
    weights = namespace(weights).ceil(weights / grain) * grain  # so that no order of adding changes a sum
    tree = forests.kernels_like(weights).condense(edges, cores, weights, float(least_size))
    return _in_a_fixed_order(Hierarchy(*tree, weights))


def _in_a_fixed_order(tree: Hierarchy) -> Hierarchy:
    """Return the tree with its clusters numbered by their deaths, and then by the lowest row that each holds.

    Otherwise the path and the order of equal edges would decide their order, and so the rounding of sums over them.
    """
    xp = namespace(tree.deaths)
    rows = xp.astype(row_numbers(tree.weights), xp.int32)
    by_first_row = xp.argsort(tree.least(rows, rows.shape[0]), stable=False)
    order = xp.take(by_first_row, xp.argsort(xp.take(tree.deaths, by_first_row), stable=True))
    new_numbers = inverse_of(xp.astype(order, xp.int32))
    parents = xp.take(tree.parents, order)
    return tree._replace(
        parents=xp.where(parents < 0, -1, xp.take(new_numbers, parents)),
        deaths=xp.take(tree.deaths, order),
        row_clusters=xp.take(new_numbers, tree.row_clusters),
    )


def stabilities(tree: Hierarchy, sizes: Array) -> Array:
    """Return each cluster's stability, given its weight at birth. A cluster that lasts to level 0 has infinity.

    That is the weighted sum, over its rows, of 1 / level where the row leaves it, less 1 / level at its birth.
    """
    xp = namespace(sizes)
    row_levels = xp.where(tree.row_levels > 0, tree.row_levels, xp.inf)
    from_own_rows = order_free_sums(_over_levels(tree.weights, row_levels), tree.own_sums)
    passed_on = sizes - tree.own_sizes()  # the weight that leaves at the cluster's death, for its children
    finite = (from_own_rows - _over_levels(sizes, tree.births)) + _over_levels(passed_on, tree.deaths)
    return xp.where(tree.deaths > 0, finite, xp.inf)


def _over_levels(weights: Array, levels: Array) -> Array:
    """Return weights / levels, with tiny levels raised so that sums of the results stay finite."""
    xp = namespace(levels)
    return weights / xp.maximum(levels, weights * (1 / MOST_DENSITY) + math.ulp(0))


def outlier_scores(tree: Hierarchy) -> Array:
    """Return each row's GLOSH score (Campello et al., 2015): 1 less the ratio of its cluster's lowest level to its own.

    A stack of `min_samples` equal rows has a level of 0, which would give every other row a score of 1. So a stack
    counts at the level at which its cluster was born. Where stacks hold most of a cluster's weight, the lowest level
    also shrinks with the share that is left to the other rows.
    """
    xp = namespace(tree.row_levels)
    is_stacked = tree.row_levels == 0
    has_stacks = bool(xp.any(is_stacked))
    levels = tree.row_levels
    if has_stacks:
        levels = xp.where(is_stacked, xp.take(tree.births, tree.row_clusters), levels)
    lowest = tree.least(xp.where(tree.weights > 0, levels, xp.inf), xp.inf)
    if has_stacks:
        factors = at_most_one(2 * tree.sums(tree.weights * as_float64(~is_stacked)), tree.sizes())
        lowest = xp.where(factors > 0, lowest, 0.0) * factors
    scores = 1 - at_most_one(xp.take(lowest, tree.row_clusters), tree.row_levels)
    return xp.where(tree.row_levels < xp.inf, scores, 1.0)


def at_most_one(numerators: Array, denominators: Array) -> Array:
    """Return the ratios, with 1 wherever the numerator is no less than the denominator."""
    xp = namespace(numerators)
    is_less = numerators < denominators
    return xp.where(is_less, numerators / xp.where(is_less, denominators, 1.0), 1.0)
