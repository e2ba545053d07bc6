"""Launchers for kernels/neighbors.cu. The tree itself is built on the array API."""

from typing import Any

import numpy as np

from gpuclust._arrays import Array, device_of, namespace
from gpuclust._ops import portable
from gpuclust._ops.cuda.runtime import THREADS, blocks_for, launch, wait_for
from gpuclust._ops.linking import link_in_phases
from gpuclust._ops.rounding import difference_error
from gpuclust._ops.threads import run_all, spans
from gpuclust._ops.tree import NONE, PANEL_ROWS, Tree

LEAST_QUERIES_PER_LAUNCH = 1 << 17  # fills a large card
MOST_WORK_PER_LAUNCH = 1 << 42  # pairs times features if nothing is pruned; Ctrl-C is seen between launches


def build_tree(X: Array, sort: bool) -> Tree:
    xp, tree = namespace(X), portable.build_tree(X, sort)
    rows = xp.reshape(xp.take(X, tree.order, axis=0), (-1, PANEL_ROWS, X.shape[1]))
    return tree._replace(panels=xp.reshape(xp.permute_dims(rows, (0, 2, 1)), (-1,)))


def _walk(kernel: str, tree: Tree, queries: Tree, *arguments: Any) -> None:
    """Launch a thread for each position of the queries."""
    n, d = tree.X.shape
    shape = map(np.int32, (d, tree.leaf_rows, tree.depth))
    shared = tree.panels, tree.lows, tree.highs, *shape, *difference_error(tree.X), queries.panels
    size = THREADS * blocks_for(max(LEAST_QUERIES_PER_LAUNCH, MOST_WORK_PER_LAUNCH // (n * d)))

    def run(part: slice) -> None:
        if part.start:
            wait_for(tree.order)
        launch(f"neighbors.{kernel}", blocks_for(part.stop - part.start), *shared, part.start, part.stop, *arguments)

    run_all(run, spans(queries.order.shape[0], size), at_once=1)


def weigh_neighbors(tree: Tree, squared_radius: float, weights: Array, node_weights: Array, need: float) -> Array:
    totals = namespace(weights).empty_like(weights)
    _walk("weigh_neighbors", tree, tree, squared_radius, weights, node_weights, need, totals)
    return totals


def link_components(tree: Tree, squared_radius: float, members: Array) -> Array:
    def link(parents: Array, node_roots: Array, low: int, high: int) -> None:
        heights = np.int32(low), np.int32(high)
        _walk("link_neighbors", tree, tree, squared_radius, tree.order, parents, node_roots, *heights)

    def find_roots(parents: Array) -> Array:
        roots, n = namespace(parents).empty_like(parents), parents.shape[0]
        launch("neighbors.find_roots", blocks_for(n), tree.panels, parents, n, roots)
        return roots

    return link_in_phases(tree, squared_radius, members, link, find_roots)


def least_labels(
    tree: Tree, squared_radius: float, labels: Array, node_labels: Array, queries: Tree, wanted: Array
) -> Array:
    xp = namespace(labels)
    least = xp.astype(wanted, xp.int32) * NONE  # nothing beats 0, so the other rows never search
    _walk("lower_labels", tree, queries, squared_radius, labels, node_labels, least)
    return least


def find_nearest(
    tree: Tree, node_first_rows: Array, queries: Tree, homes: Array, radii: Array, k: int
) -> tuple[Array, Array]:
    xp, shape = namespace(radii), (radii.shape[0], k)
    distances, indices = (xp.empty(shape, dtype=dtype, device=device_of(radii)) for dtype in (xp.float64, xp.int32))
    rows = tree.X.shape[0], tree.order, node_first_rows
    _walk("find_nearest", tree, queries, *rows, homes, radii, np.int32(k), distances, indices)
    return distances, indices
