"""Choose DBSCAN's `eps` from HDBSCAN's hierarchy, which holds the clusters of every `eps` at once."""

from typing import Any

import numpy as np

from gpuclust._algorithms.density.hierarchy import Hierarchy, condensed
from gpuclust._algorithms.density.modes import find_modes, scores_of_cuts
from gpuclust._algorithms.density.spacing import Spacing, spacing_without_copies
from gpuclust._algorithms.density.spanning_tree import core_distances, spanning_tree
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import exactly_summable
from gpuclust._model.metrics import Metric, metric_named
from gpuclust._ops.forests import Edges
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace, placed_like, row_numbers, to_host
from gpuclust._runtime.linalg import weighted_mean
from gpuclust._runtime.progress import warn
from gpuclust._runtime.sorting import quantile

LEAST_NEIGHBORS = 4  # with fewer, core distances say too little about the density
N_CUTS = 512  # how many values of eps are scored; more gives a finer choice
ACCIDENT_POWER = 0.1  # more penalises a cut harder for showing small clusters that are not modes
NEARLY_BEST = 0.99  # the suggestion is the middle one of the cuts that reach this share of the best score
LEAST_SCORE = 0.7  # warn if the best cut shows a smaller share of the modes
MOST_NOISE = 0.6  # warn if the best cut leaves a larger share of the rows short of core
ROOM = 1.01  # the factor by which a suggestion clears a distance that it must include
CURVE_ROWS = 5000  # the most rows on the k-distance curve; more are slower, and look the same


def suggest_eps(
    X: Any,
    min_samples: int = 5,
    *,
    metric: str = "euclidean",
    sample_weight: Any = None,
    device: str | None = None,
) -> float:
    """Propose a value of `eps` for `DBSCAN`.

    This finds the groups of samples that stand apart by more than chance at any distance. It returns the `eps` that
    shows them most fully while it keeps them apart. Data with no such groups gets an `eps` that keeps it whole.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The samples, which must be dense.
    min_samples : int, default=5
        The `min_samples` that DBSCAN will use: how many samples a core sample's neighbourhood must hold.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The metric that DBSCAN will use. "haversine" takes latitude and longitude in radians.
    sample_weight : array-like of shape (n_samples,), default=None
        The number of copies that each sample counts as. None counts each as 1. Copies of one sample, exact or
        nearly so, don't count as a cluster by themselves. A sample of weight 0 is ignored, and may hold NaN.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever `X` lies.

    Returns
    -------
    float
        A positive `eps`, in the metric's units.

    Raises
    ------
    ValueError
        If the samples weigh less than `min_samples` in all.

    Warns
    -----
    UserWarning
        If the groups differ so much in density that no single `eps` serves. Use `HDBSCAN` for such data.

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
        tempered = _tempered(spacing.weights, k, only_count_copies=weights is None)
        return measure.distance(_best_cut(spacing, tempered, k) ** 2)


def _present_points(rows: Rows, metric: Metric) -> SearchPoints:
    """Return the rows of positive weight, as points for an index."""
    present = rows.whole if rows.weights is None else rows.whole.take(rows.present_numbers())
    return metric.search_points(present)


def _check_enough_rows(rows: Rows, min_samples: int) -> None:
    if (total := rows.at_given_weights(rows.total_weight)) < min_samples:
        raise ValueError(f"min_samples={min_samples} needs at least {min_samples} rows, got {total:g}.")


def _for_few_rows(spacing: Spacing, min_samples: int, metric: Metric) -> float:
    """Return an eps for rows that are too few to tell groups from chance. Rows that are each core alone stay apart."""
    if spacing.index.points.n_rows == 1:
        return 1.0
    are_all_core = min_samples == 1 or (spacing.weights is not None and to_host(spacing.weights).min() >= min_samples)
    if are_all_core:  # half the least distance, as these are squared
        return metric.distance(to_host(spacing.nearest).min() / 4)
    return metric.distance(np.median(to_host(spacing.last)) * ROOM)


def _tempered(weights: Array | None, k: int, only_count_copies: bool) -> Array | None:
    """Return the weights scaled so that the median is at most 1, and capped at k / 3 so that no row is core alone.

    Return None if every row is then to count as 1. That includes weights that only count merged copies, where most
    rows have none: such copies say nothing about the density.
    """
    if weights is None:
        return None
    xp = namespace(weights)
    typical = max(quantile(weights, 0.5), 1)
    if only_count_copies and typical == 1:
        return None
    weights = xp.where(weights < typical * k / 3, weights / typical, k / 3)
    return None if xp.all(weights == 1) else exactly_summable(weights, k)


def _best_cut(spacing: Spacing, weights: Array | None, k: int) -> float:
    """Return the distance between points at which one cut of the hierarchy shows its modes best."""
    index = spacing.index
    xp = namespace(spacing.last)
    squared_cores = spacing.last if weights is None else core_distances(index, weights, k)
    edges = spanning_tree(index, squared_cores)
    edges = edges._replace(lengths=xp.sqrt(edges.lengths))
    cores = xp.sqrt(squared_cores)
    masses = xp.ones_like(cores) if weights is None else weights
    tree = condensed(edges, cores, masses, min(k, float(xp.sum(masses)) / 2))
    is_mode = find_modes(tree, k, _intrinsic_dimension(spacing, k))

    cuts = _candidate_cuts(tree, is_mode, cores)
    shown = scores_of_cuts(tree, is_mode, cuts)
    scores = shown * _share_of_modes(tree, is_mode, edges, cores, cuts) ** ACCIDENT_POWER
    good = np.flatnonzero(scores >= NEARLY_BEST * scores.max())
    best = good[len(good) // 2]

    noise = weighted_mean(as_float64(cores > float(cuts[best])), weights)
    if shown[best] < LEAST_SCORE or noise > MOST_NOISE:
        warn(
            f"No single eps serves X, whose groups differ in density: the best shows {shown[best]:.0%} of them, and "
            f"leaves {noise:.0%} of the rows short of core. Use HDBSCAN, which needs no eps.",
            UserWarning,
        )
    is_one_group = is_mode[-1]
    if is_one_group:  # even the small accidents in its tails must join it
        return max(float(cuts[best]), _last_join_of_cores(edges, cores) * ROOM)
    return float(cuts[best])


def _intrinsic_dimension(spacing: Spacing, k: int) -> float:
    """Estimate the dimension of the data, from 1 to its number of features.

    Among evenly spread rows, the jth neighbour's distance to the power of the dimension grows in proportion to j.
    """
    xp = namespace(spacing.last)
    log_growth = float(xp.mean(xp.log(spacing.last) - xp.log(spacing.middle))) / 2
    log_growth_on_a_line = np.sum(1 / np.arange(k // 2, k - 1))
    return float(np.clip(log_growth_on_a_line / max(log_growth, 1e-9), 1, spacing.index.points.X.shape[1]))


def _candidate_cuts(tree: Hierarchy, is_mode: Array, cores: Array) -> HostArray:
    """Return increasing distances to try, from where 1% of the rows are core to where the last mode merges."""
    lowest = quantile(cores, 0.01)
    is_one_group = is_mode[-1]  # the mode is then the root, which never merges
    highest = 2 * quantile(tree.row_levels, 0.99) if is_one_group else float(namespace(cores).max(tree.births[is_mode]))
    return np.geomspace(lowest, max(highest, lowest), N_CUTS)


def _share_of_modes(tree: Hierarchy, is_mode: Array, edges: Edges, cores: Array, cuts: HostArray) -> HostArray:
    """Return, for each cut, the number of modes that are still apart over the number of DBSCAN's clusters, up to 1."""
    xp = namespace(cores)

    def count_up_to_each_cut(distances: Array) -> HostArray:
        return to_host(xp.searchsorted(xp.sort(distances, stable=False), placed_like(cuts, cores), side="right"))

    # Each core row starts as a cluster, and each edge of the spanning tree joins two.
    n_clusters = count_up_to_each_cut(cores) - count_up_to_each_cut(edges.lengths)
    n_apart = int(xp.count_nonzero(is_mode)) - count_up_to_each_cut(tree.births[is_mode])
    return np.minimum(n_apart, n_clusters) / np.maximum(n_clusters, 1)


def _last_join_of_cores(edges: Edges, cores: Array) -> float:
    """Return the distance above which DBSCAN has only one cluster."""
    xp = namespace(cores)
    lengths = edges.lengths
    n_clusters_before = xp.searchsorted(xp.sort(cores, stable=False), lengths) - xp.searchsorted(lengths, lengths)
    return float(xp.max(xp.where(n_clusters_before > 1, lengths, 0.0)))


def k_distance_curve(X: Any, min_samples: int, metric: str) -> HostArray:
    """Return the least eps that makes each row core, for up to 5,000 rows, in rising order."""
    k = check_count(min_samples, "min_samples")
    measure = metric_named(metric)
    with measure.open(X, None, None, takes_sparse=False) as rows:
        _check_enough_rows(rows, k)
        points = _present_points(rows, measure)
        chosen = rows.sample(CURVE_ROWS, np.random.default_rng(0), among=row_numbers(points.X))
        squared_cores = core_distances(measure.index(points), None, k, points.take(chosen))
        return np.sort(measure.from_squares(to_host(squared_cores)))
