"""The diffusion kernel: a spectral embedding of the walk from rows to landmarks and back.

Landmarks are k-means centres, so they follow thin curves and reach far groups. No one bandwidth or scaling suits all
data, so a few are tried on a sample, and the one whose walk falls most clearly into k parts is kept.
"""

from collections.abc import Callable, Iterable, Iterator
from operator import add, itemgetter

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

MOST_LANDMARKS = 512
LANDMARK_ITERATIONS, TRIAL_ITERATIONS = 3, 30
SAMPLE_ROWS_PER_LANDMARK = 16
RANKS = 3, 5, 7  # of a `Bandwidth`; low ones follow thin curves, and high ones bridge sparse patches
CAP = 30  # times the mean squared distance of a landmark's rows; in a dense group, gaps are seldom wider
LEAST_GROUP = 5  # rows within its cap, for a landmark to have one; fewer are strays, and no part of their own
LEAST_LEAK = 1e-3  # a smaller chance of leaving a part counts as none, or stray rows would make the best parts


def fit_diffusion(rows: Rows, feature_weights: Array, variances: Array, k: int, rng: np.random.Generator) -> FeatureMap:
    count = min(max(min(MOST_LANDMARKS, rows.n_rows // 2), 2 * k), rows.n_rows)
    size = SAMPLE_ROWS_PER_LANDMARK * count
    sample = rows if rows.n_rows <= size else weighted_sample(rows, size, k, rng)
    scalings = unit_variance_scales(feature_weights, variances), rows.xp.sqrt(feature_weights) / rows.xp.sqrt(variances)
    trials = (trial for scales in scalings for trial in _trials(sample, rows.origin, scales, count, k, rng))
    best = max(trials, key=itemgetter(0))[1]
    if sample is rows:
        return best
    chances = similarities("diffusion", best)
    products = _fold_products(rows, count, lambda tile: [chances(tile)])[0]
    return best | {"projection": rows.on_device(_slow_modes(products, k)[1])}


def _trials(
    rows: Rows, origin: Array, scales: Array, count: int, k: int, rng: np.random.Generator
) -> Iterator[tuple[float, FeatureMap]]:
    """Yield each bandwidth's score and map. The score is how much sooner the walk leaves a further part than its k."""
    points = Rows((as_float64(rows.X) - origin) * scales, rows.weights)
    seeds = spread_rows(points, count, rng, n_trials=1)  # among so many seeds, rounding would choose between trials
    landmarks = lloyd(
        assigned(points, len(seeds)), points.take(np.array(seeds)), LANDMARK_ITERATIONS, 0, EUCLIDEAN
    ).centers
    targets = Targets(landmarks)
    bandwidths = [*map(Bandwidth, RANKS), Bandwidth(RANKS[-1], _caps(points, landmarks))]
    flows = _fold_products(points, count, lambda tile: step_chances(targets.squared_distances(tile), bandwidths))
    for (rank, caps), products in zip(bandwidths, flows, strict=True):
        next_leak, projection = _slow_modes(products, k)
        arrays = {"projection": rows.on_device(projection), "rank": rows.on_device(np.array([rank]))}
        feature_map = {"origin": origin, "scales": scales, "landmarks": landmarks} | arrays
        feature_map |= {} if caps is None else {"caps": caps}
        embedded = Rows(
            features("diffusion", feature_map, landmarks / scales + origin), rows.on_device(products.sum(1))
        )
        search = Search(
            k, Starts("k-means++", 1, rng if caps is None else 0), EUCLIDEAN, TRIAL_ITERATIONS, 0.0, refines=True
        )
        parts = PreparedCenters(search.cluster(embedded).centers).nearest(embedded.X)
        yield round((next_leak + LEAST_LEAK) / (_leak(products, to_host(parts), k) + LEAST_LEAK), 6), feature_map


def _caps(points: Rows, landmarks: Array) -> Array:
    """Return the widest gap for each landmark's rows, from how closely the landmarks follow the rows there.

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


def _fold_products(rows: Rows, count: int, chances: Callable[[Array], Iterable[Array]]) -> HostArray:
    """For each set of chances, the weight that flows between each two landmarks through the rows."""

    def tile_products(part: slice) -> Array:
        roots = 1.0 if rows.weights is None else rows.xp.sqrt(rows.weights[part])[:, None]
        return rows.xp.stack([(tile := shares * roots).T @ tile for shares in chances(rows.X[part, :])])

    return to_host(fold_tiles(tile_products, add, rows.X, 64 * count + 32 * rows.n_features, count // 2))


def _slow_modes(products: HostArray, k: int) -> tuple[float, HostArray]:
    """How fast the walk's next mode fades, and the projection onto its k slowest."""
    roots = np.sqrt(products.sum(axis=1))[:, None]  # each row's chances sum to 1, so these are the landmarks' shares
    values, vectors = eigenvectors(products / roots / roots.T, k + 1)
    return 1 - float(np.append(values, 0)[k]), vectors[:, :k] / roots


def _leak(products: HostArray, parts: HostArray, k: int) -> float:
    """The chance that a step leaves its part, as a mean over the parts."""
    kept = np.bincount(parts, np.sum(products, axis=1, where=parts[:, None] == parts), k)
    return 1 - float(np.mean(kept / np.maximum(np.bincount(parts, products.sum(axis=1), k), 1e-300)))
