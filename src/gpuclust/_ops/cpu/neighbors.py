"""Neighbour searches. Those that only read a ball are here: its weight, its rows, and its least label."""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.components import link_within as link_within
from gpuclust._ops.cpu.edges import shortest_edges as shortest_edges
from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.k_nearest import k_nearest as k_nearest
from gpuclust._ops.cpu.listed import add_weights, listed_entries, lower_labels, write_pairs
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import LANES, doubles, ints, load, lowest_bit, minimum, select, store
from gpuclust._ops.cpu.tree import build_tree as build_tree
from gpuclust._ops.cpu.walk import box_distances, each_packet, find_hits, own_leaf, search_packets, walk
from gpuclust._ops.shared.tree import NONE, Balls
from gpuclust._runtime.arrays import HostArray


def weigh_within(balls: Balls, weights: HostArray, node_weights: HostArray, enough: float) -> HostArray:
    totals = np.zeros(len(balls.queries.order))
    for entries in listed_entries(balls):
        add_weights(entries, weights, totals)
    if not listed_entries(balls):
        job = balls.squared_radius, weights, node_weights, enough, balls.queries is balls.tree, totals
        search_packets(_weigh_within, balls.tree, balls.queries, job)
    return totals


@kernel
def _weigh_within(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_weigh_packet, packet, stop, search, job)


@inline
def _weigh_packet(search: Any, packet: int, job: Any) -> int:
    """A lane's state is its total, and the end of the last node that it counted whole."""
    state = (doubles(0.0), ints(0))
    depth, is_own = search.tree.depth, job[-2]
    home, height = (own_leaf(search, packet), 0) if is_own else (0, depth)
    state, visited = walk(_wants_weight, _add_weights, search, packet, job, state, home, 0, height, 1 << depth)
    store(job[-1], packet * LANES, state[0])
    return visited


@inline
def _wants_weight(search: Any, packet: int, job: Any, state: Any, node: int, at: int, height: int) -> Any:
    squared_radius, _, node_weights, enough = job[:4]
    total, counted_up_to = state
    lanes = (total < doubles(enough)) & (counted_up_to <= ints(at)) if node_weights[node] > 0 else 0
    if lanes:
        lanes &= box_distances(search, packet, node, False) <= doubles(squared_radius)
    if lanes and height > 0:
        whole = lanes & (box_distances(search, packet, node, True) <= doubles(squared_radius))
        total = select(whole, total + doubles(node_weights[node]), total)
        counted_up_to = select(whole, ints(at + (1 << height)), counted_up_to)
        lanes &= ~whole
    return lanes, (total, counted_up_to)


@inline
def _add_weights(search: Any, packet: int, job: Any, state: Any, panel: int, lanes: int) -> Any:
    squared_radius, weights = job[:2]
    total, counted_up_to = state
    find_hits(search, packet, panel, lanes, doubles(squared_radius))
    for row in range(LANES):
        total = select(search.hits[row], total + doubles(weights[np.uint64(panel * LANES + row)]), total)
    return total, counted_up_to


def pairs_within(balls: Balls, starts: HostArray, n_pairs: int) -> HostArray:
    pairs, count = np.empty(n_pairs, np.int64), 0
    for entries in listed_entries(balls):
        count = write_pairs(entries, balls.queries.order, balls.tree.order, pairs, count)
    if not listed_entries(balls):
        search_packets(_pairs_within, balls.tree, balls.queries, (balls.squared_radius, starts.copy(), pairs))
    return pairs


@kernel
def _pairs_within(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_pair_packet, packet, stop, search, job)


@inline
def _pair_packet(search: Any, packet: int, job: Any) -> int:
    depth, real = search.tree.depth, first_lanes(len(search.queries.points.X) - packet * LANES)
    return walk(_wants_pairs, _write_hits, search, packet, job, real, 0, 0, depth, 1 << depth)[1]


@inline
def _wants_pairs(search: Any, packet: int, job: Any, real: Any, node: int, at: int, height: int) -> Any:
    return real & (box_distances(search, packet, node, False) <= doubles(job[0])), real


@inline
def _write_hits(search: Any, packet: int, job: Any, real: Any, panel: int, lanes: int) -> Any:
    squared_radius, ends, pairs = job
    find_hits(search, packet, panel, lanes, doubles(squared_radius))
    for row in range(min(LANES, len(search.tree.points.X) - panel * LANES)):
        hits = search.hits[row]
        while hits:
            query = packet * LANES + lowest_bit(hits)
            hits &= hits - 1
            pairs[ends[query]] = np.int64(search.queries.order[query]) << 32 | search.tree.order[panel * LANES + row]
            ends[query] += 1
    return real


def least_label_within(balls: Balls, labels: HostArray, node_labels: HostArray, wanted: HostArray) -> HostArray:
    least = np.where(wanted, np.int32(NONE), np.int32(0))  # nothing beats 0, so those rows never search
    for entries in listed_entries(balls):
        lower_labels(entries, labels, least)
    if not listed_entries(balls):
        job = balls.squared_radius, labels, node_labels, least
        search_packets(_least_label_within, balls.tree, balls.queries, job)
    return least


@kernel
def _least_label_within(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_label_packet, packet, stop, search, job)


@inline
def _label_packet(search: Any, packet: int, job: Any) -> int:
    least, depth = load(job[-1], packet * LANES), search.tree.depth
    least, visited = walk(_wants_label, _lower_labels, search, packet, job, least, 0, 0, depth, 1 << depth)
    store(job[-1], packet * LANES, least)
    return visited


@inline
def _wants_label(search: Any, packet: int, job: Any, least: Any, node: int, at: int, height: int) -> Any:
    squared_radius, _, node_labels, _ = job
    lanes = ints(node_labels[node]) < least
    if lanes:
        lanes &= box_distances(search, packet, node, False) <= doubles(squared_radius)
    return lanes, least


@inline
def _lower_labels(search: Any, packet: int, job: Any, least: Any, panel: int, lanes: int) -> Any:
    squared_radius, labels = job[:2]
    find_hits(search, packet, panel, lanes, doubles(squared_radius))
    for row in range(LANES):
        least = select(search.hits[row], minimum(least, ints(labels[np.uint64(panel * LANES + row)])), least)
    return least
