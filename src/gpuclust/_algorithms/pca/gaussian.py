"""The Gaussian that a fitted PCA stands for (Tipping and Bishop, 1999): its components, and even noise beside them."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block
from gpuclust._data.offsets import offsets_of
from gpuclust._runtime.arrays import Array, HostArray, namespace, squared_norms
from gpuclust._runtime.linalg import matrix_product
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles

LEAST_SPREAD = np.finfo(np.float64).eps  # of the largest; a direction with none would have no density


class Gaussian(NamedTuple):
    components: HostArray
    variances: HostArray
    noise: float

    def invertible(self) -> "Gaussian":
        least = max(self.variances.max(initial=self.noise) * LEAST_SPREAD**2, 1e-300)
        return Gaussian(self.components, np.maximum(self.variances, least), max(self.noise, least))

    def inverted(self) -> "Gaussian":
        components, variances, noise = self.invertible()
        return Gaussian(components, 1 / variances, 1 / noise)

    def matrix(self) -> HostArray:
        k, d = self.components.shape
        require_memory(8 * d * d, f"A matrix of {d:,} by {d:,} features", on=None)
        noise = self.noise if k < d else 0.0
        matrix = matrix_product(self.components.T * (self.variances - noise), self.components)
        matrix[np.diag_indices(d)] += noise
        return matrix

    def log_normaliser(self) -> float:
        k, d = self.components.shape
        return float(np.log(self.variances).sum()) + (d - k) * math.log(self.noise) + d * math.log(2 * math.pi)


def log_densities(block: Block, mean: Array, residual: Array, model: Gaussian, normaliser: float) -> Array:
    """`model` is invertible, and its arrays lie with the block. `residual` is what rounding took from the mean."""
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
    return block.weighted_sum(block.where_present(log_densities(block, mean, residual, model, normaliser), 0.0))
