"""Launchers for kernels/walks.cuh."""

from contextlib import suppress
from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, THREADS
from gpuclust._ops.cuda.f16 import uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, wait_for
from gpuclust._ops.cuda.tree import build_tree as build_tree
from gpuclust._ops.portable.tree import locate
from gpuclust._ops.shared.linking import link_in_phases
from gpuclust._ops.shared.tree import EVERYWHERE, NONE, WIDE_FEATURES, Balls, Outside, Tree
from gpuclust._runtime.arrays import Array, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import run_all, spans

LEAST_VALUES_PER_LAUNCH = 1 << 23  # of queries; fills a large card, and among few features walks are short
MOST_WORK_PER_LAUNCH = 1 << 42  # pairs times features if nothing is pruned; Ctrl-C is seen between launches
LEAST_TENSOR_FEATURES = 48  # with fewer, a warp that walks alone prunes more than tensor cores gain
LEAST_PART_HEIGHT = 2


class _Walker:
    """Launches a thread for each position of the queries, and for each part of the tree."""

    def __init__(self, tree: Tree, queries: Tree, result_bytes: int = 8) -> None:
        n, d = tree.X.shape
        self.tree, self.order = tree, queries.order
        self.file = "neighbors"
        packed = (1.0, np.int32(0), *[None] * 6)
        if d >= LEAST_TENSOR_FEATURES and uses_tensor_cores(tree.X):
            with suppress(MemoryError):
                packer, rows = tree.on_card.f16
                query_rows = rows if queries is tree else packer.pack_all(queries.on_card.rounded, queries.order)
                self.file = "neighbors_f16"
                packed = (packer.scale, np.int32(words_per_row(d)), *rows, *query_rows)
        n_queries = queries.order.shape[0]
        exact = *tree.points, tree.order, *queries.points, queries.order
        self.shared = *tree.error, queries.panels, n_queries, *exact, *packed
        self.size = THREADS * blocks_for(max(1, LEAST_VALUES_PER_LAUNCH // min(d, 32), MOST_WORK_PER_LAUNCH // (n * d)))
        # A walk among few features reads few rows, so only wide ones are worth cutting.
        wanted = min(FULL_GRID * THREADS, tile_rows(tree.X, result_bytes)) // n_queries if d >= WIDE_FEATURES else 1
        self.n_parts = 1 << max(0, min(wanted.bit_length() - 1, tree.depth - LEAST_PART_HEIGHT))

    def walk(self, kernel: str, *arguments: Any, in_parts: bool = True) -> None:
        tree, n_parts = self.tree, self.n_parts if in_parts else 1
        shape = map(np.int32, (tree.X.shape[1], tree.leaf_rows, tree.depth, tree.depth + 1 - n_parts.bit_length()))
        shared = tree.panels, tree.lows, tree.highs, *shape, *self.shared

        def run(some: slice) -> None:
            if some.start:
                wait_for(self.order)
            launch(
                f"{self.file}.{kernel}", blocks_for(some.stop - some.start) * n_parts, *shared, some.start, *arguments
            )

        run_all(run, spans(self.order.shape[0], self.size), at_once=1)


def weigh_within(balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array:
    walker = _Walker(balls.tree, balls.queries)
    totals = empty((walker.n_parts, balls.queries.order.shape[0]), np.float64)
    walker.walk("weigh_within", balls.squared_radius, weights, node_weights, enough, totals)
    return totals[0] if walker.n_parts == 1 else totals.sum(axis=0)


def pairs_within(balls: Balls, starts: Array, n_pairs: int) -> Array:
    pairs, n = empty(n_pairs, np.int64), balls.tree.X.shape[0]
    _Walker(balls.tree, balls.queries).walk("pairs_within", balls.squared_radius, n, starts, starts.copy(), pairs)
    return pairs


def link_within(balls: Balls, members: Array) -> Array:
    tree, squared_radius = balls.tree, balls.squared_radius
    walker = _Walker(tree, tree)

    def link(parents: Array, node_roots: Array, low: int, high: int) -> None:
        heights = np.int32(low), np.int32(high)
        walker.walk("link_within", squared_radius, parents, node_roots, *heights, in_parts=high == tree.depth)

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
    xp, walker = namespace(tree.X), _Walker(tree, queries, result_bytes=64 * k)
    shape = walker.n_parts, queries.order.shape[0], k
    distances, indices = empty(shape, np.float64), empty(shape, np.int32)
    rows = tree.X.shape[0], node_first_rows
    walker.walk("k_nearest", *rows, *locate(tree, queries, k), np.int32(k), distances, indices)
    if walker.n_parts == 1:
        return distances[0], indices[0]
    found = [x.transpose(1, 0, 2).reshape(shape[1], -1) for x in (distances, indices)]
    for key in (1, 0):
        order = xp.argsort(found[key], axis=1, stable=True)
        found = [xp.take_along_axis(x, order, axis=1) for x in found]
    return found[0][:, :k], found[1][:, :k]


def shortest_edges(tree: Tree, outside: Outside, n_components: int, skipped: int) -> Array:
    xp, walker, n = namespace(tree.X), _Walker(tree, tree), tree.X.shape[0]
    bounds, starts = xp.full(n_components, np.float64(EVERYWHERE).view(np.int64)), empty(n_components, np.int32)
    launch(f"{walker.file}.note_edges", blocks_for(n), tree.panels, n, *outside, bounds, None)
    walker.walk("shortest_edges", *outside, np.int32(skipped), bounds, in_parts=False)
    launch(f"{walker.file}.note_edges", blocks_for(n), tree.panels, n, *outside, bounds, starts)
    return starts
