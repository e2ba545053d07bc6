"""Choosing rows as starting centres, by k-means++ or at random.

Random numbers are drawn on the host, so every device sees the same ones.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._algorithms.kmeans.assignment import assigned, cluster_errors
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_rows
from gpuclust._data.parameters import check_count, random_generator
from gpuclust._ops.seeding import draw_rows, seeding_mass
from gpuclust._runtime.arrays import Array, HostArray, joined, namespace, placed_like, row_numbers, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.progress import progress, warn

# The working memory that k-means++ needs for each row.
SEEDING_BYTES_PER_ROW = 32


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    device: str | None = None,
) -> tuple[Array, Array]:
    """Choose starting centroids for k-means by greedy k-means++.

    The first is a random sample. For each later one, a few candidates are drawn with a probability proportional to
    their weight times their squared distance to the nearest centroid so far. The one that lowers the inertia most is
    kept.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples to choose from.
    n_clusters : int
        The number of centroids to choose.
    sample_weight : array-like of shape (n_samples,), default=None
        The non-negative weight of each sample. None weighs all equally. A sample of weight 0 is never chosen, and may
        hold NaN.
    x_squared_norms : array-like of shape (n_samples,), default=None
        Accepted for compatibility with scikit-learn. Its length is checked, and its values are not used.
    random_state : int, Generator, RandomState or None, default=None
        The source of the random draws. Pass an int for the same result on every call.
    n_local_trials : int, default=None
        The number of candidates for each centroid. None is ``2 + int(log(n_clusters))``, and 1 is the original
        k-means++.
    device : {"cpu", "cuda", "cuda:N", "auto"} or None, default=None
        Where to compute. "auto" is a GPU if one works, and otherwise the CPU. None is the configured default device,
        or else where X lies. Results come back in the same kind of array as X.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
        The chosen samples, as dense float64.
    indices : array of shape (n_clusters,)
        Their row numbers in X, as int64. No index repeats.

    Raises
    ------
    ValueError
        If X has fewer than `n_clusters` samples of positive weight, or one of those holds NaN or infinity.

    Warns
    -----
    ConvergenceWarning
        If X has fewer than `n_clusters` distinct samples, so that some centroids are equal.

    Examples
    --------
    >>> from gpuclust import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0.0], [0.0], [50.0]], 2, random_state=0)
    >>> sorted(centers[:, 0].tolist())
    [0.0, 50.0]
    """
    trials = None if n_local_trials is None else check_count(n_local_trials, "n_local_trials")
    rng = random_generator(random_state)
    with open_rows(X, sample_weight, device=device, takes_sparse=True) as rows:
        k = check_cluster_count(n_clusters, rows)
        if x_squared_norms is not None and len(x_squared_norms) != rows.n_rows:
            raise ValueError(f"x_squared_norms must have {rows.n_rows} values, one for each row of X.")
        require_memory(SEEDING_BYTES_PER_ROW * rows.n_rows, "k-means++", rows.X)
        if rows.n_rows >= 2**31:
            raise ValueError(f"kmeans_plusplus takes fewer than 2**31 rows, got {rows.n_rows:,}. Pass a sample.")
        spread = spread_rows(rows.seen_from(rows.long_origin()), k, rng, trials)
        if len(spread) < k:
            warn_of_few_distinct_rows(len(spread), k)
        indices = random_rows(rows, k, rng, spread)
        centers = rows.xp.astype(rows.take(indices), rows.xp.float64)
        if rows.has_long_integers:
            rows.check_resolved(cluster_errors(assigned(rows, k), centers).overall() / rows.total_weight)
        return rows.result(centers), rows.result(indices)


def check_cluster_count(n_clusters: Any, rows: Dataset, name: str = "n_clusters") -> int:
    """Return the parameter `name` as an int, or refuse it if the rows of positive weight are too few."""
    k = check_count(n_clusters, name)
    if k > rows.n_present:
        which = "" if rows.n_present == rows.n_rows else " of positive weight"
        raise ValueError(f"{name}={k} is more than the number of rows{which}, n_samples={rows.n_present}.")
    return k


def warn_of_few_distinct_rows(n_distinct: int, k: int) -> None:
    message = f"X has only {n_distinct} distinct rows, fewer than n_clusters={k}, so some clusters are empty."
    warn(message, ConvergenceWarning)


def spread_rows(rows: Rows, k: int, rng: np.random.Generator, n_trials: int | None = None) -> list[int]:
    """Return the numbers of k rows chosen by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Each is the best of `n_trials` candidates, by default 2 + ln k. There are fewer than k if no more rows are distinct.
    """
    first = random_rows(rows, 1, rng)
    n_trials = n_trials or 2 + int(math.log(k))
    fractions = rows.on_device(rng.random((k - 1, n_trials)))
    mass = seeding_mass(rows.X, rows.weights, int(first[0]), 1 + math.prod(fractions.shape))
    chosen = [rows.on_device(first)]
    with progress("k-means++", k - 1) as advance:
        for step in range(k - 1):
            candidates = mass.draw(fractions[step, :])
            chosen.append(mass.add_best(candidates))
            advance()
    return [row for row in to_host(joined(chosen)).tolist() if row >= 0]


def random_rows(rows: Rows, k: int, rng: np.random.Generator, given: Sequence[int] = ()) -> HostArray:
    """Return k different row numbers: those in `given`, and then others drawn by weight."""
    chosen = list(given)
    while len(chosen) < k:
        fractions = rng.random(k - len(chosen))
        taken = np.sort(np.array(chosen, np.int64))
        if rows.weights is None:
            ranks = (fractions * (rows.n_rows - len(taken))).astype(np.int64)  # among the rows not yet taken
            drawn = ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, side="right")
        else:
            mass = _without(taken, rows.weights) if chosen else rows.weights
            drawn = to_host(draw_rows(mass, rows.on_device(fractions)))
        chosen += dict.fromkeys(drawn.tolist())  # drops repeats, and keeps the order
    return np.array(chosen, np.int64)


def _without(taken: HostArray, weights: Array) -> Array:
    """Return a copy of the weights with 0 for each row in `taken`, which is sorted."""
    xp = namespace(weights)
    numbers = row_numbers(weights)
    stops = placed_like(np.append(taken, weights.shape[0]), weights)
    is_taken = xp.take(stops, xp.searchsorted(stops, numbers)) == numbers
    return xp.where(is_taken, 0.0, weights)
