"""Choosing eps from the hierarchy, which holds the clusters of every eps at once."""

from typing import Any

import numpy as np

from gpuclust._algorithms.density.hierarchy import condensed
from gpuclust._algorithms.density.modes import find_modes, scores_of_cuts
from gpuclust._algorithms.density.spacing import Spacing, spacing_without_copies
from gpuclust._algorithms.density.spanning_tree import Edges, core_distances, spanning_tree
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import exactly_summable
from gpuclust._model.metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array, HostArray, namespace, row_numbers, to_host
from gpuclust._runtime.progress import warn

LEAST_NEIGHBORS = 4  # with fewer, the radii say too little of the density
N_CUTS = 512
ACCIDENT_POWER = 0.1  # how much a cut loses by showing small clusters that are no modes
NEARLY_BEST = 0.99  # of the best score; the suggestion is the middle of the cuts that reach this
LEAST_SCORE, MOST_NOISE = 0.7, 0.6  # past either, no single eps serves
ROOM = 1.01  # by which a suggestion clears a distance that it must include
CURVE_ROWS = 5000


def suggest_eps(
    X: Any,
    min_samples: int = 5,
    *,
    metric: str = "euclidean",
    sample_weight: Any = None,
    device: str | None = None,
) -> float:
    """Propose an `eps` for `DBSCAN`.

    It finds the groups that stand apart by more than chance at any distance, and takes the eps that
    shows them most fully while it keeps them apart. Data with no such groups gets an eps that keeps
    it whole. Where no single eps serves, there is a `UserWarning`: use `HDBSCAN`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    min_samples : int, default=5
        The value that DBSCAN will use.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
    sample_weight : array-like of shape (n_samples,), optional
        A row counts as that many copies. Copies of a row, exact or nearly so, are no cluster by themselves.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to compute. By default, where X lies.

    Returns
    -------
    float
        Positive, in the metric's units.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from gpuclust import DBSCAN, suggest_eps
    >>> X, _ = make_moons(500, noise=0.05, random_state=0)
    >>> int(DBSCAN(suggest_eps(X, 5), min_samples=5).fit(X).labels_.max()) + 1
    2
    """
    min_samples = check_count(min_samples, "min_samples")
    measure = metric_named(metric)
    k = max(min_samples, LEAST_NEIGHBORS)
    with measure.open(X, sample_weight, device, takes_sparse=False) as rows:
        _check_enough_rows(rows, min_samples)
        weights = None if rows.weights is None else rows.at_given_weights(rows.present(rows.weights))
        spacing = spacing_without_copies(_present_points(rows, measure), weights, measure, k)
        if spacing.index.points.n_rows <= 2 * k:
            return _for_few_rows(spacing, min_samples, measure)
        return measure.distance(_best_cut(spacing, _tempered(spacing.weights, k, weights is None), k) ** 2)


def _present_points(rows: Rows, metric: Metric) -> SearchPoints:
    return metric.search_points(
        rows.whole if rows.weights is None else rows.whole.take(rows.xp.nonzero(rows.weights)[0])
    )


def _check_enough_rows(rows: Rows, min_samples: int) -> None:
    if (total := rows.at_given_weights(rows.total_weight)) < min_samples:
        raise ValueError(f"min_samples={min_samples} needs at least {min_samples} rows, got {total:g}.")


def _for_few_rows(spacing: Spacing, min_samples: int, metric: Metric) -> float:
    """Return an eps for rows that are too few to tell groups from chance. Rows that are each core alone stay apart."""
    if spacing.index.points.n_rows == 1:
        return 1.0
    are_all_core = min_samples == 1 or (spacing.weights is not None and to_host(spacing.weights).min() >= min_samples)
    return metric.distance(
        to_host(spacing.nearest).min() / 4 if are_all_core else np.median(to_host(spacing.last)) * ROOM
    )


def _tempered(weights: Array | None, k: int, count_copies: bool) -> Array | None:
    """Return weights at which a typical row is one row at most, and none is core alone, or None if all are then 1.

    Where the weights only count copies, and most rows have none, the copies say nothing about the density.
    """
    if weights is None:
        return None
    xp = namespace(weights)
    typical = max(float(np.median(to_host(weights))), 1)
    if count_copies and typical == 1:
        return None
    weights = xp.where(weights < typical * k / 3, weights / typical, k / 3)
    return None if xp.all(weights == 1) else exactly_summable(weights, k)


def _best_cut(spacing: Spacing, weights: Array | None, k: int) -> float:
    """Return the distance between points at which one cut of the hierarchy shows its modes best."""
    index = spacing.index
    squared_cores = spacing.last if weights is None else core_distances(index, weights, k)
    edges = spanning_tree(index, squared_cores)
    edges = edges._replace(lengths=np.sqrt(edges.lengths))
    cores = np.sqrt(to_host(squared_cores))
    masses = np.ones(len(cores)) if weights is None else to_host(weights)
    tree = condensed(edges, cores, masses, min(k, masses.sum() / 2))
    # Among evenly spread rows, the jth neighbour's distance to the power of the dimension grows as j.
    growth = np.mean(np.log(to_host(spacing.last)) - np.log(to_host(spacing.middle))) / 2
    dimension = np.clip(np.sum(1 / np.arange(k // 2, k - 1)) / max(growth, 1e-9), 1, index.points.X.shape[1])
    is_mode = find_modes(tree, k, float(dimension))

    highest = tree.births[is_mode].max() if not is_mode[-1] else 2 * np.quantile(tree.row_levels, 0.99)
    cuts = np.geomspace(np.quantile(cores, 0.01), max(highest, np.quantile(cores, 0.01)), N_CUTS)
    n_clusters = np.sort(cores).searchsorted(cuts, "right") - edges.lengths.searchsorted(cuts, "right")
    n_apart = is_mode.sum() - np.sort(tree.births[is_mode]).searchsorted(cuts, "right")
    shown = scores_of_cuts(tree, is_mode, cuts)
    scores = shown * (np.minimum(n_apart, n_clusters) / np.maximum(n_clusters, 1)) ** ACCIDENT_POWER
    good = np.flatnonzero(scores >= NEARLY_BEST * scores.max())
    best = good[len(good) // 2]
    noise = np.average(cores > cuts[best], weights=masses)
    if shown[best] < LEAST_SCORE or noise > MOST_NOISE:
        warn(
            f"No single eps serves X, whose groups differ in density: the best shows {shown[best]:.0%} of them, and "
            f"leaves {noise:.0%} of the rows short of core. Use HDBSCAN, which needs no eps.",
            UserWarning,
        )
    if is_mode[-1]:  # the data is one group, so even the small accidents in its tails must join it
        return max(float(cuts[best]), _last_join_of_cores(edges, cores) * ROOM)
    return float(cuts[best])


def _last_join_of_cores(edges: Edges, cores: HostArray) -> float:
    """Return the distance above which DBSCAN has only one cluster."""
    n_clusters_before = np.sort(cores).searchsorted(edges.lengths) - edges.lengths.searchsorted(edges.lengths)
    return float(edges.lengths.max(where=n_clusters_before > 1, initial=0))


def k_distance_curve(X: Any, min_samples: int, metric: str) -> HostArray:
    """Return the least eps that makes each row core, for up to 5,000 rows, in rising order."""
    k = check_count(min_samples, "min_samples")
    measure = metric_named(metric)
    with measure.open(X, None, None, takes_sparse=False) as rows:
        _check_enough_rows(rows, k)
        points = _present_points(rows, measure)
        chosen = rows.sample(CURVE_ROWS, np.random.default_rng(0), among=row_numbers(points.X))
        return np.sort(
            measure.from_squares(to_host(core_distances(measure.index(points), None, k, points.take(chosen))))
        )
