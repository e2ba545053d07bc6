"""The k nearest rows of each query. A query's search radius shrinks to the distance of its worst neighbour so far.

Up to `SHORT_LIST` neighbours are kept in sorted lists, one in each lane. More are kept in a heap for each query, with
the worst on top. Of two rows at the same distance, the one with the lower number is nearer.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.heaps import replace_top, sort_heap
from gpuclust._ops.cpu.jit import inline, kernel, round_up, step
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.scan_nearest import is_worth_scanning, scan_nearest
from gpuclust._ops.cpu.simd import LANES, doubles, ints, lane_of, load, lowest_bit, select, store
from gpuclust._ops.cpu.tree import build_tree
from gpuclust._ops.cpu.walk import (
    SHORT_LIST,
    Search,
    box_distances,
    each_packet,
    exact_distances,
    find_hits,
    own_leaf,
    search_packets,
    walk,
)
from gpuclust._ops.shared.tree import EVERYWHERE, NONE, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.tiles import take

HEAP_WORK = 64  # what a place in a packet's heaps costs, as a number of nodes visited


class _NearestJob(NamedTuple):
    """The arguments and the results of a walk for the k nearest rows."""

    distances: HostArray  # (query positions, k), squared. Each query's row is its heap, if it has one
    indices: HostArray  # the rows that go with those distances
    node_first_rows: HostArray  # the lowest row number in each node, which says whether the node could win a tie
    is_own: bool  # whether the queries are the tree's own rows


class _NearestState(NamedTuple):
    """The worst neighbour that each lane holds, which a row must beat to be taken."""

    real: int  # the lanes that aren't padding
    radii: Any  # the worst neighbours' squared distances
    last_rows: Any  # their rows, or NONE while a lane has fewer than k


def k_nearest(tree: Tree, node_first_rows: HostArray, queries: Tree, k: int) -> tuple[HostArray, HostArray]:
    """Return the squared distances and the numbers of each query's k nearest rows, nearest first.

    `node_first_rows` is the lowest row number in each node.
    """
    if is_worth_scanning(tree, queries, k):
        distances, indices = _scan(tree, node_first_rows, queries, k)
    else:
        distances, indices = _walk(tree, node_first_rows, queries, k)
    return take(distances, queries.position_of), take(indices, queries.position_of)


def _scan(tree: Tree, node_first_rows: HostArray, queries: Tree, k: int) -> tuple[HostArray, HostArray]:
    """Return what `_walk` does, from a scan of all pairs. The queries that the scan leaves unsure then walk."""
    distances, indices, unsure = scan_nearest(tree, queries, k)
    if len(unsure):
        points = queries.points.take(queries.order[unsure])
        rest = build_tree(points, points.written_out(points.X.dtype))
        rest_distances, rest_indices = _walk(tree, node_first_rows, rest, k)
        distances[unsure] = rest_distances[rest.position_of]
        indices[unsure] = rest_indices[rest.position_of]
    return distances, indices


def _walk(tree: Tree, node_first_rows: HostArray, queries: Tree, k: int) -> tuple[HostArray, HostArray]:
    """Return the squared distances and the numbers of the k nearest rows, by position, from a walk of the tree."""
    shape = round_up(len(queries.X), LANES), k
    job = _NearestJob(np.empty(shape), np.empty(shape, np.int32), node_first_rows, is_own=queries is tree)
    search_packets(_k_nearest, tree, queries, job)
    return job.distances, job.indices


@kernel
def _k_nearest(packet: int, stop: int, search: Search, job: _NearestJob) -> int:
    return each_packet(_search_packet, packet, stop, search, job)


@inline
def _search_packet(search: Search, packet: int, job: _NearestJob) -> int:
    """Find one packet's nearest rows, and return the work that took, as a number of nodes visited."""
    k = job.distances.shape[1]
    real = first_lanes(len(search.queries.points.X) - packet * LANES)
    home, radii = _starting_point(search, packet, job, real)
    _clear_neighbors(search, packet, job, radii)
    state = _NearestState(real, radii, ints(NONE))
    _, visited = walk(
        _wants_nearer, _offer_rows, search, packet, job, state, home=home, at=0, height=0, end=1 << search.tree.depth
    )
    _write_in_order(search, packet, job)
    return visited + k * (1 if k <= SHORT_LIST else HEAP_WORK)


@inline
def _starting_point(search: Search, packet: int, job: _NearestJob, real: int) -> tuple[int, Any]:
    """Return the leaf at which a packet's walk starts, and a squared radius for each lane that holds k rows."""
    home = own_leaf(search, packet)
    radii = doubles(EVERYWHERE)
    for lane in range(LANES - 1, -1, -1):  # backwards, so that the first query chooses the leaf
        if not job.is_own and real >> lane & 1:
            home, radius = _locate(search.tree, search.queries.panels[packet].T[lane], job.distances.shape[1])
            radii = select(1 << lane, doubles(radius), radii)
    return home, radii


@inline
def _clear_neighbors(search: Search, packet: int, job: _NearestJob, radii: Any) -> None:
    """Fill a packet's lists or heaps with placeholders at these squared radii, which any row in reach beats."""
    k = job.distances.shape[1]
    if k <= SHORT_LIST:
        for place in range(k):
            store(search.listed_distances, place * LANES, radii)
            store(search.listed_rows, place * LANES, ints(NONE))
    else:
        for lane in range(LANES):
            radius = lane_of(radii, lane)
            for place in range(k):
                job.distances[packet * LANES + lane, place] = radius
                job.indices[packet * LANES + lane, place] = NONE


@inline
def _write_in_order(search: Search, packet: int, job: _NearestJob) -> None:
    """Leave a packet's neighbours in the results, nearest first, by sorting its heaps or copying its lists."""
    k = job.distances.shape[1]
    for lane in range(LANES):
        query = packet * LANES + lane
        if k > SHORT_LIST:
            sort_heap(job.distances[query], job.indices[query])
        else:
            for place in range(k):
                job.distances[query, place] = search.listed_distances[place, lane]
                job.indices[query, place] = search.listed_rows[place, lane]


@step
def _locate(tree: Tree, query: HostArray, k: int) -> tuple[int, float]:
    """Return a leaf near the query, and a squared radius around the query that holds k rows."""
    first_leaf = 1 << tree.depth
    node = 1
    while node < first_leaf:
        to_left = _box_distance(tree, query, 2 * node, farthest=False)
        to_right = _box_distance(tree, query, 2 * node + 1, farthest=False)
        node = 2 * node + (to_right < to_left)
    leaf = node - first_leaf

    # The radius covers the box of a node that has k rows: the leaf's ancestor, or the last full node of that height.
    height = 0
    while tree.leaf_rows << height < k:
        height += 1
    last_full = max(len(tree.points.X) // (tree.leaf_rows << height), 1) - 1
    holder = (first_leaf >> height) + min(leaf >> height, last_full)
    return leaf, _box_distance(tree, query, holder, farthest=True)


@inline
def _box_distance(tree: Tree, query: HostArray, node: int, farthest: bool) -> float:
    """Return one query's squared distance to the nearest point of a node's box, or to the farthest."""
    distance = 0.0
    for feature in range(len(query)):
        below = np.float64(tree.lows[np.uint64(node), feature]) - query[feature]
        above = np.float64(query[feature]) - tree.highs[np.uint64(node), feature]
        gap = -min(below, above) if farthest else max(below, above, 0.0)
        distance = _with_gap(tree.norm, distance, gap)
    return distance


@inline
def _with_gap(norm: float | None, distance: float, gap: float) -> float:
    """Return a distance with one more feature's absolute difference counted in. No norm means squared Euclidean."""
    if norm is None:
        return distance + gap * gap
    return distance + gap if norm == 1 else max(distance, gap)


@inline
def _wants_nearer(
    search: Search, packet: int, job: _NearestJob, state: _NearestState, node: int, at: int, height: int
) -> tuple[int, _NearestState]:
    """Return the lanes for which a node could hold a better neighbour, and the unchanged state."""
    to_box = box_distances(search, packet, node, farthest=False)
    return state.real & _beats(to_box, job.node_first_rows[node], state.radii, state.last_rows), state


@inline
def _offer_rows(
    search: Search, packet: int, job: _NearestJob, state: _NearestState, panel: int, lanes: int
) -> _NearestState:
    """Give each row of a panel to the lanes whose worst neighbour it beats, and return the new state."""
    k = job.distances.shape[1]
    radii = state.radii
    last_rows = state.last_rows
    real_rows = first_lanes(max(len(search.tree.points.X) - panel * LANES, 0))
    rows = find_hits(search, packet, panel, lanes, radii) & real_rows
    while rows:
        position = panel * LANES + lowest_bit(rows)
        rows &= rows - 1
        exact = exact_distances(search, packet, position, search.hits[position % LANES])
        row = search.tree.order[position]
        takers = state.real & _beats(exact, row, radii, last_rows)
        if k <= SHORT_LIST:
            radii, last_rows = _insert_in_lanes(search, k, takers, exact, row)
            continue
        while takers:
            lane = lowest_bit(takers)
            takers &= takers - 1
            query = packet * LANES + lane
            replace_top(job.distances[query], job.indices[query], k, lane_of(exact, lane), row)
            radii = select(1 << lane, doubles(job.distances[query, 0]), radii)
            last_rows = select(1 << lane, ints(job.indices[query, 0]), last_rows)
    return _NearestState(state.real, radii, last_rows)


@inline
def _insert_in_lanes(search: Search, k: int, takers: int, exact: Any, row: int) -> tuple[Any, Any]:
    """Insert a row in the sorted lists of the lanes `takers`, and return every list's last distance and row.

    `exact` holds the row's squared distances. It enters at the end, and moves up past each neighbour that it beats.
    """
    distances = search.listed_distances
    rows = search.listed_rows
    last = (k - 1) * LANES
    at = last
    held = load(distances, at)
    held_rows = load(rows, at)
    while at > 0 and takers:
        above = load(distances, at - LANES)
        above_rows = load(rows, at - LANES)
        passing = takers & _beats(exact, row, above, above_rows)
        store(distances, at, select(passing, above, select(takers, exact, held)))
        store(rows, at, select(passing, above_rows, select(takers, ints(row), held_rows)))
        at -= LANES
        takers = passing
        held, held_rows = above, above_rows
    store(distances, at, select(takers, exact, held))
    store(rows, at, select(takers, ints(row), held_rows))
    return load(distances, last), load(rows, last)


@inline
def _beats(distances: Any, row: int, other_distances: Any, other_rows: Any) -> int:
    """Return the lanes in which a row is nearer than the other row, or as near and lower in number."""
    return (distances < other_distances) | ((distances == other_distances) & (ints(row) < other_rows))
