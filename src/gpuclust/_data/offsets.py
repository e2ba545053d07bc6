"""Sparse rows measured from a dense origin, without filling them."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._runtime.arrays import HostArray, as_float64
from gpuclust._runtime.sparse import with_values


class SparseOffsets:
    """X - origin is `stored - rest`.

    Only a column that is mostly stored can lie far from 0 beside its spread. Those are moved in `stored`, so that
    taking `rest` from sums afterwards cancels no digits.
    """

    def __init__(self, X: csr_array, origin: HostArray, weights: HostArray | None = None) -> None:
        n, d = X.shape
        self.weights = np.ones(n) if weights is None else weights
        shares = np.bincount(X.indices, None if weights is None else np.repeat(weights, np.diff(X.indptr)), d)
        is_moved = (2 * shares > self.weights.sum()) & (origin != 0)
        self.stored, self.rest = as_float64(X), np.where(is_moved, 0.0, origin)
        if is_moved.any():
            self.stored = self.stored - csr_array(np.ones((n, 1))) @ csr_array(origin[None, :] * is_moved)

    def times(self, basis: HostArray) -> HostArray:
        return self.stored @ basis - self.rest @ basis

    def sums_and_squares(self) -> tuple[HostArray, HostArray]:
        sums, total = self.weights @ self.stored, self.weights.sum()
        squares = self.weights @ with_values(self.stored, self.stored.data**2)
        return sums - total * self.rest, squares - self.rest * (2 * sums - total * self.rest)

    def sums_and_products(self) -> tuple[HostArray, HostArray]:
        sums, total = self.weights @ self.stored, self.weights.sum()
        products = (self.stored.T @ csr_array(self.stored * self.weights[:, None])).toarray()
        products -= np.outer(sums, self.rest) + np.outer(self.rest, sums - total * self.rest)
        return sums - total * self.rest, products
