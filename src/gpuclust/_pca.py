"""Principal component analysis."""

from numbers import Integral, Real
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_dataset, open_new_dataset
from gpuclust._estimator import Estimator
from gpuclust._runtime.arrays import Array, HostArray, as_float64, to_host
from gpuclust._runtime.linalg import column_moments, eigenvectors, mean_and_variance, singular_vectors
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

ROUNDING = np.finfo(np.float64).eps
MIXED_SCALES = 100  # features this many times apart are worth a second factorisation


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Exact principal components, with float64 sums.

    The work is on a square matrix as large as the smaller side of X. X may also be a
    memory-mapped array of any size, or a Dask array.

    Parameters
    ----------
    n_components : int or float, optional
        How many to keep, or a share between 0 and 1 of the variance that they must exceed. By
        default, min(n_samples, n_features).
    whiten : bool, default=False
        Scale each component to a variance of 1. One that holds only the input's rounding becomes 0.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Results come back in the input's kind.

    Attributes
    ----------
    components_ : float64 array of shape (n_components_, n_features)
        Orthonormal rows. The largest entry of each is positive, as in scikit-learn.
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
    _spreads: Array  # of each component, or 0 where it holds only rounding

    def __init__(self, n_components: float | None = None, *, whiten: bool = False, device: str | None = None) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of X, of shape (n_samples, n_features)."""
        if self.whiten not in (True, False):
            raise ValueError(f"whiten must be True or False, got {self.whiten!r}.")
        with open_dataset(X, device=self.device) as rows:
            n, most = rows.n_rows, min(rows.n_rows, rows.n_features)
            wanted = _check_component_count(self.n_components, rows)
            require_memory(
                8 * most * (6 * most + 3 * rows.n_features), f"PCA of {n:,} rows by {rows.n_features:,} features"
            )
            mean, scatters, sizes, components = (_from_covariance if n >= rows.n_features else _from_gram)(rows, wanted)
            count, total = len(sizes), scatters.sum()
            largest = components[np.arange(count), np.abs(components).argmax(axis=1)]
            variances = sizes**2 / (n - 1)
            rounding = components**2 @ ((mean**2 + scatters / n) * (float(np.finfo(rows.float_dtype).eps) / 2) ** 2)
            self._store_fit(
                rows,
                components_=rows.result(components * np.sign(largest)[:, None]),
                explained_variance_=rows.result(variances),
                explained_variance_ratio_=rows.result(sizes**2 / (total or 1)),
                singular_values_=rows.result(sizes),
                mean_=rows.result(mean),
                noise_variance_=float(max(total / (n - 1) - variances.sum(), 0) / (most - count))
                if count < most
                else 0.0,
                n_components_=count,
                n_samples_=n,
                _spreads=rows.result(np.where(variances > rounding, np.sqrt(variances), 0)),
            )
        return self

    def transform(self, X: Any) -> Array:
        """The rows' coordinates, of shape (n_samples, n_components_)."""
        check_is_fitted(self)
        with self._checked(open_new_dataset(X, device=self.device)) as rows:
            basis, spreads = rows.on_device(self.components_).T, rows.on_device(self._spreads)
            if self.whiten:
                basis = basis / rows.xp.where(spreads > 0, spreads, rows.xp.inf)
            return _mapped(rows, rows.on_device(self.mean_), basis, 0.0)

    def inverse_transform(self, X: Any) -> Array:
        """The points that these coordinates stand for, of shape (n_samples, n_features)."""
        check_is_fitted(self)
        with open_new_dataset(X, device=self.device) as rows:
            if rows.n_features != self.n_components_:
                raise ValueError(f"X has {rows.n_features} columns, but this PCA has {self.n_components_} components.")
            basis = rows.on_device(self.components_) * (rows.on_device(self._spreads)[:, None] if self.whiten else 1.0)
            return _mapped(rows, 0.0, basis, rows.on_device(self.mean_))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class _Decomposition(NamedTuple):
    mean: HostArray
    scatters: HostArray  # each feature's sum of squares about its mean
    singular_values: HostArray
    components: HostArray


def _from_covariance(rows: Dataset, wanted: float) -> _Decomposition:
    sums, products = map(to_host, rows.fold(_column_moments, lambda a, b: (a[0] + b[0], a[1] + b[1]), rows.origin))
    scatter = products - np.outer(sums, sums / rows.n_rows)
    norms = np.sqrt(np.diag(scatter))
    # Where scales differ widely, factor the correlations, so that a huge feature can't drown the others' digits.
    is_mixed = norms.max() > MIXED_SCALES * norms.min(where=norms > 0, initial=np.inf)
    divisors = np.where(norms > 0, norms, 1) if is_mixed else np.ones(len(norms))
    values, vectors = eigenvectors(scatter / divisors / divisors[:, None])
    sizes, components = np.sqrt(np.where(values > 8 * ROUNDING * values.sum(), values, 0)), vectors.T
    if is_mixed:
        rank = np.count_nonzero(sizes)
        sizes, components = singular_vectors(sizes[:, None] * components * norms)
        sizes[rank:] = 0
    count = _count(wanted, sizes**2)
    return _Decomposition(to_host(rows.origin) + sums / rows.n_rows, norms**2, sizes[:count], components[:count])


def _column_moments(block: Block, origin: Array) -> tuple[Array, Array]:
    return column_moments(block.X, origin)


def _whole(block: Block) -> tuple[Array]:
    return (block.X,)


def _from_gram(rows: Dataset, wanted: float) -> _Decomposition:
    """For wide data: the leading combinations of rows span the components."""
    X = rows.in_memory(lambda: Rows(rows.xp.concat(rows.fold(_whole, add)))).X  # as large as all components
    mean, variances = mean_and_variance(X, None)
    columns, bytes_per_column = X.T, 24 * rows.n_rows

    def centred(features: slice) -> Array:
        tile = as_float64(columns[features, :]) - mean[features][:, None]
        return tile - rows.xp.mean(tile, axis=1, keepdims=True)  # what rounding the mean left

    def tile_gram(features: slice) -> Array:
        tile = centred(features)
        return tile.T @ tile

    values, vectors = eigenvectors(to_host(fold_tiles(tile_gram, add, columns, bytes_per_column, rows.n_rows)))
    mixes = rows.on_device(vectors[:, : _count(wanted, values)])
    span = fill_by_tiles(
        lambda part: centred(part) @ mixes, columns, bytes_per_column, rows.xp.float64, mixes.shape[1:]
    )
    sizes, components = singular_vectors(to_host(span).T)
    sizes[sizes < ROUNDING * rows.n_features * sizes[0]] = 0
    return _Decomposition(to_host(mean), to_host(variances) * rows.n_rows, sizes, components)


def _count(wanted: float, variances: HostArray) -> int:
    if wanted >= 1:
        return int(wanted)
    return min(1 + int(np.count_nonzero(np.cumsum(variances) <= wanted * variances.sum())), len(variances))


def _mapped(rows: Dataset, origin: Array, basis: Array, offset: Array) -> Array:
    return rows.per_row(_affine, origin, basis, offset, dtype=rows.float_dtype, columns=basis.shape[1:])


def _affine(block: Block, origin: Array, basis: Array, offset: Array) -> Array:
    def tile(part: slice) -> Array:
        return (as_float64(block.X[part, :]) - origin) @ basis + offset

    return fill_by_tiles(tile, block.X, 24 * sum(basis.shape), block.X.dtype, basis.shape[1:])


def _check_component_count(wanted: Any, rows: Dataset) -> float:
    most = min(rows.n_rows, rows.n_features)
    if rows.n_rows < 2:
        raise ValueError("PCA needs at least 2 rows, got n_samples=1.")
    if wanted is None:
        return most
    is_count = isinstance(wanted, Integral) and not isinstance(wanted, bool)
    if not (1 <= wanted <= most if is_count else isinstance(wanted, Real) and 0 < float(wanted) < 1):
        raise ValueError(
            f"n_components must be a share between 0 and 1, or an integer from 1 to {most}, the lesser of "
            f"n_samples={rows.n_rows} and n_features={rows.n_features}; got {wanted!r}."
        )
    return wanted
