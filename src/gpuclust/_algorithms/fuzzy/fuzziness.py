"""The exponent m: which values to try, and how to tell that one is too large."""

import math
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_real
from gpuclust._data.sparse import hold
from gpuclust._runtime.arrays import Array, as_float64, to_host
from gpuclust._runtime.linalg import column_products, eigenvectors, mean_and_variance
from gpuclust._runtime.progress import warn
from gpuclust._runtime.sparse import dense

COLLAPSED_COSINE = 0.99  # two clusters whose memberships agree this well are one
MOST_SAMPLE_ROWS = 20_000  # for choosing m and detecting a collapse; more are steadier and slower
LEAST_SAMPLE_ROWS = 500  # for choosing m, however many features there are; fewer overstate the top eigenvalue
MOST_SAMPLE_WORK = 2e9  # rows times features squared; it shrinks the sample to bound the time on wide rows


def check_exponent(m: Any) -> float | None:
    """Check the user's m, and return it as a float, or None for "auto"."""
    return None if isinstance(m, str) and m == "auto" else check_real(m, "m, if not 'auto',", above=1)


def safe_exponent(n_dimensions: int) -> float:
    """Return an m, at most 2, at which the centres don't all collapse onto the mean of rows in this many dimensions.

    In d dimensions, that collapse is stable only for m above d / (d - 2), which is more than 1 + 2 / d.
    """
    return min(2.0, 1 + 2 / max(n_dimensions, 1))


def exponents_to_try(rows: Rows, safe_m: float) -> list[float]:
    """Return the candidates for m="auto", largest first and ending with `safe_m`.

    The first is halfway from 1 to where all centres collapse, and at most 2. Each next one is half as far from 1, in
    case some centres collapse sooner.
    """
    if safe_m == 2:
        return [safe_m]
    share = _largest_direction_share(rows)
    first = 2.0 if share >= 1 / 3 else (1 + 1 / (1 - 2 * share)) / 2
    return [m for m in (first, (1 + first) / 2, (3 + first) / 4) if m > safe_m] + [safe_m]


def _largest_direction_share(rows: Rows) -> float:
    """Return the top eigenvalue λ of the mean of uuᵀ, for the unit vectors u of a sample of the centred rows.

    Collapse is stable from m = 1 / (1 - 2λ) on (Yu, Cheng and Huang, 2004).
    """
    size = min(MOST_SAMPLE_ROWS, max(LEAST_SAMPLE_ROWS, int(MOST_SAMPLE_WORK / rows.n_features**2)))
    chosen, weights = rows.sample_by_weight(size, np.random.default_rng(0))
    xp = rows.xp
    X = dense(hold(xp.take(rows.X, chosen, axis=0)).on_used_columns().X)
    offsets = as_float64(X) - mean_and_variance(X, weights)[0]
    squared = xp.sum(offsets * offsets, axis=1)
    shares = 1 / X.shape[0] if weights is None else weights / xp.sum(weights)
    units = offsets * xp.sqrt(shares / xp.where(squared > 0, squared, 1.0))[:, None]
    tall = units if X.shape[0] >= X.shape[1] else units.T  # both have the same top eigenvalue; this product is smaller
    eigenvalues, _ = eigenvectors(to_host(column_products(tall, None)), 1, like=X)
    return float(eigenvalues[0])


def collapse_sample(values: Array) -> Array:
    """Return at most `MOST_SAMPLE_ROWS` evenly spaced rows, on which to look for a collapse."""
    return values[:: math.ceil(values.shape[0] / MOST_SAMPLE_ROWS), :]


def has_collapsed(memberships: Array) -> bool:
    """Return whether two clusters have nearly the same memberships, by the cosine between their columns."""
    products = to_host(column_products(collapse_sample(memberships), None))
    norms = np.sqrt(np.diag(products))
    return bool(np.triu(products > COLLAPSED_COSINE * np.outer(norms, norms), 1).any())


def warn_if_collapsed(memberships: Array, m: float, safe_m: float) -> bool:
    """Warn if m is above `safe_m` and two clusters have collapsed onto each other. Return whether it warned."""
    if collapsed := m > safe_m and has_collapsed(memberships):
        warn(
            f"m={m:g} is too large for this data: clusters have collapsed onto each other, and share the same "
            "memberships. Use m='auto'.",
            ConvergenceWarning,
        )
    return collapsed
