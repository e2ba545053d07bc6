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
from gpuclust._runtime.arrays import Array, HostArray, as_float64, device_of, to_host
from gpuclust._runtime.progress import progress

# Rows for each cluster in the sample that seeds are drawn from. More change the final inertia by under 0.2%.
SEEDING_ROWS_PER_CLUSTER = 32
# The smallest such sample. From fewer rows, seeding would be no quicker.
LEAST_SEEDING_ROWS = 4000
# Up to this many seeds are drawn one at a time, which spreads them best but takes a pass for each.
MOST_SINGLE_SEEDS = 128
# The rounds that are planned. More spread the seeds a little better, and take more calls.
ROUNDS = 6
# The candidates in each round, as a share of k. More finds small groups more surely, and costs more.
CANDIDATE_SHARE = 0.5
# A candidate covers another that it lies within this share of the other's squared distance to the seeds. Lower keeps
# candidates that lie closer together.
COVERED_SHARE = 0.5
# The share of a good candidate's gain that another needs to be kept. Higher takes more rounds.
LEAST_GAIN_SHARE = 0.5
# Multiply-adds in a pass. Past this, choosing among candidates costs more than it gains.
MOST_CHOOSING_WORK = 1 << 33


def seeding_size(k: int, n_features: int) -> int:
    """Return how many rows are enough to draw k seeds from."""
    per_cluster = SEEDING_ROWS_PER_CLUSTER // (1 if _is_choosing_cheap(k, n_features) else 2)
    return max(LEAST_SEEDING_ROWS, per_cluster * k)


def seed_rows(rows: Rows, k: int, rng: np.random.Generator) -> list[int]:
    """Return the numbers of k well-spread rows, or of fewer if no more are distinct."""
    return spread_rows(rows, k, rng) if k <= MOST_SINGLE_SEEDS else _spread_in_rounds(rows, k, rng)


def _is_choosing_cheap(k: int, n_features: int) -> bool:
    """Return whether a round can afford to draw more candidates than it needs, and choose among them."""
    return SEEDING_ROWS_PER_CLUSTER * k * k * (n_features + 16) <= MOST_CHOOSING_WORK


def _spread_in_rounds(rows: Rows, k: int, rng: np.random.Generator) -> list[int]:
    """Return the numbers of up to k rows, drawn in a few rounds by their squared distance to the earlier seeds."""
    xp = rows.xp
    is_choosy = _is_choosing_cheap(k, rows.n_features)
    chosen = random_rows(rows, 1, rng).tolist()
    first_labels = xp.zeros(rows.n_rows, dtype=xp.int32, device=device_of(rows.X))
    # Each row's squared distance to the seeds so far.
    closest = squared_distance_to_own(rows.X, as_float64(rows.take(np.array(chosen))), first_labels)
    n_rounds = 0
    with progress("k-means++", ROUNDS) as advance:
        while len(chosen) < k:
            n_rounds += 1
            wanted = max(1, _planned_seeds(k, n_rounds) - len(chosen))
            n_draws = max(wanted, int(CANDIDATE_SHARE * k)) if is_choosy else wanted
            candidates = _draw_candidates(rows, closest, n_draws, rng)

            places = rows.on_device(candidates)
            points = as_float64(rows.whole.values_at(places))
            labels, squared = PreparedCenters(points).nearest_and_squared(rows.X)
            # Of equal candidates the first takes all the rows, so the others gain nothing.
            savings = closest - xp.minimum(closest, squared)
            gains = totals_by_label(savings, rows.weights, labels, len(candidates)).by_label()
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


def _draw_candidates(rows: Rows, closest: Array, n_draws: int, rng: np.random.Generator) -> HostArray:
    """Return distinct row numbers, drawn by weight times `closest`, each row's squared distance to the seeds."""
    fractions = rows.on_device(rng.random(n_draws))
    mass = closest if rows.weights is None else closest * rows.weights
    return np.unique(to_host(draw_rows(mass, fractions)))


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
    worse_of_pair = np.where(ranks[covering] < ranks[covered], covered, covering)
    joint_gains[worse_of_pair[covering != covered]] = 0
    best = order[joint_gains[order] > 0][:wanted]
    # A seed that gains far less than the others is better left to a later round.
    good_gain = joint_gains[best[len(best) // 3]]
    return best[joint_gains[best] >= LEAST_GAIN_SHARE * good_gain]
