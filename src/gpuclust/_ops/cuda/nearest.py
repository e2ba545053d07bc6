"""The nearest centre, in stages: bounds, f16, float32, the reference. The host waits for none of them.

Each stage is launched for all rows, and its blocks leave at once where the list on the device has ended.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import (
    FULL_GRID,
    LISTS,
    NARROW_CENTERS,
    NARROW_FEATURES,
    NARROW_HELD,
    RESIDENT_FEATURES,
    THREADS,
    TILE_ROWS,
    WARP,
)
from gpuclust._ops.cuda.f16 import Packer, uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, rows_per_block
from gpuclust._ops.rounding import Frame, f16_error, float32_tolerance, frame_of, frame_of_centers, sample_of
from gpuclust._runtime.arrays import Array, placed_like, to_host
from gpuclust._runtime.memory import retry_in_smaller_tiles, tile_rows
from gpuclust._runtime.threads import spans

SHORT_LIST = 2048  # rows; up to this many are settled sooner a block each than in tiles

RowList = tuple[Array, Array]  # row numbers, or None for all, and how many


class PackedCenters:
    def __init__(self, centers: Array, dtype: Any) -> None:
        self.centers = centers
        self.frame = frame_of_centers(to_host(sample_of(centers)), dtype)

    def nearest(self, X: Array) -> Array:
        return _search(X, self.centers.shape[0], self.frame, keeps_bounds=False).nearest(self.centers)


def center_search(X: Array, n_centers: int, cache_bytes_per_row: int) -> "_NarrowSearch | _StagedSearch":
    return _search(X, n_centers, frame_of(X), keeps_bounds=cache_bytes_per_row > 0)


def _search(X: Array, k: int, frame: Frame, keeps_bounds: bool) -> "_NarrowSearch | _StagedSearch":
    if X.shape[1] < NARROW_FEATURES and k <= NARROW_CENTERS:
        return _NarrowSearch(X, frame)
    return _StagedSearch(X, k, frame, keeps_bounds)


def _frame_arguments(frame: Frame, X: Array) -> tuple[Array, float, float]:
    return placed_like(frame.origin, X), frame.scale, float32_tolerance(X.shape[1])


class _NarrowSearch:
    def __init__(self, X: Array, frame: Frame) -> None:
        n, most_held = X.shape[0], THREADS * NARROW_HELD
        block_rows = rows_per_block(n) if n < most_held * FULL_GRID else 2 * most_held
        self.blocks = blocks_for(n, block_rows)
        self.rows = X, n, block_rows, np.int32(X.shape[1]), *_frame_arguments(frame, X)
        self.labels = empty(X.shape[0], np.int32)

    def nearest(self, centers: Array) -> Array:
        launch(
            "nearest_narrow.nearest_narrow", self.blocks, *self.rows, centers, np.int32(centers.shape[0]), self.labels
        )
        return self.labels


class _StagedSearch:
    def __init__(self, X: Array, k: int, frame: Frame, keeps_bounds: bool) -> None:
        n, d = X.shape
        self.X = X
        self.k, self.d = np.int32(k), np.int32(d)
        self.frame = _frame_arguments(frame, X)
        self.packer = Packer(frame, X) if uses_tensor_cores(X) else None
        self.labels = empty(n, np.int32)
        self.scaled = empty((k, d), np.float32), empty(k, np.float32), empty(k, np.float32)
        self.drifts = empty(k, np.float32)
        self.bounds, self.last_centers = (None, None), None
        if keeps_bounds:
            with suppress(MemoryError):
                self.bounds, self.last_centers = (empty(n, np.float32), empty(n, np.float32)), empty((k, d), np.float64)
        self.is_warm = False

        self.lengths = placed_like(np.array([0] * LISTS + [n, k], np.int32), X)
        *lengths, n_rows, self.n_centers = (self.lengths[at : at + 1] for at in range(LISTS + 2))
        self.all_rows: RowList = None, n_rows
        one, other = empty(n, np.int32), empty(n, np.int32)  # a list is free once the next stage has read it
        self.left_by_bounds, self.left_by_f16 = (one, lengths[0]), (other, lengths[1])
        self.left_by_floats = (other if self.packer is None else one), lengths[2]
        self.close_pairs = (
            None if self.packer is None else empty((n, 2), np.int32),
            lengths[3],
        )  # a row and a label each

    def nearest(self, centers: Array) -> Array:
        X, k, d, n = self.X, self.k, self.d, self.X.shape[0]
        outputs = *self.scaled, self.last_centers, self.drifts, self.lengths
        launch("nearest.prepare_centers", blocks_for(int(k), THREADS // WARP), *self.frame, centers, k, d, *outputs)
        rows, results = self.all_rows, (self.labels, *self.bounds)
        if self.is_warm:
            rows = self.left_by_bounds
            size = rows_per_block(n)
            launch("nearest.loosen_bounds", blocks_for(n, size), X, n, size, self.drifts, k, *results, *rows)
        if self.packer is not None:
            self._filter_f16(self.packer, centers, rows)
            rows = self.left_by_f16
        stage = X, d, *self.frame, *self.scaled, k, *rows, *results, *self.left_by_floats
        if d < NARROW_FEATURES:
            launch("nearest.filter_narrow", blocks_for(n), *stage)
        else:  # the last stage needs a first guess, which only a filter gives
            launch("nearest.filter_nearest", blocks_for(n, TILE_ROWS), *stage, np.int32(SHORT_LIST * bool(self.packer)))
        last = *self.left_by_floats, *results, None, None, centers, *self.close_pairs
        launch("nearest.settle_nearest", min(blocks_for(n, WARP), FULL_GRID), X, d, *self.frame, *self.scaled, k, *last)
        self.is_warm = self.last_centers is not None
        return self.labels

    def _filter_f16(self, packer: Packer, centers: Array, rows: RowList) -> None:
        n, d = self.X.shape
        targets = packer.pack(centers, None, self.n_centers, slice(0, centers.shape[0]))
        stage = *targets, self.k, *self.close_pairs, *rows, self.labels, *self.bounds, *self.left_by_f16
        if d <= RESIDENT_FEATURES and self.X.dtype == np.float32:
            frame = *self.frame[:2], *f16_error(d)
            return launch("nearest_f16.filter_resident", blocks_for(n), self.X, self.d, *frame, *stage)
        words = words_per_row(d)

        def filter_part(part: slice) -> None:
            packed = packer.pack(self.X, *rows, part)
            place = part.start, part.stop, np.int32(words)
            arguments = self.X, *place, *packed, *stage
            launch("nearest_f16.filter_f16", blocks_for(part.stop - part.start), *arguments)

        for part in spans(n, tile_rows(self.X, 4 * words + 8)):
            retry_in_smaller_tiles(filter_part, part, 4 * words + 8)
