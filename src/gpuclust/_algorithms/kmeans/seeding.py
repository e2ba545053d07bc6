"""Where Lloyd's loop starts. Random numbers are drawn on the host, so every device sees the same ones."""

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
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    joined,
    namespace,
    placed_like,
    row_numbers,
    to_host,
)
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.progress import progress, warn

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
    """Choose starting centres by greedy k-means++.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), optional
        A row of weight 0 is never chosen.
    x_squared_norms : array-like of shape (n_samples,), optional
        Accepted as in scikit-learn. It changes nothing.
    random_state : int, Generator or RandomState, optional
    n_local_trials : int, default=2 + ln(n_clusters)
        Candidates for each centre, of which the best is kept. 1 is the original k-means++.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to compute. By default, where X lies.

    Returns
    -------
    centers : float64 array of shape (n_clusters, n_features)
    indices : int64 array of shape (n_clusters,)
        The rows of X that were chosen. No index repeats.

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


def check_cluster_count(n_clusters: Any, rows: Dataset) -> int:
    k = check_count(n_clusters, "n_clusters")
    if k > rows.n_present:
        which = "" if rows.n_present == rows.n_rows else " of positive weight"
        raise ValueError(f"n_clusters={k} is more than the number of rows{which}, n_samples={rows.n_present}.")
    return k


def warn_of_few_distinct_rows(n_distinct: int, k: int) -> None:
    message = f"X has only {n_distinct} distinct rows, fewer than n_clusters={k}, so some clusters are empty."
    warn(message, ConvergenceWarning)


def spread_rows(rows: Rows, k: int, rng: np.random.Generator, n_trials: int | None = None) -> list[int]:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007). Fewer than k rows if no more are distinct."""
    first = random_rows(rows, 1, rng)
    fractions = rows.on_device(rng.random((k - 1, n_trials or 2 + int(math.log(k)))))
    mass = seeding_mass(rows.X, rows.weights, int(first[0]), 1 + math.prod(fractions.shape))
    chosen = [rows.on_device(first)]
    with progress("k-means++", k - 1) as advance:
        for step in range(k - 1):
            chosen.append(mass.add_best(mass.draw(fractions[step, :])))
            advance()
    return [row for row in to_host(joined(chosen)).tolist() if row >= 0]


def random_rows(rows: Rows, k: int, rng: np.random.Generator, given: Sequence[int] = ()) -> HostArray:
    """`given`, and more rows up to k, drawn by weight without replacement."""
    chosen = list(given)
    while len(chosen) < k:
        fractions, taken = rng.random(k - len(chosen)), np.sort(np.array(chosen, np.int64))
        if rows.weights is None:
            ranks = (fractions * (rows.n_rows - len(taken))).astype(np.int64)  # among the rows not yet taken
            drawn = ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, side="right")
        else:
            mass = _without(taken, rows.weights) if chosen else rows.weights
            drawn = to_host(draw_rows(mass, rows.on_device(fractions)))
        chosen += dict.fromkeys(drawn.tolist())
    return np.array(chosen, np.int64)


def _without(taken: HostArray, weights: Array) -> Array:
    xp, numbers = namespace(weights), row_numbers(weights)
    stops = placed_like(np.append(taken, weights.shape[0]), weights)
    return xp.where(xp.take(stops, xp.searchsorted(stops, numbers)) == numbers, 0.0, weights)
