"""Searches within a radius: weights in reach, and the least label in reach."""

from typing import Any

import numpy as np

from gpuclust._arrays import HostArray
from gpuclust._ops.cpu.jit import kernel
from gpuclust._ops.cpu.simd import ALL_LANES, LANES, doubles, ints, load, minimum, select, store
from gpuclust._ops.cpu.walk import WORK_PER_CALL, box_distances, find_hits, node_at, panels_of, run_packets, skip
from gpuclust._ops.rounding import difference_error
from gpuclust._ops.tree import NONE, Tree


def weigh_neighbors(
    tree: Tree, squared_radius: float, weights: HostArray, node_weights: HostArray, need: float
) -> HostArray:
    totals = np.empty(len(weights))
    run_packets(_weigh, tree, tree, squared_radius, difference_error(tree.X), weights, node_weights, need, totals)
    return totals


@kernel
def _weigh(
    packet: int,
    stop: int,
    hits: HostArray,
    tree: Any,
    squared_radius: float,
    error: Any,
    weights: HostArray,
    node_weights: HostArray,
    need: float,
    totals: HostArray,
) -> int:
    queries, radii, work = tree.panels, doubles(squared_radius), 0
    while packet < stop and work < WORK_PER_CALL:
        home, at, height = packet * LANES // tree.leaf_rows, 0, 0
        total, counted_up_to, short = doubles(0.0), ints(0), ALL_LANES
        while short and at < 1 << tree.depth:
            node, work = node_at(tree, home, at, height), work + queries.shape[1]
            lanes = short & (counted_up_to <= ints(at)) if node_weights[node] > 0 else 0
            if lanes:
                lanes &= box_distances(tree, node, queries, packet, False) <= radii
            if lanes and height > 0:
                whole = lanes & (box_distances(tree, node, queries, packet, True) <= radii)
                total = select(whole, total + doubles(node_weights[node]), total)
                counted_up_to = select(whole, ints(at + (1 << height)), counted_up_to)
                if lanes != whole:
                    height -= 1
                    continue
            elif lanes:
                for panel in panels_of(tree, at ^ home):
                    find_hits(tree, panel, queries, packet, lanes, radii, error, hits)
                    for row in range(LANES):
                        total = select(hits[row], total + doubles(weights[np.uint64(panel * LANES + row)]), total)
            short = total < doubles(need)
            at, height = skip(at, height)
        store(totals, packet * LANES, total)
        packet += 1
    return packet


def least_labels(
    tree: Tree, squared_radius: float, labels: HostArray, node_labels: HostArray, queries: Tree, wanted: HostArray
) -> HostArray:
    least = np.where(wanted, np.int32(NONE), np.int32(0))  # nothing beats 0, so those rows never search
    error = difference_error(tree.X)
    run_packets(_lower_labels, queries, tree, squared_radius, error, labels, node_labels, queries.panels, least)
    return least


@kernel
def _lower_labels(
    packet: int,
    stop: int,
    hits: HostArray,
    tree: Any,
    squared_radius: float,
    error: Any,
    labels: HostArray,
    node_labels: HostArray,
    queries: HostArray,
    result: HostArray,
) -> int:
    radii, work = doubles(squared_radius), 0
    while packet < stop and work < WORK_PER_CALL:
        least, at, height = load(result, packet * LANES), 0, tree.depth
        while at < 1 << tree.depth:
            node, work = node_at(tree, 0, at, height), work + queries.shape[1]
            lanes = ints(node_labels[node]) < least
            if lanes:
                lanes &= box_distances(tree, node, queries, packet, False) <= radii
            if lanes and height > 0:
                height -= 1
                continue
            if lanes:
                for panel in panels_of(tree, at):
                    find_hits(tree, panel, queries, packet, lanes, radii, error, hits)
                    for row in range(LANES):
                        least = select(hits[row], minimum(least, ints(labels[np.uint64(panel * LANES + row)])), least)
            at, height = skip(at, height)
        store(result, packet * LANES, least)
        packet += 1
    return packet
