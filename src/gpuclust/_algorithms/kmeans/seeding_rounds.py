"""Seeding for large k: many seeds are drawn at a time by their squared distance to the earlier ones.

The idea is that of k-means|| (Bahmani et al., 2012). Where it is cheap, each round draws many more candidates than it
needs, and keeps those that lower the inertia most, as greedy k-means++ does for one seed.
"""

import numpy as np

from gpuclust._algorithms.kmeans.seeding import random_rows, spread_rows
from gpuclust._data.in_memory import Rows
from gpuclust._index.centers import PreparedCenters
from gpuclust._ops.distances import squared_distance_to_own, squared_distances_between
from gpuclust._ops.seeding import draw_rows
from gpuclust._ops.sums import totals_by_label
from gpuclust._runtime.arrays import HostArray, as_float64, device_of, to_host
from gpuclust._runtime.progress import progress

SEEDING_ROWS_PER_CLUSTER = 32  # more rows change the final inertia by under 0.2%
LEAST_SEEDING_ROWS = 4000  # from fewer, seeding would be no quicker
MOST_SINGLE_SEEDS = 128  # more seeds than this are drawn in rounds
ROUNDS = 6  # that are planned; more spread the seeds a little better, and take more calls
CANDIDATE_SHARE = 0.5  # of k, in each round; more finds small groups more surely, and costs more
COVERED_SHARE = 0.5  # of a candidate's squared distance to the seeds; lower keeps candidates that lie closer together
LEAST_GAIN_SHARE = 0.5  # of a good candidate's gain, for another to be kept; higher takes more rounds
MOST_CHOOSING_WORK = 1 << 33  # multiply-adds in a pass; past this, choosing among candidates costs more than it gains


def seeding_size(k: int, n_features: int) -> int:
    """Return how many rows are enough to draw k seeds from."""
    per_cluster = SEEDING_ROWS_PER_CLUSTER // (1 if _is_choosing_cheap(k, n_features) else 2)
    return max(LEAST_SEEDING_ROWS, per_cluster * k)


def seed_rows(rows: Rows, k: int, rng: np.random.Generator) -> list[int]:
    """Return k well-spread rows, or fewer if no more are distinct."""
    return spread_rows(rows, k, rng) if k <= MOST_SINGLE_SEEDS else _spread_in_rounds(rows, k, rng)


def _is_choosing_cheap(k: int, n_features: int) -> bool:
    return SEEDING_ROWS_PER_CLUSTER * k * k * (n_features + 16) <= MOST_CHOOSING_WORK


def _spread_in_rounds(rows: Rows, k: int, rng: np.random.Generator) -> list[int]:
    xp, is_choosy = rows.xp, _is_choosing_cheap(k, rows.n_features)
    chosen = random_rows(rows, 1, rng).tolist()
    first_labels = xp.zeros(rows.n_rows, dtype=xp.int32, device=device_of(rows.X))
    closest = squared_distance_to_own(rows.X, as_float64(rows.take(np.array(chosen))), first_labels)
    n_rounds = 0
    with progress("k-means++", ROUNDS) as advance:
        while len(chosen) < k:
            n_rounds += 1
            wanted = max(1, _planned_seeds(k, n_rounds) - len(chosen))
            fractions = rows.on_device(rng.random(max(wanted, int(CANDIDATE_SHARE * k)) if is_choosy else wanted))
            candidates = np.unique(
                to_host(draw_rows(closest if rows.weights is None else closest * rows.weights, fractions))
            )

            places = rows.on_device(candidates)
            points = as_float64(rows.whole.values_at(places))
            labels, squared = PreparedCenters(points).nearest_and_squared(rows.X)
            # Of equal candidates the first takes all the rows, so the others gain nothing.
            gains = totals_by_label(
                closest - xp.minimum(closest, squared), rows.weights, labels, len(candidates)
            ).by_label()
            if not gains.any():
                break
            kept = np.flatnonzero(gains)
            if is_choosy:
                between = squared_distances_between(points)
                covers = to_host(between <= COVERED_SHARE * xp.take(closest, places))
                kept = _best_candidates(gains, covers, wanted)
                # To save a search, a row is measured only from the new seed that is nearest its own candidate.
                seeds = rows.on_device(kept.astype(np.int32))
                nearest_kept = xp.take(seeds, xp.argmin(xp.take(between, seeds, axis=1), axis=1))
                squared = squared_distance_to_own(rows.X, points, xp.take(nearest_kept, labels))
            chosen += candidates[kept].tolist()
            closest = xp.minimum(closest, squared)
            advance()
    return chosen


def _planned_seeds(k: int, n_rounds: int) -> int:
    """Return how many seeds there should be after this many rounds.

    The first and last rounds add few, because that is when one seed changes the next one's chances most.
    """
    done = min(n_rounds / ROUNDS, 1)
    return round(k * done * done * (3 - 2 * done))


def _best_candidates(gains: HostArray, covers: HostArray, wanted: int) -> HostArray:
    """Return the places of up to `wanted` candidates that gain much, and that lie apart.

    Candidates from one group share its rows, so their own gains understate the group, and they could all be kept. One
    candidate *covers* another if it would remove most of that one's squared distance to the seeds. It then counts
    the other's gain as its own, and only the better of the two may be kept. `covers` has a row for each candidate.
    """
    covering, covered = np.divmod(np.flatnonzero(covers), len(gains))
    joint_gains = np.bincount(covering, gains[covered], len(gains))
    order = np.lexsort((-gains, -joint_gains))
    ranks = np.argsort(order)
    joint_gains[np.where(ranks[covering] < ranks[covered], covered, covering)[covering != covered]] = 0
    best = order[joint_gains[order] > 0][:wanted]
    # A seed that gains far less than the others is better left to a later round.
    return best[joint_gains[best] >= LEAST_GAIN_SHARE * joint_gains[best[len(best) // 3]]]
