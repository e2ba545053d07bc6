"""The nearest centre for a chunk of rows, with Yinyang bounds (Ding et al., ICML 2015).

Bounds settle most rows unread. The float32 filter compares each other row with its own group of
centres, then with the groups still in reach. The reference settles what the filter can't.
"""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.bounds import DOWN, UP, lower_bounds, settle_exactly, upper_bounds
from gpuclust._ops.cpu.jit import inline, kernel, step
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

BOUNDS_AHEAD = 1024  # how far ahead of the scan to ask for bounds
STRIP = 48  # rows scored at once: a multiple of both the tile and the vector


@kernel
def assign_chunks(
    X: HostArray,
    start: int,
    stop: int,
    panels: Any,
    labels: HostArray,
    bounds: Any,
    kept: bool,
    warm: bool,
    packed: bool,
    s: Any,
) -> None:
    """Label rows start to stop. Bounds that aren't `kept` cover one chunk; `warm` ones hold the last call's.

    If `packed`, there is one chunk, and the work space still holds its rows from the first call.
    """
    chunk = len(s.norms)
    for first in range(start, stop, chunk):
        count = stop - first if stop - first < chunk else chunk
        base = first if kept else 0
        n_active = _find_active(first, count, panels, labels, bounds, base, warm, s)
        if n_active == 0:
            continue
        if not packed:
            _pack(X[first:], n_active, panels, s)
        if warm:
            _queue_own_groups(first, n_active, panels, labels, s)
            _visit_queues(X.shape[1], panels, bounds, base, s)
        _queue_groups_in_reach(count, panels, bounds, base, warm, s)
        _visit_queues(X.shape[1], panels, bounds, base, s)
        _conclude(X, first, count, panels, labels, bounds, base, s)


@step
def _find_active(
    first: int, count: int, panels: Any, labels: HostArray, bounds: Any, base: int, warm: bool, s: Any
) -> int:
    """Loosen the bounds by the centres' drift, and list the rows that they no longer settle."""
    groups, n_active = len(panels.group_drift), 0
    for slot in range(0, count, LANES):
        bits = first_lanes(count - slot)
        if warm:
            upper = (load(bounds.upper, base + slot) + gather(panels.drift, load(labels, first + slot))) * floats(UP)
            store(bounds.upper, base + slot, upper)
            for_all = ALL_LANES
            for group in range(groups):
                at = (base + slot) * groups + group * LANES
                prefetch(bounds.lower, at + BOUNDS_AHEAD)
                lower = (load(bounds.lower, at) - floats(panels.group_drift[group])) * floats(DOWN)
                store(bounds.lower, at, lower)
                for_all &= lower > upper
            bits &= ~for_all
        s.active_bits[slot // LANES] = bits
        store(s.best, slot, floats(np.inf))
        n_active = append_lanes(s.active, n_active, bits, slot)
    return n_active


@step
def _pack(X: HostArray, n_active: int, panels: Any, s: Any) -> None:
    """Copy the chunk's active rows into the frame, in float32."""
    d = X.shape[1]
    pitch = s.rows.shape[1]
    scale = splat_like(X, panels.scale)
    ahead = 1 + PREFETCH_ELEMENTS // (d + LANES)
    next_row(X, s.active, 0, n_active)  # asks for the first few; the loop spreads the rest among its loads
    for index in range(n_active):
        slot = s.active[np.uint64(index)]
        squares = floats(0.0)
        coming = s.active[np.uint64(min(index + ahead, n_active - 1))] * d
        prefetch(X, coming + d - 1)
        for feature in range(0, d, LANES):
            prefetch(X, coming + feature)
            at = slot * d + feature
            given = load(X, at) if feature + LANES <= d else load_first(X, at, d - feature)
            values = narrow((given - load(panels.origin, feature)) * scale)
            store(s.rows, slot * pitch + feature, values)
            squares = multiply_add(values, values, squares)
        s.norms[np.uint64(slot)] = total(squares)


@step
def _queue_own_groups(first: int, n_active: int, panels: Any, labels: HostArray, s: Any) -> None:
    for index in range(n_active):
        slot = np.uint64(s.active[np.uint64(index)])
        group = np.uint64(panels.position_of[np.uint64(labels[np.uint64(first) + slot])] >> panels.group_shift)
        s.own_group[slot] = group
        s.queues[group, np.uint64(s.queue_lengths[group])] = slot
        s.queue_lengths[group] += 1


@inline
def _reach(slot: int, panels: Any, s: Any) -> Any:
    return upper_bounds(load(s.best, slot), load(s.winner, slot), load(s.norms, slot), panels)


@step
def _queue_groups_in_reach(count: int, panels: Any, bounds: Any, base: int, warm: bool, s: Any) -> None:
    groups, pitch = s.queues.shape
    for slot in range(0, count, LANES):
        active = s.active_bits[slot // LANES]
        if active == 0:
            continue
        reach = _reach(slot, panels, s) if warm else floats(np.inf)
        own = load(s.own_group, slot) if warm else ints(-1)
        for group in range(groups):
            lower = load(bounds.lower, (base + slot) * groups + group * LANES)
            bits = active & ~((lower > reach) | (own == ints(group)))
            end = append_lanes(s.queues, group * pitch + s.queue_lengths[group], bits, slot)
            s.queue_lengths[group] = end - group * pitch


@step
def _visit_queues(d: int, panels: Any, bounds: Any, base: int, s: Any) -> None:
    """Compare each group with the slots in its queue, and empty the queues."""
    groups, pitch = s.queues.shape
    for group in range(groups):
        length = s.queue_lengths[group]
        s.queue_lengths[group] = 0
        for index in range(0, length, STRIP):
            at = group * pitch + index
            size = length - index if length - index < STRIP else STRIP
            _score_strip(at, size, group, d, panels, s)
            _record_strip(group, index, size, bounds, base, s)


@step
def _score_strip(at: int, size: int, group: int, d: int, panels: Any, s: Any) -> None:
    """Find the two least scores in a group for each row of a strip. Tiles run on into stale, harmless slots."""
    first_panel = (group << panels.group_shift) // LANES
    last_panel = ((group + 1) << panels.group_shift) // LANES
    shrink = floats(1 - panels.tolerance)
    for panel in range(first_panel, last_panel if last_panel < len(panels.exact) else len(panels.exact)):
        center_norms = load(panels.norms, panel * LANES)
        for row in range(0, size, TILE_ROWS):
            products = product_tile(s.rows, 0, s.rows.shape[1], s.queues, at + row, panels.minus_twice, panel, d)
            for r in range(TILE_ROWS):
                row_norm = floats(s.norms[np.uint64(s.queues[0, np.uint64(at + row + r)])])
                store(s.scores, (row + r) * LANES, products[r] + multiply_add(row_norm, shrink, center_norms))
        for row in range(0, size, LANES):
            best, lane, runner_up = two_least(s.scores, row * LANES)
            winner = lane + ints(panel * LANES)
            if panel > first_panel:
                earlier = load(s.strip_best, row)
                runner_up = minimum(minimum(runner_up, load(s.strip_runner_up, row)), maximum(best, earlier))
                winner = select(best < earlier, winner, load(s.strip_winner, row))
                best = minimum(best, earlier)
            store(s.strip_best, row, best)
            store(s.strip_winner, row, winner)
            store(s.strip_runner_up, row, runner_up)


@step
def _record_strip(group: int, index: int, size: int, bounds: Any, base: int, s: Any) -> None:
    """Write the strip's results to its slots, a vector at a time where they are an aligned run."""
    groups, queue = len(s.queues), s.queues[group]
    for row in range(0, size, LANES):
        best = load(s.strip_best, row)
        count = size - row if size - row < LANES else LANES
        slot = queue[index + row]
        if count == LANES and slot % LANES == 0 and queue[index + row + LANES - 1] == slot + LANES - 1:
            store(bounds.lower, (base + slot) * groups + group * LANES, lower_bounds(best))
            better = best < load(s.best, slot)
            store(s.best, slot, minimum(best, load(s.best, slot)))
            store(s.winner, slot, select(better, load(s.strip_winner, row), load(s.winner, slot)))
            store(s.runner_up, slot, select(better, load(s.strip_runner_up, row), load(s.runner_up, slot)))
            continue
        store(s.strip_lower, row, lower_bounds(best))
        for place in range(np.uint64(row), np.uint64(row + count)):
            one = np.uint64(queue[np.uint64(index) + place])
            run = np.uint64(np.uint64(base + one) // np.uint64(LANES))
            bounds.lower[run, np.uint64(group), one % np.uint64(LANES)] = s.strip_lower[place]
            if s.strip_best[place] < s.best[one]:
                s.best[one], s.winner[one] = s.strip_best[place], s.strip_winner[place]
                s.runner_up[one] = s.strip_runner_up[place]


@step
def _conclude(
    X: HostArray, first: int, count: int, panels: Any, labels: HostArray, bounds: Any, base: int, s: Any
) -> None:
    groups = len(s.queues)
    for slot in range(0, count, LANES):
        active = s.active_bits[slot // LANES]
        if active == 0:
            continue
        winner = load(s.winner, slot)
        upper = select(active, _reach(slot, panels, s), load(bounds.upper, base + slot))
        store(bounds.upper, base + slot, upper)
        store(labels, first + slot, select(active, gather(panels.label_at, winner), load(labels, first + slot)))
        winning_group = shift_right(winner, panels.group_shift)
        rest = lower_bounds(load(s.runner_up, slot))
        settled = ALL_LANES
        for group in range(groups):
            at = (base + slot) * groups + group * LANES
            lower = select(active & (winning_group == ints(group)), rest, load(bounds.lower, at))
            store(bounds.lower, at, lower)
            settled &= lower > upper
        unsure = active & ~settled
        while unsure:
            one = slot + lowest_bit(unsure)
            unsure &= unsure - 1
            winning = s.winner[one] >> panels.group_shift
            labels[first + one] = settle_exactly(X, first + one, winning, panels, bounds, base + one)
