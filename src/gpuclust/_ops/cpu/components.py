"""Connected components: a lock-free union-find, fed during a walk of the tree.

A root is always the position of its set's first row, so the result is the same however threads interleave.
"""

from typing import Any

import numpy as np

from gpuclust._arrays import HostArray
from gpuclust._ops.cpu.jit import inline, kernel, task_spans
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
from gpuclust._ops.cpu.walk import WORK_PER_CALL, box_distances, find_hits, node_at, panels_of, run_packets, skip
from gpuclust._ops.linking import link_in_phases
from gpuclust._ops.rounding import difference_error
from gpuclust._ops.threads import run_all
from gpuclust._ops.tree import MIXED, NO_MEMBERS, Tree


def link_components(tree: Tree, squared_radius: float, members: HostArray) -> HostArray:
    def link(parents: HostArray, node_roots: HostArray, low: int, high: int) -> None:
        run_packets(_link, tree, tree, squared_radius, difference_error(tree.X), parents, node_roots, low, high)

    def find_roots(parents: HostArray) -> HostArray:
        roots = np.empty_like(parents)
        run_all(lambda part: _find_roots(parents, part.start, part.stop, roots), task_spans(len(roots), 128))
        return roots

    return link_in_phases(tree, squared_radius, members, link, find_roots)


@kernel
def _link(
    packet: int,
    stop: int,
    hits: HostArray,
    tree: Any,
    squared_radius: float,
    error: Any,
    parents: HostArray,
    node_roots: HostArray,
    low: int,
    high: int,
) -> int:
    """Lanes hold roots that may be out of date. Equal ones prove a link; unequal ones only cost a look."""
    queries, radii, work = tree.panels, doubles(squared_radius), 0
    while packet < stop and work < WORK_PER_CALL:
        roots = load(parents, packet * LANES)
        members = ints(0) <= roots
        roots = gather(parents, maximum(roots, ints(0)))
        home, at, height = packet * LANES // tree.leaf_rows, 1 << low if low else 0, low
        while members and at < 1 << high:
            node, work = node_at(tree, home, at, height), work + queries.shape[1]
            shared = node_roots[node]
            lanes = 0 if shared == NO_MEMBERS or (at ^ home) >> height > home >> height else members  # each pair once
            if lanes and shared != MIXED:
                lanes &= ~(roots == ints(_find(parents, shared)))
            if lanes:
                lanes &= box_distances(tree, node, queries, packet, False) <= radii
            if lanes and height > 0:
                height -= 1
                continue
            if lanes:
                for panel in panels_of(tree, at ^ home):
                    rows = find_hits(tree, panel, queries, packet, lanes, radii, error, hits)
                    rows &= ints(0) <= load(parents, panel * LANES)
                    roots = _join_hits(tree.order, parents, panel, rows, hits, roots)
            at, height = skip(at, height)
        packet += 1
    return packet


@inline
def _join_hits(order: HostArray, parents: HostArray, panel: int, rows: int, hits: HostArray, roots: Any) -> Any:
    while rows:
        row = lowest_bit(rows)
        rows &= rows - 1
        theirs = _find(parents, panel * LANES + row)
        joined = roots == ints(theirs)
        apart = hits[row] & ~joined
        while apart:
            mine = lane_of(roots, lowest_bit(apart))
            theirs = _unite(order, parents, mine, theirs)
            joined |= roots == ints(mine)
            apart &= ~joined
        roots = select(joined, ints(theirs), roots)
    return roots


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
