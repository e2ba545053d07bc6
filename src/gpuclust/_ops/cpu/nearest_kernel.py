"""The kernel that finds each row's nearest centre, with Yinyang bounds (Ding et al., ICML 2015).

Each row has an upper bound on the distance to its own centre, and a lower bound for each group of centres. After the
centres move, the bounds show that most rows keep their label, and those rows are not read. The others are *active*. The
float32 filter compares an active row with its own group, and then with the groups that its bounds don't rule out. The
reference decides what the filter can't. The filter's *scores* are lower bounds on squared distances.

Rows are taken a *chunk* at a time, and a *slot* is a row's number within its chunk. In the steps below, the chunk has
`count` rows. It starts at index `first` of X and of `labels`, and at index `base` of `bounds`.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.bounds import DOWN, UP, Bounds, lower_bounds, settle_exactly, upper_bounds
from gpuclust._ops.cpu.jit import inline, kernel, step
from gpuclust._ops.cpu.panels import Panels
from gpuclust._ops.cpu.queues import PREFETCH_ELEMENTS, append_lanes, first_lanes, next_row
from gpuclust._ops.cpu.simd import (
    ALL_LANES,
    LANES,
    floats,
    gather,
    ints,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    narrow,
    prefetch,
    select,
    shift_right,
    splat_like,
    store,
    total,
)
from gpuclust._ops.cpu.tile import TILE_ROWS, product_tile, two_least
from gpuclust._runtime.arrays import HostArray

BOUNDS_AHEAD = 1024  # lower bounds to prefetch ahead: enough to hide memory's latency, few enough to stay in cache
STRIP = 48  # rows scored at once: a multiple of both the tile's rows and the vector's lanes


class Scratch(NamedTuple):
    """One thread's work space for a chunk of rows. The fields up to `own_group` are indexed by slot."""

    rows: HostArray  # the active rows, in the frame and in float32
    norms: HostArray  # their squared norms
    best: HostArray  # the least score so far
    winner: HostArray  # the position of the centre that has that score
    runner_up: HostArray  # the next least score in the winner's group
    own_group: HostArray  # the group of the row's centre in the previous call
    active_bits: HostArray  # for each sixteen slots, a bit mask of the active ones
    active: HostArray  # the active slots, as a list
    queues: HostArray  # for each group, the slots to compare with it
    queue_lengths: HostArray
    scores: HostArray  # (STRIP, 16) of a strip of rows against one panel
    strip_best: HostArray  # for each row of the strip, its least score in the group being searched
    strip_winner: HostArray  # the position of the centre that has that score
    strip_runner_up: HostArray  # the next least score in that group
    strip_lower: HostArray  # the least score, as a lower bound on a distance


@kernel
def assign_chunks(
    X: HostArray,
    start: int,
    stop: int,
    panels: Panels,
    labels: HostArray,
    bounds: Bounds,
    is_kept: bool,
    is_warm: bool,
    is_packed: bool,
    scratch: Scratch,
) -> None:
    """Write the nearest centre of the rows from `start` to `stop` to `labels`, and update their bounds.

    If `is_kept`, `bounds` covers all rows. Otherwise it is work space for one chunk. If `is_warm`, `bounds` and
    `labels` hold the previous call's results. If `is_packed`, there is only one chunk, and `scratch` still holds its
    rows from the first call.
    """
    chunk = len(scratch.norms)
    for first in range(start, stop, chunk):
        count = stop - first if stop - first < chunk else chunk
        base = first if is_kept else 0
        n_active = _find_active(first, count, panels, labels, bounds, base, is_warm, scratch)
        if n_active == 0:
            continue
        if not is_packed:
            _pack(X[first:], n_active, panels, scratch)
        if is_warm:
            _queue_own_groups(first, n_active, panels, labels, scratch)
            _visit_queues(X.shape[1], panels, bounds, base, scratch)
        _queue_groups_in_reach(count, panels, bounds, base, is_warm, scratch)
        _visit_queues(X.shape[1], panels, bounds, base, scratch)
        _label_active_rows(X, first, count, panels, labels, bounds, base, scratch)


@step
def _find_active(
    first: int,
    count: int,
    panels: Panels,
    labels: HostArray,
    bounds: Bounds,
    base: int,
    is_warm: bool,
    scratch: Scratch,
) -> int:
    """Loosen the bounds by the centres' drift, list the rows that they no longer settle, and return how many.

    Unless `is_warm`, there are no bounds yet, and every row is listed.
    """
    groups = len(panels.group_drift)
    n_active = 0
    for slot in range(0, count, LANES):
        bits = first_lanes(count - slot)
        if is_warm:
            upper = (load(bounds.upper, base + slot) + gather(panels.drift, load(labels, first + slot))) * floats(UP)
            store(bounds.upper, base + slot, upper)
            settled = ALL_LANES
            for group in range(groups):
                at = (base + slot) * groups + group * LANES
                prefetch(bounds.lower, at + BOUNDS_AHEAD)
                lower = (load(bounds.lower, at) - floats(panels.group_drift[group])) * floats(DOWN)
                store(bounds.lower, at, lower)
                settled &= lower > upper
            bits &= ~settled
        scratch.active_bits[slot // LANES] = bits
        store(scratch.best, slot, floats(np.inf))
        n_active = append_lanes(scratch.active, n_active, bits, slot)
    return n_active


@step
def _pack(X: HostArray, n_active: int, panels: Panels, scratch: Scratch) -> None:
    """Copy the active rows to `scratch`, in the frame and in float32, with their squared norms. X starts at slot 0."""
    d = X.shape[1]
    pitch = scratch.rows.shape[1]
    scale = splat_like(X, panels.scale)
    ahead = 1 + PREFETCH_ELEMENTS // (d + LANES)
    next_row(X, scratch.active, 0, n_active)  # prefetches the first few rows; the loop does the rest
    for index in range(n_active):
        slot = scratch.active[np.uint64(index)]
        squares = floats(0.0)
        coming = scratch.active[np.uint64(min(index + ahead, n_active - 1))] * d
        prefetch(X, coming + d - 1)
        for feature in range(0, d, LANES):
            prefetch(X, coming + feature)
            at = slot * d + feature
            given = load(X, at) if feature + LANES <= d else load_first(X, at, d - feature)
            values = narrow((given - load(panels.origin, feature)) * scale)
            store(scratch.rows, slot * pitch + feature, values)
            squares = multiply_add(values, values, squares)
        scratch.norms[np.uint64(slot)] = total(squares)


@step
def _queue_own_groups(first: int, n_active: int, panels: Panels, labels: HostArray, scratch: Scratch) -> None:
    """Add each active row to the queue of the group that holds its current centre."""
    for index in range(n_active):
        slot = np.uint64(scratch.active[np.uint64(index)])
        group = np.uint64(panels.position_of[np.uint64(labels[np.uint64(first) + slot])] >> panels.group_shift)
        scratch.own_group[slot] = group
        scratch.queues[group, np.uint64(scratch.queue_lengths[group])] = slot
        scratch.queue_lengths[group] += 1


@inline
def _upper_bounds_so_far(slot: int, panels: Panels, scratch: Scratch) -> Any:
    """Return upper bounds on the distances from sixteen slots to the best centres found for them so far."""
    return upper_bounds(load(scratch.best, slot), load(scratch.winner, slot), load(scratch.norms, slot), panels)


@step
def _queue_groups_in_reach(
    count: int, panels: Panels, bounds: Bounds, base: int, is_warm: bool, scratch: Scratch
) -> None:
    """Add each active row to the queue of every group that it has not met and that may hold a nearer centre."""
    groups, pitch = scratch.queues.shape
    for slot in range(0, count, LANES):
        active = scratch.active_bits[slot // LANES]
        if active == 0:
            continue
        reach = _upper_bounds_so_far(slot, panels, scratch) if is_warm else floats(np.inf)
        own = load(scratch.own_group, slot) if is_warm else ints(-1)
        for group in range(groups):
            lower = load(bounds.lower, (base + slot) * groups + group * LANES)
            bits = active & ~((lower > reach) | (own == ints(group)))
            end = append_lanes(scratch.queues, group * pitch + scratch.queue_lengths[group], bits, slot)
            scratch.queue_lengths[group] = end - group * pitch


@step
def _visit_queues(d: int, panels: Panels, bounds: Bounds, base: int, scratch: Scratch) -> None:
    """Compare each group of centres with the rows in its queue, a strip at a time, and empty the queues."""
    groups, pitch = scratch.queues.shape
    for group in range(groups):
        length = scratch.queue_lengths[group]
        scratch.queue_lengths[group] = 0
        for index in range(0, length, STRIP):
            at = group * pitch + index
            size = length - index if length - index < STRIP else STRIP
            _score_strip(at, size, group, d, panels, scratch)
            _record_strip(group, index, size, bounds, base, scratch)


@step
def _score_strip(at: int, size: int, group: int, d: int, panels: Panels, scratch: Scratch) -> None:
    """Find the two least scores in a group, and the winner's position, for each row of a strip.

    The strip is the `size` slots from offset `at` of the queues. The last tile may run past them, into stale entries.
    Those are valid slots, and their results are ignored.
    """
    first_panel = (group << panels.group_shift) // LANES
    last_panel = ((group + 1) << panels.group_shift) // LANES
    shrink = floats(1 - panels.tolerance)
    for panel in range(first_panel, last_panel if last_panel < len(panels.exact) else len(panels.exact)):
        center_norms = load(panels.norms, panel * LANES)
        for row in range(0, size, TILE_ROWS):
            products = product_tile(
                scratch.rows, 0, scratch.rows.shape[1], scratch.queues, at + row, panels.minus_twice, panel, d
            )
            for r in range(TILE_ROWS):
                row_norm = floats(scratch.norms[np.uint64(scratch.queues[0, np.uint64(at + row + r)])])
                store(scratch.scores, (row + r) * LANES, products[r] + multiply_add(row_norm, shrink, center_norms))
        for row in range(0, size, LANES):
            best, lane, runner_up = two_least(scratch.scores, row * LANES)
            winner = lane + ints(panel * LANES)
            if panel > first_panel:  # merge with the results of the group's earlier panels
                earlier = load(scratch.strip_best, row)
                runner_up = minimum(minimum(runner_up, load(scratch.strip_runner_up, row)), maximum(best, earlier))
                winner = select(best < earlier, winner, load(scratch.strip_winner, row))
                best = minimum(best, earlier)
            store(scratch.strip_best, row, best)
            store(scratch.strip_winner, row, winner)
            store(scratch.strip_runner_up, row, runner_up)


@step
def _record_strip(group: int, index: int, size: int, bounds: Bounds, base: int, scratch: Scratch) -> None:
    """Set a strip's lower bounds for this group, and update each row's best centre so far.

    The strip is the `size` slots from `index` in the group's queue.
    """
    groups = len(scratch.queues)
    queue = scratch.queues[group]
    for row in range(0, size, LANES):
        best = load(scratch.strip_best, row)
        count = size - row if size - row < LANES else LANES
        slot = queue[index + row]
        # Sixteen consecutive, aligned slots are written as vectors, and any others one at a time.
        if count == LANES and slot % LANES == 0 and queue[index + row + LANES - 1] == slot + LANES - 1:
            store(bounds.lower, (base + slot) * groups + group * LANES, lower_bounds(best))
            better = best < load(scratch.best, slot)
            store(scratch.best, slot, minimum(best, load(scratch.best, slot)))
            store(scratch.winner, slot, select(better, load(scratch.strip_winner, row), load(scratch.winner, slot)))
            runner_up = select(better, load(scratch.strip_runner_up, row), load(scratch.runner_up, slot))
            store(scratch.runner_up, slot, runner_up)
            continue
        store(scratch.strip_lower, row, lower_bounds(best))
        for place in range(np.uint64(row), np.uint64(row + count)):
            row_slot = np.uint64(queue[np.uint64(index) + place])
            run = np.uint64(np.uint64(base + row_slot) // np.uint64(LANES))
            bounds.lower[run, np.uint64(group), row_slot % np.uint64(LANES)] = scratch.strip_lower[place]
            if scratch.strip_best[place] < scratch.best[row_slot]:
                scratch.best[row_slot] = scratch.strip_best[place]
                scratch.winner[row_slot] = scratch.strip_winner[place]
                scratch.runner_up[row_slot] = scratch.strip_runner_up[place]


@step
def _label_active_rows(
    X: HostArray, first: int, count: int, panels: Panels, labels: HostArray, bounds: Bounds, base: int, scratch: Scratch
) -> None:
    """Store the active rows' labels and bounds. The reference decides those that the new bounds don't settle."""
    groups = len(scratch.queues)
    for slot in range(0, count, LANES):
        active = scratch.active_bits[slot // LANES]
        if active == 0:
            continue
        winner = load(scratch.winner, slot)
        upper = select(active, _upper_bounds_so_far(slot, panels, scratch), load(bounds.upper, base + slot))
        store(bounds.upper, base + slot, upper)
        store(labels, first + slot, select(active, gather(panels.label_at, winner), load(labels, first + slot)))
        # A lower bound leaves out the row's own centre, so the winner's group takes it from the runner-up.
        winning_group = shift_right(winner, panels.group_shift)
        rest = lower_bounds(load(scratch.runner_up, slot))
        settled = ALL_LANES
        for group in range(groups):
            at = (base + slot) * groups + group * LANES
            lower = select(active & (winning_group == ints(group)), rest, load(bounds.lower, at))
            store(bounds.lower, at, lower)
            settled &= lower > upper
        unsure = active & ~settled
        while unsure:
            row_slot = slot + lowest_bit(unsure)
            unsure &= unsure - 1
            winning = scratch.winner[row_slot] >> panels.group_shift
            labels[first + row_slot] = settle_exactly(X, first + row_slot, winning, panels, bounds, base + row_slot)
