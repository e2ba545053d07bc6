"""The kernels behind searches on a tree. `_index/tree.py` prepares their arguments."""

from typing import Protocol

from gpuclust._ops.distances import norm_distances, pair_distances
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import Balls, Outside, Tree
from gpuclust._runtime.arrays import Array


class Kernels(Protocol):
    """Every array is by position or by node, and NONE stands for no label."""

    def build_tree(self, points: Points, rounded: Array) -> Tree: ...
    def weigh_within(self, balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array: ...
    def link_within(self, balls: Balls, members: Array) -> Array: ...
    def least_label_within(self, balls: Balls, labels: Array, node_labels: Array, wanted: Array) -> Array: ...

    def pairs_within(self, balls: Balls, starts: Array, n_pairs: int) -> Array:
        """Each query's row << 32 | a row in its ball, in any order. Its pairs would fit from its start on."""

    def k_nearest(self, tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> tuple[Array, Array]: ...

    def shortest_edges(self, tree: Tree, outside: Outside, n_components: int, skipped: int) -> Array:
        """For each component, the position at which its shortest edge starts. The skipped one's is any position."""


def tree_distances(queries: Tree, query_rows: Array, tree: Tree, rows: Array) -> Array:
    """Return what the tree's searches compare, for pairs of int64 row numbers: squared distances, or its norm's."""
    if tree.norm is None:
        return pair_distances(queries.points, query_rows, tree.points, rows)
    return norm_distances(queries.X, query_rows, tree.X, rows, tree.norm)
