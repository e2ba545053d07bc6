"""The CPU kernels for fuzzy c-means: a pass that finds memberships and their sums together, and smoothing.

The pass works in float64, on sixteen rows at a time. A row's *pull* on a centre is weight * membership ** m.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, kernel, read_only, round_up, step, task_spans, weights_argument
from gpuclust._ops.cpu.power import power
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    doubles,
    gather,
    ints,
    load,
    load_first,
    minimum,
    multiply_add,
    select,
    splat_like,
    store,
    store_first,
    total,
    widen,
)
from gpuclust._ops.fuzzy import FuzzySums, ShareOut, Windows
from gpuclust._ops.portable.fuzzy import as_memberships as as_memberships
from gpuclust._ops.portable.fuzzy import membership_sums as membership_sums
from gpuclust._ops.shared.rounding import LEAST_RATIO
from gpuclust._runtime.arrays import HostArray, contiguous
from gpuclust._runtime.threads import run_all

LEAST_STRIPE_ROWS = 4096  # rows that share one set of partial sums; more stores fewer sets, and fewer makes more tasks


class Scratch(NamedTuple):
    """One task's float64 work space for sixteen rows, and the running sums of its current stripe."""

    rows: HostArray  # (16, padded features) the rows, less the origin
    columns: HostArray  # (features, 16) the same rows, scaled and transposed
    ratios: HostArray  # (centres, 16) squared distances at first, and then the nearest one over each of them
    pulls: HostArray  # (centres + 1, 16) weight * membership ** m; the last row is the sum of the others
    memberships: HostArray  # (centres, 16)
    masses: HostArray  # (centres, 16) each lane's running sum of pulls
    sums: HostArray  # (centres + 1, padded features) running sums of pull * x; the last row is of all pulls * x²


class _StripeSums(NamedTuple):
    """One stripe's part of the result of a pass."""

    masses: HostArray  # (centres,) sums of pulls
    sums: HostArray  # (centres + 1, features) sums of pull * x; the last row is of all pulls * x²
    objective: float
    change: float  # the largest in any membership


class FuzzySweep:
    """Repeated passes of fuzzy c-means over the same rows. `share_out` is unused, as the kernel has it built in."""

    def __init__(self, X: HostArray, weights: HostArray | None, k: int, origin: HostArray, share_out: ShareOut) -> None:
        self.X = read_only(X)
        self.weights = weights_argument(weights)
        self.origin = origin
        self.memberships = np.zeros((len(X), k), X.dtype)

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        n, d = self.X.shape
        k = len(centers)
        stripe = max(LEAST_STRIPE_ROWS, LANES * k)
        origin = np.pad(self.origin, (0, -d % LANES))
        scaled_centers = np.ascontiguousarray((centers - self.origin) * scales)

        def sweep(stripes: slice) -> list[_StripeSums]:
            scratch = _new_scratch(k, d)
            results = []
            for start in range(stripes.start * stripe, stripes.stop * stripe, stripe):
                rows = slice(start, start + stripe)
                scratch.sums[:] = 0
                scratch.masses[:] = 0
                arrays = self.X[rows], self.weights[rows], self.memberships[rows]
                objective, change = _sweep(*arrays, origin, read_only(scales), scaled_centers, m, scratch)
                results.append(_StripeSums(scratch.masses.sum(axis=1), scratch.sums[:, :d].copy(), objective, change))
            return results

        work_per_stripe = stripe * k * (4 * d + 200)
        by_task = run_all(sweep, task_spans(-(-n // stripe), work_per_stripe))
        # The stripes are added in order, whichever task made them, so the number of threads changes no bit.
        parts = [part for results in by_task for part in results]
        totals = np.sum([part.sums for part in parts], axis=0)
        return FuzzySums(
            origin=self.origin,
            masses=np.sum([part.masses for part in parts], axis=0),
            sums=totals[:k],
            squares=totals[k],
            objective=np.sum([part.objective for part in parts]),
            change=max(part.change for part in parts),
        )

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> HostArray:
        self.step(centers, m, scales)
        return self.memberships


def _new_scratch(k: int, d: int) -> Scratch:
    pitch = round_up(d, LANES)
    return Scratch(
        rows=aligned_zeros((LANES, pitch), np.float64),
        columns=aligned_zeros((d, LANES), np.float64),
        ratios=aligned_zeros((k, LANES), np.float64),
        pulls=aligned_zeros((k + 1, LANES), np.float64),
        memberships=aligned_zeros((k, LANES), np.float64),
        masses=aligned_zeros((k, LANES), np.float64),
        sums=aligned_zeros((k + 1, pitch), np.float64),
    )


@kernel
def _sweep(
    X: HostArray,
    weights: HostArray,
    memberships: HostArray,
    origin: HostArray,
    scales: HostArray,
    centers: HostArray,
    m: float,
    scratch: Scratch,
) -> tuple[float, float]:
    """Update the memberships of one stripe of rows, and add the rows to the running sums in `scratch`.

    Return the stripe's part of the objective, and the largest change in a membership among rows of positive weight.
    `centers` are already measured from the origin, and scaled.
    """
    objective = doubles(0.0)
    change = 0.0
    for first in range(0, len(X), LANES):
        count = min(LANES, len(X) - first)
        row_weights = load_first(weights, first, count) if len(weights) else doubles(1.0)
        row_weights = select(first_lanes(count), row_weights, doubles(0.0))  # spare lanes weigh nothing
        _load_rows(X[first:], count, origin, scales, scratch)
        objective = objective + _share_out(centers, m, row_weights, scratch)
        _add_rows(scratch)
        for row in range(count):
            stored = memberships[first + row]
            largest = 0.0
            for center in range(len(stored)):
                earlier = stored[center]
                stored[center] = scratch.memberships[center, row]
                largest = max(largest, abs(stored[center] - earlier))
            if len(weights) == 0 or weights[first + row] > 0:
                change = max(change, largest)
    return total(objective), change


@step
def _load_rows(X: HostArray, count: int, origin: HostArray, scales: HostArray, scratch: Scratch) -> None:
    """Copy the first `count` rows of X, less the origin, to `scratch.rows`, and scaled to `scratch.columns`."""
    d = X.shape[1]
    pitch = scratch.rows.shape[1]
    for row in range(count):
        for feature in range(0, d, LANES):
            values = widen(load_first(X, row * d + feature, d - feature)) - load(origin, feature)
            store(scratch.rows, row * pitch + feature, values)
    starts = minimum(load(LANE_NUMBERS, 0), ints(count - 1)) * ints(d)
    for feature in range(d):
        values = widen(gather(X[0, feature:], starts)) - doubles(origin[feature])
        store(scratch.columns, feature * LANES, values * doubles(scales[feature]))


@step
def _share_out(centers: HostArray, m: float, weights: Any, scratch: Scratch) -> Any:
    """Set sixteen rows' memberships u and pulls w u ** m, and return each row's part of the objective.

    Let r be the ratio of a row's least squared distance to that for one centre, and its share t = r ** (1 / (m - 1)).
    Then u = t / sum(t), and u ** m = t r sum(t) ** -m, which needs no second power for each pair. The pulls are also
    added to `scratch.masses`.
    """
    k, d = centers.shape
    zeros = doubles(0.0)
    ones = doubles(1.0)
    nearest = doubles(np.inf)
    for center in range(k):
        squared = zeros
        for feature in range(d):
            difference = load(scratch.columns, feature * LANES) - doubles(centers[center, feature])
            squared = multiply_add(difference, difference, squared)
        store(scratch.ratios, center * LANES, squared)
        nearest = minimum(squared, nearest)

    share_sum = zeros
    for at in range(0, k * LANES, LANES):
        squared = load(scratch.ratios, at)
        ratio = select(squared > nearest, nearest / squared, ones)
        share = select(ratio > doubles(LEAST_RATIO), ratio if m == 2 else power(ratio, doubles(1 / (m - 1))), zeros)
        store(scratch.ratios, at, ratio)
        store(scratch.memberships, at, share)
        share_sum = share_sum + share

    inverse = ones / share_sum
    pull_sum = zeros
    factor = weights * (inverse * inverse if m == 2 else power(share_sum, doubles(-m)))
    for at in range(0, k * LANES, LANES):
        share = load(scratch.memberships, at)
        pull = share * load(scratch.ratios, at) * factor
        store(scratch.memberships, at, share * inverse)
        store(scratch.pulls, at, pull)
        store(scratch.masses, at, load(scratch.masses, at) + pull)
        pull_sum = pull_sum + pull
    store(scratch.pulls, k * LANES, pull_sum)
    return nearest * share_sum * factor


@step
def _add_rows(scratch: Scratch) -> None:
    """Add the sixteen rows, times their pulls, to each centre's sums, and their squares to the last row of sums."""
    k = len(scratch.masses)
    pitch = scratch.rows.shape[1]
    for feature in range(0, pitch, LANES):
        for center in range(k + 1):
            sums = load(scratch.sums, center * pitch + feature)
            for row in range(LANES):
                values = load(scratch.rows, row * pitch + feature)
                terms = values * values if center == k else values
                sums = multiply_add(terms, doubles(scratch.pulls[center, row]), sums)
            store(scratch.sums, center * pitch + feature, sums)


def smooth(windows: Windows, blocks: HostArray, values: HostArray) -> HostArray:
    """Multiply each window's values by its block, and return each row's mean result over the windows that hold it."""
    values = read_only(contiguous(values))
    result = np.empty(values.shape, values.dtype)

    def fill(rows: slice) -> None:
        _smooth(windows.members, windows.in_use, windows.mirror_slots, blocks, values, rows.start, rows.stop, result)

    work_per_row = 4 * blocks[0].size * round_up(values.shape[1], LANES)
    run_all(fill, task_spans(len(values), work_per_row))
    return result


@kernel
def _smooth(
    members: HostArray,
    in_use: HostArray,
    mirror_slots: HostArray,
    blocks: HostArray,
    values: HostArray,
    start: int,
    stop: int,
    result: HostArray,
) -> None:
    """Write the smoothed values of the rows from `start` to `stop` to `result`.

    Windows are symmetric: a row lies in the window of each member of its own, at the slot that `mirror_slots` gives. So
    each row gathers its own results, and no two tasks write to the same place.
    """
    size = members.shape[1]
    k = values.shape[1]
    for row in range(start, stop):
        for first in range(0, k, LANES):
            sums = splat_like(values, 0)
            count = 0
            for slot in range(size):
                if in_use[row, slot]:
                    window = members[row, slot]
                    count += 1
                    for other in range(size):
                        theirs = load_first(values, members[window, other] * k + first, k - first)
                        factor = splat_like(values, blocks[window, mirror_slots[row, slot], other])
                        sums = multiply_add(factor, theirs, sums)
            store_first(result, row * k + first, sums / splat_like(values, count), k - first)
