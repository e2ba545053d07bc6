"""How a model from a pickle of format 2 or 3 cleans the rows of a grid or a graph.

Its centres and its labels came from rows that were cleaned this way, so its predictions must use it too.
"""

from gpuclust._algorithms.fuzzy.windows import LayoutWindows, centered_column
from gpuclust._runtime.arrays import Array, cast


def denoised_together(windows: LayoutWindows, X: Array, origin: Array, noise: list[float]) -> Array:
    """Return X after Lee's filter, in which all features judge together what share of a window's variance to keep.

    `noise` has each feature's noise variance. Rows of weight 0 and features without noise are not smoothed.
    """
    xp = windows.xp
    noisy = [feature for feature, variance in enumerate(noise) if variance > 0]
    if not noisy:
        return X

    def variance_over_noise(feature: int) -> Array:
        _, variances = windows.mean_and_variance(centered_column(X, origin, feature))
        return variances / noise[feature]

    excess = sum(map(variance_over_noise, noisy))  # noise alone gives 1 for each feature
    slopes = 1 - len(noisy) / xp.where(excess > len(noisy), excess, float(len(noisy)))
    mean_slopes = windows.mean(slopes)
    result = xp.asarray(X, copy=True)
    for feature in noisy:
        column = centered_column(X, origin, feature)
        smooth = mean_slopes * column + windows.mean((1 - slopes) * windows.mean(column))
        result[:, feature : feature + 1] = cast(origin[feature] + windows.where_present(smooth, column), X.dtype)
    return result
