"""Radius searches from one scan, whose close pairs are kept while they fit in linear memory.

An *entry* is a row's position, a packet, and a bit for each of its lanes that has the row in reach.
"""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel
from gpuclust._ops.cpu.scan import (
    LARGEST_UPPER_BOUND,
    Scan,
    Side,
    could_scan,
    probed_packets,
    prunes_little,
    scan_blocks,
)
from gpuclust._ops.cpu.simd import LANES, doubles, floats, ints, least, load, lowest_bit, minimum, select, store, total
from gpuclust._ops.cpu.tile import reference_distance
from gpuclust._ops.shared.tree import NONE, Balls
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import cache_bytes_per_row
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import run_all

MUTUAL = 1 << LANES  # beside an entry's bits: it stands for the reverse pairs too
TASKS_PER_CHECK = 64  # of the entries' size


def listed_entries(balls: Balls) -> list[HostArray]:
    """Arrays of entries, or none at all where a walk should search."""
    if balls.found is None:
        radii = np.full(LANES * len(probed_packets(balls.queries)), balls.squared_radius)
        balls.found = (
            _scan(balls) if could_scan(balls.queries) and prunes_little(balls.tree, balls.queries, radii) else []
        )
    return balls.found


def _scan(balls: Balls) -> list[HostArray]:
    tree, queries, radius, error = balls.tree, balls.queries, balls.squared_radius, balls.tree.error
    scan = Scan(tree, len(queries.X), queries is tree)
    outer, inner = ((radius * (1 + sign * error.relative) + sign * error.floor) * scan.scale**2 for sign in (1, -1))
    outer, inner = min(outer * (1 + 2.0**-22) + 2.0**-120, 2.0**127), min(inner * (1 - 2.0**-22), LARGEST_UPPER_BOUND)
    sides = [Side(side.panels, len(side.X), np.full(len(side.order), outer, np.float32)) for side in (queries, tree)]
    exact = queries.points, queries.order, tree.points, tree.order, radius

    def entries_of(task: tuple[slice, slice]) -> HostArray:
        entries = np.empty((-(-(task[0].stop - task[0].start) // LANES) * (task[1].stop - task[1].start), 3), np.int32)
        return entries[: scan.run(_list_entries, sides[0], sides[1], task, (entries, max(inner, -1.0), exact))].copy()

    n_rows = len(tree.X) + len(queries.X) * (queries is not tree)
    room, found = n_rows * cache_bytes_per_row(n_rows, 4 * tree.X[0].nbytes), []
    rounds = list(scan.rounds())
    with progress("gpuclust", len(rounds)) as advance:
        for tasks in rounds:
            for first in range(0, len(tasks), TASKS_PER_CHECK):
                found += (more := run_all(entries_of, tasks[first : first + TASKS_PER_CHECK]))
                if (room := room - sum(entries.nbytes for entries in more)) < 0:
                    return []
            advance()
    return found[:1] + [entries for entries in found[1:] if len(entries)]


@kernel
def _list_entries(queries: Any, rows: Any, ends: Any, is_symmetric: bool, scratch: Any, job: Any) -> int:
    return scan_blocks(_add_entry, queries, rows, ends, is_symmetric, scratch, job)


@inline
def _add_entry(
    job: Any,
    count: int,
    queries: Any,
    packet: int,
    lanes: int,
    rows: Any,
    at: int,
    lower: Any,
    upper: Any,
    mutual: bool,
) -> int:
    entries, inner, (query_points, query_order, points, order, radius) = job
    bits = lanes & (lower <= floats(rows.limits[at]))
    unsure = bits & ~(upper < floats(inner))
    while unsure:
        if (
            reference_distance(query_points, query_order[packet * LANES + lowest_bit(unsure)], points, order[at])
            > radius
        ):
            bits ^= unsure & -unsure
        unsure &= unsure - 1
    entries[count, 0], entries[count, 1], entries[count, 2] = at, packet, bits | MUTUAL * mutual
    return count + (bits != 0)


@kernel
def add_weights(entries: HostArray, weights: HostArray, totals: HostArray) -> None:
    for index in range(len(entries)):
        position, packet, bits = entries[index, 0], entries[index, 1], entries[index, 2]
        held = load(totals, packet * LANES)
        store(totals, packet * LANES, select(bits, held + doubles(weights[position]), held))
        if bits & MUTUAL:
            totals[position] += total(select(bits, load(weights, packet * LANES), doubles(0.0)))


@kernel
def lower_labels(entries: HostArray, labels: HostArray, result: HostArray) -> None:
    for index in range(len(entries)):
        position, packet, bits = entries[index, 0], entries[index, 1], entries[index, 2]
        held = load(result, packet * LANES)
        store(result, packet * LANES, select(bits, minimum(held, ints(labels[position])), held))
        if bits & MUTUAL:
            result[position] = min(result[position], least(select(bits, load(labels, packet * LANES), ints(NONE))))


@kernel
def write_pairs(entries: HostArray, query_order: HostArray, order: HostArray, pairs: HostArray, count: int) -> int:
    for index in range(len(entries)):
        position, packet, bits = entries[index, 0], entries[index, 1], entries[index, 2]
        lanes, row = bits & (MUTUAL - 1), np.int64(order[position])
        while lanes:
            query = np.int64(query_order[packet * LANES + lowest_bit(lanes)])
            lanes &= lanes - 1
            pairs[count] = query << 32 | row
            count += 1
            if bits & MUTUAL:
                pairs[count] = row << 32 | query
                count += 1
    return count
