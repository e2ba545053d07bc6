"""Leaving a local optimum: move the least useful centres to the worst-served clusters, and keep what helps.

The idea is that of Fritzke's breathing k-means (arXiv 2006.15666). Here the number of centres never changes, so
Lloyd resumes with its bounds. Moves are chosen from the clusters' weights and errors.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from gpuclust._algorithms.kmeans.assignment import FarRow, farthest_rows
from gpuclust._algorithms.kmeans.lloyd import Clustering, lloyd
from gpuclust._data.dataset import Dataset
from gpuclust._index.tree import TreeIndex
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import squared_distances_between
from gpuclust._runtime.arrays import Array, HostArray, namespace, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.progress import progress

# Effort is counted in iterations, so it is the same on every machine, with or without bounds.
WORK = 4e11  # pairs times features that refining may cost before it has gained anything
CREDIT, MOST_SAVED = 20, 80  # iterations: the most that it starts with, and the most that gains can save up
PRICE = 2e-4  # the share of the inertia that a trial must gain to pay for one more iteration
MOST_MARKUP = 8  # on that price, where iterations are so long that WORK doesn't cover the credit
SHORT_RUN = 7  # iterations before refining, where WORK covers fewer; more finish what refining then disturbs
TRIAL_ITERATIONS, TRIAL_TOL = 25, 5e-2  # a trial need only show whether it wins
MOVED_SHARE = 8  # the first trial moves one centre in this many
SPLIT_STEP = 0.01  # of a cluster's radius
MOST_FAILURES = 4  # in a row, when moving a single centre
MISPLACED_RATIO = (
    1.5  # of a cluster's mean squared radius to the usual one; lower keeps a quick search going for longer
)
LEAST_GAIN = 1e-9
FEW_CENTERS, MOST_TERMS_ON_HOST = 48, 1 << 21  # for the distances between all centres; past both, an index is quicker
PARTNERS_TRIED = 5  # nearest centres, where not all are compared
MOST_SORTED_CENTERS = 2048  # on a card, where sorting all their distances takes fewer calls than building an index


class _Clusters(NamedTuple):
    centers: HostArray
    weights: HostArray
    errors: HostArray
    partners: HostArray
    merge_costs: HostArray  # what merging with that partner would add to the inertia


def lloyd_and_refine(
    rows: Dataset, start: Array, max_iter: int, tol: float, metric: Metric, rng: np.random.Generator, is_quick: bool
) -> Clustering:
    """Run Lloyd's loop on the assigned rows, refine its result, and run the loop again until it converges.

    Where iterations take seconds, the first run is cut short, since refining would undo its last small gains anyway.
    A quick search stops refining at its first trial that fails, unless some centre is plainly misplaced.
    """
    is_cut_short = affordable_iterations(rows, start.shape[0]) < SHORT_RUN < max_iter
    first = lloyd(rows, start, SHORT_RUN if is_cut_short else max_iter, tol, metric, has_momentum=is_cut_short)
    best = _refined(first, max_iter, tol, metric, rng, is_quick)
    if best is first and not is_cut_short:
        return first
    last = lloyd(rows, best.centers, max_iter, tol, metric, has_momentum=True)
    if last.inertia > best.inertia:  # unlike a plain step, momentum can lose ground
        last = lloyd(rows, best.centers, max_iter, tol, metric)
    return last._replace(n_iter=first.n_iter)


def _refined(
    first: Clustering, max_iter: int, tol: float, metric: Metric, rng: np.random.Generator, is_quick: bool
) -> Clustering:
    """Move the least useful centres to the clusters with the most error, and keep each move that lowers the inertia.

    Each trial spends iterations from a credit, and earns more by what it gains. Refining ends when the credit is gone,
    or when several trials in a row have failed.
    """
    rows, k = first.rows, first.centers.shape[0]
    if k < 2 or first.inertia == 0:
        return first
    credit = min(affordable_iterations(rows, k), CREDIT)
    price = PRICE * min(CREDIT / credit, MOST_MARKUP)
    n_left = 3 * max_iter  # iterations, whatever they gain
    best, clusters = first, None
    n_moves = max(1, k // MOVED_SHARE)
    failures = 0
    with progress("refining", n_left // TRIAL_ITERATIONS) as advance:
        while min(credit, n_left) > 0 and failures < min(MOST_FAILURES, k // 2):
            clusters = clusters or _describe(best)
            # A rare group inside a large cluster adds little to its error, so splitting alone would never find it.
            far_rows = farthest_rows(rows, best.centers, 1) if failures == 1 else []
            start = metric.project(rows.on_device(_moved(clusters, n_moves, failures, far_rows, rng)), best.centers)
            limits = min(TRIAL_ITERATIONS, max_iter), max(tol, TRIAL_TOL)
            trial = lloyd(rows, start, *limits, metric, has_momentum=True, to_beat=best.inertia)

            gain = 1 - trial.inertia / best.inertia
            credit = min(credit + max(gain, 0) / price - (trial.n_iter + 1), MOST_SAVED)
            n_left -= trial.n_iter + 1
            if gain > LEAST_GAIN:
                best, clusters = trial, None
                failures = 0
            elif is_quick and not _has_misplaced_center(clusters):
                break
            elif n_moves > 1:
                n_moves //= 2
            else:
                failures += 1
            advance()
            if best.inertia == 0:
                break
    return best


def _has_misplaced_center(clusters: _Clusters) -> bool:
    """Return whether some cluster has more error, beyond what is usual for its weight, than a merge would cost.

    That is the mark of two groups that share one centre, while another group has two.
    """
    is_filled = clusters.weights > 0
    usual = np.median(clusters.errors[is_filled] / clusters.weights[is_filled])
    return bool(np.max(clusters.errors - MISPLACED_RATIO * usual * clusters.weights) > clusters.merge_costs.min())


def affordable_iterations(rows: Dataset, k: int) -> float:
    """Return how many full passes over these rows a few seconds of a laptop's time would buy."""
    return WORK / (rows.n_present * (k + 16) * (rows.n_features + 16))


def _describe(found: Clustering) -> _Clusters:
    centers, weights = to_host(found.centers), found.weights
    k, d = centers.shape
    if k <= FEW_CENTERS or k * k * d <= MOST_TERMS_ON_HOST:
        squared, others = squareform(pdist(centers, "sqeuclidean")), np.broadcast_to(np.arange(k), (k, k))
    else:
        squared, others = map(to_host, _nearest_centers(found, min(PARTNERS_TRIED, k)))
    together = weights[:, None] + weights[others]
    # Ward's cost, with the same bits from both ends, so that rounding doesn't choose which centre is spare.
    costs = squared * (weights[:, None] * weights[others]) / np.where(together > 0, together, 1)
    costs[others == np.arange(k)[:, None]] = np.inf
    cheapest = np.arange(k), costs.argmin(axis=1)
    return _Clusters(centers, weights, found.errors.by_label(), others[cheapest], costs[cheapest])


def _nearest_centers(found: Clustering, count: int) -> tuple[Array, Array]:
    """Return the squared distances and the numbers of the centres nearest each centre, itself among them."""
    xp, k = namespace(found.centers), found.centers.shape[0]
    if not (found.rows.queues_work and k <= min(MOST_SORTED_CENTERS, tile_rows(found.centers, 40 * k))):
        return TreeIndex(found.centers).k_nearest(count)
    between = squared_distances_between(found.centers)
    nearest = xp.argsort(between, axis=1, stable=True)[:, :count]
    return xp.take_along_axis(between, nearest, axis=1), nearest


def _moved(
    clusters: _Clusters, n_moves: int, failures: int, far_rows: list[FarRow], rng: np.random.Generator
) -> HostArray:
    """Return new centres: the cheapest pairs merge, and the spare centres split the worst clusters or take the far row.

    With each failure, more random noise goes into the ranking of both.
    """
    centers, weights = clusters.centers.copy(), clusters.weights
    noise = np.exp(0.15 * failures * rng.standard_normal((2, len(centers))))
    worst = np.argsort(-clusters.errors * noise[0], kind="stable")[:n_moves]
    by_cost = np.argsort(clusters.merge_costs * noise[1], kind="stable")
    spares = _spare_centers(by_cost, clusters.partners, [] if far_rows else worst.tolist(), 1 if far_rows else n_moves)

    partners = clusters.partners[spares]
    together = weights[spares] + weights[partners]
    shares = weights[spares] / np.where(together > 0, together, 1)
    centers[partners] += (centers[spares] - centers[partners]) * shares[:, None]
    if far_rows:
        centers[spares] = far_rows[0].values
        return centers

    split = worst[: len(spares)]
    radii = np.sqrt(clusters.errors[split] / np.where(weights[split] > 0, weights[split], 1) / centers.shape[1])
    steps = SPLIT_STEP * radii[:, None] * rng.standard_normal((len(split), centers.shape[1]))
    centers[spares] = centers[split] + steps
    centers[split] -= steps
    return centers


def _spare_centers(by_cost: HostArray, partners: HostArray, to_split: list[int], count: int) -> list[int]:
    """Return up to `count` centres to merge into their partners. Among several moves, no centre takes part twice."""
    touched, spares = set(to_split), []
    for spare, partner in zip(by_cost.tolist(), partners[by_cost].tolist(), strict=True):
        if spare not in touched and (partner not in touched or count == 1):
            touched |= {spare, partner}
            spares.append(spare)
            if len(spares) == count:
                break
    return spares
