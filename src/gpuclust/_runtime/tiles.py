"""Work on a matrix a tile of rows at a time, which bounds memory and spreads the work over threads.

Throughout, `work` takes a slice of row numbers, and `bytes_per_row` is the temporary memory that it needs for each row.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import array_api_compat as compat

from gpuclust._runtime.arrays import Array, cast, device_of, namespace
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.memory import retry_in_smaller_tiles, tile_rows, tiles_at_once
from gpuclust._runtime.sparse import is_sparse
from gpuclust._runtime.threads import run_all, spans

Result = TypeVar("Result")
Tile = TypeVar("Tile")

IN_CACHE = 128  # bytes to budget for each value, so that a float64 tile stays in cache between passes
TILES_PER_FOLD = 64  # run before their results are combined; more keep more threads busy, and hold more results
HELD_BYTES = 1 << 28  # roughly the most that those results may take; large ones are combined sooner


def map_tiles(work: Callable[[slice], Result], X: Array, bytes_per_row: int) -> list[Result]:
    """Return `work(rows)` for each tile of the rows of X, in order."""
    tiles = spans(X.shape[0], tile_rows(X, bytes_per_row))
    return run_tiles(work, X, tiles, bytes_per_row * tiles[0].stop)


def fold_tiles(
    work: Callable[[slice], Result],
    combine: Callable[[Result, Result], Result],
    X: Array,
    bytes_per_row: int,
    result_rows: int = 0,
) -> Result:
    """Return the results of `work(rows)` for each tile of X, reduced by `combine` in row order.

    If one result takes as much memory as working on `result_rows` rows does, tiles are made at least that long.
    """
    tiles = spans(X.shape[0], max(tile_rows(X, bytes_per_row), result_rows))
    tile_bytes = bytes_per_row * tiles[0].stop
    result_bytes = bytes_per_row * result_rows
    tiles_per_wave = tiles_at_once(tile_bytes) or min(TILES_PER_FOLD, 2 + HELD_BYTES // (1 + result_bytes))
    results: list[Result] = []
    for wave in spans(len(tiles), tiles_per_wave):
        results = [reduce(combine, results + run_tiles(work, X, tiles[wave], tile_bytes))]
    return results[0]


def fill_by_tiles(
    work: Callable[[slice], Array], X: Array, bytes_per_row: int, dtype: Any, columns: tuple[int, ...] = ()
) -> Array:
    """Return an array of shape `(len(X), *columns)` on the device of X, filled with `work(rows)` for each tile.

    A tile is split if memory runs out, so a row's result must not depend on its tile.
    """
    xp = namespace(X)
    result = xp.empty((X.shape[0], *columns), dtype=dtype, device=device_of(X))

    def fill(rows: slice) -> None:
        result[rows, ...] = cast(work(rows), dtype)

    map_tiles(lambda rows: retry_in_smaller_tiles(fill, rows, bytes_per_row), X, bytes_per_row)
    return result


def take(values: Array, indices: Array) -> Array:
    """Return `values[indices]`, read on all threads. A scattered read waits on memory, and threads overlap that."""
    xp = namespace(values)
    columns = tuple(values.shape[1:])
    bytes_per_row = 32 + 8 * math.prod(columns)
    if indices.shape[0] <= tile_rows(values, bytes_per_row):
        return xp.take(values, indices, axis=0)
    return fill_by_tiles(
        lambda rows: xp.take(values, indices[rows], axis=0), indices, bytes_per_row, values.dtype, columns
    )


def run_tiles(work: Callable[[Tile], Result], X: Array, tiles: list[Tile], tile_bytes: int) -> list[Result]:
    """Return `work(tile)` for each of these tiles of X, in order. Each needs `tile_bytes` of temporary memory."""
    if not (compat.is_numpy_array(X) or is_sparse(X)):
        # Other libraries have their own parallelism, and their current device belongs to one thread.
        return run_all(work, tiles, at_once=1)
    with one_blas_thread():  # and again in each tile, as some libraries keep a limit for each thread
        return run_all(one_blas_thread()(work) if len(tiles) > 1 else work, tiles, tiles_at_once(tile_bytes))
