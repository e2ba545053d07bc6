"""Linear maps of the features, under which k-means may see clusters that it misses in the units as given.

Each function takes a sample and the one Gaussian that fits it. It returns the map as a *factor* of that Gaussian's
kind: an upper triangular matrix by which to multiply the centred rows, or a diagonal.
"""

import numpy as np
from scipy.linalg import solve_triangular

from gpuclust._algorithms.mixture.gaussians import Mixture, diagonals, upper_factors
from gpuclust._data.in_memory import Rows
from gpuclust._data.offsets import Offsets
from gpuclust._runtime.arrays import Array, HostArray, as_float64, cast, squared_norms, to_host
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.linalg import column_products, eigenvectors, mean_and_variance

MOST_STRETCH = 2.0  # the most by which a kurtosis can fall short of a Gaussian's; outliers can pass it by far more
LEAST_STRETCH = 0.1  # of a direction that looks Gaussian; lower hides clusters that only happen to have its kurtosis


def standardized(sample: Rows, overall: Mixture) -> HostArray:
    """Return the factor that divides each feature by its standard deviation."""
    scales = 1 / np.sqrt(diagonals(overall.covariances)[0])
    return scales if overall.factors.ndim == 2 else np.diag(scales)


def least_gaussian(sample: Rows, overall: Mixture) -> HostArray:
    """Return the factor that whitens the rows, and then stretches each direction by how far it is from Gaussian.

    Long clusters that lie side by side have most of their variance along them, so k-means cuts across. But the
    direction that parts them has several modes, which its kurtosis shows. For matrices, those directions are the
    eigenvectors of the fourth moments, as in invariant coordinate selection.
    """
    whitening = overall.factors[0]
    whitened = as_float64(mapped(sample, overall, whitening))
    if whitening.ndim == 1:
        kurtoses = to_host(mean_and_variance(whitened**4, sample.weights)[0])
        return whitening * _stretches(kurtoses - 3)
    squares = squared_norms(whitened)
    shares = (squares if sample.weights is None else squares * sample.weights) / sample.total_weight
    moments, directions = eigenvectors(to_host(column_products(whitened, shares)))
    n_dimensions = float(sample.xp.sum(shares))  # fewer than the features, if some are constant or collinear
    with one_blas_thread():
        stretch = directions * _stretches(moments - (n_dimensions + 2))
        return whitening @ upper_factors(stretch[None])[0]


def mapped(sample: Rows, overall: Mixture, factor: HostArray) -> Array:
    """Return the sample's rows, less their mean and times the factor, in their own dtype."""
    mean, factor = sample.on_device(overall.means[0]), sample.on_device(np.ascontiguousarray(factor))
    if factor.ndim == 1:
        return cast((as_float64(sample.X) - mean) * factor, sample.X.dtype)
    return Offsets(sample.whole, mean).affine(factor, sample.xp.zeros_like(mean))


def unmapped(points: HostArray, overall: Mixture, factor: HostArray) -> HostArray:
    """Return the rows that `mapped` takes to these points."""
    if factor.ndim == 1:
        return overall.means + points / factor
    with one_blas_thread():
        return overall.means + solve_triangular(factor, points.T, trans="T", check_finite=False).T


def _stretches(excess_kurtoses: HostArray) -> HostArray:
    return np.clip(np.abs(excess_kurtoses), LEAST_STRETCH, MOST_STRETCH)
