"""The singular values and right singular vectors of the centred rows A, as accurate as an SVD's.

There are three routes:

- `_tall` takes the eigenvectors of the scatter matrix AᵀA, which is features by features.
- `_wide` takes those of the Gram matrix AAᵀ, which is rows by rows, where there are fewer rows than features.
- `_from_products_with_rows` finds a few components of large data by Lanczos' method, and makes neither matrix.

Squaring is quick, but loses directions under 1e-8 of the largest. Where a small one matters, a second pass multiplies
the rows in the basis that was found, in which each direction has a column, and so digits, of its own. Where few
components are wanted, only those are found, and a few large ones don't cost the others their digits.

A *size* here is a singular value, and a feature's *scatter* is its weighted sum of squares about its mean.
"""

from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.offsets import added, offsets_of, square_tile_rows, vectors_per_pass
from gpuclust._runtime.arrays import Array, HostArray, placed_like, to_host
from gpuclust._runtime.krylov import basis_size, block_size, leading_eigenvectors
from gpuclust._runtime.linalg import eigenvectors, matrix_product, singular_vectors
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

ROUNDING = np.finfo(np.float64).eps

# Thresholds of accuracy. Past each, the work takes a slower way that keeps more digits.
MIXED_SCALES = 100  # features whose scales are this many times apart are worth a second factorisation
LEAST_SHARE = 1e-6  # an eigenvalue that is this share of the largest still has nine digits after squaring
LEAST_REST = 1e-3  # if the components leave a smaller share of a feature's scatter, subtracting loses too many digits
LARGE_SHARE = 1e-5  # if the median scatter is a smaller share of the largest, a factorisation loses the others' digits
FAR_ORIGIN = 100  # an origin whose squared distance from the mean is more variances than this would cancel digits
SHARE_ROUNDING = 1e-13  # a running total this near the wanted share of the variance counts as equal to it

# Thresholds of speed.
LEAST_STEPS = 200  # Lanczos' method may take this many steps, where the other choice is a full factorisation
LEAST_ITERATED = 1500  # a square matrix with a shorter side is quicker to factor than to iterate on
# Iterating on the rows is quicker than making the square matrix if the side of that matrix is at least all of these:
SIDE_PER_VECTOR = 64  # times the number of vectors in each step
SMALL_SIDE_PER_VECTOR = 150  # times the same number, or LEAST_ITERATED if that is less
SIDE_PER_COMPONENT = 8  # times the number of components


class Decomposition(NamedTuple):
    """The mean and the principal components of some rows. The mean is in two parts, so that it keeps its digits."""

    origin: HostArray  # a point near the rows
    shift: HostArray  # from the origin to the mean
    scatters: HostArray  # each feature's sum of squares about its mean
    squared_sizes: HostArray  # all squared singular values, largest first; the unwanted may each be their mean
    components: HostArray  # the wanted right singular vectors, as rows


class _Eigenpairs(NamedTuple):
    """The leading eigenvalues of a symmetric matrix, and their eigenvectors."""

    values: HostArray  # largest first
    vectors: HostArray  # as rows


def decompose(rows: Dataset, wanted: float) -> Decomposition:
    """Return the mean and the leading principal components of the rows.

    `wanted` is a number of components or, if it is under 1, the share of the variance that they must exceed.
    """
    narrow = rows.on_used_columns()  # sparse rows may leave most columns empty
    if narrow is rows or wanted >= narrow.n_features:
        return _decompose(rows, wanted)
    found = _decompose(narrow, wanted)
    require_memory(8 * len(found.components) * rows.n_features, f"{len(found.components):,} components", on=None)
    widened = narrow.columns.widened
    n_empty = min(rows.n_present, rows.n_features) - len(found.squared_sizes)
    return Decomposition(
        origin=widened(found.origin),
        shift=widened(found.shift),
        scatters=widened(found.scatters),
        squared_sizes=np.pad(found.squared_sizes, (0, n_empty)),
        components=widened(found.components),
    )


def _decompose(rows: Dataset, wanted: float) -> Decomposition:
    """Decompose the rows by the route that is quickest for their shape."""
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
    """Return how many vectors to multiply the rows by in each step of a search for `count` components."""
    return min(block_size(count), vectors_per_pass(rows.device_array))


def _from_products_with_rows(rows: Dataset, count: int, most_steps: int) -> Decomposition | None:
    """Find `count` components by Lanczos' method, which multiplies vectors by the rows and makes no square matrix.

    Return None if that doesn't converge in `most_steps`, or if the rows are too narrow for it or not in memory.
    """
    d = rows.n_features
    width = _block_width(rows, count)
    if count == 0 or d < 2 * basis_size(count, width) or not rows.is_in_memory:
        return None
    require_memory(16 * d * (basis_size(count, width) + 4 * width), f"PCA of {d:,} features", on=None)
    first_sums, _ = rows.fold(_sums_and_squares, added, rows.origin)
    origin = rows.origin + first_sums / rows.total_weight  # the mean, but for rounding
    blocks = rows.fold(lambda block: [offsets_of(block, origin)], add)
    sums, squares = map(to_host, reduce(added, (offsets.sums_and_squares() for offsets in blocks)))
    shift = sums / rows.total_weight
    scatters = np.maximum(squares - sums * shift, 0)

    def times_scatter(vectors: HostArray) -> HostArray:
        products = reduce(add, (offsets.times_products(rows.on_device(vectors)) for offsets in blocks))
        return to_host(products) - np.outer(vectors @ shift, sums)

    found = leading_eigenvectors(times_scatter, d, count, width, most_steps)
    if found is None:
        return None
    return _completed(rows, Decomposition(to_host(origin), shift, scatters, *found))


def _completed(rows: Dataset, leading: Decomposition) -> Decomposition:
    """Add the missing squared sizes to a decomposition that has only the leading ones. Each is given their mean.

    Their sum is the scatter that the components leave. Where they leave so little of a feature that a subtraction
    would lose it, the rows are read again to measure it.
    """
    scatters = leading.scatters
    squared_sizes = leading.squared_sizes
    rest = scatters - squared_sizes @ leading.components**2  # by feature
    n_rest = min(rows.n_present, rows.n_features) - len(squared_sizes)
    is_rest_small = rest.sum() < LEAST_SHARE * squared_sizes[0] * n_rest
    if is_rest_small and len(lost := np.flatnonzero(rest < LEAST_REST * scatters)):
        shared = map(rows.on_device, (leading.origin, leading.components, leading.shift, lost))
        rest[lost] = to_host(rows.fold(_squares_beside, add, *shared))
        rest[rest < (4 * ROUNDING) ** 2 * len(scatters) * scatters] = 0
    is_rounding = np.sqrt(squared_sizes) < _rounding_of_sizes(leading.components, scatters)
    squared_sizes = np.where(is_rounding, 0, squared_sizes)
    mean_of_rest = max(rest.sum(), 0) / n_rest
    return leading._replace(squared_sizes=np.pad(squared_sizes, (0, n_rest), constant_values=mean_of_rest))


def _rounding_of_sizes(components: HostArray, scatters: HostArray) -> HostArray:
    """Return the size under which each component holds only the rounding errors of the features that it mixes."""
    return 4 * ROUNDING * (np.abs(components) @ np.sqrt(scatters))


def _leading(symmetric: HostArray, wanted: float, like: Array, is_graded: bool) -> _Eigenpairs | None:
    """Return only the wanted eigenpairs, or None if they are too many for that to pay, or too small to be accurate.

    In a *graded* matrix each entry is accurate relative to its own row and column, as in the scatter of features. The
    heavy steps run on the device of `like`.
    """
    size = len(symmetric)
    count = int(wanted)
    if not _are_few(count, size):
        return None
    width = block_size(count)
    diagonal = np.diag(symmetric)
    has_large_features = is_graded and diagonal.max() * LARGE_SHARE > np.median(diagonal)
    least_iterated = 0 if has_large_features else LEAST_ITERATED
    if size >= max(least_iterated, 2 * basis_size(count, width)):
        times_matrix = partial(_rows_times, placed_like(symmetric, like))
        if found := leading_eigenvectors(times_matrix, size, count, width, max(size // width, LEAST_STEPS)):
            values, vectors = found
            scales = vectors**2 @ diagonal if is_graded else values[0]  # to which each value's error is relative
            return _Eigenpairs(values, vectors) if (values > LEAST_SHARE * scales).all() else None
    values, vectors = eigenvectors(symmetric, count, like)
    is_accurate = values[count - 1] > LEAST_SHARE * values[0]
    return _Eigenpairs(values[:count], vectors[:, :count].T) if is_accurate else None


def _are_few(count: int, size: int) -> bool:
    """Return whether finding only this many eigenvectors of a matrix is quicker than finding all."""
    return 0 < 5 * count < size


def _rows_times(symmetric: Array, rows: HostArray) -> HostArray:
    """Return `rows @ symmetric`, computed in tiles of the large matrix."""
    return to_host(matrix_product(symmetric, placed_like(rows.T, symmetric))).T


def _mean_and_scatter(rows: Dataset, origin: Array, basis: Array) -> tuple[HostArray, HostArray]:
    """Return the mean and the scatter matrix of X - origin, or with a basis those of (X - origin) @ basis."""
    sums, products = map(to_host, rows.fold(_sums_and_products, added, origin, basis))
    mean = sums / rows.total_weight
    return mean, products - np.outer(sums, mean)


def _sums_and_squares(block: Block, origin: Array) -> tuple[Array, Array]:
    """Return each column's weighted sum and sum of squares, in X - origin."""
    return offsets_of(block, origin).sums_and_squares()


def _sums_and_products(block: Block, origin: Array, basis: Array) -> tuple[Array, Array]:
    """Return the weighted column sums and products of X - origin, or with a basis of (X - origin) @ basis."""
    return offsets_of(block, origin).sums_and_products(basis)


def _squares_beside(block: Block, origin: Array, vectors: Array, shift: Array, features: Array) -> Array:
    """Return what the orthonormal `vectors` leave of some features' scatters about `origin + shift`."""
    return offsets_of(block, origin).squares_beside(vectors, shift, features)


def _tall(rows: Dataset, wanted: float) -> Decomposition:
    """Decompose the rows through their scatter matrix, which is features by features."""
    origin = rows.origin
    shift, scatter = _mean_and_scatter(rows, origin, None)
    if (rows.total_weight * shift**2 > FAR_ORIGIN * np.diag(scatter)).any():  # as uneven weights can make it
        origin = origin + rows.on_device(shift)
        shift, scatter = _mean_and_scatter(rows, origin, None)
    scatters = np.maximum(np.diag(scatter), 0)
    if leading := _leading(scatter, wanted, rows.device_array, is_graded=True):
        return _completed(rows, Decomposition(to_host(origin), shift, scatters, leading.values, leading.vectors))

    sizes, components, least_share = _factor(scatter, rows.device_array)
    del scatter  # a second pass needs the room
    found = Decomposition(to_host(origin), shift, scatters, sizes**2, components)
    of_varying = found.squared_sizes[: np.count_nonzero(scatters)]
    if least_share < LEAST_SHARE and _needs_small_sizes(of_varying, _count(wanted, found.squared_sizes)):
        found = _second_pass(rows, found)
    return found._replace(components=found.components[: _count(wanted, found.squared_sizes)])


def _second_pass(rows: Dataset, first: Decomposition) -> Decomposition:
    """Recover the small sizes that squaring lost, by decomposing the rows again in the basis of all the components."""
    mean = first.origin + first.shift
    basis = first.components
    rotated_shift, scatter = _mean_and_scatter(rows, rows.on_device(mean), rows.on_device(basis.T))
    # Where a direction holds little but the shift, taking that out could leave a negative eigenvalue.
    scatter[np.diag_indices(len(basis))] += len(basis) * ROUNDING * rows.total_weight * rotated_shift**2
    sizes, rotation, _ = _factor(scatter, rows.device_array)
    components = matrix_product(rotation, basis)
    sizes[sizes < _rounding_of_sizes(components, first.scatters)] = 0
    order = np.argsort(-sizes, kind="stable")
    return Decomposition(mean, rotated_shift @ basis, first.scatters, sizes[order] ** 2, components[order])


def _factor(scatter: HostArray, like: Array) -> tuple[HostArray, HostArray, float]:
    """Return all sizes and components of the rows that have this scatter matrix, and a measure of accuracy.

    That measure is the least eigenvalue over the largest in the matrix that was factored, constant features aside. It
    is factored on the device of `like`.
    """
    norms = np.sqrt(np.maximum(np.diag(scatter), 0))
    # Where scales differ widely, factor the correlations, so that a huge feature can't drown the others' digits.
    is_mixed = norms.max() > MIXED_SCALES * norms.min(where=norms > 0, initial=np.inf)
    divisors = np.where(norms > 0, norms, 1) if is_mixed else np.ones(len(norms))
    values, vectors = eigenvectors(scatter / divisors / divisors[:, None], like=like)
    least_share = values[np.count_nonzero(norms) - 1] / values[0] if norms.any() else 1.0
    sizes = np.sqrt(np.where(values > 8 * ROUNDING * values.sum(), values, 0))
    components = vectors.T
    if is_mixed:  # put the scales back, and make the components orthogonal again
        rank = np.count_nonzero(sizes)
        sizes, components = singular_vectors(sizes[:, None] * components * norms)
        sizes[rank:] = 0
    return sizes, components, least_share


def _needs_small_sizes(squared_sizes: HostArray, count: int) -> bool:
    """Return whether the result depends on a size that is too small beside the largest to survive squaring.

    The smallest value that matters is the mean of those after the first `count`, or the last if all are wanted.
    """
    if len(squared_sizes) <= 1:
        return False
    rest = squared_sizes[count:]
    smallest = rest.mean() if len(rest) else squared_sizes[-1]
    return smallest < LEAST_SHARE * squared_sizes[0]


def _wide(rows: Dataset, wanted: float) -> Decomposition:
    """Decompose the rows through their Gram matrix, which is rows by rows.

    Its leading eigenvectors give combinations of the rows that span the components. An SVD of those finishes the job.
    """
    centered = _CenteredColumns(rows)
    gram = centered.gram()
    count = int(wanted)
    leading = _leading(gram, wanted, rows.device_array, is_graded=False)
    mean_of_rest = (np.trace(gram) - leading.values.sum()) / (len(gram) - count) if leading else 0.0
    if leading and mean_of_rest > LEAST_SHARE * leading.values[0]:
        squared_sizes = np.pad(leading.values, (0, len(gram) - count), constant_values=mean_of_rest)
        mixes = leading.vectors.T
    elif _are_few(count, len(gram)) and (iterated := _from_products_with_rows(rows, count, LEAST_STEPS)):
        return iterated  # a large feature spoils every entry of the Gram matrix
    else:
        squared_sizes, vectors = eigenvectors(gram, like=rows.device_array)
        squared_sizes = np.maximum(squared_sizes, 0)
        squared_sizes[-1] = 0  # centring takes one direction
        count = _count(wanted, squared_sizes)
        mixes = vectors if _needs_small_sizes(squared_sizes[:-1], count) else vectors[:, :count]

    shift, scatters, combinations = centered.summarize(rows.on_device(mixes))
    sizes, components = singular_vectors(combinations)
    squared_sizes[: len(sizes)] = np.where(sizes < ROUNDING * rows.n_features * sizes[0], 0, sizes) ** 2
    return Decomposition(to_host(centered.origin), shift, scatters, squared_sizes, components[:count])


class _CenteredColumns:
    """The centred rows A, each times the root of its weight, read a tile of features at a time."""

    def __init__(self, rows: Dataset) -> None:
        self.xp = rows.xp
        self.origin = rows.origin  # has an item for each feature, so it also tells the tiles how many there are
        block = rows.present_rows()  # no larger than all the components
        weights = rows.on_device(np.ones(block.n_rows)) if block.weights is None else block.weights
        self.shares = weights / rows.total_weight
        self.roots = self.xp.sqrt(self.shares * rows.total_weight)
        self.offsets = offsets_of(block, self.origin)
        self.n_rows = block.n_rows
        self.bytes_per_feature = 24 * block.n_rows

    def gram(self) -> HostArray:
        """Return AAᵀ."""

        def of_tile(features: slice) -> Array:
            _, tile = self._shift_and_tile(features)
            return tile.T @ tile

        return to_host(fold_tiles(of_tile, add, self.origin, self.bytes_per_feature, square_tile_rows(self.n_rows)))

    def summarize(self, mixes: Array) -> tuple[HostArray, HostArray, HostArray]:
        """Return the shift from the origin to the mean, each feature's scatter, and `mixes.T @ A`, in one pass."""
        xp = self.xp

        def of_tile(features: slice) -> Array:
            shift, tile = self._shift_and_tile(features)
            return xp.concat([shift[:, None], xp.sum(tile * tile, axis=1, keepdims=True), tile @ mixes], axis=1)

        n_results = 2 + mixes.shape[1]
        table = to_host(fill_by_tiles(of_tile, self.origin, self.bytes_per_feature, xp.float64, (n_results,))).T
        return table[0], table[1], table[2:]

    def _shift_and_tile(self, features: slice) -> tuple[Array, Array]:
        """Return some features' shifts from the origin to the mean, and their columns of A as rows."""
        tile = self.offsets.transposed_tile(features)
        shift = tile @ self.shares
        tile -= shift[:, None]
        tile -= (tile @ self.shares)[:, None]  # what rounding the shift left
        return shift, tile * self.roots


def _count(wanted: float, squared_sizes: HostArray) -> int:
    """Return how many components to keep: `wanted` itself, or if it is a share, the fewest that exceed it."""
    if wanted >= 1:
        return int(wanted)
    reached = np.cumsum(squared_sizes) <= (wanted + SHARE_ROUNDING) * squared_sizes.sum()
    return min(1 + int(np.count_nonzero(reached)), len(squared_sizes))
