"""Sums by label, updated only for the rows that changed label.

Rows are cut into stripes by the data's shape alone, and spare threads divide a stripe's labels. So each
sum's additions happen in the same order at any thread count.
"""

from functools import reduce
from itertools import product
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, round_up, step, weights_argument
from gpuclust._ops.cpu.queues import append_lanes, first_lanes, next_row
from gpuclust._ops.cpu.simd import (
    LANES,
    doubles,
    gather,
    ints,
    load,
    load_first,
    multiply_add,
    store,
    total,
    widen,
)
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.settings import thread_count
from gpuclust._runtime.threads import run_all, spans

RUN = 4096  # rows scanned at once, so that the ones to read can be prefetched
LEAST_STRIPE_ROWS, STRIPE_ROWS_PER_SUM = 1 << 16, 32  # shorter stripes would cost more to add up than they save
SPARE_LABELS = 32  # a page between stripes, or hardware prefetching takes other threads' cache lines
SWEEP_ELEMENTS = 1 << 25  # the most that one call reads; keeps it short

# Subtracting a row can cancel a sum's digits. A label is summed afresh once it has lost ten bits.
LEAST_SHARE_OF_PEAK = 2.0**-10

WEIGHT, SQUARES, PEAK_WEIGHT, PEAK_SQUARES, ANCHOR_WEIGHT = range(5)


class Sums(NamedTuple):
    """A row for each label, in whole cache lines."""

    anchors: HostArray
    offsets: HostArray
    tallies: HostArray


class LabelSums:
    def __init__(self, X: HostArray, weights: HostArray | None, n_labels: int) -> None:
        (n, d), self.n_labels = X.shape, n_labels
        self.X = read_only(X)
        self.weights = weights_argument(weights)
        fitting = n // max(LEAST_STRIPE_ROWS, STRIPE_ROWS_PER_SUM * n_labels * d)
        self.stripes = spans(n, -(-n >> max(fitting.bit_length() - 1, 0)))
        widths = round_up(d, LANES), round_up(d, LANES), LANES
        self.sums = Sums(*(aligned_zeros((len(self.stripes), n_labels + SPARE_LABELS, w), np.float64) for w in widths))
        self.labels = np.empty(0, np.int32)

    def moments(self, labels: HostArray) -> Moments:
        (anchors, offsets, tallies), d = (array[:, : self.n_labels] for array in self.sums), self.X.shape[1]
        stale = np.ones(tallies.shape[:2], np.int32)
        if len(self.labels):
            before = tallies.copy()
            self._sweep(labels, stale, afresh=False)
            stale &= _worn(offsets, tallies) & (tallies != before).any(axis=2)
            np.copyto(self.labels, labels)
        else:
            self.labels = labels.copy()
        if stale.any():
            offsets[stale == 1] = tallies[stale == 1] = 0
            self._sweep(labels, stale, afresh=True)
        return reduce(
            add, map(Moments, anchors[..., :d], tallies[..., WEIGHT], offsets[..., :d], tallies[..., SQUARES])
        )

    def _sweep(self, labels: HostArray, wanted: HostArray, afresh: bool) -> None:
        stripes, k = np.flatnonzero(wanted.any(axis=1)), self.n_labels
        shares = spans(k, -(-k // max(1, thread_count() // len(stripes))))

        def sweep(task: tuple[int, slice, slice]) -> None:
            stripe, share, part = task
            arrays = (array[self.stripes[stripe]][part] for array in (self.X, self.weights, labels, self.labels))
            sums = Sums(*(array[stripe] for array in self.sums))
            queue = np.empty(RUN + 2 * LANES, np.int32)
            _sweep_rows(*arrays, wanted[stripe], share.start, share.stop, afresh, sums, queue)

        for part in spans(self.stripes[0].stop, max(1, SWEEP_ELEMENTS // (self.X.shape[1] + LANES))):
            run_all(sweep, list(product(stripes, shares, [part])))


def _worn(offsets: HostArray, tallies: HostArray) -> HostArray:
    weight, squares, peak_weight, peak_squares = np.moveaxis(tallies[..., :ANCHOR_WEIGHT], -1, 0)
    # This is weight times scatter. Scatter is a square, so ten bits of the sums are twenty of it.
    spread = squares * weight - np.einsum("...j,...j", offsets, offsets)
    return (weight <= LEAST_SHARE_OF_PEAK * peak_weight) | (spread < LEAST_SHARE_OF_PEAK**2 * peak_squares * weight)


@kernel
def _sweep_rows(
    X: HostArray,
    weights: HostArray,
    labels: HostArray,
    earlier: HostArray,
    wanted: HostArray,
    low: int,
    high: int,
    afresh: bool,
    sums: Any,
    queue: HostArray,
) -> None:
    """For labels low to high: add all rows of the wanted ones if `afresh`, else move the rows that changed."""
    n = len(X)
    for start in range(0, n, RUN):
        count = 0
        for row in range(start, start + RUN if start + RUN < n else n, LANES):
            new, old = load_first(labels, row, n - row), load_first(earlier, row, n - row)
            bits = (ints(low) <= new) & (new < ints(high))
            if afresh:
                bits &= gather(wanted, new) == ints(1)
            else:
                bits = (bits | ((ints(low) <= old) & (old < ints(high)))) & ~(new == old)
            count = append_lanes(queue, count, bits & first_lanes(n - row), row)
        for index in range(count):
            row = next_row(X, queue, index, count)
            weight = weights[row] if len(weights) else 1.0
            if weight == 0:
                continue
            if low <= labels[row] < high:
                _add_row(X, row, weight, labels[row], sums)
            if not afresh and low <= earlier[row] < high:
                _add_row(X, row, -weight, earlier[row], sums)


@inline
def _add_row(X: HostArray, row: int, weight: float, label: int, sums: Any) -> None:
    d, tally = X.shape[1], sums.tallies[np.uint64(label)]
    if weight * LEAST_SHARE_OF_PEAK > tally[ANCHOR_WEIGHT]:
        _move_anchor(X, row, weight, label, sums)
    squares = doubles(0.0)
    at = label * sums.anchors.shape[1]
    for feature in range(0, d, LANES):
        offset = widen(load_first(X, row * d + feature, d - feature)) - load(sums.anchors, at + feature)
        store(sums.offsets, at + feature, multiply_add(offset, doubles(weight), load(sums.offsets, at + feature)))
        squares = multiply_add(offset, offset, squares)
    held, squared = tally[WEIGHT] + weight, tally[SQUARES] + weight * total(squares)
    tally[WEIGHT], tally[SQUARES] = held, squared
    tally[PEAK_WEIGHT], tally[PEAK_SQUARES] = max(held, tally[PEAK_WEIGHT]), max(squared, tally[PEAK_SQUARES])


@step
def _move_anchor(X: HostArray, row: int, weight: float, label: int, sums: Any) -> None:
    """Measure from this row: the first of its label, or far heavier than the anchor, which may be an outlier."""
    tally, offsets = sums.tallies[label], sums.offsets[label]
    for feature in range(X.shape[1]):
        shift = sums.anchors[label, feature] - X[row, feature]
        tally[SQUARES] += shift * (2 * offsets[feature] + tally[WEIGHT] * shift)
        offsets[feature] += tally[WEIGHT] * shift
        sums.anchors[label, feature] = X[row, feature]
    tally[ANCHOR_WEIGHT] = weight
