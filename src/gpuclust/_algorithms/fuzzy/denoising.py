"""Removing the noise from rows that lie on a grid or a graph.

The features are first rotated to the principal axes of their local detail. In a photograph, one axis then holds the
brightness with nearly all the edges, and the others hold colour, which is smooth. Each axis goes through Lee's filter
(1980), in which a window keeps only the share of its variance that is not noise.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.fuzzy.noise import noise_variance
from gpuclust._algorithms.fuzzy.windows import LayoutWindows, centered_column
from gpuclust._runtime.arrays import Array, HostArray, as_float64, cast, device_of, placed_like, to_host
from gpuclust._runtime.linalg import column_products, eigenvectors
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

# A window's variance must pass the noise's by this factor to count as detail, as noise alone often does.
NOISE_MARGIN = 1.3
LEAST_SLOPE = 0.2  # a window votes by 1 / (its slope + this); lower lets flat windows outvote those across an edge more
# The least noise on an axis, in units of the features' own noise; less is the rounding of features that move together.
LEAST_NOISE = 1e-9


class NoiseModel(NamedTuple):
    """The axes along which rows are cleaned, as columns, and the noise along them."""

    to_axes: HostArray  # (d, axes) from a row's features to its coordinates
    from_axes: HostArray  # (d, axes) the features' changes for a unit step along each axis
    variances: HostArray  # (axes,) what noise alone gives a window


class Cleaned(NamedTuple):
    """Rows without their noise, and how flat the place of each one is."""

    X: Array
    flatness: Array  # (n, 1): 1 where the row's window holds only noise, and falling towards 0 at an edge


def fit_noise_model(windows: LayoutWindows, X: Array, origin: Array, noise: HostArray) -> NoiseModel:
    """Return the principal axes of the rows' local detail, in units of each feature's noise variance.

    A feature without noise has no part in them. Noise may be shared between features, so it is measured on each axis.
    """
    xp = windows.xp
    noisy = np.flatnonzero(noise > 0)
    to_axes = np.zeros((X.shape[1], len(noisy)))
    if not len(noisy):
        return NoiseModel(to_axes, to_axes, np.zeros(0))
    deviations = np.sqrt(noise)
    details = xp.empty((X.shape[0], len(noisy)), dtype=X.dtype, device=device_of(X))
    for at, feature in enumerate(noisy.tolist()):
        column = centered_column(X, origin, feature)
        detail = windows.where_present(column - windows.mean(column), 0.0)
        details[:, at : at + 1] = cast(detail / float(deviations[feature]), X.dtype)
    _, axes = eigenvectors(to_host(column_products(details, None)))
    del details
    to_axes[noisy] = axes / deviations[noisy, None]
    variances = np.array([noise_variance(windows, _coordinates(X, origin, axis)) for axis in to_axes.T])
    has_noise = variances > LEAST_NOISE
    return NoiseModel(to_axes[:, has_noise], (to_axes * noise[:, None])[:, has_noise], variances[has_noise])


def denoised(windows: LayoutWindows, X: Array, origin: Array, model: NoiseModel) -> Cleaned:
    """Return X with the noise taken from each of the model's axes. Rows of weight 0 are left as they are."""
    xp = windows.xp
    n_axes = len(model.variances)
    excess = xp.zeros((X.shape[0], 1), dtype=xp.float64, device=device_of(X))  # the windows' variances over the noise's
    if not n_axes:
        return Cleaned(X, excess)
    moves = xp.empty((X.shape[0], n_axes), dtype=X.dtype, device=device_of(X))
    for at, noise in enumerate(model.variances.tolist()):
        column = _coordinates(X, origin, model.to_axes[:, at])
        means, variances = windows.mean_and_variance(column)
        variances /= noise
        excess += variances / n_axes
        moves[:, at : at + 1] = cast(_lee_filter_moves(windows, column, means, variances), X.dtype)

    from_axes = placed_like(model.from_axes, X).T
    clean = fill_by_tiles(
        lambda rows: X[rows, :] + as_float64(moves[rows, :]) @ from_axes, X, IN_CACHE * X.shape[1], X.dtype, X.shape[1:]
    )
    return Cleaned(clean, 1 / xp.where(excess > 1, excess * excess, 1.0))


def _coordinates(X: Array, origin: Array, axis: HostArray) -> Array:
    """Return the rows' coordinates on one axis, measured from the origin, as a float64 column."""
    direction = placed_like(axis[:, None], X)
    return fill_by_tiles(
        lambda rows: (as_float64(X[rows, :]) - origin) @ direction, X, 64 * X.shape[1], origin.dtype, (1,)
    )


def _lee_filter_moves(windows: LayoutWindows, column: Array, means: Array, variances: Array) -> Array:
    """Return how far Lee's filter moves each value, given the windows' means and variances. The noise's is 1.

    Each window would move its members towards its mean by the share of its variance that is noise. A row takes the mean
    of those moves over its windows, in which flat ones count for more.
    """
    noise_shares = NOISE_MARGIN / windows.xp.where(variances > NOISE_MARGIN, variances, NOISE_MARGIN)
    votes = 1 / ((1 + LEAST_SLOPE) - noise_shares)
    pulls = votes * noise_shares
    moves = windows.mean(pulls * means) - windows.mean(pulls) * column
    return windows.where_present(moves / windows.where_present(windows.mean(votes), 1.0), 0.0)
