"""The four GF-FCM variants, as one sequence of steps on distinct rows with no constant feature."""

from dataclasses import dataclass

import numpy as np

from gpuclust._data.in_memory import Rows
from gpuclust._fuzzy import loop
from gpuclust._fuzzy.feature_maps import FeatureMap, features, fit_feature_map, safe_kernel_exponent
from gpuclust._fuzzy.filter import FilteredSweep, GuidedFilter
from gpuclust._fuzzy.weights import entropy_weights
from gpuclust._fuzzy.windows import mutual_windows
from gpuclust._kmeans.starts import Starts
from gpuclust._runtime.arrays import Array, to_host
from gpuclust._runtime.linalg import mean_and_variance

LEAST_VARIANCE = 1e-300  # a feature may vary by so little that its squares vanish


@dataclass(frozen=True)
class Settings:
    """None stands for "auto"."""

    weighted: bool
    kernel: str | None
    m: float | None
    passes: int | None
    tol: float
    eps: float
    entropy: float
    width: float
    n_neighbors: int
    n_init: int
    max_iter: int
    max_filter_iter: int


@dataclass(frozen=True)
class GuidedSolution:
    memberships: Array
    feature_weights: Array
    m: float
    passes: int
    n_iter: int
    arrays: FeatureMap  # the feature map, and the centres in its space


def guided_fit(rows: Rows, k: int, settings: Settings, rng: np.random.Generator) -> GuidedSolution:
    variances = mean_and_variance(rows.X, rows.weights)[1] + LEAST_VARIANCE
    space = rows  # where the centres lie
    safe_m = loop.safe_exponent(rows.n_features)
    feature_map: FeatureMap = {}
    feature_weights = rows.on_device(np.full(rows.n_features, 1 / rows.n_features))

    def unfiltered(reweigh: loop.Reweigh | None) -> loop.Solution:
        starts = Starts("k-means++", settings.n_init, rng)
        equal = np.full(space.n_features, 1 / space.n_features)
        return loop.best_of_starts(
            space, k, starts, equal, settings.m or safe_m, settings.max_iter, settings.tol, reweigh
        )

    if settings.weighted or settings.kernel is None:
        best = unfiltered(
            entropy_weights(to_host(variances), rows.total_weight, settings.entropy) if settings.weighted else None
        )
        feature_weights = rows.on_device(best.feature_weights)
    if settings.kernel is not None:
        feature_map = fit_feature_map(settings.kernel, rows, feature_weights, variances, settings.width, k, rng)
        space = Rows(features(settings.kernel, feature_map, rows.X), rows.weights)
        safe_m = safe_kernel_exponent(settings.kernel, space, rows.n_features, k)
        best = unfiltered(None)

    m = settings.m or safe_m
    passes = settings.passes
    n_iter = best.n_iter
    memberships = loop.memberships(space.X, best.centers, m, best.feature_weights)
    loop.warn_if_collapsed(memberships, m, safe_m)
    if passes != 0:
        windows = mutual_windows(rows.X, settings.n_neighbors)
        guided_filter = GuidedFilter(rows.X, windows, feature_weights, settings.eps * variances + LEAST_VARIANCE)
        passes = passes or guided_filter.choose_passes(memberships, rows.weights)
        sweep = FilteredSweep(space, k, guided_filter, passes)
        best = loop.alternate(sweep, best.centers, best.feature_weights, m, settings.max_filter_iter, settings.tol)
        sweep.step(best.centers, m, np.sqrt(best.feature_weights))
        memberships = sweep.memberships
        n_iter += best.n_iter
    loop.warn_if_unfinished(best, "max_filter_iter" if passes else "max_iter")
    arrays = feature_map | {"centers": best.centers, "center_weights": best.feature_weights}
    return GuidedSolution(memberships, feature_weights, m, passes, n_iter, arrays)
