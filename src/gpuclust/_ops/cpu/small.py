"""k-means' steps for small input, where a call's set-up and a first compile matter more than bounds would gain.

Rows go in the lanes. The sums and the seeding use the reference's arithmetic and add in row order, so on tiny input
they give the portable path's bits.
"""

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, kernel, read_only, round_up
from gpuclust._ops.cpu.panels import filter_terms
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import (
    LANES,
    doubles,
    floats,
    gather,
    ints,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    select,
    store,
)
from gpuclust._ops.cpu.tile import as_panels, small_product_tile
from gpuclust._ops.paths import is_tiny
from gpuclust._ops.rounding import LARGEST_CENTER_NORM, LARGEST_ROW_NORM, float32_tolerance, frame_of
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import HostArray

MOST_ROWS, MOST_WORK = 6000, 1 << 24  # past either, bounds and threads are quicker


def is_small(X: HostArray, n_centers: int) -> bool:
    n, d = X.shape
    return is_tiny(X, n_centers) or (n <= MOST_ROWS and round_up(n, LANES) * n_centers * (d + 8) <= MOST_WORK)


class SmallSearch:
    """Keeps the float32 filter's score for every pair, and scores again only the centres that moved."""

    def __init__(self, X: HostArray, k: int) -> None:
        n, d = X.shape
        n_panels, frame = -(-n // LANES), frame_of(X)
        self.X = read_only(X)
        self.frame = frame.origin.astype(np.float64), frame.scale, float32_tolerance(d)
        self.panels = aligned_zeros((n_panels, d + 1, LANES), np.float32)  # the last feature is the squared norm
        _pack(self.X, *self.frame[:2], self.panels)
        self.held = np.full((k, d), np.nan)
        self.factors = np.empty((k, d + 2), np.float32)  # -2 c, then |c|² less its share of the error, then its slack
        self.moved = np.empty(k + 3, np.int32)
        self.scores = np.empty((n_panels, k, LANES), np.float32)
        self.labels = np.empty(n_panels * LANES, np.int32)

    def nearest(self, centers: HostArray) -> HostArray:
        count = _note_moved(centers, *self.frame, self.held, self.factors, self.moved)
        _nearest(
            self.X, self.panels, self.held, self.factors, self.frame[2], self.moved, count, self.scores, self.labels
        )
        return self.labels[: len(self.X)]


class SmallSums:
    """Adds up afresh the labels that gained or lost a row."""

    def __init__(self, X: HostArray, weights: HostArray | None, n_labels: int) -> None:
        n, d = X.shape
        self.rows = aligned_zeros((n, round_up(d, LANES)), np.float64)
        self.rows[:, :d] = X
        self.weights = read_only(np.ones(n) if weights is None else weights)
        self.labels = np.full(n, -1, np.int32)
        self.queue = np.empty(n, np.int32)
        self.by_feature = aligned_zeros((3, n_labels, self.rows.shape[1]), np.float64)
        self.by_label = np.zeros((3, n_labels + 1))
        anchors, sums, _ = self.by_feature[:, :, :d]
        self.sums = Moments(anchors, self.by_label[0, :-1], sums, self.by_label[1, :-1])

    def moments(self, labels: HostArray) -> Moments:
        _add_up(self.rows, self.weights, labels, self.labels, self.queue, self.by_feature, self.by_label)
        return self.sums


class SmallSeeding:
    def __init__(self, X: HostArray, weights: HostArray | None, first_row: int) -> None:
        self.panels = as_panels(X, np.float64)
        self.weights = read_only(np.ones(len(X)) if weights is None else weights)
        self.closest = np.full(len(self.panels) * LANES, np.inf)
        self.running = np.ones(len(X))
        self.X = X
        self.add_best(np.array([first_row]))

    def draw(self, fractions: HostArray) -> HostArray:
        targets = np.minimum(fractions * self.running[-1], np.nextafter(self.running[-1], -1))
        return self.running.searchsorted(targets, side="right")

    def add_best(self, candidates: HostArray) -> HostArray:
        if self.running[-1] == 0:
            return np.array([-1])
        count = len(candidates)
        table, points = np.empty((len(self.panels), count, LANES)), self.X[candidates].astype(np.float64)
        _measure(self.panels, points, np.minimum(np.arange(count + 2), count - 1), count, table)
        best = _add_best(table, self.weights, self.closest, self.running, np.zeros(count))
        return candidates[best : best + 1]


@kernel
def _measure(panels: HostArray, points: HostArray, chosen: HostArray, count: int, table: HostArray) -> None:
    """The reference's squared distances to `points[chosen[:count]]`, three at a time. `chosen` has two spare places."""
    d, n_points = panels.shape[1], table.shape[1]
    for panel in range(len(panels)):
        for first in range(0, count, 3):
            a, b, c = chosen[first], chosen[first + 1], chosen[first + 2]
            to_a = to_b = to_c = doubles(0.0)
            for feature in range(d):
                values = load(panels, (panel * d + feature) * LANES)
                gap_a = values - doubles(points[np.uint64(a), feature])
                gap_b = values - doubles(points[np.uint64(b), feature])
                gap_c = values - doubles(points[np.uint64(c), feature])
                to_a, to_b, to_c = to_a + gap_a * gap_a, to_b + gap_b * gap_b, to_c + gap_c * gap_c
            store(table, (panel * n_points + a) * LANES, to_a)
            store(table, (panel * n_points + b) * LANES, to_b)
            store(table, (panel * n_points + c) * LANES, to_c)


@kernel
def _pack(X: HostArray, origin: HostArray, scale: float, panels: HostArray) -> None:
    n, d = X.shape
    for row in range(n):
        panel, lane, norm = np.uint64(row // LANES), np.uint64(row % LANES), 0.0
        for feature in range(d):
            value = (X[row, feature] - origin[feature]) * scale
            panels[panel, feature, lane] = value
            norm += value * value
        panels[panel, np.uint64(d), lane] = norm


@kernel
def _note_moved(
    centers: HostArray,
    origin: HostArray,
    scale: float,
    tolerance: float,
    held: HostArray,
    factors: HostArray,
    moved: HostArray,
) -> int:
    """Put the centres that have moved in the frame, and list them. The last one fills three more places."""
    (k, d), count = centers.shape, 0
    for label in range(k):
        has_moved, norm = False, 0.0
        for feature in range(d):
            has_moved |= held[label, feature] != centers[label, feature]
        if not has_moved:
            continue
        for feature in range(d):
            held[label, feature] = centers[label, feature]
            value = (centers[label, feature] - origin[feature]) * scale
            factors[label, feature] = -2 * value
            norm += value * value
        factors[label, d], factors[label, d + 1] = filter_terms(norm, tolerance)
        for feature in range(0 if norm <= LARGEST_CENTER_NORM else d):
            factors[label, feature] = 0
        moved[count] = moved[count + 1] = moved[count + 2] = moved[count + 3] = label
        count += 1
    return count


@kernel
def _nearest(
    X: HostArray,
    panels: HostArray,
    centers: HostArray,
    factors: HostArray,
    tolerance: float,
    moved: HostArray,
    count: int,
    scores: HostArray,
    labels: HostArray,
) -> None:
    (n, d), k = X.shape, len(centers)
    for panel in range(len(panels)):
        for first in range(0, count, 4):
            tile = small_product_tile(factors, 0, d + 2, moved, first, panels[panel:], 0, d)
            for r in range(4):
                label = moved[first + r]
                store(scores, (panel * k + label) * LANES, tile[r] + floats(factors[np.uint64(label), d]))
        best, second, winner = floats(np.inf), floats(np.inf), ints(0)
        for label in range(k):
            score = load(scores, (panel * k + label) * LANES)
            winner = select(score < best, ints(label), winner)
            second, best = minimum(second, maximum(score, best)), minimum(score, best)
        store(labels, panel * LANES, winner)
        norms, slacks = load(panels, (panel * (d + 1) + d) * LANES), gather(factors, winner * ints(d + 2) + ints(d + 1))
        settled = (second > multiply_add(norms, floats(2 * tolerance), best + slacks)) & (
            norms < floats(LARGEST_ROW_NORM)
        )
        unsure = first_lanes(n - panel * LANES) & ~settled
        while unsure:
            row, least = panel * LANES + lowest_bit(unsure), np.inf
            unsure &= unsure - 1
            for label in range(k):
                squared = 0.0
                for feature in range(d):
                    squared += (X[row, feature] - centers[label, feature]) ** 2
                if squared < least:
                    least, labels[row] = squared, label


@kernel
def _add_up(
    rows: HostArray,
    weights: HostArray,
    labels: HostArray,
    earlier: HostArray,
    queue: HostArray,
    by_feature: HostArray,
    by_label: HostArray,
) -> None:
    """`by_feature` holds anchors, sums and squares. `by_label` holds weights, squares and a scratch row.

    Its last column belongs to the label -1, with which every row starts.
    """
    n, width = rows.shape
    k = by_feature.shape[1]
    for label in range(k):
        by_label[2, label] = 0
    for row in range(n):
        if labels[row] != earlier[row]:
            by_label[2, labels[row]] = by_label[2, earlier[row]] = 1
            earlier[row] = labels[row]
    count = 0
    for row in range(n):
        queue[np.uint64(count)] = row
        count += by_label[2, np.uint64(labels[row])] > 0
    for label in range(k):
        if by_label[2, label]:
            by_label[0, label] = 0
            for feature in range(width):
                by_feature[1, label, feature] = by_feature[2, label, feature] = 0
        by_label[2, label] = 0

    for index in range(count):  # the anchor is the first of the heaviest members
        member = np.uint64(queue[index])
        own = np.uint64(labels[member])
        if weights[member] > by_label[2, own]:
            by_label[2, own] = weights[member]
            for feature in range(width):
                by_feature[0, own, feature] = rows[member, feature]
    for index in range(count):
        row = queue[index]
        at, weight = labels[np.uint64(row)] * width, weights[np.uint64(row)]
        by_label[0, np.uint64(labels[np.uint64(row)])] += weight
        for feature in range(0, width, LANES):
            offset = load(rows, row * width + feature) - load(by_feature, at + feature)
            term, sums_at, squares_at = doubles(weight) * offset, k * width + at + feature, 2 * k * width + at + feature
            store(by_feature, sums_at, load(by_feature, sums_at) + term)
            store(by_feature, squares_at, load(by_feature, squares_at) + term * offset)
    for label in range(k):
        squares = 0.0
        for feature in range(width):
            squares += by_feature[2, label, feature]
        by_label[1, label] = squares


@kernel
def _add_best(table: HostArray, weights: HostArray, closest: HostArray, running: HostArray, totals: HostArray) -> int:
    count = len(totals)
    for row in range(len(weights)):
        panel, lane = np.uint64(row // LANES), np.uint64(row % LANES)
        for candidate in range(count):
            squared = table[panel, candidate, lane]
            totals[candidate] += (squared if squared < closest[row] else closest[row]) * weights[row]
    best = 0
    for candidate in range(count):
        if totals[candidate] < totals[best]:
            best = candidate
    mass = 0.0
    for row in range(len(weights)):
        squared = table[np.uint64(row // LANES), np.uint64(best), np.uint64(row % LANES)]
        if squared < closest[row]:
            closest[row] = squared
        mass += closest[row] * weights[row]
        running[row] = mass
    return best
