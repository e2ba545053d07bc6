"""Radius searches that share one scan, whose close pairs are kept if they fit in memory linear in the rows.

The pairs are kept as *entries* of three int32: a row's position, a packet of queries, and a bit for each of the
packet's lanes that has the row in reach.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.scan import (
    LARGEST_LIMIT,
    LARGEST_UPPER_BOUND,
    LEAST_LIMIT,
    LIMIT_ROUNDING,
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
from gpuclust._ops.cpu.simd import LANES, doubles, floats, ints, least, load, lowest_bit, minimum, select, store, total
from gpuclust._ops.cpu.tile import reference_distance
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import NONE, Balls, Tree
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import cache_bytes_per_row
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import run_all

MUTUAL = 1 << LANES  # set above an entry's lanes if it stands for the reverse pairs too
TASKS_PER_CHECK = 64  # between checks of the entries' size; more keep the threads busier, and overshoot it further


class _ListingJob(NamedTuple):
    """The arguments and the result of one task of a scan that lists close pairs."""

    entries: HostArray  # the result, with room for every row and packet of the task
    inner_limit: float  # in the frame: a pair whose upper bound is under this is surely in reach
    query_points: Points  # this and the rest are for the reference, which decides the close calls
    query_order: HostArray
    points: Points
    order: HostArray
    squared_radius: float


def listed_entries(balls: Balls) -> list[HostArray]:
    """Return arrays of entries for all close pairs, or an empty list if a walk should search instead.

    The first call decides and scans, and `balls` keeps its answer.
    """
    if balls.found is None:
        radii = np.full(LANES * len(probed_packets(balls.queries)), balls.squared_radius)
        should_scan = could_scan(balls.queries) and prunes_little(balls.tree, balls.queries, radii)
        balls.found = _scan(balls) if should_scan else []
    return balls.found


def _scan(balls: Balls) -> list[HostArray]:
    """Return one or more arrays of entries for all close pairs, or an empty list if they outgrow their memory."""
    tree, queries = balls.tree, balls.queries
    scan = Scan(tree, len(queries.X), is_symmetric=queries is tree)
    inner_limit, outer_limit = _limits(balls, scan.scale)
    query_side = _side(queries, outer_limit)
    row_side = _side(tree, outer_limit)

    def entries_of(task: Extent) -> HostArray:
        n_packets = -(-(task.query_stop - task.query_start) // LANES)
        entries = np.empty((n_packets * (task.row_stop - task.row_start), 3), np.int32)
        job = _ListingJob(
            entries, inner_limit, queries.points, queries.order, tree.points, tree.order, balls.squared_radius
        )
        count = scan.run(_list_entries, query_side, row_side, task, job)
        return entries[:count].copy()

    n_rows = len(tree.X) if queries is tree else len(tree.X) + len(queries.X)
    bytes_left = n_rows * cache_bytes_per_row(n_rows, 4 * tree.X[0].nbytes)
    found = []
    rounds = list(scan.rounds())
    with progress("gpuclust", len(rounds)) as advance:
        for tasks in rounds:
            for first in range(0, len(tasks), TASKS_PER_CHECK):
                more = run_all(entries_of, tasks[first : first + TASKS_PER_CHECK])
                found += more
                bytes_left -= sum(entries.nbytes for entries in more)
                if bytes_left < 0:
                    return []
            advance()
    # The first array stays even if it is empty, so that finding no pairs doesn't look like giving up.
    return found[:1] + [entries for entries in found[1:] if len(entries)]


def _limits(balls: Balls, scale: float) -> tuple[float, float]:
    """Return two limits in the scan's frame: a pair under the first is in reach, and one over the second is not."""
    error = balls.tree.error
    inner = (balls.squared_radius * (1 - error.relative) - error.floor) * scale**2
    outer = (balls.squared_radius * (1 + error.relative) + error.floor) * scale**2
    inner = max(min(inner * (1 - LIMIT_ROUNDING), LARGEST_UPPER_BOUND), -1.0)
    outer = min(outer * (1 + LIMIT_ROUNDING) + LEAST_LIMIT, LARGEST_LIMIT)
    return inner, outer


def _side(tree: Tree, limit: float) -> Side:
    """Return a tree's rows as a side of a scan, all with the same limit."""
    return Side(tree.panels, len(tree.X), np.full(len(tree.order), limit, np.float32))


@kernel
def _list_entries(
    queries: Side, rows: Side, extent: Extent, is_symmetric: bool, scratch: Scratch, job: _ListingJob
) -> int:
    return scan_blocks(_add_entry, queries, rows, extent, is_symmetric, scratch, job)


@inline
def _add_entry(job: _ListingJob, count: int, queries: Side, rows: Side, meeting: Meeting) -> int:
    """Append an entry for a packet and a row if any lane has the row in reach, and return the new count of entries."""
    position = meeting.position
    bits = meeting.lanes & (meeting.lower <= floats(rows.limits[position]))
    unsure = bits & ~(meeting.upper < floats(job.inner_limit))
    while unsure:
        query = job.query_order[meeting.packet * LANES + lowest_bit(unsure)]
        if reference_distance(job.query_points, query, job.points, job.order[position]) > job.squared_radius:
            bits ^= unsure & -unsure  # clears that lane
        unsure &= unsure - 1
    # An empty entry is written too, and then overwritten, which spares a branch.
    job.entries[count, 0] = position
    job.entries[count, 1] = meeting.packet
    job.entries[count, 2] = bits | MUTUAL * meeting.is_mutual
    return count + (bits != 0)


@kernel
def add_weights(entries: HostArray, weights: HostArray, totals: HostArray) -> None:
    """Add each listed row's weight to the totals of the queries that have it in reach. Arrays are by position."""
    for index in range(len(entries)):
        position, packet, bits = entries[index, 0], entries[index, 1], entries[index, 2]
        held = load(totals, packet * LANES)
        store(totals, packet * LANES, select(bits, held + doubles(weights[position]), held))
        if bits & MUTUAL:
            totals[position] += total(select(bits, load(weights, packet * LANES), doubles(0.0)))


@kernel
def lower_labels(entries: HostArray, labels: HostArray, result: HostArray) -> None:
    """Lower each query's `result` to the least label of the listed rows in its reach. Arrays are by position."""
    for index in range(len(entries)):
        position, packet, bits = entries[index, 0], entries[index, 1], entries[index, 2]
        held = load(result, packet * LANES)
        store(result, packet * LANES, select(bits, minimum(held, ints(labels[position])), held))
        if bits & MUTUAL:
            result[position] = min(result[position], least(select(bits, load(labels, packet * LANES), ints(NONE))))


@kernel
def write_pairs(entries: HostArray, query_order: HostArray, order: HostArray, pairs: HostArray, count: int) -> int:
    """Write `query << 32 | row` for each listed pair, from `pairs[count]` on, and return the new count."""
    for index in range(len(entries)):
        position, packet, bits = entries[index, 0], entries[index, 1], entries[index, 2]
        lanes = bits & (MUTUAL - 1)
        row = np.int64(order[position])
        while lanes:
            query = np.int64(query_order[packet * LANES + lowest_bit(lanes)])
            lanes &= lanes - 1
            pairs[count] = query << 32 | row
            count += 1
            if bits & MUTUAL:
                pairs[count] = row << 32 | query
                count += 1
    return count
