"""A mixture's parameters, and the four constraints that its covariances may be under.

Inside a fit, every component has a covariance of its own: a matrix under "full" and "tied", and a diagonal under "diag"
and "spherical". Only the fitted attributes take scikit-learn's shapes, which leave out what the constraint repeats.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from gpuclust._ops.mixture import Components
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.threads import interruptibly

MOST_QUICK_WORK = 1 << 31  # k d³ for factoring k matrices; past it, Ctrl-C must not wait for LAPACK
LEAST_WEIGHT = 1e-300  # in place of a component's weight of 0, so that its scores are finite


class CovarianceType(NamedTuple):
    """A constraint on the components' covariances."""

    name: str
    is_diagonal: bool

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        """Return the shape in which users see the covariances of k components in d features."""
        return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[self.name]

    def n_free(self, k: int, d: int) -> int:
        """Return the number of free parameters in those covariances."""
        size = math.prod(self.shape(k, d))
        return size if self.is_diagonal else size // d * (d + 1) // 2

    def expanded(self, values: HostArray, k: int, d: int) -> HostArray:
        """Return covariances or factors of the users' shape with one entry for each component."""
        values = values[:, None] if self.name == "spherical" else values
        return np.broadcast_to(values, (k, d) if self.is_diagonal else (k, d, d))

    def compact(self, values: HostArray) -> HostArray:
        """Return values that have an entry for each component in the users' shape, as a new array."""
        return np.array(values[0] if self.name == "tied" else values[:, 0] if self.name == "spherical" else values)

    def constrained(self, covariances: HostArray, weights: HostArray) -> HostArray:
        """Return the most likely covariances under this constraint, given each component's own and its weight."""
        if self.name == "tied":
            return np.broadcast_to(pooled(covariances, weights), covariances.shape)
        if self.name == "spherical":
            return np.broadcast_to(covariances.mean(axis=1, keepdims=True), covariances.shape)
        return covariances


COVARIANCE_TYPES = {
    name: CovarianceType(name, is_diagonal=name in ("diag", "spherical"))
    for name in ("full", "tied", "diag", "spherical")
}


class Mixture(NamedTuple):
    """The parameters of k Gaussians in d features, as float64 on the host."""

    weights: HostArray  # (k,) which sum to 1
    means: HostArray  # (k, d)
    covariances: HostArray  # (k, d, d), or (k, d) diagonals
    factors: HostArray  # of the same shape: the upper triangular U for which U Uᵀ is the inverse covariance

    @classmethod
    def of(cls, weights: HostArray, means: HostArray, covariances: HostArray) -> "Mixture":
        """Return the mixture with these parameters. Raise a LinAlgError if a covariance is not positive definite."""
        return cls(weights, means, covariances, precision_factors(covariances))

    @property
    def components(self) -> Components:
        return as_components(self.weights, self.means, self.factors)


def as_components(weights: HostArray, means: HostArray, factors: HostArray) -> Components:
    """Return weighted Gaussians in the form that the passes over the rows take."""
    log_heights = np.log(diagonals(factors)).sum(axis=1) - means.shape[1] / 2 * math.log(2 * math.pi)
    return Components(means, factors, np.log(np.maximum(weights, LEAST_WEIGHT)) + log_heights)


def diagonals(values: HostArray) -> HostArray:
    """Return a view of each component's diagonal, from matrices or from values that are diagonals already."""
    return values if values.ndim == 2 else np.einsum("kii->ki", values)


def pooled(covariances: HostArray, weights: HostArray) -> HostArray:
    """Return the mean of the components' covariances, by their weights."""
    return np.einsum("k,k...->...", weights, covariances)


def squared(factors: HostArray) -> HostArray:
    """Return U Uᵀ for each component's factor U."""
    if factors.ndim == 2:
        return factors * factors
    with one_blas_thread():
        return factors @ factors.transpose(0, 2, 1)


def upper_factors(factors: HostArray) -> HostArray:
    """Return the upper triangular U for which U Uᵀ equals F Fᵀ, for each of some invertible matrices F."""
    with one_blas_thread():
        return np.linalg.cholesky(squared(factors)[:, ::-1, ::-1])[:, ::-1, ::-1]


def precision_factors(covariances: HostArray) -> HostArray:
    """Return the upper triangular U for which U Uᵀ is each covariance's inverse, or raise a LinAlgError."""
    if not (diagonals(covariances) > 0).all():
        raise np.linalg.LinAlgError("A variance is not positive.")
    if covariances.ndim == 2:
        return 1 / np.sqrt(covariances)

    @one_blas_thread()
    def factor() -> HostArray:
        return np.array([dtrtri(lower.T)[0] for lower in np.linalg.cholesky(covariances)])

    return factor() if covariances.size * covariances.shape[1] < MOST_QUICK_WORK else interruptibly(factor)
