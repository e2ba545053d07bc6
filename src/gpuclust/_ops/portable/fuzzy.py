"""The passes of fuzzy c-means on the array API: computing memberships, smoothing them, and summing rows by them."""

import math

from gpuclust._ops.fuzzy import FuzzySums, ShareOut, Windows
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    as_float64,
    device_of,
    down_columns,
    item_size,
    namespace,
    placed_like,
    take_rows,
    to_host,
)
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

FITS_BYTES_PER_SLOT = 40  # sets how many clusters are smoothed at once; more takes fewer passes, and more memory


class FuzzySweep:
    def __init__(self, X: Array, weights: Array | None, k: int, origin: HostArray, share_out: ShareOut) -> None:
        self.X = X
        self.weights = weights
        self.origin = origin
        self.share_out = share_out
        self.memberships = namespace(X).zeros((X.shape[0], k), dtype=X.dtype, device=device_of(X))

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        xp = namespace(self.X)
        targets = Targets(placed_like((centers - self.origin) * scales, self.X))
        origin = placed_like(self.origin, self.X)
        factors = placed_like(scales, self.X)

        def tile_sums(rows: slice) -> FuzzySums:
            tile = as_float64(self.X[rows, :]) - origin
            squared = targets.squared_distances(tile * factors)
            memberships = self.share_out(squared, m)
            stored = xp.astype(memberships, self.X.dtype)
            changes = as_float64(stored - self.memberships[rows, :])
            self.memberships[rows, :] = stored
            weights = None if self.weights is None else self.weights[rows]
            return _weigh_tile(tile, weights, memberships, m, changes, self.origin, squared)

        return fold_tiles(tile_sums, FuzzySums.combined_with, self.X, 2 * targets.bytes_per_row)

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> Array:
        self.step(centers, m, scales)
        return self.memberships


def membership_sums(
    X: Array, weights: Array | None, origin: HostArray, memberships: Array, earlier: Array, m: float
) -> FuzzySums:
    def tile_sums(rows: slice) -> FuzzySums:
        tile = as_float64(X[rows, :]) - placed_like(origin, X)
        now = as_float64(memberships[rows, :])
        tile_weights = None if weights is None else weights[rows]
        return _weigh_tile(tile, tile_weights, now, m, now - earlier[rows, :], origin, squared=0.0)

    return fold_tiles(tile_sums, FuzzySums.combined_with, X, 24 * X.shape[1] + 48 * memberships.shape[1])


def _weigh_tile(
    tile: Array, weights: Array | None, memberships: Array, m: float, changes: Array, origin: HostArray, squared: Array
) -> FuzzySums:
    """Return the sums for one tile of rows, from which `origin` has already been subtracted.

    `changes` holds how far each membership has moved since the last pass. `squared` holds the squared distances to the
    centres, or is 0 where there are no centres.
    """
    xp = namespace(tile)
    pulls = memberships**m
    if weights is not None:
        pulls = pulls * weights[:, None]
        changes = xp.where(weights[:, None] > 0, changes, 0.0)
    return FuzzySums(
        origin=origin,
        masses=to_host(down_columns(xp.sum, pulls)),
        sums=to_host(pulls.T @ tile),
        squares=to_host(xp.sum(pulls, axis=1) @ (tile * tile)),
        objective=float(xp.sum(pulls * squared)),
        change=float(xp.max(xp.abs(changes))),
    )


def smooth(windows: Windows, blocks: Array, values: Array) -> Array:
    xp = namespace(values)
    parts = spans(values.shape[1], FITS_BYTES_PER_SLOT // item_size(values))
    return xp.concat([_smooth_few(windows, blocks, xp.asarray(values[:, part], copy=True)) for part in parts], axis=1)


def _smooth_few(windows: Windows, blocks: Array, values: Array) -> Array:
    """Smooth a few columns of values: compute every window's fitted values, then average each row's own."""
    xp = namespace(values)
    size = windows.members.shape[1]
    width = values.shape[1]
    bytes_per_row = 32 * size * width

    def window_fits(rows: slice) -> Array:
        return blocks[rows, ...] @ take_rows(values, windows.members[rows, :])

    fits = xp.reshape(fill_by_tiles(window_fits, values, bytes_per_row, values.dtype, (size, width)), (-1, width))

    def mean_fits(rows: slice) -> Array:
        own_slots = xp.astype(windows.members[rows, :], xp.int64) * size + windows.mirror_slots[rows, :]
        own_fits = take_rows(fits, own_slots)
        shares = xp.astype(windows.in_use[rows, :], values.dtype)
        return (shares[:, None, :] @ own_fits)[:, 0, :] / xp.sum(shares, axis=1, keepdims=True)

    return fill_by_tiles(mean_fits, values, bytes_per_row, values.dtype, (width,))


def box_sums(values: Array, shape: list[int], radius: int) -> Array:
    xp = namespace(values)
    sums = values
    for axis, side in enumerate(shape):
        totals = xp.cumulative_sum(xp.reshape(sums, (math.prod(shape[:axis]), side, -1)), axis=1)
        reach = min(radius, side - 1)
        # The total up to the box's last place, less the total before its first.
        sums = xp.empty_like(totals)
        sums[:, : side - reach, :] = totals[:, reach:, :]
        sums[:, side - reach :, :] = totals[:, side - 1 :, :]
        sums[:, reach + 1 :, :] -= totals[:, : side - reach - 1, :]
    return xp.reshape(sums, values.shape)


def as_memberships(values: Array) -> Array:
    xp = namespace(values)
    values = xp.where(values > 0, values, 0.0)
    values /= xp.sum(values, axis=1, keepdims=True)
    return values
