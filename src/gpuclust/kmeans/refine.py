"""Leaving a local optimum: move the least useful centres to the worst-served clusters, and keep what helps.

The idea is that of Fritzke's breathing k-means (arXiv 2006.15666). Here the number of centres never changes, so
Lloyd resumes with its bounds. Moves are chosen from the clusters' moments, with no pass over the rows.
"""

from typing import NamedTuple

import numpy as np

from gpuclust import _ops
from gpuclust._arrays import HostArray, to_host
from gpuclust._progress import progress
from gpuclust.kmeans.lloyd import Optimum, directions, lloyd
from gpuclust.kmeans.partition import FarRow, Partition

# The budget counts iterations, so it is the same on every machine, with or without bounds.
WORK = 4e11  # pairs times features that refining may cost, within the next two limits
LEAST_ITERATIONS, MOST_ITERATIONS = 60, 600
TRIAL_ITERATIONS, TRIAL_TOL = 25, 1e-2  # a trial need only show whether it wins
MOVED_SHARE = 8  # the first trial moves one centre in this many
SPLIT_STEP = 0.01  # of a cluster's radius
MOST_FAILURES = 6  # in a row, when moving a single centre
LEAST_GAIN = 1e-9


class _Clusters(NamedTuple):
    centers: HostArray
    weights: HostArray
    errors: HostArray
    partners: HostArray
    merge_costs: HostArray  # what merging with that partner would add to the inertia


def refine(
    partition: Partition, best: Optimum, max_iter: int, tol: float, on_sphere: bool, rng: np.random.Generator
) -> Optimum:
    rows, k, first = partition.rows, best.centers.shape[0], best
    if k < 2 or best.cost == 0:
        return best
    affordable = WORK / (rows.n_present * (k + 16) * (rows.n_features + 16))
    budget = min(int(np.clip(affordable, LEAST_ITERATIONS, MOST_ITERATIONS)), 3 * max_iter)
    clusters, n_moves, failures = _describe(best), max(1, k // MOVED_SHARE), 0
    with progress("refining", budget // TRIAL_ITERATIONS) as advance:
        while budget > 0 and failures < min(MOST_FAILURES, k // 2):
            # A rare group inside a large cluster adds little to its error, so splitting alone would never find it.
            far_rows = partition.farthest(best.centers, 1) if failures == 1 else []
            start = rows.here(_moved(clusters, n_moves, failures, far_rows, rng))
            start = directions(start, where_zero=best.centers) if on_sphere else start
            trial = lloyd(partition, start, min(TRIAL_ITERATIONS, max_iter), max(tol, TRIAL_TOL), on_sphere)
            budget -= trial.n_iter + 1
            if trial.cost < (1 - LEAST_GAIN) * best.cost:
                best, clusters, failures = trial, _describe(trial), 0
            else:
                n_moves, failures = max(1, n_moves // 2), failures + (n_moves == 1)
            advance()
    if best is first:
        return first
    return lloyd(partition, best.centers, max_iter, tol, on_sphere)._replace(n_iter=first.n_iter)


def _describe(optimum: Optimum) -> _Clusters:
    centers, weights = to_host(optimum.centers), to_host(optimum.moments.weights).copy()
    squared, others = (
        to_host(found)[:, 1:] for found in _ops.k_nearest(optimum.centers, optimum.centers, min(5, len(centers)))
    )
    together = weights[:, None] + weights[others]
    # Ward's cost, with the same bits from both ends, so that rounding doesn't choose which centre is spare.
    costs = squared * (weights[:, None] * weights[others]) / np.where(together > 0, together, 1)
    partners = others[np.arange(len(centers)), costs.argmin(axis=1)]
    return _Clusters(
        centers, weights, to_host(optimum.moments.squares_about(optimum.centers)), partners, costs.min(axis=1)
    )


def _moved(
    clusters: _Clusters, n_moves: int, failures: int, far_rows: list[FarRow], rng: np.random.Generator
) -> HostArray:
    """Merge the cheapest pairs, and split the worst clusters or take the far row. Failures give chance more say."""
    centers, weights = clusters.centers.copy(), clusters.weights
    blur = np.exp(0.15 * failures * rng.standard_normal((2, len(centers))))
    worst = np.argsort(-clusters.errors * blur[0], kind="stable")[:n_moves].tolist()
    touched = set() if far_rows else set(worst)
    for spare in np.argsort(clusters.merge_costs * blur[1], kind="stable").tolist():
        partner = int(clusters.partners[spare])
        if not worst or spare in touched or (partner in touched and n_moves > 1):
            continue
        touched |= {spare, partner}
        centers[partner] += (
            (centers[spare] - centers[partner]) * weights[spare] / (weights[spare] + weights[partner] or 1)
        )
        if far_rows:
            centers[spare] = far_rows[0].values
            break
        split = worst.pop(0)
        radius = np.sqrt(clusters.errors[split] / (weights[split] or 1) / centers.shape[1])
        step = SPLIT_STEP * radius * rng.standard_normal(centers.shape[1])
        centers[spare], centers[split] = centers[split] + step, centers[split] - step
    return centers
