"""A k-d tree with no pointers: rows in a spatial order, and a bounding box for each aligned run of them.

A row's *position* is its place in that order. Nodes are numbered as in a heap: the root is 1, the
children of i are 2i and 2i + 1, and leaf j is `2**depth + j`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import DifferenceError, difference_error
from gpuclust._runtime.arrays import Array, device_of, namespace
from gpuclust._runtime.tiles import take

PANEL_ROWS = 16  # rows that kernels compare at once
PADDED_ROWS = 256  # positions are padded to a multiple of this, a CUDA block, with copies of the last row
WIDE_FEATURES = 16  # from here on boxes prune less, so leaves are larger and fewer are tested

NONE = 2**31 - 1  # in place of a row or a label; greater than any real one
EVERYWHERE = 1e300  # a squared radius beyond any distance, yet short of an empty box's
NO_MEMBERS = -1  # in place of a node's root, if none of its rows is in a component
MIXED = -2  # in place of a node's root, if its rows are in several components
UNIT_ROUNDING = 2.0**-22  # widens boxes of unit vectors; rounding two coordinates to float32 moves them by less


class Fold(IntEnum):
    """How the values at a node's positions are combined into one: their sum, their minimum or their maximum."""

    SUM = 0
    LEAST = 1
    MOST = 2


class Tree(NamedTuple):
    """A k-d tree of some points.

    Points with divisors are sorted, boxed and put in panels as float32, and only close calls read them exactly.
    """

    points: Points
    order: Array  # the row at each position
    position_of: Array  # the position of each row
    lows: Array  # (nodes, features): each box's lower corner; +inf in a node with no rows
    highs: Array  # each box's upper corner; -inf in a node with no rows
    leaf_rows: int  # the number of positions in a leaf
    depth: int  # the number of levels under the root
    panels: Array = None  # for kernels: the rows in order, as (panels, features, 16)
    on_card: Any = None  # the CUDA path's own additions
    norm: float | None = None  # 1 or infinity, if that norm's distances stand where squared Euclidean ones would

    @property
    def X(self) -> Array:
        return self.points.X

    @property
    def error(self) -> DifferenceError:
        """The error bound for squared distances that are summed from differences between the rows in `panels`."""
        return difference_error(self.lows, self.points.has_divisors)

    def by_position(self, values: Array, padding: float) -> Array:
        """Return per-row values in the tree's order, with `padding` at the positions that hold no row."""
        arranged = take(values, self.order)
        arranged[self.X.shape[0] :, ...] = padding
        return arranged

    def node_sums(self, values: Array) -> Array:
        """Return each node's sum of `values`, which has an entry for each position."""
        return self._fold(values, Fold.SUM, 0)

    def node_least(self, values: Array, empty: float = NONE) -> Array:
        """Return each node's least of `values`, which has an entry for each position. An empty node gets `empty`."""
        return self._fold(values, Fold.LEAST, empty)

    def node_roots(self, roots: Array) -> Array:
        """Return, for each node, the root that all its members share, or else NO_MEMBERS or MIXED.

        `roots` names the component at each position, and is -1 for a row that is not a member of any.
        """
        xp = namespace(roots)
        most = self._fold(roots, Fold.MOST, NO_MEMBERS)
        least = self.node_least(xp.where(roots < 0, NONE, roots))
        return xp.where(least < most, MIXED, most)

    def _fold(self, values: Array, how: Fold, empty: float) -> Array:
        """Combine the values at each node's positions. A node with no positions gets `empty`."""
        if self.on_card is not None:
            return self.on_card.fold(values, how, empty)
        xp = namespace(values)
        reduce, combine = {
            Fold.SUM: (xp.sum, xp.add),
            Fold.LEAST: (xp.min, xp.minimum),
            Fold.MOST: (xp.max, xp.maximum),
        }[how]
        leaves = reduce(xp.reshape(values, (-1, self.leaf_rows)), axis=1)
        return fold_up(leaves, self.depth, combine, empty)


@dataclass
class Balls:
    """A closed ball of one radius around each query, shared by one or more searches of a tree."""

    tree: Tree  # of the rows that are searched
    queries: Tree  # of the balls' centres; it may be `tree` itself
    squared_radius: float
    found: Any = None  # what a path keeps from one search for the next


class Outside(NamedTuple):
    """The state of a search for each component's shortest edge to a row outside it.

    An edge's length is its squared distance, or either end's floor if that is more. The `node_` arrays have an entry
    for each node, and the others for each position. A search updates `lengths` and `partners`, which the next one
    reuses.
    """

    floors: Array  # no edge at this row is shorter; in HDBSCAN, it comes from the core distance
    node_floors: Array  # the least floor in each node
    components: Array  # the component of each row; -1 for padding
    node_components: Array  # the component that all of a node's rows share, or NO_MEMBERS, or MIXED
    lengths: Array  # no edge from this row to another component is shorter
    partners: Array  # a position that an edge of that length reaches, or -1. It may have joined this row's component


def tree_shape(X: Array) -> tuple[int, int, int]:
    """Return the number of positions, the number of rows in a leaf, and the depth, for a tree of X."""
    n_positions = -(-X.shape[0] // PADDED_ROWS) * PADDED_ROWS
    leaf_rows = PANEL_ROWS if X.shape[1] < WIDE_FEATURES else 4 * PANEL_ROWS
    depth = (n_positions // leaf_rows - 1).bit_length()
    return n_positions, leaf_rows, depth


def fold_up(leaves: Array, depth: int, combine: Callable[[Array, Array], Array], empty: float) -> Array:
    """Return a value for every node, given one for each leaf that has rows, by combining each node's two children.

    The other leaves get `empty`.
    """
    xp = namespace(leaves)
    nodes = xp.full((2 << depth, *leaves.shape[1:]), empty, dtype=leaves.dtype, device=device_of(leaves))
    nodes[1 << depth : (1 << depth) + leaves.shape[0], ...] = leaves
    for level in reversed(range(depth)):
        first = 1 << level
        children = nodes[2 * first : 4 * first, ...]
        nodes[first : 2 * first, ...] = combine(children[::2, ...], children[1::2, ...])
    return nodes
