"""The PCA estimator."""

import math
from numbers import Integral, Real
from operator import add
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.pca.decomposition import Decomposition, decompose
from gpuclust._algorithms.pca.gaussian import Gaussian, log_densities, total_log_density
from gpuclust._algorithms.pca.minka import likeliest_count
from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.offsets import offsets_of
from gpuclust._data.opening import open_dataset, open_new_dataset
from gpuclust._data.parameters import check_choice, check_count, check_real, random_generator
from gpuclust._model.estimator import Estimator, FloatTransformer
from gpuclust._runtime.arrays import Array, HostArray, namespace, placed_like, to_host

TIED_LOADINGS = 1e-6  # loadings this close, relatively, count as tied, so that rounding can't flip a sign
CHOICES: dict[str, tuple[Any, ...]] = {
    "copy": (True, False),
    "whiten": (True, False),
    "svd_solver": ("auto", "full", "covariance_eigh", "arpack", "randomized"),
    "power_iteration_normalizer": ("auto", "QR", "LU", "none"),
}


class PCA(FloatTransformer, Estimator):
    """Project samples onto their principal components, which are computed exactly and in float64.

    A few components of large data are found by iteration, to the same accuracy. `X` may also be sparse, a
    memory-mapped array of any size, or a Dask array.

    Parameters
    ----------
    n_components : int, float or "mle", default=None
        How many components to keep. A float between 0 and 1 keeps the fewest that explain more than that share of the
        variance. "mle" uses Minka's estimate, and needs at least as many samples as features. None keeps
        `min(n_samples, n_features)`.
    copy : bool, default=True
        Accepted for compatibility with scikit-learn, and has no effect. `X` is never modified.
    whiten : bool, default=False
        Whether `transform` scales each coordinate to a variance of 1. The coordinate along a component that holds only
        the input's rounding errors becomes 0.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        Accepted for compatibility with scikit-learn, and has no effect. The method is chosen from the data.
    tol : float, default=0.0
        Accepted for compatibility with scikit-learn, and has no effect.
    iterated_power : int or "auto", default="auto"
        Accepted for compatibility with scikit-learn, and has no effect.
    n_oversamples : int, default=10
        Accepted for compatibility with scikit-learn, and has no effect.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Accepted for compatibility with scikit-learn, and has no effect.
    random_state : int, Generator or RandomState, default=None
        Accepted for compatibility with scikit-learn, and has no effect. The result is deterministic.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever the data lies. `fit` always runs on
        `device`; other methods use that device only if it is present. Results are the same kind of array as the input.

    Attributes
    ----------
    components_ : float64 array of shape (n_components, n_features)
        The principal axes, as orthonormal rows in order of decreasing variance. As in scikit-learn, the entry of
        largest magnitude in each is positive. Of tied entries, the first is.
    explained_variance_ : float64 array of shape (n_components,)
        The unbiased variance of the samples along each component.
    explained_variance_ratio_ : float64 array of shape (n_components,)
        The share of the total variance that lies along each component.
    singular_values_ : float64 array of shape (n_components,)
        The singular value of the centred samples for each component.
    mean_ : float64 array of shape (n_features,)
        The weighted mean of the samples.
    noise_variance_ : float
        The mean variance of the components that were left out, or 0 if there are none.
    n_components_ : int
        The number of components that were kept.
    n_samples_ : int
        The number of fitted samples that have a positive weight.
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. Defined only if the columns of `X` all have string names.

    Examples
    --------
    >>> from gpuclust import PCA
    >>> PCA(1).fit_transform([[0, 0], [3, 4], [6, 8]]).round(9) + 0
    array([[-5.],
           [ 0.],
           [ 5.]])
    """

    components_: Array
    mean_: Array
    n_components_: int
    _takes_sparse = True
    _mean_residual: Array  # the exact mean less `mean_`, which is rounded to float64
    _spreads: Array  # the standard deviation along each component, or 0 where it holds only rounding errors

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the principal components of the samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples. There must be at least two.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 is ignored,
            and may hold NaN.

        Returns
        -------
        self
            The fitted estimator.
        """
        with open_dataset(X, sample_weight, device=self.device) as rows:
            self._fit(rows)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the principal components of the samples, and project the samples onto them.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples. There must be at least two.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 is ignored,
            and may hold NaN. Its coordinates are then NaN.

        Returns
        -------
        array of shape (n_samples, n_components)
            The coordinates of each sample along the components, measured from the mean.

        Raises
        ------
        MemoryError
            If the result would not fit in memory. Where `n_components` gives its size, this is raised before the fit.
        """
        with open_dataset(X, sample_weight, device=self.device) as rows:
            least = 1 if self.n_components == "mle" else math.ceil(_check_component_count(self.n_components, rows))
            rows.require_result((least,), rows.float_dtype)
            self._fit(rows)
            return self._coordinates(rows)

    def _fit(self, rows: Dataset) -> None:
        """Check the parameters, decompose the rows, and replace the fitted state."""
        self._check_choices()
        wanted = _check_component_count(self.n_components, rows)
        found = decompose(rows, wanted or 1)
        count = len(found.components) if wanted else 0
        if self.n_components == "mle":
            count = likeliest_count(found.squared_sizes, max(rows.at_given_weights(rows.total_weight), rows.n_present))
        self._store(rows, found, count)

    def _store(self, rows: Dataset, found: Decomposition, count: int) -> None:
        """Replace the fitted state with the first `count` components of a decomposition."""
        components = found.components[:count]
        kept, left_out = np.split(found.squared_sizes, [count])
        freedom = _degrees_of_freedom(rows)
        variances = kept / freedom
        mean = found.origin + found.shift
        is_above_rounding = variances > _rounding_variances(rows, components, mean, found.scatters)
        self._store_fit(
            rows,
            components_=rows.result(_with_fixed_signs(components)),
            explained_variance_=rows.result(variances),
            explained_variance_ratio_=rows.result(kept / (found.squared_sizes.sum() or 1)),
            singular_values_=rows.result(np.sqrt(kept) * math.sqrt(rows.at_given_weights(1.0))),
            mean_=rows.result(mean),
            noise_variance_=float(left_out.mean() / freedom) if len(left_out) else 0.0,
            n_components_=count,
            n_samples_=rows.n_present,
            _mean_residual=rows.result((found.origin - mean) + found.shift),
            _spreads=rows.result(np.where(is_above_rounding, np.sqrt(variances), 0)),
        )

    def _check_choices(self) -> None:
        """Check every parameter but `n_components`, whose range depends on the data, and `device`."""
        for name, choices in CHOICES.items():
            check_choice(getattr(self, name), name, choices)
        check_real(self.tol, "tol", at_least=0)
        check_count(self.n_oversamples, "n_oversamples")
        if self.iterated_power != "auto":
            check_count(self.iterated_power, "iterated_power, if not 'auto',", least=0)
        if self.random_state is not None:
            random_generator(self.random_state)

    def transform(self, X: Any) -> Array:
        """Project samples onto the principal components.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to project.

        Returns
        -------
        array of shape (n_samples, n_components)
            The coordinates of each sample along the components, measured from the mean.
        """
        check_is_fitted(self)
        with self._checked(open_new_dataset(X, device=self.device)) as rows:
            return self._coordinates(rows)

    def _coordinates(self, rows: Dataset) -> Array:
        """Return the rows' coordinates along the components, whitened if that was asked for."""
        basis = rows.on_device(self.components_).T
        if self.whiten:
            spreads = rows.on_device(self._spreads)
            basis = basis / rows.xp.where(spreads > 0, spreads, rows.xp.inf)
        offset = -rows.xp.sum(rows.on_device(self._mean_residual)[:, None] * basis, axis=0)
        return _mapped(rows, rows.on_device(self.mean_), basis, offset)

    def _migrate_from_format_1(self) -> None:
        self._mean_residual = np.zeros_like(self.mean_)

    def inverse_transform(self, X: Any) -> Array:
        """Map coordinates along the components back to the space of the features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Coordinates, as `transform` returns them. Any whitening is undone.

        Returns
        -------
        array of shape (n_samples, n_features)
            The points that have these coordinates.
        """
        check_is_fitted(self)
        with open_new_dataset(X, device=self.device) as rows:
            if rows.n_features != self.n_components_:
                raise ValueError(f"X has {rows.n_features} columns, but this PCA has {self.n_components_} components.")
            basis = rows.on_device(self.components_) * (rows.on_device(self._spreads)[:, None] if self.whiten else 1.0)
            return _mapped(rows, rows.on_device(np.zeros(1)), basis, rows.on_device(self.mean_))

    def get_covariance(self) -> Array:
        """Compute the covariance matrix of the probabilistic PCA model.

        The model is a Gaussian with the variances `explained_variance_` along the components, and `noise_variance_`
        in every other direction. Whitening doesn't change it.

        Returns
        -------
        float64 array of shape (n_features, n_features)
            The covariance matrix.
        """
        return placed_like(self._gaussian().matrix(), self.components_)

    def get_precision(self) -> Array:
        """Compute the precision matrix of the probabilistic PCA model.

        A variance of 0 is first raised to a tiny positive value, so that the result is finite.

        Returns
        -------
        float64 array of shape (n_features, n_features)
            The inverse of the model's covariance matrix.
        """
        return placed_like(self._gaussian().inverted().matrix(), self.components_)

    def score_samples(self, X: Any) -> Array:
        """Compute the log-likelihood of each sample under the probabilistic PCA model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to score.

        Returns
        -------
        array of shape (n_samples,)
            The natural logarithm of the Gaussian's density at each sample.
        """
        model = self._gaussian().invertible()
        with self._checked(open_new_dataset(X, device=self.device)) as rows:
            rows, shared = self._density_arguments(model, rows)
            return rows.per_row(log_densities, *shared, dtype=rows.float_dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean log-likelihood of the samples under the probabilistic PCA model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to score.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 is ignored,
            and may hold NaN.

        Returns
        -------
        float
            The weighted mean of the natural logarithm of the Gaussian's density at the samples.
        """
        model = self._gaussian().invertible()
        with self._checked(open_new_dataset(X, sample_weight, device=self.device)) as rows:
            rows, shared = self._density_arguments(model, rows)
            return rows.fold(total_log_density, add, *shared) / rows.total_weight

    def _gaussian(self) -> Gaussian:
        """Return the fitted covariance, with its arrays on the host."""
        check_is_fitted(self)
        return Gaussian(to_host(self.components_), to_host(self.explained_variance_), self.noise_variance_)

    def _density_arguments(self, model: Gaussian, rows: Dataset) -> tuple[Dataset, tuple[Any, ...]]:
        """Return the rows without the columns that neither they nor the model use, and `log_densities`' arguments."""
        rows = rows.on_used_columns(model.components, to_host(self.mean_)[None, :])
        mean = rows.columns.narrowed(rows.on_device(self.mean_))
        residual = rows.columns.narrowed(rows.on_device(self._mean_residual))
        components = rows.columns.narrowed(rows.on_device(model.components))
        on_device = Gaussian(components, rows.on_device(model.variances), model.noise)
        return rows, (mean, residual, on_device, model.log_normaliser())

    @property
    def _n_features_out(self) -> int:
        return self.n_components_


def _with_fixed_signs(components: HostArray) -> HostArray:
    """Return the components, each with the sign that makes its first entry of largest magnitude positive."""
    magnitudes = np.abs(components)
    is_largest = magnitudes >= (1 - TIED_LOADINGS) * magnitudes.max(axis=1, keepdims=True)
    signs = np.sign(components[np.arange(len(components)), is_largest.argmax(axis=1)])
    return components * signs[:, None]


def _rounding_variances(rows: Dataset, components: HostArray, mean: HostArray, scatters: HostArray) -> HostArray:
    """Return the variance along each component that rounding the input to its float dtype could alone explain."""
    # A float's rounding error is relative to its whole value, mean included. Long integers are exact.
    is_rounded = not rows.has_long_integers
    mean_squares = mean**2 * is_rounded + scatters / rows.total_weight
    relative_error = float(np.finfo(rows.float_dtype).eps) / 2
    return components**2 @ (mean_squares * relative_error**2)


def _degrees_of_freedom(rows: Dataset) -> float:
    """Return the divisor of an unbiased variance, which is n - 1 for rows without weights.

    With weights it is their total, less the weighted mean of what each row counts as itself: one copy, or all of its
    weight if that is less.
    """
    own = rows.fold(_own_weights, add, 1 / rows.at_given_weights(1.0))
    return rows.total_weight - own / rows.total_weight


def _own_weights(block: Block, one_copy: float) -> float:
    """Return the weighted sum of the block's weights, with each capped at the weight of one copy."""
    if block.weights is None:
        return block.n_rows
    return block.weighted_sum(namespace(block.X).where(block.weights < one_copy, block.weights, one_copy))


def _mapped(rows: Dataset, origin: Array, basis: Array, offset: Array) -> Array:
    """Return `(X - origin) @ basis + offset` for all the rows, in the user's kind of array."""
    return rows.per_row(_affine, origin, basis, offset, dtype=rows.float_dtype, columns=basis.shape[1:])


def _affine(block: Block, origin: Array, basis: Array, offset: Array) -> Array:
    """Return `(X - origin) @ basis + offset` for one block."""
    return offsets_of(block, origin).affine(basis, offset)


def _check_component_count(wanted: Any, rows: Dataset) -> float:
    """Check `n_components`, and return the number of components to find, or the share of the variance.

    None and "mle" both need all the components.
    """
    most = min(rows.n_present, rows.n_features)
    if rows.n_present < 2:
        raise ValueError("PCA needs at least 2 rows, got n_samples=1.")
    if wanted == "mle" and rows.n_present < rows.n_features:
        raise ValueError(
            f"n_components='mle' needs as many rows as features, got {rows.n_present} and {rows.n_features}."
        )
    if wanted is None or wanted == "mle":
        return most
    is_count = isinstance(wanted, Integral) and not isinstance(wanted, bool)
    is_valid = 0 <= wanted <= most if is_count else isinstance(wanted, Real) and 0 < float(wanted) < 1
    if not is_valid:
        raise ValueError(
            f"n_components must be 'mle', a share between 0 and 1, or an integer from 0 to {most}, the lesser of "
            f"n_samples={rows.n_present} and n_features={rows.n_features}; got {wanted!r}."
        )
    return wanted
