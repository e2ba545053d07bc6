"""Neighbour searches that walk a tree. Launches the kernels of kernels/walks.cuh.

Arrays are by node or by *position*, which is a row's place in its tree's order.
"""

import numpy as np

from gpuclust._ops.cuda.k_nearest import k_nearest as k_nearest
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch
from gpuclust._ops.cuda.tree import arrange_queries as arrange_queries
from gpuclust._ops.cuda.tree import build_tree as build_tree
from gpuclust._ops.cuda.tree import rows_as_queries
from gpuclust._ops.cuda.walker import Walker
from gpuclust._ops.shared.linking import link_in_phases
from gpuclust._ops.shared.tree import EVERYWHERE, NONE, Balls, Outside, Tree
from gpuclust._runtime.arrays import Array, namespace


def weigh_within(balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array:
    """Return the total weight of the rows in each query's ball. A total may stop growing once it reaches `enough`."""
    walker = Walker("neighbors", balls.tree, balls.queries)
    by_part = empty((walker.n_parts, balls.queries.order.shape[0]), np.float64)
    walker.walk("weigh_within", balls.squared_radius, weights, node_weights, enough, by_part)
    return by_part[0] if walker.n_parts == 1 else by_part.sum(axis=0)


def pairs_within(balls: Balls, starts: Array, n_pairs: int) -> Array:
    """Return `query << 32 | row` for each row in each query's ball. A query's pairs begin at its entry in `starts`."""
    pairs = empty(n_pairs, np.int64)
    n = balls.tree.X.shape[0]
    walker = Walker("neighbors", balls.tree, balls.queries)
    ends = starts.copy()  # the kernel advances these as it writes
    walker.walk("pairs_within", balls.squared_radius, n, starts, ends, pairs)
    return pairs


def link_within(balls: Balls, members: Array) -> Array:
    """Link the members that lie in each other's balls. Return the first row of each member's component, or else -1."""
    tree = balls.tree
    walker = Walker("neighbors", tree, tree)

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
    Walker("neighbors", balls.tree, balls.queries).walk(
        "least_label_within", balls.squared_radius, labels, node_labels, least
    )
    return least


def shortest_edges(tree: Tree, outside: Outside, n_components: int, skipped: int) -> Array:
    """Return the position at which each component's shortest edge to another starts, as in a round of Borůvka's method.

    The edge's length and other end are left in `outside`. The result for the `skipped` component means nothing.
    """
    xp = namespace(tree.X)
    n = tree.X.shape[0]
    # Each component's shortest length so far, as the bits of a float64, which an integer atomic can lower.
    bounds = xp.full(n_components, np.float64(EVERYWHERE).view(np.int64))
    starts = empty(n_components, np.int32)
    launch("neighbors.note_edges", blocks_for(n), tree.panels, n, *outside, bounds, None)  # of the known edges

    components = outside.components[:n]
    could_beat_bound = outside.lengths[:n] < xp.take(bounds.view(np.float64), components)
    (searching,) = xp.nonzero(could_beat_bound & (outside.partners[:n] < 0) & (components != skipped))
    if searching.shape[0]:
        _search_for_edges(tree, outside, searching, bounds)
    launch("neighbors.note_edges", blocks_for(n), tree.panels, n, *outside, bounds, starts)
    return starts


def _search_for_edges(tree: Tree, outside: Outside, searching: Array, bounds: Array) -> None:
    """Record the shortest edges of the rows at these positions. They are gathered first, so that no thread is idle."""
    n_searching = searching.shape[0]
    walker = Walker("neighbors", tree, rows_as_queries(tree, searching), result_bytes=12)
    shape = walker.n_parts, walker.n_positions
    found = empty(shape, np.float64), empty(shape, np.int32)
    walker.walk("shortest_edges", *outside, searching, n_searching, bounds, *found)
    sizes = n_searching, walker.n_positions, np.int32(walker.n_parts)
    launch("neighbors.keep_edges", blocks_for(n_searching), tree.panels, searching, *sizes, *found, *outside)


def shortest_links(squared: Array, rows: Array, floors: Array, own_floors: Array) -> tuple[Array, Array]:
    """Return the length of each query's shortest link and the row that it reaches, as `_ops/links.py` defines them."""
    n_queries, k = squared.shape
    found = empty(n_queries, np.float64), empty(n_queries, np.int32)
    own = own_floors[:1], own_floors.strides[0] // own_floors.itemsize  # a column of `squared` then needs no copy
    launch("links.shortest_links", blocks_for(n_queries), squared, rows, n_queries, np.int32(k), floors, *own, *found)
    return found
