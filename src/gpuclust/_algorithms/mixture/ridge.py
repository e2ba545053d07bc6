"""What is added to each variance, so that no component collapses onto a few rows.

One absolute amount swamps data in small units, and vanishes beside large ones. So by default it follows the data.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.sample import uniform_sample
from gpuclust._data.dataset import Block, Dataset
from gpuclust._runtime.arrays import Array, HostArray, as_float64, down_columns, namespace, to_host
from gpuclust._runtime.tiles import fold_tiles

SHARE_OF_VARIANCE = 1e-9  # of a component's own; it keeps collinear features invertible, and blurs thinner clusters
SHARE_OF_STEP = 1e-6  # of the squared step between a feature's values; for integers, that is scikit-learn's default
SHARE_OF_ROUNDING = 1e-14  # of the sum of squares from which a variance is taken; it outweighs that sum's rounding
LEAST_FLOOR = 1e-300  # a step may be so small that its square vanishes
STEP_SAMPLE = 1000  # rows in which the steps are measured; more give smaller steps for continuous features


class Ridge(NamedTuple):
    """The amounts to add to the variances."""

    floors: HostArray  # (d,) for each feature, whatever the component
    share: float  # of each component's own variances

    def amounts(self, variances: HostArray, mean_squares: HostArray) -> HostArray:
        """Return what to add to (k, d) variances, which were found by subtracting from these mean squares."""
        rounding = SHARE_OF_ROUNDING if self.floors.any() else 0.0
        return self.floors + self.share * variances + rounding * mean_squares


def ridge_for(rows: Dataset, reg_covar: float | None, is_spherical: bool) -> Ridge:
    """Return the ridge that the `reg_covar` parameter asks for. None stands for "auto"."""
    if reg_covar is not None:
        return Ridge(np.full(rows.n_features, reg_covar), share=0.0)
    steps = feature_steps(rows)
    if is_spherical:  # one variance serves all features, so the coarsest of them must not swamp the others
        steps = np.full_like(steps, steps.min(where=steps > 0, initial=steps.max()))
    floors = SHARE_OF_STEP * np.where(steps > 0, steps, 1.0) ** 2
    return Ridge(np.maximum(floors, LEAST_FLOOR), SHARE_OF_VARIANCE)


def feature_steps(rows: Dataset) -> HostArray:
    """Return the median gap between each feature's distinct values in a sample, or 0 if the feature is constant."""
    if rows.n_present <= STEP_SAMPLE:
        sample = to_host(rows.present_rows().X)
    else:
        sample = to_host(uniform_sample(rows, STEP_SAMPLE, np.random.default_rng(0)).X)
    ordered = np.sort(sample.astype(np.float64), axis=0)
    gaps = np.sort(np.diff(ordered, axis=0, prepend=ordered[:1]), axis=0)
    n_positive = np.count_nonzero(gaps, axis=0)
    steps = gaps[-1 - n_positive // 2, np.arange(rows.n_features)]
    if steps.all() or rows.n_present <= STEP_SAMPLE:
        return steps
    # A feature that is constant in the sample may have a few other values elsewhere.
    ranges = rows.fold(_largest_differences, lambda a, b: np.maximum(a, b), rows.on_device(ordered[0]))
    return np.where(steps > 0, steps, ranges)


def _largest_differences(block: Block, usual: Array) -> HostArray:
    """Return how far each feature gets from its `usual` value, among a block's rows of positive weight."""
    xp = namespace(block.X)

    def of_tile(part: slice) -> Array:
        differences = xp.abs(as_float64(block.X[part, :]) - usual)
        if block.weights is not None:
            differences = xp.where(block.weights[part][:, None] > 0, differences, 0.0)
        return down_columns(xp.max, differences)

    return to_host(fold_tiles(of_tile, xp.maximum, block.X, 32 * block.X.shape[1]))
