"""Neighbour searches. The two that only read a ball are here: its weight, and its least label."""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.components import link_within as link_within
from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.k_nearest import k_nearest as k_nearest
from gpuclust._ops.cpu.simd import LANES, doubles, ints, load, minimum, select, store
from gpuclust._ops.cpu.tree import build_tree as build_tree
from gpuclust._ops.cpu.walk import box_distances, each_packet, find_hits, own_leaf, search_packets, walk
from gpuclust._ops.tree import NONE, Tree
from gpuclust._runtime.arrays import HostArray


def weigh_within(
    tree: Tree, squared_radius: float, weights: HostArray, node_weights: HostArray, enough: float
) -> HostArray:
    totals = np.empty(len(weights))
    search_packets(_weigh_within, tree, tree, (squared_radius, weights, node_weights, enough, totals))
    return totals


@kernel
def _weigh_within(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_weigh_packet, packet, stop, search, job)


@inline
def _weigh_packet(search: Any, packet: int, job: Any) -> int:
    """A lane's state is its total, and the end of the last node that it counted whole."""
    state = (doubles(0.0), ints(0))
    end = 1 << search.tree.depth
    state, visited = walk(_wants_weight, _add_weights, search, packet, job, state, own_leaf(search, packet), 0, 0, end)
    store(job[-1], packet * LANES, state[0])
    return visited


@inline
def _wants_weight(search: Any, packet: int, job: Any, state: Any, node: int, at: int, height: int) -> Any:
    squared_radius, _, node_weights, enough, _ = job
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


def least_label_within(
    tree: Tree, squared_radius: float, labels: HostArray, node_labels: HostArray, queries: Tree, wanted: HostArray
) -> HostArray:
    least = np.where(wanted, np.int32(NONE), np.int32(0))  # nothing beats 0, so those rows never search
    search_packets(_least_label_within, tree, queries, (squared_radius, labels, node_labels, least))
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
