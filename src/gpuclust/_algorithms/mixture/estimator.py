"""The GaussianMixture estimator."""

import math
from functools import partial
from operator import add, attrgetter
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust._algorithms.acceleration import Run
from gpuclust._algorithms.kmeans.seeding import check_cluster_count
from gpuclust._algorithms.kmeans.starts import first_best
from gpuclust._algorithms.mixture.em import Model, block_posterior
from gpuclust._algorithms.mixture.gaussians import (
    COVARIANCE_TYPES,
    CovarianceType,
    Mixture,
    as_components,
    diagonals,
    squared,
)
from gpuclust._algorithms.mixture.parameters import as_upper_factors, checked_array, checked_start
from gpuclust._algorithms.mixture.ridge import ridge_for
from gpuclust._algorithms.mixture.search import INIT_PARAMS, starting_mixture
from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.opening import open_dataset, open_new_dataset
from gpuclust._data.parameters import check_choice, check_count, check_real, check_verbose, random_generator
from gpuclust._index.long_integers import LONG
from gpuclust._model.estimator import Estimator
from gpuclust._ops.mixture import Components
from gpuclust._runtime.arrays import Array, namespace, placed_like, to_host
from gpuclust._runtime.linalg import matrix_product
from gpuclust._runtime.memory import require_memory, require_result
from gpuclust._runtime.progress import warn

BYTES_PER_COVARIANCE_VALUE = 320  # for a fit's sums, its factors, and the steps that acceleration remembers


class GaussianMixture(DensityMixin, Estimator):
    """Model the samples as a mixture of Gaussians, fitted by expectation-maximisation (EM).

    Each component has its own weight, mean and covariance, so it can follow a cluster that is elongated, tilted, or
    tighter than the others. X may also be a memory-mapped array of any size, or a Dask array.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        The shape of the components.

        - "full" gives each its own covariance matrix.
        - "tied" gives all the same matrix.
        - "diag" gives each its own variance in each feature, with no correlations.
        - "spherical" gives each one variance.
    tol : float, default=1e-3
        EM stops once the mean log-likelihood of a sample changes by less than this.
    reg_covar : float or "auto", default="auto"
        The amount added to every variance, which keeps a component from collapsing onto a few samples. A number is in
        the squared unit of X. "auto" suits any unit: it adds a billionth of the variance itself, and a millionth of the
        squared step between the feature's values.
    max_iter : int, default=100
        The most iterations of EM on all samples, after the start has been found.
    n_init : int, default=1
        The number of starts. The one that reaches the highest likelihood is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How to find a start.

        - "kmeans" searches. It runs k-means with the features scaled and rotated in several ways, fits a mixture from
          each result, and keeps the most likely. On large X it does so on a subsample. Its iterations are accelerated.
        - "k-means++" puts the means on samples that lie far apart, and "random_from_data" on random samples. Each
          weight and covariance is that of the samples nearest the mean.
        - "random" gives each component a random share of every sample.
    weights_init : array-like of shape (n_components,), default=None
        The starting weights, which sum to 1. If this or either of the next two is given, there is no search, and EM is
        not accelerated.
    means_init : array-like of shape (n_components, n_features), default=None
        The starting means. Weights and covariances that are not given are those of the samples nearest each mean.
    precisions_init : array-like, default=None
        The inverses of the starting covariances, in the shape of `covariances_`.
    random_state : int, Generator, RandomState or None, default=None
        The source of the random draws for the start and for `sample`. Pass an int for the same result on every run.
    warm_start : bool, default=False
        Whether a fit after the first goes on from the fitted mixture, with plain EM, in place of a new start.
    verbose : int, default=0
        If positive, print how each start's likelihood rose.
    verbose_interval : int, default=10
        The number of iterations between the likelihoods that are printed.
    device : {"cpu", "cuda", "cuda:N", "auto"} or None, default=None
        Where to compute. "auto" is a GPU if one works, and otherwise the CPU. None is the configured default device,
        or else where X lies. A fit always runs on `device`, and other methods use it only if it is present. Results
        come back in the same kind of array as X.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        Each component's share of the samples. This and the next four attributes are float64.
    means_ : array of shape (n_components, n_features)
        Each component's mean.
    covariances_ : array
        The covariances. Their shape is (n_components, n_features, n_features) for "full", (n_features, n_features) for
        "tied", (n_components, n_features) for "diag", and (n_components,) for "spherical".
    precisions_ : array
        The inverses of the covariances, in the same shape.
    precisions_cholesky_ : array
        The upper triangular matrices U for which ``U @ U.T`` are the precisions, or the precisions' square roots if
        they are diagonal. Predictions use these, with `weights_` and `means_`.
    converged_ : bool
        Whether the best start met `tol`.
    n_iter_ : int
        The number of iterations of the best start on all samples, not counting those of the search.
    lower_bound_ : float
        The mean log-likelihood of a training sample before the last iteration, so at most about ``score(X)``.
    lower_bounds_ : list of float
        The same before each iteration of the best start.
    n_features_in_ : int
        The number of features seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. It is set only if X has column names that are all strings.

    Examples
    --------
    >>> from gpuclust import GaussianMixture
    >>> X = [[0, 0], [0, 2], [2, 0], [2, 2], [90, 0], [90, 6], [92, 0], [92, 6]]
    >>> model = GaussianMixture(2, covariance_type="diag", means_init=[[0, 0], [90, 0]]).fit(X)
    >>> model.covariances_.round(2)
    array([[1., 1.],
           [1., 9.]])
    >>> model.predict([[80, 3]])
    array([1], dtype=int32)
    """

    weights_: Array
    means_: Array
    covariances_: Array
    precisions_cholesky_: Array
    lower_bound_: float

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the mixture under which X is most likely.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples. They may also be a memory-mapped array of any size, or a Dask array.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. None weighs all equally. A sample of weight 0 has no effect, and may
            hold NaN.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is out of range, X has fewer than `n_components` samples of positive weight, one of those
            holds NaN or infinity, or `reg_covar` is 0 and a component collapses.
        MemoryError
            If the covariances would not fit in memory.
        """
        with open_dataset(X, sample_weight, device=self.device, takes_sparse=False) as rows:
            self._fit(rows)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the mixture, and return each sample's most likely component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples. They may also be a memory-mapped array of any size, or a Dask array.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. None weighs all equally. A sample of weight 0 is labelled but has no
            effect. It may hold NaN, and then gets the label -1.

        Returns
        -------
        array of shape (n_samples,)
            The labels, as int32, equal to ``predict(X)``.
        """
        with open_dataset(X, sample_weight, device=self.device, takes_sparse=False) as rows:
            rows.require_result((), np.int32)
            self._fit(rows)
            return rows.lasting(self._for_each_row(rows, _labels, np.int32), self.n_components)

    def predict(self, X: Any) -> Array:
        """Return each sample's most likely component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to label.

        Returns
        -------
        array of shape (n_samples,)
            The labels, as int32. Ties go to the lowest index.
        """
        with self._new_dataset(X) as rows:
            return self._for_each_row(rows, _labels, np.int32)

    def predict_proba(self, X: Any) -> Array:
        """Return the probability that each sample came from each component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to share among the components.

        Returns
        -------
        array of shape (n_samples, n_components)
            The probabilities, which sum to 1 for each sample. One under 4e-18 of a sample's highest is 0. They are
            float32 for float32 or 16-bit float X, and otherwise float64.
        """
        with self._new_dataset(X) as rows:
            return self._for_each_row(rows, _responsibilities, rows.float_dtype, (len(to_host(self.weights_)),))

    def score_samples(self, X: Any) -> Array:
        """Return the logarithm of the mixture's density at each sample. Outliers have low values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to score.

        Returns
        -------
        array of shape (n_samples,)
            The log densities. They are float32 for float32 or 16-bit float X, and otherwise float64.
        """
        with self._new_dataset(X) as rows:
            return self._for_each_row(rows, _log_densities, rows.float_dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the samples, so that higher is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to score.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample in the mean. None weighs all equally.

        Returns
        -------
        float
            The weighted mean of ``score_samples(X)``, taken in float64.
        """
        return self._likelihood(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion, by which to choose among mixtures. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to score.
        sample_weight : array-like of shape (n_samples,), default=None
            How many samples each row stands for. None is 1 each.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus the number of free parameters times the logarithm of the number of
            samples.
        """
        mean, n_samples = self._likelihood(X, sample_weight)
        return -2 * mean * n_samples + self._n_parameters() * math.log(n_samples)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion, which favours larger mixtures than `bic` does. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to score.
        sample_weight : array-like of shape (n_samples,), default=None
            How many samples each row stands for. None is 1 each.

        Returns
        -------
        float
            Minus twice the log-likelihood, plus twice the number of free parameters.
        """
        mean, n_samples = self._likelihood(X, sample_weight)
        return -2 * mean * n_samples + 2 * self._n_parameters()

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Draw random samples from the fitted mixture.

        Parameters
        ----------
        n_samples : int, default=1
            How many to draw.

        Returns
        -------
        X : array of shape (n_samples, n_features)
            The samples, as float64, in order of their components. Both results are of the kind of `means_`.
        y : array of shape (n_samples,)
            The component that each was drawn from, as int32.
        """
        self._check_fitted()
        n_samples = check_count(n_samples, "n_samples")
        mixture = self._fitted_mixture()
        require_result(n_samples, mixture.means.shape[1:], np.float64, on=None)
        rng = random_generator(self.random_state)
        counts = rng.multinomial(n_samples, mixture.weights / mixture.weights.sum())
        X = rng.standard_normal((n_samples, mixture.means.shape[1]))
        for part, mean, covariance in zip(
            np.split(X, counts.cumsum()), mixture.means, mixture.covariances, strict=False
        ):
            if covariance.ndim == 1:
                part[:] = mean + part * np.sqrt(covariance)
            elif len(part):
                part[:] = mean + matrix_product(part, np.linalg.cholesky(covariance).T)
        labels = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        return placed_like(X, self.means_), placed_like(labels, self.means_)

    def _fit(self, rows: Dataset) -> None:
        """Fit the mixture to rows that are already open, and store it."""
        max_iter = check_count(self.max_iter, "max_iter", least=0)
        tol = check_real(self.tol, "tol", at_least=0)
        check_choice(self.warm_start, "warm_start", (True, False))
        check_verbose(self.verbose)
        check_count(self.verbose_interval, "verbose_interval")
        model = self._model_for(rows)
        if self.warm_start and hasattr(self, "converged_"):
            best = model.run(rows, self._warm_start(rows, model), max_iter, tol, False, -self.lower_bound_)
            self._report(best)
        else:
            best = self._best_of_starts(rows, model, max_iter, tol)
        _check_resolved(rows, best.state)
        if max_iter and not best.converged:
            message = f"The likelihood did not converge in {max_iter} iterations. Raise max_iter or tol."
            warn(message, ConvergenceWarning)
        self._store(rows, best, model.covariance_type)

    def _model_for(self, rows: Dataset) -> Model:
        """Check the parameters that say which mixtures may be fitted to these rows, and that they fit in memory."""
        k = check_cluster_count(self.n_components, rows, "n_components")
        covariance_type = self._checked_covariance_type()
        is_auto = isinstance(self.reg_covar, str) and self.reg_covar == "auto"
        reg_covar = None if is_auto else check_real(self.reg_covar, "reg_covar, if not 'auto',", at_least=0)
        n_values = k * rows.n_features ** (1 if covariance_type.is_diagonal else 2)
        purpose = f"Fitting {k:,} covariances of type {covariance_type.name!r} in {rows.n_features:,} features"
        require_memory(BYTES_PER_COVARIANCE_VALUE * n_values, purpose, on=None)
        return Model(k, covariance_type, ridge_for(rows, reg_covar, covariance_type.name == "spherical"))

    def _checked_covariance_type(self) -> CovarianceType:
        check_choice(self.covariance_type, "covariance_type", COVARIANCE_TYPES)
        return COVARIANCE_TYPES[self.covariance_type]

    def _best_of_starts(self, rows: Dataset, model: Model, max_iter: int, tol: float) -> Run[Mixture]:
        """Run EM on all the rows from each of `n_init` starts, and return the first run that is most likely."""
        check_choice(self.init_params, "init_params", INIT_PARAMS)
        given = checked_start(self.weights_init, self.means_init, self.precisions_init, model, rows.n_features)
        n_init = check_count(self.n_init, "n_init")
        n_starts = n_init if given.means is None else 1  # given means leave nothing to chance
        is_accelerated = self.init_params == "kmeans" and given.is_empty
        rng = random_generator(self.random_state)

        def run_once() -> Run[Mixture]:
            start = starting_mixture(rows, model, self.init_params, given, rng)
            run = model.run(rows, start, max_iter, tol, is_accelerated)
            self._report(run)
            return run

        return first_best((run_once() for _ in range(n_starts)), n_starts, attrgetter("cost"))

    def _warm_start(self, rows: Dataset, model: Model) -> Mixture:
        """Return the fitted mixture, once it is known to have the shape that the parameters and these rows ask for."""
        mixture = self._fitted_mixture()
        k, d = mixture.means.shape
        if (k, d) != (model.k, rows.n_features) or self._fitted_type() != model.covariance_type:
            raise ValueError(
                "warm_start goes on from the last fit, so n_components, covariance_type and the number of features "
                f"must be as they were: {k}, {self._fitted_type().name!r} and {d}."
            )
        return mixture

    def _report(self, run: Run[Mixture]) -> None:
        """Print how the likelihood rose in a run, if `verbose` asks for it."""
        if not self.verbose:
            return
        for n_iter, cost in enumerate(run.costs, 1):
            if n_iter % self.verbose_interval == 0 or n_iter == len(run.costs):
                print(f"Gaussian mixture: iteration {n_iter} starts from mean log-likelihood {-cost:.8g}")
        print(f"Gaussian mixture: this start {'converged' if run.converged else 'did not converge'}")

    def _store(self, rows: Dataset, run: Run[Mixture], covariance_type: CovarianceType) -> None:
        weights, means, covariances, factors = run.state
        self._store_fit(
            rows,
            weights_=rows.result(weights),
            means_=rows.result(means),
            covariances_=rows.result(covariance_type.compact(covariances)),
            precisions_=rows.result(covariance_type.compact(squared(factors))),
            precisions_cholesky_=rows.result(covariance_type.compact(factors)),
            converged_=run.converged,
            n_iter_=len(run.costs),
            lower_bound_=-run.cost,
            lower_bounds_=[-cost for cost in run.costs],
            _covariance_type=covariance_type.name,
        )

    def _fitted_type(self) -> CovarianceType:
        """Return the covariance type of the last fit, or that of the parameter if the attributes were set by hand."""
        name = getattr(self, "_covariance_type", None)
        return self._checked_covariance_type() if name is None else COVARIANCE_TYPES[name]

    def _fitted_mixture(self) -> Mixture:
        """Return the mixture that the fitted attributes hold now: users may have set or edited them."""
        means, factors, _ = self._components()
        covariances = checked_array(self.covariances_, "covariances_", self._fitted_type().shape(*means.shape))
        weights = checked_array(self.weights_, "weights_", means.shape[:1])
        return Mixture(weights, means, self._fitted_type().expanded(covariances, *means.shape), factors)

    def _components(self) -> Components:
        """Return the components that `weights_`, `means_` and `precisions_cholesky_` hold now."""
        means = checked_array(self.means_, "means_", (None, None))
        covariance_type = self._fitted_type()
        weights = checked_array(self.weights_, "weights_", means.shape[:1])
        factors = checked_array(self.precisions_cholesky_, "precisions_cholesky_", covariance_type.shape(*means.shape))
        return as_components(weights, means, as_upper_factors(covariance_type.expanded(factors, *means.shape)))

    def _new_dataset(self, X: Any, sample_weight: Any = None) -> Dataset:
        """Open rows for the fitted model, on `device` if it is present, and check their features against the fit's."""
        self._check_fitted()
        rows = self._checked(open_new_dataset(X, sample_weight, device=self.device, takes_sparse=False))
        if (n_features := np.shape(self.means_)[-1]) != rows.n_features:
            raise ValueError(f"X has {rows.n_features} features, but means_ has {n_features}.")
        return rows

    def _for_each_row(self, rows: Dataset, work: Any, dtype: Any, columns: tuple[int, ...] = ()) -> Array:
        """Return `work(block, components)` for all the rows, in the user's kind of array."""
        return rows.per_row(partial(work, components=self._components()), dtype=dtype, columns=columns)

    def _likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        """Return the weighted mean log-likelihood of some samples, and their total weight."""
        with self._new_dataset(X, sample_weight).fittable() as rows:
            total = rows.fold(partial(_log_likelihood, components=self._components()), add)
            return total / rows.total_weight, rows.at_given_weights(rows.total_weight)

    def _n_parameters(self) -> int:
        """Return the number of free parameters in the weights, the means and the covariances."""
        k, d = np.shape(self.means_)
        return int(k - 1 + k * d + self._fitted_type().n_free(k, d))


def _check_resolved(rows: Dataset, mixture: Mixture) -> None:
    """Refuse components that are too tight for float64 to place their means among integers past 2**53."""
    is_long = np.abs(mixture.means) >= LONG
    if is_long.any():
        rows.check_resolved(float(np.median(diagonals(mixture.covariances)[is_long])))


def _labels(block: Block, components: Components) -> Array:
    return block_posterior(block, components).labels


def _responsibilities(block: Block, components: Components) -> Array:
    return block_posterior(block, components, with_responsibilities=True).responsibilities


def _log_densities(block: Block, components: Components) -> Array:
    """Return the log densities of a block's rows, raised where need be to the least that the rows' dtype holds."""
    xp = namespace(block.X)
    log_densities = block_posterior(block, components).log_densities
    least = float(xp.finfo(block.X.dtype).min)
    return xp.where(log_densities > least, log_densities, least)


def _log_likelihood(block: Block, components: Components) -> float:
    return block.weighted_sum(block_posterior(block, components).log_densities)
