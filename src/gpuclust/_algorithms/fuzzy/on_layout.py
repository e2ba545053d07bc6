"""GF-FCM on a grid or a graph. The filter first cleans the rows, from which the centres come, then the memberships."""

from dataclasses import replace

import numpy as np

from gpuclust._algorithms.fuzzy.feature_maps import FeatureMap
from gpuclust._algorithms.fuzzy.filter import choose_passes
from gpuclust._algorithms.fuzzy.guided_fit import (
    LEAST_VARIANCE,
    GuidedSolution,
    Settings,
    guided_fit,
    unfiltered_memberships,
)
from gpuclust._algorithms.fuzzy.mean_filter import MeanFilter, denoised, noise_variances
from gpuclust._algorithms.fuzzy.neighborhoods import Layout, WindowMean, n_places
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
    memberships, passes = _filtered(mean, clean, fitted, found.kernel, found.m, settings.passes, rows.weights)
    return replace(found, memberships=memberships, passes=passes)


def memberships_on_layout(X: Array, fitted: FeatureMap, kernel: str | None, m: float, passes: int) -> Array:
    """Rows as many as the places are taken to lie in them. Any others have no windows."""
    if X.shape[0] != n_places(fitted):
        return unfiltered_memberships(X, fitted, kernel, m)
    mean = WindowMean(fitted)
    clean = denoised(mean, X, fitted["guide_origin"], to_host(fitted["noise"]).tolist())
    return _filtered(mean, clean, fitted, kernel, m, passes)[0]


def _filtered(
    mean: WindowMean,
    clean: Array,
    fitted: FeatureMap,
    kernel: str | None,
    m: float,
    passes: int | None,
    weights: Array | None = None,
) -> tuple[Array, int]:
    memberships = unfiltered_memberships(clean, fitted, kernel, m)
    if passes == 0:
        return memberships, 0
    smoother = MeanFilter(mean, clean, fitted["guide_origin"], fitted["guide_weights"], fitted["ridges"])
    passes = passes or choose_passes(smoother.apply, memberships, weights)
    for _ in range(passes):
        memberships = smoother.apply(memberships)
    return as_memberships(memberships), passes
