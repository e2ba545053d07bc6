"""The two formulas of fuzzy c-means: memberships from distances, and centres from memberships."""

import numpy as np

from gpuclust._ops.fuzzy import FuzzySums
from gpuclust._ops.shared.rounding import LEAST_RATIO
from gpuclust._runtime.arrays import Array, HostArray, namespace


def share_out(squared: Array, m: float) -> Array:
    """Each row's memberships, in proportion to squared distance ** (-1 / (m - 1)).

    A row that lies on centres is shared among those alone.
    """
    xp = namespace(squared)
    # Ratios to the nearest centre lie in [0, 1], so no power of them overflows.
    nearest = xp.min(squared, axis=1, keepdims=True)
    ratios = xp.where(squared > nearest, nearest / xp.where(squared > 0, squared, 1.0), 1.0)
    shares = xp.where(ratios > LEAST_RATIO, ratios, 0.0) ** (1 / (m - 1))
    return shares / xp.sum(shares, axis=1, keepdims=True)


def new_centers(sums: FuzzySums, where_empty: HostArray) -> HostArray:
    """The means of the rows by weight * membership ** m."""
    return np.where(sums.masses[:, None] > 0, sums.origin + _mean_offsets(sums), where_empty)


def dispersions(sums: FuzzySums) -> HostArray:
    """For each feature, the sum of weight * membership ** m * (x - new centre)²."""
    return sums.squares - np.sum(sums.sums * _mean_offsets(sums), axis=0)


def mean_square(sums: FuzzySums) -> float:
    """The rows' mean squared distance from the new centres, by weight * membership ** m."""
    masses = float(sums.masses.sum())
    return max(float(dispersions(sums).sum()), 0) / masses if masses > 0 else 0.0


def _mean_offsets(sums: FuzzySums) -> HostArray:
    return sums.sums / np.where(sums.masses > 0, sums.masses, 1.0)[:, None]
