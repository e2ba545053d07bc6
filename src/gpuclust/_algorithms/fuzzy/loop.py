"""The one loop: memberships from centres, then centres from memberships."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._algorithms.fuzzy.fuzziness import collapse_sample, has_collapsed
from gpuclust._algorithms.fuzzy.update import new_centers, share_out
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.in_memory import Rows
from gpuclust._index.centers import PreparedCenters
from gpuclust._index.points import LongPoints
from gpuclust._model.metrics import EUCLIDEAN, Metric
from gpuclust._ops.fuzzy import FuzzySums, FuzzySweep, Sweep, fuzzy_sweep
from gpuclust._ops.shared.rounding import median_row
from gpuclust._runtime.arrays import Array, HostArray, contiguous, namespace, to_host
from gpuclust._runtime.progress import progress, warn

Reweigh = Callable[[FuzzySums], tuple[HostArray, float]]
"""From a pass's sums to new feature weights, and the objective that they reach."""


@dataclass(frozen=True)
class Solution:
    centers: HostArray
    feature_weights: HostArray
    m: float
    objective: float
    n_iter: int
    converged: bool


def alternate(
    sweep: Sweep,
    centers: HostArray,
    feature_weights: HostArray,
    m: float,
    max_iter: int,
    tol: float,
    reweigh: Reweigh | None = None,
    metric: Metric = EUCLIDEAN,
) -> Solution:
    """Iterate until no membership changes by `tol`."""
    n_iter = 0
    converged = False
    with progress("fuzzy c-means", max_iter) as advance:
        while n_iter < max_iter and not converged:
            sums = sweep.step(centers, m, np.sqrt(feature_weights))
            centers = metric.project(new_centers(sums, where_empty=centers), centers)
            feature_weights, objective = reweigh(sums) if reweigh else (feature_weights, sums.objective)
            converged = n_iter > 0 and float(sums.change) < tol
            n_iter += 1
            advance()
    return Solution(centers, feature_weights, m, float(objective), n_iter, converged)


def best_of_starts(
    rows: Rows,
    k: int,
    starts: Starts,
    exponents: list[float],
    max_iter: int,
    tol: float,
    reweigh: Reweigh | None = None,
    metric: Metric = EUCLIDEAN,
) -> Solution:
    """The best solution at the first exponent that keeps all clusters apart, or else at the last."""
    sweep = sweep_over(rows, k)
    equal = np.full(rows.n_features, 1 / rows.n_features if reweigh else 1.0)

    def solve(m: float, centers: Array) -> Solution:
        return alternate(sweep, to_host(centers), equal, m, max_iter, tol, reweigh, metric)

    for m in exponents:
        best = starts.best(rows, k, partial(solve, m), attrgetter("objective"), metric)
        if m == exponents[-1] or _keeps_clusters_apart(rows, best):
            break
    return best


def _keeps_clusters_apart(rows: Rows, found: Solution) -> bool:
    sample = contiguous(collapse_sample(rows.present(rows.X)))
    return not has_collapsed(memberships(sample, found.centers, found.m, found.feature_weights))


def sweep_over(rows: Rows, k: int) -> FuzzySweep:
    return fuzzy_sweep(rows.X, rows.weights, k, to_host(rows.origin), share_out)


def memberships(X: Array, centers: Array, m: float, feature_weights: Array | None = None) -> Array:
    """Return the memberships that these centres give to some rows, or without feature weights to `LongPoints`."""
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
    if not solution.converged:
        message = f"Memberships were still changing after {solution.n_iter} iterations. Raise {cap_name} or tol."
        warn(message, ConvergenceWarning)


def warn_if_unused(labels: Array, k: int) -> None:
    if (n_used := namespace(labels).unique_values(labels).shape[0]) < k:
        message = f"Only {n_used} of {k} clusters are the highest membership of any row. Try fewer clusters."
        warn(message, ConvergenceWarning)
