"""Float64 statistics of columns, and small dense algebra."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.linalg

from gpuclust._runtime.arrays import Array, HostArray, as_float64, down_columns, namespace, placed_like, to_host
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.sparse import column_moments, is_sparse
from gpuclust._runtime.threads import interruptibly
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

# Work is a matrix's size times its shorter side. Up to this much, SciPy's solver for a few eigenvectors, which Ctrl-C
# can't stop, takes under a second.
MOST_QUICK_WORK = 1 << 33
# The host factors a smaller matrix as quickly, and for a larger one Ctrl-C would wait too long on a small card.
SIZES_FOR_A_CARD = range(256, 2049)


def mean_and_variance(X: Array, weights: Array | None) -> tuple[Array, Array]:
    """Return each column's weighted mean and population variance. A constant column gets exactly its value and 0."""
    if is_sparse(X):
        return column_moments(X, weights)
    xp = namespace(X)
    total = X.shape[0] if weights is None else xp.sum(weights)

    def average(origin: Array, power: int) -> Array:
        def tile_sums(rows: slice) -> Array:
            terms = (as_float64(X[rows, :]) - origin) ** power
            return down_columns(xp.sum, terms) if weights is None else weights[rows] @ terms

        return fold_tiles(tile_sums, add, X, 32 * X.shape[1]) / total

    # Summing differences from one of the rows, not the values themselves, loses no digits to a large offset.
    anchor = as_float64(X[0 if weights is None else int(xp.argmax(weights)), :])
    mean = anchor + average(anchor, 1)
    return mean, average(mean, 2)


def weighted_mean(values: Array, weights: Array | None) -> float:
    xp = namespace(values)
    return float(xp.mean(values) if weights is None else xp.sum(values * weights) / xp.sum(weights))


def column_products(X: Array, weights: Array | None, origin: Array = 0.0) -> Array:
    """Return AᵀA in float64, for A = X - origin, with each row counted by its weight."""
    xp = namespace(X)

    def tile_products(rows: slice) -> Array:
        tile = as_float64(X[rows, :]) - origin
        if weights is not None:
            tile *= xp.sqrt(weights[rows])[:, None]
        return tile.T @ tile

    return fold_tiles(tile_products, add, X, 16 * X.shape[1], X.shape[1])


def matrix_product(A: Array, B: Array) -> Array:
    """Return A @ B, with the same bits at any thread count."""
    return fill_by_tiles(lambda rows: A[rows, :] @ B, A, 16 * (A.shape[1] + B.shape[1]), A.dtype, B.shape[1:])


def singular_vectors(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Return the singular values, largest first, and the right singular vectors as rows."""
    _, values, vectors = _lapack(partial(np.linalg.svd, full_matrices=False), matrix)
    return values, vectors


def eigenvectors(symmetric: HostArray, count: int | None = None, like: Array = None) -> tuple[HostArray, HostArray]:
    """Return a symmetric matrix's eigenvalues, largest first, and their vectors as columns.

    With a `count`, the result has at least that many leading ones, and may lack the others. If `like` is on a card, a
    matrix of middling size is factored there.
    """
    size = len(symmetric)
    if compat.is_cupy_array(like) and size in SIZES_FOR_A_CARD:
        values, vectors = namespace(like).linalg.eigh(placed_like(symmetric, like))
        return to_host(values)[::-1], to_host(vectors[:, size - (count or size) :])[:, ::-1]
    if count is not None and 5 * count < size and symmetric.size * size <= MOST_QUICK_WORK:
        subset = partial(scipy.linalg.eigh, subset_by_index=(size - count, size - 1), check_finite=False)
        values, vectors = _lapack(subset, symmetric)
        if len(values) == count:  # LAPACK can drop some of a tie
            return values[::-1], vectors[:, ::-1]
    values, vectors = _lapack(np.linalg.eigh, symmetric)
    return values[::-1], vectors[:, ::-1]


def _lapack(factor: Callable[[HostArray], Any], matrix: HostArray) -> Any:
    """Return `factor(matrix)`, computed on one BLAS thread. A long call runs where Ctrl-C need not wait for it."""
    work = one_blas_thread()(partial(factor, matrix))
    return work() if matrix.size * min(matrix.shape) <= MOST_QUICK_WORK // 16 else interruptibly(work)
