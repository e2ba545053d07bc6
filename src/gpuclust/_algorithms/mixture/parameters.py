"""Checking the arrays that users give a mixture: its starting parameters, and attributes that they have set."""

from typing import Any

import numpy as np

from gpuclust._algorithms.mixture.em import Model
from gpuclust._algorithms.mixture.gaussians import diagonals, precision_factors, squared, upper_factors
from gpuclust._algorithms.mixture.search import Given
from gpuclust._runtime.arrays import HostArray, to_host

ROUNDING = 1e-6  # by which weights may miss a sum of 1, or a matrix miss symmetry, as they do in float32


def checked_array(values: Any, name: str, shape: tuple[int | None, ...]) -> HostArray:
    """Return values as a finite float64 array on the host. It must have this shape, in which None is any length."""
    try:
        array = np.asarray(to_host(values), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers. {error}") from error
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        expected = f"{len(shape)} dimensions" if None in shape else f"shape {shape}"
        raise ValueError(f"{name} must have {expected}, got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    return array


def checked_start(weights: Any, means: Any, precisions: Any, model: Model, d: int) -> Given:
    """Check `weights_init`, `means_init` and `precisions_init` for a model in d features, and return copies of them."""
    return Given(
        weights=None if weights is None else _checked_weights(weights, model.k),
        means=None if means is None else checked_array(means, "means_init", (model.k, d)).copy(),
        covariances=None if precisions is None else _inverses(precisions, model, d),
    )


def _checked_weights(values: Any, k: int) -> HostArray:
    weights = checked_array(values, "weights_init", (k,))
    if weights.min() < 0 or abs(weights.sum() - 1) > ROUNDING:
        raise ValueError(
            f"weights_init must be at least 0 and sum to 1. Their least is {weights.min():g}, and "
            f"their sum is {weights.sum():g}."
        )
    return weights / weights.sum()


def _inverses(values: Any, model: Model, d: int) -> HostArray:
    """Check `precisions_init`, and return a covariance for each component."""
    given = checked_array(values, "precisions_init", model.covariance_type.shape(model.k, d))
    precisions = model.covariance_type.expanded(given, model.k, d)
    try:
        covariances = squared(precision_factors(precisions))
    except np.linalg.LinAlgError as error:
        raise ValueError("precisions_init must be positive definite.") from error
    if precisions.ndim == 3:
        roots = np.sqrt(diagonals(precisions))
        if (
            np.abs(precisions - precisions.transpose(0, 2, 1)) > ROUNDING * roots[:, :, None] * roots[:, None, :]
        ).any():
            raise ValueError("precisions_init must be symmetric.")
    return covariances


def as_upper_factors(factors: HostArray) -> HostArray:
    """Return the factors in `precisions_cholesky_` as upper triangular ones of the same precisions.

    A user who sets that attribute may well take NumPy's Cholesky factors, which are lower triangular.
    """
    if not (diagonals(factors) > 0).all():
        raise ValueError("precisions_cholesky_ must have a positive diagonal.")
    return upper_factors(factors) if factors.ndim == 3 and np.tril(factors, -1).any() else factors
