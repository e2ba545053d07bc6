"""The singular values and right vectors of the centred rows, as accurate as an SVD's.

The eigenvectors of AᵀA are quick, but squaring loses directions under 1e-8 of the largest. Where a small one matters,
a second pass multiplies the rows in that basis, in which each direction has a column, and digits, of its own.
Otherwise only the wanted eigenvectors are found.
"""

from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.pca.passes import added, mean_and_scatter, square_tile_rows, sums_and_squares, times_products
from gpuclust._algorithms.pca.sparse import leading_of_sparse
from gpuclust._data.dataset import Dataset
from gpuclust._data.offsets import SparseOffsets
from gpuclust._runtime.arrays import Array, HostArray, as_float64, to_host
from gpuclust._runtime.krylov import HELD_BLOCKS, block_size, leading_eigenvectors
from gpuclust._runtime.linalg import eigenvectors, matrix_product, singular_vectors
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.sparse import dense, is_sparse
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

ROUNDING = np.finfo(np.float64).eps
MIXED_SCALES = 100  # features this many times apart are worth a second factorisation
LEAST_SHARE = 1e-6  # of the largest eigenvalue; one this small still has nine digits after squaring
FAR_ORIGIN = 100  # variances from the mean; measuring from farther would cancel digits
SHARE_ROUNDING = 1e-13  # a running total this near the wanted share is equal to it
LEAST_ITERATED = 1500  # a square matrix with a shorter side is quicker to factor
SIDE_PER_VECTOR = 64  # of a block; from here on, multiplying by the rows is quicker than making the square matrix
LEAST_SPARSE_ITERATED, SPARSE_SIDE_PER_VECTOR = 300, 8  # the same two for sparse rows


class Decomposition(NamedTuple):
    origin: HostArray
    shift: HostArray  # from the origin to the mean
    scatters: HostArray  # each feature's sum of squares about its mean
    squared_sizes: HostArray  # all squared singular values; those that are not wanted may each be their mean
    components: HostArray  # the wanted ones


def decompose(rows: Dataset, wanted: float) -> Decomposition:
    """`wanted` is a count of components, or a share of the variance."""
    n, d = rows.n_present, rows.n_features
    few = _from_sparse_products if is_sparse(rows.device_array) else _from_products_with_rows
    if wanted >= 1 and (found := few(rows, int(wanted))):
        return found
    purpose = f"PCA of {n:,} rows by {d:,} features"
    require_memory(8 * min(n, d) * (6 * min(n, d) + 3 * d), purpose, on=None)
    return _tall(rows, wanted) if n >= d else _wide(rows, wanted)


def _from_products_with_rows(rows: Dataset, count: int) -> Decomposition | None:
    """A few components of large data, with no square matrix. It gives up once making one would have been quicker."""
    side, d, width = min(rows.n_present, rows.n_features), rows.n_features, block_size(count)
    if side < max(LEAST_ITERATED, SIDE_PER_VECTOR * width) or not rows.is_in_memory:
        return None
    require_memory(8 * d * width * 3 * HELD_BLOCKS, f"PCA of {d:,} features", on=None)
    origin = rows.origin + rows.fold(sums_and_squares, added, rows.origin)[0] / rows.total_weight
    sums, squares = map(to_host, rows.fold(sums_and_squares, added, origin))
    shift = sums / rows.total_weight

    def times_scatter(vectors: HostArray) -> HostArray:
        products = to_host(rows.fold(times_products, add, origin, rows.on_device(vectors)))
        return products - np.outer(vectors @ shift, sums)

    scatters = np.maximum(squares - sums * shift, 0)
    found = leading_eigenvectors(times_scatter, d, count, side // (2 * width))
    if found is None or (sizes := _with_even_rest(found[0], scatters.sum(), side)) is None:
        return None
    return Decomposition(to_host(origin), shift, scatters, sizes, found[1])


def _from_sparse_products(rows: Dataset, count: int) -> Decomposition | None:
    side = min(rows.n_present, rows.n_features)
    if side < max(LEAST_SPARSE_ITERATED, SPARSE_SIDE_PER_VECTOR * count):
        return None
    require_memory(8 * rows.n_features * (6 * count + 40), f"PCA of {rows.n_features:,} features", on=None)
    block, origin = rows.present_rows(), rows.origin
    offsets = SparseOffsets(block.X, origin, block.weights)
    sums, squares = offsets.sums_and_squares()
    shift = sums / rows.total_weight
    scatters = np.maximum(squares - sums * shift, 0)
    found = leading_of_sparse(offsets, offsets.rest + shift, count) if scatters.any() else None
    if found is None or (sizes := _with_even_rest(found[0], scatters.sum(), side)) is None:
        return None
    return Decomposition(origin, shift, scatters, sizes, found[1])


def _leading(symmetric: HostArray, wanted: float) -> tuple[HostArray, HostArray] | None:
    """Squared sizes and the wanted vectors as rows, if those are few and no small size matters."""
    size, count = len(symmetric), int(wanted)
    if not 0 < 5 * count < size:
        return None
    found = None
    if size >= max(LEAST_ITERATED, 2 * HELD_BLOCKS * block_size(count)):
        found = leading_eigenvectors(lambda x: matrix_product(symmetric, x.T).T, size, count, size // block_size(count))
    if found is None:
        values, vectors = eigenvectors(symmetric, count)
        found = values[:count], vectors[:, :count].T
    sizes = _with_even_rest(found[0], np.trace(symmetric), size)
    return None if sizes is None else (sizes, found[1])


def _with_even_rest(leading: HostArray, total: float, size: int) -> HostArray | None:
    """All squared sizes, with the rest at their mean. None where subtracting has left that too few digits."""
    sizes = np.pad(leading, (0, size - len(leading)), constant_values=(total - leading.sum()) / (size - len(leading)))
    return sizes if sizes.min() > LEAST_SHARE * sizes[0] else None


def _tall(rows: Dataset, wanted: float) -> Decomposition:
    origin = rows.origin
    shift, scatter = mean_and_scatter(rows, origin, None)
    if (rows.total_weight * shift**2 > FAR_ORIGIN * np.diag(scatter)).any():  # as uneven weights can make it
        origin = origin + rows.on_device(shift)
        shift, scatter = mean_and_scatter(rows, origin, None)
    scatters = np.maximum(np.diag(scatter), 0)
    if found := _leading(scatter, wanted):
        return Decomposition(to_host(origin), shift, scatters, *found)
    sizes, components, least_share = _factor(scatter)
    count = _count(wanted, sizes**2)
    n_varying = np.count_nonzero(scatters)
    if least_share < LEAST_SHARE and _needs_small_sizes(sizes[:n_varying] ** 2, count):
        mean = to_host(origin) + shift
        origin, basis = rows.on_device(mean), components
        rotated_shift, scatter = mean_and_scatter(rows, origin, rows.on_device(basis.T))
        # Where a direction holds little but the shift, taking that out could leave a negative eigenvalue.
        scatter[np.diag_indices(len(basis))] += len(basis) * ROUNDING * rows.total_weight * rotated_shift**2
        sizes, rotation, _ = _factor(scatter)
        shift, components = rotated_shift @ basis, matrix_product(rotation, basis)
        sizes[sizes < 4 * ROUNDING * (np.abs(components) @ np.sqrt(scatters))] = 0
        order = np.argsort(-sizes, kind="stable")
        sizes, components = sizes[order], components[order]
        count = _count(wanted, sizes**2)
    return Decomposition(to_host(origin), shift, scatters, sizes**2, components[:count])


def _factor(scatter: HostArray) -> tuple[HostArray, HostArray, float]:
    """Singular values and vectors from a scatter matrix, and the least eigenvalue's share in the matrix solved."""
    norms = np.sqrt(np.maximum(np.diag(scatter), 0))
    # Where scales differ widely, factor the correlations, so that a huge feature can't drown the others' digits.
    is_mixed = norms.max() > MIXED_SCALES * norms.min(where=norms > 0, initial=np.inf)
    divisors = np.where(norms > 0, norms, 1) if is_mixed else np.ones(len(norms))
    values, vectors = eigenvectors(scatter / divisors / divisors[:, None])
    least_share = values[np.count_nonzero(norms) - 1] / values[0] if norms.any() else 1.0
    sizes, components = np.sqrt(np.where(values > 8 * ROUNDING * values.sum(), values, 0)), vectors.T
    if is_mixed:
        rank = np.count_nonzero(sizes)
        sizes, components = singular_vectors(sizes[:, None] * components * norms)
        sizes[rank:] = 0
    return sizes, components, least_share


def _needs_small_sizes(squared_sizes: HostArray, count: int) -> bool:
    """Whether a wanted size, or the mean of the rest, is small beside the largest."""
    rest = squared_sizes[count:]
    return len(squared_sizes) > 1 and (rest.mean() if len(rest) else squared_sizes[-1]) < LEAST_SHARE * squared_sizes[0]


def _wide(rows: Dataset, wanted: float) -> Decomposition:
    """The leading combinations of rows span the components, so the square matrix is rows by rows."""
    xp, origin = rows.xp, rows.origin
    block = rows.present_rows()  # no larger than all the components
    shares = (rows.on_device(np.ones(block.n_rows)) if block.weights is None else block.weights) / rows.total_weight
    roots = xp.sqrt(shares * rows.total_weight)
    columns, bytes_per_column = xp.asarray(block.X.T), 24 * block.n_rows

    def shift_and_centred(features: slice) -> tuple[Array, Array]:
        tile = as_float64(dense(columns[features, :])) - origin[features][:, None]
        if block.residuals is not None:
            tile += block.residuals.T[features, :]
        shift = tile @ shares
        tile -= shift[:, None]
        tile -= (tile @ shares)[:, None]  # what rounding the shift left
        return shift, tile * roots

    def gram_of(features: slice) -> Array:
        _, tile = shift_and_centred(features)
        return tile.T @ tile

    gram = to_host(fold_tiles(gram_of, add, columns, bytes_per_column, square_tile_rows(block.n_rows)))
    if found := _leading(gram, wanted):
        values, count, mixes = found[0], int(wanted), rows.on_device(found[1].T)
    else:
        values, vectors = eigenvectors(gram)
        values = np.maximum(values, 0)
        values[-1] = 0  # centring takes one direction
        count = _count(wanted, values)
        mixes = rows.on_device(vectors if _needs_small_sizes(values[:-1], count) else vectors[:, :count])

    def describe(features: slice) -> Array:
        shift, tile = shift_and_centred(features)
        return xp.concat([shift[:, None], xp.sum(tile * tile, axis=1, keepdims=True), tile @ mixes], axis=1)

    table = to_host(fill_by_tiles(describe, columns, bytes_per_column, xp.float64, (2 + mixes.shape[1],))).T
    sizes, components = singular_vectors(table[2:])
    values[: len(sizes)] = np.where(sizes < ROUNDING * rows.n_features * sizes[0], 0, sizes) ** 2
    return Decomposition(to_host(origin), table[0], table[1], values, components[:count])


def _count(wanted: float, squared_sizes: HostArray) -> int:
    if wanted >= 1:
        return int(wanted)
    reached = np.cumsum(squared_sizes) <= (wanted + SHARE_ROUNDING) * squared_sizes.sum()
    return min(1 + int(np.count_nonzero(reached)), len(squared_sizes))
