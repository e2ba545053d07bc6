"""Float64 statistics of columns, and small dense algebra."""

from operator import add

import numpy as np

from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles


def mean_and_variance(X: Array, weights: Array | None) -> tuple[Array, Array]:
    """Each column's weighted mean, and its mean square about that. A constant column gets its value and 0."""
    xp = namespace(X)
    total = X.shape[0] if weights is None else xp.sum(weights)

    def average(origin: Array, power: int) -> Array:
        def tile_sums(rows: slice) -> Array:
            terms = (as_float64(X[rows, :]) - origin) ** power
            return xp.sum(terms, axis=0) if weights is None else weights[rows] @ terms

        return fold_tiles(tile_sums, add, X, 32 * X.shape[1]) / total

    anchor = as_float64(X[0 if weights is None else int(xp.argmax(weights)), :])
    mean = anchor + average(anchor, 1)
    return mean, average(mean, 2)


def weighted_mean(values: Array, weights: Array | None) -> float:
    xp = namespace(values)
    return float(xp.mean(values) if weights is None else xp.sum(values * weights) / xp.sum(weights))


def column_products(X: Array, weights: Array | None, origin: Array = 0.0) -> Array:
    """AᵀA for A = X - origin, with each row counted by its weight."""
    xp = namespace(X)

    def tile_products(rows: slice) -> Array:
        tile = as_float64(X[rows, :]) - origin
        if weights is not None:
            tile *= xp.sqrt(weights[rows])[:, None]
        return tile.T @ tile

    return fold_tiles(tile_products, add, X, 16 * X.shape[1], X.shape[1])


def matrix_product(A: Array, B: Array) -> Array:
    """A @ B, with the same bits at any thread count."""
    return fill_by_tiles(lambda rows: A[rows, :] @ B, A, 16 * (A.shape[1] + B.shape[1]), A.dtype, B.shape[1:])


@one_blas_thread()
def singular_vectors(matrix: HostArray) -> tuple[HostArray, HostArray]:
    """Singular values, largest first, and the right vectors as rows."""
    _, values, vectors = np.linalg.svd(matrix, full_matrices=False)
    return values, vectors


@one_blas_thread()
def eigenvectors(symmetric: HostArray) -> tuple[HostArray, HostArray]:
    """Eigenvalues, largest first, and their vectors as columns."""
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1], vectors[:, ::-1]
