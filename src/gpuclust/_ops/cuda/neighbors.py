"""Launchers for kernels/walks.cuh. The tree itself is built on the array API."""

from contextlib import suppress
from typing import Any

import numpy as np

from gpuclust._arrays import Array, device_of, namespace
from gpuclust._ops import portable
from gpuclust._ops.cuda.halves import Packer, uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import THREADS, blocks_for, launch, wait_for
from gpuclust._ops.linking import link_in_phases
from gpuclust._ops.rounding import difference_error, frame_of
from gpuclust._ops.threads import run_all, spans
from gpuclust._ops.tree import NONE, PANEL_ROWS, Tree

TILE_TARGETS = 64  # as in tensor_tile.cuh
LEAST_QUERIES_PER_LAUNCH = 1 << 17  # fills a large card
MOST_WORK_PER_LAUNCH = 1 << 42  # pairs times features if nothing is pruned; Ctrl-C is seen between launches


def build_tree(X: Array, sort: bool) -> Tree:
    xp, tree = namespace(X), portable.build_tree(X, sort)
    rows = xp.reshape(xp.take(X, tree.order, axis=0), (-1, PANEL_ROWS, X.shape[1]))
    return tree._replace(panels=xp.reshape(xp.permute_dims(rows, (0, 2, 1)), (-1,)))


class _Walker:
    """Launches a thread for each position of the queries."""

    def __init__(self, tree: Tree, queries: Tree) -> None:
        n, d = tree.X.shape
        self.file, halves, self.order = "neighbors", (1.0, np.int32(0), *[None] * 6), queries.order
        if tree.leaf_rows == TILE_TARGETS and uses_tensor_cores(tree.X):
            with suppress(MemoryError):
                packer = Packer(frame_of(tree.X), tree.X)
                rows = packer.pack_all(tree.X, tree.order)
                query_rows = rows if queries is tree else packer.pack_all(queries.X, queries.order)
                self.file, halves = "neighbors_halves", (packer.scale, np.int32(words_per_row(d)), *rows, *query_rows)
        shape = map(np.int32, (d, tree.leaf_rows, tree.depth))
        self.shared = tree.panels, tree.lows, tree.highs, *shape, *difference_error(tree.X), queries.panels, *halves
        self.size = THREADS * blocks_for(max(LEAST_QUERIES_PER_LAUNCH, MOST_WORK_PER_LAUNCH // (n * d)))

    def walk(self, kernel: str, *arguments: Any) -> None:
        def run(part: slice) -> None:
            if part.start:
                wait_for(self.order)
            launch(f"{self.file}.{kernel}", blocks_for(part.stop - part.start), *self.shared, part.start, *arguments)

        run_all(run, spans(self.order.shape[0], self.size), at_once=1)


def weigh_neighbors(tree: Tree, squared_radius: float, weights: Array, node_weights: Array, need: float) -> Array:
    totals = namespace(weights).empty_like(weights)
    _Walker(tree, tree).walk("weigh_neighbors", squared_radius, weights, node_weights, need, totals)
    return totals


def link_components(tree: Tree, squared_radius: float, members: Array) -> Array:
    walker = _Walker(tree, tree)

    def link(parents: Array, node_roots: Array, low: int, high: int) -> None:
        heights = np.int32(low), np.int32(high)
        walker.walk("link_neighbors", squared_radius, tree.order, parents, node_roots, *heights)

    def find_roots(parents: Array) -> Array:
        roots, n = namespace(parents).empty_like(parents), parents.shape[0]
        launch(f"{walker.file}.find_roots", blocks_for(n), tree.panels, parents, n, roots)
        return roots

    return link_in_phases(tree, squared_radius, members, link, find_roots)


def least_labels(
    tree: Tree, squared_radius: float, labels: Array, node_labels: Array, queries: Tree, wanted: Array
) -> Array:
    xp = namespace(labels)
    least = xp.astype(wanted, xp.int32) * NONE  # nothing beats 0, so the other rows never search
    _Walker(tree, queries).walk("lower_labels", squared_radius, labels, node_labels, least)
    return least


def find_nearest(
    tree: Tree, node_first_rows: Array, queries: Tree, homes: Array, radii: Array, k: int
) -> tuple[Array, Array]:
    xp, shape = namespace(radii), (radii.shape[0], k)
    distances, indices = (xp.empty(shape, dtype=dtype, device=device_of(radii)) for dtype in (xp.float64, xp.int32))
    rows = tree.X.shape[0], tree.order, node_first_rows
    _Walker(tree, queries).walk("find_nearest", *rows, homes, radii, np.int32(k), distances, indices)
    return distances, indices
