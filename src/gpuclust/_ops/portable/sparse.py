"""The arithmetic of sparse rows, on SciPy. `_ops/sparse/contract.py` states what each name does."""

from operator import add
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.shared.exact import Binning, split, two_product
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR
from gpuclust._ops.sparse.contract import UNSURE
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.sparse import row_of_each_value, values_per_row, with_values
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles

BYTES_PER_VALUE = 64  # of the temporaries that a stored value needs


class CenterProducts:
    def __init__(self, centers: HostArray, earlier: Any) -> None:
        self._by_feature = np.ascontiguousarray(centers.T)
        self.norms = np.sum(centers * centers, axis=1)

    def estimates(self, X: csr_array) -> tuple[HostArray, HostArray]:
        row_norms = squared_lengths(X)
        return (row_norms[:, None] + self.norms) - 2 * (_in_float64(X) @ self._by_feature), row_norms

    def sure_labels(self, X: csr_array, tolerance: float) -> HostArray:
        def of_tile(rows: slice) -> HostArray:
            squared, row_norms = self.estimates(X[rows])
            errors = tolerance * (row_norms[:, None] + self.norms) + FLOAT64_FLOOR
            in_reach = squared - errors <= (squared + errors).min(axis=1, keepdims=True)
            return np.where(in_reach.sum(axis=1) == 1, in_reach.argmax(axis=1), UNSURE)

        return fill_by_tiles(of_tile, X, 40 * len(self.norms) + BYTES_PER_VALUE * values_per_row(X), np.int32)


class RowProducts:
    def __init__(self, X: csr_array) -> None:
        self._rows = X
        self._by_feature = csr_array(_in_float64(X).T)
        self._norms = squared_lengths(X)

    def lower_bounds(self, queries: csr_array, tolerance: float) -> HostArray:
        lower = (_in_float64(queries) @ self._by_feature).toarray()
        lower *= -2
        lower += (1 - tolerance) * (squared_lengths(queries)[:, None] + self._norms) - FLOAT64_FLOOR
        return lower

    def try_seeds(
        self, candidates: HostArray, closest: HostArray, weights: HostArray | None, least_share: float
    ) -> tuple[HostArray, HostArray]:
        squared = self.lower_bounds(self._rows[candidates], 0.0)
        trials, rows = np.nonzero(squared <= least_share * self._norms[candidates, None])
        squared[trials, rows] = pair_squares(self._rows, candidates[trials], self._rows, rows)
        after = np.minimum(squared, closest)
        return after, np.sum(after if weights is None else after * weights, axis=1)


def pair_squares(A: csr_array, a_rows: HostArray, B: csr_array, b_rows: HostArray) -> HostArray:
    def of_tile(pairs: slice) -> HostArray:
        return squared_lengths(_in_float64(A[a_rows[pairs]]) - _in_float64(B[b_rows[pairs]]))

    if len(a_rows) == 0:
        return np.empty(0)
    return fill_by_tiles(of_tile, a_rows, BYTES_PER_VALUE * (values_per_row(A) + values_per_row(B)), np.float64)


def repeats_no_column(X: csr_array) -> bool:
    return X.has_canonical_format


def squared_lengths(X: csr_array) -> HostArray:
    return _row_sums(X, np.square(X.data, dtype=np.float64))


def squared_to_own(X: csr_array, centers: HostArray, labels: HostArray, norms: HostArray) -> HostArray:
    def of_tile(rows: slice) -> HostArray:
        tile = X[rows]
        center_values = centers[labels[rows][row_of_each_value(tile)], tile.indices]
        where_stored = _row_sums(tile, (tile.data - center_values) ** 2)
        where_zero = norms[rows] - _row_sums(tile, center_values**2)
        return where_stored + where_zero

    return fill_by_tiles(of_tile, X, BYTES_PER_VALUE * values_per_row(X), np.float64)


def there_and_back(
    X: csr_array, weights: HostArray, vectors: HostArray, shifts: HostArray
) -> tuple[HostArray, HostArray]:
    along = (X @ vectors.T - shifts) * weights[:, None]
    return (X.T @ along).T, along.sum(axis=0)


def move_rows(
    X: csr_array, weights: HostArray | None, earlier: HostArray, labels: HostArray, binning: Binning, table: HostArray
) -> None:
    def signed_weights(rows: HostArray, sign: float) -> HostArray:
        return np.full(len(rows), sign) if weights is None else weights[rows] * (sign * binning.weight_scale)

    moved = np.flatnonzero(labels != earlier)
    for part in spans(len(moved), tile_rows(X, 2 * BYTES_PER_VALUE * values_per_row(X))):
        joining = moved[part]
        leaving = joining[earlier[joining] >= 0]
        _add_rows(X[joining], signed_weights(joining, 1.0), labels[joining], binning, table)
        _add_rows(X[leaving], signed_weights(leaving, -1.0), earlier[leaving], binning, table)


def _add_rows(X: csr_array, weights: HostArray, labels: HostArray, binning: Binning, table: HostArray) -> None:
    """Add each row times its weight, and that weight, to its label's bins."""
    owners = row_of_each_value(X)
    products, errors = two_product(X.data.astype(np.float64), weights[owners])
    value_pieces = map(add, split(products, binning.values), split(errors, binning.values))
    for number, pieces in enumerate(value_pieces):
        np.add.at(table[:, number * X.shape[1] :], (labels[owners], X.indices), pieces)
    for number, pieces in enumerate(split(weights, binning.weights)):
        np.add.at(table[:, binning.values.n_bins * X.shape[1] + number], labels, pieces)


def _row_sums(X: csr_array, terms: HostArray) -> HostArray:
    """Return each row's sum of one term for each stored value, added in the order in which they are stored."""
    return np.bincount(row_of_each_value(X), terms, X.shape[0]).astype(np.float64, copy=False)


def _in_float64(X: csr_array) -> csr_array:
    return X if X.dtype == np.float64 else with_values(X, X.data.astype(np.float64))
