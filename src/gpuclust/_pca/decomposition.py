"""The singular values and right vectors of the centred rows, as accurate as an SVD's.

The eigenvectors of AᵀA are quick, but squaring loses directions under 1e-8 of the largest. Where a small one matters,
a second pass multiplies the rows in that basis, in which each direction has a column, and digits, of its own.
"""

from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace, to_host
from gpuclust._runtime.linalg import eigenvectors, matrix_product, singular_vectors
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

ROUNDING = np.finfo(np.float64).eps
MIXED_SCALES = 100  # features this many times apart are worth a second factorisation
LEAST_SHARE = 1e-6  # of the largest eigenvalue; one this small still has nine digits after squaring
FAR_ORIGIN = 100  # variances from the mean; measuring from farther would cancel digits
SHARE_ROUNDING = 1e-13  # a running total this near the wanted share is equal to it
IN_CACHE = 64  # bytes to budget for each value, so that a float64 tile is still in cache for its product


class Decomposition(NamedTuple):
    origin: HostArray
    shift: HostArray  # from the origin to the mean
    scatters: HostArray  # each feature's sum of squares about its mean
    squared_sizes: HostArray  # all squared singular values
    components: HostArray  # the wanted ones


def decompose(rows: Dataset, wanted: float) -> Decomposition:
    """`wanted` is a count of components, or a share of the variance."""
    n, d = rows.n_present, rows.n_features
    purpose = f"PCA of {n:,} rows by {d:,} features"
    require_memory(8 * min(n, d) * (6 * min(n, d) + 3 * d), purpose, on=None)
    return _tall(rows, wanted) if n >= d else _wide(rows, wanted)


def _tall(rows: Dataset, wanted: float) -> Decomposition:
    origin = rows.origin
    shift, scatter = _mean_and_scatter(rows, origin, None)
    if (rows.total_weight * shift**2 > FAR_ORIGIN * np.diag(scatter)).any():  # as uneven weights can make it
        origin = origin + rows.on_device(shift)
        shift, scatter = _mean_and_scatter(rows, origin, None)
    sizes, components, least_share = _factor(scatter)
    scatters = np.maximum(np.diag(scatter), 0)
    count = _count(wanted, sizes**2)
    n_varying = np.count_nonzero(scatters)
    if least_share < LEAST_SHARE and _needs_small_sizes(sizes[:n_varying] ** 2, count):
        mean = to_host(origin) + shift
        origin, basis = rows.on_device(mean), components
        rotated_shift, scatter = _mean_and_scatter(rows, origin, rows.on_device(basis.T))
        sizes, rotation, _ = _factor(scatter)
        shift, components = rotated_shift @ basis, matrix_product(rotation, basis)
        sizes[sizes < 4 * ROUNDING * (np.abs(components) @ np.sqrt(scatters))] = 0
        order = np.argsort(-sizes, kind="stable")
        sizes, components = sizes[order], components[order]
        count = _count(wanted, sizes**2)
    return Decomposition(to_host(origin), shift, scatters, sizes**2, components[:count])


def _mean_and_scatter(rows: Dataset, origin: Array, basis: Array) -> tuple[HostArray, HostArray]:
    """Of (X - origin) @ basis."""
    sums, products = map(to_host, rows.fold(_sums_and_products, _added, origin, basis))
    mean = sums / rows.total_weight
    return mean, products - np.outer(sums, mean)


def _sums_and_products(block: Block, origin: Array, basis: Array) -> tuple[Array, Array]:
    xp = namespace(block.X)

    def of_tile(rows: slice) -> tuple[Array, Array]:
        part = block.part(rows)
        tile = part.offsets_from(origin) if basis is None else part.offsets_from(origin) @ basis
        roots = xp.ones_like(tile[:, 0]) if part.weights is None else xp.sqrt(part.weights)
        if part.weights is not None:
            tile *= roots[:, None]
        return roots @ tile, tile.T @ tile

    return fold_tiles(of_tile, _added, block.X, IN_CACHE * block.X.shape[1], block.X.shape[1])


def _added(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + second[0], first[1] + second[1]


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
    shares = (xp.ones_like(as_float64(block.X[:, 0])) if block.weights is None else block.weights) / rows.total_weight
    roots = xp.sqrt(shares * rows.total_weight)
    columns, bytes_per_column = block.X.T, 24 * block.n_rows

    def shift_and_centred(features: slice) -> tuple[Array, Array]:
        tile = as_float64(columns[features, :]) - origin[features][:, None]
        if block.residuals is not None:
            tile += block.residuals.T[features, :]
        shift = tile @ shares
        tile -= shift[:, None]
        tile -= (tile @ shares)[:, None]  # what rounding the shift left
        return shift, tile * roots

    def gram_of(features: slice) -> Array:
        _, tile = shift_and_centred(features)
        return tile.T @ tile

    values, vectors = eigenvectors(to_host(fold_tiles(gram_of, add, columns, bytes_per_column, block.n_rows)))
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
