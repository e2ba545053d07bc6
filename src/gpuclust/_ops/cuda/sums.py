"""Launchers for kernels/sums.cu. Rows are added in a fixed order, with no float atomics."""

import numpy as np

from gpuclust._ops.cuda.constants import NARROW_FEATURES, TABLE_ROWS, TABLE_VALUES
from gpuclust._ops.cuda.runtime import blocks_for, launch
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace
from gpuclust._runtime.sorting import first_by_label, sort_by_label

PIECE_ROWS = 1024  # rows of one label that one block adds; fewer spreads a large cluster over more blocks


class LabelSums:
    def __init__(self, X: Array, weights: Array | None, n_labels: int) -> None:
        self.X, self.weights, self.n_labels = X, weights, n_labels
        self.xp = xp = namespace(X)
        self.heaviest_first = None if weights is None else xp.argsort(-weights, stable=True)

    def moments(self, labels: Array) -> Moments:
        d = self.X.shape[1]
        fits_table = self.weights is None and d < NARROW_FEATURES and self.n_labels * (d + 2) <= TABLE_VALUES
        anchors, sums = self._in_tables(labels) if fits_table else self._by_sorting(labels)
        return Moments(anchors, weights=sums[:, d], sums=sums[:, :d], squares=sums[:, d + 1])

    def _in_tables(self, labels: Array) -> tuple[Array, Array]:
        X, xp, device, k, (n, d) = self.X, self.xp, device_of(self.X), self.n_labels, self.X.shape
        firsts = xp.full(k, n - 1, dtype=xp.int32, device=device)
        launch("sums.first_members", blocks_for(n), X, labels, n, firsts)
        anchors = as_float64(xp.take(X, firsts, axis=0))
        partial = xp.empty((blocks_for(n, TABLE_ROWS), k, d + 2), dtype=xp.float64, device=device)
        launch("sums.sum_tables", partial.shape[0], X, n, np.int32(d), labels, anchors, np.int32(k), partial)
        return anchors, xp.sum(partial, axis=0)

    def _by_sorting(self, labels: Array) -> tuple[Array, Array]:
        X, xp, device, k = self.X, self.xp, device_of(self.X), self.n_labels
        n, d = X.shape
        order, starts = sort_by_label(labels, k, within=self.heaviest_first)
        anchors = as_float64(xp.take(X, first_by_label(order, starts), axis=0))
        pieces = (starts[1:] - starts[:k] + (PIECE_ROWS - 1)) // PIECE_ROWS
        first_pieces = xp.cumulative_sum(pieces, axis=0, include_initial=True)

        most_pieces = n // PIECE_ROWS + k
        partial, sums = (xp.empty((size, d + 2), dtype=xp.float64, device=device) for size in (most_pieces, k))
        layout = order, starts, first_pieces, np.int32(k), np.int32(PIECE_ROWS)
        launch("sums.sum_pieces", most_pieces, X, np.int32(d), self.weights, anchors, *layout, partial)
        launch("sums.add_pieces", k, partial, np.int32(d + 2), first_pieces, sums)
        return anchors, sums
