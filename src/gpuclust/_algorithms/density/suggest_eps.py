"""Choosing eps from the hierarchy, which holds the clusters of every eps at once."""

from typing import Any

import numpy as np

from gpuclust._algorithms.density.hierarchy import condensed
from gpuclust._algorithms.density.modes import find_modes, scores_of_cuts
from gpuclust._algorithms.density.spanning_tree import core_distances, nearest_in_batches, spanning_tree
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_rows, open_rows
from gpuclust._data.parameters import check_count, random_generator
from gpuclust._index.distinct import distinct_rows
from gpuclust._index.tree import NeighborIndex, exactly_summable
from gpuclust._model.metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array, HostArray, joined, namespace, to_host
from gpuclust._runtime.warn import warn

LEAST_NEIGHBORS = 4  # with fewer, the radii say too little of the density
N_CUTS = 512
ACCIDENT_POWER = 0.1  # how much a cut loses by showing small clusters that are no modes
NEARLY_BEST = 0.99  # of the best score; the suggestion is the middle of the cuts that reach this
LEAST_SCORE, MOST_NOISE = 0.7, 0.6  # past either, no single eps serves
CURVE_ROWS = 5000


def suggest_eps(
    X: Any,
    min_samples: int = 5,
    *,
    metric: str = "euclidean",
    sample_weight: Any = None,
    random_state: Any = 0,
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
        A row counts as that many copies. Copies of a row are no cluster by themselves.
    random_state : int, Generator or RandomState, default=0
        Changes nothing: all rows are used.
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
    min_samples, measure = check_count(min_samples, "min_samples"), metric_named(metric)
    random_generator(random_state)
    with open_rows(X, sample_weight, device=device) as rows:
        _check_enough_rows(rows, min_samples)
        k, weights = max(min_samples, LEAST_NEIGHBORS), rows.present(rows.weights)
        points = measure.search_points(measure.exact_rows(rows).X, rows.weights)
        if weights is not None:
            points, weights = points.take(rows.xp.nonzero(rows.weights)[0]), rows.at_given_weights(weights)
        index = NeighborIndex(points)
        radii = _radii(index, k)
        if rows.xp.any(radii[:, 0] == 0):
            firsts, weights, _ = distinct_rows(points.written_out(rows.xp.float64), weights)
            index = NeighborIndex(points.take(firsts))
            radii = _radii(index, k)
        if radii.shape[0] <= 2 * k:
            return _for_few_rows(to_host(radii), weights, min_samples, measure)
        return measure.distance(_best_cut(index, radii, _tempered(weights, k), k) ** 2)


def _check_enough_rows(rows: Rows, min_samples: int) -> None:
    if (total := rows.at_given_weights(rows.total_weight)) < min_samples:
        raise ValueError(f"min_samples={min_samples} needs at least {min_samples} rows, got {total:g}.")


def _radii(index: NeighborIndex, k: int) -> Array:
    """Each row's squared distances to its nearest other row, and those that hold k // 2 rows and k."""
    xp, k = namespace(index.points.X), min(k, index.points.X.shape[0])
    columns = min(1, k - 1), min(k // 2, k - 1), k - 1
    batches = nearest_in_batches(index, k, None)
    found = joined([xp.stack([squared[:, column] for column in columns], axis=1) for squared, _ in batches])
    return found if k > 1 else found + xp.inf


def _for_few_rows(radii: HostArray, weights: Array | None, min_samples: int, metric: Metric) -> float:
    """Rows that are each core by their copies stay apart. Otherwise they are too few to tell groups from chance."""
    if len(radii) == 1:
        return 1.0
    are_all_core = min_samples == 1 or (weights is not None and to_host(weights).min() >= min_samples)
    return metric.distance(radii[:, 0].min() / 4 if are_all_core else np.median(radii[:, 2]) * 1.01)


def _tempered(weights: Array | None, k: int) -> Array | None:
    """Weights at which a typical row is one row at most, and none is core alone: copies are no evidence of a gap."""
    if weights is None:
        return None
    xp, weights = namespace(weights), weights / max(float(np.median(to_host(weights))), 1)
    weights = xp.where(weights < k / 3, weights, k / 3)
    return None if xp.all(weights == 1) else exactly_summable(weights, k)


def _best_cut(index: NeighborIndex, radii: Array, weights: Array | None, k: int) -> float:
    """As a distance between points."""
    cores = radii[:, 2] if weights is None else core_distances(index, weights, k)
    edges, cores, radii = spanning_tree(index, cores), np.sqrt(to_host(cores)), to_host(radii)
    edges, masses = (
        edges._replace(lengths=np.sqrt(edges.lengths)),
        np.ones(len(cores)) if weights is None else to_host(weights),
    )
    tree = condensed(edges, cores, masses, min(k, masses.sum() / 2))
    # Among evenly spread rows, the jth neighbour's distance to the power of the dimension grows as j.
    growth = np.mean(np.log(radii[:, 2]) - np.log(radii[:, 1])) / 2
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
    return float(cuts[best])


def k_distance_curve(X: Any, min_samples: int, metric: str) -> HostArray:
    """For up to 5,000 rows, the least eps that makes each one core, in rising order."""
    k, measure = check_count(min_samples, "min_samples"), metric_named(metric)
    with open_new_rows(X, device=None) as rows:
        _check_enough_rows(rows, k)
        points = measure.search_points(measure.exact_rows(rows).X)
        sample = points.take(rows.sample(CURVE_ROWS, np.random.default_rng(0)))
        return np.sort(measure.from_squares(to_host(core_distances(NeighborIndex(points), None, k, sample))))
