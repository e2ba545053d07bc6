"""The PCA estimator."""

import math
from numbers import Integral, Real
from operator import add
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.pca.decomposition import decompose
from gpuclust._algorithms.pca.gaussian import Gaussian, log_densities, total_log_density
from gpuclust._algorithms.pca.minka import likeliest_count
from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.offsets import offsets_of
from gpuclust._data.opening import open_dataset, open_new_dataset
from gpuclust._data.parameters import check_choice, check_count, check_real, random_generator
from gpuclust._model.estimator import Estimator, FloatTransformer
from gpuclust._runtime.arrays import Array, namespace, placed_like, to_host

TIED_LOADINGS = 1e-6  # relative; rounding must not choose between loadings this close
CHOICES: dict[str, tuple[Any, ...]] = {
    "copy": (True, False),
    "whiten": (True, False),
    "svd_solver": ("auto", "full", "covariance_eigh", "arpack", "randomized"),
    "power_iteration_normalizer": ("auto", "QR", "LU", "none"),
}


class PCA(FloatTransformer, Estimator):
    """Exact principal components, with float64 sums.

    A few components of large data are found by iteration, to the same accuracy. X may also be sparse, a
    memory-mapped array of any size, or a Dask array.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        How many to keep, or a share between 0 and 1 of the variance that they must exceed, or "mle" for
        Minka's estimate. By default, min(n_samples, n_features).
    whiten : bool, default=False
        Scale each component to a variance of 1. One that holds only the input's rounding becomes 0.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted as in scikit-learn. None changes anything.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Results come back in the input's kind.

    Attributes
    ----------
    components_ : float64 array of shape (n_components_, n_features)
        Orthonormal rows. The largest entry of each is positive, as in scikit-learn; of tied ones, the first.
    explained_variance_, explained_variance_ratio_, singular_values_ : float64 arrays of shape (n_components_,)
    mean_ : float64 array of shape (n_features,)
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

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
    _mean_residual: Array  # what rounding took from `mean_`
    _spreads: Array  # of each component, or 0 where it holds only rounding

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
        """Find the components of X, of shape (n_samples, n_features). A row counts as `sample_weight` copies."""
        with open_dataset(X, sample_weight, device=self.device) as rows:
            self._fit(rows)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`. A result too large for memory is refused before the fit."""
        with open_dataset(X, sample_weight, device=self.device) as rows:
            least = 1 if self.n_components == "mle" else math.ceil(_check_component_count(self.n_components, rows))
            rows.require_result((least,), rows.float_dtype)
            self._fit(rows)
            return self._coordinates(rows)

    def _fit(self, rows: Dataset) -> None:
        self._check_choices()
        wanted = _check_component_count(self.n_components, rows)
        found = decompose(rows, wanted or 1)
        count = len(found.components) if wanted else 0
        if self.n_components == "mle":
            count = likeliest_count(found.squared_sizes, max(rows.at_given_weights(rows.total_weight), rows.n_present))
        components = found.components[:count]
        magnitudes = np.abs(components)
        leading = np.argmax(magnitudes >= (1 - TIED_LOADINGS) * magnitudes.max(axis=1, keepdims=True), axis=1)
        kept, left_out = np.split(found.squared_sizes, [count])
        freedom = _degrees_of_freedom(rows)
        mean = found.origin + found.shift
        # Long integers are exact, but a float may hold only rounding at the scale of its mean.
        is_rounded = not rows.has_long_integers
        mean_squares = mean**2 * is_rounded + found.scatters / rows.total_weight
        rounding = components**2 @ (mean_squares * (float(np.finfo(rows.float_dtype).eps) / 2) ** 2)
        self._store_fit(
            rows,
            components_=rows.result(components * np.sign(components[np.arange(count), leading])[:, None]),
            explained_variance_=rows.result(kept / freedom),
            explained_variance_ratio_=rows.result(kept / (found.squared_sizes.sum() or 1)),
            singular_values_=rows.result(np.sqrt(kept) * math.sqrt(rows.at_given_weights(1.0))),
            mean_=rows.result(mean),
            noise_variance_=float(left_out.mean() / freedom) if len(left_out) else 0.0,
            n_components_=count,
            n_samples_=rows.n_present,
            _mean_residual=rows.result((found.origin - mean) + found.shift),
            _spreads=rows.result(np.where(kept / freedom > rounding, np.sqrt(kept / freedom), 0)),
        )

    def _check_choices(self) -> None:
        for name, choices in CHOICES.items():
            check_choice(getattr(self, name), name, choices)
        check_real(self.tol, "tol", at_least=0)
        check_count(self.n_oversamples, "n_oversamples")
        if self.iterated_power != "auto":
            check_count(self.iterated_power, "iterated_power, if not 'auto',", least=0)
        if self.random_state is not None:
            random_generator(self.random_state)

    def transform(self, X: Any) -> Array:
        """The rows' coordinates, of shape (n_samples, n_components_)."""
        check_is_fitted(self)
        with self._checked(open_new_dataset(X, device=self.device)) as rows:
            return self._coordinates(rows)

    def _coordinates(self, rows: Dataset) -> Array:
        basis, spreads = rows.on_device(self.components_).T, rows.on_device(self._spreads)
        if self.whiten:
            basis = basis / rows.xp.where(spreads > 0, spreads, rows.xp.inf)
        offset = -rows.xp.sum(rows.on_device(self._mean_residual)[:, None] * basis, axis=0)
        return _mapped(rows, rows.on_device(self.mean_), basis, offset)

    def _migrate_from_format_1(self) -> None:
        self._mean_residual = np.zeros_like(self.mean_)

    def inverse_transform(self, X: Any) -> Array:
        """The points that these coordinates stand for, of shape (n_samples, n_features)."""
        check_is_fitted(self)
        with open_new_dataset(X, device=self.device) as rows:
            if rows.n_features != self.n_components_:
                raise ValueError(f"X has {rows.n_features} columns, but this PCA has {self.n_components_} components.")
            basis = rows.on_device(self.components_) * (rows.on_device(self._spreads)[:, None] if self.whiten else 1.0)
            return _mapped(rows, rows.on_device(np.zeros(1)), basis, rows.on_device(self.mean_))

    def get_covariance(self) -> Array:
        """The covariance of the fitted Gaussian, of shape (n_features, n_features). Whitening doesn't change it."""
        return placed_like(self._gaussian().matrix(), self.components_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return placed_like(self._gaussian().inverted().matrix(), self.components_)

    def score_samples(self, X: Any) -> Array:
        """Each row's log density under the fitted Gaussian, of shape (n_samples,)."""
        model = self._gaussian().invertible()
        with self._checked(open_new_dataset(X, device=self.device)) as rows:
            rows, shared = self._density_arguments(model, rows)
            return rows.per_row(log_densities, *shared, dtype=rows.float_dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        model = self._gaussian().invertible()
        with self._checked(open_new_dataset(X, sample_weight, device=self.device)) as rows:
            rows, shared = self._density_arguments(model, rows)
            return rows.fold(total_log_density, add, *shared) / rows.total_weight

    def _gaussian(self) -> Gaussian:
        check_is_fitted(self)
        return Gaussian(to_host(self.components_), to_host(self.explained_variance_), self.noise_variance_)

    def _density_arguments(self, model: Gaussian, rows: Dataset) -> tuple[Dataset, tuple[Any, ...]]:
        """Return the rows in the columns that they or the model use, and the arguments of `log_densities` to match."""
        rows = rows.on_used_columns(model.components, to_host(self.mean_)[None, :])
        mean, residual, components = (
            rows.columns.narrowed(rows.on_device(x)) for x in (self.mean_, self._mean_residual, model.components)
        )
        on_device = Gaussian(components, rows.on_device(model.variances), model.noise)
        return rows, (mean, residual, on_device, model.log_normaliser())

    @property
    def _n_features_out(self) -> int:
        return self.n_components_


def _degrees_of_freedom(rows: Dataset) -> float:
    """The total weight, less what each row leaves out as itself: one copy, or all of a lighter weight."""
    own = rows.fold(_own_weights, add, 1 / rows.at_given_weights(1.0))
    return rows.total_weight - own / rows.total_weight


def _own_weights(block: Block, one_copy: float) -> float:
    if block.weights is None:
        return block.n_rows
    return block.weighted_sum(namespace(block.X).where(block.weights < one_copy, block.weights, one_copy))


def _mapped(rows: Dataset, origin: Array, basis: Array, offset: Array) -> Array:
    return rows.per_row(_affine, origin, basis, offset, dtype=rows.float_dtype, columns=basis.shape[1:])


def _affine(block: Block, origin: Array, basis: Array, offset: Array) -> Array:
    return offsets_of(block, origin).affine(basis, offset)


def _check_component_count(wanted: Any, rows: Dataset) -> float:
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
    if not (0 <= wanted <= most if is_count else isinstance(wanted, Real) and 0 < float(wanted) < 1):
        raise ValueError(
            f"n_components must be 'mle', a share between 0 and 1, or an integer from 0 to {most}, the lesser of "
            f"n_samples={rows.n_present} and n_features={rows.n_features}; got {wanted!r}."
        )
    return wanted
