"""The k nearest rows of each query, from a scan.

Each query keeps as *candidates* the rows with the least lower bounds, a few more than k, and the reference ranks those.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.cpu.heaps import is_after, replace_top, sort_heap
from gpuclust._ops.cpu.jit import inline, kernel, round_up, task_spans
from gpuclust._ops.cpu.scan import (
    Extent,
    Meeting,
    Scan,
    Scratch,
    Side,
    could_scan,
    probed_packets,
    prunes_little,
    scan_blocks,
)
from gpuclust._ops.cpu.simd import LANES, floats, lane_of, load, lowest_bit
from gpuclust._ops.cpu.tile import reference_distances_to_four
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import DifferenceError
from gpuclust._ops.shared.tree import NONE, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all

SPARE_CANDIDATES = 3  # and an eighth of k; more leave fewer ties to the walk, but keep the limits looser
ALWAYS_SCANNED = 1 << 24  # up to this many pairs are scanned with no probe, which would cost a good share of the scan


class _Candidates(NamedTuple):
    """A heap of candidates for each query position, with the greatest lower bound on top."""

    bounds: HostArray  # (queries, candidates): lower bounds on squared distances, in the scan's frame
    positions: HostArray  # of the rows that go with those bounds


def is_worth_scanning(tree: Tree, queries: Tree, k: int) -> bool:
    """Return whether a scan is likely to find the k nearest rows sooner than a walk."""
    if not could_scan(queries):
        return False
    if len(tree.X) * len(queries.X) <= ALWAYS_SCANNED:
        return True
    # Scanning a few packets shows how far a walk would have to search.
    sample = queries.panels[probed_packets(queries)]
    scan = Scan(tree, LANES * len(sample), is_symmetric=False)
    kth_bounds = _candidates(scan, tree, sample, k).bounds[:, 0]
    return prunes_little(tree, queries, kth_bounds.astype(float) / scan.scale**2)


def scan_nearest(tree: Tree, queries: Tree, k: int) -> tuple[HostArray, HostArray, HostArray]:
    """Return the squared distances and numbers of the k nearest rows, by query position, and the unsure positions.

    A query is unsure if near ties leave room for a row outside its candidates to be one of its k nearest. The caller
    must search for those queries again.
    """
    n, d = queries.X.shape
    scan = Scan(tree, n, is_symmetric=queries is tree)
    n_candidates = min(k + SPARE_CANDIDATES + k // 8, len(tree.X))
    candidates = _candidates(scan, tree, queries.panels, n_candidates)
    distances = np.full((n, k), np.inf)
    indices = np.full((n, k), NONE, np.int32)
    is_sure = np.empty(n, bool)

    def rank(part: slice) -> None:
        _rank(
            tree.points,
            tree.order,
            queries.points,
            scan.scale**2,
            tree.error,
            queries.order[part],
            candidates.bounds[part],
            candidates.positions[part],
            distances[part],
            indices[part],
            is_sure[part],
        )

    run_all(rank, task_spans(n, 32 * k * (d + LANES)))
    has_other_rows = n_candidates < len(tree.X)
    return distances, indices, np.flatnonzero(~is_sure & has_other_rows)


def _candidates(scan: Scan, tree: Tree, query_panels: HostArray, count: int) -> _Candidates:
    """Return the `count` rows with the least lower bounds for each query."""
    n_positions = round_up(scan.n_queries, LANES)
    heaps = _Candidates(
        np.full((n_positions, count), np.inf, np.float32), np.full((n_positions, count), NONE, np.int32)
    )
    scan.run_rounds(_keep_least, *scan.open_sides(tree, query_panels), heaps)
    return heaps


@kernel
def _keep_least(
    queries: Side, rows: Side, extent: Extent, is_symmetric: bool, scratch: Scratch, heaps: _Candidates
) -> int:
    return scan_blocks(_offer, queries, rows, extent, is_symmetric, scratch, heaps)


@inline
def _offer(heaps: _Candidates, state: int, queries: Side, rows: Side, meeting: Meeting) -> int:
    """Offer a row to the heaps of a packet's queries and, if the meeting is mutual, the queries to the row's heap."""
    first = meeting.packet * LANES
    position = meeting.position
    lower = meeting.lower
    takers = meeting.lanes & (lower < load(queries.limits, first))
    while takers:
        lane = lowest_bit(takers)
        takers &= takers - 1
        _insert(heaps, queries.limits, first + lane, lane_of(lower, lane), position)
    offered = meeting.lanes & (lower < floats(rows.limits[position])) if meeting.is_mutual else 0
    while offered:
        lane = lowest_bit(offered)
        offered &= offered - 1
        if lane_of(lower, lane) < rows.limits[position]:  # each insertion may have lowered the limit
            _insert(heaps, rows.limits, position, lane_of(lower, lane), first + lane)
    return state


@inline
def _insert(heaps: _Candidates, limits: HostArray, owner: int, bound: float, position: int) -> None:
    """Replace the worst candidate of the query at `owner`, and lower its limit to the bound of the new worst."""
    bounds = heaps.bounds[np.uint64(owner)]
    positions = heaps.positions[np.uint64(owner)]
    replace_top(bounds, positions, len(bounds), bound, position)
    limits[np.uint64(owner)] = bounds[0]


@kernel
def _rank(
    points: Points,
    order: HostArray,
    query_points: Points,
    squared_scale: float,
    error: DifferenceError,
    query_order: HostArray,
    bounds: HostArray,
    positions: HostArray,
    distances: HostArray,
    indices: HostArray,
    is_sure: HostArray,
) -> None:
    """Measure each query's candidates by the reference, and write the nearest k to `distances` and `indices`, in order.

    Candidates are taken by rising lower bound, four at a time. An answer is sure once a bound is past the kth distance
    so far, because those of all later candidates, and of all other rows, then are too.
    """
    for query in range(len(is_sure)):
        sort_heap(bounds[query], positions[query])
        nearest = distances[query]  # a heap, with the kth distance on top
        rows = indices[query]
        listed = positions[query]
        last = len(listed) - 1
        for place in range(len(listed)):
            limit = (nearest[0] * (1 + error.relative) + error.floor) * squared_scale
            is_sure[query] = bounds[query, place] > limit
            if is_sure[query]:
                break
            if place % 4 == 0:
                four = (
                    order[listed[place]],
                    order[listed[min(place + 1, last)]],
                    order[listed[min(place + 2, last)]],
                    order[listed[min(place + 3, last)]],
                )
                squared = reference_distances_to_four(query_points, query_order[query], points, four)
            if is_after(nearest[0], rows[0], squared[place % 4], four[place % 4]):
                replace_top(nearest, rows, len(rows), squared[place % 4], four[place % 4])
        sort_heap(nearest, rows)
