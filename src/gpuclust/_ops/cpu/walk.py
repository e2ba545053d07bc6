"""Walking the tree with a packet: a panel of sixteen queries, one in each lane.

A walk needs no stack. It counts leaves `at` 0, 1, 2, ... and visits leaf `at ^ home`, so it starts at
home and works outward. It stands on the node `height` levels above that leaf, and goes down or skips past.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline
from gpuclust._ops.cpu.simd import LANE_NUMBERS, LANES, doubles, load, lowest_bit, maximum, narrow_like, select, widen
from gpuclust._ops.cpu.tile import PANEL_TILE_ROWS, panel_tile, reference_distance, reference_distances
from gpuclust._ops.shared.rounding import DifferenceError
from gpuclust._ops.shared.tree import WIDE_FEATURES, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all, spans

PACKETS_PER_TASK = 256
SHORT_LIST = 32
LEAST_PACKETS = 32  # fewer would not pay for waking a thread
WIDE_TASK = 1 << 24  # values that a task's packets would read if nothing were pruned
WORK_PER_CALL = 1 << 20  # nodes visited times features; a kernel returns soon after this, so that Ctrl-C is seen


class Search(NamedTuple):
    tree: Tree
    queries: Tree
    error: DifferenceError
    hits: HostArray  # what `find_hits` found
    listed_distances: HostArray  # (SHORT_LIST, 16), for a search that keeps a sorted list in each lane
    listed_rows: HostArray


def new_search(tree: Tree, queries: Tree) -> Search:
    lists = (aligned_zeros((SHORT_LIST, LANES), dtype) for dtype in (np.float64, np.int32))
    return Search(tree, queries, tree.error, np.empty(LANES, np.int64), *lists)


def search_packets(search_kernel: Callable[..., int], tree: Tree, queries: Tree, job: tuple[Any, ...]) -> None:
    """Run a kernel that calls `each_packet` on the packets that have queries. Its steps read and write `job`."""
    stopped = False

    def finish(packets: slice) -> None:
        search = new_search(tree, queries)
        first = packets.start
        while first < packets.stop and not stopped:
            first = search_kernel(first, packets.stop, search, job)

    try:
        n_packets, d = -(-len(queries.X) // LANES), queries.X.shape[1]
        narrow = min(PACKETS_PER_TASK, max(LEAST_PACKETS, n_packets // 16))
        run_all(finish, spans(n_packets, narrow if d < WIDE_FEATURES else 1 + WIDE_TASK // tree.X.size))
    finally:
        stopped = True


@inline
def each_packet(search_one: Any, packet: int, stop: int, search: Any, job: Any) -> int:
    """Search packets until enough work is done, and return the next. `search_one` returns the nodes it visited."""
    work = 0
    while packet < stop and work < WORK_PER_CALL:
        work += search_one(search, packet, job) * search.queries.panels.shape[1]
        packet += 1
    return packet


@inline
def walk(
    wants: Any, meet: Any, search: Any, packet: int, job: Any, state: Any, home: int, at: int, height: int, end: int
) -> Any:
    """Return the packet's last state, and the number of nodes visited.

    `wants` gives the lanes that need a node, and `meet` compares those lanes with a panel of a leaf.
    """
    tree, visited = search.tree, 0
    panels_per_leaf = tree.leaf_rows // LANES
    while at < end:
        leaf = at ^ home
        lanes, state = wants(search, packet, job, state, ((1 << tree.depth) + leaf) >> height, at, height)
        visited += 1
        if lanes and height > 0:
            height -= 1
            continue
        if lanes:
            for panel in range(leaf * panels_per_leaf, (leaf + 1) * panels_per_leaf):
                state = meet(search, packet, job, state, panel, lanes)
        at += 1 << height
        height = lowest_bit(at)
        if at == 1 << height:
            home &= -at  # cross each new subtree left to right, which meets identical rows lowest first
    return state, visited


@inline
def own_leaf(search: Any, packet: int) -> int:
    return packet * LANES // search.tree.leaf_rows


@inline
def box_distances(search: Any, packet: int, node: int, farthest: bool) -> Any:
    """To a box's nearest point or its farthest. Rounding is monotonic, so these bound the reference exactly."""
    tree, queries = search.tree, search.queries.panels
    d = queries.shape[1]
    sums = doubles(0.0)
    for feature in range(d):
        values = widen(load(queries, (packet * d + feature) * LANES))
        low, high = doubles(tree.lows[np.uint64(node), feature]), doubles(tree.highs[np.uint64(node), feature])
        if farthest:
            gaps = maximum(values - low, high - values)
        else:
            gaps = maximum(maximum(low - values, values - high), doubles(0.0))
        sums = with_gaps(tree.norm, sums, gaps)
    return sums


@inline
def with_gaps(norm: float | None, distances: Any, gaps: Any) -> Any:
    """Return the distances with one more feature's gaps counted in. numba compiles a norm of None apart."""
    if norm is None:
        return distances + gaps * gaps
    return distances + gaps if norm == 1 else maximum(distances, gaps)


@inline
def exact_distances(search: Any, packet: int, position: int, lanes: int) -> Any:
    """Return the reference's distances to a row, from at least these lanes."""
    return _exact_distances(search.tree.norm, search, packet, position, lanes)


@inline
def _exact_distances(norm: float | None, search: Any, packet: int, position: int, lanes: int) -> Any:
    tree, queries = search.tree, search.queries
    if norm is not None:
        d = tree.panels.shape[1]
        distances = doubles(0.0)
        for feature in range(d):
            values = widen(load(queries.panels, (packet * d + feature) * LANES))
            value = doubles(tree.panels[np.uint64(position // LANES), feature, np.uint64(position % LANES)])
            distances = with_gaps(norm, distances, maximum(values - value, value - values))
        return distances
    if not len(tree.points.divisors):
        return reference_distances(tree.panels[position // LANES].T, position % LANES, queries.panels, packet)
    squared = doubles(np.inf)
    while lanes:
        query = queries.order[packet * LANES + lowest_bit(lanes)]
        one = reference_distance(queries.points, query, tree.points, tree.order[position])
        squared = select(lanes & -lanes, doubles(one), squared)
        lanes &= lanes - 1
    return squared


@inline
def find_hits(search: Any, packet: int, panel: int, lanes: int, radii: Any) -> int:
    """For each row of a panel, which lanes have it within their squared radii. Returns the rows that any lane has."""
    return _find_hits(search.tree.norm, search, packet, panel, lanes, radii)


@inline
def _find_hits(norm: float | None, search: Any, packet: int, panel: int, lanes: int, radii: Any) -> int:
    tree, queries, error, hits = search.tree, search.queries.panels, search.error, search.hits
    d = queries.shape[1]
    rows_hit = 0
    if norm is not None:  # no quicker arithmetic filters these
        for row in range(LANES):
            hits[row] = bits = lanes & (exact_distances(search, packet, panel * LANES + row, lanes) <= radii)
            rows_hit |= int(bits != 0) << row
        return rows_hit
    surely = narrow_like(queries, radii * doubles(1 - error.relative) - doubles(error.floor))
    possibly = narrow_like(queries, radii * doubles(1 + error.relative) + doubles(error.floor))
    for first in range(0, LANES, PANEL_TILE_ROWS):
        squared = panel_tile(tree.panels, panel * d * LANES + first, 1, LANE_NUMBERS, 0, queries, packet, d)
        unsure = 0
        for r in range(PANEL_TILE_ROWS):
            hits[first + r] = bits = lanes & (squared[r] <= possibly)
            unsure |= int((bits & ~(squared[r] < surely)) != 0) << r
            rows_hit |= int(bits != 0) << (first + r)
        while unsure:
            row = first + lowest_bit(unsure)
            unsure &= unsure - 1
            hits[row] &= exact_distances(search, packet, panel * LANES + row, hits[row]) <= radii
    return rows_hit
