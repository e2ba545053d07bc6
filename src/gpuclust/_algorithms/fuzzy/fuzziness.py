"""The exponent m: which values to try, and how to tell that one is too large."""

import math
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_real
from gpuclust._runtime.arrays import Array, as_float64, to_host
from gpuclust._runtime.linalg import column_products, eigenvectors, mean_and_variance
from gpuclust._runtime.progress import warn

COLLAPSED_COSINE = 0.99  # two clusters whose memberships agree this well are one
MOST_SAMPLE_ROWS, LEAST_SAMPLE_ROWS = 20_000, 500
MOST_SAMPLE_WORK = 2e9  # rows times features squared


def check_exponent(m: Any) -> float | None:
    return None if isinstance(m, str) and m == "auto" else check_real(m, "m, if not 'auto',", above=1)


def safe_exponent(n_dimensions: int) -> float:
    """In d dimensions, all centres collapsing onto the mean is stable only for m above d / (d - 2)."""
    return min(2.0, 1 + 2 / max(n_dimensions, 1))


def exponents_to_try(rows: Rows, safe_m: float) -> list[float]:
    """Halfway to where all centres collapse, and then nearer the safe value, in case some do so sooner."""
    if safe_m == 2:
        return [safe_m]
    share = _largest_direction_share(rows)
    graded = 2.0 if share >= 1 / 3 else (1 + 1 / (1 - 2 * share)) / 2
    return [m for m in (graded, (1 + graded) / 2, (3 + graded) / 4) if m > safe_m] + [safe_m]


def _largest_direction_share(rows: Rows) -> float:
    """The top eigenvalue λ of the mean of uuᵀ, for the centred rows' unit vectors u.

    Collapse is stable from m = 1 / (1 - 2λ) on (Yu, Cheng and Huang, 2004).
    """
    size = min(MOST_SAMPLE_ROWS, max(LEAST_SAMPLE_ROWS, int(MOST_SAMPLE_WORK / rows.n_features**2)))
    chosen, weights = rows.sample_by_weight(size, np.random.default_rng(0))
    X = to_host(as_float64(rows.xp.take(rows.X, chosen, axis=0)))
    weights = np.ones(len(X)) if weights is None else to_host(weights)
    offsets = X - mean_and_variance(X, weights)[0]
    squared = np.sum(offsets * offsets, axis=1)
    units = offsets * (np.sqrt(weights / weights.sum()) / np.sqrt(np.where(squared > 0, squared, 1)))[:, None]
    return float(eigenvectors(column_products(units if len(X) >= X.shape[1] else units.T, None), 1)[0][0])


def collapse_sample(values: Array) -> Array:
    return values[:: math.ceil(values.shape[0] / MOST_SAMPLE_ROWS), :]


def has_collapsed(memberships: Array) -> bool:
    products = to_host(column_products(collapse_sample(memberships), None))
    norms = np.sqrt(np.diag(products))
    return bool(np.triu(products > COLLAPSED_COSINE * np.outer(norms, norms), 1).any())


def warn_if_collapsed(memberships: Array, m: float, safe_m: float) -> bool:
    if collapsed := m > safe_m and has_collapsed(memberships):
        warn(
            f"m={m:g} is too large for this data: clusters have collapsed onto each other, and share the same "
            "memberships. Use m='auto'.",
            ConvergenceWarning,
        )
    return collapsed
