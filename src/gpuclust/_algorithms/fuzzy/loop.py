"""Fuzzy c-means: its formulas for memberships, centres and feature weights, and the loop that alternates them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._algorithms.acceleration import Step, iterate
from gpuclust._data.in_memory import Rows
from gpuclust._index.centers import PreparedCenters
from gpuclust._index.points import LongPoints
from gpuclust._model.metrics import EUCLIDEAN, Metric
from gpuclust._ops.fuzzy import FuzzySums, FuzzySweep, Sweep, fuzzy_sweep
from gpuclust._ops.shared.rounding import LEAST_RATIO, median_row
from gpuclust._runtime.arrays import Array, HostArray, namespace, to_host
from gpuclust._runtime.progress import warn

STOP_INTERVAL = 15  # iterations between the questions whether to stop early, each of which costs about one
USUAL_PASSES = 16  # over the same rows in a fit; it only steers the choice of path

Reweigh = Callable[[FuzzySums], tuple[HostArray, float]]
"""A function that takes a pass's sums, and returns new feature weights and the objective that they reach."""


class Centers(NamedTuple):
    """What an iteration of fuzzy c-means updates."""

    points: HostArray
    feature_weights: HostArray  # the factor on each feature's squared differences


@dataclass(frozen=True)
class Solution:
    """Where one run of fuzzy c-means ended."""

    centers: HostArray
    feature_weights: HostArray  # the factor on each feature's squared differences
    m: float
    objective: float
    n_iter: int
    converged: bool

    @property
    def state(self) -> Centers:
        """The centres and the feature weights, from which another run can start."""
        return Centers(self.centers, self.feature_weights)


def share_out(squared: Array, m: float) -> Array:
    """Return each row's memberships, in proportion to its squared distances to the centres ** (-1 / (m - 1)).

    A row that lies on centres is shared among those alone.
    """
    xp = namespace(squared)
    # Ratios to the nearest centre lie in [0, 1], so no power of them overflows.
    nearest = xp.min(squared, axis=1, keepdims=True)
    ratios = xp.where(squared > nearest, nearest / xp.where(squared > 0, squared, 1.0), 1.0)
    shares = xp.where(ratios > LEAST_RATIO, ratios, 0.0) ** (1 / (m - 1))
    return shares / xp.sum(shares, axis=1, keepdims=True)


def new_centers(sums: FuzzySums, where_empty: HostArray) -> HostArray:
    """Return each cluster's mean of the rows by weight * membership ** m, or `where_empty` if those are all 0."""
    return np.where(sums.masses[:, None] > 0, sums.origin + _mean_offsets(sums), where_empty)


def _mean_offsets(sums: FuzzySums) -> HostArray:
    """Return the new centres, measured from the origin of the sums. An empty cluster gets 0."""
    return sums.sums / np.where(sums.masses > 0, sums.masses, 1.0)[:, None]


def _dispersions(sums: FuzzySums) -> HostArray:
    """Return, for each feature, the sum over rows and clusters of weight * membership ** m * (x - new centre)²."""
    return sums.squares - np.sum(sums.sums * _mean_offsets(sums), axis=0)


def mean_square(sums: FuzzySums) -> float:
    """Return the rows' mean squared distance from the new centres, by weight * membership ** m."""
    total_mass = float(sums.masses.sum())
    return max(float(_dispersions(sums).sum()), 0) / total_mass if total_mass > 0 else 0.0


def entropy_weights(variances: HostArray, total_weight: float, entropy: float) -> Reweigh:
    """Return the update for entropy-regularised feature weights, which favours the features that the clusters explain.

    The weights are softmax(-R / entropy), where R is the share of each feature's variance that is left unexplained.
    """

    def reweigh(sums: FuzzySums) -> tuple[HostArray, float]:
        unexplained = _dispersions(sums) / (total_weight * variances)
        least = np.min(unexplained)
        shares = np.exp((least - unexplained) / entropy)
        objective = float(least) - entropy * math.log(float(np.sum(variances * shares) / np.sum(variances)))
        return shares / np.sum(shares), objective

    return reweigh


def alternate(
    sweep: Sweep,
    start: Centers,
    m: float,
    max_iter: int,
    tol: float,
    is_accelerated: bool,
    reweigh: Reweigh | None = None,
    metric: Metric = EUCLIDEAN,
    to_beat: float = math.inf,
    should_stop: Callable[[Centers], bool] | None = None,
) -> Solution:
    """Update the memberships and the centres in turn, until no membership changes by `tol` or `max_iter` is reached.

    With `reweigh`, the feature weights are updated too. The run is given up if its objective won't get under `to_beat`.
    It also ends if `should_stop`, which is asked now and then, says so of the new centres.
    """

    def update(state: Centers) -> Step[Centers]:
        sums = sweep.step(state.points, m, np.sqrt(state.feature_weights))
        points = metric.project(new_centers(sums, where_empty=state.points), state.points)
        feature_weights, objective = reweigh(sums) if reweigh else (state.feature_weights, sums.objective)
        return Step(Centers(points, feature_weights), float(objective), float(sums.change))

    n_kept = count(1)

    def has_converged(step: Step[Centers], earlier: Step[Centers] | None) -> bool:
        if earlier is not None and step.change < tol:
            return True
        return should_stop is not None and next(n_kept) % STOP_INTERVAL == 0 and should_stop(step.updated)

    coordinates = _Offsets(start.points, metric) if is_accelerated else None
    run = iterate(update, start, max_iter, has_converged, coordinates, "fuzzy c-means", to_beat)
    return Solution(*run.state, m, run.cost, len(run.costs), run.converged)


class _Offsets:
    """Coordinates for accelerating the centres: their offsets from the starting ones, in units of those ones' range."""

    def __init__(self, start: HostArray, metric: Metric) -> None:
        self.start = start
        self.unit = float(np.ptp(start, axis=0).max()) or 1.0
        self.metric = metric

    def vector_of(self, state: Centers) -> HostArray:
        return (state.points - self.start).ravel() / self.unit

    def state_at(self, vector: HostArray, near: Centers) -> Centers:
        points = self.start + self.unit * vector.reshape(self.start.shape)
        return near._replace(points=self.metric.project(points, near.points))


def sweep_over(rows: Rows, k: int) -> FuzzySweep:
    """Return the pass over the rows that turns k centres into memberships, and sums for the next centres."""
    return fuzzy_sweep(rows.X, rows.weights, k, to_host(rows.origin), share_out, USUAL_PASSES)


def memberships(X: Array, centers: Array, m: float, feature_weights: Array | None = None) -> Array:
    """Return the memberships that these centres give to the rows X. `LongPoints` take no feature weights."""
    if isinstance(X, LongPoints):
        return share_out(PreparedCenters(centers).distances(X) ** 2, m)
    centers = to_host(centers)
    scales = np.ones(X.shape[1]) if feature_weights is None else np.sqrt(to_host(feature_weights))
    return fuzzy_sweep(X, None, len(centers), median_row(centers), share_out).shares(centers, m, scales)


def memberships_and_objective(rows: Rows, found: Solution) -> tuple[Array, float]:
    """Return the rows' memberships under a solution without feature weights, and the objective that they reach."""
    if rows.has_long_integers:
        squared = PreparedCenters(found.centers).distances(rows.whole.exact_values) ** 2
        shares = share_out(squared, found.m)
        return shares, rows.whole.weighted_sum(rows.xp.sum(shares**found.m * squared, axis=1))
    sweep = sweep_over(rows, len(found.centers))
    objective = float(sweep.step(found.centers, found.m, found.feature_weights).objective)
    return sweep.memberships, objective


def warn_if_unfinished(solution: Solution, cap_name: str) -> None:
    """Warn if the iterations ran out, naming the parameter `cap_name` that limited them."""
    if not solution.converged:
        message = f"Memberships were still changing after {solution.n_iter} iterations. Raise {cap_name} or tol."
        warn(message, ConvergenceWarning)


def warn_if_unused(labels: Array, k: int) -> None:
    """Warn if some of the k clusters label no row."""
    if (n_used := namespace(labels).unique_values(labels).shape[0]) < k:
        message = f"Only {n_used} of {k} clusters are the highest membership of any row. Try fewer clusters."
        warn(message, ConvergenceWarning)
