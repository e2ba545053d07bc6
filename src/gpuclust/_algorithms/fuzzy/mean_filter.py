"""The guided filter (He, Sun and Tang, 2010) over any window mean, and the noise that it is set by."""

import numpy as np
import scipy.special

from gpuclust._algorithms.fuzzy.neighborhoods import WindowMean
from gpuclust._runtime.arrays import Array, HostArray, as_float64, cast, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import run_tiles

NOISE_QUANTILE = 0.25  # of the windows' variances; such flat windows hold little but noise
NOISE_SAMPLE = 1 << 16
ROUNDING = 2.0**-52  # of the largest square, for each term of a running total
BACKGROUND_SHARE = 0.3  # of the values in detailed regions; noise would not leave so many equal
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
    """Return, for each feature, the variance that noise alone gives a window, judged from the flatter windows."""
    freedom = max(mean.usual_size - 1, 1)
    quantile_of_noise = float(scipy.special.chdtri(freedom, 1 - NOISE_QUANTILE)) / freedom
    return [_flat_variance(mean, _column(X, origin, feature)) / quantile_of_noise for feature in range(X.shape[1])]


def _flat_variance(mean: WindowMean, column: Array) -> float:
    """Return a low quantile of one feature's variances in the windows, leaving out blank regions and their rims.

    A blank background says nothing about the noise elsewhere. But a drawing is blank regions and edges alone, and has
    no noise: next to nothing is left of it, or what is left is fine detail on one background value.
    """
    xp = mean.xp
    variances = _local_moments(mean, column)[1]
    rounding = ROUNDING * mean.longest_total * float(xp.max(mean.where_present(column * column, 0.0)))
    is_blank = mean.where_present(as_float64(variances <= rounding), 0.0)
    is_judged = mean.where_present(xp.ones_like(is_blank), 0.0) > 0
    n_present = int(xp.count_nonzero(is_judged))
    n_blank = int(xp.count_nonzero(is_blank))
    if n_blank:
        is_judged &= mean(as_float64(mean(is_blank) > 0)) == 0
    values, variances = (_sample(x[is_judged]) for x in (column, variances))
    if n_blank >= NOISE_QUANTILE * n_present or len(values) == 0:
        is_drawing = len(values) < mean.usual_size or np.unique_counts(values).counts.max() > BACKGROUND_SHARE * len(
            values
        )
        if is_drawing:
            return 0.0
    return float(np.quantile(variances, NOISE_QUANTILE))


def _sample(values: Array) -> HostArray:
    return to_host(values[:: 1 + values.shape[0] // NOISE_SAMPLE])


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
