"""Connected components of the rows that lie within a radius of each other, by a lock-free union-find.

The union-find works on positions, and is fed by a walk of the tree or by the close pairs that a scan has listed. A root
is always the position of its set's lowest row number, so the result is the same however threads interleave.
"""

from typing import Any, NamedTuple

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
from gpuclust._ops.cpu.walk import Search, box_distances, each_packet, find_hits, own_leaf, search_packets, walk
from gpuclust._ops.shared.linking import link_in_phases
from gpuclust._ops.shared.tree import MIXED, NO_MEMBERS, Balls
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all

FIND_WORK = 128  # what finding one root costs, in multiply-adds


class _LinkJob(NamedTuple):
    """One phase of linking: the pairs whose leaves meet at a height above `low`, up to `high`.

    The phase with a `low` of 0 also links the pairs within a leaf.
    """

    squared_radius: float
    parents: HostArray  # the union-find, by position; -1 for a row that is no member
    node_roots: HostArray  # the root that a node's members shared when the phase began, or NO_MEMBERS, or MIXED
    low: int
    high: int


class _LinkState(NamedTuple):
    """The sets of a packet's lanes."""

    members: int  # the lanes that take part
    roots: Any  # these may be out of date. Equal ones prove a link; unequal ones only cost a look


def link_within(balls: Balls, members: HostArray) -> HostArray:
    """Join the members that lie in each other's balls, and return the lowest row number in each one's component.

    The balls are around the tree's own rows. The mask `members` and the result are by position. Other rows get -1.
    """
    tree = balls.tree
    if listed := listed_entries(balls):
        parents = np.where(members, np.arange(len(members), dtype=np.int32), -1)
        for entries in listed:
            _link_entries(entries, tree.order, parents)
        return np.where(members, tree.order[_all_roots(parents)], -1)

    def link(parents: HostArray, node_roots: HostArray, low: int, high: int) -> None:
        search_packets(_link_within, tree, tree, _LinkJob(balls.squared_radius, parents, node_roots, low, high))

    return link_in_phases(tree, balls.squared_radius, members, link, _all_roots)


def _all_roots(parents: HostArray) -> HostArray:
    """Return the root of each position, or -1 for a row that is no member."""
    roots = np.empty_like(parents)
    run_all(lambda part: _find_roots(parents, part.start, part.stop, roots), task_spans(len(roots), FIND_WORK))
    return roots


@kernel
def _link_entries(entries: HostArray, order: HostArray, parents: HostArray) -> None:
    """Join the sets of each listed pair of members."""
    for index in range(len(entries)):
        position, packet, bits = entries[index, 0], entries[index, 1], entries[index, 2]
        if parents[position] < 0:
            continue
        root = _find(parents, position)
        theirs = load(parents, packet * LANES)
        lanes = bits & (ints(0) <= theirs) & ~(theirs == ints(root))
        while lanes:
            root = _unite(order, parents, root, packet * LANES + lowest_bit(lanes))
            lanes &= lanes - 1


@kernel
def _link_within(packet: int, stop: int, search: Search, job: _LinkJob) -> int:
    return each_packet(_link_packet, packet, stop, search, job)


@inline
def _link_packet(search: Search, packet: int, job: _LinkJob) -> int:
    """Link one packet's members to those in reach in this phase, and return the number of nodes visited."""
    members = ints(0) <= load(job.parents, packet * LANES)
    roots = gather(job.parents, maximum(load(job.parents, packet * LANES), ints(0)))
    state = _LinkState(members, roots)
    home = own_leaf(search, packet)
    at = 1 << job.low if job.low else 0  # earlier phases have covered the leaves before this
    end = 1 << job.high if members else 0
    _, visited = walk(_wants_link, _join_hits, search, packet, job, state, home=home, at=at, height=job.low, end=end)
    return visited


@inline
def _wants_link(
    search: Search, packet: int, job: _LinkJob, state: _LinkState, node: int, at: int, height: int
) -> tuple[int, _LinkState]:
    """Return the lanes for which a node could hold a member of another set in reach, and the unchanged state."""
    shared = job.node_roots[node]
    first_leaf = (node << height) - (1 << search.tree.depth)
    is_later = first_leaf > own_leaf(search, packet)  # then the node's own rows will find these pairs
    lanes = 0 if shared == NO_MEMBERS or is_later else state.members
    if lanes and shared != MIXED:
        lanes &= ~(state.roots == ints(_find(job.parents, shared)))
    if lanes:
        lanes &= box_distances(search, packet, node, farthest=False) <= doubles(job.squared_radius)
    return lanes, state


@inline
def _join_hits(search: Search, packet: int, job: _LinkJob, state: _LinkState, panel: int, lanes: int) -> _LinkState:
    """Join each member of a panel to the lanes that have it in reach, and return the state with their new roots."""
    roots = state.roots
    rows = find_hits(search, packet, panel, lanes, doubles(job.squared_radius))
    rows &= ints(0) <= load(job.parents, panel * LANES)
    while rows:
        row = lowest_bit(rows)
        rows &= rows - 1
        theirs = _find(job.parents, panel * LANES + row)
        joined = roots == ints(theirs)
        apart = search.hits[row] & ~joined
        while apart:  # one union serves all the lanes that share a root
            mine = lane_of(roots, lowest_bit(apart))
            theirs = _unite(search.tree.order, job.parents, mine, theirs)
            joined |= roots == ints(mine)
            apart &= ~joined
        roots = select(joined, ints(theirs), roots)
    return _LinkState(state.members, roots)


@inline
def _find(parents: HostArray, position: int) -> Any:
    """Return a position's root, and halve the path to it. A race can only put another ancestor in a parent's place."""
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
    """Join the sets of two positions, and return the new root. It tries again if another thread gets there first."""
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
