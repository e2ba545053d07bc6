"""A fused pass of fuzzy c-means, sixteen rows at a time, in float64."""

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

LEAST_STRIPE_ROWS = 4096  # rows with one stored summary; stripes are added in order, whichever thread made them


class Scratch(NamedTuple):
    rows: HostArray  # (16, features), from the origin
    columns: HostArray  # (features, 16), from the origin and scaled
    ratios: HostArray  # (centres, 16)
    pulls: HostArray  # (centres + 1, 16); the last is their sum
    memberships: HostArray  # (centres, 16)
    masses: HostArray  # (centres, 16)
    sums: HostArray  # (centres + 1, features); the last holds the squares


class FuzzySweep:
    def __init__(self, X: HostArray, weights: HostArray | None, k: int, origin: HostArray, share_out: ShareOut) -> None:
        self.X = read_only(X)
        self.weights = weights_argument(weights)
        self.origin = origin
        self.memberships = np.zeros((len(X), k), X.dtype)

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        (n, d), k = self.X.shape, len(centers)
        stripe = max(LEAST_STRIPE_ROWS, LANES * k)
        pitch = round_up(d, LANES)
        origin = np.pad(self.origin, (0, pitch - d))
        scaled_centers = np.ascontiguousarray((centers - self.origin) * scales)
        shapes = (LANES, pitch), (d, LANES), (k, LANES), (k + 1, LANES), (k, LANES), (k, LANES), (k + 1, pitch)

        def sweep(stripes: slice) -> list[tuple[HostArray, HostArray, float, float]]:
            s = Scratch(*(aligned_zeros(shape, np.float64) for shape in shapes))
            results = []
            for start in range(stripes.start * stripe, stripes.stop * stripe, stripe):
                rows = slice(start, start + stripe)
                s.sums[:] = 0
                s.masses[:] = 0
                arrays = self.X[rows], self.weights[rows], self.memberships[rows]
                objective, change = _sweep(*arrays, origin, read_only(scales), scaled_centers, m, s)
                results.append((s.masses.sum(axis=1), s.sums[:, :d].copy(), objective, change))
            return results

        by_task = run_all(sweep, task_spans(-(-n // stripe), stripe * k * (4 * d + 200)))
        masses, sums, objectives, changes = zip(*(result for results in by_task for result in results), strict=True)
        totals = np.sum(sums, axis=0)
        return FuzzySums(self.origin, np.sum(masses, axis=0), totals[:k], totals[k], np.sum(objectives), max(changes))

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> HostArray:
        self.step(centers, m, scales)
        return self.memberships


def smooth(windows: Windows, blocks: HostArray, values: HostArray) -> HostArray:
    result, arrays = np.empty(values.shape, values.dtype), (*windows, blocks, read_only(contiguous(values)))
    tasks = task_spans(len(values), 4 * blocks[0].size * round_up(values.shape[1], LANES))
    run_all(lambda rows: _smooth(*arrays, rows.start, rows.stop, result), tasks)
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
    size, k = members.shape[1], values.shape[1]
    for row in range(start, stop):
        for first in range(0, k, LANES):
            sums, count = splat_like(values, 0), 0
            for slot in range(size):
                if in_use[row, slot]:
                    window = members[row, slot]
                    count += 1
                    for other in range(size):
                        theirs = load_first(values, members[window, other] * k + first, k - first)
                        sums = multiply_add(
                            splat_like(values, blocks[window, mirror_slots[row, slot], other]), theirs, sums
                        )
            store_first(result, row * k + first, sums / splat_like(values, count), k - first)


@kernel
def _sweep(
    X: HostArray,
    weights: HostArray,
    memberships: HostArray,
    origin: HostArray,
    scales: HostArray,
    centers: HostArray,
    m: float,
    s: Any,
) -> tuple[float, float]:
    objective = doubles(0.0)
    change = 0.0
    for first in range(0, len(X), LANES):
        count = min(LANES, len(X) - first)
        row_weights = load_first(weights, first, count) if len(weights) else doubles(1.0)
        row_weights = select(first_lanes(count), row_weights, doubles(0.0))
        _load_rows(X[first:], count, origin, scales, s)
        objective = objective + _share_out(centers, m, row_weights, s)
        _add_rows(s)
        for row in range(count):
            stored = memberships[first + row]
            largest = 0.0
            for center in range(len(stored)):
                earlier, stored[center] = stored[center], s.memberships[center, row]
                largest = max(largest, abs(stored[center] - earlier))
            if len(weights) == 0 or weights[first + row] > 0:
                change = max(change, largest)
    return total(objective), change


@step
def _load_rows(X: HostArray, count: int, origin: HostArray, scales: HostArray, s: Any) -> None:
    d, pitch = X.shape[1], s.rows.shape[1]
    for row in range(count):
        for feature in range(0, d, LANES):
            values = widen(load_first(X, row * d + feature, d - feature)) - load(origin, feature)
            store(s.rows, row * pitch + feature, values)
    starts = minimum(load(LANE_NUMBERS, 0), ints(count - 1)) * ints(d)
    for feature in range(d):
        values = widen(gather(X[0, feature:], starts)) - doubles(origin[feature])
        store(s.columns, feature * LANES, values * doubles(scales[feature]))


@step
def _share_out(centers: HostArray, m: float, weights: Any, s: Any) -> Any:
    """Set the memberships u and the pulls w u ** m, and return each row's part of the objective.

    With r the ratio of the nearest squared distance to this one, and t = r ** (1 / (m - 1)), u = t / sum(t).
    Then u ** m = t r sum(t) ** -m, which needs no second power for each pair.
    """
    k, d = centers.shape
    zeros = doubles(0.0)
    ones = doubles(1.0)
    nearest = doubles(np.inf)
    for center in range(k):
        squared = zeros
        for feature in range(d):
            difference = load(s.columns, feature * LANES) - doubles(centers[center, feature])
            squared = multiply_add(difference, difference, squared)
        store(s.ratios, center * LANES, squared)
        nearest = minimum(squared, nearest)

    share_sum = zeros
    for at in range(0, k * LANES, LANES):
        squared = load(s.ratios, at)
        ratio = select(squared > nearest, nearest / squared, ones)
        share = select(ratio > doubles(LEAST_RATIO), ratio if m == 2 else power(ratio, doubles(1 / (m - 1))), zeros)
        store(s.ratios, at, ratio)
        store(s.memberships, at, share)
        share_sum = share_sum + share

    inverse, pull_sum = ones / share_sum, zeros
    factor = weights * (inverse * inverse if m == 2 else power(share_sum, doubles(-m)))
    for at in range(0, k * LANES, LANES):
        share = load(s.memberships, at)
        pull = share * load(s.ratios, at) * factor
        store(s.memberships, at, share * inverse)
        store(s.pulls, at, pull)
        store(s.masses, at, load(s.masses, at) + pull)
        pull_sum = pull_sum + pull
    store(s.pulls, k * LANES, pull_sum)
    return nearest * share_sum * factor


@step
def _add_rows(s: Any) -> None:
    k, pitch = len(s.masses), s.rows.shape[1]
    for feature in range(0, pitch, LANES):
        for center in range(k + 1):
            sums = load(s.sums, center * pitch + feature)
            for row in range(LANES):
                values = load(s.rows, row * pitch + feature)
                sums = multiply_add(values * values if center == k else values, doubles(s.pulls[center, row]), sums)
            store(s.sums, center * pitch + feature, sums)
