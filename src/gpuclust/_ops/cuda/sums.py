"""Launchers for kernels/sums.cu. Rows are added in a fixed order, with no float atomics."""

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, NARROW_FEATURES, PIECE_ROWS, TABLE_VALUES, THREADS, WARP
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, rows_per_block
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, namespace, placed_like

TABLE_BLOCKS = 2112  # more fills a large card more evenly; fewer leaves fewer tables to add


def label_sums(X: Array, weights: Array | None, n_labels: int) -> "_TableSums | _SortedSums":
    fits_table = X.shape[1] < NARROW_FEATURES and n_labels * (X.shape[1] + 2) <= TABLE_VALUES
    return (_TableSums if fits_table else _SortedSums)(X, weights, n_labels)


class _Sums:
    def __init__(self, X: Array, weights: Array | None, k: int) -> None:
        self.X, self.weights, self.k = X, weights, k
        self.n, d = X.shape
        self.rows = X, self.n, np.int32(d)
        self.heaviest_first = None if weights is None else namespace(X).argsort(-weights, stable=True)
        self.sums = Moments(*(empty(shape, np.float64) for shape in ((k, d), k, (k, d), k)))


class _TableSums(_Sums):
    def __init__(self, X: Array, weights: Array | None, k: int) -> None:
        super().__init__(X, weights, k)
        self.block_rows = rows_per_block(self.n, TABLE_BLOCKS)
        self.partial = empty((blocks_for(self.n, self.block_rows), k, X.shape[1] + 2), np.float64)
        self.firsts = placed_like(np.full(k, self.n - 1, np.int32), X)

    def moments(self, labels: Array) -> Moments:
        ranking, firsts, partial = self.heaviest_first, self.firsts, self.partial
        launch(
            "sums.first_members",
            min(blocks_for(self.n), FULL_GRID),
            self.X,
            labels,
            self.n,
            ranking,
            np.int32(self.k),
            firsts,
        )
        tables = np.int32(self.k), self.block_rows, partial
        launch("sums.sum_tables", partial.shape[0], *self.rows, self.weights, ranking, labels, firsts, *tables)
        launch("sums.add_tables", self.k, *self.rows, ranking, firsts, partial, partial.shape[0], *self.sums)
        return self.sums


class _SortedSums(_Sums):
    def moments(self, labels: Array) -> Moments:
        ranking, keys = self.heaviest_first, empty(self.n, np.int64)
        partial = empty((blocks_for(self.n, PIECE_ROWS) + self.k, self.X.shape[1] + 2), np.float64)
        launch("sums.make_keys", blocks_for(self.n), self.X, labels, self.n, ranking, keys)
        keys.sort()
        launch("sums.sum_pieces", partial.shape[0], *self.rows, self.weights, ranking, keys, partial)
        launch("sums.add_pieces", self.k, *self.rows, ranking, keys, partial, *self.sums)
        return self.sums


def update_centers(moments: Moments, centers: Array) -> tuple[Array, Array]:
    k, d = centers.shape
    results = empty((k, d), np.float64), empty((4, k), np.float64)
    launch("sums.update_centers", blocks_for(k, THREADS // WARP), centers, np.int32(k), np.int32(d), *moments, *results)
    return results
