"""Exact sums by label, updated only for the rows that changed label.

Threads divide the work in two ways. Where a table of sums is small beside the rows, each *stripe* of rows has its own.
Otherwise the threads share one table, and each takes a range of its labels.
"""

import math
from functools import reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np

from gpuclust._ops.cpu.jit import (
    LEAST_WORK_PER_TASK,
    inline,
    kernel,
    read_only,
    specialised,
    task_spans,
    weights_argument,
)
from gpuclust._ops.cpu.queues import append_lanes, first_lanes, next_row
from gpuclust._ops.cpu.simd import ALL_LANES, LANES, doubles, ints, load, load_first, store, widen
from gpuclust._ops.shared.exact import (
    FLOAT64_BITS,
    Binning,
    Bins,
    Totals,
    bins_for,
    quotient,
    two_product,
    two_sum,
)
from gpuclust._ops.sums import MEAN_WORK
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.settings import thread_count
from gpuclust._runtime.threads import run_all, spans

RUN = 4096  # rows scanned at once, so that the ones to read can be prefetched
VALUES_PER_SUM = 64  # that a stripe must have; a shorter one would cost more to add to the others than it saves
SPARE_VALUES = 512  # a page between tables, or hardware prefetching takes other threads' cache lines
SWEEP_VALUES = 1 << 25  # the most that one call reads; keeps it short
SWEEP_WORK = 4  # multiply-adds that a value costs in a typical sweep
BINS_OF_TOTALS = 8  # that are tried first; they serve values within about 10⁶⁰ of each other
ALL_BINS = 100  # enough for the whole range of float64


class LabelSums:
    def __init__(self, X: HostArray, weights: HostArray | None, n_labels: int, binning: Binning) -> None:
        n, d = X.shape
        self.X = read_only(X)
        self.weights = weights_argument(weights)
        self.binning = binning
        self.labels = np.full(n, -1, np.int32)
        self.queue = np.empty(RUN + 2 * LANES, np.int32)

        width = binning.table_width(d)
        self.n_threads = min(thread_count(), 1 + SWEEP_WORK * n * (d + LANES) // (2 * LEAST_WORK_PER_TASK))
        n_stripes = max(1, min(self.n_threads, n * d // (VALUES_PER_SUM * n_labels * width)))
        self.stripes = spans(n, -(-n // n_stripes))
        self.shares = spans(n_labels, -(-n_labels // (self.n_threads // n_stripes)))
        size = n_labels * width
        self.tables = [np.zeros(size + SPARE_VALUES)[:size].reshape(n_labels, width) for _ in self.stripes]

    def update(self, labels: HostArray) -> HostArray:
        (n, d), labels = self.X.shape, read_only(np.ascontiguousarray(labels, np.int32))
        if self.n_threads == 1 and n * d <= SWEEP_VALUES:
            table = self.tables[0]
            arguments = self.X, self.weights, labels, self.labels, 0, len(table), self.binning, table, self.queue
            specialised(_move_rows, self.X.dtype, *arguments)(*arguments)
            return table

        def sweep(task: tuple[int, slice, slice]) -> None:
            stripe, share, part = task
            start, stop = self.stripes[stripe].start, self.stripes[stripe].stop
            rows = slice(min(start + part.start, stop), min(start + part.stop, stop))
            arrays = self.X[rows], self.weights[rows], labels[rows], self.labels[rows]
            _move_rows(*arrays, share.start, share.stop, self.binning, self.tables[stripe], np.empty_like(self.queue))

        for part in spans(self.stripes[0].stop, max(1, SWEEP_VALUES // (d + LANES))):
            run_all(sweep, list(product(range(len(self.stripes)), self.shares, [part])))
        if len(self.shares) > 1:
            np.copyto(self.labels, labels)
        return reduce(add, self.tables)


@kernel
def _move_rows(
    X: HostArray,
    weights: HostArray,
    labels: HostArray,
    earlier: HostArray,
    low: int,
    high: int,
    binning: Binning,
    table: HostArray,
    queue: HostArray,
) -> None:
    """Bring the table up to date for the labels from `low` to `high`. A call that has all labels updates `earlier`."""
    n = len(X)
    has_all_labels = high - low == len(table)
    for start in range(0, n, RUN):
        count = 0
        for row in range(start, start + RUN if start + RUN < n else n, LANES):
            new = load_first(labels, row, n - row)
            old = load_first(earlier, row, n - row)
            is_ours = ((ints(low) <= new) & (new < ints(high))) | ((ints(low) <= old) & (old < ints(high)))
            count = append_lanes(queue, count, is_ours & ~(new == old) & first_lanes(n - row), row)
        for index in range(count):
            row = next_row(X, queue, index, count)
            weight = weights[row] * binning.weight_scale if len(weights) else 1.0
            label = labels[row]
            for _ in range(2):  # join the new label, and then leave the old one
                if low <= label < high and weight != 0:
                    _add_row(X, row, weight, len(weights) > 0, binning, table[np.uint64(label)])
                label = earlier[row]
                weight = -weight
            if has_all_labels:
                earlier[row] = labels[row]


@inline
def _add_row(X: HostArray, row: int, weight: float, is_weighted: bool, binning: Binning, sums: HostArray) -> None:
    d = X.shape[1]
    in_vectors = d - d % LANES
    for feature in range(0, in_vectors, LANES):
        values = widen(load(X, row * d + feature))
        _add_terms(values * doubles(weight), binning.values, sums, feature, d)
        if is_weighted:
            _add_terms(two_product(values, doubles(weight))[1], binning.values, sums, feature, d)
    for feature in range(in_vectors, d):
        add_value(X[np.uint64(row), np.uint64(feature)], weight, is_weighted, binning.values, sums, feature, d)
    add_term(weight, binning.weights, sums, binning.values.n_bins * d, 1)


@inline
def add_value(value: float, weight: float, is_weighted: bool, bins: Bins, sums: HostArray, at: int, pitch: int) -> None:
    """Add weight times value to the bins that start at `at` and lie `pitch` apart."""
    add_term(value * weight, bins, sums, at, pitch)
    if is_weighted:
        add_term(two_product(np.float64(value), weight)[1], bins, sums, at, pitch)


@inline
def add_term(term: float, bins: Bins, sums: HostArray, at: int, pitch: int) -> None:
    splitter = bins.first_splitter
    for _ in range(bins.n_bins - 1):
        if term == 0:
            return
        piece = (term + splitter) - splitter
        sums[np.uint64(at)] += piece
        term -= piece
        splitter *= bins.ratio
        at += pitch
    sums[np.uint64(at)] += term


@inline
def _add_terms(terms: Any, bins: Bins, sums: HostArray, at: int, pitch: int) -> None:
    """Do what `add_term` does, for a vector of neighbouring features."""
    splitter = bins.first_splitter
    for _ in range(bins.n_bins - 1):
        if (terms == doubles(0.0)) == ALL_LANES:
            return
        pieces = (terms + doubles(splitter)) - doubles(splitter)
        store(sums, at, load(sums, at) + pieces)
        terms = terms - pieces
        splitter *= bins.ratio
        at += pitch
    store(sums, at, load(sums, at) + terms)


def cluster_means(table: HostArray, binning: Binning, centers: HostArray) -> tuple[HostArray, HostArray]:
    k, d = centers.shape
    table, centers = np.ascontiguousarray(table), read_only(np.ascontiguousarray(centers))
    means = np.empty((k, d))
    figures = np.empty((2, k))

    def fill(labels: slice) -> None:
        arguments = table, binning, centers, labels.start, labels.stop, means, figures
        specialised(_fill_means, None, *arguments)(*arguments)

    run_all(fill, task_spans(k, MEAN_WORK * d))
    return means, figures


@kernel
def _fill_means(
    table: HostArray, binning: Binning, centers: HostArray, start: int, stop: int, means: HostArray, figures: HostArray
) -> None:
    d = centers.shape[1]
    n_bins = binning.values.n_bins
    for label in range(start, stop):
        sums, mean, center = table[label], means[label], centers[label]
        weight, weight_error = _add_bins(sums, n_bins * d, 1, binning.weights.n_bins)
        in_vectors = d - d % LANES if weight > 0 else 0
        for feature in range(0, in_vectors, LANES):
            totals, errors = load(sums, feature), doubles(0.0)
            for later in range(1, n_bins):
                totals, lost = two_sum(totals, load(sums, later * d + feature))
                errors = errors + lost
            store(mean, feature, quotient(totals, errors, doubles(weight), doubles(weight_error)))
        for feature in range(in_vectors, d):
            total, error = _add_bins(sums, feature, d, n_bins)
            mean[feature] = quotient(total, error, weight, weight_error) if weight > 0 else center[feature]
        movement = 0.0
        for feature in range(d):
            movement += (mean[feature] - center[feature]) * (mean[feature] - center[feature])
        figures[0, label] = (weight + weight_error) / binning.weight_scale
        figures[1, label] = movement


@inline
def _add_bins(sums: HostArray, at: int, pitch: int, n_bins: int) -> tuple[float, float]:
    """Return the rounded sum of the bins that start at `at`, and its error."""
    total, error = sums[np.uint64(at)], 0.0
    for later in range(1, n_bins):
        total, lost = two_sum(total, sums[np.uint64(at + later * pitch)])
        error += lost
    return total, error


def totals_by_label(values: HostArray, labels: HostArray, n_labels: int) -> Totals:
    """Each task chooses its bins inside one kernel call, because small fits call this often."""
    labels = read_only(labels)

    def totals_of(rows: slice) -> Totals:
        for most_bins in (BINS_OF_TOTALS, ALL_BINS):
            parts = np.zeros((most_bins, n_labels))
            if n_bins := _add_totals(values[rows], labels[rows], parts.reshape(-1), n_labels):
                break
        return Totals(parts[:n_bins])

    return reduce(add, run_all(totals_of, task_spans(len(values), 4 * LANES, least_items=LANES * n_labels)))


@kernel
def _add_totals(values: HostArray, labels: HostArray, parts: HostArray, n_labels: int) -> int:
    """Add the values to their labels' bins. Return the number of bins, or 0 if `parts` has too few."""
    smallest, largest = np.inf, 0.0
    for value in values:
        largest = value if value > largest else largest
        smallest = value if 0 < value < smallest else smallest
    if largest == 0:
        return 1
    bins = bins_for(math.frexp(smallest)[1] - FLOAT64_BITS, math.frexp(largest)[1], len(values))
    if bins.n_bins * n_labels > len(parts):
        return 0
    for row in range(len(values)):
        add_term(values[row], bins, parts, labels[row], n_labels)
    return bins.n_bins
