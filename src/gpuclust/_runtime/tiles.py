"""Work on a matrix a few rows at a time."""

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

IN_CACHE = 128  # bytes to budget for each value, so that a float64 tile stays in cache between passes
TILES_PER_FOLD, HELD_BYTES = 64, 1 << 28  # more keeps more threads busy; fewer holds fewer partial results


def map_tiles(work: Callable[[slice], Result], X: Array, bytes_per_row: int) -> list[Result]:
    tiles = spans(X.shape[0], tile_rows(X, bytes_per_row))
    return run_tiles(work, X, tiles, bytes_per_row * tiles[0].stop)


def fold_tiles(
    work: Callable[[slice], Result],
    combine: Callable[[Result, Result], Result],
    X: Array,
    bytes_per_row: int,
    result_rows: int = 0,
) -> Result:
    """Combine the tiles' results in row order. If one result is as large as `result_rows` rows, no tile is shorter."""
    tiles = spans(X.shape[0], max(tile_rows(X, bytes_per_row), result_rows))
    tile_bytes, held_bytes = bytes_per_row * tiles[0].stop, bytes_per_row * result_rows
    results: list[Result] = []
    for wave in spans(len(tiles), tiles_at_once(tile_bytes) or min(TILES_PER_FOLD, 2 + HELD_BYTES // (1 + held_bytes))):
        results = [reduce(combine, results + run_tiles(work, X, tiles[wave], tile_bytes))]
    return results[0]


def fill_by_tiles(
    work: Callable[[slice], Array], X: Array, bytes_per_row: int, dtype: Any, columns: tuple[int, ...] = ()
) -> Array:
    """One array with a row for each row of X, written a tile at a time."""
    xp = namespace(X)
    result = xp.empty((X.shape[0], *columns), dtype=dtype, device=device_of(X))

    def fill(rows: slice) -> None:
        result[rows, ...] = cast(work(rows), dtype)

    map_tiles(lambda rows: retry_in_smaller_tiles(fill, rows, bytes_per_row), X, bytes_per_row)
    return result


def take(values: Array, indices: Array) -> Array:
    """`values[indices]` on all threads. A large, scattered read waits on memory, and threads wait together."""
    xp, columns = namespace(values), tuple(values.shape[1:])
    bytes_per_row = 32 + 8 * math.prod(columns)
    if indices.shape[0] <= tile_rows(values, bytes_per_row):
        return xp.take(values, indices, axis=0)
    return fill_by_tiles(
        lambda rows: xp.take(values, indices[rows], axis=0), indices, bytes_per_row, values.dtype, columns
    )


def run_tiles(work: Callable[[slice], Result], X: Array, tiles: list[slice], tile_bytes: int) -> list[Result]:
    if not (
        compat.is_numpy_array(X) or is_sparse(X)
    ):  # other libraries have their own parallelism, and thread-local devices
        return run_all(work, tiles, at_once=1)
    with one_blas_thread():  # and again in each tile, as some libraries keep a limit for each thread
        return run_all(one_blas_thread()(work) if len(tiles) > 1 else work, tiles, tiles_at_once(tile_bytes))
