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

PANEL_ROWS = 16  # rows that kernels compare at once
PADDED_ROWS = 256  # positions are padded to a multiple of this, a CUDA block, with copies of the last row
WIDE_FEATURES = 16  # from here on boxes prune less, so leaves are larger and fewer are tested

NONE = 2**31 - 1  # in place of a row or a label; greater than any real one
EVERYWHERE = 1e300  # a squared radius beyond any distance, yet short of an empty box's
NO_MEMBERS, MIXED = -1, -2
UNIT_ROUNDING = 2.0**-22  # more than rounding to float32 moves two coordinates of unit vectors


class Fold(IntEnum):
    SUM = 0
    LEAST = 1
    MOST = 2


class Tree(NamedTuple):
    """Points with divisors are sorted, boxed and put in panels as float32, and only close calls read them exactly."""

    points: Points
    order: Array  # the row at each position
    position_of: Array
    lows: Array  # (nodes, features); +inf in a node with no rows
    highs: Array
    leaf_rows: int
    depth: int
    panels: Array = None  # for kernels: the rows in order, as (panels, features, 16)
    on_card: Any = None  # the CUDA path's own additions
    norm: float | None = None  # 1 or infinity, if that norm's distances stand where squared Euclidean ones would

    @property
    def X(self) -> Array:
        return self.points.X

    @property
    def error(self) -> DifferenceError:
        """Of differences between the rows in panels."""
        return difference_error(self.lows, self.points.has_divisors)

    def node_sums(self, values: Array) -> Array:
        return self._fold(values, Fold.SUM, 0)

    def node_least(self, values: Array, empty: float = NONE) -> Array:
        return self._fold(values, Fold.LEAST, empty)

    def node_roots(self, roots: Array) -> Array:
        """The root that all of a node's members share, or NO_MEMBERS, or MIXED. Other rows have a root of -1."""
        xp, most = namespace(roots), self._fold(roots, Fold.MOST, NO_MEMBERS)
        return xp.where(self.node_least(xp.where(roots < 0, NONE, roots)) < most, MIXED, most)

    def _fold(self, values: Array, how: Fold, empty: float) -> Array:
        """A value for every node, from one for every position."""
        if self.on_card is not None:
            return self.on_card.fold(values, how, empty)
        xp = namespace(values)
        reduce, combine = ((xp.sum, xp.add), (xp.min, xp.minimum), (xp.max, xp.maximum))[how]
        return fold_up(reduce(xp.reshape(values, (-1, self.leaf_rows)), axis=1), self.depth, combine, empty)


@dataclass
class Balls:
    """A closed ball around each query, for one or more searches."""

    tree: Tree
    queries: Tree
    squared_radius: float
    found: Any = None  # what a path keeps from one search for the next


class Outside(NamedTuple):
    """A search for each component's shortest edge.

    An edge's length is its squared distance, or either end's floor if that is more. Arrays are by position or by node.
    Padding has the component -1. A search changes the last two.
    """

    floors: Array
    node_floors: Array  # the least
    components: Array
    node_components: Array  # as from `node_roots`
    lengths: Array  # no edge from this row to another component is shorter
    partners: Array  # a position that an edge of that length reaches, or -1. It may have joined this row's component


def tree_shape(X: Array) -> tuple[int, int, int]:
    """The number of positions, the rows in a leaf, and the depth."""
    n_positions = -(-X.shape[0] // PADDED_ROWS) * PADDED_ROWS
    leaf_rows = PANEL_ROWS if X.shape[1] < WIDE_FEATURES else 4 * PANEL_ROWS
    return n_positions, leaf_rows, (n_positions // leaf_rows - 1).bit_length()


def fold_up(leaves: Array, depth: int, combine: Callable[[Array, Array], Array], empty: float) -> Array:
    """A value for every node, from one for every leaf."""
    xp = namespace(leaves)
    nodes = xp.full((2 << depth, *leaves.shape[1:]), empty, dtype=leaves.dtype, device=device_of(leaves))
    nodes[1 << depth : (1 << depth) + leaves.shape[0], ...] = leaves
    for first in (1 << level for level in reversed(range(depth))):
        children = nodes[2 * first : 4 * first, ...]
        nodes[first : 2 * first, ...] = combine(children[::2, ...], children[1::2, ...])
    return nodes
