"""The guided filter (He, Sun and Tang, 2010) over any window mean, and the noise that it is set by."""

import numpy as np
import scipy.special

from gpuclust._algorithms.fuzzy.neighborhoods import WindowMean
from gpuclust._runtime.arrays import Array, as_float64, cast, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import run_tiles

NOISE_QUANTILE = 0.25  # of the windows' variances; such flat windows hold little but noise
NOISE_SAMPLE = 1 << 16
ROUNDING = 1e-9  # of the largest variance in a window
MOST_TEMPORARY_BYTES = 3 << 27  # of all threads together


class MeanFilter:
    """In each window, values get a ridge fit to each feature of the guide. Absent rows keep their values."""

    def __init__(self, mean: WindowMean, guide: Array, origin: Array, feature_weights: Array, ridges: Array) -> None:
        self.mean, self.guide, self.origin = mean, guide, origin
        self.centers, self.steepness = [], []
        for feature in range(guide.shape[1]):
            center, variance = _local_moments(mean, _column(guide, origin, feature))
            self.centers.append(center)
            self.steepness.append(feature_weights[feature] / (variance + ridges[feature]))

    def apply(self, values: Array) -> Array:
        result = self.mean.xp.empty_like(values)
        column_bytes = (64 + 16 * self.mean.terms_per_row) * values.shape[0]

        def fill(part: slice) -> None:
            result[:, part] = cast(self._filtered(as_float64(values[:, part])), values.dtype)

        parts = spans(values.shape[1], tile_rows(values, column_bytes))
        part_bytes = column_bytes * parts[0].stop
        for wave in spans(len(parts), max(1, MOST_TEMPORARY_BYTES // part_bytes)):
            run_tiles(fill, values, parts[wave], part_bytes)
        return result

    def _filtered(self, values: Array) -> Array:
        xp, local = self.mean.xp, self.mean(values)
        intercepts, result = xp.asarray(local, copy=True), xp.zeros_like(local)
        for feature, center in enumerate(self.centers):
            column = _column(self.guide, self.origin, feature)
            slopes = self.mean(column * values)
            slopes -= center * local
            slopes *= self.steepness[feature]
            intercepts -= slopes * center
            result += self.mean(slopes) * column
        return self.mean.where_present(result + self.mean(intercepts), values)


def noise_variances(mean: WindowMean, X: Array, origin: Array) -> list[float]:
    """For each feature, the variance that noise alone gives a window, judged from the flatter windows."""
    freedom = max(mean.usual_size - 1, 1)
    quantile_of_noise = scipy.special.chdtri(freedom, 1 - NOISE_QUANTILE) / freedom
    found = []
    for feature in range(X.shape[1]):
        variances = _local_moments(mean, _column(X, origin, feature))[1][:, 0]
        variances = variances if mean.is_present is None else variances[mean.is_present]
        sample = to_host(variances[:: 1 + variances.shape[0] // NOISE_SAMPLE])
        flat = float(np.quantile(sample, NOISE_QUANTILE))
        found.append(float(flat / quantile_of_noise) if flat > ROUNDING * sample.max() else 0.0)
    return found


def denoised(mean: WindowMean, X: Array, origin: Array, noise: list[float]) -> Array:
    """X guided by itself: each window keeps the share of its variance that is not noise, as in Lee's filter (1980).

    The features judge that share together, as an edge shows in all of them.
    """
    xp, noisy = mean.xp, [feature for feature, variance in enumerate(noise) if variance > 0]
    if not noisy:
        return X
    excess = sum(_local_moments(mean, _column(X, origin, feature))[1] / noise[feature] for feature in noisy)
    slopes = 1 - len(noisy) / xp.where(excess > len(noisy), excess, float(len(noisy)))
    mean_slopes, result = mean(slopes), xp.asarray(X, copy=True)
    for feature in noisy:
        column = _column(X, origin, feature)
        smooth = mean_slopes * column + mean((1 - slopes) * mean(column))
        result[:, feature : feature + 1] = cast(origin[feature] + mean.where_present(smooth, column), X.dtype)
    return result


def _column(X: Array, origin: Array, feature: int) -> Array:
    return as_float64(X[:, feature : feature + 1]) - origin[feature]


def _local_moments(mean: WindowMean, columns: Array) -> tuple[Array, Array]:
    centers = mean(columns)
    variances = mean(columns * columns) - centers * centers
    return centers, mean.xp.where(variances > 0, variances, 0.0)
