"""The CPU path's neighbour searches, as `_ops/neighbors.py` lists them.

Three radius searches are defined here: a ball's weight, its rows, and its least label. Each reads the close pairs that
a scan has listed, if there was one, and otherwise walks the tree. The other searches are imported from their own files.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.components import link_within as link_within
from gpuclust._ops.cpu.edges import shortest_edges as shortest_edges
from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.k_nearest import k_nearest as k_nearest
from gpuclust._ops.cpu.listed import add_weights, listed_entries, lower_labels, write_pairs
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import LANES, doubles, ints, load, lowest_bit, minimum, select, store
from gpuclust._ops.cpu.tree import arrange_queries as arrange_queries
from gpuclust._ops.cpu.tree import build_tree as build_tree
from gpuclust._ops.cpu.walk import Search, box_distances, each_packet, find_hits, own_leaf, search_packets, walk
from gpuclust._ops.shared.tree import NONE, Balls
from gpuclust._runtime.arrays import HostArray


class _WeightJob(NamedTuple):
    """The arguments and the result of a walk that weighs each ball."""

    squared_radius: float
    weights: HostArray  # by position
    node_weights: HostArray
    enough: float  # a query stops searching once its total reaches this
    is_own: bool  # whether the queries are the tree's own rows
    totals: HostArray  # the result, by query position


class _WeightState(NamedTuple):
    """What each lane has weighed so far."""

    totals: Any
    counted_up_to: Any  # the walk's `at` just past the last node that the lane counted whole, and so must not enter


def weigh_within(balls: Balls, weights: HostArray, node_weights: HostArray, enough: float) -> HostArray:
    """Return the weight in each query's ball, by position. Counting may stop once a total reaches `enough`."""
    totals = np.zeros(len(balls.queries.order))
    if listed := listed_entries(balls):
        for entries in listed:
            add_weights(entries, weights, totals)
    else:
        is_own = balls.queries is balls.tree
        job = _WeightJob(balls.squared_radius, weights, node_weights, enough, is_own, totals)
        search_packets(_weigh_within, balls.tree, balls.queries, job)
    return totals


@kernel
def _weigh_within(packet: int, stop: int, search: Search, job: _WeightJob) -> int:
    return each_packet(_weigh_packet, packet, stop, search, job)


@inline
def _weigh_packet(search: Search, packet: int, job: _WeightJob) -> int:
    """Weigh one packet's balls, and return the number of nodes visited."""
    depth = search.tree.depth
    # A row of the tree starts at its own leaf, where it is likely to find enough weight soonest.
    home = own_leaf(search, packet) if job.is_own else 0
    height = 0 if job.is_own else depth
    state = _WeightState(doubles(0.0), ints(0))
    state, visited = walk(
        _wants_weight, _add_weights, search, packet, job, state, home=home, at=0, height=height, end=1 << depth
    )
    store(job.totals, packet * LANES, state.totals)
    return visited


@inline
def _wants_weight(
    search: Search, packet: int, job: _WeightJob, state: _WeightState, node: int, at: int, height: int
) -> tuple[int, _WeightState]:
    """Return the lanes that must look inside a node, and the state. A ball that holds an inner node counts it whole."""
    totals = state.totals
    counted_up_to = state.counted_up_to
    lanes = (totals < doubles(job.enough)) & (counted_up_to <= ints(at)) if job.node_weights[node] > 0 else 0
    if lanes:
        lanes &= box_distances(search, packet, node, farthest=False) <= doubles(job.squared_radius)
    if lanes and height > 0:
        whole = lanes & (box_distances(search, packet, node, farthest=True) <= doubles(job.squared_radius))
        totals = select(whole, totals + doubles(job.node_weights[node]), totals)
        counted_up_to = select(whole, ints(at + (1 << height)), counted_up_to)
        lanes &= ~whole
    return lanes, _WeightState(totals, counted_up_to)


@inline
def _add_weights(
    search: Search, packet: int, job: _WeightJob, state: _WeightState, panel: int, lanes: int
) -> _WeightState:
    """Add the weights of a panel's rows to the totals of the lanes that have them in reach."""
    find_hits(search, packet, panel, lanes, doubles(job.squared_radius))
    totals = state.totals
    for row in range(LANES):
        weight = doubles(job.weights[np.uint64(panel * LANES + row)])
        totals = select(search.hits[row], totals + weight, totals)
    return _WeightState(totals, state.counted_up_to)


class _PairJob(NamedTuple):
    """The arguments and the result of a walk that lists the rows in each ball."""

    squared_radius: float
    ends: HostArray  # by query position: the place in `pairs` for its next pair
    pairs: HostArray  # the result


def pairs_within(balls: Balls, starts: HostArray, n_pairs: int) -> HostArray:
    """Return `query << 32 | row` for each row in each query's ball, in no fixed order.

    `starts` gives each query position a place in the result from which there is room for all its pairs.
    """
    pairs = np.empty(n_pairs, np.int64)
    if listed := listed_entries(balls):
        count = 0
        for entries in listed:
            count = write_pairs(entries, balls.queries.order, balls.tree.order, pairs, count)
    else:
        search_packets(_pairs_within, balls.tree, balls.queries, _PairJob(balls.squared_radius, starts.copy(), pairs))
    return pairs


@kernel
def _pairs_within(packet: int, stop: int, search: Search, job: _PairJob) -> int:
    return each_packet(_pair_packet, packet, stop, search, job)


@inline
def _pair_packet(search: Search, packet: int, job: _PairJob) -> int:
    """Write one packet's pairs, and return the number of nodes visited. The state is the lanes that aren't padding."""
    depth = search.tree.depth
    real = first_lanes(len(search.queries.points.X) - packet * LANES)
    _, visited = walk(_wants_pairs, _write_hits, search, packet, job, real, home=0, at=0, height=depth, end=1 << depth)
    return visited


@inline
def _wants_pairs(
    search: Search, packet: int, job: _PairJob, real: int, node: int, at: int, height: int
) -> tuple[int, int]:
    """Return the lanes whose balls touch a node's box, and the unchanged state."""
    return real & (box_distances(search, packet, node, farthest=False) <= doubles(job.squared_radius)), real


@inline
def _write_hits(search: Search, packet: int, job: _PairJob, real: int, panel: int, lanes: int) -> int:
    """Write a pair for each row of a panel and each lane that has it in reach."""
    find_hits(search, packet, panel, lanes, doubles(job.squared_radius))
    for row in range(min(LANES, len(search.tree.points.X) - panel * LANES)):
        hits = search.hits[row]
        while hits:
            query = packet * LANES + lowest_bit(hits)
            hits &= hits - 1
            pair = np.int64(search.queries.order[query]) << 32 | search.tree.order[panel * LANES + row]
            job.pairs[job.ends[query]] = pair
            job.ends[query] += 1
    return real


class _LabelJob(NamedTuple):
    """The arguments and the result of a walk that finds the least label in each ball."""

    squared_radius: float
    labels: HostArray  # by position
    node_labels: HostArray  # the least in each node
    least: HostArray  # the result, by query position


def least_label_within(balls: Balls, labels: HostArray, node_labels: HostArray, wanted: HostArray) -> HostArray:
    """Return the least label in each query's ball, or NONE, by position. A query that isn't `wanted` gets 0."""
    least = np.where(wanted, np.int32(NONE), np.int32(0))  # nothing beats 0, so those rows never search
    if listed := listed_entries(balls):
        for entries in listed:
            lower_labels(entries, labels, least)
    else:
        job = _LabelJob(balls.squared_radius, labels, node_labels, least)
        search_packets(_least_label_within, balls.tree, balls.queries, job)
    return least


@kernel
def _least_label_within(packet: int, stop: int, search: Search, job: _LabelJob) -> int:
    return each_packet(_label_packet, packet, stop, search, job)


@inline
def _label_packet(search: Search, packet: int, job: _LabelJob) -> int:
    """Find one packet's least labels, and return the number of nodes visited. The state is each lane's least so far."""
    depth = search.tree.depth
    least = load(job.least, packet * LANES)
    least, visited = walk(
        _wants_label, _lower_labels, search, packet, job, least, home=0, at=0, height=depth, end=1 << depth
    )
    store(job.least, packet * LANES, least)
    return visited


@inline
def _wants_label(
    search: Search, packet: int, job: _LabelJob, least: Any, node: int, at: int, height: int
) -> tuple[int, Any]:
    """Return the lanes whose balls touch a node that holds a lesser label, and the unchanged state."""
    lanes = ints(job.node_labels[node]) < least
    if lanes:
        lanes &= box_distances(search, packet, node, farthest=False) <= doubles(job.squared_radius)
    return lanes, least


@inline
def _lower_labels(search: Search, packet: int, job: _LabelJob, least: Any, panel: int, lanes: int) -> Any:
    """Return each lane's least label, with the rows of a panel that it has in reach counted in."""
    find_hits(search, packet, panel, lanes, doubles(job.squared_radius))
    for row in range(LANES):
        label = ints(job.labels[np.uint64(panel * LANES + row)])
        least = select(search.hits[row], minimum(least, label), least)
    return least
