"""Each component's shortest edge to another component: the search in one round of Borůvka's method.

A row searches only as far as its component's *bound*, the shortest edge that the component is known to have. Threads
may race to lower that bound. Whichever wins, it is the length of an edge that a row has recorded.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.scan import (
    LARGEST_LIMIT,
    Extent,
    Limiter,
    Meeting,
    Scan,
    Scratch,
    Side,
    could_scan,
    limit_for,
    probed_packets,
    prunes_little,
    scan_blocks,
)
from gpuclust._ops.cpu.simd import LANES, doubles, floats, gather, ints, lane_of, load, lowest_bit, maximum, select
from gpuclust._ops.cpu.tile import reference_distance
from gpuclust._ops.cpu.walk import (
    Search,
    box_distances,
    each_packet,
    exact_distances,
    find_hits,
    own_leaf,
    search_packets,
    walk,
)
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import EVERYWHERE, Outside, Tree
from gpuclust._runtime.arrays import HostArray


class _EdgeWalkJob(NamedTuple):
    """The arrays that a walk for the shortest edges reads and updates."""

    outside: Outside
    bounds: HostArray  # by component


class _EdgeState(NamedTuple):
    """The shortest edge that each lane has found."""

    lanes: int  # those that could still find a shorter one
    best: Any  # its length, or the component's bound while there is none
    partners: Any  # the position at its other end, or -1


class _EdgeScanJob(NamedTuple):
    """The arrays that a scan for the shortest edges reads and updates."""

    outside: Outside
    bounds: HostArray  # by component
    best: HostArray  # by position: the length that an edge must be under to be recorded
    points: Points
    order: HostArray
    limiter: Limiter


def shortest_edges(tree: Tree, outside: Outside, n_components: int, skipped: int) -> HostArray:
    """Return the position at which each component's shortest edge starts. The skipped component's is any position.

    The edge's length and its other end are left at that position in `outside.lengths` and `outside.partners`.
    """
    n = len(tree.X)
    bounds = np.full(n_components, EVERYWHERE)
    starts = np.zeros(n_components, np.int32)
    _least_recorded(outside, n, bounds, starts)
    bounds[skipped] = -1  # no edge is shorter, so its rows don't search
    if could_scan(tree) and prunes_little(tree, tree, _probed_radii(tree, outside, bounds)):
        _scan(tree, outside, bounds)
    else:
        search_packets(_walk_outside, tree, tree, _EdgeWalkJob(outside, bounds))
    bounds[:] = EVERYWHERE  # a race may have left a bound above the least
    _least_recorded(outside, n, bounds, starts)
    return starts


@kernel
def _least_recorded(outside: Outside, n: int, bounds: HostArray, starts: HostArray) -> None:
    """Lower each component's bound to the shortest edge that its rows have recorded, and note where that starts.

    An edge whose other end has since joined the same component is forgotten.
    """
    for position in range(n):
        own = np.uint64(outside.components[position])
        partner = outside.partners[position]
        if partner < 0:
            continue
        if outside.components[np.uint64(partner)] == outside.components[position]:
            outside.partners[position] = -1
        elif outside.lengths[position] < bounds[own]:
            bounds[own] = outside.lengths[position]
            starts[own] = position


@kernel
def _walk_outside(packet: int, stop: int, search: Search, job: _EdgeWalkJob) -> int:
    return each_packet(_search_packet, packet, stop, search, job)


@inline
def _search_packet(search: Search, packet: int, job: _EdgeWalkJob) -> int:
    """Record the shortest edges of one packet's rows, and return the number of nodes visited.

    A row searches only if it has no recorded edge, and could have one that is under its component's bound.
    """
    outside = job.outside
    first = packet * LANES
    bounds = gather(job.bounds, maximum(load(outside.components, first), ints(0)))
    lanes = (load(outside.partners, first) < ints(0)) & (load(outside.lengths, first) < bounds)
    if not lanes:
        return 1
    state = _EdgeState(lanes, bounds, ints(-1))
    home = own_leaf(search, packet)
    state, visited = walk(
        _wants_edge, _offer_rows, search, packet, job, state, home=home, at=0, height=0, end=1 << search.tree.depth
    )
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        length = lane_of(state.best, lane)
        own = np.uint64(outside.components[first + lane])
        outside.lengths[first + lane] = length
        outside.partners[first + lane] = lane_of(state.partners, lane)
        if length < job.bounds[own]:
            job.bounds[own] = length
    return visited


@inline
def _wants_edge(
    search: Search, packet: int, job: _EdgeWalkJob, state: _EdgeState, node: int, at: int, height: int
) -> tuple[int, _EdgeState]:
    """Return the lanes that could have a shorter edge to another component in a node, and the unchanged state."""
    outside = job.outside
    lanes = state.lanes & (doubles(outside.node_floors[np.uint64(node)]) < state.best)
    lanes &= ~(load(outside.components, packet * LANES) == ints(outside.node_components[np.uint64(node)]))
    if lanes:
        lanes &= box_distances(search, packet, node, farthest=False) < state.best
    return lanes, state


@inline
def _offer_rows(
    search: Search, packet: int, job: _EdgeWalkJob, state: _EdgeState, panel: int, lanes: int
) -> _EdgeState:
    """Try the edges from some lanes to a panel's rows, and return the state with the shorter ones taken."""
    outside = job.outside
    first = packet * LANES
    best = state.best
    partners = state.partners
    own = load(outside.components, first)
    own_floors = load(outside.floors, first)
    rows = find_hits(search, packet, panel, lanes, best)
    while rows:
        row = lowest_bit(rows)
        rows &= rows - 1
        position = np.uint64(panel * LANES + row)
        floor = doubles(outside.floors[position])
        takers = search.hits[row] & (floor < best) & ~(own == ints(outside.components[position]))
        if takers:
            lengths = maximum(exact_distances(search, packet, np.int64(position), takers), maximum(floor, own_floors))
            takers &= lengths < best
            best = select(takers, lengths, best)
            partners = select(takers, ints(position), partners)
    could_improve = load(outside.lengths, first) < best
    return _EdgeState(state.lanes & could_improve, best, partners)


def _probed_radii(tree: Tree, outside: Outside, bounds: HostArray) -> HostArray:
    """Estimate the squared radius that each row of the probed packets will search, with -1 for those that won't.

    That is the component's bound or, while the component has none, the least length that the row's edge could have.
    """
    positions = (LANES * probed_packets(tree)[:, None] + np.arange(LANES)).ravel()
    lengths = outside.lengths[positions]
    limits = bounds[outside.components[positions]]
    is_wanted = (outside.partners[positions] < 0) & (lengths < limits)
    return np.where(is_wanted, np.where(limits < EVERYWHERE, limits, lengths), -1.0)


def _scan(tree: Tree, outside: Outside, bounds: HostArray) -> None:
    """Record in `outside` the rows' shortest edges that are under their components' bounds, by a scan of all pairs."""
    scan = Scan(tree, len(tree.X), is_symmetric=True)
    best = bounds[outside.components]
    is_wanted = (outside.partners < 0) & (outside.lengths < best)
    factor, offset = scan.limiter
    with np.errstate(over="ignore"):
        limits = np.where(is_wanted, np.minimum(best * factor + offset, LARGEST_LIMIT), -np.inf)
    side = Side(tree.panels, len(tree.X), limits.astype(np.float32))
    scan.run_rounds(
        _scan_outside, side, side, _EdgeScanJob(outside, bounds, best, tree.points, tree.order, scan.limiter)
    )
    outside.lengths[is_wanted] = best[is_wanted]


@kernel
def _scan_outside(
    queries: Side, rows: Side, extent: Extent, is_symmetric: bool, scratch: Scratch, job: _EdgeScanJob
) -> int:
    return scan_blocks(_offer_pairs, queries, rows, extent, is_symmetric, scratch, job)


@inline
def _offer_pairs(job: _EdgeScanJob, state: int, queries: Side, rows: Side, meeting: Meeting) -> int:
    """Measure the edges between a packet and a row that could be the shortest of either end, and record them."""
    outside = job.outside
    first = meeting.packet * LANES
    position = meeting.position
    floors = maximum(load(outside.floors, first), doubles(outside.floors[position]))
    for_queries = (meeting.lower <= load(queries.limits, first)) & (floors < load(job.best, first))
    for_row = 0
    if meeting.is_mutual:
        for_row = (meeting.lower <= floats(rows.limits[position])) & (floors < doubles(job.best[position]))
    same_component = load(outside.components, first) == ints(outside.components[position])
    lanes = meeting.lanes & (for_queries | for_row) & ~same_component
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        squared = reference_distance(job.points, job.order[first + lane], job.points, job.order[position])
        length = max(squared, lane_of(floors, lane))
        if for_queries >> lane & 1:
            _record(job, queries.limits, first + lane, length, position)
        if for_row >> lane & 1:
            _record(job, queries.limits, position, length, first + lane)
    return state


@inline
def _record(job: _EdgeScanJob, limits: HostArray, position: int, length: float, partner: int) -> None:
    """Keep a row's edge to `partner` if it is the component's shortest yet, and tighten the row's limit."""
    outside = job.outside
    bounds = job.bounds
    best = job.best
    own = outside.components[position]
    if length < best[position]:
        best[position] = length
        outside.partners[position] = partner
        bounds[own] = min(bounds[own], length)
    if bounds[own] < best[position]:  # another row of the component has a shorter edge
        best[position] = bounds[own]
        outside.partners[position] = -1
    is_done = best[position] <= outside.lengths[position]
    limits[position] = -np.inf if is_done else limit_for(best[position], job.limiter)
