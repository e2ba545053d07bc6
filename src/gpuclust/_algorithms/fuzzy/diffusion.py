"""The diffusion kernel: a spectral embedding of the walk from rows to landmarks and back.

Landmarks are k-means centres, so they follow thin curves and reach far groups. No one bandwidth or scaling suits all
data, so a few are tried on a sample, and the one whose walk falls most clearly into k parts is kept.
"""

from collections.abc import Callable, Iterable, Iterator
from operator import add, attrgetter
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.fuzzy.feature_maps import (
    Bandwidth,
    FeatureMap,
    features,
    similarities,
    step_chances,
    unit_variance_scales,
)
from gpuclust._algorithms.kmeans.assignment import assigned
from gpuclust._algorithms.kmeans.fit import Search
from gpuclust._algorithms.kmeans.lloyd import lloyd
from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._algorithms.kmeans.seeding import spread_rows
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.in_memory import Rows
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.metrics import EUCLIDEAN
from gpuclust._ops.distances import squared_distances_between
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._runtime.arrays import Array, HostArray, as_float64, to_host
from gpuclust._runtime.linalg import eigenvectors
from gpuclust._runtime.tiles import fold_tiles

MOST_LANDMARKS = 512  # more follow finer shapes, but each row is compared with all of them
LANDMARK_ITERATIONS = 3  # of k-means; landmarks need only spread along the rows, so more would gain little
TRIAL_ITERATIONS = 30  # of the k-means that splits a trial's landmarks into parts; more judge it better, and slower
SAMPLE_ROWS_PER_LANDMARK = 16  # for the trials; more judge the bandwidths more steadily, and slower
RANKS = 3, 5, 7  # of a `Bandwidth`; low ones follow thin curves, and high ones bridge sparse patches
CAP = 30  # times the mean squared distance of a landmark's rows; in a dense group, gaps are seldom wider
LEAST_GROUP = 5  # rows within its cap, for a landmark to have one; fewer are strays, and no part of their own
LEAST_LEAK = 1e-3  # a smaller chance of leaving a part counts as none, or stray rows would make the best parts


class _Trial(NamedTuple):
    """One scaling and bandwidth that was tried."""

    score: float  # how fast the walk's next mode fades, over how often it leaves one of its k parts; higher is better
    feature_map: FeatureMap


class _Modes(NamedTuple):
    """The k slowest modes of the walk between landmarks."""

    projection: HostArray  # from a row's chances of stepping to each landmark to its value in each mode
    next_decay: float  # the share of the next slowest mode that fades in one step


def fit_diffusion(rows: Rows, feature_weights: Array, variances: Array, k: int, rng: np.random.Generator) -> FeatureMap:
    """Return the map to k diffusion features, with the scaling and the bandwidth that best split the rows in k."""
    n_landmarks = min(max(min(MOST_LANDMARKS, rows.n_rows // 2), 2 * k), rows.n_rows)
    sample_size = SAMPLE_ROWS_PER_LANDMARK * n_landmarks
    sample = rows if rows.n_rows <= sample_size else weighted_sample(rows, sample_size, k, rng)
    as_given = unit_variance_scales(feature_weights, variances)
    standardized = rows.xp.sqrt(feature_weights) / rows.xp.sqrt(variances)
    trials = (
        trial
        for scales in (as_given, standardized)
        for trial in _trials(sample, rows.origin, scales, n_landmarks, k, rng)
    )
    best = max(trials, key=attrgetter("score")).feature_map
    if sample is rows:
        return best
    # The sample chose the walk, but its modes come from all the rows.
    chances = similarities("diffusion", best)
    (flows,) = _landmark_flows(rows, n_landmarks, lambda tile: [chances(tile)])
    return best | {"projection": rows.on_device(_slow_modes(flows, k).projection)}


def _trials(
    rows: Rows, origin: Array, scales: Array, n_landmarks: int, k: int, rng: np.random.Generator
) -> Iterator[_Trial]:
    """Place landmarks among the rows under one scaling of the features, and yield a trial for each bandwidth."""
    points = Rows((as_float64(rows.X) - origin) * scales, rows.weights)
    landmarks = _place_landmarks(points, n_landmarks, rng)
    targets = Targets(landmarks)
    bandwidths = [*map(Bandwidth, RANKS), Bandwidth(RANKS[-1], _caps(points, landmarks))]
    all_flows = _landmark_flows(
        points, n_landmarks, lambda tile: step_chances(targets.squared_distances(tile), bandwidths)
    )
    for (rank, caps), flows in zip(bandwidths, all_flows, strict=True):
        modes = _slow_modes(flows, k)
        feature_map = {
            "origin": origin,
            "scales": scales,
            "landmarks": landmarks,
            "projection": rows.on_device(modes.projection),
            "rank": rows.on_device(np.array([rank])),
        }
        if caps is not None:
            feature_map["caps"] = caps
        embedded = features("diffusion", feature_map, landmarks / scales + origin)
        parts = _split(Rows(embedded, rows.on_device(flows.sum(axis=1))), k, rng if caps is None else 0)
        score = (modes.next_decay + LEAST_LEAK) / (_leak(flows, parts, k) + LEAST_LEAK)
        yield _Trial(round(score, 6), feature_map)  # or the last bits would choose between equal trials


def _place_landmarks(points: Rows, count: int, rng: np.random.Generator) -> Array:
    """Return the centres of a short run of k-means."""
    seeds = spread_rows(points, count, rng, n_trials=1)  # among so many seeds, rounding would choose between trials
    start = points.take(np.array(seeds))
    return lloyd(assigned(points, len(seeds)), start, LANDMARK_ITERATIONS, 0, EUCLIDEAN).centers


def _split(embedded: Rows, k: int, random_state: np.random.Generator | int) -> HostArray:
    """Return the label of each embedded landmark, from k-means with k clusters."""
    search = Search(k, Starts("k-means++", 1, random_state), EUCLIDEAN, TRIAL_ITERATIONS, 0.0, refines=True)
    return to_host(PreparedCenters(search.cluster(embedded).centers).nearest(embedded.X))


def _caps(points: Rows, landmarks: Array) -> Array:
    """Return the widest gap that each landmark's rows may take as their bandwidth, from how near to it they lie.

    A small, far group has few landmarks. Its rows' next ones lie in another group, and would set a bandwidth that
    reaches that far.
    """
    count = landmarks.shape[0]
    labels, squared = map(to_host, PreparedCenters(landmarks).nearest_and_squared(points.X))
    sizes = np.bincount(labels, minlength=count)
    spreads = np.bincount(labels, squared, count) / np.maximum(sizes, 1)
    caps = CAP * np.maximum(spreads, np.median(spreads))
    n_within = (to_host(squared_distances_between(landmarks)) <= caps[:, None]) @ sizes
    return points.on_device(np.where((n_within >= LEAST_GROUP) & (caps > 0), caps, np.inf))


def _landmark_flows(rows: Rows, n_landmarks: int, chances: Callable[[Array], Iterable[Array]]) -> HostArray:
    """Return, for each of some walks, the matrix of the weight that flows between two landmarks through the rows.

    `chances` takes a tile of rows, and gives for each walk their chances of stepping to each landmark.
    """

    def tile_flows(part: slice) -> Array:
        root_weights = 1.0 if rows.weights is None else rows.xp.sqrt(rows.weights[part])[:, None]
        weighted = (shares * root_weights for shares in chances(rows.X[part, :]))
        return rows.xp.stack([shares.T @ shares for shares in weighted])

    return to_host(fold_tiles(tile_flows, add, rows.X, 64 * n_landmarks + 32 * rows.n_features, n_landmarks // 2))


def _slow_modes(flows: HostArray, k: int) -> _Modes:
    """Return the k slowest modes of the walk that has these flows between its landmarks."""
    roots = np.sqrt(flows.sum(axis=1))[:, None]  # each row's chances sum to 1, so the sums are the landmarks' weights
    values, vectors = eigenvectors(flows / roots / roots.T, k + 1)
    next_value = float(values[k]) if len(values) > k else 0.0
    return _Modes(projection=vectors[:, :k] / roots, next_decay=1 - next_value)


def _leak(flows: HostArray, parts: HostArray, k: int) -> float:
    """Return the chance that a step leaves its part, as a mean over the k parts. `parts` labels the landmarks."""
    staying = np.bincount(parts, np.sum(flows, axis=1, where=parts[:, None] == parts), k)
    totals = np.bincount(parts, flows.sum(axis=1), k)
    return 1 - float(np.mean(staying / np.maximum(totals, 1e-300)))
