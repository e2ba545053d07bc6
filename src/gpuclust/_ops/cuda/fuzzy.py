"""The passes of fuzzy c-means, and the guided filter's smoothing. Launches kernels/fuzzy.cu."""

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, PULL_TILE, THREADS, WARP
from gpuclust._ops.cuda.distances import fill_distances
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch, rows_per_block
from gpuclust._ops.fuzzy import FuzzySums, ShareOut, Windows
from gpuclust._ops.portable.fuzzy import box_sums as box_sums
from gpuclust._ops.shared.rounding import float32_scale
from gpuclust._runtime.arrays import Array, HostArray, cast, contiguous, namespace, placed_like, to_host


class FuzzySweep:
    """Passes of fuzzy c-means over fixed rows. `share_out` is unused, because the kernel has that formula built in."""

    def __init__(self, X: Array, weights: Array | None, k: int, origin: HostArray, share_out: ShareOut) -> None:
        self.X = X
        self.weights = weights
        self.origin = origin
        self.scale = float32_scale(X)
        self.memberships = namespace(X).zeros((X.shape[0], k), dtype=X.dtype)
        self.costs = empty(X.shape[0], np.float64)  # each row's part of the objective, before its weight

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> Array:
        X = self.X
        n, d = X.shape
        k = len(centers)
        uploaded = placed_like(np.vstack([centers, scales, self.origin]), X)  # one transfer for all three
        card_centers = uploaded[:k]
        card_scales = uploaded[k]
        card_origin = uploaded[k + 1]

        # The array of memberships first takes the distances. Only their ratios matter, so they stay scaled.
        fill_distances(
            self.memberships,
            X,
            card_centers,
            self.scale,
            unit=self.scale,
            origin=card_origin,
            feature_scales=card_scales,
        )
        model = card_centers, np.int32(k), card_scales, float(m)
        launch("fuzzy.share_out", blocks_for(n), X, n, np.int32(d), *model, self.memberships, self.costs)
        return self.memberships

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        earlier = self.memberships
        self.memberships = empty(earlier.shape, self.X.dtype)
        memberships = self.shares(centers, m, scales)
        return membership_sums(self.X, self.weights, self.origin, memberships, earlier, m, self.costs)


def membership_sums(
    X: Array,
    weights: Array | None,
    origin: HostArray,
    memberships: Array,
    earlier: Array,
    m: float,
    costs: Array = None,
) -> FuzzySums:
    """Return the sums that give the next centres, and the largest change from the `earlier` memberships.

    `costs` holds each row's part of the objective, before its weight. Without it the objective is 0.
    """
    n, d = X.shape
    k = memberships.shape[1]
    n_tiles = blocks_for(k, PULL_TILE) * blocks_for(d, PULL_TILE)
    stripe_rows = rows_per_block(n, blocks_for(FULL_GRID, n_tiles))
    n_stripes = blocks_for(n, stripe_rows)
    totals = empty((k, 2 * d + 3), np.float64)  # for each centre: d sums, d sums of squares, and three figures
    by_stripe = empty((n_stripes, totals.size), np.float64)

    rows = X, n, np.int32(d), weights, placed_like(origin, X)
    shares = cast(memberships, X.dtype), cast(earlier, X.dtype), costs, np.int32(k), float(m)
    launch("fuzzy.sum_pulls", n_stripes * n_tiles, *rows, *shares, stripe_rows, by_stripe)
    blocks = blocks_for(totals.size, THREADS // WARP)  # a warp for each total
    launch("fuzzy.add_stripes", blocks, by_stripe, n_stripes, totals.size, np.int32(d), totals)

    found = to_host(totals)
    sums = found[:, :d]
    squares = found[:, d : 2 * d].sum(axis=0)
    masses, objectives, changes = found[:, 2 * d :].T
    objective = objectives[0]  # the kernel adds all costs to the first centre's figure
    return FuzzySums(origin, masses, sums, squares, objective, changes.max())


def smooth(windows: Windows, blocks: Array, values: Array) -> Array:
    """Multiply each window's values by its matrix in `blocks`, and return each row's mean over its windows."""
    n, k = values.shape
    result = empty(values.shape, values.dtype)
    window_size = np.int32(windows.members.shape[1])
    matrices = cast(blocks, values.dtype)
    launch("fuzzy.smooth", blocks_for(n * k), values, n, np.int32(k), *windows, window_size, matrices, result)
    return result


def as_memberships(values: Array) -> Array:
    """Return the values with negative ones clipped to 0, and each row scaled to sum to 1. It may overwrite them."""
    values = contiguous(values)
    n, k = values.shape
    launch("fuzzy.clip_to_shares", blocks_for(n), values, n, np.int32(k))
    return values
