"""A pass of fuzzy c-means: memberships, and the sums that they weigh."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._runtime.arrays import Array, as_float64, namespace
from gpuclust._runtime.tiles import fold_tiles

ShareOut = Callable[[Array, float], Array]
"""From squared distances to the centres, and the exponent m, to memberships."""


class FuzzySums(NamedTuple):
    """Float64 sums over the rows, with p = weight * membership ** m and x measured from `origin`."""

    origin: Array  # (d,)
    masses: Array  # (k,) sum of p
    sums: Array  # (k, d) sum of p x
    squares: Array  # (d,) sum of p x², over the clusters too
    objective: Array  # sum of p times the squared distance to the centre
    change: Array  # the largest change in a membership since the last pass, among rows of positive weight

    def combined_with(self, other: "FuzzySums") -> "FuzzySums":
        totals = (mine + theirs for mine, theirs in zip(self[1:-1], other[1:-1], strict=True))
        return FuzzySums._make((self.origin, *totals, namespace(self.sums).maximum(self.change, other.change)))


class FuzzySweep(Protocol):
    memberships: Array
    """Those of the last step, (n, k) in the dtype of X. They may be overwritten by the next."""

    def step(self, centers: Array, m: float, scales: Array) -> FuzzySums:
        """Share each row out among the centres. Features are multiplied by `scales` first."""


class Kernels(Protocol):
    def FuzzySweep(self, X: Array, weights: Array | None, k: int, origin: Array, share_out: ShareOut) -> FuzzySweep: ...


def fuzzy_sweep(X: Array, weights: Array | None, k: int, origin: Array, share_out: ShareOut) -> FuzzySweep:
    """Passes to repeat as the centres move. `origin` is a float64 point among the rows.

    `share_out` is the membership formula of fuzzy c-means. The tuned kernels have it built in.
    """
    kernels: Kernels = kernels_for("fuzzy", X, k)
    return kernels.FuzzySweep(X, weights, k, origin, share_out)


def membership_sums(
    X: Array, weights: Array | None, origin: Array, memberships: Array, earlier: Array, m: float
) -> FuzzySums:
    """The sums for given memberships. No centres made them, so the objective is 0."""

    def tile_sums(rows: slice) -> FuzzySums:
        tile = as_float64(X[rows, :]) - origin
        now = as_float64(memberships[rows, :])
        return weigh_tile(tile, None if weights is None else weights[rows], now, m, now - earlier[rows, :], origin, 0.0)

    return fold_tiles(tile_sums, FuzzySums.combined_with, X, 24 * X.shape[1] + 48 * memberships.shape[1])


def weigh_tile(
    tile: Array, weights: Array | None, memberships: Array, m: float, changes: Array, origin: Array, squared: Array
) -> FuzzySums:
    xp, pulls = namespace(tile), memberships**m
    if weights is not None:
        pulls = pulls * weights[:, None]
        changes = xp.where(weights[:, None] > 0, changes, 0.0)
    squares = xp.sum(pulls, axis=1) @ (tile * tile)
    change = xp.max(xp.abs(changes))
    return FuzzySums(origin, xp.sum(pulls, axis=0), pulls.T @ tile, squares, xp.sum(pulls * squared), change)
