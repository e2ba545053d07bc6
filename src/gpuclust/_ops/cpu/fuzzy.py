"""The CPU kernels for fuzzy c-means: a pass that finds memberships and their sums together, and the
guided filter's smoothing.

The pass works in float64, on sixteen rows at a time. A row's *pull* on a centre is weight * membership ** m.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import (
    aligned_zeros,
    fold_stripes,
    inline,
    kernel,
    read_only,
    round_up,
    step,
    task_spans,
    weights_argument,
)
from gpuclust._ops.cpu.power import power
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import (
    ALL_LANES,
    LANE_NUMBERS,
    LANES,
    doubles,
    gather,
    ints,
    least,
    load,
    load_first,
    maximum,
    minimum,
    multiply_add,
    narrow_like,
    select,
    splat_like,
    store,
    store_first,
    total,
    widen,
)
from gpuclust._ops.cpu.tile import (
    DOUBLE_TILE_ROWS,
    copy_to_panel,
    double_difference_tile,
    double_tile,
)
from gpuclust._ops.fuzzy import FuzzySums, ShareOut, Windows
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.shared.rounding import LEAST_RATIO, float64_tolerance
from gpuclust._runtime.arrays import HostArray, cast, contiguous
from gpuclust._runtime.threads import run_all, spans

PAIR_WORK = 64  # what a row and a centre cost besides their features, in multiply-adds
LEAST_STRIPE_ROWS = 256  # with fewer, a stripe's work space and sums would cost as much as its rows
NARROW_FEATURES = 6  # up to this many, sums are kept for each lane, because a row would fill too little of a vector
SUBNORMAL_MARGIN = 2.0**26  # smaller memberships than this times the least normal float are 0, as subnormals are slow
LEAST_PRODUCT_FEATURES = 32  # with fewer, distances are too small a part of a pass to be worth taking from products
BOX_WORK = 16  # what one value of a box sum costs along one axis, in multiply-adds
BOX_WIDTH = 512  # the lines of a grid that are summed side by side; their running totals stay in the nearest cache


class _Rows(NamedTuple):
    """A stripe of the rows, and the point from which they are measured."""

    X: HostArray
    weights: HostArray
    origin: HostArray  # padded with zeros to whole vectors


class _Centers(NamedTuple):
    """The centres, measured from the origin, scaled, and padded with zeros to whole tiles."""

    points: HostArray
    norms: HostArray  # their squared lengths
    least_share: float  # of |x|² + |c|²; a squared distance from products has lost too many digits if it is smaller


class Scratch(NamedTuple):
    """One task's float64 work space for sixteen rows, and its running sums. Centres are padded to whole tiles."""

    columns: HostArray  # (1, features, 16) the rows, less the origin
    scaled: HostArray  # the same, times the features' scales
    rows: HostArray  # (1, 16, 16) one vector of features from each row, less the origin
    ratios: HostArray  # (centres, 16) squared distances at first, and then the nearest one over each of them
    memberships: HostArray  # (centres, 16)
    pulls: HostArray  # (centres, 16) weight * membership ** m
    masses: HostArray  # (centres, 16) each lane's running sum of pulls
    squares: HostArray  # (features, 16) each lane's running sum of all pulls * x²
    sums: HostArray  # running sums of pull * x: (centres, features * 16) if narrow, else (centres, padded features)


class FuzzySweep:
    """Repeated passes of fuzzy c-means over the same rows. `share_out` is unused, as the kernel has it built in."""

    def __init__(self, X: HostArray, weights: HostArray | None, k: int, origin: HostArray, share_out: ShareOut) -> None:
        self.X = X
        self.weights = weights
        self.origin = origin
        self.memberships = np.zeros((len(X), k), X.dtype)

    def step(self, centers: HostArray, m: float, scales: HostArray, with_sums: bool = True) -> FuzzySums:
        k, d = centers.shape
        scaled_centers = np.zeros((round_up(k, DOUBLE_TILE_ROWS), d))
        scaled_centers[:k] = (centers - self.origin) * scales
        norms = np.einsum("ij,ij->i", scaled_centers, scaled_centers)
        packed = _Centers(scaled_centers, norms, float64_tolerance(d) / VALUE_ACCURACY)
        scales = read_only(contiguous(scales))

        def run(rows: _Rows, stripe: slice, scratch: Scratch) -> tuple[float, float]:
            return _sweep(rows, self.memberships[stripe], scales, packed, float(m), with_sums, scratch)

        return _sum_stripes(run, self.X, self.weights, self.origin, k)

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> HostArray:
        self.step(centers, m, scales, with_sums=False)
        return self.memberships


def membership_sums(
    X: HostArray, weights: HostArray | None, origin: HostArray, memberships: HostArray, earlier: HostArray, m: float
) -> FuzzySums:
    memberships, earlier = (read_only(contiguous(cast(x, X.dtype))) for x in (memberships, earlier))

    def run(rows: _Rows, stripe: slice, scratch: Scratch) -> tuple[float, float]:
        return 0.0, _weigh(rows, memberships[stripe], earlier[stripe], float(m), scratch)

    return _sum_stripes(run, X, weights, origin, memberships.shape[1])


def _sum_stripes(
    run: Callable[[_Rows, slice, Scratch], tuple[float, float]],
    X: HostArray,
    weights: HostArray | None,
    origin: HostArray,
    k: int,
) -> FuzzySums:
    """Return the sums that `run` leaves in the scratch, over all stripes. It returns an objective and a change."""
    n, d = X.shape
    whole = _Rows(read_only(X), weights_argument(weights), np.zeros(round_up(d, LANES)))
    whole.origin[:d] = origin

    def of_stripe(stripe: slice) -> FuzzySums:
        scratch = _new_scratch(k, d)
        objective, change = run(_Rows(whole.X[stripe], whole.weights[stripe], whole.origin), stripe, scratch)
        sums = scratch.sums[:k].reshape(k, d, LANES).sum(axis=2) if d <= NARROW_FEATURES else scratch.sums[:k, :d]
        return FuzzySums(origin, scratch.masses[:k].sum(axis=1), sums, scratch.squares.sum(axis=1), objective, change)

    return fold_stripes(of_stripe, FuzzySums.combined_with, n, k * (d + PAIR_WORK) // 2, LEAST_STRIPE_ROWS, 8 * k * d)


def _new_scratch(k: int, d: int) -> Scratch:
    padded = round_up(k, DOUBLE_TILE_ROWS)
    columns, scaled, squares = aligned_zeros((3, 1, d, LANES), np.float64)
    ratios, memberships, pulls, masses = aligned_zeros((4, padded, LANES), np.float64)
    rows = aligned_zeros((1, LANES, LANES), np.float64)
    sums = aligned_zeros((padded, d * LANES if d <= NARROW_FEATURES else round_up(d, LANES)), np.float64)
    return Scratch(columns, scaled, rows, ratios, memberships, pulls, masses, squares[0], sums)


@kernel
def _sweep(
    rows: _Rows,
    memberships: HostArray,
    scales: HostArray,
    centers: _Centers,
    m: float,
    with_sums: bool,
    scratch: Scratch,
) -> tuple[float, float]:
    """Update the memberships of one stripe of rows, and add the rows to the running sums in `scratch` if asked to.

    Return the stripe's part of the objective, and the largest change in a membership among rows of positive weight.
    """
    n, k = memberships.shape
    least_membership = np.finfo(memberships.dtype).tiny * SUBNORMAL_MARGIN
    objective = doubles(0.0)
    change = doubles(0.0)
    for first in range(0, n, LANES):
        count = min(LANES, n - first)
        weights = _load_rows(rows, first, scratch)
        for feature in range(len(scales)):
            store(scratch.scaled, feature * LANES, load(scratch.columns, feature * LANES) * doubles(scales[feature]))
        _measure(centers, scratch)
        objective = objective + _share_out(k, m, least_membership, weights, scratch)
        if with_sums:
            _add_rows(rows, first, k, scratch)
        starts = minimum(load(LANE_NUMBERS, 0), ints(count - 1)) * ints(k)
        for center in range(k):
            now = narrow_like(memberships, load(scratch.memberships, center * LANES))
            before = gather(memberships[first, center:], starts)
            change = select(weights > doubles(0.0), _with_changes(change, widen(now), widen(before)), change)
        for row in range(count):
            stored = memberships[first + row]
            for center in range(k):
                stored[center] = scratch.memberships[center, row]
    return total(objective), -least(doubles(0.0) - change)


@kernel
def _weigh(rows: _Rows, memberships: HostArray, earlier: HostArray, m: float, scratch: Scratch) -> float:
    """Add one stripe of rows to the running sums in `scratch`, by these memberships.

    Return the largest change from the `earlier` ones, among rows of positive weight.
    """
    n, k = memberships.shape
    zeros = doubles(0.0)
    change = zeros
    for first in range(0, n, LANES):
        weights = _load_rows(rows, first, scratch)
        starts = minimum(load(LANE_NUMBERS, 0), ints(n - 1 - first)) * ints(k)
        for center in range(k):
            now = widen(gather(memberships[first, center:], starts))
            before = widen(gather(earlier[first, center:], starts))
            change = select(weights > zeros, _with_changes(change, now, before), change)
            pulls = now * now if m == 2 else select(now > doubles(LEAST_RATIO), power(now, doubles(m)), zeros)
            store(scratch.pulls, center * LANES, pulls * weights)
        _add_rows(rows, first, k, scratch)
    return -least(zeros - change)


@inline
def _with_changes(largest: Any, now: Any, before: Any) -> Any:
    """Return each lane's largest change so far, with that from `before` to `now` counted in."""
    return maximum(maximum(now - before, before - now), largest)


@step
def _load_rows(rows: _Rows, first: int, scratch: Scratch) -> Any:
    """Copy the sixteen rows from `first` on, less the origin, to `scratch.columns`, and return their weights."""
    n, d = rows.X.shape
    copy_to_panel(rows.X, first, scratch.columns, 0)
    for feature in range(d):
        store(scratch.columns, feature * LANES, load(scratch.columns, feature * LANES) - doubles(rows.origin[feature]))
    weights = load_first(rows.weights, first, n - first) if len(rows.weights) else doubles(1.0)
    return select(first_lanes(n - first), weights, doubles(0.0))  # spare lanes weigh nothing


@step
def _measure(centers: _Centers, scratch: Scratch) -> None:
    """Write the squared distances from the sixteen scaled rows to each centre to `scratch.ratios`.

    In many features they come from |x|² + |c|² - 2 x·c, which is quicker than differences, unless too much of it
    cancels.
    """
    d = centers.points.shape[1]
    norms = doubles(0.0)
    for at in range(0, d * LANES, LANES):
        norms = multiply_add(load(scratch.scaled, at), load(scratch.scaled, at), norms)
    for center in range(0, len(centers.points), DOUBLE_TILE_ROWS):
        too_rough = ALL_LANES
        if d >= LEAST_PRODUCT_FEATURES:
            too_rough = 0
            tile = double_tile(centers.points, center * d, d, LANE_NUMBERS, 0, scratch.scaled, 0, d)
            for r in range(DOUBLE_TILE_ROWS):
                both_norms = norms + doubles(centers.norms[center + r])
                squared = multiply_add(tile[r], doubles(-2.0), both_norms)
                too_rough |= squared <= both_norms * doubles(centers.least_share)
                store(scratch.ratios, (center + r) * LANES, squared)
        if too_rough:
            tile = double_difference_tile(centers.points, center * d, d, LANE_NUMBERS, 0, scratch.scaled, 0, d)
            for r in range(DOUBLE_TILE_ROWS):
                store(scratch.ratios, (center + r) * LANES, tile[r])


@step
def _share_out(k: int, m: float, least_membership: float, weights: Any, scratch: Scratch) -> Any:
    """Turn sixteen rows' squared distances into memberships u and pulls w u ** m, and return each row's cost.

    Let r be the ratio of a row's least squared distance to that for one centre, and its share t = r ** (1 / (m - 1)).
    Then u = t / sum(t), and u ** m = t r sum(t) ** -m, which needs no second power for each pair. Memberships
    under `least_membership` are stored as 0.
    """
    zeros = doubles(0.0)
    ones = doubles(1.0)
    nearest = doubles(np.inf)
    for at in range(0, k * LANES, LANES):
        nearest = minimum(load(scratch.ratios, at), nearest)

    share_sum = zeros
    for at in range(0, k * LANES, LANES):
        squared = load(scratch.ratios, at)
        ratio = select(squared > nearest, nearest / squared, ones)
        share = select(ratio > doubles(LEAST_RATIO), ratio if m == 2 else power(ratio, doubles(1 / (m - 1))), zeros)
        store(scratch.ratios, at, ratio)
        store(scratch.memberships, at, share)
        share_sum = share_sum + share

    inverse = ones / share_sum
    factor = weights * (inverse * inverse if m == 2 else power(share_sum, doubles(-m)))
    for at in range(0, k * LANES, LANES):
        share = load(scratch.memberships, at)
        membership = share * inverse
        store(scratch.memberships, at, select(membership > doubles(least_membership), membership, zeros))
        store(scratch.pulls, at, share * load(scratch.ratios, at) * factor)
    return nearest * share_sum * factor


@step
def _add_rows(rows: _Rows, first: int, k: int, scratch: Scratch) -> None:
    """Add the sixteen rows from `first` on, by their pulls, to the running masses, squares and sums."""
    n, d = rows.X.shape
    pull_sum = doubles(0.0)
    for at in range(0, k * LANES, LANES):
        pulls = load(scratch.pulls, at)
        store(scratch.masses, at, load(scratch.masses, at) + pulls)
        pull_sum = pull_sum + pulls
    for at in range(0, d * LANES, LANES):
        values = load(scratch.columns, at)
        store(scratch.squares, at, multiply_add(values * values, pull_sum, load(scratch.squares, at)))

    pitch = scratch.sums.shape[1]
    if d <= NARROW_FEATURES:
        for center in range(k):
            pulls = load(scratch.pulls, center * LANES)
            for at in range(0, pitch, LANES):
                place = center * pitch + at
                store(scratch.sums, place, multiply_add(load(scratch.columns, at), pulls, load(scratch.sums, place)))
        return
    count = min(LANES, n - first)
    for feature in range(0, pitch, LANES):
        for row in range(count):
            values = widen(load_first(rows.X, (first + row) * d + feature, d - feature))
            store(scratch.rows, row * LANES, values - load(rows.origin, feature))
        for center in range(0, k, DOUBLE_TILE_ROWS):
            tile = double_tile(scratch.pulls, center * LANES, LANES, LANE_NUMBERS, 0, scratch.rows, 0, count)
            for r in range(DOUBLE_TILE_ROWS):
                place = (center + r) * pitch + feature
                store(scratch.sums, place, load(scratch.sums, place) + tile[r])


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
                        if not in_use[window, other]:
                            continue
                        theirs = load_first(values, members[window, other] * k + first, k - first)
                        factor = splat_like(values, blocks[window, mirror_slots[row, slot], other])
                        sums = multiply_add(factor, theirs, sums)
            store_first(result, row * k + first, sums / splat_like(values, count), k - first)


def as_memberships(values: HostArray) -> HostArray:
    values = contiguous(values)
    run_all(lambda rows: _clip_to_shares(values[rows]), task_spans(len(values), BOX_WORK * values.shape[1]))
    return values


@kernel
def _clip_to_shares(values: HostArray) -> None:
    """Set the negative values to 0, and scale each row to sum to 1."""
    for row in range(len(values)):
        shares = values[row]
        row_total = 0.0
        for at in range(len(shares)):
            shares[at] = max(shares[at], 0)
            row_total += shares[at]
        for at in range(len(shares)):
            shares[at] /= row_total


def box_sums(values: HostArray, shape: list[int], radius: int) -> HostArray:
    sums = contiguous(values)
    for axis, side in enumerate(shape):
        sums = _sums_along_lines(read_only(sums.reshape(math.prod(shape[:axis]), side, -1)), min(radius, side - 1))
    return sums.reshape(values.shape)


def _sums_along_lines(values: HostArray, reach: int) -> HostArray:
    """Return the sums of the values within `reach` steps along the middle one of three axes."""
    n_slices, side, n_lines = values.shape
    sums = np.empty(values.shape)
    width = min(n_lines, BOX_WIDTH)

    def fill(task: tuple[slice, slice]) -> None:
        slices, lines = task
        _slide(values[slices], lines.start, lines.stop, reach, sums[slices], np.empty((2, width)))

    by_slices = task_spans(n_slices, BOX_WORK * side * width)
    run_all(fill, [(slices, lines) for slices in by_slices for lines in spans(n_lines, width)])
    return sums


@kernel
def _slide(values: HostArray, start: int, stop: int, reach: int, sums: HostArray, totals: HostArray) -> None:
    """Fill in the sums for the lines from `start` to `stop`. `totals` is work space for two running totals of each.

    One total runs up to each box's last place, and the other up to the place before its first.
    """
    n_slices, side, n_lines = values.shape
    for index in range(n_slices):
        if n_lines == 1:  # the totals then stay in registers
            leading = trailing = 0.0
            for place in range(-reach, side):
                if place + reach < side:
                    leading += values[index, np.uint64(place + reach), 0]
                if place > reach:
                    trailing += values[index, np.uint64(place - reach - 1), 0]
                if place >= 0:
                    sums[index, np.uint64(place), 0] = leading - trailing
            continue
        ahead = totals[0, : stop - start]
        behind = totals[1, : stop - start]
        for line in range(len(ahead)):
            ahead[line] = behind[line] = 0.0
        for place in range(-reach, side):
            if place + reach < side:
                _add_to(ahead, values[index, place + reach, start:stop])
            if place > reach:
                _add_to(behind, values[index, place - reach - 1, start:stop])
            if place >= 0:
                found = sums[index, place, start:stop]
                for line in range(len(found)):
                    found[line] = ahead[line] - behind[line]


@inline
def _add_to(totals: HostArray, values: HostArray) -> None:
    for at in range(len(totals)):
        totals[at] += values[at]
