"""Float64 statistics of columns, and small dense algebra."""

from operator import add

import numpy as np

from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

IN_CACHE = 64  # bytes to budget for each value, so that a float64 tile is still in cache for its product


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


def column_products(X: Array, weights: Array | None, origin: Array = 0.0) -> Array:
    """AᵀA for A = X - origin, with each row counted by its weight."""
    xp = namespace(X)

    def tile_products(rows: slice) -> Array:
        tile = as_float64(X[rows, :]) - origin
        if weights is not None:
            tile *= xp.sqrt(weights[rows])[:, None]
        return tile.T @ tile

    return fold_tiles(tile_products, add, X, 16 * X.shape[1], X.shape[1])


def column_moments(X: Array, origin: Array) -> tuple[Array, Array]:
    """The columns' sums and AᵀA, for A = X - origin."""
    xp = namespace(X)

    def tile_moments(rows: slice) -> tuple[Array, Array]:
        tile = X[rows, :] - origin
        return xp.ones_like(tile[:, 0]) @ tile, tile.T @ tile

    return fold_tiles(tile_moments, lambda a, b: (a[0] + b[0], a[1] + b[1]), X, IN_CACHE * X.shape[1], X.shape[1])


def product(A: Array, B: Array) -> Array:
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
