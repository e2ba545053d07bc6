"""The singular values and right vectors of the centred rows, as accurate as an SVD's.

The eigenvectors of AᵀA are quick, but squaring loses directions under 1e-8 of the largest. Where a small one matters,
a second pass multiplies the rows in that basis, in which each direction has a column, and digits, of its own.
Where few components are wanted, only those are found, and a few large ones don't cost the others their digits.
"""

from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.offsets import added, offsets_of, square_tile_rows, vectors_per_pass
from gpuclust._runtime.arrays import Array, HostArray, to_host
from gpuclust._runtime.krylov import basis_size, block_size, leading_eigenvectors
from gpuclust._runtime.linalg import eigenvectors, matrix_product, singular_vectors
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

ROUNDING = np.finfo(np.float64).eps
MIXED_SCALES = 100  # features this many times apart are worth a second factorisation
LEAST_SHARE = 1e-6  # of the largest eigenvalue; one this small still has nine digits after squaring
LEAST_REST = 1e-3  # of a feature's scatter; where the components leave less, subtracting loses too many digits
LARGE_SHARE = 1e-5  # of a feature's variance; where the usual one has less, it would cost the others their digits
LEAST_STEPS = 200  # that Lanczos' method may take where the other choice is a full factorisation
FAR_ORIGIN = 100  # variances from the mean; measuring from farther would cancel digits
SHARE_ROUNDING = 1e-13  # a running total this near the wanted share is equal to it
LEAST_ITERATED = 1500  # a square matrix with a shorter side is quicker to factor
# Multiplying by the rows is quicker than making the square matrix once its side is this many times the block's width:
SIDE_PER_VECTOR = 64
SMALL_SIDE_PER_VECTOR = 150  # the same, up to LEAST_ITERATED
SIDE_PER_COMPONENT = 8  # and this many times the number of components


class Decomposition(NamedTuple):
    origin: HostArray
    shift: HostArray  # from the origin to the mean
    scatters: HostArray  # each feature's sum of squares about its mean
    squared_sizes: HostArray  # all squared singular values; those that are not wanted may each be their mean
    components: HostArray  # the wanted ones


def decompose(rows: Dataset, wanted: float) -> Decomposition:
    """Decompose the centred rows. `wanted` is a count of components, or a share of the variance."""
    narrow = rows.on_used_columns()
    if narrow is rows or wanted >= narrow.n_features:
        return _decompose(rows, wanted)
    origin, shift, scatters, squared_sizes, components = _decompose(narrow, wanted)
    require_memory(8 * len(components) * rows.n_features, f"{len(components):,} components", on=None)
    origin, shift, scatters, components = map(narrow.columns.widened, (origin, shift, scatters, components))
    n_empty = min(rows.n_present, rows.n_features) - len(squared_sizes)
    return Decomposition(origin, shift, scatters, np.pad(squared_sizes, (0, n_empty)), components)


def _decompose(rows: Dataset, wanted: float) -> Decomposition:
    n, d = rows.n_present, rows.n_features
    width = _block_width(rows, int(wanted))
    least_side = max(SIDE_PER_VECTOR * width, min(SMALL_SIDE_PER_VECTOR * width, LEAST_ITERATED))
    is_large = min(n, d) >= max(least_side, SIDE_PER_COMPONENT * wanted)
    # Iterating is given up once making the square matrix would have been quicker.
    if is_large and (found := _from_products_with_rows(rows, int(wanted), most_steps=min(n, d) // (2 * width))):
        return found
    require_memory(8 * min(n, d) * (6 * min(n, d) + 3 * d), f"PCA of {n:,} rows by {d:,} features", on=None)
    return _tall(rows, wanted) if n >= d else _wide(rows, wanted)


def _block_width(rows: Dataset, count: int) -> int:
    return min(block_size(count), vectors_per_pass(rows.device_array))


def _from_products_with_rows(rows: Dataset, count: int, most_steps: int) -> Decomposition | None:
    """Find a few components by iteration, with no square matrix. Returns None if that fails, or can't be done."""
    d = rows.n_features
    width = _block_width(rows, count)
    if count == 0 or d < 2 * basis_size(count, width) or not rows.is_in_memory:
        return None
    require_memory(16 * d * (basis_size(count, width) + 4 * width), f"PCA of {d:,} features", on=None)
    origin = rows.origin + rows.fold(_sums_and_squares, added, rows.origin)[0] / rows.total_weight
    blocks = rows.fold(lambda block: [offsets_of(block, origin)], add)
    sums, squares = map(to_host, reduce(added, (offsets.sums_and_squares() for offsets in blocks)))
    shift = sums / rows.total_weight
    scatters = np.maximum(squares - sums * shift, 0)

    def times_scatter(vectors: HostArray) -> HostArray:
        products = reduce(add, (offsets.times_products(rows.on_device(vectors)) for offsets in blocks))
        return to_host(products) - np.outer(vectors @ shift, sums)

    found = leading_eigenvectors(times_scatter, d, count, width, most_steps)
    return found and _completed(rows, Decomposition(to_host(origin), shift, scatters, *found))


def _completed(rows: Dataset, leading: Decomposition) -> Decomposition:
    """Return a decomposition that has only its leading squared sizes, with all the others added at their mean.

    Where the components leave so little of a feature that a subtraction would lose it, the rows are read again.
    """
    origin, shift, scatters, sizes, components = leading
    rest = scatters - sizes @ components**2
    n_rest = min(rows.n_present, rows.n_features) - len(sizes)
    if rest.sum() < LEAST_SHARE * sizes[0] * n_rest and len(lost := np.flatnonzero(rest < LEAST_REST * scatters)):
        shared = map(rows.on_device, (origin, components, shift, lost))
        rest[lost] = to_host(rows.fold(_squares_beside, add, *shared))
        rest[rest < (4 * ROUNDING) ** 2 * len(scatters) * scatters] = 0
    sizes = np.where(np.sqrt(sizes) < 4 * ROUNDING * (np.abs(components) @ np.sqrt(scatters)), 0, sizes)
    return leading._replace(squared_sizes=np.pad(sizes, (0, n_rest), constant_values=max(rest.sum(), 0) / n_rest))


def _leading(symmetric: HostArray, wanted: float, is_graded: bool) -> tuple[HostArray, HostArray] | None:
    """Return the wanted eigenvalues and their vectors as rows, if they are few and the matrix holds their digits.

    In a graded matrix each entry is accurate beside its own row and column, as in the scatter of features.
    """
    size, count = len(symmetric), int(wanted)
    if not _are_few(count, size):
        return None
    width = block_size(count)
    diagonal = np.diag(symmetric)
    has_large_features = is_graded and diagonal.max() * LARGE_SHARE > np.median(diagonal)
    if size >= max(0 if has_large_features else LEAST_ITERATED, 2 * basis_size(count, width)):
        times_matrix = partial(_rows_times, symmetric)
        if found := leading_eigenvectors(times_matrix, size, count, width, max(size // width, LEAST_STEPS)):
            scales = found[1] ** 2 @ diagonal if is_graded else found[0][0]
            return found if (found[0] > LEAST_SHARE * scales).all() else None
    values, vectors = eigenvectors(symmetric, count)
    is_accurate = values[count - 1] > LEAST_SHARE * values[0]
    return (values[:count], vectors[:, :count].T) if is_accurate else None


def _are_few(count: int, size: int) -> bool:
    """Return whether finding only this many eigenvectors of a matrix is quicker than finding all."""
    return 0 < 5 * count < size


def _rows_times(symmetric: HostArray, rows: HostArray) -> HostArray:
    return matrix_product(symmetric, rows.T).T


def _mean_and_scatter(rows: Dataset, origin: Array, basis: Array) -> tuple[HostArray, HostArray]:
    """Return the mean and the scatter matrix of X - origin, or with a basis those of (X - origin) @ basis."""
    sums, products = map(to_host, rows.fold(_sums_and_products, added, origin, basis))
    mean = sums / rows.total_weight
    return mean, products - np.outer(sums, mean)


def _sums_and_squares(block: Block, origin: Array) -> tuple[Array, Array]:
    return offsets_of(block, origin).sums_and_squares()


def _sums_and_products(block: Block, origin: Array, basis: Array) -> tuple[Array, Array]:
    return offsets_of(block, origin).sums_and_products(basis)


def _squares_beside(block: Block, origin: Array, vectors: Array, shift: Array, features: Array) -> Array:
    return offsets_of(block, origin).squares_beside(vectors, shift, features)


def _tall(rows: Dataset, wanted: float) -> Decomposition:
    origin = rows.origin
    shift, scatter = _mean_and_scatter(rows, origin, None)
    if (rows.total_weight * shift**2 > FAR_ORIGIN * np.diag(scatter)).any():  # as uneven weights can make it
        origin = origin + rows.on_device(shift)
        shift, scatter = _mean_and_scatter(rows, origin, None)
    scatters = np.maximum(np.diag(scatter), 0)
    if found := _leading(scatter, wanted, is_graded=True):
        return _completed(rows, Decomposition(to_host(origin), shift, scatters, *found))
    sizes, components, least_share = _factor(scatter)
    count = _count(wanted, sizes**2)
    n_varying = np.count_nonzero(scatters)
    if least_share < LEAST_SHARE and _needs_small_sizes(sizes[:n_varying] ** 2, count):
        mean = to_host(origin) + shift
        origin, basis = rows.on_device(mean), components
        rotated_shift, scatter = _mean_and_scatter(rows, origin, rows.on_device(basis.T))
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
    offsets = offsets_of(block, origin)
    columns = origin  # tiles run over the features
    bytes_per_column = 24 * block.n_rows

    def shift_and_centred(features: slice) -> tuple[Array, Array]:
        tile = offsets.transposed_tile(features)
        shift = tile @ shares
        tile -= shift[:, None]
        tile -= (tile @ shares)[:, None]  # what rounding the shift left
        return shift, tile * roots

    def gram_of(features: slice) -> Array:
        _, tile = shift_and_centred(features)
        return tile.T @ tile

    gram = to_host(fold_tiles(gram_of, add, columns, bytes_per_column, square_tile_rows(block.n_rows)))
    found = _leading(gram, wanted, is_graded=False)
    if found and (rest := (np.trace(gram) - found[0].sum()) / (len(gram) - int(wanted))) > LEAST_SHARE * found[0][0]:
        count = int(wanted)
        values = np.pad(found[0], (0, len(gram) - count), constant_values=rest)
        mixes = rows.on_device(found[1].T)
    elif _are_few(int(wanted), len(gram)) and (iterated := _from_products_with_rows(rows, int(wanted), LEAST_STEPS)):
        return iterated  # a large feature spoils every entry of this square matrix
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
