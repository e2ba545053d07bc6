"""The CPU kernels for k-means++: drawing rows by their mass, and choosing the best of several candidate seeds.

A row's *mass* is its weight times its squared distance to the nearest seed. One pass over the rows scores every
candidate, in the reference's own arithmetic.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.distances import squared_distance_to_own
from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, round_up, task_spans
from gpuclust._ops.cpu.simd import (
    LANES,
    doubles,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    total,
)
from gpuclust._ops.cpu.tile import copy_to_panel, reference_distances
from gpuclust._ops.seeding import MASS_BINS, mass_bins
from gpuclust._ops.shared.exact import Bins
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import run_all

STRIPE = 512  # rows with one stored total; a draw scans the totals and then one stripe, so this balances the two
KEPT_TILES = 4  # rows that fit in this many tiles of memory stay transposed, which saves a third of a step's time
FEW_TASKS = 4  # with no more tasks than this, accepting a seed is too little work for a second thread


class _Rows(NamedTuple):
    """The rows and their masses' two factors. The factors are padded with zeros to whole vectors."""

    X: HostArray
    weights: HostArray  # empty if every row weighs 1
    closest: HostArray  # each row's squared distance to the nearest seed


class SeedingMass:
    """The rows' masses as seeds are added, starting from the seed `X[first_row]`.

    The kernels take a panel of sixteen rows at a time, one in each lane. Spare lanes of the last panel have no mass.
    """

    def __init__(self, X: HostArray, weights: HostArray | None, first_row: int) -> None:
        n, d = X.shape
        closest = np.zeros(round_up(n, LANES))
        closest[:n] = squared_distance_to_own(X, X[[first_row]].astype(np.float64), np.zeros(n, np.int32))
        padded_weights = np.empty(0) if weights is None else np.concatenate([weights, np.zeros(-n % LANES)])
        self.rows = _Rows(read_only(X), padded_weights, closest)
        masses = closest if weights is None else closest * padded_weights
        self._note_largest(float(masses.max()))
        self.stripe_ends = np.empty(-(-n // STRIPE))

        self.tasks = task_spans(len(closest) // LANES, work_per_item=4 * LANES * LANES * (d + 4))
        self.keeps_panels = n <= KEPT_TILES * tile_rows(X, 8 * d)
        # Each task either keeps all its rows as panels, or has one panel through which they pass.
        lengths = (task.stop - task.start if self.keeps_panels else 1 for task in self.tasks)
        self.panels = [aligned_zeros((length, d, LANES), np.float64) for length in lengths]
        self.are_panels_filled = False

    def draw(self, fractions: HostArray) -> HostArray:
        drawn = np.zeros(len(fractions), np.int64)
        _draw(self.rows.closest, self.rows.weights, self.bins.first_splitter, fractions, self.stripe_ends, drawn)
        return drawn

    def add_best(self, candidates: HostArray) -> HostArray:
        if self.largest == 0:
            return np.array([-1])
        points = self.rows.X[candidates].astype(np.float64)
        gains = np.zeros((len(self.tasks), MASS_BINS, len(candidates), LANES))
        improved = np.empty((len(candidates), len(self.rows.closest) // LANES), np.uint16)

        def score(task: int) -> None:
            start, stop = self.tasks[task].start, self.tasks[task].stop
            panels = self.panels[task]
            _score(self.rows, start, stop, panels, self.are_panels_filled, points, self.bins, gains[task], improved)

        def accept(task: int) -> float:
            start, stop = self.tasks[task].start, self.tasks[task].stop
            panels = self.panels[task]
            return _accept(self.rows, start, stop, panels, self.are_panels_filled, points, best, improved[best])

        tasks = range(len(self.tasks))
        run_all(score, tasks)
        self.are_panels_filled = self.keeps_panels
        # The gains are exact, so adding them over tasks and lanes gives the same bits for any number of threads.
        best = _best_candidate(np.add.reduce(gains, axis=(0, 3))) if len(candidates) > 1 else 0
        largest_by_task = run_all(accept, tasks, at_once=1 if len(tasks) <= FEW_TASKS else None)
        self._note_largest(max(largest_by_task))
        return candidates[best : best + 1]

    def _note_largest(self, mass: float) -> None:
        """Record the largest mass, and choose the bins in which masses up to it are added."""
        self.largest = mass
        self.bins = mass_bins(mass, len(self.rows.X))


@inline
def _weighted(values: Any, weights: HostArray, first: int) -> Any:
    """Return the values of the sixteen rows from `first` on, times their weights if there are any."""
    return values * load(weights, first) if len(weights) else values


@inline
def _rounded(mass: Any, splitter: float) -> Any:
    """Return sixteen masses rounded to the grain of this splitter's bin, so that they can be added exactly."""
    return (mass + doubles(splitter)) - doubles(splitter)


@kernel
def _draw(
    closest: HostArray,
    weights: HostArray,
    splitter: float,
    fractions: HostArray,
    stripe_ends: HostArray,
    drawn: HostArray,
) -> None:
    """Write to `drawn` the row at which the running total of the mass passes each fraction of the whole.

    `stripe_ends` is work space for the running total after each stripe. If there is no mass, `drawn` is left as it is.
    """
    whole = 0.0
    for stripe in range(len(stripe_ends)):
        masses = doubles(0.0)
        for first in range(stripe * STRIPE, min((stripe + 1) * STRIPE, len(closest)), LANES):
            masses = masses + _rounded(_weighted(load(closest, first), weights, first), splitter)
        whole += total(masses)
        stripe_ends[stripe] = whole
    for index in range(len(fractions) if whole > 0 else 0):
        target = fractions[index] * whole
        stripe = 0
        while stripe_ends[stripe] <= target:
            stripe += 1
        running = stripe_ends[stripe - 1] if stripe else 0.0
        row = stripe * STRIPE - 1
        while running <= target:
            row += 1
            mass = closest[row] * weights[row] if len(weights) else closest[row]
            running += (mass + splitter) - splitter
        drawn[index] = row


@kernel
def _score(
    rows: _Rows,
    start: int,
    stop: int,
    panels: HostArray,
    are_panels_filled: bool,
    points: HostArray,
    bins: Bins,
    gains: HostArray,
    improved: HostArray,
) -> None:
    """Add up the mass that each candidate in `points` would remove, and mark the rows that it would take over.

    The rows are those of the panels numbered from `start` to `stop`. They are first copied to `panels`, unless
    `are_panels_filled`. `gains` has shape (bins, candidates, 16). `improved` has shape (candidates, all panels), and
    receives bit masks of the rows that are nearer to the candidate than to any seed.
    """
    X, weights, closest = rows
    for number in range(start, stop):
        first = number * LANES
        panel = number - start if len(panels) > 1 else 0
        if not are_panels_filled:
            copy_to_panel(X, first, panels, panel)
        so_far = load(closest, first)
        for candidate in range(len(points)):
            squared = reference_distances(points, candidate, panels, panel)
            improved[candidate, number] = squared < so_far
            if not improved[candidate, number]:
                continue
            before = _weighted(so_far, weights, first)
            after = _weighted(minimum(squared, so_far), weights, first)
            splitter = bins.first_splitter
            for at in range(candidate * LANES, gains.size, len(points) * LANES):
                piece_before = _rounded(before, splitter)
                piece_after = _rounded(after, splitter)
                store(gains, at, load(gains, at) + (piece_before - piece_after))
                before = before - piece_before
                after = after - piece_after
                splitter *= bins.ratio


@kernel
def _best_candidate(gains: HostArray) -> int:
    """Return the first candidate whose gain is greatest. `gains` has shape (bins, candidates).

    Each is measured, bin by bin, from the leader in the coarsest bin, so that rounding doesn't hide a small lead. The
    arithmetic must match `best_candidate` in `_ops/seeding.py`.
    """
    pivot = best = 0
    for candidate in range(gains.shape[1]):
        pivot = candidate if gains[0, candidate] > gains[0, pivot] else pivot
    most = -np.inf
    for candidate in range(gains.shape[1]):
        lead = 0.0
        for place in range(MASS_BINS):
            lead += gains[place, candidate] - gains[place, pivot]
        if lead > most:
            most = lead
            best = candidate
    return best


@kernel
def _accept(
    rows: _Rows,
    start: int,
    stop: int,
    panels: HostArray,
    are_panels_filled: bool,
    points: HostArray,
    best: int,
    improved: HostArray,
) -> float:
    """Make `points[best]` a seed for the panels from `start` to `stop`, and return the largest mass left in them.

    `improved` has a bit mask for each panel, of the rows that are nearer to the new seed than to any other.
    """
    X, weights, closest = rows
    largest = doubles(0.0)
    for number in range(start, stop):
        first = number * LANES
        lanes = np.int64(improved[number])
        if lanes and are_panels_filled:
            to_seed = reference_distances(points, best, panels, number - start)
            store(closest, first, minimum(to_seed, load(closest, first)))
            lanes = np.int64(0)
        while lanes:  # without panels, only the marked rows are read
            row = first + lowest_bit(lanes)
            lanes &= lanes - 1
            squared = 0.0
            for feature in range(X.shape[1]):
                squared += (X[row, feature] - points[best, feature]) ** 2
            closest[row] = squared
        largest = maximum(largest, _weighted(load(closest, first), weights, first))
    return -least(doubles(0.0) - largest)
