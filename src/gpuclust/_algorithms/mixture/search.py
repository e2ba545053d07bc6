"""Where expectation-maximisation starts: from the user's parameters, from a random draw, or from a search.

k-means is the usual start, but it sees only round clusters in the units that it is given. So the search runs it on
several *views* of a sample, with the features mapped in different ways, and keeps the mixture that ends up most
likely.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.fit import kmeans_centers
from gpuclust._algorithms.kmeans.levels import growing_samples
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._algorithms.mixture import views
from gpuclust._algorithms.mixture.em import CollapsedComponentError, Model, expectation
from gpuclust._algorithms.mixture.gaussians import COVARIANCE_TYPES, Mixture, diagonals, precision_factors
from gpuclust._algorithms.mixture.ridge import feature_steps
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._ops.mixture import Components, MixtureSums, mixture_sums
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust._runtime.blas import one_blas_thread

# The mean log-likelihood by which a later start must win, or rounding would choose between equal ones.
LEAST_GAIN = 1e-6
INIT_PARAMS = "kmeans", "k-means++", "random", "random_from_data"
ROWS_PER_FEATURE = 8  # for each full covariance, in the smallest sample; with fewer, overfitting would rank the starts
SEARCH_ITERATIONS = 100  # the most for each view and each sample
SEARCH_TOL = 1e-3  # of the mean log-likelihood; a looser one can stop on a plateau, and rank the starts too early


class _Trial(NamedTuple):
    """One way to run k-means for a start."""

    view: Callable[[Rows, Mixture], HostArray] | None  # None leaves the features as they are
    is_thorough: bool = False  # a thorough k-means finds every round group, and a brief one varies more between runs


# More trials find a better mixture more often, and each adds to the time of the search.
TRIALS = [
    _Trial(view=None, is_thorough=True),
    _Trial(views.standardized, is_thorough=True),
    _Trial(views.least_gaussian),
    _Trial(view=None),
    _Trial(view=None),
]


class Given(NamedTuple):
    """The starting parameters that the user has set, in the shapes of a `Mixture`. The others are None."""

    weights: HostArray | None
    means: HostArray | None
    covariances: HostArray | None

    @property
    def is_empty(self) -> bool:
        return all(field is None for field in self)


def starting_mixture(rows: Dataset, model: Model, init_params: str, given: Given, rng: np.random.Generator) -> Mixture:
    """Return one start for a fit to these rows."""
    if given.weights is not None and given.means is not None and given.covariances is not None:
        return Mixture.of(given.weights, given.means, given.covariances)
    least_rows = ROWS_PER_FEATURE * rows.n_features * (model.k if model.covariance_type.name == "full" else 1)
    levels = growing_samples(rows, model.k, lambda: rng, least_rows)
    block = next(levels).present_rows()  # few enough to hold, also of streamed and Dask data
    sample = Rows(block.X, block.weights)

    if init_params == "kmeans" and given.is_empty:
        mixture = _best_of_trials(sample, model, rng)
        for level in levels:
            if level is not rows:
                mixture = model.run(level, mixture, SEARCH_ITERATIONS, SEARCH_TOL, is_accelerated=True).state
        return mixture

    drawn = _drawn(sample, model, init_params, given.means, rng)
    return Mixture.of(*(drawn[at] if field is None else field for at, field in enumerate(given)))


def _drawn(sample: Rows, model: Model, init_params: str, means: HostArray | None, rng: np.random.Generator) -> Mixture:
    """Return the start that `init_params` names, with no search. If means are given, rows join the nearest of them."""
    if means is not None:
        return _from_cells(sample, model, means)
    if init_params == "random":
        return _from_random_shares(sample, model, rng)
    if init_params == "kmeans":
        return _from_cells(sample, model, to_host(kmeans_centers(sample, model.k, rng)))
    starts = Starts("random" if init_params == "random_from_data" else init_params, 1, rng)
    seeds = to_host(starts.draw(sample, model.k))
    return _from_cells(sample, model, seeds)._replace(means=seeds)


def _from_random_shares(sample: Rows, model: Model, rng: np.random.Generator) -> Mixture:
    """Return the mixture in which each component has a uniformly random share of every row."""
    origin = to_host(sample.origin)[None, :]
    one_component = _equal_components(model, origin)

    def sums_of_one() -> MixtureSums:
        shares = sample.on_device(rng.random(sample.n_rows))
        return mixture_sums(sample.X, shares if sample.weights is None else shares * sample.weights, one_component)

    masses, sums, products, _ = zip(*(sums_of_one() for _ in range(model.k)), strict=True)
    joined = MixtureSums(np.concatenate(masses), np.concatenate(sums), np.concatenate(products), 0.0)
    return model.maximisation(joined, origin)


def _from_cells(sample: Rows, model: Model, centers: HostArray, factor: HostArray | None = None) -> Mixture:
    """Return the mixture with a component for the rows nearest each centre, as they are or under a view's factor."""
    sums = expectation(sample, _equal_components(model, centers, factor), is_hard=True)
    return model.maximisation(sums, centers)


def _equal_components(model: Model, centers: HostArray, factor: HostArray | None = None) -> Components:
    """Return components at these centres that all have one weight and one factor. By default they are round."""
    k, d = centers.shape
    if factor is None:
        factor = np.ones(d) if model.covariance_type.is_diagonal else np.eye(d)
    return Components(centers, np.broadcast_to(factor, (k, *factor.shape)), np.zeros(k))


@one_blas_thread()  # each of its many small steps would otherwise set that limit and lift it again
def _best_of_trials(sample: Rows, model: Model, rng: np.random.Generator) -> Mixture:
    """Return the most likely of the mixtures that EM reaches from k-means on each view of the sample."""
    origin = to_host(sample.origin)[None, :]
    if model.k == 1:
        return _from_cells(sample, model, origin)
    # The views need each feature's own variance, also under "spherical".
    unconstrained = COVARIANCE_TYPES["diag" if model.covariance_type.is_diagonal else "full"]
    overall = _from_cells(sample, replace(model, covariance_type=unconstrained), origin)
    steps = feature_steps(sample)
    best = None
    to_beat = math.inf
    starts: list[Mixture] = []
    for trial in TRIALS:
        with suppress(CollapsedComponentError):  # another trial may not collapse
            start = _from_kmeans(sample, model, overall, trial, rng)
            if any(_is_same_partition(start, earlier) for earlier in starts):
                continue
            starts.append(start)
            run = model.run(sample, start, SEARCH_ITERATIONS, SEARCH_TOL, is_accelerated=True, to_beat=to_beat)
            if (cost := run.cost + _gain_from_collapse(run.state, steps, sample.n_present)) < to_beat:
                best = run.state
                to_beat = cost - LEAST_GAIN
    if best is None:
        raise CollapsedComponentError
    return best


def _gain_from_collapse(mixture: Mixture, steps: HostArray, n_rows: int) -> float:
    """Return how much of a mixture's mean log-likelihood it owes to components that are thinner than the rows can show.

    A component on one value of a 0/1 feature, or on so few rows that they lie in a plane, has an enormous density, and
    would beat any real cluster. That gain goes if each value is spread evenly over the `steps` between its feature's
    values, and each variance grows by one row's share of itself.
    """
    spread = mixture.covariances.copy()
    variances = diagonals(spread)
    variances += steps**2 / 12 + variances / np.maximum(n_rows * mixture.weights, 1)[:, None]
    log_ratios = np.log(diagonals(mixture.factors)) - np.log(diagonals(precision_factors(spread)))
    return float(np.sum(mixture.weights * log_ratios.sum(axis=1)))


def _from_kmeans(sample: Rows, model: Model, overall: Mixture, trial: _Trial, rng: np.random.Generator) -> Mixture:
    """Return the mixture with a component for each cluster that k-means finds in a view of the sample."""
    if trial.view is None:
        return _from_cells(sample, model, to_host(kmeans_centers(sample, model.k, rng, is_thorough=trial.is_thorough)))
    factor = trial.view(sample, overall)
    points = Rows(views.mapped(sample, overall, factor), sample.weights)
    centers = to_host(kmeans_centers(points, model.k, rng, is_thorough=trial.is_thorough))
    return _from_cells(sample, model, views.unmapped(centers, overall, factor), factor)


def _is_same_partition(first: Mixture, second: Mixture) -> bool:
    """Return whether two starts come from the same clusters, in any order, going by their weights and their volumes."""

    def sizes(mixture: Mixture) -> HostArray:
        return np.sort(mixture.components.offsets)

    return bool(np.abs(sizes(first) - sizes(second)).max() < LEAST_GAIN)
