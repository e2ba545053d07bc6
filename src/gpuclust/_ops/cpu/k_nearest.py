"""The k nearest rows. Each query's radius shrinks to its worst neighbour so far.

Short lists are kept sorted, in the lanes. Longer ones are a heap for each query, with the worst on top.
"""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.heaps import replace_top, sort_heap
from gpuclust._ops.cpu.jit import inline, kernel, round_up, step
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.scan_nearest import is_worth_scanning, scan_nearest
from gpuclust._ops.cpu.simd import LANES, doubles, ints, lane_of, load, lowest_bit, select, store
from gpuclust._ops.cpu.tree import build_tree
from gpuclust._ops.cpu.walk import (
    SHORT_LIST,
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

HEAP_WORK = 64  # what a place in a packet's heaps costs, as a number of nodes visited


def k_nearest(tree: Tree, node_first_rows: HostArray, queries: Tree, k: int) -> tuple[HostArray, HostArray]:
    if not is_worth_scanning(tree, queries, k):
        return _walk(tree, node_first_rows, queries, k)
    distances, indices, unsure = scan_nearest(tree, queries, k)
    if len(unsure):
        points = queries.points.take(queries.order[unsure])
        rest = build_tree(points, points.written_out(points.X.dtype))
        distances[unsure], indices[unsure] = (x[rest.position_of] for x in _walk(tree, node_first_rows, rest, k))
    return distances, indices


def _walk(tree: Tree, node_first_rows: HostArray, queries: Tree, k: int) -> tuple[HostArray, HostArray]:
    shape = round_up(len(queries.X), LANES), k
    distances, indices = np.empty(shape), np.empty(shape, np.int32)
    search_packets(_k_nearest, tree, queries, (distances, indices, node_first_rows, queries is tree))
    return distances, indices


@kernel
def _k_nearest(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_search_packet, packet, stop, search, job)


@inline
def _search_packet(search: Any, packet: int, job: Any) -> int:
    """A lane's state is the squared distance and the row of its worst neighbour."""
    distances, indices, _, is_own = job
    first, home, radii = packet * LANES, own_leaf(search, packet), doubles(EVERYWHERE)
    real = first_lanes(len(search.queries.points.X) - first)
    for lane in range(LANES - 1, -1, -1):
        radius = EVERYWHERE
        if not is_own and real >> lane & 1:
            home, radius = _locate(search.tree, search.queries.panels[packet].T[lane], distances.shape[1])
            radii = select(1 << lane, doubles(radius), radii)
        for place in range(distances.shape[1] if distances.shape[1] > SHORT_LIST else 0):
            distances[first + lane, place], indices[first + lane, place] = radius, NONE
    k = distances.shape[1]
    for place in range(k if k <= SHORT_LIST else 0):
        store(search.listed_distances, place * LANES, radii)
        store(search.listed_rows, place * LANES, ints(NONE))
    state = real, radii, ints(NONE)
    _, visited = walk(_wants_nearer, _offer_rows, search, packet, job, state, home, 0, 0, 1 << search.tree.depth)
    for lane in range(LANES):
        if k > SHORT_LIST:
            sort_heap(distances[first + lane], indices[first + lane])
            continue
        for place in range(k):
            distances[first + lane, place] = search.listed_distances[place, lane]
            indices[first + lane, place] = search.listed_rows[place, lane]
    return visited + k * (1 if k <= SHORT_LIST else HEAP_WORK)


@step
def _locate(tree: Any, query: HostArray, k: int) -> tuple[int, float]:
    """A leaf near the query, and a squared radius around it that holds k rows."""
    node, first_leaf = 1, 1 << tree.depth
    while node < first_leaf:
        node = 2 * node + (
            _box_distance(tree, query, 2 * node + 1, False) < _box_distance(tree, query, 2 * node, False)
        )
    height = 0
    while tree.leaf_rows << height < k:
        height += 1
    last_full = max(len(tree.points.X) // (tree.leaf_rows << height), 1) - 1
    holder = (first_leaf >> height) + min((node - first_leaf) >> height, last_full)
    return node - first_leaf, _box_distance(tree, query, holder, True)


@inline
def _box_distance(tree: Any, query: HostArray, node: int, farthest: bool) -> float:
    distance = 0.0
    for feature in range(len(query)):
        below = np.float64(tree.lows[np.uint64(node), feature]) - query[feature]
        above = np.float64(query[feature]) - tree.highs[np.uint64(node), feature]
        distance = _with_gap(tree.norm, distance, -min(below, above) if farthest else max(below, above, 0.0))
    return distance


@inline
def _with_gap(norm: float | None, distance: float, gap: float) -> float:
    """Do for one query what `with_gaps` does for a packet."""
    if norm is None:
        return distance + gap * gap
    return distance + gap if norm == 1 else max(distance, gap)


@inline
def _wants_nearer(search: Any, packet: int, job: Any, state: Any, node: int, at: int, height: int) -> Any:
    node_first_rows = job[2]
    real, radii, last_rows = state
    return real & _beats(box_distances(search, packet, node, False), node_first_rows[node], radii, last_rows), state


@inline
def _offer_rows(search: Any, packet: int, job: Any, state: Any, panel: int, lanes: int) -> Any:
    distances, indices = job[:2]
    real, radii, last_rows = state
    rows = find_hits(search, packet, panel, lanes, radii) & first_lanes(
        max(len(search.tree.points.X) - panel * LANES, 0)
    )
    while rows:
        position = panel * LANES + lowest_bit(rows)
        rows &= rows - 1
        exact = exact_distances(search, packet, position, search.hits[position % LANES])
        row = search.tree.order[position]
        takers = real & _beats(exact, row, radii, last_rows)
        if distances.shape[1] <= SHORT_LIST:
            radii, last_rows = _insert_in_lanes(search, distances.shape[1], takers, exact, row)
            continue
        while takers:
            lane = lowest_bit(takers)
            takers &= takers - 1
            query = packet * LANES + lane
            replace_top(distances[query], indices[query], distances.shape[1], lane_of(exact, lane), row)
            radii = select(1 << lane, doubles(distances[query, 0]), radii)
            last_rows = select(1 << lane, ints(indices[query, 0]), last_rows)
    return real, radii, last_rows


@inline
def _insert_in_lanes(search: Any, k: int, takers: int, exact: Any, row: int) -> Any:
    """Later neighbours move down a place. Returns each lane's last distance and row."""
    distances, rows, last = search.listed_distances, search.listed_rows, (k - 1) * LANES
    at, held, held_rows = last, load(distances, last), load(rows, last)
    while at > 0 and takers:
        above, above_rows = load(distances, at - LANES), load(rows, at - LANES)
        passing = takers & _beats(exact, row, above, above_rows)
        store(distances, at, select(passing, above, select(takers, exact, held)))
        store(rows, at, select(passing, above_rows, select(takers, ints(row), held_rows)))
        at, takers, held, held_rows = at - LANES, passing, above, above_rows
    store(distances, at, select(takers, exact, held))
    store(rows, at, select(takers, ints(row), held_rows))
    return load(distances, last), load(rows, last)


@inline
def _beats(distances: Any, row: int, radii: Any, last_rows: Any) -> int:
    return (distances < radii) | ((distances == radii) & (ints(row) < last_rows))
