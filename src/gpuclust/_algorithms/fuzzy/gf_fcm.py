"""The fit of GF-FCM: fuzzy c-means whose memberships go through a guided filter.

`fit_gf_fcm` has the method's steps. What depends on where the windows come from is in the two kinds of `Guide`.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.diffusion import fit_diffusion
from gpuclust._algorithms.fuzzy.feature_maps import FeatureMap, features, fit_rbf, safe_kernel_exponent
from gpuclust._algorithms.fuzzy.filter import FilteredSweep, GuidedFilter, choose_passes
from gpuclust._algorithms.fuzzy.fuzziness import exponents_to_try, safe_exponent, warn_if_collapsed
from gpuclust._algorithms.fuzzy.noise import denoised, noise_variances
from gpuclust._algorithms.fuzzy.prediction import memberships_near, unfiltered_memberships
from gpuclust._algorithms.fuzzy.windows import Layout, layout_windows, mutual_windows
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.in_memory import Rows
from gpuclust._index.repeats import all_repeats
from gpuclust._index.tree import TreeIndex
from gpuclust._ops.fuzzy import membership_sums
from gpuclust._runtime.arrays import Array, contiguous, to_host
from gpuclust._runtime.linalg import mean_and_variance

LEAST_VARIANCE = 1e-300  # a feature may vary by so little that its squares vanish
AUTO_EPS = 0.01  # the ridge among neighbours, as a share of a feature's variance; more smooths across edges
AUTO_FILTER_ITERATIONS = 50  # among neighbours; no objective must fall with the filter on, so more may not converge
WINDOW_REACH = 3.0  # times the clusters' root-mean-square radius; a longer link can only join two of them
RIDGE_OF_NOISE = 0.03  # the ridge on a layout: about the share of the noise's variance that cleaning leaves
LEAST_RIDGE = 1e-6  # of a feature's variance, on a layout; it outweighs the rounding of running totals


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
    n_init: int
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


def fit_gf_fcm(rows: Rows, layout: Layout, k: int, settings: Settings, rng: np.random.Generator) -> Fit:
    """Find k fuzzy clusters, with windows from the layout, or from mutual nearest neighbours if it is empty."""
    # 1. Prepare the rows that guide the filter: denoise them on a layout, and otherwise merge their copies.
    guide: Guide = LayoutGuide(rows, layout, settings) if layout else NeighborGuide(rows, k, settings)
    settings = guide.settings

    # 2. Run fuzzy c-means without the filter.
    fit = guide.cluster(k, rng)
    if settings.passes == 0:
        return guide.finish(fit)

    # 3. Build the filter, and choose how many passes it makes.
    guided_filter = guide.build_filter(fit)
    passes = settings.passes or choose_passes(guided_filter, fit.memberships, guide.weights)

    # 4. Move the centres further, filtering the memberships in each iteration.
    if settings.max_filter_iter is not None:
        sweep = FilteredSweep(guide.space(fit), k, guided_filter, passes)
        fit = _iterate(fit, sweep, settings.max_filter_iter, settings.tol)
        fit = replace(fit, memberships=guide.unfiltered_memberships(fit, sweep))

    # 5. Filter the memberships that the final centres give.
    fit = replace(fit, memberships=guided_filter.filter_memberships(fit.memberships, passes), passes=passes)
    return guide.finish(fit)


def _fit_unfiltered(rows: Rows, k: int, settings: Settings, rng: np.random.Generator) -> tuple[Fit, Rows]:
    """Learn the feature weights and the kernel's map, if they are asked for, and run fuzzy c-means.

    Return the fit, and the rows in the space where its centres lie.
    """
    if _are_too_few(rows, k):
        settings = replace(settings, weighted=False, kernel=None)
    variances = mean_and_variance(rows.X, rows.weights)[1] + LEAST_VARIANCE
    feature_weights = rows.on_device(np.full(rows.n_features, 1 / rows.n_features))
    feature_map: FeatureMap = {}
    space = rows
    safe_m = safe_exponent(rows.n_features)

    if settings.weighted:
        reweigh = loop.entropy_weights(to_host(variances), rows.total_weight, settings.entropy)
        best = _fuzzy_c_means(rows, k, safe_m, settings, rng, reweigh)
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


def _are_too_few(rows: Rows, k: int) -> bool:
    """Return whether there is just one row, or fewer than clusters. Each then gets a centre, and nothing is learned."""
    return rows.n_rows < max(k, 2)


def _fuzzy_c_means(
    rows: Rows, k: int, safe_m: float, settings: Settings, rng: np.random.Generator, reweigh: loop.Reweigh | None = None
) -> loop.Solution:
    """Return the best solution from `n_init` starts. With a kernel, m="auto" is `safe_m`; without, it may be larger."""
    if settings.m is not None:
        exponents = [settings.m]
    elif settings.kernel is not None:
        exponents = [safe_m]
    else:
        exponents = exponents_to_try(rows, safe_m)
    starts = Starts("k-means++", settings.n_init, rng)
    return loop.best_of_starts(rows, k, starts, exponents, settings.max_iter, settings.tol, reweigh)


def _iterate(fit: Fit, sweep: FilteredSweep, max_iter: int, tol: float) -> Fit:
    """Return the fit with its centres moved by up to `max_iter` filtered iterations. Its memberships are unchanged."""
    start = fit.solution
    solution = loop.alternate(sweep, start.centers, start.feature_weights, start.m, max_iter, tol)
    loop.warn_if_unfinished(solution, "max_filter_iter")
    return replace(fit, solution=solution, n_iter=fit.n_iter + solution.n_iter)


class Guide(Protocol):
    """The rows that guide the filter, and the parts of a fit that depend on where their windows come from."""

    settings: Settings  # the user's, adjusted to these rows; a `max_filter_iter` of None now means no such iterations
    weights: Array | None  # of the guide's rows

    def cluster(self, k: int, rng: np.random.Generator) -> Fit:
        """Run fuzzy c-means without the filter, and return a fit with memberships for each of the guide's rows."""

    def build_filter(self, fit: Fit) -> GuidedFilter:
        """Return the filter that these rows guide."""

    def space(self, fit: Fit) -> Rows:
        """Return the guide's rows in the space where the centres lie."""

    def unfiltered_memberships(self, fit: Fit, sweep: FilteredSweep) -> Array:
        """Return the memberships that the fit's centres give to the guide's rows, once `sweep` has moved them."""

    def finish(self, fit: Fit) -> Fit:
        """Return the fit with memberships for each of the user's rows, and with the arrays that predictions need."""


class NeighborGuide:
    """The distinct rows, with mutual nearest neighbours as their windows.

    Copies of a row would fill its window, so they count as one row of their summed weight.
    """

    _space: Rows  # kept by `cluster`, so that a kernel's features are made only once

    def __init__(self, rows: Rows, k: int, settings: Settings) -> None:
        present = rows.present(rows.X)
        self.rows = rows
        self.repeats = all_repeats(TreeIndex(present))
        totals = self.repeats.totals(rows.present(rows.weights))
        self.distinct = Rows(contiguous(rows.xp.take(present, self.repeats.firsts, axis=0)), totals)
        self.weights = self.distinct.weights
        self.settings = replace(
            settings,
            passes=0 if _are_too_few(self.distinct, k) else settings.passes,
            max_filter_iter=settings.max_filter_iter or AUTO_FILTER_ITERATIONS,
        )

    def cluster(self, k: int, rng: np.random.Generator) -> Fit:
        fit, self._space = _fit_unfiltered(self.distinct, k, self.settings, rng)
        if self.settings.passes == 0:  # or else the iterations go on, with the filter
            loop.warn_if_unfinished(fit.solution, "max_iter")
        return fit

    def build_filter(self, fit: Fit) -> GuidedFilter:
        rows = self.distinct
        sums = membership_sums(rows.X, rows.weights, to_host(rows.origin), fit.memberships, fit.memberships, fit.m)
        windows = mutual_windows(rows.X, self.settings.n_neighbors, WINDOW_REACH**2 * loop.mean_square(sums))
        ridges = (self.settings.eps or AUTO_EPS) * fit.variances + LEAST_VARIANCE
        return GuidedFilter(windows, rows.X, rows.origin, fit.feature_weights, ridges)

    def space(self, fit: Fit) -> Rows:
        return self._space

    def unfiltered_memberships(self, fit: Fit, sweep: FilteredSweep) -> Array:
        scales = np.sqrt(fit.solution.feature_weights)
        return sweep.unfiltered.shares(fit.solution.centers, fit.m, scales)

    def finish(self, fit: Fit) -> Fit:
        rows = self.rows
        xp = rows.xp
        firsts, places = self.repeats
        known = partial(xp.take, fit.memberships, axis=0)
        if rows.n_present == rows.n_rows:
            memberships = known(places)
        else:  # rows of weight 0 are labelled as new ones
            memberships = memberships_near(rows.X, fit.arrays, fit.kernel, fit.m, TreeIndex(self.distinct.X), known)
            firsts = xp.take(xp.nonzero(rows.weights)[0], firsts)
        return replace(fit, memberships=memberships, kept=fit.kept | {"rows": self.distinct.X, "firsts": firsts})


class LayoutGuide:
    """The denoised rows, with the windows of a grid or a graph.

    The centres come from these cleaned rows, so by default no filtered iterations follow.
    """

    def __init__(self, rows: Rows, layout: Layout, settings: Settings) -> None:
        self.rows = rows
        self.weights = rows.weights
        self.layout = layout
        self.windows = layout_windows(layout)
        noise = [0.0] * rows.n_features if settings.passes == 0 else noise_variances(self.windows, rows.X, rows.origin)
        self.clean = denoised(self.windows, rows.X, rows.origin, noise)
        self.noise = rows.on_device(np.array(noise))

        _, variances = mean_and_variance(rows.X, rows.weights)
        ridges = settings.eps * variances if settings.eps else RIDGE_OF_NOISE * self.noise + LEAST_RIDGE * variances
        self.ridges = ridges + LEAST_VARIANCE
        rows_differ = float(rows.xp.max(variances)) > 0
        self.settings = settings if rows_differ else replace(settings, weighted=False, kernel=None)

    def cluster(self, k: int, rng: np.random.Generator) -> Fit:
        present = self.rows.present
        fit = _fit_unfiltered(Rows(present(self.clean), present(self.weights)), k, self.settings, rng)[0]
        loop.warn_if_unfinished(fit.solution, "max_iter")
        return replace(fit, memberships=unfiltered_memberships(self.clean, fit.arrays, fit.kernel, fit.m))

    def build_filter(self, fit: Fit) -> GuidedFilter:
        return GuidedFilter(self.windows, self.clean, self.rows.origin, fit.feature_weights, self.ridges)

    def space(self, fit: Fit) -> Rows:
        return Rows(self.clean if fit.kernel is None else features(fit.kernel, fit.arrays, self.clean), self.weights)

    def unfiltered_memberships(self, fit: Fit, sweep: FilteredSweep) -> Array:
        # The sweep rounds differently from a prediction, which must give these rows the same bits.
        return unfiltered_memberships(self.clean, fit.arrays, fit.kernel, fit.m)

    def finish(self, fit: Fit) -> Fit:
        guide_arrays = {
            "noise": self.noise,
            "ridges": self.ridges,
            "guide_origin": self.rows.origin,
            "guide_weights": fit.feature_weights,
        }
        return replace(fit, kept=fit.kept | self.layout | guide_arrays)
