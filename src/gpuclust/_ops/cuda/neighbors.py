"""Launchers for kernels/walks.cuh. The tree itself is built on the array API."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import THREADS, TILE_TARGETS
from gpuclust._ops.cuda.f16 import F16Rows, Packer, uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, wait_for
from gpuclust._ops.linking import link_in_phases
from gpuclust._ops.points import Points
from gpuclust._ops.portable import tree as portable
from gpuclust._ops.rounding import frame_of
from gpuclust._ops.tree import NONE, PANEL_ROWS, Balls, Tree
from gpuclust._runtime.arrays import Array, device_of, namespace
from gpuclust._runtime.threads import run_all, spans

LEAST_QUERIES_PER_LAUNCH = 1 << 17  # fills a large card
MOST_WORK_PER_LAUNCH = 1 << 42  # pairs times features if nothing is pruned; Ctrl-C is seen between launches


def build_tree(points: Points, rounded: Array) -> Tree:
    xp, tree = namespace(rounded), portable.build_tree(points, rounded)
    rows = xp.reshape(xp.take(rounded, tree.order, axis=0), (-1, PANEL_ROWS, rounded.shape[1]))
    panels = xp.reshape(xp.permute_dims(rows, (0, 2, 1)), (-1,))
    return tree._replace(panels=panels, f16=_F16Copy(rounded, tree.order))


class _F16Copy:
    def __init__(self, X: Array, order: Array) -> None:
        self.X, self.order = X, order

    @cached_property
    def packed(self) -> tuple[Packer, F16Rows]:
        packer = Packer(frame_of(self.X), self.X)
        return packer, packer.pack_all(self.X, self.order)


class _Walker:
    """Launches a thread for each position of the queries."""

    def __init__(self, tree: Tree, queries: Tree) -> None:
        n, d = tree.X.shape
        self.order = queries.order
        self.file = "neighbors"
        packed = (1.0, np.int32(0), *[None] * 6)
        if tree.leaf_rows == TILE_TARGETS and uses_tensor_cores(tree.X):
            with suppress(MemoryError):
                packer, rows = tree.f16.packed
                query_rows = rows if queries is tree else packer.pack_all(queries.f16.X, queries.order)
                self.file = "neighbors_f16"
                packed = (packer.scale, np.int32(words_per_row(d)), *rows, *query_rows)
        shape = map(np.int32, (d, tree.leaf_rows, tree.depth))
        exact = *tree.points, tree.order, *queries.points, queries.order
        self.shared = tree.panels, tree.lows, tree.highs, *shape, *tree.error, queries.panels, *exact, *packed
        self.size = THREADS * blocks_for(max(LEAST_QUERIES_PER_LAUNCH, MOST_WORK_PER_LAUNCH // (n * d)))

    def walk(self, kernel: str, *arguments: Any) -> None:
        def run(part: slice) -> None:
            if part.start:
                wait_for(self.order)
            launch(f"{self.file}.{kernel}", blocks_for(part.stop - part.start), *self.shared, part.start, *arguments)

        run_all(run, spans(self.order.shape[0], self.size), at_once=1)


def weigh_within(balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array:
    totals = empty(balls.queries.order.shape, np.float64)
    _Walker(balls.tree, balls.queries).walk("weigh_within", balls.squared_radius, weights, node_weights, enough, totals)
    return totals


def pairs_within(balls: Balls, starts: Array, n_pairs: int) -> Array:
    pairs, n = empty(n_pairs, np.int64), balls.tree.X.shape[0]
    _Walker(balls.tree, balls.queries).walk("pairs_within", balls.squared_radius, n, starts, pairs)
    return pairs


def link_within(balls: Balls, members: Array) -> Array:
    tree, squared_radius = balls.tree, balls.squared_radius
    walker = _Walker(tree, tree)

    def link(parents: Array, node_roots: Array, low: int, high: int) -> None:
        heights = np.int32(low), np.int32(high)
        walker.walk("link_within", squared_radius, parents, node_roots, *heights)

    def find_roots(parents: Array) -> Array:
        roots, n = namespace(parents).empty_like(parents), parents.shape[0]
        launch(f"{walker.file}.find_roots", blocks_for(n), tree.panels, parents, n, roots)
        return roots

    return link_in_phases(tree, squared_radius, members, link, find_roots)


def least_label_within(balls: Balls, labels: Array, node_labels: Array, wanted: Array) -> Array:
    xp = namespace(labels)
    least = xp.astype(wanted, xp.int32) * NONE  # nothing beats 0, so the other rows never search
    _Walker(balls.tree, balls.queries).walk("least_label_within", balls.squared_radius, labels, node_labels, least)
    return least


def k_nearest(tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> tuple[Array, Array]:
    homes, radii = portable.locate(tree, queries, k)
    xp, shape = namespace(radii), (radii.shape[0], k)
    distances, indices = (xp.empty(shape, dtype=dtype, device=device_of(radii)) for dtype in (xp.float64, xp.int32))
    rows = tree.X.shape[0], node_first_rows
    _Walker(tree, queries).walk("k_nearest", *rows, homes, radii, np.int32(k), distances, indices)
    return distances, indices
