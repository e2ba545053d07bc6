"""The walk of the k-d tree that all searches share. It moves a *packet*: sixteen queries, one in each SIMD lane.

A walk needs no stack. It counts leaves `at` 0, 1, 2, ... and visits leaf `at ^ home`, so it starts at
home and works outward. It stands on the node `height` levels above that leaf, and goes down or skips past.

Each search gives the walk two steps, and two values that the walk only passes on to them: the `job` holds the search's
arrays and constants, and the `state` holds what one packet has found so far.

A set of lanes, or of a panel's rows, is an integer with a bit for each. Indices are cast to uint64 to spare numba's
test for a negative one. In a tree with a `norm`, that norm's distances stand wherever "squared" ones are named.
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

SHORT_LIST = 32  # the most neighbours kept in sorted lists, which serve all lanes at once but cost k for an insertion
PACKETS_PER_TASK = 256  # at most, for narrow rows; more costs less Python, and fewer evens out the threads' loads
LEAST_PACKETS = 32  # in a task for narrow rows; fewer would not pay for waking a thread
WIDE_TASK = 1 << 24  # the size of a task for wide rows: the values that its packets would read if nothing were pruned
WORK_PER_CALL = 1 << 20  # nodes visited times features; a kernel returns soon after this, so that Ctrl-C is seen


class Search(NamedTuple):
    """The two trees of a search, and one thread's scratch memory."""

    tree: Tree
    queries: Tree
    error: DifferenceError  # of squared distances between rows in panels
    hits: HostArray  # written by `find_hits`: for each row of a panel, the lanes that have it in reach
    listed_distances: HostArray  # (SHORT_LIST, 16), for a search that keeps a sorted list in each lane
    listed_rows: HostArray  # the rows that go with those distances


def new_search(tree: Tree, queries: Tree) -> Search:
    """Return a search with scratch memory of its own."""
    return Search(
        tree,
        queries,
        tree.error,
        hits=np.empty(LANES, np.int64),
        listed_distances=aligned_zeros((SHORT_LIST, LANES), np.float64),
        listed_rows=aligned_zeros((SHORT_LIST, LANES), np.int32),
    )


def search_packets(search_kernel: Callable[..., int], tree: Tree, queries: Tree, job: NamedTuple) -> None:
    """Search every packet of queries, on the thread pool. The results are written to the arrays of `job`.

    `search_kernel(packet, stop, search, job)` searches some packets from `packet` on, and returns the next one.
    """
    stopped = False  # set on Ctrl-C or an error, to end the tasks that are still running

    def finish(packets: slice) -> None:
        search = new_search(tree, queries)
        first = packets.start
        while first < packets.stop and not stopped:
            first = search_kernel(first, packets.stop, search, job)

    try:
        run_all(finish, _packet_tasks(tree, queries))
    finally:
        stopped = True


def _packet_tasks(tree: Tree, queries: Tree) -> list[slice]:
    """Cut the packets that have queries into tasks for the thread pool."""
    n_packets = -(-len(queries.X) // LANES)
    if queries.X.shape[1] >= WIDE_FEATURES:
        return spans(n_packets, 1 + WIDE_TASK // tree.X.size)
    return spans(n_packets, min(PACKETS_PER_TASK, max(LEAST_PACKETS, n_packets // 16)))


@inline
def each_packet(search_one: Any, packet: int, stop: int, search: Search, job: Any) -> int:
    """Search from `packet` up to `stop`, or until `WORK_PER_CALL` is spent, and return the next packet.

    `search_one(search, packet, job)` searches one packet, and returns the number of nodes that it visited.
    """
    work = 0
    while packet < stop and work < WORK_PER_CALL:
        work += search_one(search, packet, job) * search.queries.panels.shape[1]
        packet += 1
    return packet


@inline
def walk(
    wants: Any, meet: Any, search: Search, packet: int, job: Any, state: Any, home: int, at: int, height: int, end: int
) -> Any:
    """Walk the tree with one packet, and return its last state and the number of nodes visited.

    `wants(search, packet, job, state, node, at, height)` returns the lanes that need a node, and the new state.
    `meet(search, packet, job, state, panel, lanes)` compares those lanes with a panel of a leaf, and returns the state.

    The walk begins `height` levels above leaf `at ^ home`, and stops once `at` reaches `end`. To cover the whole tree,
    `at` is 0 and `end` is the number of leaves. Then a `height` of 0 starts at home, and the tree's depth at the root.
    """
    tree = search.tree
    visited = 0
    panels_per_leaf = tree.leaf_rows // LANES
    while at < end:
        leaf = at ^ home
        node = ((1 << tree.depth) + leaf) >> height
        lanes, state = wants(search, packet, job, state, node, at, height)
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
def own_leaf(search: Search, packet: int) -> int:
    """Return the leaf that holds a packet, where the queries are the tree's own rows."""
    return packet * LANES // search.tree.leaf_rows


@inline
def box_distances(search: Search, packet: int, node: int, farthest: bool) -> Any:
    """Return each lane's squared distance to the nearest point of a node's box, or to the farthest.

    Rounding is monotonic, so these bound the reference's distances to the rows in the box with no margin for error.
    """
    tree = search.tree
    queries = search.queries.panels
    d = queries.shape[1]
    sums = doubles(0.0)
    for feature in range(d):
        values = widen(load(queries, (packet * d + feature) * LANES))
        low = doubles(tree.lows[np.uint64(node), feature])
        high = doubles(tree.highs[np.uint64(node), feature])
        if farthest:
            gaps = maximum(values - low, high - values)
        else:
            gaps = maximum(maximum(low - values, values - high), doubles(0.0))
        sums = with_gaps(tree.norm, sums, gaps)
    return sums


@inline
def with_gaps(norm: float | None, distances: Any, gaps: Any) -> Any:
    """Return the distances with one more feature's absolute differences counted in.

    `norm` is None for squared Euclidean distances, 1 or infinity. numba drops the untaken branch of a test for None
    only where it tests an argument, which is why the steps below pass the tree's norm on as one.
    """
    if norm is None:
        return distances + gaps * gaps
    return distances + gaps if norm == 1 else maximum(distances, gaps)


@inline
def exact_distances(search: Search, packet: int, position: int, lanes: int) -> Any:
    """Return the reference's squared distances to the row at a position. Lanes outside `lanes` may hold anything."""
    return _exact_distances(search.tree.norm, search, packet, position, lanes)


@inline
def _exact_distances(norm: float | None, search: Search, packet: int, position: int, lanes: int) -> Any:
    tree, queries = search.tree, search.queries
    if norm is not None:
        d = tree.panels.shape[1]
        distances = doubles(0.0)
        for feature in range(d):
            values = widen(load(queries.panels, (packet * d + feature) * LANES))
            value = doubles(tree.panels[np.uint64(position // LANES), feature, np.uint64(position % LANES)])
            distances = with_gaps(norm, distances, maximum(values - value, value - values))
        return distances
    if not len(tree.points.divisors):  # the panels hold the points exactly
        return reference_distances(tree.panels[position // LANES].T, position % LANES, queries.panels, packet)
    # The panels hold rounded unit vectors, so each pair is measured from its own rows.
    squared = doubles(np.inf)
    while lanes:
        query = queries.order[packet * LANES + lowest_bit(lanes)]
        one = reference_distance(queries.points, query, tree.points, tree.order[position])
        squared = select(lanes & -lanes, doubles(one), squared)
        lanes &= lanes - 1
    return squared


@inline
def find_hits(search: Search, packet: int, panel: int, lanes: int, radii: Any) -> int:
    """Compare some lanes with a panel, and return the rows that are within the squared radius of any of them.

    For each row of the panel, `search.hits` gets the lanes that have it in reach. Padding counts as rows.
    """
    return _find_hits(search.tree.norm, search, packet, panel, lanes, radii)


@inline
def _find_hits(norm: float | None, search: Search, packet: int, panel: int, lanes: int, radii: Any) -> int:
    tree = search.tree
    queries = search.queries.panels
    error = search.error
    hits = search.hits
    d = queries.shape[1]
    rows_hit = 0
    if norm is not None:  # no quicker arithmetic filters these
        for row in range(LANES):
            hits[row] = bits = lanes & (exact_distances(search, packet, panel * LANES + row, lanes) <= radii)
            rows_hit |= int(bits != 0) << row
        return rows_hit
    # Distances in the panels' dtype decide all pairs but those between these limits, which go to the reference.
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
