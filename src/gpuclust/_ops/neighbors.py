"""The contract for neighbour searches on a k-d tree. `_index/tree.py` prepares their arguments."""

from typing import Protocol

from gpuclust._ops.distances import norm_distances, pair_distances
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import Balls, Outside, Tree
from gpuclust._runtime.arrays import Array


class Kernels(Protocol):
    """What each path's `neighbors` module must define.

    An array whose name starts with `node_` has an entry for each node of the tree. Unless a method says otherwise,
    every other array has one for each *position*: a row's place in its tree's order, padding included.

    Distances are the reference's squared Euclidean ones, or those of the tree's norm if it has one.
    """

    def build_tree(self, points: Points, rounded: Array) -> Tree:
        """Return a tree of the points. `rounded` holds the points as a matrix in the dtype of `points.X`."""

    def arrange_queries(self, tree: Tree, points: Points, rounded: Array) -> Tree:
        """Return the points, laid out to serve as queries of `tree`. `rounded` is as for `build_tree`."""

    def weigh_within(self, balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array:
        """Return the total weight of the rows in each query's ball, as float64.

        A count may stop once it reaches `enough`, so only totals under that are complete. `weights` is 0 for padding,
        and `node_weights` holds each node's total.
        """

    def link_within(self, balls: Balls, members: Array) -> Array:
        """Find the connected components of the members, where two are joined if they lie within the radius.

        `members` is a mask. Return the lowest row number in each member's component, and -1 at other positions. The
        queries must be the tree's own rows.
        """

    def least_label_within(self, balls: Balls, labels: Array, node_labels: Array, wanted: Array) -> Array:
        """Return the least label among the rows in each query's ball, or NONE if none has a label.

        Labels are int32, and NONE marks a row without one. `node_labels` holds each node's least. The result is
        meaningful only for the queries that the mask `wanted` selects.
        """

    def pairs_within(self, balls: Balls, starts: Array, n_pairs: int) -> Array:
        """Return every pair of a query and a row in its ball, as the int64 `query << 32 | row`, in any order.

        Both halves are row numbers, not positions. `starts` holds the number of pairs before each query's, which a path
        may use to place them, and `n_pairs` is the total.
        """

    def k_nearest(self, tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> tuple[Array, Array]:
        """Return the float64 distances and the int32 row numbers of each query's k nearest rows.

        Both have a row for each query, by its row number and not by position. They have k columns, nearest first, and
        ties go to the lowest row number. `node_first_rows` holds each node's lowest row number.
        """

    def shortest_edges(self, tree: Tree, outside: Outside, n_components: int, skipped: int) -> Array:
        """Find each component's shortest edge to another, which is one round of Borůvka's algorithm.

        Return, for each component, the position at which that edge starts. Its length and its other end are left at
        that position in `outside.lengths` and `outside.partners`. The component `skipped` is not searched, and its
        result is arbitrary.
        """


def tree_distances(queries: Tree, query_rows: Array, tree: Tree, rows: Array) -> Array:
    """Return the distance from query `query_rows[i]` to the tree's row `rows[i]`, for int64 row numbers.

    It is the distance that searches compare: the squared Euclidean one, or that of the tree's norm if it has one.
    """
    if tree.norm is None:
        return pair_distances(queries.points, query_rows, tree.points, rows)
    return norm_distances(queries.X, query_rows, tree.X, rows, tree.norm)
