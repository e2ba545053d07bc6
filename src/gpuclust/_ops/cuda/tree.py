"""Building the tree that the neighbour searches walk. Launches kernels/tree.cu."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust._ops.cuda.constants import CURVE_FEATURES, THREADS
from gpuclust._ops.cuda.f16 import F16Rows, Packer
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch
from gpuclust._ops.portable.tree import order_by_levels
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import frame_of
from gpuclust._ops.shared.tree import Fold, Tree, tree_shape
from gpuclust._runtime.arrays import Array, namespace, placed_like

MOST_BLURRED = 1 / 64  # share of the rows that the curve may leave unsorted; past it, the levels are sorted one by one


class _Arrangement(NamedTuple):
    """Rows laid out in the order of a tree's leaves."""

    order: Array  # the row at each position
    position_of: Array  # each row's position
    panels: Array  # the rows' values in that order, as (panels, features, 16) flattened
    n_blurred: Array  # one int32: the rows that share their key with a different row far along the order


def build_tree(points: Points, rounded: Array) -> Tree:
    """Sort the points into leaves, and find each node's bounding box. `rounded` holds them in the tree's dtype."""
    d = rounded.shape[1]
    _, leaf_rows, depth = tree_shape(rounded)
    arranged = _arrange_along_curve(rounded) if d <= CURVE_FEATURES else None
    if arranged is None:
        arranged = _arrange(rounded, order_by_levels(rounded), keys=None)
    on_card = OnCard(rounded, arranged.order)
    lows = on_card.fold(arranged.panels, Fold.LEAST, math.inf, (d,))
    highs = on_card.fold(arranged.panels, Fold.MOST, -math.inf, (d,))
    return Tree(points, arranged.order, arranged.position_of, lows, highs, leaf_rows, depth, arranged.panels, on_card)


def _arrange_along_curve(X: Array) -> _Arrangement | None:
    """Return the rows in their order along a Hilbert curve, or None if its cells are too coarse to sort them."""
    n, d = X.shape
    frame = frame_of(X)
    keys = empty(n, np.int64)
    launch("tree.curve_keys", blocks_for(n), X, n, np.int32(d), placed_like(frame.origin, X), frame.scale, keys)
    arranged = _arrange(X, namespace(X).argsort(keys, stable=True), keys)
    is_too_coarse = n > THREADS and int(arranged.n_blurred[0]) > MOST_BLURRED * n  # few rows aren't worth the wait
    return None if is_too_coarse else arranged


def _arrange(X: Array, rows: Array, keys: Array) -> _Arrangement:
    """Lay X out in the order of `rows`. Blurred rows are counted only if their `keys` along the curve are given."""
    n, d = X.shape
    n_positions, _, _ = tree_shape(X)
    arranged = _Arrangement(
        order=empty(n_positions, np.int32),
        position_of=empty(n, np.int32),
        panels=empty(n_positions * d, X.dtype),
        n_blurred=placed_like(np.zeros(1, np.int32), X),
    )
    launch("tree.arrange_rows", n_positions // THREADS, X, n, np.int32(d), rows, keys, *arranged)
    return arranged


class OnCard:
    """What a tree has only on the CUDA path: its rows in f16, and a kernel that reduces values over its nodes."""

    def __init__(self, rounded: Array, order: Array) -> None:
        self.rounded = rounded
        self.order = order

    @cached_property
    def f16(self) -> tuple[Packer, F16Rows]:
        """A packer for the frame of the rows, and the rows in f16 by position."""
        packer = Packer(frame_of(self.rounded), self.rounded)
        return packer, packer.pack_all(self.rounded, self.order)

    def fold(self, values: Array, how: Fold, nothing: float, columns: tuple[int, ...] = ()) -> Array:
        """Return each node's sum, minimum or maximum of the values at its positions. An empty node gets `nothing`.

        `values` has one value for each position. With `columns=(d,)` it has d for each, laid out in panels.
        """
        n_positions, leaf_rows, depth = tree_shape(self.rounded)
        n_leaves = 1 << depth
        n_columns = math.prod(columns)
        nodes = empty((2 * n_leaves, *columns), values.dtype)
        kernel = "tree.fold_integers" if values.dtype == np.int32 else "tree.fold_reals"
        reduction = np.int32(n_columns), np.int32(how), float(nothing)

        count = leaf_rows * n_leaves  # of the places on the level that the next launch reads
        while count > 1:
            launch(kernel, blocks_for(count) * n_columns, nodes, values, n_positions, count, n_leaves, *reduction)
            values = None  # later launches read the nodes that this one wrote
            count //= THREADS
        return nodes
