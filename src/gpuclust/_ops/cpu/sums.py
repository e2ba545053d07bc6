"""Exact sums of rows by label, and the means that they give. `shared/exact.py` explains the arithmetic.

Threads divide the work in two ways. Where a table of sums is small beside the rows, each *stripe* of rows has its own
table. Otherwise threads share a table, and each takes a range of its labels.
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
from gpuclust._ops.cpu.simd import ALL_LANES, LANES, doubles, ints, load, load_first, prefetch, store, widen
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

RUN = 4096  # rows whose labels are scanned at once, so that those that moved can be listed and prefetched
VALUES_PER_SUM = 64  # of X in a stripe, for each sum in its table; with fewer, adding the tables costs too much
SPARE_VALUES = 512  # a page between tables, so that hardware prefetching doesn't take other threads' cache lines
SWEEP_VALUES = 1 << 25  # the most values of X that one kernel call reads, so that Ctrl-C is seen
SWEEP_WORK = 4  # multiply-adds that a value of X costs in a typical update; it sets the number of threads
BINS_OF_TOTALS = 8  # that `totals_by_label` tries first; they serve values within about 10⁶⁰ of each other
ALL_BINS = 100  # that it tries next; they serve the whole range of float64


class LabelSums:
    """Each label's exact weighted sum of rows, kept up to date by reading only the rows whose label has changed."""

    def __init__(self, X: HostArray, weights: HostArray | None, n_labels: int, binning: Binning) -> None:
        n, d = X.shape
        self.X = read_only(X)
        self.weights = weights_argument(weights)
        self.binning = binning
        self.earlier = np.full(n, -1, np.int32)  # the labels under which the tables hold the rows; -1 for none
        self.queue = np.empty(RUN + 2 * LANES, np.int32)

        width = binning.table_width(d)
        work = SWEEP_WORK * n * (d + LANES)
        self.n_threads = min(thread_count(), 1 + work // (2 * LEAST_WORK_PER_TASK))
        size = n_labels * width
        n_stripes = max(1, min(self.n_threads, n * d // (VALUES_PER_SUM * size)))
        threads_per_stripe = self.n_threads // n_stripes
        self.stripes = spans(n, -(-n // n_stripes))
        self.label_ranges = spans(n_labels, -(-n_labels // threads_per_stripe))
        self.tables = [np.zeros(size + SPARE_VALUES)[:size].reshape(n_labels, width) for _ in self.stripes]

    def update(self, labels: HostArray) -> HostArray:
        labels = read_only(np.ascontiguousarray(labels, np.int32))
        if self.n_threads == 1 and self.X.size <= SWEEP_VALUES:
            table = self.tables[0]
            arguments = self.X, self.weights, labels, self.earlier, 0, len(table), self.binning, table, self.queue
            specialised(_move_rows, self.X.dtype, *arguments)(*arguments)
            return table
        return self._update_in_tasks(labels)

    def _update_in_tasks(self, labels: HostArray) -> HostArray:
        """Update the tables with a task for each stripe and range of labels, and return their sum.

        Long stripes are taken one part at a time, so that each kernel call is short.
        """

        def sweep(task: tuple[int, slice, slice]) -> None:
            stripe, label_range, part = task
            start, stop = self.stripes[stripe].start, self.stripes[stripe].stop
            rows = slice(min(start + part.start, stop), min(start + part.stop, stop))
            arrays = self.X[rows], self.weights[rows], labels[rows], self.earlier[rows]
            queue = np.empty_like(self.queue)
            _move_rows(*arrays, label_range.start, label_range.stop, self.binning, self.tables[stripe], queue)

        rows_per_part = max(1, SWEEP_VALUES // (self.X.shape[1] + LANES))
        for part in spans(self.stripes[0].stop, rows_per_part):
            run_all(sweep, list(product(range(len(self.stripes)), self.label_ranges, [part])))
        if len(self.label_ranges) > 1:  # several tasks read each row's earlier label, so none could overwrite it
            np.copyto(self.earlier, labels)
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
    """Move each row whose label has changed from the sums of its `earlier` label to those of its new one.

    Only the sums of labels from `low` up to `high` are touched. If those are all the labels, `earlier` is updated too.
    `queue` is work space.
    """
    n = len(X)
    has_all_labels = high - low == len(table)
    for start in range(0, n, RUN):
        # List the rows that have joined or left one of these labels.
        count = 0
        for row in range(start, start + RUN if start + RUN < n else n, LANES):
            new = load_first(labels, row, n - row)
            old = load_first(earlier, row, n - row)
            is_ours = ((ints(low) <= new) & (new < ints(high))) | ((ints(low) <= old) & (old < ints(high)))
            count = append_lanes(queue, count, is_ours & ~(new == old) & first_lanes(n - row), row)
        if len(weights):
            for index in range(count):
                prefetch(weights, queue[np.uint64(index)])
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
    """Add weight times a row, and the weight itself, to one label's row of the table of sums."""
    d = X.shape[1]
    in_vectors = d - d % LANES
    for feature in range(0, in_vectors, LANES):
        values = widen(load(X, row * d + feature))
        _add_terms(values * doubles(weight), binning.values, sums, feature, d)
        if is_weighted:  # add the product's rounding error too
            _add_terms(two_product(values, doubles(weight))[1], binning.values, sums, feature, d)
    for feature in range(in_vectors, d):
        add_value(X[np.uint64(row), np.uint64(feature)], weight, is_weighted, binning.values, sums, feature, d)
    add_term(weight, binning.weights, sums, binning.values.n_bins * d, 1)


@inline
def add_value(value: float, weight: float, is_weighted: bool, bins: Bins, sums: HostArray, at: int, pitch: int) -> None:
    """Add weight times value, exactly, to the bins of `sums` that start at `at` and lie `pitch` apart.

    Unless `is_weighted`, the weight must be one whose products are exact, such as 1 or -1.
    """
    if not is_weighted:
        add_term(value * weight, bins, sums, at, pitch)
        return
    # The product and its rounding error go through the bins together. Where they end varies from value to value, so
    # stopping early would cost more in mispredicted branches than it saves.
    term, error = two_product(np.float64(value), weight)
    splitter = bins.first_splitter
    for _ in range(bins.n_bins - 1):
        term_piece = (term + splitter) - splitter
        error_piece = (error + splitter) - splitter
        sums[np.uint64(at)] += term_piece + error_piece
        term -= term_piece
        error -= error_piece
        splitter *= bins.ratio
        at += pitch
    sums[np.uint64(at)] += term + error


@inline
def add_term(term: float, bins: Bins, sums: HostArray, at: int, pitch: int) -> None:
    """Split a term into a piece for each bin, and add those to the bins that start at `at` and lie `pitch` apart."""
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
    """Split sixteen neighbouring features' terms into pieces, and add them to bins that lie `pitch` apart."""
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
    """Return each label's mean from a table of sums, or its centre if it has no weight.

    The second result has two rows: each label's weight, and the squared distance from its centre to its mean.
    """
    k, d = centers.shape
    table = np.ascontiguousarray(table)
    centers = read_only(np.ascontiguousarray(centers))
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
    """Write the means of the labels from `start` to `stop`, and to `figures` their weights and squared moves."""
    d = centers.shape[1]
    n_bins = binning.values.n_bins
    for label in range(start, stop):
        sums = table[label]
        mean = means[label]
        center = centers[label]
        weight, weight_error = _add_bins(sums, n_bins * d, 1, binning.weights.n_bins)
        in_vectors = d - d % LANES if weight > 0 else 0
        for feature in range(0, in_vectors, LANES):
            totals = load(sums, feature)
            errors = doubles(0.0)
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
    """Return the rounded sum of the bins that start at `at` and lie `pitch` apart, and its rounding error."""
    total = sums[np.uint64(at)]
    error = 0.0
    for later in range(1, n_bins):
        total, lost = two_sum(total, sums[np.uint64(at + later * pitch)])
        error += lost
    return total, error


def totals_by_label(values: HostArray, labels: HostArray, n_labels: int) -> Totals:
    """Return each label's exact sum of the values, which are float64 and not negative.

    Each task chooses its bins and fills them in one kernel call, because small fits call this often.
    """
    labels = read_only(labels)

    def totals_of(rows: slice) -> Totals:
        for most_bins in (BINS_OF_TOTALS, ALL_BINS):
            parts = np.zeros((most_bins, n_labels))
            if n_bins := _add_totals(values[rows], labels[rows], parts.reshape(-1), n_labels):
                break
        return Totals(parts[:n_bins])

    tasks = task_spans(len(values), work_per_item=4 * LANES, least_items=LANES * n_labels)
    return reduce(add, run_all(totals_of, tasks))


@kernel
def _add_totals(values: HostArray, labels: HostArray, parts: HostArray, n_labels: int) -> int:
    """Add the values to their labels' bins. Return the number of bins used, or 0 if `parts` has too few.

    `parts` is a flattened array of shape (bins, labels).
    """
    smallest = np.inf
    largest = 0.0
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
