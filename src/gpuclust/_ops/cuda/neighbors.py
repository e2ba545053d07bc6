"""Neighbour searches that walk a tree. Launches the kernels of kernels/walks.cuh.

Arrays are by node or by *position*, which is a row's place in its tree's order.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, THREADS
from gpuclust._ops.cuda.f16 import F16Rows, uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, wait_for
from gpuclust._ops.cuda.tree import build_tree as build_tree
from gpuclust._ops.portable.tree import locate
from gpuclust._ops.shared.linking import link_in_phases
from gpuclust._ops.shared.tree import EVERYWHERE, NONE, WIDE_FEATURES, Balls, Outside, Tree
from gpuclust._runtime.arrays import Array, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import run_all, spans

LEAST_VALUES_PER_LAUNCH = 1 << 23  # queries times features; fills a large card, and among few features walks are short
MOST_WORK_PER_LAUNCH = 1 << 42  # pairs times features if nothing is pruned; Ctrl-C is seen only between launches
LEAST_TENSOR_FEATURES = 48  # with fewer features, a warp that walks alone prunes more than tensor cores gain
LEAST_PART_HEIGHT = 2  # of a subtree that has its own blocks; lower ones fill the card better, and add results to merge


class _LeafFilter(NamedTuple):
    """What the tensor cores need to filter a leaf's rows: both sets of rows in f16, by position and in one frame."""

    scale: float  # of the frame
    words: int  # in each row
    targets: F16Rows
    queries: F16Rows


NO_LEAF_FILTER = _LeafFilter(1.0, 0, F16Rows(None, None, None), F16Rows(None, None, None))


class _Walker:
    """Launches walks of a tree, with one thread for each query and each part of the tree.

    Where the queries are too few to fill the card, the tree is cut into `n_parts` equal subtrees, the *parts*. A walk
    may keep a result of `result_bytes` for each query and part, which limits their number.
    """

    def __init__(self, tree: Tree, queries: Tree, result_bytes: int = 8) -> None:
        self.tree = tree
        self.query_order = queries.order
        n_queries = queries.order.shape[0]
        leaf_filter = _leaf_filter_for(tree, queries)
        self.file = "neighbors" if leaf_filter is NO_LEAF_FILTER else "neighbors_f16"
        exact_rows = *tree.points, tree.order, *queries.points, queries.order
        f16_rows = leaf_filter.scale, np.int32(leaf_filter.words), *leaf_filter.targets, *leaf_filter.queries
        self.row_arguments = *tree.error, queries.panels, n_queries, *exact_rows, *f16_rows
        self.queries_per_launch = _queries_per_launch(tree)
        self.n_parts = _count_parts(tree, n_queries, result_bytes)

    def walk(self, kernel: str, *arguments: Any, in_parts: bool = True) -> None:
        """Run a kernel for all queries, with `arguments` after its WALK_PARAMETERS.

        Unless `in_parts` is true, each thread walks the whole tree.
        """
        tree = self.tree
        n_parts = self.n_parts if in_parts else 1
        part_height = tree.depth - (n_parts.bit_length() - 1)
        shape = np.int32(tree.X.shape[1]), np.int32(tree.leaf_rows), np.int32(tree.depth), np.int32(part_height)
        walk_arguments = tree.panels, tree.lows, tree.highs, *shape, *self.row_arguments

        def walk_batch(batch: slice) -> None:
            if batch.start:
                wait_for(self.query_order)  # Ctrl-C can't stop launches that are already queued
            blocks = blocks_for(batch.stop - batch.start) * n_parts
            launch(f"{self.file}.{kernel}", blocks, *walk_arguments, batch.start, *arguments)

        run_all(walk_batch, spans(self.query_order.shape[0], self.queries_per_launch), at_once=1)


def _leaf_filter_for(tree: Tree, queries: Tree) -> _LeafFilter:
    """Return the f16 rows for a walk on tensor cores, or NO_LEAF_FILTER if those don't suit or memory is short."""
    d = tree.X.shape[1]
    if d >= LEAST_TENSOR_FEATURES and uses_tensor_cores(tree.X):
        with suppress(MemoryError):
            packer, rows = tree.on_card.f16
            query_rows = rows if queries is tree else packer.pack_all(queries.on_card.rounded, queries.order)
            return _LeafFilter(packer.scale, words_per_row(d), rows, query_rows)
    return NO_LEAF_FILTER


def _queries_per_launch(tree: Tree) -> int:
    """Return how many queries one launch takes: as many as the limit on work allows, but enough to fill a card."""
    n, d = tree.X.shape
    filling_card = LEAST_VALUES_PER_LAUNCH // min(d, 32)
    within_work_limit = MOST_WORK_PER_LAUNCH // (n * d)
    return THREADS * blocks_for(max(1, filling_card, within_work_limit))


def _count_parts(tree: Tree, n_queries: int, result_bytes: int) -> int:
    """Return how many subtrees to cut the tree into, so that few queries still fill the card. It is a power of two."""
    if tree.X.shape[1] < WIDE_FEATURES:
        return 1  # a walk among few features reads few rows, so it is not worth cutting
    most_threads = min(FULL_GRID * THREADS, tile_rows(tree.X, result_bytes))
    wanted_levels = (most_threads // n_queries).bit_length() - 1
    return 1 << max(0, min(wanted_levels, tree.depth - LEAST_PART_HEIGHT))


def weigh_within(balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array:
    """Return the total weight of the rows in each query's ball. A total may stop growing once it reaches `enough`."""
    walker = _Walker(balls.tree, balls.queries)
    by_part = empty((walker.n_parts, balls.queries.order.shape[0]), np.float64)
    walker.walk("weigh_within", balls.squared_radius, weights, node_weights, enough, by_part)
    return by_part[0] if walker.n_parts == 1 else by_part.sum(axis=0)


def pairs_within(balls: Balls, starts: Array, n_pairs: int) -> Array:
    """Return `query << 32 | row` for each row in each query's ball. A query's pairs begin at its entry in `starts`."""
    pairs = empty(n_pairs, np.int64)
    n = balls.tree.X.shape[0]
    walker = _Walker(balls.tree, balls.queries)
    ends = starts.copy()  # the kernel advances these as it writes
    walker.walk("pairs_within", balls.squared_radius, n, starts, ends, pairs)
    return pairs


def link_within(balls: Balls, members: Array) -> Array:
    """Link the members that lie in each other's balls. Return the first row of each member's component, or else -1."""
    tree = balls.tree
    walker = _Walker(tree, tree)

    def link(parents: Array, node_roots: Array, low: int, high: int) -> None:
        heights = np.int32(low), np.int32(high)
        is_last_phase = high == tree.depth
        walker.walk("link_within", balls.squared_radius, parents, node_roots, *heights, in_parts=is_last_phase)

    def find_roots(parents: Array) -> Array:
        n_positions = parents.shape[0]
        roots = namespace(parents).empty_like(parents)
        launch(f"{walker.file}.find_roots", blocks_for(n_positions), tree.panels, parents, n_positions, roots)
        return roots

    return link_in_phases(tree, balls.squared_radius, members, link, find_roots)


def least_label_within(balls: Balls, labels: Array, node_labels: Array, wanted: Array) -> Array:
    """Return the least label in the ball of each wanted query, or NONE if it has none. Other queries get 0."""
    xp = namespace(labels)
    least = xp.astype(wanted, xp.int32) * NONE  # nothing beats 0, so the other queries never search
    _Walker(balls.tree, balls.queries).walk("least_label_within", balls.squared_radius, labels, node_labels, least)
    return least


def k_nearest(tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> tuple[Array, Array]:
    """Return the squared distances and the row numbers of each query's k nearest rows, nearest first.

    Ties go to the lowest row. `node_first_rows` is the lowest row in each node.
    """
    walker = _Walker(tree, queries, result_bytes=64 * k)  # with room for the merge
    shape = walker.n_parts, queries.order.shape[0], k
    distances = empty(shape, np.float64)
    indices = empty(shape, np.int32)
    homes, radii = locate(tree, queries, k)
    walker.walk("k_nearest", tree.X.shape[0], node_first_rows, homes, radii, np.int32(k), distances, indices)
    if walker.n_parts == 1:
        return distances[0], indices[0]
    return _merge_parts(distances, indices)


def _merge_parts(distances: Array, indices: Array) -> tuple[Array, Array]:
    """Return each query's k nearest rows from its k nearest in each part. Both arrays are (parts, queries, k)."""
    _, n_queries, k = distances.shape
    distances = distances.transpose(1, 0, 2).reshape(n_queries, -1)
    indices = indices.transpose(1, 0, 2).reshape(n_queries, -1)
    indices, distances = _sort_along_rows(indices, distances)  # first, so that ties in distance end up in row order
    distances, indices = _sort_along_rows(distances, indices)
    return distances[:, :k], indices[:, :k]


def _sort_along_rows(keys: Array, values: Array) -> tuple[Array, Array]:
    """Return the keys with each row sorted stably, and the values in the same order."""
    xp = namespace(keys)
    order = xp.argsort(keys, axis=1, stable=True)
    return xp.take_along_axis(keys, order, axis=1), xp.take_along_axis(values, order, axis=1)


def shortest_edges(tree: Tree, outside: Outside, n_components: int, skipped: int) -> Array:
    """Return the position at which each component's shortest edge to another starts, as in a round of Borůvka's method.

    The edge's length and other end are left in `outside`. The result for the `skipped` component means nothing.
    """
    xp = namespace(tree.X)
    n = tree.X.shape[0]
    walker = _Walker(tree, tree)
    # Each component's shortest length so far, as the bits of a float64, which an integer atomic can lower.
    bounds = xp.full(n_components, np.float64(EVERYWHERE).view(np.int64))
    starts = empty(n_components, np.int32)
    note_edges = f"{walker.file}.note_edges"
    launch(note_edges, blocks_for(n), tree.panels, n, *outside, bounds, None)  # earlier rounds' edges give first bounds
    walker.walk("shortest_edges", *outside, np.int32(skipped), bounds, in_parts=False)
    launch(note_edges, blocks_for(n), tree.panels, n, *outside, bounds, starts)
    return starts
