"""GF-FCM on a grid or a graph. The filter first cleans the rows, from which the centres come, then the memberships."""

from dataclasses import replace

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.feature_maps import FeatureMap, features
from gpuclust._algorithms.fuzzy.filter import FilteredSweep, choose_passes
from gpuclust._algorithms.fuzzy.guided_fit import (
    LEAST_VARIANCE,
    GuidedSolution,
    Settings,
    guided_fit,
    unfiltered_memberships,
)
from gpuclust._algorithms.fuzzy.mean_filter import MeanFilter, denoised, noise_variances
from gpuclust._algorithms.fuzzy.neighborhoods import Layout, WindowMean
from gpuclust._data.in_memory import Rows
from gpuclust._ops.fuzzy import as_memberships
from gpuclust._runtime.arrays import Array, to_host
from gpuclust._runtime.linalg import mean_and_variance

RIDGE_OF_NOISE = 0.03  # about what cleaning leaves of the noise's variance
LEAST_RIDGE = 1e-6  # of a feature's variance; it outweighs the rounding of running totals


def fit_on_layout(rows: Rows, layout: Layout, k: int, settings: Settings, rng: np.random.Generator) -> GuidedSolution:
    mean = WindowMean(layout)
    variances = mean_and_variance(rows.X, rows.weights)[1]
    noise = [0.0] * rows.n_features if settings.passes == 0 else noise_variances(mean, rows.X, rows.origin)
    clean = denoised(mean, rows.X, rows.origin, noise)
    plain = settings if float(rows.xp.max(variances)) > 0 else replace(settings, weighted=False, kernel=None)
    found = guided_fit(Rows(rows.present(clean), rows.present(rows.weights)), k, replace(plain, passes=0), rng)

    noise_array = rows.on_device(np.array(noise))
    ridges = settings.eps * variances if settings.eps else RIDGE_OF_NOISE * noise_array + LEAST_RIDGE * variances
    fitted = found.arrays | layout | {"noise": noise_array, "ridges": ridges + LEAST_VARIANCE}
    fitted |= {"guide_origin": rows.origin, "guide_weights": found.feature_weights}
    found = replace(found, memberships=None, arrays=fitted)
    if settings.passes == 0:
        return replace(found, memberships=unfiltered_memberships(clean, fitted, found.kernel, found.m))
    smoother = _filter_guided_by(clean, mean, fitted)
    memberships = unfiltered_memberships(clean, fitted, found.kernel, found.m)
    found = replace(found, passes=settings.passes or choose_passes(smoother.apply, memberships, rows.weights))
    if settings.max_filter_iter is not None:
        found = _iterated_with_filter(
            found, Rows(clean, rows.weights), smoother, settings.max_filter_iter, settings.tol
        )
        memberships = unfiltered_memberships(clean, found.arrays, found.kernel, found.m)
    return replace(found, memberships=_filtered(memberships, smoother, found.passes))


def _iterated_with_filter(
    found: GuidedSolution, rows: Rows, smoother: MeanFilter, max_iter: int, tol: float
) -> GuidedSolution:
    """Move the centres further, with the memberships filtered in each iteration."""
    space = rows if found.kernel is None else Rows(features(found.kernel, found.arrays, rows.X), rows.weights)
    centers = found.arrays["centers"]
    sweep = FilteredSweep(space, len(centers), smoother.apply, found.passes)
    best = loop.alternate(sweep, centers, found.arrays["center_weights"], found.m, max_iter, tol)
    loop.warn_if_unfinished(best, "max_filter_iter")
    return replace(found, n_iter=found.n_iter + best.n_iter, arrays=found.arrays | {"centers": best.centers})


def memberships_on_layout(
    X: Array, layout: Layout, fitted: FeatureMap, kernel: str | None, m: float, passes: int
) -> Array:
    """Return the memberships of rows that lie in a layout, with the noise and the centres of the fit."""
    if passes == 0 or not layout:
        return unfiltered_memberships(X, fitted, kernel, m)
    mean = WindowMean(layout)
    clean = denoised(mean, X, fitted["guide_origin"], to_host(fitted["noise"]).tolist())
    return _filtered(unfiltered_memberships(clean, fitted, kernel, m), _filter_guided_by(clean, mean, fitted), passes)


def _filter_guided_by(clean: Array, mean: WindowMean, fitted: FeatureMap) -> MeanFilter:
    return MeanFilter(mean, clean, fitted["guide_origin"], fitted["guide_weights"], fitted["ridges"])


def _filtered(memberships: Array, smoother: MeanFilter, passes: int) -> Array:
    for _ in range(passes):
        memberships = smoother.apply(memberships)
    return as_memberships(memberships)
