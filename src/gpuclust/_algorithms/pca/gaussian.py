"""The Gaussian model of probabilistic PCA (Tipping and Bishop, 1999), and the density of rows under it."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block
from gpuclust._data.offsets import offsets_of
from gpuclust._runtime.arrays import Array, HostArray, namespace, squared_norms
from gpuclust._runtime.linalg import matrix_product
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

# The least standard deviation, relative to the largest. With 0 in any direction there would be no density.
LEAST_SPREAD = np.finfo(np.float64).eps


class Gaussian(NamedTuple):
    """A covariance matrix, given by its variance along each component and one variance in every other direction."""

    components: HostArray  # orthonormal rows
    variances: HostArray  # along each component
    noise: float  # the variance in every direction that is orthogonal to them

    def invertible(self) -> "Gaussian":
        """Return the model with every variance raised to a tiny positive floor."""
        least = max(self.variances.max(initial=self.noise) * LEAST_SPREAD**2, 1e-300)
        return Gaussian(self.components, np.maximum(self.variances, least), max(self.noise, least))

    def inverted(self) -> "Gaussian":
        """Return the model whose matrix is the inverse of this one's."""
        components, variances, noise = self.invertible()
        return Gaussian(components, 1 / variances, 1 / noise)

    def matrix(self) -> HostArray:
        """Return the dense covariance matrix."""
        k, d = self.components.shape
        require_memory(8 * d * d, f"A matrix of {d:,} by {d:,} features", on=None)
        noise = self.noise if k < d else 0.0
        matrix = matrix_product(self.components.T * (self.variances - noise), self.components)
        matrix[np.diag_indices(d)] += noise
        return matrix

    def log_normaliser(self) -> float:
        """Return log det(2π C) for the covariance C, which is -2 times the log density at the mean."""
        k, d = self.components.shape
        return float(np.log(self.variances).sum()) + (d - k) * math.log(self.noise) + d * math.log(2 * math.pi)


def log_densities(block: Block, mean: Array, residual: Array, model: Gaussian, normaliser: float) -> Array:
    """Return the log density of each row of the block under a Gaussian.

    Its mean is `mean + residual`, where `residual` is what rounding to float64 lost. `model` must be invertible, with
    its arrays on the block's device, and `normaliser` is its `log_normaliser()`.
    """
    k, d = model.components.shape
    spreads = namespace(mean).sqrt(model.variances)
    from_mean = offsets_of(block, mean)

    def of_tile(part: slice) -> Array:
        offsets = from_mean.tile(part) - residual
        along = offsets @ model.components.T
        beside = squared_norms(offsets - along @ model.components) / model.noise if k < d else 0.0
        return -(squared_norms(along / spreads) + beside + normaliser) / 2

    return fill_by_tiles(of_tile, block.X, IN_CACHE // 2 * (k + d), namespace(mean).float64)


def total_log_density(block: Block, mean: Array, residual: Array, model: Gaussian, normaliser: float) -> float:
    """Return the weighted sum of the rows' log densities. Rows of weight 0 add nothing, whatever they hold."""
    return block.weighted_sum(block.where_present(log_densities(block, mean, residual, model, normaliser), 0.0))
