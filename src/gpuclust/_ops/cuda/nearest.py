"""Launchers for kernels/nearest.cu. None of them waits for the device."""

import numpy as np

from gpuclust._arrays import Array, device_of, namespace, placed_like
from gpuclust._ops.cuda.runtime import THREADS, blocks_for, launch
from gpuclust._ops.rounding import float32_tolerance, frame_of

TILE_ROWS = 128  # as in the kernel
WARP = 32


class CenterSearch:
    def __init__(self, X: Array, cache_bytes_per_row: int) -> None:
        frame = frame_of(X)
        self.X, self.origin, self.scale = X, placed_like(frame.origin, X), frame.scale

    def nearest(self, centers: Array) -> Array:
        X, xp, device = self.X, namespace(self.X), device_of(self.X)
        n, d, k = X.shape[0], np.int32(X.shape[1]), np.int32(centers.shape[0])
        frame = self.scale, float32_tolerance(X.shape[1])
        scaled = [xp.empty(shape, dtype=xp.float32, device=device) for shape in (centers.shape, int(k), int(k))]
        labels, unsure = (xp.empty(n, dtype=xp.int32, device=device) for _ in range(2))
        n_unsure = xp.zeros(1, dtype=xp.int32, device=device)
        tiles = blocks_for(n, TILE_ROWS)
        launch(
            "nearest.scale_centers", blocks_for(int(k), THREADS // WARP), self.origin, *frame, centers, k, d, *scaled
        )
        launch("nearest.filter_nearest", tiles, X, n, d, self.origin, *frame, *scaled, k, labels, unsure, n_unsure)
        launch("nearest.settle_nearest", tiles, X, d, centers, k, unsure, n_unsure, labels)
        return labels


def squared_distance_to_own(X: Array, centers: Array, labels: Array) -> Array:
    xp, (n, d) = namespace(X), X.shape
    result = xp.empty(n, dtype=xp.float64, device=device_of(X))
    launch("nearest.own_distances", blocks_for(n), X, n, np.int32(d), centers, labels, result)
    return result
