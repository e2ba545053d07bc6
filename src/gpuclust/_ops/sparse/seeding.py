"""The k-means++ masses of sparse rows, from squared distances that are accurate to nine digits."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.seeding import draw_rows
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.shared.rounding import float64_tolerance
from gpuclust._ops.sparse.contract import kernels
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.sparse import Columns

NO_SEED = 1e300  # each row's squared distance to the nearest seed, while there is none


class SeedingMass:
    def __init__(self, X: csr_array, weights: HostArray | None, first_row: int) -> None:
        self.products = kernels().RowProducts(Columns.used_by(X).narrowed(X))
        longest_row = int(np.diff(X.indptr).max())
        # Under this share of a seed's squared length, a squared distance from products is not accurate enough.
        self.least_share = 8 * float64_tolerance(2 * longest_row) / VALUE_ACCURACY
        self.weights = weights
        self.closest = np.full(X.shape[0], NO_SEED)  # each row's squared distance to its nearest seed
        self.add_best(np.array([first_row]))

    def draw(self, fractions: HostArray) -> HostArray:
        return draw_rows(self._masses(), fractions)

    def add_best(self, candidates: HostArray) -> HostArray:
        if not self._masses().any():
            return np.array([-1])
        closest, totals = self.products.try_seeds(candidates, self.closest, self.weights, self.least_share)
        self.closest = closest[totals.argmin()]
        return candidates[totals.argmin(axis=0, keepdims=True)]

    def _masses(self) -> HostArray:
        return self.closest if self.weights is None else self.closest * self.weights
