"""Passes over the rows, each of which gives float64 sums."""

from operator import add

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.offsets import SparseOffsets
from gpuclust._runtime.arrays import Array, HostArray, namespace, to_host
from gpuclust._runtime.sparse import is_sparse
from gpuclust._runtime.tiles import IN_CACHE, fold_tiles

MOST_TILE_WORK = 1 << 35  # multiply-adds; Ctrl-C is seen between tiles


def mean_and_scatter(rows: Dataset, origin: Array, basis: Array) -> tuple[HostArray, HostArray]:
    """Of (X - origin) @ basis."""
    sums, products = map(to_host, rows.fold(_sums_and_products, added, origin, basis))
    mean = sums / rows.total_weight
    return mean, products - np.outer(sums, mean)


def _sums_and_products(block: Block, origin: Array, basis: Array) -> tuple[Array, Array]:
    if is_sparse(block.X) and basis is None:
        return SparseOffsets(block.X, origin, block.weights).sums_and_products()

    def of_tile(rows: slice) -> tuple[Array, Array]:
        roots, tile = _weighted_offsets(block.part(rows), origin, basis)
        return roots @ tile, tile.T @ tile

    d = block.X.shape[1]
    return fold_tiles(of_tile, added, block.X, IN_CACHE // 2 * d, square_tile_rows(d))


def _weighted_offsets(block: Block, origin: Array, basis: Array) -> tuple[Array, Array]:
    """The roots of the weights, and (X - origin) @ basis with each row times its root."""
    xp, tile = namespace(block.X), block.offsets_from(origin) if basis is None else block.offsets_from(origin) @ basis
    if block.weights is None:
        return xp.ones_like(tile[:, 0]), tile
    roots = xp.sqrt(block.weights)
    tile *= roots[:, None]
    return roots, tile


def square_tile_rows(side: int) -> int:
    """Enough rows that adding up the tiles' square results costs little beside making them."""
    return min(max(side, min(4 * side, 4096)), 1 + MOST_TILE_WORK // side**2)


def added(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + second[0], first[1] + second[1]


def sums_and_squares(block: Block, origin: Array) -> tuple[Array, Array]:
    def of_tile(rows: slice) -> tuple[Array, Array]:
        roots, tile = _weighted_offsets(block.part(rows), origin, None)
        return roots @ tile, namespace(tile).ones_like(roots) @ (tile * tile)

    return fold_tiles(of_tile, added, block.X, IN_CACHE * block.X.shape[1])


def times_products(block: Block, origin: Array, vectors: Array) -> Array:
    def of_tile(rows: slice) -> Array:
        _, tile = _weighted_offsets(block.part(rows), origin, None)
        return (vectors @ tile.T) @ tile

    return fold_tiles(of_tile, add, block.X, 8 * block.X.shape[1], vectors.shape[0])
