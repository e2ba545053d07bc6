"""Connected components: a lock-free union-find, fed during a walk of the tree.

A root is always the position of its set's first row, so the result is the same however threads interleave.
"""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel, task_spans
from gpuclust._ops.cpu.listed import listed_entries
from gpuclust._ops.cpu.simd import (
    LANES,
    compare_and_swap,
    doubles,
    gather,
    ints,
    lane_of,
    load,
    lowest_bit,
    maximum,
    select,
)
from gpuclust._ops.cpu.walk import box_distances, each_packet, find_hits, own_leaf, search_packets, walk
from gpuclust._ops.shared.linking import link_in_phases
from gpuclust._ops.shared.tree import MIXED, NO_MEMBERS, Balls
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all


def link_within(balls: Balls, members: HostArray) -> HostArray:
    tree, squared_radius = balls.tree, balls.squared_radius

    def link(parents: HostArray, node_roots: HostArray, low: int, high: int) -> None:
        search_packets(_link_within, tree, tree, (squared_radius, parents, node_roots, low, high))

    def find_roots(parents: HostArray) -> HostArray:
        roots = np.empty_like(parents)
        run_all(lambda part: _find_roots(parents, part.start, part.stop, roots), task_spans(len(roots), 128))
        return roots

    if not listed_entries(balls):
        return link_in_phases(tree, squared_radius, members, link, find_roots)
    parents = np.where(members, np.arange(len(members), dtype=np.int32), -1)
    for entries in listed_entries(balls):
        _link_entries(entries, tree.order, parents)
    return np.where(members, tree.order[find_roots(parents)], -1)


@kernel
def _link_entries(entries: HostArray, order: HostArray, parents: HostArray) -> None:
    for index in range(len(entries)):
        position, first = entries[index, 0], entries[index, 1] * LANES
        if parents[position] < 0:
            continue
        root, theirs = _find(parents, position), load(parents, first)
        lanes = entries[index, 2] & (ints(0) <= theirs) & ~(theirs == ints(root))
        while lanes:
            root = _unite(order, parents, root, first + lowest_bit(lanes))
            lanes &= lanes - 1


@kernel
def _link_within(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_link_packet, packet, stop, search, job)


@inline
def _link_packet(search: Any, packet: int, job: Any) -> int:
    """The lanes hold roots that may be out of date. Equal ones prove a link; unequal ones only cost a look."""
    _, parents, _, low, high = job
    members = ints(0) <= load(parents, packet * LANES)
    roots = gather(parents, maximum(load(parents, packet * LANES), ints(0)))
    at, end = (1 << low if low else 0), (1 << high if members else 0)
    return walk(_wants_link, _join_hits, search, packet, job, (members, roots), own_leaf(search, packet), at, low, end)[
        1
    ]


@inline
def _wants_link(search: Any, packet: int, job: Any, state: Any, node: int, at: int, height: int) -> Any:
    squared_radius, parents, node_roots = job[:3]
    members, roots = state
    shared = node_roots[node]
    is_later = (node << height) - (1 << search.tree.depth) > own_leaf(search, packet)  # its rows will find these
    lanes = 0 if shared == NO_MEMBERS or is_later else members
    if lanes and shared != MIXED:
        lanes &= ~(roots == ints(_find(parents, shared)))
    if lanes:
        lanes &= box_distances(search, packet, node, False) <= doubles(squared_radius)
    return lanes, state


@inline
def _join_hits(search: Any, packet: int, job: Any, state: Any, panel: int, lanes: int) -> Any:
    squared_radius, parents = job[:2]
    members, roots = state
    rows = find_hits(search, packet, panel, lanes, doubles(squared_radius)) & (ints(0) <= load(parents, panel * LANES))
    while rows:
        row = lowest_bit(rows)
        rows &= rows - 1
        theirs = _find(parents, panel * LANES + row)
        joined = roots == ints(theirs)
        apart = search.hits[row] & ~joined
        while apart:
            mine = lane_of(roots, lowest_bit(apart))
            theirs = _unite(search.tree.order, parents, mine, theirs)
            joined |= roots == ints(mine)
            apart &= ~joined
        roots = select(joined, ints(theirs), roots)
    return members, roots


@inline
def _find(parents: HostArray, position: int) -> Any:
    """Halves the path on the way. A race can only put another ancestor in a parent's place."""
    here = np.uint64(position)
    while True:
        parent = np.uint64(parents[here])
        above = np.uint64(parents[parent])
        if above == parent:
            return np.int64(parent)
        parents[here] = above
        here = above


@inline
def _unite(order: HostArray, parents: HostArray, first: int, second: int) -> int:
    while True:
        first, second = _find(parents, first), _find(parents, second)
        if order[first] > order[second]:
            first, second = second, first
        if first == second or compare_and_swap(parents, second, second, first):
            return first


@kernel
def _find_roots(parents: HostArray, start: int, stop: int, roots: HostArray) -> None:
    for position in range(start, stop):
        roots[position] = _find(parents, position) if parents[position] >= 0 else -1
