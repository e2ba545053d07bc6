"""The k nearest rows. Each query keeps a heap with its worst neighbour on top, and its radius shrinks with it."""

from typing import Any

import numpy as np

from gpuclust._arrays import HostArray
from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import LANES, doubles, ints, lane_of, load, lowest_bit, select
from gpuclust._ops.cpu.walk import (
    WORK_PER_CALL,
    box_distances,
    exact_distances,
    find_hits,
    node_at,
    panels_of,
    run_packets,
    skip,
)
from gpuclust._ops.rounding import difference_error
from gpuclust._ops.tree import NONE, Tree


def find_nearest(
    tree: Tree, node_first_rows: HostArray, queries: Tree, homes: HostArray, radii: HostArray, k: int
) -> tuple[HostArray, HostArray]:
    heaps = np.empty((len(radii), k)), np.empty((len(radii), k), np.int32)
    run_packets(_search, queries, tree, difference_error(tree.X), node_first_rows, queries, homes, radii, *heaps)
    return heaps


@kernel
def _search(
    packet: int,
    stop: int,
    hits: HostArray,
    tree: Any,
    error: Any,
    node_first_rows: HostArray,
    query_tree: Any,
    homes: HostArray,
    first_radii: HostArray,
    distances: HostArray,
    indices: HostArray,
) -> int:
    queries, k, work = query_tree.panels, distances.shape[1], 0
    while packet < stop and work < WORK_PER_CALL:
        first = packet * LANES
        for query in range(first, first + LANES):
            for place in range(k):
                distances[query, place], indices[query, place] = first_radii[query], NONE
        radii, last_rows, real = load(first_radii, first), ints(NONE), first_lanes(max(len(query_tree.X) - first, 0))
        home, at, height = np.int64(homes[first]), 0, 0
        while real and at < 1 << tree.depth:
            node, work = node_at(tree, home, at, height), work + queries.shape[1]
            gaps = box_distances(tree, node, queries, packet, False)
            lanes = real & _beats(gaps, node_first_rows[node], radii, last_rows)
            if lanes and height > 0:
                height -= 1
                continue
            if lanes:
                for panel in panels_of(tree, at ^ home):
                    rows = find_hits(tree, panel, queries, packet, lanes, radii, error, hits)
                    rows &= first_lanes(max(len(tree.X) - panel * LANES, 0))
                    while rows:
                        position, work = panel * LANES + lowest_bit(rows), work + queries.shape[1]
                        rows &= rows - 1
                        exact, row = exact_distances(tree, position, queries, packet), tree.order[position]
                        takers = real & _beats(exact, row, radii, last_rows)
                        while takers:
                            lane = lowest_bit(takers)
                            takers &= takers - 1
                            _replace_top(distances[first + lane], indices[first + lane], k, lane_of(exact, lane), row)
                            radii = select(1 << lane, doubles(distances[first + lane, 0]), radii)
                            last_rows = select(1 << lane, ints(indices[first + lane, 0]), last_rows)
            at, height = skip(at, height)
            if at == 1 << height:
                home &= -at  # cross each new subtree left to right, which meets identical rows lowest first
        for query in range(first, first + LANES):
            _sort_heap(distances[query], indices[query])
        packet += 1
    return packet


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
        distances[place], rows[place], place = distances[child], rows[child], child
    distances[place], rows[place] = distance, row


@inline
def _sort_heap(distances: HostArray, rows: HostArray) -> None:
    for size in range(len(rows) - 1, 0, -1):
        top = distances[0], rows[0]
        _replace_top(distances, rows, size, distances[size], rows[size])
        distances[size], rows[size] = top
