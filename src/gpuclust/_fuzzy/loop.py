"""The one loop: memberships from centres, then centres from memberships."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_real
from gpuclust._fuzzy.update import new_centers, share_out
from gpuclust._kmeans.starts import Starts
from gpuclust._ops.fuzzy import FuzzySums, FuzzySweep, Sweep, fuzzy_sweep
from gpuclust._ops.rounding import median_row
from gpuclust._runtime.arrays import Array, HostArray, namespace, to_host
from gpuclust._runtime.linalg import column_products
from gpuclust._runtime.progress import progress
from gpuclust._runtime.warn import warn

COLLAPSED_COSINE = 0.99  # two clusters whose memberships agree this well are one
COLLAPSE_SAMPLE = 20_000

Reweigh = Callable[[FuzzySums], tuple[HostArray, float]]
"""From a pass's sums to new feature weights, and the objective that they reach."""


@dataclass(frozen=True)
class Solution:
    centers: HostArray
    feature_weights: HostArray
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
) -> Solution:
    """Iterate until no membership changes by `tol`."""
    n_iter = 0
    converged = False
    with progress("fuzzy c-means", max_iter) as advance:
        while n_iter < max_iter and not converged:
            sums = sweep.step(centers, m, np.sqrt(feature_weights))
            centers = new_centers(sums, where_empty=centers)
            feature_weights, objective = reweigh(sums) if reweigh else (feature_weights, sums.objective)
            converged = n_iter > 0 and float(sums.change) < tol
            n_iter += 1
            advance()
    return Solution(centers, feature_weights, float(objective), n_iter, converged)


def best_of_starts(
    rows: Rows,
    k: int,
    starts: Starts,
    feature_weights: HostArray,
    m: float,
    max_iter: int,
    tol: float,
    reweigh: Reweigh | None = None,
) -> Solution:
    sweep = sweep_over(rows, k)

    def solve(centers: Array) -> Solution:
        return alternate(sweep, to_host(centers), feature_weights, m, max_iter, tol, reweigh)

    return starts.best(rows, k, solve, attrgetter("objective"))


def sweep_over(rows: Rows, k: int) -> FuzzySweep:
    return fuzzy_sweep(rows.X, rows.weights, k, to_host(rows.origin), share_out)


def memberships(X: Array, centers: Array, m: float, feature_weights: Array | None = None) -> Array:
    centers = to_host(centers)
    scales = np.ones(X.shape[1]) if feature_weights is None else np.sqrt(to_host(feature_weights))
    return fuzzy_sweep(X, None, len(centers), median_row(centers), share_out).shares(centers, m, scales)


def check_exponent(m: Any) -> float | None:
    return None if isinstance(m, str) and m == "auto" else check_real(m, "m, if not 'auto',", above=1)


def safe_exponent(n_dimensions: int) -> float:
    """In d dimensions, all centres collapsing onto the mean is stable only for m above d / (d - 2)."""
    return min(2.0, 1 + 2 / max(n_dimensions, 1))


def warn_if_unfinished(solution: Solution, cap_name: str) -> None:
    if not solution.converged:
        message = f"Memberships were still changing after {solution.n_iter} iterations. Raise {cap_name} or tol."
        warn(message, ConvergenceWarning)


def warn_if_unused(labels: Array, k: int) -> None:
    if (n_used := namespace(labels).unique_values(labels).shape[0]) < k:
        message = f"Only {n_used} of {k} clusters are the highest membership of any row. Try fewer clusters."
        warn(message, ConvergenceWarning)


def warn_if_collapsed(memberships: Array, m: float, safe_m: float) -> bool:
    if m <= safe_m:
        return False
    sample = memberships[:: math.ceil(memberships.shape[0] / COLLAPSE_SAMPLE), :]
    products = to_host(column_products(sample, None))
    norms = np.sqrt(np.diag(products))
    if collapsed := bool(np.triu(products > COLLAPSED_COSINE * np.outer(norms, norms), 1).any()):
        warn(
            f"m={m:g} is too large for this data: clusters have collapsed onto each other, and share the same "
            f"memberships. Use m={safe_m:.4g}, which m='auto' chooses.",
            ConvergenceWarning,
        )
    return collapsed
