"""Launchers for kernels/tree.cu."""

import math
from functools import cached_property

import numpy as np

from gpuclust._ops.cuda.constants import CURVE_FEATURES, THREADS
from gpuclust._ops.cuda.f16 import F16Rows, Packer
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch
from gpuclust._ops.portable.tree import order_by_levels
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import frame_of
from gpuclust._ops.shared.tree import Fold, Tree, tree_shape
from gpuclust._runtime.arrays import Array, namespace, placed_like

MOST_BLURRED = 1 / 64  # of the rows; if the curve leaves more unsorted, the levels are sorted one by one


def build_tree(points: Points, rounded: Array) -> Tree:
    X, (n, d), (_, leaf_rows, depth) = rounded, rounded.shape, tree_shape(rounded)
    arranged = None
    if d <= CURVE_FEATURES:
        frame, keys = frame_of(X), empty(n, np.int64)
        launch("tree.curve_keys", blocks_for(n), X, n, np.int32(d), placed_like(frame.origin, X), frame.scale, keys)
        arranged = _arrange(X, namespace(X).argsort(keys, stable=True), keys)
    if arranged is None or (n > THREADS and int(arranged[3][0]) > MOST_BLURRED * n):
        arranged = _arrange(X, order_by_levels(X), None)
    order, position_of, panels, _ = arranged
    on_card = OnCard(X, order)
    lows, highs = (
        on_card.fold(panels, how, end, (d,)) for how, end in ((Fold.LEAST, math.inf), (Fold.MOST, -math.inf))
    )
    return Tree(points, order, position_of, lows, highs, leaf_rows, depth, panels, on_card)


def _arrange(X: Array, rows: Array, keys: Array) -> tuple[Array, Array, Array, Array]:
    (n, d), n_positions = X.shape, tree_shape(X)[0]
    arrays = empty(n_positions, np.int32), empty(n, np.int32), empty(n_positions * d, X.dtype)
    n_blurred = placed_like(np.zeros(1, np.int32), X)
    launch("tree.arrange_rows", n_positions // THREADS, X, n, np.int32(d), rows, keys, *arrays, n_blurred)
    return *arrays, n_blurred


class OnCard:
    """What a tree has only on this path."""

    def __init__(self, rounded: Array, order: Array) -> None:
        self.rounded, self.order = rounded, order

    @cached_property
    def f16(self) -> tuple[Packer, F16Rows]:
        packer = Packer(frame_of(self.rounded), self.rounded)
        return packer, packer.pack_all(self.rounded, self.order)

    def fold(self, values: Array, how: Fold, nothing: float, columns: tuple[int, ...] = ()) -> Array:
        n_positions, leaf_rows, depth = tree_shape(self.rounded)
        nodes, count, width = empty((2 << depth, *columns), values.dtype), leaf_rows << depth, math.prod(columns)
        kernel = "tree.fold_integers" if values.dtype == np.int32 else "tree.fold_reals"
        while count > 1:
            level = values, n_positions, count, 1 << depth, np.int32(width), np.int32(how), float(nothing)
            launch(kernel, blocks_for(count) * width, nodes, *level)
            values, count = None, count // THREADS
        return nodes
