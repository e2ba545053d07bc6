"""Sums by label, updated only for the rows that changed label.

Rows are cut into stripes by the data's shape alone, and spare threads divide a stripe's labels. So each
sum's additions happen in the same order at any thread count.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import (
    LEAST_WORK_PER_TASK,
    aligned_zeros,
    inline,
    kernel,
    read_only,
    round_up,
    step,
    weights_argument,
)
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
from gpuclust._ops.cpu.small import SmallSums
from gpuclust._ops.paths import is_tiny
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

WEIGHT, SQUARES, PEAK_WEIGHT, PEAK_SQUARES, ANCHOR_WEIGHT, HAS_CHANGED = range(6)


class Sums(NamedTuple):
    """A row for each label, in whole cache lines."""

    anchors: HostArray
    offsets: HostArray
    tallies: HostArray


def label_sums(X: HostArray, weights: HostArray | None, n_labels: int) -> "SmallSums | _StripedSums":
    return (SmallSums if is_tiny(X, n_labels) else _StripedSums)(X, weights, n_labels)


class _StripedSums:
    def __init__(self, X: HostArray, weights: HostArray | None, n_labels: int) -> None:
        (n, d), self.n_labels = X.shape, n_labels
        self.X = read_only(X)
        self.weights = weights_argument(weights)
        fitting = n // max(LEAST_STRIPE_ROWS, STRIPE_ROWS_PER_SUM * n_labels * d)
        self.stripes = spans(n, -(-n >> max(fitting.bit_length() - 1, 0)))
        widths = round_up(d, LANES), round_up(d, LANES), LANES
        self.sums = Sums(*(aligned_zeros((len(self.stripes), n_labels + SPARE_LABELS, w), np.float64) for w in widths))
        self.by_stripe = [Sums(*arrays) for arrays in zip(*self.sums, strict=True)]
        self.stale = np.ones((len(self.stripes), n_labels), np.int32)
        self.total = Moments(np.zeros((n_labels, d)), np.zeros(n_labels), np.zeros((n_labels, d)), np.zeros(n_labels))
        self.labels = np.empty(0, np.int32)
        self.queue = np.empty(RUN + 2 * LANES, np.int32)

    def moments(self, labels: HostArray) -> Moments:
        if len(self.labels):
            self._sweep(labels, range(len(self.stripes)), afresh=False)
            if _clear_worn(self.sums, self.stale):
                self._sweep(labels, np.flatnonzero(self.stale.any(axis=1)).tolist(), afresh=True)
        else:
            self.labels = labels.copy()
            self._sweep(labels, range(len(self.stripes)), afresh=True)
        _add_stripes(self.sums, *self.total)
        return self.total

    def _sweep(self, labels: HostArray, stripes: Sequence[int], afresh: bool) -> None:
        (n, d), k = self.X.shape, self.n_labels
        work = n * (d + LANES) * (4 if afresh else 1)
        n_threads = 1 if work < LEAST_WORK_PER_TASK else min(thread_count(), 1 + work // LEAST_WORK_PER_TASK)
        if n_threads == len(self.stripes) == 1 and work < SWEEP_ELEMENTS:
            arrays = self.X, self.weights, labels, self.labels, self.stale[0]
            return _sweep_rows(*arrays, 0, k, afresh, self.by_stripe[0], self.queue)
        shares = spans(k, -(-k // max(1, n_threads // len(stripes))))

        def sweep(task: tuple[int, slice, slice]) -> None:
            stripe, share, part = task
            rows = slice(self.stripes[stripe].start + part.start, min(self.stripes[stripe].start + part.stop, n))
            arrays = self.X[rows], self.weights[rows], labels[rows], self.labels[rows], self.stale[stripe]
            queue = np.empty(RUN + 2 * LANES, np.int32)
            _sweep_rows(*arrays, share.start, share.stop, afresh, self.by_stripe[stripe], queue)

        for part in spans(self.stripes[0].stop, max(1, SWEEP_ELEMENTS // (d + LANES))):
            run_all(sweep, list(product(stripes, shares, [part])), at_once=n_threads)
        if len(shares) > 1:
            np.copyto(self.labels, labels)


def update_centers(moments: Moments, centers: HostArray) -> tuple[HostArray, HostArray]:
    means, figures = np.empty(centers.shape), np.empty((4, len(centers)))
    _update_centers(*moments, centers, means, figures)
    return means, figures


@kernel
def _update_centers(
    anchors: HostArray,
    weights: HostArray,
    sums: HostArray,
    squares: HostArray,
    centers: HostArray,
    means: HostArray,
    figures: HostArray,
) -> None:
    for label in range(len(centers)):
        weight, length, movement = weights[label], 0.0, 0.0
        for feature in range(centers.shape[1]):
            anchor, offset, center = anchors[label, feature], sums[label, feature], centers[label, feature]
            mean = (anchor * weight + offset) / weight
            means[label, feature] = center if weight <= 0 else anchor if offset == 0 else mean
        for feature in range(centers.shape[1]):  # apart, so that the divisions run in vectors
            moved = means[label, feature] - centers[label, feature]
            length += sums[label, feature] * sums[label, feature]
            movement += moved * moved
        scatter = squares[label] - length / (weight if weight > 0 else 1.0)
        scatter = scatter if scatter > 0 else 0.0
        figures[0, label], figures[1, label] = weight, movement
        figures[2, label], figures[3, label] = scatter, scatter + weight * movement


@kernel
def _clear_worn(sums: Any, stale: HostArray) -> bool:
    """Mark and zero the changed sums that have lost ten bits. Returns whether there are any."""
    found = False
    for stripe in range(len(stale)):
        for label in range(stale.shape[1]):
            tally, offsets = sums.tallies[stripe, label], sums.offsets[stripe, label]
            is_worn = False
            if tally[HAS_CHANGED]:
                weight, length = tally[WEIGHT], 0.0
                for feature in range(len(offsets)):
                    length += offsets[feature] * offsets[feature]
                # This is weight times scatter. Scatter is a square, so ten bits of the sums are twenty of it.
                is_worn = tally[SQUARES] * weight - length < LEAST_SHARE_OF_PEAK**2 * tally[PEAK_SQUARES] * weight
                is_worn |= weight <= LEAST_SHARE_OF_PEAK * tally[PEAK_WEIGHT]
            tally[HAS_CHANGED], stale[stripe, label] = 0, is_worn
            found |= is_worn
            if is_worn:
                store(tally, 0, doubles(0.0))
                for feature in range(0, len(offsets), LANES):
                    store(offsets, feature, doubles(0.0))
    return found


@kernel
def _add_stripes(sums: Any, anchors: HostArray, weights: HostArray, offsets: HostArray, squares: HostArray) -> None:
    """Each label's total, measured from the anchor of its heaviest stripe."""
    n_stripes, (k, d) = len(sums.tallies), anchors.shape
    for label in range(k):
        heaviest = 0
        for stripe in range(n_stripes):
            if sums.tallies[stripe, label, WEIGHT] > sums.tallies[heaviest, label, WEIGHT]:
                heaviest = stripe
        for feature in range(d):
            anchors[label, feature] = sums.anchors[heaviest, label, feature]
            offsets[label, feature] = sums.offsets[heaviest, label, feature]
        weights[label], squares[label] = sums.tallies[heaviest, label, WEIGHT], sums.tallies[heaviest, label, SQUARES]
        for stripe in range(n_stripes):
            weight = sums.tallies[stripe, label, WEIGHT]
            if stripe == heaviest or weight == 0:
                continue
            weights[label] += weight
            squares[label] += sums.tallies[stripe, label, SQUARES]
            for feature in range(d):
                shift, offset = (
                    sums.anchors[stripe, label, feature] - anchors[label, feature],
                    sums.offsets[stripe, label, feature],
                )
                offsets[label, feature] += offset + weight * shift
                squares[label] += shift * (2 * offset + weight * shift)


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
    """For labels low to high: add all rows of the wanted ones if `afresh`, else move the rows that changed.

    A call that has all labels also brings `earlier` up to date.
    """
    n = len(X)
    has_all_labels = high - low == len(wanted)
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
            weight, left = weights[row] if len(weights) else 1.0, earlier[row]
            if has_all_labels:
                earlier[row] = labels[row]
            if weight == 0:
                continue
            if low <= labels[row] < high:
                _add_row(X, row, weight, labels[row], sums)
                sums.tallies[labels[row], HAS_CHANGED] = not afresh
            if not afresh and low <= left < high:
                _add_row(X, row, -weight, left, sums)
                sums.tallies[left, HAS_CHANGED] = 1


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
