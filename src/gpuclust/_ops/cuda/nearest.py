"""The nearest centre, in stages: bounds, f16, float32, the reference. The host waits for none of them.

Each stage is launched for all rows, and its blocks leave at once where the list on the device has ended.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from gpuclust._ops.cuda.constants import NARROW_FEATURES, THREADS, TILE_ROWS, WARP
from gpuclust._ops.cuda.f16 import Packer, uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import blocks_for, launch, whole_list
from gpuclust._ops.rounding import float32_tolerance, frame_of
from gpuclust._runtime.arrays import Array, device_of, namespace, placed_like
from gpuclust._runtime.memory import retry_in_smaller_tiles, tile_rows
from gpuclust._runtime.threads import spans

RowList = tuple[Array, Array]  # row numbers, and how many


class CenterSearch:
    def __init__(self, X: Array, cache_bytes_per_row: int) -> None:
        self.X = X
        self.xp = namespace(X)
        frame = frame_of(X)
        self.origin, self.scale = placed_like(frame.origin, X), frame.scale
        self.packer = Packer(frame, X) if uses_tensor_cores(X) else None
        self.labels = self._empty(X.shape[0], self.xp.int32)
        self.bounds: tuple[Array, Array] = (None, None)
        self.last_centers = None
        if cache_bytes_per_row > 0:
            with suppress(MemoryError):
                self.bounds = self._empty(X.shape[0], self.xp.float32), self._empty(X.shape[0], self.xp.float32)

    def nearest(self, centers: Array) -> Array:
        (n, d), k = self.X.shape, np.int32(centers.shape[0])
        rows = whole_list(self.X) if self.last_centers is None else self._unsettled_by_bounds(centers)
        if self.packer is not None:
            rows = self._filter_f16(self.packer, centers, rows)
        stage, _ = self._stage(self._filter_floats(centers, rows), has_next=False)
        launch("nearest.settle_nearest", blocks_for(n, TILE_ROWS), self.X, np.int32(d), centers, self.scale, k, *stage)
        if self.bounds[0] is not None:
            self.last_centers = self.xp.asarray(centers, copy=True)
        return self.labels

    def _unsettled_by_bounds(self, centers: Array) -> RowList:
        xp = self.xp
        n = self.X.shape[0]
        steps = centers - self.last_centers
        drifts = xp.sqrt(xp.sum(steps * steps, axis=1)) * self.scale
        stage, unsure = self._stage((None, None))
        launch("nearest.loosen_bounds", blocks_for(n), self.X, n, drifts, xp.max(drifts, keepdims=True), *stage[2:])
        return unsure

    def _filter_f16(self, packer: Packer, centers: Array, rows: RowList) -> RowList:
        n, d = self.X.shape
        targets = packer.pack_all(centers)
        stage, unsure = self._stage(rows)
        words = words_per_row(d)
        k = np.int32(centers.shape[0])

        def filter_part(part: slice) -> None:
            packed = packer.pack(self.X, *rows, part)
            place = part.start, part.stop, np.int32(words)
            arguments = self.X, np.int32(d), centers, self.scale, *place, *packed, *targets, k, *stage
            launch("nearest_f16.filter_f16", blocks_for(part.stop - part.start), *arguments)

        for part in spans(n, tile_rows(self.X, 4 * words + 8)):
            retry_in_smaller_tiles(filter_part, part, 4 * words + 8)
        return unsure

    def _filter_floats(self, centers: Array, rows: RowList) -> RowList:
        n, d = self.X.shape
        k = centers.shape[0]
        stage, unsure = self._stage(rows)
        frame = self.origin, self.scale, float32_tolerance(d)
        scaled = [self._empty(shape, self.xp.float32) for shape in (centers.shape, k, k)]
        launch(
            "nearest.scale_centers", blocks_for(k, THREADS // WARP), *frame, centers, np.int32(k), np.int32(d), *scaled
        )
        kernel, size = ("filter_narrow", THREADS) if d < NARROW_FEATURES else ("filter_nearest", TILE_ROWS)
        launch(f"nearest.{kernel}", blocks_for(n, size), self.X, np.int32(d), *frame, *scaled, np.int32(k), *stage)
        return unsure

    def _stage(self, rows: RowList, has_next: bool = True) -> tuple[tuple[Any, ...], RowList]:
        """A kernel's STAGE_PARAMETERS, and the list that it will fill."""
        xp, unsure = self.xp, (None, None)
        if has_next:
            unsure = self._empty(self.X.shape[0], xp.int32), xp.zeros(1, dtype=xp.int32, device=device_of(self.X))
        return (*rows, self.labels, *self.bounds, *unsure), unsure

    def _empty(self, shape: Any, dtype: Any) -> Array:
        return self.xp.empty(shape, dtype=dtype, device=device_of(self.X))
