"""The passes of fuzzy c-means over sparse rows."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.fuzzy import FuzzySums, ShareOut
from gpuclust._ops.sparse.centers import Centers
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.sparse import Columns, values_per_row, with_values
from gpuclust._runtime.tiles import fold_tiles, map_tiles


class FuzzySweep:
    def __init__(self, X: csr_array, weights: HostArray | None, k: int, origin: HostArray, share_out: ShareOut) -> None:
        self.X = X
        self.weights = weights
        self.origin = origin
        self.share_out = share_out
        self.memberships = np.zeros((X.shape[0], k), X.dtype)

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        earlier = self.memberships
        memberships, costs = self._shares_and_costs(centers, m, scales)
        self.memberships = memberships
        sums = _sums_of(self._moved, self.weights, self.origin, memberships, earlier, m)
        return sums._replace(objective=float(np.sum(costs if self.weights is None else costs * self.weights)))

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> HostArray:
        self.memberships, _ = self._shares_and_costs(centers, m, scales)
        return self.memberships

    def _shares_and_costs(self, centers: HostArray, m: float, scales: HostArray) -> tuple[HostArray, HostArray]:
        """Return the rows' memberships, and each row's part of the objective before its weight."""
        X = self.X if (scales == 1).all() else with_values(self.X, self.X.data * scales[self.X.indices])
        prepared = Centers(centers * scales, Columns.used_by(centers))
        memberships = np.empty_like(self.memberships)
        costs = np.empty(X.shape[0])

        def fill(rows: slice) -> None:
            squared = prepared.squared_distances(X[rows])
            memberships[rows] = shares = self.share_out(squared, m)
            # Every term of the sum of u ** m times the squared distance is u times this.
            costs[rows] = shares.max(axis=1) ** (m - 1) * squared.min(axis=1)

        map_tiles(fill, X, 128 * len(centers))
        return memberships, costs

    @cached_property
    def _moved(self) -> csr_array:
        return _measured_from(self.origin, self.X)


def membership_sums(
    X: csr_array, weights: HostArray | None, origin: HostArray, memberships: HostArray, earlier: HostArray, m: float
) -> FuzzySums:
    return _sums_of(_measured_from(origin, X), weights, origin, memberships, earlier, m)


def _measured_from(origin: HostArray, X: csr_array) -> csr_array:
    """Return X - origin in float64. The origin is a median, so it is 0 in every column that is mostly empty."""
    X = X.astype(np.float64, copy=False)
    return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(origin[None, :]) if origin.any() else X


def _sums_of(
    moved: csr_array, weights: HostArray | None, origin: HostArray, memberships: HostArray, earlier: HostArray, m: float
) -> FuzzySums:
    """Return the sums for rows from which `origin` has already been subtracted. The objective is left at 0."""
    k = memberships.shape[1]

    def tile_sums(rows: slice) -> FuzzySums:
        tile = moved[rows]
        pulls = memberships[rows].astype(np.float64) ** m
        changes = np.abs(memberships[rows] - earlier[rows])
        if weights is not None:
            pulls *= weights[rows, None]
            changes = changes[weights[rows] > 0]
        squares = pulls.sum(axis=1) @ with_values(tile, tile.data**2)
        sums = np.ascontiguousarray((tile.T @ pulls).T)
        return FuzzySums(origin, pulls.sum(axis=0), sums, squares, 0.0, float(changes.max(initial=0)))

    return fold_tiles(tile_sums, FuzzySums.combined_with, moved, 32 * (k + values_per_row(moved)), moved.shape[1] // 4)
