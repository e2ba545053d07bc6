"""Choosing eps: candidates come from the k-distance curve, and each is tried."""

from typing import Any

import numpy as np

from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_rows, open_rows
from gpuclust._data.parameters import check_count, random_generator
from gpuclust._density.dbscan import label_rows
from gpuclust._metrics import Metric, metric_named
from gpuclust._ops.neighbors import NeighborIndex
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.progress import progress

SAMPLE_ROWS = 5000  # more resolves smaller clusters; the trials cost up to its square
LEAST_SHARE = 0.01  # of the rows; a smaller cluster counts as noise when candidates are scored
N_TRIALS = 32
NEARBY_TRIALS = 3  # on each side; a candidate must agree with these
LEAST_SCORE = 0.1  # below this, a split is only an accident of one eps
CURVE_ENDS = (0.1, 0.99)  # quantiles; what lies outside is too few rows to trust


def suggest_eps(
    X: Any, min_samples: int = 5, *, metric: str = "euclidean", random_state: Any = 0, device: str | None = None
) -> float:
    """Propose an `eps` for `DBSCAN`.

    Candidates along the k-distance curve are tried on up to 5,000 rows. The winner has several
    sizeable clusters that cover much of the data, and that last when eps changes. If no candidate
    splits the data, the answer is the curve's knee.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    min_samples : int, default=5
        The value that DBSCAN will use.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
    random_state : int, Generator or RandomState, default=0
        Draws the sample of large data.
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
    k = max(check_count(min_samples, "min_samples"), 2)
    measure = metric_named(metric)
    rng = random_generator(random_state)
    with open_rows(X, device=device) as rows:
        return measure.distance(_choose_radius(*_index_and_sample(rows, measure, k, rng), k) ** 2)


def k_distance_curve(X: Any, min_samples: int, metric: str) -> HostArray:
    """For up to 5,000 rows, the least eps that makes each one core, in rising order."""
    k = check_count(min_samples, "min_samples")
    measure = metric_named(metric)
    with open_new_rows(X, device=None) as rows:
        squared = _kth_squared_distances(*_index_and_sample(rows, measure, k, np.random.default_rng(0)), k)
        return np.sort([measure.distance(value) for value in squared.tolist()])


def _index_and_sample(rows: Rows, metric: Metric, k: int, rng: np.random.Generator) -> tuple[NeighborIndex, Array]:
    """The sample is None where it would be all rows."""
    if rows.n_rows < k:
        raise ValueError(f"min_samples={k} needs at least {k} rows, got {rows.n_rows}.")
    points = metric.points(metric.exact_rows(rows).X)
    sample = None if rows.n_rows <= SAMPLE_ROWS else rows.xp.take(points, rows.sample(SAMPLE_ROWS, rng), axis=0)
    return NeighborIndex(points), sample


def _choose_radius(index: NeighborIndex, sample: Array, k: int) -> float:
    curve = trial_curve = _k_distances(index, sample, k)
    if sample is not None:
        k = min(k, max(20, k * sample.shape[0] // index.points.X.shape[0]))
        index = NeighborIndex(sample)
        trial_curve = _k_distances(index, None, k)
    if len(curve) == 0 or len(trial_curve) == 0:  # every row has enough copies to be core
        distinct = np.unique(to_host(index.points.X), axis=0)
        return float(_k_distances(NeighborIndex(distinct), None, 2)[0]) / 2 if len(distinct) > 1 else 1.0

    low, high = np.quantile(trial_curve, CURVE_ENDS)
    # Go past the curve's end, for data with no noise, but don't follow far outliers.
    trials = np.geomspace(low, 2 * min(high, 8 * np.quantile(trial_curve, 0.8)), N_TRIALS)
    labelings = []
    with progress("suggest_eps", N_TRIALS) as advance:
        for radius in trials.tolist():
            labelings.append(_sizeable(to_host(label_rows(index, radius * radius, k, None)[0]), k))
            advance()
    scores = [_score(labelings, trial) for trial in range(N_TRIALS)]
    if max(scores) < LEAST_SCORE:
        return _knee(curve)
    # The same share of core rows means the same density, in the sample and in the whole.
    best = trials[np.argmax(scores)]
    share = np.clip(np.mean(trial_curve <= best), *CURVE_ENDS)
    return float(best * (np.quantile(curve, share) / np.quantile(trial_curve, share)))


def _kth_squared_distances(index: NeighborIndex, queries: Array, k: int) -> HostArray:
    return to_host(index.k_nearest(k, queries)[0][:, k - 1])


def _k_distances(index: NeighborIndex, queries: Array, k: int) -> HostArray:
    """Each query's distance to its kth nearest row, itself included, in rising order and without zeros."""
    squared = _kth_squared_distances(index, queries, k)
    return np.sqrt(np.sort(squared[squared > 0]))


def _knee(curve: HostArray) -> float:
    curve = curve[: 1 + int(CURVE_ENDS[1] * len(curve))]
    return float(curve[np.argmax(np.linspace(curve[0], curve[-1], len(curve)) - curve)])


def _sizeable(labels: HostArray, k: int) -> HostArray:
    sizes = np.bincount(labels + 1)
    return np.where(sizes[labels + 1] >= max(LEAST_SHARE * len(labels), k), labels, -1)


def _score(labelings: list[HostArray], trial: int) -> float:
    """Coverage times splitting times stability, each from 0 to 1. The powers were tuned on toy sets and digits."""
    labels = labelings[trial]
    if (covered := np.count_nonzero(labels >= 0)) == 0:
        return 0.0
    split = 1 - _pairs_together(labels) / covered**2
    nearby = labelings[max(trial - NEARBY_TRIALS, 0) : trial + NEARBY_TRIALS + 1]
    stability = sum(_agreement(labels, other) ** 4 for other in nearby) / (2 * NEARBY_TRIALS + 1)
    return float(covered / len(labels) * split**0.25 * stability)


def _agreement(first: HostArray, second: HostArray) -> float:
    """Of the pairs of rows that either labeling puts together, the share that both do."""
    both = _pairs_together(np.where(np.minimum(first, second) < 0, -1, first * len(first) + second))
    return both / (_pairs_together(first) + _pairs_together(second) - both)


def _pairs_together(labels: HostArray) -> int:
    return int(np.sum(np.unique(labels[labels >= 0], return_counts=True)[1] ** 2))
