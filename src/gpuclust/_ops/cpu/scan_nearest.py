"""The k nearest rows from a scan. Each query keeps the rows of least lower bound, and the reference ranks those."""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.heaps import is_after, replace_top, sort_heap
from gpuclust._ops.cpu.jit import inline, kernel, round_up, task_spans
from gpuclust._ops.cpu.scan import Scan, Side, could_scan, probed_packets, prunes_little, scan_blocks
from gpuclust._ops.cpu.simd import LANES, floats, lane_of, load, lowest_bit
from gpuclust._ops.cpu.tile import reference_distance
from gpuclust._ops.shared.tree import NONE, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import run_all

SPARE_CANDIDATES = 3  # and an eighth of k; more leave fewer ties to the walk, but keep the limits looser
ALWAYS_SCANNED = 1 << 24  # pairs; a probe would cost a good share of this


def is_worth_scanning(tree: Tree, queries: Tree, k: int) -> bool:
    if not could_scan(queries) or len(tree.X) * len(queries.X) <= ALWAYS_SCANNED:
        return could_scan(queries)
    sample = queries.panels[probed_packets(queries)]
    scan = Scan(tree, LANES * len(sample), is_symmetric=False)
    return prunes_little(tree, queries, _candidates(scan, tree, sample, k)[0][:, 0].astype(float) / scan.scale**2)


def scan_nearest(tree: Tree, queries: Tree, k: int) -> tuple[HostArray, HostArray, HostArray]:
    """Squared distances and rows by position, and the positions whose answers ties have left unsure."""
    (n, d), scan = queries.X.shape, Scan(tree, len(queries.X), queries is tree)
    bounds, positions = _candidates(scan, tree, queries.panels, min(k + SPARE_CANDIDATES + k // 8, len(tree.X)))
    distances, indices, is_sure = np.full((n, k), np.inf), np.full((n, k), NONE, np.int32), np.empty(n, bool)

    def rank(part: slice) -> None:
        arrays = (x[part] for x in (queries.order, bounds, positions, distances, indices, is_sure))
        _rank(tree.points, tree.order, queries.points, scan.scale**2, tree.error, *arrays)

    run_all(rank, task_spans(n, 32 * k * (d + LANES)))
    return distances, indices, np.flatnonzero(~is_sure & (bounds.shape[1] < len(tree.X)))


def _candidates(scan: Scan, tree: Tree, query_panels: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """A heap of lower bounds and positions for each query."""
    shape = round_up(scan.n_queries, LANES), count
    heaps = np.full(shape, np.inf, np.float32), np.full(shape, NONE, np.int32)
    queries = Side(query_panels, scan.n_queries, np.full(shape[0], np.inf, np.float32))
    queries.limits[scan.n_queries :] = -np.inf
    rows = queries if scan.is_symmetric else Side(tree.panels, scan.n, np.full(len(tree.order), -np.inf, np.float32))
    rounds = list(scan.rounds())
    with progress("gpuclust", len(rounds)) as advance:
        for tasks in rounds:
            run_all(lambda task: scan.run(_keep_least, queries, rows, task, heaps), tasks)
            advance()
    return heaps


@kernel
def _keep_least(queries: Any, rows: Any, ends: Any, is_symmetric: bool, scratch: Any, heaps: Any) -> int:
    return scan_blocks(_offer, queries, rows, ends, is_symmetric, scratch, heaps)


@inline
def _offer(
    heaps: Any, state: int, queries: Any, packet: int, lanes: int, rows: Any, at: int, lower: Any, _: Any, mutual: bool
) -> int:
    takers = lanes & (lower < load(queries.limits, packet * LANES))
    while takers:
        lane = lowest_bit(takers)
        takers &= takers - 1
        _insert(heaps, queries.limits, packet * LANES + lane, lane_of(lower, lane), at)
    offered = lanes & (lower < floats(rows.limits[at])) if mutual else 0
    while offered:
        lane = lowest_bit(offered)
        offered &= offered - 1
        if lane_of(lower, lane) < rows.limits[at]:
            _insert(heaps, rows.limits, at, lane_of(lower, lane), packet * LANES + lane)
    return state


@inline
def _insert(heaps: Any, limits: HostArray, owner: int, bound: float, position: int) -> None:
    bounds, positions = heaps[0][np.uint64(owner)], heaps[1][np.uint64(owner)]
    replace_top(bounds, positions, len(bounds), bound, position)
    limits[np.uint64(owner)] = bounds[0]


@kernel
def _rank(
    points: Any,
    order: HostArray,
    query_points: Any,
    squared_scale: float,
    error: Any,
    query_order: HostArray,
    bounds: HostArray,
    positions: HostArray,
    distances: HostArray,
    indices: HostArray,
    is_sure: HostArray,
) -> None:
    """An answer is sure once a candidate's lower bound is past the kth distance, as all later ones then are."""
    for query in range(len(is_sure)):
        sort_heap(bounds[query], positions[query])
        nearest, rows = distances[query], indices[query]
        for place in range(bounds.shape[1]):
            is_sure[query] = bounds[query, place] > (nearest[0] * (1 + error.relative) + error.floor) * squared_scale
            if is_sure[query]:
                break
            row = order[positions[query, place]]
            squared = reference_distance(query_points, query_order[query], points, row)
            if is_after(nearest[0], rows[0], squared, row):
                replace_top(nearest, rows, len(rows), squared, row)
        sort_heap(nearest, rows)
