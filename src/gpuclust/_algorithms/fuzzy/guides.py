"""The two guides of GF-FCM's filter: rows among their nearest neighbours, and rows on a grid or a graph."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.averaging import averaged
from gpuclust._algorithms.fuzzy.denoising import denoised, fit_noise_model
from gpuclust._algorithms.fuzzy.feature_maps import features
from gpuclust._algorithms.fuzzy.filter import FilteredSweep, GuidedFilter
from gpuclust._algorithms.fuzzy.noise import noise_variances
from gpuclust._algorithms.fuzzy.prediction import memberships_near, unfiltered_memberships
from gpuclust._algorithms.fuzzy.unfiltered import LEAST_VARIANCE, Fit, Settings, are_too_few, fit_unfiltered
from gpuclust._algorithms.fuzzy.windows import Layout, layout_windows, mutual_windows
from gpuclust._algorithms.kmeans.assignment import errors_about
from gpuclust._algorithms.kmeans.fit import kmeans_centers
from gpuclust._data.in_memory import Rows
from gpuclust._data.sparse import hold
from gpuclust._index.centers import PreparedCenters
from gpuclust._index.protocol import NeighborIndex
from gpuclust._index.repeats import all_repeats
from gpuclust._model.metrics import EUCLIDEAN
from gpuclust._ops.fuzzy import membership_sums
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import sample_of
from gpuclust._runtime.arrays import Array, contiguous, to_host
from gpuclust._runtime.linalg import mean_and_variance

AUTO_EPS = 0.01  # the ridge among neighbours, as a share of a feature's variance; more smooths across edges
AUTO_FILTER_ITERATIONS = 150  # among neighbours; no objective must fall with the filter on, so more may not converge
WINDOW_REACH = 3.0  # times the clusters' root-mean-square radius; a longer link can only join two of them
# An average cluster has this many rows for each neighbour that is averaged, or links would span clusters.
ROWS_PER_LINK = 4
LEAST_SPACING = 0.03  # of the clusters' radius; rows whose neighbours are nearer would hardly move, so are not averaged
RIDGE_OF_NOISE = 0.03  # the ridge on a layout: about the share of the noise's variance that cleaning leaves
LEAST_RIDGE = 1e-6  # of a feature's variance, on a layout; it outweighs the rounding of running totals


class Guide(Protocol):
    """The rows that guide the filter, and the parts of a fit that depend on where their windows come from."""

    settings: Settings  # the user's, adjusted to these rows; after `cluster`, a `max_filter_iter` of None means none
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


def neighbor_index(X: Array) -> NeighborIndex:
    """Return the index for Euclidean searches among dense or sparse rows."""
    return EUCLIDEAN.index(Points(X))


class NeighborGuide:
    """The distinct rows, with mutual nearest neighbours as their windows.

    Copies of a row would fill its window, so they count as one row of their summed weight. If the centres come
    from averaged rows, by default no filtered iterations follow, because those would hardly move them.
    """

    _space: Rows  # kept by `cluster`, so that a kernel's features are made only once

    def __init__(self, rows: Rows, k: int, settings: Settings) -> None:
        present = rows.present(rows.X)
        self.rows = rows
        self.repeats = all_repeats(neighbor_index(present))
        totals = self.repeats.totals(rows.present(rows.weights))
        self.distinct = hold(contiguous(rows.xp.take(present, self.repeats.firsts, axis=0)), totals)
        self.weights = self.distinct.weights
        self._index = neighbor_index(self.distinct.X)
        self.settings = replace(settings, passes=0) if are_too_few(self.distinct, k) else settings

    def cluster(self, k: int, rng: np.random.Generator) -> Fit:
        is_averaged = self.settings.averaging and self.settings.passes != 0
        rows = self._averaged(k, rng) if is_averaged else self.distinct
        fit, self._space = fit_unfiltered(rows, k, self.settings, rng)
        if rows is not self.distinct:
            fit = replace(fit, variances=mean_and_variance(self.distinct.X, self.weights)[1] + LEAST_VARIANCE)
        elif self.settings.max_filter_iter is None:
            self.settings = replace(self.settings, max_filter_iter=AUTO_FILTER_ITERATIONS)
        if self.settings.passes == 0 or self.settings.max_filter_iter is None:  # or else the iterations go on
            loop.warn_if_unfinished(fit.solution, "max_iter")
        return fit

    def _averaged(self, k: int, rng: np.random.Generator) -> Rows:
        """Return the rows averaged with their neighbours, or as they are if that would do harm or change nothing."""
        rows = self.distinct
        size = 1 + min(self.settings.n_neighbors, rows.n_rows // (ROWS_PER_LINK * k))
        if size == 1:
            return rows
        squared, nearest = (found[:, :size] for found in self._nearest)
        centers = PreparedCenters(kmeans_centers(rows, k, rng, is_thorough=False))
        mean_square = errors_about(rows, centers).overall() / rows.total_weight
        if np.mean(to_host(sample_of(squared))[:, -1]) < LEAST_SPACING**2 * mean_square:
            return rows
        is_near = squared <= WINDOW_REACH**2 * mean_square
        return Rows(averaged(rows, nearest, is_near, self.settings.averaging), rows.weights)

    @cached_property
    def _nearest(self) -> tuple[Array, Array]:
        """The squared distances and the numbers of each distinct row's nearest rows, starting with itself."""
        return self._index.k_nearest(min(self.settings.n_neighbors + 1, self.distinct.n_rows))

    def build_filter(self, fit: Fit) -> GuidedFilter:
        rows = self.distinct
        sums = membership_sums(rows.X, rows.weights, to_host(rows.origin), fit.memberships, fit.memberships, fit.m)
        squared, nearest = self._nearest
        windows = mutual_windows(nearest, squared <= WINDOW_REACH**2 * loop.mean_square(sums))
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
            memberships = memberships_near(rows.X, fit.arrays, fit.kernel, fit.m, self._index, known)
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
        noise = np.zeros(rows.n_features)
        if settings.passes != 0:
            noise = noise_variances(self.windows, rows.X, rows.origin)
        self.noise_model = fit_noise_model(self.windows, rows.X, rows.origin, noise)
        self.clean, flatness = denoised(self.windows, rows.X, rows.origin, self.noise_model)
        # At an edge, filtering would only shift the border. But a ridge of the user's own asks for the whole filter.
        self.strengths = None if settings.eps else flatness

        _, variances = mean_and_variance(rows.X, rows.weights)
        auto_ridges = RIDGE_OF_NOISE * rows.on_device(noise) + LEAST_RIDGE * variances
        ridges = settings.eps * variances if settings.eps else auto_ridges
        self.ridges = ridges + LEAST_VARIANCE
        rows_differ = float(rows.xp.max(variances)) > 0
        self.settings = settings if rows_differ else replace(settings, weighted=False, kernel=None)

    def cluster(self, k: int, rng: np.random.Generator) -> Fit:
        present = self.rows.present
        fit = fit_unfiltered(Rows(present(self.clean), present(self.weights)), k, self.settings, rng)[0]
        loop.warn_if_unfinished(fit.solution, "max_iter")
        return replace(fit, memberships=unfiltered_memberships(self.clean, fit.arrays, fit.kernel, fit.m))

    def build_filter(self, fit: Fit) -> GuidedFilter:
        return GuidedFilter(
            self.windows, self.clean, self.rows.origin, fit.feature_weights, self.ridges, self.strengths
        )

    def space(self, fit: Fit) -> Rows:
        return Rows(self.clean if fit.kernel is None else features(fit.kernel, fit.arrays, self.clean), self.weights)

    def unfiltered_memberships(self, fit: Fit, sweep: FilteredSweep) -> Array:
        # The sweep rounds differently from a prediction, which must give these rows the same bits.
        return unfiltered_memberships(self.clean, fit.arrays, fit.kernel, fit.m)

    def finish(self, fit: Fit) -> Fit:
        guide_arrays = {
            "to_axes": self.noise_model.to_axes,
            "from_axes": self.noise_model.from_axes,
            "noise": self.noise_model.variances,
            "follows_flatness": np.array([self.strengths is not None]),
            "ridges": self.ridges,
            "guide_origin": self.rows.origin,
            "guide_weights": fit.feature_weights,
        }
        return replace(fit, kept=fit.kept | self.layout | guide_arrays)
