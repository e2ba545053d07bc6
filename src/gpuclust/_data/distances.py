"""Precomputed distances: a dense matrix, or a sparse graph that stores only the short ones.

Real matrices carry rounding: 1 - U @ U.T dips below zero, and has a diagonal that is not quite zero. That is accepted.
So is infinity, for a pair that is out of reach.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._data.in_memory import Rows
from gpuclust._data.long_integers import rounding_residuals
from gpuclust._data.sparse import hold
from gpuclust._data.validation import as_matrix, as_sparse_matrix, as_weights
from gpuclust._index.long_integers import LONG
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.sparse import dense, is_sparse, row_of_each_value, stored_values, with_values
from gpuclust._runtime.threads import long_step
from gpuclust._runtime.tiles import map_tiles

# Rounding may account for this share of the largest distance. The root of a float32 product's error is less, and so is
# a float16 product's error.
ROUNDING = 2e-3
LEAST_ROUNDING = 4e-6  # what float32 leaves in 1 - similarity, however small the distances are
TOTALS_ROUNDING = 1e-5  # the relative difference allowed between the sums of the distances from two copies of a sample


def open_distances(X: Any, sample_weight: Any, is_square: bool) -> Rows:
    """Check the distances, and hold them on the host. The row and the column of a sample of weight 0 may hold NaN."""
    matrix = as_sparse_matrix(X) if is_sparse(X) else to_host(as_matrix(X))
    if is_square and matrix.shape[0] != matrix.shape[1]:
        _check_sign(*_extremes(matrix))
        raise ValueError(f"With metric='precomputed', X must be a square matrix, got shape {matrix.shape}.")
    weights = None if sample_weight is None else as_weights(sample_weight, matrix)
    least, largest = _extremes(matrix)
    is_blank = None
    if np.isnan(least):
        matrix, is_blank = _without_nan(matrix, weights)
        least, largest = _extremes(matrix)
    _check_sign(least, largest)
    if largest >= LONG and not is_sparse(X) and rounding_residuals(X, matrix) is not None:
        raise ValueError("X holds distances that are integers past 2**53, which float64 would round. Rescale them.")
    rows = hold(matrix, weights, stored_values(X) if is_sparse(X) else X)
    rows.is_blank = is_blank
    rows.largest_value = largest
    return rows


def _extremes(X: Array) -> tuple[float, float]:
    """Return the least value, which is NaN if any is, and the largest finite one. Both count a 0 among them."""
    values = X.data[:, None] if is_sparse(X) else X
    if values.size == 0:
        return 0.0, 0.0

    def of_tile(rows: slice) -> tuple[float, float]:
        tile = values[rows]
        largest = tile.max(initial=0)
        return tile.min(initial=0), largest if largest < np.inf else tile.max(initial=0, where=tile < np.inf)

    least, largest = zip(*map_tiles(of_tile, values, 32 * values.shape[1]), strict=True)
    return float(np.min(least)), float(np.max(largest))


def _check_sign(least: float, largest: float) -> None:
    """Raise a ValueError if the least distance is NaN, or is more negative than rounding can explain."""
    if np.isnan(least) or least == -np.inf:
        raise ValueError("X holds NaN or minus infinity, which is no distance.")
    if least < -_rounding(largest):
        raise ValueError(f"Negative values in data: with metric='precomputed', X holds distances, but has {least:g}.")


def _rounding(largest: float) -> float:
    """Return how much error to accept in a matrix whose largest finite distance is this."""
    return max(ROUNDING * largest, LEAST_ROUNDING)


def _without_nan(X: Array, weights: HostArray | None) -> tuple[Array, HostArray]:
    """Return the distances with infinity for each NaN, and a mask of the rows that had NaN for a present sample.

    Raises a ValueError if the distance between two samples of positive weight is NaN.
    """
    is_present = np.ones(max(X.shape), bool) if weights is None else weights > 0
    values = X.data if is_sparse(X) else X
    require_memory(values.nbytes + 3 * values.size, "Leaving out the distances that are NaN", X)
    is_nan = np.isnan(values)
    if is_sparse(X):
        owners = row_of_each_value(X)
        is_missing = is_nan & is_present[X.indices]
        has_missing = np.bincount(owners[is_missing], minlength=X.shape[0]) > 0
    else:
        has_missing = (is_nan & is_present[: X.shape[1]]).any(axis=1)
    if (is_refused := has_missing & is_present[: X.shape[0]]).any():
        raise ValueError(f"X holds NaN at row {is_refused.argmax()}. For a pair that is out of reach, use infinity.")
    values = np.where(is_nan, np.inf, values)
    return with_values(X, values) if is_sparse(X) else values, has_missing


def with_self_links(graph: csr_array) -> csr_array:
    """Return a square graph in which each row stores itself, at distance 0."""
    own = np.arange(graph.shape[0])
    return _with_links(graph, own, own, np.zeros(len(own), graph.dtype))


def most_in_reach(rows: Rows) -> float:
    """Return the greatest weight that any row of a square graph stores, itself included. A dense row stores all."""
    weights = np.ones(rows.n_rows) if rows.weights is None else rows.at_given_weights(rows.weights)
    if not is_sparse(rows.X):
        return float(weights.sum())
    owners = row_of_each_value(rows.X)
    others = np.bincount(owners, weights[rows.X.indices] * (owners != rows.X.indices), rows.n_rows)
    return float(np.max(weights + others))


def undirected(X: Array, largest: float) -> Array:
    """Return distances that are the same both ways. A graph's links are mirrored, and a dense matrix is checked."""
    if is_sparse(X):
        return _with_links(X, X.indices, row_of_each_value(X), X.data)

    def largest_gap(rows: slice) -> float:
        tile = X[rows, rows.start :]
        mirrored = X[rows.start :, rows].T
        # Equal pairs are skipped, because infinity minus infinity is NaN.
        gaps = np.subtract(tile, mirrored, out=np.zeros_like(tile), where=tile != mirrored)
        return np.abs(gaps).max()

    if (gap := max(map_tiles(largest_gap, X, 32 * len(X)))) > _rounding(largest):
        raise ValueError(f"X must be symmetric, but two of its mirrored distances differ by {gap:g}.")
    return X


def check_complete(rows: Rows) -> None:
    """Raise a ValueError unless X has a zero diagonal and a finite distance between every two present rows.

    A sparse X may leave out the distance between two copies of a sample, which is 0. Copies are recognised by their
    rows' equal sums.
    """
    X = rows.X
    is_present = np.ones(rows.n_rows, bool) if rows.weights is None else rows.weights > 0
    if X.diagonal()[is_present].max() > _rounding(rows.largest_value):
        raise ValueError("X has a diagonal that is not zero, so it doesn't hold distances.")
    totals = X @ np.ones(rows.n_rows) if is_sparse(X) and X.nnz < rows.n_rows**2 else None

    def lacks_some(part: slice) -> bool:
        tile = dense(X[part])
        if (is_far := tile == np.inf).any() and is_far[np.ix_(is_present[part], is_present)].any():
            return True
        if totals is None:
            return False
        owners, others = np.nonzero(tile == 0)
        return not np.allclose(totals[part][owners], totals[others], TOTALS_ROUNDING, 0)

    if lacks_some(slice(0, 1)) or any(map_tiles(lacks_some, X, 64 * rows.n_rows)):
        raise ValueError("This needs the distance between every two rows, and X has some missing or infinite.")


def _with_links(graph: csr_array, rows: HostArray, columns: HostArray, values: HostArray) -> csr_array:
    """Return a graph with more links. Of a link that is stored twice, the shorter stays, even if it is 0."""
    n = graph.shape[0]
    require_memory(48 * (graph.nnz + len(values)), f"A graph of {graph.nnz:,} links", graph)
    keys = np.concatenate([row_of_each_value(graph) * n + graph.indices, rows.astype(np.int64) * n + columns])
    order = long_step(lambda: keys.argsort(kind="stable"), keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    least = np.minimum.reduceat(np.concatenate([graph.data, values])[order], firsts)
    keys = keys[order[firsts]]
    return csr_array((least, keys % n, keys.searchsorted(np.arange(n + 1) * n)), graph.shape)
