"""The four GF-FCM variants, as one sequence of steps on rows with no constant feature."""

from dataclasses import dataclass, replace

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.diffusion import fit_diffusion
from gpuclust._algorithms.fuzzy.feature_maps import FeatureMap, features, fit_rbf, safe_kernel_exponent
from gpuclust._algorithms.fuzzy.filter import FilteredSweep, GuidedFilter, choose_passes
from gpuclust._algorithms.fuzzy.fuzziness import exponents_to_try, safe_exponent, warn_if_collapsed
from gpuclust._algorithms.fuzzy.update import mean_square
from gpuclust._algorithms.fuzzy.weights import entropy_weights
from gpuclust._algorithms.fuzzy.windows import mutual_windows
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.in_memory import Rows
from gpuclust._ops.fuzzy import membership_sums
from gpuclust._runtime.arrays import Array, to_host
from gpuclust._runtime.linalg import mean_and_variance

LEAST_VARIANCE = 1e-300  # a feature may vary by so little that its squares vanish
AUTO_EPS = 0.01
AUTO_FILTER_ITERATIONS = 50
WINDOW_REACH = 3.0  # times the clusters' root-mean-square radius; a longer link can only join two of them


@dataclass(frozen=True)
class Settings:
    """None stands for "auto"."""

    weighted: bool
    kernel: str | None
    m: float | None
    passes: int | None
    tol: float
    eps: float | None
    entropy: float
    width: float
    n_neighbors: int
    n_init: int
    max_iter: int
    max_filter_iter: int | None


@dataclass(frozen=True)
class GuidedSolution:
    memberships: Array
    feature_weights: Array
    kernel: str | None
    m: float
    passes: int
    n_iter: int
    arrays: FeatureMap  # the feature map, and the centres in its space


def guided_fit(rows: Rows, k: int, settings: Settings, rng: np.random.Generator) -> GuidedSolution:
    """With passes, the rows must be distinct."""
    if rows.n_rows < max(k, 2):  # each row gets a centre, and there is nothing to learn
        settings = replace(settings, weighted=False, kernel=None, passes=0)
    variances = mean_and_variance(rows.X, rows.weights)[1] + LEAST_VARIANCE
    space = rows  # where the centres lie
    safe_m = safe_exponent(rows.n_features)
    feature_map: FeatureMap = {}
    feature_weights = rows.on_device(np.full(rows.n_features, 1 / rows.n_features))

    def unfiltered(reweigh: loop.Reweigh | None) -> loop.Solution:
        exponents = [settings.m or safe_m] if settings.m or settings.kernel else exponents_to_try(rows, safe_m)
        starts = Starts("k-means++", settings.n_init, rng)
        return loop.best_of_starts(space, k, starts, exponents, settings.max_iter, settings.tol, reweigh)

    if settings.weighted:
        best = unfiltered(entropy_weights(to_host(variances), rows.total_weight, settings.entropy))
        feature_weights = rows.on_device(best.feature_weights)
    if settings.kernel is not None:
        if settings.kernel == "rbf":
            feature_map = fit_rbf(rows, feature_weights, variances, settings.width, rng)
        else:
            feature_map = fit_diffusion(rows, feature_weights, variances, k, rng)
        space = Rows(features(settings.kernel, feature_map, rows.X), rows.weights)
        safe_m = safe_kernel_exponent(settings.kernel, space, rows.n_features, k)
    if settings.kernel is not None or not settings.weighted:
        best = unfiltered(None)

    m, passes, n_iter = best.m, settings.passes, best.n_iter
    memberships = loop.memberships(space.X, best.centers, m, best.feature_weights)
    warn_if_collapsed(memberships, m, safe_m)
    if passes != 0:
        spread = mean_square(membership_sums(rows.X, rows.weights, to_host(rows.origin), memberships, memberships, m))
        windows = mutual_windows(rows.X, settings.n_neighbors, WINDOW_REACH**2 * spread)
        ridges = (settings.eps or AUTO_EPS) * variances + LEAST_VARIANCE
        guided_filter = GuidedFilter(rows.X, windows, feature_weights, ridges)
        passes = passes or choose_passes(guided_filter.apply, memberships, rows.weights)
        sweep = FilteredSweep(space, k, guided_filter.apply, passes)
        max_iter = settings.max_filter_iter or AUTO_FILTER_ITERATIONS
        best = loop.alternate(sweep, best.centers, best.feature_weights, m, max_iter, settings.tol)
        sweep.step(best.centers, m, np.sqrt(best.feature_weights))
        memberships = sweep.memberships
        n_iter += best.n_iter
    loop.warn_if_unfinished(best, "max_filter_iter" if passes else "max_iter")
    arrays = feature_map | {"centers": best.centers, "center_weights": best.feature_weights}
    return GuidedSolution(memberships, feature_weights, settings.kernel, m, passes, n_iter, arrays)


def unfiltered_memberships(X: Array, fitted: FeatureMap, kernel: str | None, m: float) -> Array:
    mapped = X if kernel is None else features(kernel, fitted, X)
    return loop.memberships(mapped, fitted["centers"], m, fitted["center_weights"])
