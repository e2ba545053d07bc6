"""Each component's shortest edge. A row searches only as far as the shortest that its component is known to have.

Threads may race to lower that bound. Whichever wins, it is the length of an edge that a row has recorded.
"""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.scan import Scan, Side, could_scan, probed_packets, prunes_little, scan_blocks
from gpuclust._ops.cpu.simd import LANES, doubles, floats, gather, ints, lane_of, load, lowest_bit, maximum, select
from gpuclust._ops.cpu.tile import reference_distance
from gpuclust._ops.cpu.walk import (
    box_distances,
    each_packet,
    exact_distances,
    find_hits,
    own_leaf,
    search_packets,
    walk,
)
from gpuclust._ops.shared.tree import EVERYWHERE, Outside, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import run_all

LARGEST_LIMIT = 2.0**127


def shortest_edges(tree: Tree, outside: Outside, n_components: int, skipped: int) -> HostArray:
    bounds, n = np.full(n_components, EVERYWHERE), len(tree.X)
    starts = np.zeros(n_components, np.int32)
    _least_recorded(outside, n, bounds, starts)
    bounds[skipped] = -1
    if could_scan(tree) and prunes_little(tree, tree, _probed_radii(tree, outside, bounds)):
        _scan(tree, outside, bounds)
    else:
        search_packets(_walk_outside, tree, tree, (outside, bounds))
    bounds[:] = EVERYWHERE
    _least_recorded(outside, n, bounds, starts)
    return starts


@kernel
def _least_recorded(outside: Any, n: int, bounds: HostArray, starts: HostArray) -> None:
    """It also forgets the partners that have joined their row's component."""
    for position in range(n):
        own, partner = np.uint64(outside.components[position]), outside.partners[position]
        if partner < 0:
            continue
        if outside.components[np.uint64(partner)] == outside.components[position]:
            outside.partners[position] = -1
        elif outside.lengths[position] < bounds[own]:
            bounds[own], starts[own] = outside.lengths[position], position


@kernel
def _walk_outside(packet: int, stop: int, search: Any, job: Any) -> int:
    return each_packet(_search_packet, packet, stop, search, job)


@inline
def _search_packet(search: Any, packet: int, job: Any) -> int:
    """The state is the lanes that could still do better, each one's shortest length, and its partner."""
    (outside, bounds), first = job, packet * LANES
    best = gather(bounds, maximum(load(outside.components, first), ints(0)))
    lanes = (load(outside.partners, first) < ints(0)) & (load(outside.lengths, first) < best)
    if not lanes:
        return 1
    home, end = own_leaf(search, packet), 1 << search.tree.depth
    (_, best, partners), visited = walk(
        _wants_edge, _offer_rows, search, packet, job, (lanes, best, ints(-1)), home, 0, 0, end
    )
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        length, own = lane_of(best, lane), np.uint64(outside.components[first + lane])
        outside.lengths[first + lane], outside.partners[first + lane] = length, lane_of(partners, lane)
        if length < bounds[own]:
            bounds[own] = length
    return visited


@inline
def _wants_edge(search: Any, packet: int, job: Any, state: Any, node: int, at: int, height: int) -> Any:
    outside, (lanes, best, _) = job[0], state
    lanes &= doubles(outside.node_floors[np.uint64(node)]) < best
    lanes &= ~(load(outside.components, packet * LANES) == ints(outside.node_components[np.uint64(node)]))
    if lanes:
        lanes &= box_distances(search, packet, node, False) < best
    return lanes, state


@inline
def _offer_rows(search: Any, packet: int, job: Any, state: Any, panel: int, wanting: int) -> Any:
    outside, (lanes, best, partners), first = job[0], state, packet * LANES
    own, own_floors = load(outside.components, first), load(outside.floors, first)
    rows = find_hits(search, packet, panel, wanting, best)
    while rows:
        position = np.uint64(panel * LANES + lowest_bit(rows))
        floor = doubles(outside.floors[position])
        takers = search.hits[lowest_bit(rows)] & (floor < best) & ~(own == ints(outside.components[position]))
        rows &= rows - 1
        if takers:
            lengths = maximum(exact_distances(search, packet, np.int64(position), takers), maximum(floor, own_floors))
            takers &= lengths < best
            best, partners = select(takers, lengths, best), select(takers, ints(position), partners)
    return lanes & (load(outside.lengths, first) < best), best, partners


def _probed_radii(tree: Tree, outside: Outside, bounds: HostArray) -> HostArray:
    positions = (LANES * probed_packets(tree)[:, None] + np.arange(LANES)).ravel()
    lengths, limits = outside.lengths[positions], bounds[outside.components[positions]]
    is_wanted = (outside.partners[positions] < 0) & (lengths < limits)
    return np.where(is_wanted, np.where(limits < EVERYWHERE, limits, lengths), -1.0)


def _scan(tree: Tree, outside: Outside, bounds: HostArray) -> None:
    scan, best = Scan(tree, len(tree.X), is_symmetric=True), bounds[outside.components]
    is_wanted = (outside.partners < 0) & (outside.lengths < best)
    margin = (1 + tree.error.relative + 2.0**-22) * scan.scale**2, tree.error.floor * scan.scale**2 + 2.0**-120
    with np.errstate(over="ignore"):
        limits = np.where(is_wanted, np.minimum(best * margin[0] + margin[1], LARGEST_LIMIT), -np.inf)
    side, rounds = Side(tree.panels, len(tree.X), limits.astype(np.float32)), list(scan.rounds())
    job = outside, bounds, best, tree.points, tree.order, margin
    with progress("gpuclust", len(rounds)) as advance:
        for tasks in rounds:
            run_all(lambda task: scan.run(_scan_outside, side, side, task, job), tasks)
            advance()
    outside.lengths[is_wanted] = best[is_wanted]


@kernel
def _scan_outside(queries: Any, rows: Any, ends: Any, is_symmetric: bool, scratch: Any, job: Any) -> int:
    return scan_blocks(_offer_pairs, queries, rows, ends, is_symmetric, scratch, job)


@inline
def _offer_pairs(
    job: Any, state: int, queries: Any, packet: int, lanes: int, rows: Any, at: int, lower: Any, _: Any, mutual: bool
) -> int:
    outside, _, best, points, order, _ = job
    first = packet * LANES
    floors = maximum(load(outside.floors, first), doubles(outside.floors[at]))
    takers = (lower <= load(queries.limits, first)) & (floors < load(best, first))
    givers = (lower <= floats(rows.limits[at])) & (floors < doubles(best[at])) if mutual else 0
    pairs = lanes & (takers | givers) & ~(load(outside.components, first) == ints(outside.components[at]))
    while pairs:
        lane = lowest_bit(pairs)
        pairs &= pairs - 1
        length = max(reference_distance(points, order[first + lane], points, order[at]), lane_of(floors, lane))
        if takers >> lane & 1:
            _record(job, queries.limits, first + lane, length, at)
        if givers >> lane & 1:
            _record(job, queries.limits, at, length, first + lane)
    return state


@inline
def _record(job: Any, limits: HostArray, position: int, length: float, partner: int) -> None:
    outside, bounds, best, _, _, margin = job
    own = outside.components[position]
    if length < best[position]:
        best[position], outside.partners[position] = length, partner
        bounds[own] = min(bounds[own], length)
    if bounds[own] < best[position]:
        best[position], outside.partners[position] = bounds[own], -1
    is_done = best[position] <= outside.lengths[position]
    limits[position] = -np.inf if is_done else min(best[position] * margin[0] + margin[1], LARGEST_LIMIT)
