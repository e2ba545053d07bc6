"""Building the tree that the neighbour searches walk. Launches kernels/tree.cu."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust._ops.cuda.constants import CURVE_FEATURES, THREADS, WARP
from gpuclust._ops.cuda.f16 import F16Rows, Packer
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch
from gpuclust._ops.portable.tree import order_by_levels
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import frame_of
from gpuclust._ops.shared.tree import Fold, Tree, tree_shape
from gpuclust._runtime.arrays import Array, namespace, placed_like

MOST_BLURRED = 1 / 64  # share of the rows that the curve may leave unsorted; past it, the levels are sorted one by one
SAMPLE_STEP = 8  # between the positions in a tree's sample; a sparser sample is quicker, but gives looser radii


class _Arrangement(NamedTuple):
    """Rows laid out in the order of a tree's leaves."""

    order: Array  # the row at each position
    position_of: Array  # each row's position, or None if only some rows are laid out
    panels: Array  # the rows' values in that order, as (panels, features, 16) flattened


class _Curve(NamedTuple):
    """The frame of a Hilbert curve."""

    origin: Array
    scale: float

    def keys_of(self, X: Array) -> Array:
        """Return each row's place along the curve."""
        n, d = X.shape
        keys = empty(n, np.int64)
        launch("tree.curve_keys", blocks_for(n), X, n, np.int32(d), *self, keys)
        return keys


def build_tree(points: Points, rounded: Array) -> Tree:
    """Sort the points into leaves, and find each node's bounding box. `rounded` holds them in the tree's dtype."""
    d = rounded.shape[1]
    _, leaf_rows, depth = tree_shape(rounded)
    curve, arranged = _arrange_along_curve(rounded) if d <= CURVE_FEATURES else (None, None)
    arranged = arranged or _arrange(rounded, order_by_levels(rounded))
    on_card = OnCard(rounded, arranged.order, curve)
    lows = on_card.fold(arranged.panels, Fold.LEAST, math.inf, (d,))
    highs = on_card.fold(arranged.panels, Fold.MOST, -math.inf, (d,))
    return Tree(points, arranged.order, arranged.position_of, lows, highs, leaf_rows, depth, arranged.panels, on_card)


def arrange_queries(tree: Tree, points: Points, rounded: Array) -> Tree:
    """Lay out queries so that neighbouring ones walk together: along the tree's curve, or else by their nearest leaves.

    Walks read no boxes of their queries, so the result has none.
    """
    n, d = rounded.shape
    homes = empty(n, np.int32)
    launch(
        "tree.find_homes", blocks_for(n), rounded, n, np.int32(d), tree.lows, tree.highs, np.int32(tree.depth), homes
    )
    rows = None
    if n > WARP:
        curve = tree.on_card.curve
        rows = namespace(homes).argsort(homes if curve is None else curve.keys_of(rounded), stable=True)
    arranged = _arrange(rounded, rows)
    on_card = OnCard(rounded, arranged.order, homes=homes)
    return tree._replace(points=points, lows=tree.lows[:0], highs=tree.highs[:0], on_card=on_card, **arranged._asdict())


def rows_as_queries(tree: Tree, positions: Array) -> Tree:
    """Lay out the tree's rows at these positions as queries, in that order."""
    rounded = tree.on_card.rounded
    xp = namespace(rounded)
    arranged = _arrange(rounded, xp.astype(xp.take(tree.order, positions), xp.int64))
    return tree._replace(on_card=OnCard(rounded, arranged.order), **arranged._asdict())


def _arrange_along_curve(X: Array) -> tuple[_Curve | None, _Arrangement | None]:
    """Return a Hilbert curve and the rows in their order along it, or None twice if its cells are too coarse."""
    n = X.shape[0]
    frame = frame_of(X)
    curve = _Curve(placed_like(frame.origin, X), frame.scale)
    keys = curve.keys_of(X)
    n_blurred = placed_like(np.zeros(1, np.int32), X)
    arranged = _arrange(X, namespace(X).argsort(keys, stable=True), keys, n_blurred)
    is_too_coarse = n > THREADS and int(n_blurred[0]) > MOST_BLURRED * n  # few rows aren't worth the wait
    return (None, None) if is_too_coarse else (curve, arranged)


def _arrange(X: Array, rows: Array, keys: Array = None, n_blurred: Array = None) -> _Arrangement:
    """Lay out these rows of X in this order, or all in their own order if `rows` is None.

    With the rows' `keys` along the curve, `n_blurred` counts those that share their key with a different, distant row.
    """
    d = X.shape[1]
    n = X.shape[0] if rows is None else rows.shape[0]
    n_positions = THREADS * blocks_for(n)
    arranged = _Arrangement(
        order=empty(n_positions, np.int32),
        position_of=empty(n, np.int32) if n == X.shape[0] else None,
        panels=empty(n_positions * d, X.dtype),
    )
    launch("tree.arrange_rows", n_positions // THREADS, X, n, np.int32(d), rows, keys, *arranged, n_blurred)
    return arranged


class OnCard:
    """What a tree has only on the CUDA path: its rows in f16, and a kernel that reduces values over its nodes."""

    def __init__(self, rounded: Array, order: Array, curve: _Curve | None = None, homes: Array = None) -> None:
        self.rounded = rounded
        self.order = order
        self.curve = curve  # along which the rows are sorted, if they are
        self.homes = homes  # for new queries, by row: a leaf near each in the tree that is searched

    @cached_property
    def f16(self) -> tuple[Packer, F16Rows]:
        """A packer for the frame of the rows, and the rows in f16 by position."""
        packer = Packer(frame_of(self.rounded), self.rounded)
        return packer, packer.pack_all(self.rounded, self.order)

    @cached_property
    def f16_sample(self) -> tuple[Array, Array]:
        """The f16 words of evenly spaced positions, and those rows' squared norms plus their share of the error."""
        _, rows = self.f16
        chosen = slice(0, self.rounded.shape[0], SAMPLE_STEP)
        return rows.words[chosen].copy(), rows.lows[chosen] + rows.slacks[chosen]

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
