"""Lloyd's algorithm.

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

MOMENTUM = 0.8  # of a mean's last move, by which its centre runs ahead of it; more overshoots for longer
PATIENCE = 3  # iterations at the current rate of gain; more finds slow wins, and wastes longer on losses
GAIN_FACTOR = 2  # new labels lower the inertia by about as much as the move to the means did before them
MOST_STEPS_AHEAD = 8  # that are queued before the host waits; more waits less, and may queue steps that aren't needed
MOST_WORK_AHEAD = 1 << 41  # multiply-adds in those steps; a wait costs nothing beside more
SINGLE_STEPS = 4  # with which a run starts, because an empty cluster is likeliest then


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
    means: Array  # of the clusters, as the metric allows them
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
    """Alternate means and nearest centres, until the centres move by under `tol` of the within-cluster variance.

    With momentum, each centre runs ahead of its mean, as in Nesterov's method. Where centres creep, that takes a third
    to a half of the iterations. The last step is always a plain one.

    It gives up once the inertia falls too slowly to get below `to_beat`. Measuring the inertia takes a pass of its own,
    so it is measured again only when the last measurement would allow a stop.
    """
    movement_per_inertia = tol / (rows.total_weight * rows.columns.n_all)
    steps = _Steps(rows, centers.shape[0], metric, has_momentum)
    step = steps.at(centers)
    errors = None  # of `step`, if they have been measured
    measured = estimate = math.inf  # the inertia when last measured, and a guess at what it is now
    movement = math.inf
    n_iter = 0
    with progress("k-means", max_iter) as advance:
        while n_iter < max_iter:
            n_iter += 1
            if is_verbose() and to_beat == math.inf:
                _print_inertia(rows, step.centers, metric, n_iter)
            update = step if _is_filled(step) else _refilled(rows, step, metric)
            earlier_movement, movement = movement, float(np.add.reduce(update.movements))
            if movement == 0:
                break

            threshold = movement_per_inertia * measured if tol else 0.0
            may_stop = movement <= threshold
            n_expected = min(_steps_until(threshold, movement, earlier_movement), max_iter - n_iter + 1)
            centers = update.means if may_stop or n_iter == max_iter else update.next_centers
            step = steps.at(centers, update.means if update is step else None, n_expected)
            errors = None

            gain = GAIN_FACTOR * float(np.add.reduce(update.weights * update.movements)) if to_beat < math.inf else 0.0
            estimate -= gain
            if (may_stop and _is_filled(step)) or (n_iter > 1 and estimate - to_beat > PATIENCE * gain):
                errors = cluster_errors(rows, step.centers)
                measured = estimate = errors.overall()
                has_converged = may_stop and movement <= movement_per_inertia * measured and _is_filled(step)
                if has_converged or (n_iter > 1 and measured - to_beat > PATIENCE * gain):
                    break
            advance()
    errors = errors or cluster_errors(rows, step.centers)
    return Clustering(rows, step.centers, step.weights, errors, errors.overall(), n_iter)


def _is_filled(step: Step) -> bool:
    return np.count_nonzero(step.weights) == len(step.weights)


class _Steps:
    """Takes Lloyd's steps. On a card it queues several at once, so that the host need not wait after each.

    A step that turns out not to be needed costs only its time, because the next search undoes it exactly.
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
        """Return the step from these centres. `n_expected` counts it and the steps that are likely to follow it.

        `earlier_means` are those of the step before, or None where momentum starts afresh.
        """
        self.n_taken += 1
        if self.ready and self.ready[0].centers is centers:
            return self.ready.popleft()
        is_settled = self.n_taken > SINGLE_STEPS and earlier_means is not None
        queued, figures = [], []
        for _ in range(min(n_expected, self.most_at_once) if is_settled else 1):
            table = self.rows.fold(AssignedBlock.sums, add, centers)
            means, of_step = _projected_means(table, self.binning, centers, self.metric)
            next_centers = means
            if self.has_momentum and earlier_means is not None:
                next_centers = self.metric.project(means + (means - earlier_means) * MOMENTUM, where_undefined=means)
            queued.append((centers, means, next_centers))
            figures.append(of_step)
            centers, earlier_means = next_centers, means
        on_host = to_host(joined(figures))
        self.ready = deque(Step(*arrays, on_host[2 * i], on_host[2 * i + 1]) for i, arrays in enumerate(queued))
        return self.ready.popleft()


def _steps_until(threshold: float, movement: float, earlier_movement: float) -> int:
    """Return a cautious guess at how many steps it will take for the movement to fall to the threshold."""
    if threshold == 0:
        return MOST_STEPS_AHEAD
    if movement <= threshold:
        return 1
    decay = max(math.log(earlier_movement) - math.log(movement), 0.25)
    return 1 + math.ceil((math.log(movement) - math.log(threshold)) / decay / 2)


def _projected_means(table: Array, binning: Binning, centers: Array, metric: Metric) -> tuple[Array, Array]:
    """Return what `cluster_means` does, with the means moved to where the metric allows centres."""
    means, figures = cluster_means(table, binning, centers)
    if (projected := metric.project(means, where_undefined=centers)) is means:
        return means, figures
    xp = namespace(means)
    own_labels = xp.arange(centers.shape[0], dtype=xp.int32, device=device_of(centers))
    return projected, xp.stack([figures[0, :], squared_distance_to_own(projected, centers, own_labels)])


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
    means, figures = _projected_means(table, rows.binning, step.centers, metric)
    return Step(step.centers, means, means, *to_host(figures))


def _print_inertia(rows: Dataset, centers: Array, metric: Metric, n_iter: int) -> None:
    inertia = metric.inertia(rows.at_given_weights(cluster_errors(rows, centers).overall()))
    print(f"k-means on {rows.n_rows:,} rows: iteration {n_iter} starts from inertia {inertia:.8g}")
