"""Lloyd's algorithm: move each centre to the mean of its rows, assign the rows again, and repeat.

Every decision here is a function of exact sums and of the reference's distances. So a fit takes the same course on
every path, however its rows are cut into blocks.
"""

import math
from collections import deque
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.assignment import AssignedBlock, cluster_errors, farthest_rows
from gpuclust._data.dataset import Dataset
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.shared.exact import Binning, Totals
from gpuclust._ops.sums import cluster_means, label_sums
from gpuclust._runtime.arrays import Array, HostArray, device_of, joined, namespace, to_host
from gpuclust._runtime.progress import is_verbose, progress

# The share of a mean's last move by which its centre runs ahead of it. More overshoots for longer.
MOMENTUM = 0.8
# A run gives up if this many iterations at its current rate of gain would not reach the inertia to beat. More finds
# slow wins, and wastes longer on losses.
PATIENCE = 3
# New labels lower the inertia by about as much as the move to the means did before them.
GAIN_FACTOR = 2
# Steps that are queued on a card before the host waits. More waits less, and may queue steps that aren't needed.
MOST_STEPS_AHEAD = 8
# Multiply-adds in those queued steps. Beside more work than this, a wait costs nothing.
MOST_WORK_AHEAD = 1 << 41
# A run's first steps are taken one at a time, because an empty cluster, which wastes the queue, is likeliest then.
SINGLE_STEPS = 4
# The least fall in the logarithm of the movement that is expected of a step. Lower queues more steps for a slow run.
LEAST_DECAY = 0.25


class Clustering(NamedTuple):
    """The result of Lloyd's algorithm: the centres, and what they make of the rows."""

    rows: Dataset  # assigned, so that they may still know their labels
    centers: Array
    weights: HostArray  # of the rows nearest each centre
    errors: Totals  # their weighted squared distances to it
    inertia: float  # the sum of the errors, at the weights that `rows` holds
    n_iter: int


class Step(NamedTuple):
    """One assignment of the rows to `centers`, and the update of the centres that follows from it."""

    centers: Array
    means: Array  # of the clusters, projected to where the metric allows centres
    next_centers: Array  # the means, or with momentum points beyond them
    weights: HostArray  # of each cluster
    movements: HostArray  # the squared distance from each centre to its mean


def lloyd(
    rows: Dataset,
    centers: Array,
    max_iter: int,
    tol: float,
    metric: Metric,
    *,
    has_momentum: bool = False,
    to_beat: float = math.inf,
) -> Clustering:
    """Run Lloyd's algorithm on an assigned dataset, from these centres.

    It stops once the centres' summed squared movement is at most `tol` times the within-cluster variance per feature,
    or after `max_iter` iterations. It gives up early if the inertia falls too slowly to get below `to_beat`.

    With momentum, each centre runs ahead of its mean, as in Nesterov's method. Where centres creep, that takes a third
    to a half of the iterations. A run that converges or reaches `max_iter` ends with a plain step.
    """
    steps = _Steps(rows, centers.shape[0], metric, has_momentum)
    rule = _StoppingRule(rows, tol, to_beat)
    step = steps.at(centers)
    n_iter = 0
    with progress("k-means", max_iter) as advance:
        while n_iter < max_iter:
            n_iter += 1
            if is_verbose() and to_beat == math.inf:
                _print_inertia(rows, step.centers, metric, n_iter)

            # Move the centres to their clusters' means.
            update = step if _is_filled(step) else _refilled(rows, step, metric)
            rule.record(update)
            if rule.movement == 0:
                break
            may_be_last = rule.may_converge or n_iter == max_iter
            centers = update.means if may_be_last else update.next_centers

            # Assign the rows to the moved centres. Refilling a cluster makes its centre jump, so it resets momentum.
            earlier_means = update.means if update is step else None
            n_expected = min(rule.expected_steps(), max_iter - n_iter + 1)
            step = steps.at(centers, earlier_means, n_expected)

            if rule.stops_at(step, may_give_up=n_iter > 1):
                break
            advance()
    errors = rule.errors or cluster_errors(rows, step.centers)
    return Clustering(rows, step.centers, step.weights, errors, errors.overall(), n_iter)


class _StoppingRule:
    """Decides when Lloyd's loop has converged, or should give up on getting below the inertia `to_beat`.

    Both tests need the inertia, and measuring that takes a pass of its own. So it is measured again only when the last
    measurement, or an estimate made from it, would allow a stop.
    """

    def __init__(self, rows: Dataset, tol: float, to_beat: float) -> None:
        self.rows = rows
        self.tol = tol
        self.to_beat = to_beat
        self.movement_per_inertia = tol / (rows.total_weight * rows.columns.n_all)
        self.errors: Totals | None = None  # of the latest step, if they have been measured
        self.measured_inertia = math.inf
        self.estimated_inertia = math.inf  # the measured one, less the gains since
        self.gain = 0.0  # a guess at how much the latest iteration lowers the inertia
        self.movement = math.inf  # the centres' summed squared movement in the latest iteration
        self.earlier_movement = math.inf
        self.threshold = math.inf  # the movement that counts as converged, going by the measured inertia
        self.may_converge = False

    def record(self, update: Step) -> None:
        """Note how far an update moves the centres, and guess what it gains."""
        self.earlier_movement = self.movement
        self.movement = float(np.add.reduce(update.movements))
        self.threshold = self.movement_per_inertia * self.measured_inertia if self.tol else 0.0
        self.may_converge = self.movement <= self.threshold
        if self.to_beat < math.inf:
            self.gain = GAIN_FACTOR * float(np.add.reduce(update.weights * update.movements))
            self.estimated_inertia -= self.gain

    def expected_steps(self) -> int:
        """Return a cautious guess at how many steps it will take for the movement to fall to the threshold."""
        if self.threshold == 0:
            return MOST_STEPS_AHEAD
        if self.may_converge:
            return 1
        decay = max(math.log(self.earlier_movement) - math.log(self.movement), LEAST_DECAY)
        return 1 + math.ceil((math.log(self.movement) - math.log(self.threshold)) / decay / 2)

    def stops_at(self, step: Step, may_give_up: bool) -> bool:
        """Return whether the loop should end at this step, which follows the update that was last recorded."""
        self.errors = None
        seems_converged = self.may_converge and _is_filled(step)
        seems_hopeless = may_give_up and self._is_hopeless()
        if not (seems_converged or seems_hopeless):
            return False
        self.errors = cluster_errors(self.rows, step.centers)
        self.measured_inertia = self.estimated_inertia = self.errors.overall()
        has_converged = seems_converged and self.movement <= self.movement_per_inertia * self.measured_inertia
        return has_converged or (may_give_up and self._is_hopeless())

    def _is_hopeless(self) -> bool:
        return self.estimated_inertia - self.to_beat > PATIENCE * self.gain


class _Steps:
    """Takes Lloyd's steps. On a card it queues several at once, so that the host need not wait after each.

    A step that turns out not to be needed costs only its time, because the next assignment undoes it exactly.
    """

    def __init__(self, rows: Dataset, k: int, metric: Metric, has_momentum: bool) -> None:
        self.rows = rows
        self.binning = rows.binning
        self.metric = metric
        self.has_momentum = has_momentum
        affordable = MOST_WORK_AHEAD // (rows.n_rows * k * rows.n_features) if rows.queues_work else 1
        self.most_at_once = max(1, min(MOST_STEPS_AHEAD, affordable))
        self.n_taken = 0
        self.ready: deque[Step] = deque()

    def at(self, centers: Array, earlier_means: Array = None, n_expected: int = 1) -> Step:
        """Assign the rows to these centres, and return the step.

        `earlier_means` are those of the step before, or None where momentum starts afresh. `n_expected` counts this
        step and those that are likely to follow it.
        """
        self.n_taken += 1
        if self.ready and self.ready[0].centers is centers:
            return self.ready.popleft()

        is_settled = self.n_taken > SINGLE_STEPS and earlier_means is not None
        n_steps = min(n_expected, self.most_at_once) if is_settled else 1
        queued = []
        figures = []
        for _ in range(n_steps):
            table = self.rows.fold(AssignedBlock.sums, add, centers)
            means, weights_and_movements = projected_means(table, self.binning, centers, self.metric)
            next_centers = self._with_momentum(means, earlier_means)
            queued.append((centers, means, next_centers))
            figures.append(weights_and_movements)
            centers = next_centers
            earlier_means = means

        on_host = to_host(joined(figures))  # the only wait
        self.ready = deque(
            Step(*arrays, weights=on_host[2 * i], movements=on_host[2 * i + 1]) for i, arrays in enumerate(queued)
        )
        return self.ready.popleft()

    def _with_momentum(self, means: Array, earlier_means: Array) -> Array:
        """Return the next centres: points beyond the means if there is momentum, and otherwise the means."""
        if not self.has_momentum or earlier_means is None:
            return means
        return self.metric.project(means + (means - earlier_means) * MOMENTUM, where_undefined=means)


def _is_filled(step: Step) -> bool:
    """Return whether no cluster is empty."""
    return np.count_nonzero(step.weights) == len(step.weights)


def projected_means(table: Array, binning: Binning, centers: Array, metric: Metric) -> tuple[Array, Array]:
    """Return the clusters' means from a table of sums, projected to where the metric allows centres.

    The second result has two rows: each cluster's weight, and the squared distance from its centre to that mean.
    """
    means, figures = cluster_means(table, binning, centers)
    projected = metric.project(means, where_undefined=centers)
    if projected is means:
        return means, figures
    xp = namespace(means)
    own_labels = xp.arange(centers.shape[0], dtype=xp.int32, device=device_of(centers))
    weights = figures[0, :]
    return projected, xp.stack([weights, squared_distance_to_own(projected, centers, own_labels)])


def _refilled(rows: Dataset, step: Step, metric: Metric) -> Step:
    """Return the step as it would be if each empty cluster had taken one of the rows farthest from their centres."""
    empty = np.flatnonzero(step.weights == 0)
    far_rows = farthest_rows(rows, step.centers, len(empty))
    if not far_rows:
        return step
    values = rows.on_device(np.array([far.values for far in far_rows]))
    weights = rows.on_device(np.array([far.weight for far in far_rows])) if rows.is_weighted else None

    def sums_under(labels: HostArray) -> Array:
        sums = label_sums(values, weights, len(step.weights), rows.binning)
        return sums.update(rows.on_device(labels.astype(np.int32)))

    new_labels = empty[: len(far_rows)]
    old_labels = np.array([far.label for far in far_rows])
    change = sums_under(new_labels) - sums_under(old_labels)
    table = rows.fold(AssignedBlock.sums, add, step.centers) + change
    means, figures = projected_means(table, rows.binning, step.centers, metric)
    new_weights, movements = to_host(figures)
    return Step(step.centers, means, means, new_weights, movements)


def _print_inertia(rows: Dataset, centers: Array, metric: Metric, n_iter: int) -> None:
    inertia = metric.inertia(rows.at_given_weights(cluster_errors(rows, centers).overall()))
    print(f"k-means on {rows.n_rows:,} rows: iteration {n_iter} starts from inertia {inertia:.8g}")
