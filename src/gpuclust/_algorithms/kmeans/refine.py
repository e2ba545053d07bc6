"""Leaving a local optimum: move the least useful centres to the clusters with the most error, and keep what helps.

The idea is that of Fritzke's breathing k-means (arXiv 2006.15666). Here the number of centres never changes, so
Lloyd resumes with its bounds. Moves are chosen from the clusters' weights and errors. Effort is counted in iterations,
so it is the same on every machine, with or without bounds.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from gpuclust._algorithms.kmeans.assignment import farthest_rows
from gpuclust._algorithms.kmeans.lloyd import Clustering, lloyd
from gpuclust._data.dataset import Dataset
from gpuclust._index.tree import TreeIndex
from gpuclust._model.metrics import Metric
from gpuclust._ops.distances import squared_distances_between
from gpuclust._runtime.arrays import Array, HostArray, namespace, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.progress import progress

# Pairs of a row and a centre, times features, that refining may cost before it has gained anything.
WORK = 4e11
# The most iterations that refining starts with. More tries longer on a clustering that is already good.
CREDIT = 20
# The most iterations that gains can save up. More goes on for longer after the gains have dried up.
MOST_SAVED = 80
# The share of the inertia that a trial must gain to pay for one more iteration. Lower chases smaller gains.
PRICE = 2e-4
# The most by which that price is multiplied, where iterations are so long that WORK doesn't cover the credit.
MOST_MARKUP = 8
# Iterations before refining, where WORK covers fewer. More would finish what refining then disturbs.
SHORT_RUN = 7
# A trial need only show whether it wins, so it runs for few iterations and to a loose tolerance.
TRIAL_ITERATIONS = 25
TRIAL_TOL = 5e-2
# The first trial moves one centre in this many. Moving more at once takes fewer trials, but each fails more often.
MOVED_SHARE = 8
# The share of a cluster's radius by which its two centres step away from the old one. Lloyd's loop does the rest.
SPLIT_STEP = 0.01
# Trials in a row that may fail when moving a single centre. More finds rarer wins, and takes longer to stop.
MOST_FAILURES = 4
# Log-normal noise that each failure adds to the ranking of the moves. More strays sooner from the likeliest ones.
NOISE_PER_FAILURE = 0.15
# The ratio of a cluster's mean squared radius to the usual one that is still normal. Lower prolongs a quick search.
MISPLACED_RATIO = 1.5
# The share of the inertia that a trial must gain to be kept. Less may be rounding alone.
LEAST_GAIN = 1e-9
# The host compares all pairs of centres if there are this few, or if that takes this few terms. Past both, searching
# for the nearest ones is quicker.
FEW_CENTERS = 48
MOST_TERMS_ON_HOST = 1 << 21
# Nearest centres that are tried for a merge, where not all are compared. Fewer may miss the cheapest.
PARTNERS_TRIED = 5
# Up to this many centres on a card, sorting all their distances takes fewer calls than building an index.
MOST_SORTED_CENTERS = 2048


class _Clusters(NamedTuple):
    """What is needed to choose a move, for each cluster, on the host."""

    centers: HostArray
    weights: HostArray
    errors: HostArray  # the weighted sum of squared distances to the centre
    partners: HostArray  # the other cluster with which a merge is cheapest
    merge_costs: HostArray  # what that merge would add to the inertia


def refine(
    first: Clustering, max_iter: int, tol: float, metric: Metric, rng: np.random.Generator, is_quick: bool
) -> Clustering:
    """Move the least useful centres to the clusters with the most error, and keep each move that lowers the inertia.

    Each trial moves some centres and runs Lloyd's loop briefly. After a failure, the next moves half as many. Refining
    ends when its budget is spent, or when several trials of a single move have failed in a row. With `is_quick` it ends
    at the first failure, unless some centre is plainly misplaced. If no trial wins, the result is `first` itself.
    """
    rows = first.rows
    k = first.centers.shape[0]
    if k < 2 or first.inertia == 0:
        return first
    budget = _Budget(rows, k, max_iter)
    trial_iterations = min(TRIAL_ITERATIONS, max_iter)
    trial_tol = max(tol, TRIAL_TOL)
    best = first
    clusters = None  # of `best`, described only once a trial needs them
    n_moves = max(1, k // MOVED_SHARE)
    failures = 0
    with progress("refining", budget.n_left // TRIAL_ITERATIONS) as advance:
        while not budget.is_spent and failures < min(MOST_FAILURES, k // 2):
            clusters = clusters or _describe(best)
            start = _trial_start(best, clusters, n_moves, failures, metric, rng)
            trial = lloyd(rows, start, trial_iterations, trial_tol, metric, has_momentum=True, to_beat=best.inertia)
            gain = 1 - trial.inertia / best.inertia
            budget.settle(trial, gain)

            if gain > LEAST_GAIN:
                best = trial
                clusters = None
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


class _Budget:
    """The iterations that refining may still run. Each trial spends some credit, and earns more by what it gains."""

    def __init__(self, rows: Dataset, k: int, max_iter: int) -> None:
        self.credit = min(affordable_iterations(rows, k), CREDIT)
        self.price = PRICE * min(CREDIT / self.credit, MOST_MARKUP)
        self.n_left = 3 * max_iter  # a limit that no gain extends

    @property
    def is_spent(self) -> bool:
        return not (self.credit > 0 and self.n_left > 0)

    def settle(self, trial: Clustering, gain: float) -> None:
        """Charge a trial's passes over the rows, and credit the share of the inertia that it gained."""
        n_passes = trial.n_iter + 1
        self.credit = min(self.credit + max(gain, 0) / self.price - n_passes, MOST_SAVED)
        self.n_left -= n_passes


def _has_misplaced_center(clusters: _Clusters) -> bool:
    """Return whether some cluster has more error, beyond what is usual for its weight, than a merge would cost.

    That is the mark of two groups that share one centre, while another group has two.
    """
    is_filled = clusters.weights > 0
    usual = np.median(clusters.errors[is_filled] / clusters.weights[is_filled])
    excess = clusters.errors - MISPLACED_RATIO * usual * clusters.weights
    return bool(np.max(excess) > clusters.merge_costs.min())


def affordable_iterations(rows: Dataset, k: int) -> float:
    """Return how many full passes over these rows a few seconds of a laptop's time would buy."""
    return WORK / (rows.n_present * (k + 16) * (rows.n_features + 16))


def _describe(found: Clustering) -> _Clusters:
    """Return the clusters' centres, weights and errors on the host, and the cheapest merge for each."""
    centers = to_host(found.centers)
    weights = found.weights
    k, d = centers.shape
    if k <= FEW_CENTERS or k * k * d <= MOST_TERMS_ON_HOST:
        squared = squareform(pdist(centers, "sqeuclidean"))
        others = np.broadcast_to(np.arange(k), (k, k))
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
    xp = namespace(found.centers)
    k = found.centers.shape[0]
    sorts_all = found.rows.queues_work and k <= min(MOST_SORTED_CENTERS, tile_rows(found.centers, 40 * k))
    if not sorts_all:
        return TreeIndex(found.centers).k_nearest(count)
    between = squared_distances_between(found.centers)
    nearest = xp.argsort(between, axis=1, stable=True)[:, :count]
    return xp.take_along_axis(between, nearest, axis=1), nearest


def _trial_start(
    best: Clustering, clusters: _Clusters, n_moves: int, failures: int, metric: Metric, rng: np.random.Generator
) -> Array:
    """Return the centres for a trial: the cheapest pairs merge, and the freed centres split the worst clusters.

    With each failure, more random noise goes into the ranking of both. After the first, one freed centre goes to the
    farthest row instead, because a rare group inside a large cluster adds too little error for a split to find it.
    """
    far_rows = farthest_rows(best.rows, best.centers, 1) if failures == 1 else []
    error_noise, cost_noise = np.exp(NOISE_PER_FAILURE * failures * rng.standard_normal((2, len(clusters.centers))))
    by_cost = np.argsort(clusters.merge_costs * cost_noise, kind="stable")
    if far_rows:
        spares = _spare_centers(by_cost, clusters.partners, to_split=[], count=1)
        centers = _merged(clusters, spares)
        centers[spares] = far_rows[0].values
    else:
        worst = np.argsort(-clusters.errors * error_noise, kind="stable")[:n_moves]
        spares = _spare_centers(by_cost, clusters.partners, worst.tolist(), n_moves)
        centers = _merged(clusters, spares)
        _split(centers, clusters, worst[: len(spares)], spares, rng)
    return metric.project(best.rows.on_device(centers), best.centers)


def _merged(clusters: _Clusters, spares: list[int]) -> HostArray:
    """Return a copy of the centres in which each spare centre's partner lies at the weighted mean of the two."""
    centers = clusters.centers.copy()
    partners = clusters.partners[spares]
    together = clusters.weights[spares] + clusters.weights[partners]
    shares = clusters.weights[spares] / np.where(together > 0, together, 1)
    centers[partners] += (centers[spares] - centers[partners]) * shares[:, None]
    return centers


def _split(
    centers: HostArray, clusters: _Clusters, to_split: HostArray, spares: list[int], rng: np.random.Generator
) -> None:
    """Give a spare centre to each cluster in `to_split`, in place. The two step apart in a random direction."""
    n_features = centers.shape[1]
    weights = clusters.weights[to_split]
    radii = np.sqrt(clusters.errors[to_split] / np.where(weights > 0, weights, 1) / n_features)
    steps = SPLIT_STEP * radii[:, None] * rng.standard_normal((len(to_split), n_features))
    centers[spares] = centers[to_split] + steps
    centers[to_split] -= steps


def _spare_centers(by_cost: HostArray, partners: HostArray, to_split: list[int], count: int) -> list[int]:
    """Return up to `count` centres to merge into their partners, taken in the order `by_cost`.

    None is in `to_split`. Among several moves, no centre takes part twice.
    """
    touched = set(to_split)
    spares = []
    for spare, partner in zip(by_cost.tolist(), partners[by_cost].tolist(), strict=True):
        if spare not in touched and (partner not in touched or count == 1):
            touched |= {spare, partner}
            spares.append(spare)
            if len(spares) == count:
                break
    return spares
