"""Linear algebra on a block's rows less an origin, in float64, without holding the differences.

Sums and products count each row by its weight. Long integers count at their exact values, and sparse rows stay sparse.
"""

import sys
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy.sparse import csr_array

from gpuclust._data.dataset import Block
from gpuclust._ops.products import fused_products
from gpuclust._ops.sparse.contract import kernels
from gpuclust._runtime.arrays import Array, HostArray, as_float64, contiguous, namespace
from gpuclust._runtime.sparse import dense, is_sparse, values_per_row, with_values
from gpuclust._runtime.threads import run_all, spans
from gpuclust._runtime.tiles import IN_CACHE, fill_by_tiles, fold_tiles

MOST_TILE_WORK = 1 << 35  # multiply-adds in a tile; larger tiles are more efficient, but Ctrl-C waits for one to end
VALUES_PER_STRIPE = 1 << 20  # stored values in one thread's task; fewer spread better, but leave more results to add


def offsets_of(block: Block, origin: Array) -> "Offsets":
    """Return the matrix of a block's rows minus an origin, in the form that suits dense or sparse rows."""
    return (SparseOffsets if is_sparse(block.X) else Offsets)(block, origin)


def moved_block(block: Block, origin: Array) -> Block:
    """Return a block of the rows minus an origin, in float64. Sparse rows gain values only where it is not 0."""
    X = _sparse_less(block.X, origin) if is_sparse(block.X) else Offsets(block, origin).tile(slice(None))
    return Block(X, block.weights, block.start)


def _sparse_less(X: csr_array, origin: HostArray) -> csr_array:
    """Return sparse rows minus one dense row, in float64."""
    moved = as_float64(X) - csr_array(np.ones((X.shape[0], 1))) @ csr_array(origin[None, :])
    moved.sort_indices()  # SciPy's product leaves the columns unsorted, and the reference merges rows in column order
    return moved


def vectors_per_pass(X: Array) -> int:
    """Return how many vectors these rows can be multiplied by for little more than the cost of one."""
    return 2 if is_sparse(X) else sys.maxsize


class Offsets:
    """The matrix A = X - origin, for a block's rows X. Only a tile of it exists at a time."""

    def __init__(self, block: Block, origin: Array) -> None:
        self.block = block
        self.origin = origin
        self.xp = namespace(block.X)

    def tile(self, rows: slice) -> Array:
        """Return some rows of A, dense."""
        X = dense(self.block.X[rows, :])
        tile = X - self.origin if isinstance(X, np.ndarray) else as_float64(X) - self.origin  # NumPy casts as it goes
        return tile if self.block.residuals is None else tile + self.block.residuals[rows, :]

    def transposed_tile(self, features: slice) -> Array:
        """Return some columns of A as dense rows."""
        tile = as_float64(dense(self._transposed[features, :])) - self.origin[features][:, None]
        return tile if self.block.residuals is None else tile + self.block.residuals.T[features, :]

    def affine(self, basis: Array, offset: Array) -> Array:
        """Return A @ basis + offset, in the dtype of X."""
        X = self.block.X
        bytes_per_row = IN_CACHE // 4 * sum(basis.shape)
        return fill_by_tiles(lambda rows: self.tile(rows) @ basis + offset, X, bytes_per_row, X.dtype, basis.shape[1:])

    def sums_and_squares(self) -> tuple[Array, Array]:
        """Return each column's sum, and its sum of squares."""

        def of_tile(rows: slice) -> tuple[Array, Array]:
            roots, tile = self._weighted(rows, self.tile(rows))
            return roots @ tile, self.xp.ones_like(roots) @ (tile * tile)

        return fold_tiles(of_tile, added, self.block.X, IN_CACHE * self.block.X.shape[1])

    def sums_and_products(self, basis: Array = None) -> tuple[Array, Array]:
        """Return the columns' sums, and AᵀA. With a basis, they are those of A @ basis."""
        block = self.block
        if basis is None and block.residuals is None and (fused := fused_products(block.X, self.origin, block.weights)):
            return fused

        def of_tile(rows: slice) -> tuple[Array, Array]:
            roots, tile = self._weighted(rows, self.tile(rows) if basis is None else self.tile(rows) @ basis)
            return roots @ tile, tile.T @ tile

        d = self.block.X.shape[1]
        return fold_tiles(of_tile, added, self.block.X, IN_CACHE // 2 * d, square_tile_rows(d))

    def times_products(self, vectors: Array) -> Array:
        """Return vectors @ AᵀA."""

        def of_tile(rows: slice) -> Array:
            _, tile = self._weighted(rows, self.tile(rows))
            return (vectors @ tile.T) @ tile

        return fold_tiles(of_tile, add, self.block.X, 8 * self.block.X.shape[1], vectors.shape[0])

    def squares_beside(self, vectors: Array, shift: Array, features: Array) -> Array:
        """Return the sums of squares that a projection leaves unexplained, in the columns numbered by `features`.

        The rows of A - shift are projected on the orthonormal rows of `vectors`.
        """
        xp = self.xp
        loadings = xp.take(vectors, features, axis=1)

        def of_tile(rows: slice) -> Array:
            along, columns = self._along_and_columns(rows, vectors, shift, features)
            roots, rest = self._weighted(rows, columns - along @ loadings)
            return xp.ones_like(roots) @ (rest * rest)

        values = values_per_row(self.block.X) + sum(loadings.shape)
        return fold_tiles(of_tile, add, self.block.X, IN_CACHE // 4 * values)

    def _along_and_columns(self, rows: slice, vectors: Array, shift: Array, features: Array) -> tuple[Array, Array]:
        """Return some rows of A - shift in two forms: their products with `vectors`, and their chosen columns."""
        tile = self.tile(rows) - shift
        return tile @ vectors.T, self.xp.take(tile, features, axis=1)

    def _weighted(self, rows: slice, tile: Array) -> tuple[Array, Array]:
        """Return the roots of these rows' weights, and the tile with each row multiplied by its root, in place."""
        if self.block.weights is None:
            return self.xp.ones_like(tile[:, 0]), tile
        roots = self.xp.sqrt(self.block.weights[rows])
        tile *= roots[:, None]
        return roots, tile

    @cached_property
    def _transposed(self) -> Array:
        return self.xp.asarray(self.block.X.T)


class SparseOffsets(Offsets):
    """A is `stored - rest`, where `stored` is sparse and `rest` is one dense row.

    Only a column that is mostly stored can lie far from 0 beside its spread. Those are moved in `stored`, so that
    taking `rest` from sums afterwards cancels no digits.
    """

    def __init__(self, block: Block, origin: HostArray) -> None:
        X = block.X
        n, d = X.shape
        super().__init__(block, np.broadcast_to(origin, d))
        self.weights = np.ones(n) if block.weights is None else block.weights
        stored_weight = _stored_weight(X, block.weights)
        is_moved = (2 * stored_weight > self.weights.sum()) & (self.origin != 0)
        self.stored = as_float64(X)
        self.rest = np.where(is_moved, 0.0, self.origin)
        if is_moved.any():
            self.stored = _sparse_less(self.stored, self.origin * is_moved)

    def affine(self, basis: HostArray, offset: HostArray) -> HostArray:
        basis = contiguous(basis)
        offset = offset - self.rest @ basis
        bytes_per_row = 16 * (values_per_row(self.stored) + basis.shape[1])

        def of_tile(rows: slice) -> HostArray:
            is_whole = rows.stop - rows.start == len(self.weights)  # slicing would copy it
            return (self.stored if is_whole else self.stored[rows]) @ basis + offset

        return fill_by_tiles(of_tile, self.stored, bytes_per_row, self.block.X.dtype, basis.shape[1:])

    def sums_and_squares(self) -> tuple[HostArray, HostArray]:
        total = self.weights.sum()
        sums = self.weights @ self.stored
        squares = self.weights @ with_values(self.stored, self.stored.data**2)
        return sums - total * self.rest, squares - self.rest * (2 * sums - total * self.rest)

    def sums_and_products(self, basis: HostArray | None = None) -> tuple[HostArray, HostArray]:
        if basis is not None:
            return super().sums_and_products(basis)
        total = self.weights.sum()
        sums = self.weights @ self.stored

        def of_stripe(stripe: tuple[csr_array, HostArray]) -> HostArray:
            stored, weights = stripe
            return (stored.T @ csr_array(stored * weights[:, None])).toarray()

        products = sum(map(of_stripe, self._stripes))
        products -= np.outer(sums, self.rest) + np.outer(self.rest, sums - total * self.rest)
        return sums - total * self.rest, products

    def times_products(self, vectors: HostArray) -> HostArray:
        at_rest = vectors @ self.rest

        def of_stripe(stripe: tuple[csr_array, HostArray]) -> tuple[HostArray, HostArray]:
            return kernels().there_and_back(*stripe, vectors, at_rest)

        products, totals = reduce(added, run_all(of_stripe, self._stripes))
        return products - np.outer(totals, self.rest)

    def _along_and_columns(self, rows: slice, vectors: Array, shift: Array, features: Array) -> tuple[Array, Array]:
        stored = self.stored[rows]
        mean = self.rest + shift
        return stored @ vectors.T - vectors @ mean, dense(stored[:, features]) - mean[features]

    @cached_property
    def _stripes(self) -> list[tuple[csr_array, HostArray]]:
        """Runs of the stored rows with their weights, each of which is one thread's task."""
        n, d = self.stored.shape
        values_per_stripe = max(VALUES_PER_STRIPE, 16 * d)  # each stripe's result has d values for each vector
        parts = spans(n, 1 + n * values_per_stripe // max(self.stored.nnz, 1))
        return [(self.stored if len(parts) == 1 else self.stored[part], self.weights[part]) for part in parts]


def _stored_weight(X: csr_array, weights: HostArray | None) -> HostArray:
    """Return, for each column, the total weight of the rows that store a value in it."""
    value_weights = None if weights is None else np.repeat(weights, np.diff(X.indptr))
    return np.bincount(X.indices, value_weights, X.shape[1])


def square_tile_rows(side: int) -> int:
    """Return how many rows a tile needs if its result is a square matrix with this side.

    With that many, adding up the tiles' results costs little beside making them, and no tile is too slow for Ctrl-C.
    """
    return min(max(side, min(4 * side, 4096)), 1 + MOST_TILE_WORK // side**2)


def added(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return the sum of two pairs of arrays, item by item."""
    return first[0] + second[0], first[1] + second[1]
