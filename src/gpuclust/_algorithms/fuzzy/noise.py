"""Estimating the noise in rows that lie on a grid or a graph."""

import numpy as np
import scipy.special

from gpuclust._algorithms.fuzzy.windows import LayoutWindows, centered_column, rounding_of_variances
from gpuclust._runtime.arrays import Array, HostArray, as_float64, to_host

NOISE_QUANTILE = 0.25  # of the windows' variances; flatter windows hold less besides noise, but there are fewer
NOISE_SAMPLE = 1 << 16  # the most windows that the quantile is taken from; more are steadier and slower
BACKGROUND_SHARE = 0.3  # of the values in detailed regions; noise would not leave so many equal


def noise_variances(windows: LayoutWindows, X: Array, origin: Array) -> HostArray:
    """Return the `noise_variance` of each feature."""
    return np.array([noise_variance(windows, centered_column(X, origin, feature)) for feature in range(X.shape[1])])


def noise_variance(windows: LayoutWindows, column: Array) -> float:
    """Return the variance that noise alone gives a window of a float64 column, judged from the flatter windows.

    Under Gaussian noise a window's variance follows a chi-squared law, which says how far its low quantile lies below
    its mean.
    """
    freedom = max(windows.mean_size - 1, 1)
    quantile_over_mean = float(scipy.special.chdtri(freedom, 1 - NOISE_QUANTILE)) / freedom
    return _flat_variance(windows, column) / quantile_over_mean


def _flat_variance(windows: LayoutWindows, column: Array) -> float:
    """Return a low quantile of one feature's variances in the windows, leaving out blank regions and their rims.

    A blank background says nothing about the noise elsewhere. But a drawing is blank regions and edges alone, and has
    no noise, so it gets 0.
    """
    xp = windows.xp
    _, variances = windows.mean_and_variance(column)
    is_blank = windows.where_present(as_float64(variances <= rounding_of_variances(windows, column)), 0.0)
    is_judged = windows.where_present(xp.ones_like(is_blank), 0.0) > 0
    n_present = int(xp.count_nonzero(is_judged))
    n_blank = int(xp.count_nonzero(is_blank))
    if n_blank:
        is_in_blank_window = windows.mean(is_blank) > 0
        is_judged &= windows.mean(as_float64(is_in_blank_window)) == 0
    values = _sample(column[is_judged])
    is_largely_blank = n_blank >= NOISE_QUANTILE * n_present or len(values) == 0
    if is_largely_blank and _is_drawing(values, windows.mean_size):
        return 0.0
    return float(np.quantile(_sample(variances[is_judged]), NOISE_QUANTILE))


def _is_drawing(values: HostArray, window_size: float) -> bool:
    """Return whether the values outside blank regions are next to none, or fine detail on one background value."""
    return len(values) < window_size or bool(np.unique_counts(values).counts.max() > BACKGROUND_SHARE * len(values))


def _sample(values: Array) -> HostArray:
    """Return at most `NOISE_SAMPLE` evenly spaced values, on the host."""
    return to_host(values[:: 1 + values.shape[0] // NOISE_SAMPLE])
