"""Each cluster's cheapest partner under Ward's method, in one search. `_index/partners.py` states the contract.

A merge costs the squared distance over the sum of the two clusters' *lightnesses*, the reciprocals of their weights. So
a partner that is cheaper than the best so far must lie within a radius that grows with its lightness.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel, points_argument
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.scan import Extent, Limiter, Meeting, Scan, Scratch, Side, limit_for, scan_blocks
from gpuclust._ops.cpu.scan_nearest import is_worth_scanning
from gpuclust._ops.cpu.simd import LANES, doubles, ints, load, lowest_bit, maximum, minimum, select, store, widen
from gpuclust._ops.cpu.tile import as_panels, reference_distance
from gpuclust._ops.cpu.tree import build_tree
from gpuclust._ops.cpu.walk import Search, box_distances, each_packet, exact_distances, find_hits, search_packets, walk
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import EVERYWHERE, NONE, Tree
from gpuclust._runtime.arrays import HostArray

ROUNDING = 1 + 2.0**-50  # widens a radius by more than the roundings between it and a cost
LEAST_COST = 2.0**-1022  # under this, a cost may have lost digits to underflow
USUAL_RANK = 4  # of the partner among the nearest clusters; it only steers the choice between a walk and a scan


class _Best(NamedTuple):
    """The cheapest partners so far: arrays by query position, or else the vectors of one packet."""

    costs: Any
    squared: Any  # the distances to them
    partners: Any


class _Job(NamedTuple):
    """The arguments and the result of a search."""

    lightness: HostArray  # by position
    node_lightness: HostArray  # the greatest in each node
    own_positions: HostArray  # of each query in the tree
    own_lightness: HostArray  # by query position
    best: _Best


class _ScanJob(NamedTuple):
    """The same for a scan, with what it needs to measure a pair by the reference."""

    job: _Job
    points: Points
    order: HostArray
    limiter: Limiter


def find_partners(centers: HostArray, weights: HostArray, seekers: HostArray) -> tuple[HostArray, HostArray]:
    tree = build_tree(Points(centers), centers)
    is_seeker = np.zeros(len(centers), bool)
    is_seeker[tree.position_of[seekers]] = True
    positions = np.flatnonzero(is_seeker).astype(np.int32)
    queries = tree if len(seekers) == len(centers) else _as_queries(tree, positions)
    padded = np.pad(positions, (0, -len(positions) % LANES), mode="edge")

    lightness = tree.by_position(1 / weights, padding=0)
    best = _Best(np.full(len(padded), EVERYWHERE), np.zeros(len(padded)), np.full(len(padded), NONE, np.int32))
    job = _Job(lightness, -tree.node_least(-lightness, 0.0), padded, lightness[padded], best)
    if is_worth_scanning(tree, queries, USUAL_RANK):
        _scan(tree, queries, job)
    else:
        search_packets(_walk_for_partners, tree, queries, job)

    places = np.empty(len(centers), np.int32)
    places[tree.order[positions]] = np.arange(len(positions), dtype=np.int32)
    return best.costs[places[seekers]], best.partners[places[seekers]]


def _as_queries(tree: Tree, positions: HostArray) -> Tree:
    """Return the rows at these rising positions as queries. They keep the tree's order, so packets are compact."""
    rows = tree.X.take(tree.order[positions], axis=0)
    return tree._replace(points=points_argument(Points(rows)), panels=as_panels(rows, np.float64))


@inline
def _squared_radii(costs: Any, lightness: Any) -> Any:
    """Return the squared distances beyond which merges of this summed lightness cost more than these costs."""
    return minimum(maximum(costs, doubles(LEAST_COST)) * lightness * doubles(ROUNDING), doubles(EVERYWHERE))


@inline
def _beats(cost: Any, squared: Any, partner: Any, best: _Best) -> Any:
    """Return whether, or in which lanes, a partner is cheaper than the best, or else nearer, or else lower."""
    wins_tie = (squared < best.squared) | ((squared == best.squared) & (partner < best.partners))
    return (cost < best.costs) | ((cost == best.costs) & wins_tie)


@kernel
def _walk_for_partners(packet: int, stop: int, search: Search, job: _Job) -> int:
    return each_packet(_search_packet, packet, stop, search, job)


@inline
def _search_packet(search: Search, packet: int, job: _Job) -> int:
    """Find one packet's partners, and return the number of nodes visited."""
    first = packet * LANES
    home = job.own_positions[first + LANES // 2] // search.tree.leaf_rows
    best = _Best(doubles(EVERYWHERE), doubles(0.0), ints(NONE))
    best, visited = walk(
        _wants_cheaper, _offer_rows, search, packet, job, best, home=home, at=0, height=0, end=1 << search.tree.depth
    )
    store(job.best.costs, first, best.costs)
    store(job.best.partners, first, best.partners)
    return visited


@inline
def _node_radii(packet: int, job: _Job, best: _Best, node: int) -> Any:
    """Return the squared distance within which each lane could have a cheaper partner in a node."""
    return _squared_radii(best.costs, load(job.own_lightness, packet * LANES) + doubles(job.node_lightness[node]))


@inline
def _wants_cheaper(search: Search, packet: int, job: _Job, best: _Best, node: int, at: int, height: int) -> Any:
    """Return the lanes for which a node could hold a cheaper partner, and the unchanged state."""
    return box_distances(search, packet, node, farthest=False) <= _node_radii(packet, job, best, node), best


@inline
def _offer_rows(search: Search, packet: int, job: _Job, best: _Best, panel: int, lanes: int) -> _Best:
    """Give each row of a panel to the lanes whose partner it beats, and return the new state."""
    tree = search.tree
    leaf = (1 << tree.depth) + panel * LANES // tree.leaf_rows
    own_positions = load(job.own_positions, packet * LANES)
    own_lightness = load(job.own_lightness, packet * LANES)
    rows = find_hits(search, packet, panel, lanes, _node_radii(packet, job, best, leaf))
    rows &= first_lanes(max(len(tree.points.X) - panel * LANES, 0))
    while rows:
        position = panel * LANES + lowest_bit(rows)
        rows &= rows - 1
        takers = search.hits[position % LANES] & ~(own_positions == ints(position))
        squared = exact_distances(search, packet, position, takers)
        costs = squared / (own_lightness + doubles(job.lightness[position]))
        partner = ints(tree.order[position])
        takers &= _beats(costs, squared, partner, best)
        best = _Best(
            select(takers, costs, best.costs),
            select(takers, squared, best.squared),
            select(takers, partner, best.partners),
        )
    return best


def _scan(tree: Tree, queries: Tree, job: _Job) -> None:
    """Fill `job.best` by a scan of all pairs."""
    scan = Scan(tree, len(queries.X), is_symmetric=queries is tree)
    query_side, row_side = scan.open_sides(tree, queries.panels)
    scan.run_rounds(_scan_for_partners, query_side, row_side, _ScanJob(job, tree.points, tree.order, scan.limiter))


@kernel
def _scan_for_partners(
    queries: Side, rows: Side, extent: Extent, is_symmetric: bool, scratch: Scratch, scan_job: _ScanJob
) -> int:
    return scan_blocks(_offer_pairs, queries, rows, extent, is_symmetric, scratch, scan_job)


@inline
def _offer_pairs(scan_job: _ScanJob, state: int, queries: Side, rows: Side, meeting: Meeting) -> int:
    """Measure the pairs of a packet and a row that could be the cheapest of either end, and record them."""
    job, points, order, limiter = scan_job
    first = meeting.packet * LANES
    position = meeting.position
    lightness = load(job.own_lightness, first) + doubles(job.lightness[position])
    costs = load(job.best.costs, first)
    if meeting.is_mutual:  # a row is then the query of its own position
        costs = maximum(costs, doubles(job.best.costs[position]))
    limits = _squared_radii(costs, lightness) * doubles(limiter.factor) + doubles(limiter.offset)
    lanes = meeting.lanes & (widen(meeting.lower) <= limits) & ~(load(job.own_positions, first) == ints(position))
    while lanes:
        query = first + lowest_bit(lanes)
        lanes &= lanes - 1
        own = job.own_positions[query]
        squared = reference_distance(points, order[own], points, order[position])
        cost = squared / (job.lightness[own] + job.lightness[position])
        _record(scan_job, queries.limits, query, cost, squared, order[position])
        if meeting.is_mutual:
            _record(scan_job, queries.limits, position, cost, squared, order[own])
    return state


@inline
def _record(scan_job: _ScanJob, limits: HostArray, query: int, cost: float, squared: float, partner: int) -> None:
    """Keep a query's partner if it is the best yet, and shrink the query's limit to what the lightest cluster needs."""
    job = scan_job.job
    best = job.best
    if _beats(cost, squared, partner, _Best(best.costs[query], best.squared[query], best.partners[query])):
        best.costs[query] = cost
        best.squared[query] = squared
        best.partners[query] = partner
        lightness = job.own_lightness[query] + job.node_lightness[1]  # the root's
        limits[query] = limit_for(max(cost, LEAST_COST) * lightness * ROUNDING, scan_job.limiter)
