"""The k nearest rows. Each query keeps a heap with its worst neighbour on top, and its radius shrinks with it."""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import LANES, doubles, ints, lane_of, load, lowest_bit, select
from gpuclust._ops.cpu.walk import box_distances, each_packet, exact_distances, find_hits, search_packets, walk
from gpuclust._ops.tree import NONE, Tree
from gpuclust._runtime.arrays import HostArray


def k_nearest(
    tree: Tree, node_first_rows: HostArray, queries: Tree, homes: HostArray, radii: HostArray, k: int
) -> tuple[HostArray, HostArray]:
    distances, indices = np.empty((len(radii), k)), np.empty((len(radii), k), np.int32)
    search_packets(_k_nearest, tree, queries, (distances, indices, node_first_rows, len(queries.X), homes, radii))
    return distances, indices


@kernel
def _k_nearest(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_search_packet, packet, stop, search, job)


@inline
def _search_packet(search: Any, packet: int, job: Any) -> int:
    """A lane's state is the squared distance and the row on top of its heap."""
    distances, indices, _, n_queries, homes, radii = job
    first = packet * LANES
    for query in range(first, first + LANES):
        for place in range(distances.shape[1]):
            distances[query, place], indices[query, place] = radii[query], NONE
    state = first_lanes(max(n_queries - first, 0)), load(radii, first), ints(NONE)
    end = 1 << search.tree.depth
    _, visited = walk(_wants_nearer, _offer_rows, search, packet, job, state, np.int64(homes[first]), 0, 0, end)
    for query in range(first, first + LANES):
        _sort_heap(distances[query], indices[query])
    return visited + distances.shape[1]


@inline
def _wants_nearer(search: Any, packet: int, job: Any, state: Any, node: int, at: int, height: int) -> Any:
    node_first_rows = job[2]
    real, radii, last_rows = state
    return real & _beats(box_distances(search, packet, node, False), node_first_rows[node], radii, last_rows), state


@inline
def _offer_rows(search: Any, packet: int, job: Any, state: Any, panel: int, lanes: int) -> Any:
    distances, indices = job[:2]
    real, radii, last_rows = state
    rows = find_hits(search, packet, panel, lanes, radii) & first_lanes(max(len(search.tree.X) - panel * LANES, 0))
    while rows:
        position = panel * LANES + lowest_bit(rows)
        rows &= rows - 1
        exact = exact_distances(search, packet, position)
        row = search.tree.order[position]
        takers = real & _beats(exact, row, radii, last_rows)
        while takers:
            lane = lowest_bit(takers)
            takers &= takers - 1
            query = packet * LANES + lane
            _replace_top(distances[query], indices[query], distances.shape[1], lane_of(exact, lane), row)
            radii = select(1 << lane, doubles(distances[query, 0]), radii)
            last_rows = select(1 << lane, ints(indices[query, 0]), last_rows)
    return real, radii, last_rows


@inline
def _beats(distances: Any, row: int, radii: Any, last_rows: Any) -> int:
    return (distances < radii) | ((distances == radii) & (ints(row) < last_rows))


@inline
def _is_after(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@inline
def _replace_top(distances: HostArray, rows: HostArray, size: int, distance: float, row: int) -> None:
    place, one = np.uint64(0), np.uint64(1)
    while place + place + one < size:
        child = place + place + one
        other = min(child + one, np.uint64(size - 1))
        child += np.uint64(_is_after(distances[other], rows[other], distances[child], rows[child]))
        if not _is_after(distances[child], rows[child], distance, row):
            break
        distances[place] = distances[child]
        rows[place] = rows[child]
        place = child
    distances[place], rows[place] = distance, row


@inline
def _sort_heap(distances: HostArray, rows: HostArray) -> None:
    for size in range(len(rows) - 1, 0, -1):
        top = distances[0], rows[0]
        _replace_top(distances, rows, size, distances[size], rows[size])
        distances[size], rows[size] = top
