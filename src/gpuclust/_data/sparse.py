"""Sparse rows in memory. They lie on the host, and nothing here makes them dense."""

from functools import reduce
from operator import or_
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import RowGroups, Rows, Summary
from gpuclust._data.offsets import SparseOffsets
from gpuclust._data.validation import as_sparse_matrix
from gpuclust._index.distance_tables import SparseTable
from gpuclust._index.table import TableIndex
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.rounding import median_row
from gpuclust._runtime.arrays import Array, as_float64, to_host
from gpuclust._runtime.sparse import Columns, dense_groups, is_sparse, values_per_row


class SparseRows(Rows):
    """A sparse matrix that is held whole on the host, in CSR format."""

    @property
    def values_per_row(self) -> int:
        return values_per_row(self.X)

    def on_used_columns(self, *others: Array | Columns) -> Self:
        matrices = self.X, *others
        columns = reduce(or_, (x if isinstance(x, Columns) else Columns.used_by(to_host(x)) for x in matrices))
        if columns.kept is None:
            return self
        rows = self.holding(columns.narrowed(self.X))
        rows.columns = columns
        rows.n_features = columns.n_kept
        rows._magnitudes = self._magnitudes
        return rows

    def cell_means(self, rows: Dataset) -> Summary:
        """Summarise other rows by the means of their Voronoi cells: each joins the nearest of this dataset's rows.

        The means stay sparse, and hold no more values than the rows do.
        """
        block = rows.present_rows()
        weights = rows.at_given_weights(np.ones(block.n_rows) if block.weights is None else block.weights)
        index = TableIndex(SparseTable(self.X), Points(self.X))
        _, nearest = index.k_nearest(1, Points(block.X))
        cells = np.unique_inverse(nearest[:, 0]).inverse_indices  # numbered without the empty ones
        totals = np.bincount(cells, weights)
        # Each row's share of its cell's weight, so that `shares @ X` gives the cells' means.
        shares = csr_array((weights / totals[cells], (cells, np.arange(len(cells)))))
        centered = SparseOffsets(block, median_row(block.X)).stored  # or a large offset would cancel the scatter
        row_squares = (centered * centered).sum(axis=1)
        mean_squares = ((shares @ centered) ** 2).sum(axis=1)
        scatter = weights @ row_squares - totals @ mean_squares
        return Summary(as_sparse_matrix(shares @ block.X), totals, max(float(scatter), 0.0))

    def varying_features(self) -> Array:
        present = self.present(self.X)
        return present.max(axis=0).toarray().ravel() != present.min(axis=0).toarray().ravel()

    def groups(self, members: Array) -> RowGroups:
        values, columns = dense_groups(self.X, members)
        return RowGroups(values, lambda by_feature: by_feature[columns][:, None, :])

    def group_width(self, size: int) -> int:
        return min(self.n_features, 1 + size * int(np.diff(self.X.indptr).max()))

    def nudged(self, steps: Array, labels: Array) -> Array:
        """Return the rows in float64, without the steps, because moving sparse rows would make them dense."""
        return as_float64(self.X)


def kind_for(X: Array) -> type[Rows]:
    """Return the class that holds this matrix."""
    return SparseRows if is_sparse(X) else Rows


def hold(X: Array, weights: Array | None = None, source: object = None, magnitudes: Magnitudes | None = None) -> Rows:
    """Return a dataset of dense or sparse rows that are already valid."""
    return kind_for(X)(X, weights, source, magnitudes)
