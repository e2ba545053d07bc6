"""GF-FCM's settings, and the part of its fit that comes before the filter: feature weights, a kernel, and centres."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.diffusion import fit_diffusion
from gpuclust._algorithms.fuzzy.feature_maps import FeatureMap, features, fit_rbf, safe_kernel_exponent
from gpuclust._algorithms.fuzzy.fuzziness import exponents_to_try, safe_exponent, warn_if_collapsed
from gpuclust._algorithms.fuzzy.search import Search
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.in_memory import Rows
from gpuclust._runtime.arrays import Array, to_host
from gpuclust._runtime.linalg import mean_and_variance

LEAST_VARIANCE = 1e-300  # a feature may vary by so little that its squares vanish


@dataclass(frozen=True)
class Settings:
    """The checked parameters of `GuidedFuzzyCMeans`. For a number, None stands for "auto"."""

    weighted: bool
    kernel: str | None
    m: float | None
    passes: int | None
    tol: float
    eps: float | None
    entropy: float
    width: float
    n_neighbors: int
    averaging: int
    n_init: int | None
    max_iter: int
    max_filter_iter: int | None


@dataclass(frozen=True)
class Fit:
    """A GF-FCM model and its memberships, after any step of the fit."""

    solution: loop.Solution  # the centres, in the kernel's space if there is one
    memberships: Array
    variances: Array  # of each feature of the rows that were clustered
    feature_weights: Array  # of those features; equal unless they were learned
    kernel: str | None
    kept: FeatureMap  # what predictions need besides the centres: the kernel's map, and in the end the guide's arrays
    n_iter: int  # without the filter and with it
    passes: int = 0

    @property
    def m(self) -> float:
        return self.solution.m

    @property
    def arrays(self) -> FeatureMap:
        """All the arrays that predictions need, by the names under which they are pickled."""
        return self.kept | {"centers": self.solution.centers, "center_weights": self.solution.feature_weights}


def fit_unfiltered(rows: Rows, k: int, settings: Settings, rng: np.random.Generator) -> tuple[Fit, Rows]:
    """Learn the feature weights and the kernel's map, if they are asked for, and run fuzzy c-means.

    Return the fit, and the rows in the space where its centres lie.
    """
    if are_too_few(rows, k):
        settings = replace(settings, weighted=False, kernel=None)
    variances = mean_and_variance(rows.X, rows.weights)[1] + LEAST_VARIANCE
    feature_weights = rows.on_device(np.full(rows.n_features, 1 / rows.n_features))
    feature_map: FeatureMap = {}
    space = rows
    safe_m = safe_exponent(rows.n_features)

    if settings.weighted:
        update = partial(loop.entropy_weights, to_host(variances), entropy=settings.entropy)
        best = _fuzzy_c_means(rows, k, safe_m, settings, rng, lambda level: update(level.total_weight))
        feature_weights = rows.on_device(best.feature_weights)
    if settings.kernel is not None:
        if settings.kernel == "rbf":
            feature_map = fit_rbf(rows, feature_weights, variances, settings.width, rng)
        else:
            feature_map = fit_diffusion(rows, feature_weights, variances, k, rng)
        space = Rows(features(settings.kernel, feature_map, rows.X), rows.weights)
        safe_m = safe_kernel_exponent(settings.kernel, space, rows.n_features, k)
    if settings.kernel is not None or not settings.weighted:  # or else learning the weights has found the centres
        best = _fuzzy_c_means(space, k, safe_m, settings, rng)

    memberships = loop.memberships(space.X, best.centers, best.m, best.feature_weights)
    warn_if_collapsed(memberships, best.m, safe_m)
    return Fit(best, memberships, variances, feature_weights, settings.kernel, feature_map, best.n_iter), space


def are_too_few(rows: Rows, k: int) -> bool:
    """Return whether there is just one row, or fewer than clusters. Each then gets a centre, and nothing is learned."""
    return rows.n_rows < max(k, 2)


def _fuzzy_c_means(
    rows: Rows,
    k: int,
    safe_m: float,
    settings: Settings,
    rng: np.random.Generator,
    reweigh_on: Callable[[Rows], loop.Reweigh] | None = None,
) -> loop.Solution:
    """Return the best solution from `n_init` starts. With a kernel, m="auto" is `safe_m`; without, it may be larger."""
    if settings.m is not None:
        exponents = [settings.m]
    elif settings.kernel is not None:
        exponents = [safe_m]
    else:
        exponents = exponents_to_try(rows, safe_m)
    starts = Starts("k-means++", settings.n_init or "auto", rng)
    search = Search(k, starts, settings.max_iter, settings.tol, reweigh_on=reweigh_on)
    return search.solve(rows, exponents)
