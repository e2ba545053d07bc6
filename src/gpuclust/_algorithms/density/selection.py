"""Choosing clusters from HDBSCAN's hierarchy, and turning that choice into labels and membership strengths."""

from typing import NamedTuple

from gpuclust._algorithms.density.hierarchy import Hierarchy, at_most_one, stabilities
from gpuclust._ops import forests
from gpuclust._runtime.arrays import Array, namespace, row_numbers
from gpuclust._runtime.scatter import chain_ends, least_at, sums_at, written_at


class Selection(NamedTuple):
    """A flat clustering that was taken from a hierarchy."""

    labels: Array  # by row: its label, or -1 for noise
    strengths: Array  # by row: how firmly it is in its cluster, from 0 to 1
    reaches: Array  # by row: the highest level at which a row is in its cluster, or -1 for noise
    clusters: Array  # by label: its cluster in the hierarchy


def most_stable(tree: Hierarchy, allows_root: bool, most_size: float) -> Array:
    """Return whether each cluster is chosen by excess of mass: the disjoint clusters with the most stability in all.

    No cluster that weighs more than `most_size` is chosen, and the root only if that is allowed.
    """
    xp = namespace(tree.deaths)
    sizes = tree.sizes()
    own = stabilities(tree, sizes)
    is_allowed = (sizes <= most_size) & ((tree.parents >= 0) | bool(allows_root))
    is_best = forests.kernels_like(own).beats_descendants(tree.parents, xp.where(is_allowed & (own > 0), own, 0.0))
    return tree.without_nested(is_allowed & is_best)


def leaves(tree: Hierarchy, allows_root: bool) -> Array:
    """Return whether each cluster is a leaf. A root that never splits is one only if that is allowed."""
    return (sums_at(tree.parents[:-1], None, tree.n_clusters) == 0) & ((tree.parents >= 0) | bool(allows_root))


def born_above(tree: Hierarchy, is_chosen: Array, epsilon: float, allows_root: bool) -> Array:
    """Return a choice of clusters in which each one born under `epsilon` gives way to its first ancestor born above it.

    If the root isn't allowed, the climb stops at a child of the root.
    """
    xp = namespace(is_chosen)
    births = tree.births
    may_climb = (births <= epsilon) & ((tree.parents < tree.n_clusters - 1) | bool(allows_root))
    ends = chain_ends(xp.where(may_climb, tree.parents, row_numbers(births)))
    is_reached = written_at(xp.zeros_like(is_chosen), ends[is_chosen & (births < epsilon)], True)
    return tree.without_nested(is_chosen | is_reached)


def select_clusters(tree: Hierarchy, is_chosen: Array, epsilon: float) -> Selection:
    """Label the rows of the chosen clusters. Labels are numbered by their first rows of positive weight.

    `epsilon` is `cluster_selection_epsilon`. It matters here only if the root is chosen.
    """
    xp = namespace(is_chosen)
    births = tree.births
    reaches = xp.nextafter(births, xp.zeros_like(births))
    # The root has no birth, so it keeps the rows within epsilon, or else only those that stay to its end. No row is
    # in it at an infinite level.
    reaches[-1] = min(epsilon or float(tree.deaths[-1]), float(reaches[-1]))
    holders = xp.take(tree.holders(is_chosen), tree.row_clusters)
    row_reaches = xp.take(reaches, holders)
    is_noise = (holders < 0) | (tree.row_levels > row_reaches)

    clusters = _in_order_of_first_rows(holders, ~is_noise & (tree.weights > 0), tree.n_clusters)
    label_of = written_at(xp.full_like(tree.parents, -1), clusters, xp.astype(row_numbers(clusters), xp.int32))
    labels = xp.where(is_noise, -1, xp.take(label_of, holders))
    is_noise = labels < 0
    strengths = xp.where(is_noise, 0.0, at_most_one(xp.take(tree.deaths, holders), tree.row_levels))
    return Selection(labels, strengths, xp.where(is_noise, -1.0, row_reaches), clusters)


def _in_order_of_first_rows(holders: Array, is_counted: Array, n_clusters: int) -> Array:
    """Return the clusters that hold a counted row, in order of the first such row. `holders` has each row's cluster."""
    xp = namespace(holders)
    n_rows = holders.shape[0]
    rows = xp.astype(xp.nonzero(is_counted)[0], xp.int32)
    first_rows = least_at(xp.take(holders, rows), rows, n_clusters, n_rows)
    return xp.take(holders, xp.sort(first_rows[first_rows < n_rows], stable=False))
