"""Lloyd's algorithm.

Every decision here is a function of exact sums and of the reference's distances. So a fit takes the same course on every
path, however its rows are cut into blocks.
"""

import math
from collections import deque
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Dataset
from gpuclust._kmeans.assignment import AssignedBlock, cluster_errors, farthest_rows
from gpuclust._metrics import Metric
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.exact import Totals
from gpuclust._ops.sums import cluster_means, label_sums
from gpuclust._runtime.arrays import Array, HostArray, device_of, joined, namespace, to_host
from gpuclust._runtime.progress import is_verbose, progress

PATIENCE = 6  # iterations at the current rate of gain; more finds slow wins, and wastes longer on losses
GAIN_FACTOR = 2  # new labels lower the inertia by about as much as the move to the means did before them
MOST_STEPS_AHEAD = 8  # that are queued before the host waits; more waits less, and may queue steps that are not needed
MOST_WORK_AHEAD = 1 << 41  # multiply-adds in those steps; a wait costs nothing beside more


class Clustering(NamedTuple):
    rows: Dataset  # assigned, so that they may still know their labels
    centers: Array
    weights: HostArray  # of the rows nearest each centre
    errors: Totals  # their weighted squared distances to it
    inertia: float  # the sum of the errors, at the weights that `rows` holds
    n_iter: int


class Step(NamedTuple):
    """What one assignment of the rows to `centers` shows."""

    centers: Array
    next_centers: Array  # the clusters' means, as the metric allows them
    weights: HostArray  # of each cluster
    movements: HostArray  # the squared distance from each centre to its next one

    @property
    def is_filled(self) -> bool:
        return np.count_nonzero(self.weights) == len(self.weights)


def lloyd(
    rows: Dataset, centers: Array, max_iter: int, tol: float, metric: Metric, to_beat: float = math.inf
) -> Clustering:
    """Alternate means and nearest centres, until the centres move by under `tol` of the within-cluster variance.

    It gives up once the inertia falls too slowly to get below `to_beat`. Measuring the inertia takes a pass of its own.
    It only ever falls, so it is measured again only when the last measurement would allow a stop.
    """
    movement_per_inertia = tol / (rows.total_weight * rows.n_features)
    steps = _Steps(rows, metric)
    step = steps.at(centers, n_expected=2)
    errors = None  # of `step`, if they have been measured
    measured = estimate = math.inf  # the inertia when last measured, and a guess at what it is now
    n_iter = 0
    movement = math.inf
    with progress("k-means", max_iter) as advance:
        while n_iter < max_iter:
            n_iter += 1
            if is_verbose() and to_beat == math.inf:
                _print_inertia(rows, step.centers, metric, n_iter)
            update = step if step.is_filled else _refilled(rows, step, metric)
            earlier_movement, movement = movement, float(np.add.reduce(update.movements))
            if movement == 0:
                break
            threshold = movement_per_inertia * measured if tol else 0.0
            n_expected = min(_steps_until(threshold, movement, earlier_movement), max_iter - n_iter + 1)
            step = steps.at(update.next_centers, n_expected)
            errors = None

            gain = GAIN_FACTOR * float(np.add.reduce(update.weights * update.movements)) if to_beat < math.inf else 0.0
            estimate -= gain
            if (movement <= threshold and step.is_filled) or (n_iter > 1 and estimate - to_beat > PATIENCE * gain):
                errors = cluster_errors(rows, step.centers)
                measured = estimate = errors.overall()
                has_converged = movement <= movement_per_inertia * measured and step.is_filled
                if has_converged or (n_iter > 1 and measured - to_beat > PATIENCE * gain):
                    break
            advance()
    errors = errors or cluster_errors(rows, step.centers)
    return Clustering(rows, step.centers, step.weights, errors, errors.overall(), n_iter)


class _Steps:
    """Takes Lloyd's steps. On a card it queues several at once, so that the host need not wait after each.

    A step that turns out not to be needed costs only its time, because the next search undoes it exactly.
    """

    def __init__(self, rows: Dataset, metric: Metric) -> None:
        self.rows = rows
        self.metric = metric
        self.binning = rows.binning
        self.ready: deque[Step] = deque()

    def at(self, centers: Array, n_expected: int) -> Step:
        """Return the step from these centres. `n_expected` counts it and those that are likely to follow."""
        if not (self.ready and self.ready[0].centers is centers):
            self.ready = self._take(centers, min(n_expected, self._most_at_once(centers.shape[0])))
        return self.ready.popleft()

    def _most_at_once(self, k: int) -> int:
        if not self.rows.queues_work:
            return 1
        return max(1, min(MOST_STEPS_AHEAD, MOST_WORK_AHEAD // (self.rows.n_rows * k * self.rows.n_features)))

    def _take(self, centers: Array, count: int) -> deque[Step]:
        course, figures = [centers], []
        for _ in range(count):
            table = self.rows.fold(AssignedBlock.sums, add, course[-1])
            next_centers, of_step = _projected(*cluster_means(table, self.binning, course[-1]), course[-1], self.metric)
            course.append(next_centers)
            figures.append(of_step)
        on_host = to_host(joined(figures))
        return deque(map(Step, course, course[1:], on_host[::2], on_host[1::2]))


def _steps_until(threshold: float, movement: float, earlier_movement: float) -> int:
    """Return a cautious guess at how many steps it will take for the movement to fall to the threshold."""
    if threshold == 0:
        return MOST_STEPS_AHEAD
    if movement <= threshold:
        return 1
    decay = max(math.log(earlier_movement) - math.log(movement), 0.25)
    return 1 + math.ceil((math.log(movement) - math.log(threshold)) / decay / 2)


def _projected(means: Array, figures: Array, centers: Array, metric: Metric) -> tuple[Array, Array]:
    """Move the results of `cluster_means` to where the metric allows centres."""
    if (next_centers := metric.project(means, where_undefined=centers)) is means:
        return means, figures
    xp = namespace(means)
    own_labels = xp.arange(centers.shape[0], dtype=xp.int32, device=device_of(centers))
    return next_centers, xp.stack([figures[0, :], squared_distance_to_own(next_centers, centers, own_labels)])


def _refilled(rows: Dataset, step: Step, metric: Metric) -> Step:
    """Return the step as it would be if each empty cluster had taken one of the rows farthest from their centres."""
    empty = np.flatnonzero(step.weights == 0)
    if not (far_rows := farthest_rows(rows, step.centers, len(empty))):
        return step
    values = rows.on_device(np.array([far.values for far in far_rows]))
    weights = rows.on_device(np.array([far.weight for far in far_rows])) if rows.is_weighted else None

    def sums_under(labels: HostArray) -> Array:
        return label_sums(values, weights, len(step.weights), rows.binning).update(
            rows.on_device(labels.astype(np.int32))
        )

    change = sums_under(empty[: len(far_rows)]) - sums_under(np.array([far.label for far in far_rows]))
    table = rows.fold(AssignedBlock.sums, add, step.centers) + change
    next_centers, figures = _projected(*cluster_means(table, rows.binning, step.centers), step.centers, metric)
    return Step(step.centers, next_centers, *to_host(figures))


def _print_inertia(rows: Dataset, centers: Array, metric: Metric, n_iter: int) -> None:
    inertia = metric.inertia(rows.at_given_weights(cluster_errors(rows, centers).overall()))
    print(f"k-means on {rows.n_rows:,} rows: iteration {n_iter} starts from inertia {inertia:.8g}")
