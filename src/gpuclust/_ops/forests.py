"""The contract for work on the edges of a graph: joining components, condensing a spanning tree, and passes over that.

The portable path does it in parallel array steps, which also serve a card. The CPU path has serial union-find loops,
which are several times quicker there.
"""

from typing import NamedTuple, Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._runtime.arrays import Array

ARRAY_WORK = 128  # what the array steps cost for each item, as a number of rows compared


class Edges(NamedTuple):
    """Edges between rows: the ith joins the rows `firsts[i]` and `seconds[i]`, which are int32."""

    lengths: Array
    firsts: Array
    seconds: Array


class Joined(NamedTuple):
    """The sets that are left when each item has been joined to its partner."""

    numbers: Array  # of each item's set, as int32, counted from 0 in any order
    n_sets: int
    is_needed: Array  # whether each item's link is one of a forest that spans the sets; the others would close cycles


class Dendrogram(NamedTuple):
    """A binary tree of merges. Its nodes are the rows, followed by the edges in the order in which they are added."""

    parents: Array  # int32; the root is its own parent
    sizes: Array  # the weight of the rows under each node


class CondensedTree(NamedTuple):
    """HDBSCAN's condensed tree. Its clusters have int32 numbers, in any order that puts children before parents."""

    parents: Array  # by cluster; -1 for the root
    levels: Array  # by cluster: the level at which it forms, as the level rises
    row_clusters: Array  # by row: the first cluster that it enters
    row_levels: Array  # by row: the level at which it does


class Kernels(Protocol):
    """What each path's `forests` module must define."""

    def join_partners(self, partners: Array) -> Joined:
        """Join each item to the item `partners[i]`, which is int32, and may be the item itself."""

    def lowest_connected(self, n_items: int, firsts: Array, seconds: Array) -> Array:
        """Return the lowest item in each item's connected component, as int32, given the int32 ends of the links."""

    def dendrogram(self, firsts: Array, seconds: Array, weights: Array) -> Dendrogram:
        """Return the tree of merges that adding a spanning tree's int32 edges in this order makes.

        There is at least one edge. Sums of the rows' float64 weights must be exact.
        """

    def condense(self, edges: Edges, cores: Array, weights: Array, least_size: float) -> CondensedTree:
        """Return the condensed tree of a minimum spanning tree, whose edges come shortest first.

        As the *level* rises, the edges of that length are added together. A set of connected rows is a cluster once it
        weighs `least_size`, and a row that weighs so much alone is one from its core distance on. Where several
        clusters meet, a new one forms as their parent. Sums of the weights must be exact, and reach `least_size` in
        all.
        """

    # In the tree that the rest take, children come before their parents, and the root is last, with a parent of -1.

    def subtree_sums(self, parents: Array, values: Array) -> Array:
        """Return each node's float64 value plus those of all its descendants. The sums must be exact."""

    def subtree_least(self, parents: Array, values: Array, most: float) -> Array:
        """Return the least of each node's value and those of all its descendants. No value exceeds `most`."""

    def highest_marked(self, parents: Array, is_marked: Array) -> Array:
        """Return the highest marked node among each node and its ancestors, or -1 if there is none."""

    def beats_descendants(self, parents: Array, values: Array) -> Array:
        """Return whether each node's value is at least the total of any descendants of which none is under another.

        No value is negative. Every path decides a close call as the portable path's rounding does.
        """


def kernels_like(items: Array) -> Kernels:
    """Return the kernels for work on as many items as this vector has, on its device."""
    return kernels_for("forests", items[:, None], ARRAY_WORK)
