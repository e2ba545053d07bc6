"""Launchers for kernels/fuzzy.cu."""

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, PULL_TILE, THREADS, WARP
from gpuclust._ops.cuda.distances import fill_distances
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, rows_per_block
from gpuclust._ops.fuzzy import FuzzySums, ShareOut, Windows
from gpuclust._ops.shared.rounding import float32_scale
from gpuclust._runtime.arrays import Array, HostArray, cast, contiguous, namespace, placed_like, to_host


class FuzzySweep:
    def __init__(self, X: Array, weights: Array | None, k: int, origin: HostArray, share_out: ShareOut) -> None:
        self.X, self.weights, self.origin = X, weights, origin
        self.scale = float32_scale(X)
        self.memberships = namespace(X).zeros((X.shape[0], k), dtype=X.dtype)
        self.costs = empty(X.shape[0], np.float64)

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> Array:
        X, (n, d), k = self.X, self.X.shape, len(centers)
        uploaded = placed_like(np.vstack([centers, scales, self.origin]), X)
        fill_distances(self.memberships, X, uploaded[:k], (uploaded[k + 1], uploaded[k]), self.scale, unit=self.scale)
        outputs = self.memberships, self.costs
        launch(
            "fuzzy.share_out",
            blocks_for(n),
            X,
            n,
            np.int32(d),
            uploaded[:k],
            np.int32(k),
            uploaded[k],
            float(m),
            *outputs,
        )
        return self.memberships

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        earlier, self.memberships = self.memberships, empty(self.memberships.shape, self.X.dtype)
        return membership_sums(
            self.X, self.weights, self.origin, self.shares(centers, m, scales), earlier, m, self.costs
        )


def membership_sums(
    X: Array,
    weights: Array | None,
    origin: HostArray,
    memberships: Array,
    earlier: Array,
    m: float,
    costs: Array = None,
) -> FuzzySums:
    (n, d), k = X.shape, memberships.shape[1]
    n_tiles = blocks_for(k, PULL_TILE) * blocks_for(d, PULL_TILE)
    stripe_rows = rows_per_block(n, blocks_for(FULL_GRID, n_tiles))
    n_stripes, totals = blocks_for(n, stripe_rows), empty((k, 2 * d + 3), np.float64)
    partial = empty((n_stripes, totals.size), np.float64)
    rows = X, n, np.int32(d), weights, placed_like(origin, X), cast(memberships, X.dtype), cast(earlier, X.dtype), costs
    launch("fuzzy.sum_pulls", n_stripes * n_tiles, *rows, np.int32(k), float(m), stripe_rows, partial)
    launch(
        "fuzzy.add_stripes",
        blocks_for(totals.size, THREADS // WARP),
        partial,
        n_stripes,
        totals.size,
        np.int32(d),
        totals,
    )
    found = to_host(totals)
    masses, by_center, changes = found[:, 2 * d :].T
    return FuzzySums(origin, masses, found[:, :d], found[:, d : 2 * d].sum(axis=0), by_center[0], changes.max())


def smooth(windows: Windows, blocks: Array, values: Array) -> Array:
    (n, k), result = values.shape, empty(values.shape, values.dtype)
    shape = np.int32(windows.members.shape[1]), cast(blocks, values.dtype)
    launch("fuzzy.smooth", blocks_for(n * k), values, n, np.int32(k), *windows, *shape, result)
    return result


def as_memberships(values: Array) -> Array:
    values = contiguous(values)
    launch("fuzzy.clip_to_shares", blocks_for(values.shape[0]), values, values.shape[0], np.int32(values.shape[1]))
    return values
