"""The passes of fuzzy c-means: memberships, their smoothing, and the sums that they weigh.

Centres, feature scales and sums are small, and stay on the host.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from gpuclust._ops.paths import kernels_by_size
from gpuclust._runtime.arrays import Array, HostArray

ShareOut = Callable[[Array, float], Array]
"""From squared distances to the centres, and the exponent m, to memberships."""


class FuzzySums(NamedTuple):
    """Float64 sums over the rows, with p = weight * membership ** m and x measured from `origin`."""

    origin: HostArray  # (d,)
    masses: HostArray  # (k,) sum of p
    sums: HostArray  # (k, d) sum of p x
    squares: HostArray  # (d,) sum of p x², over the clusters too
    objective: float  # sum of p times the squared distance to the centre
    change: float  # the largest change in a membership since the last pass, among rows of positive weight

    def combined_with(self, other: "FuzzySums") -> "FuzzySums":
        totals = (mine + theirs for mine, theirs in zip(self[1:-1], other[1:-1], strict=True))  # type: ignore[operator]
        return FuzzySums._make((self.origin, *totals, max(self.change, other.change)))


class Windows(NamedTuple):
    """All are (n, K). Slot 0 is the row itself, and so is every slot that is not in use."""

    members: Array
    in_use: Array
    mirror_slots: Array  # where this row stands in that member's window


class Sweep(Protocol):
    memberships: Array
    """Those of the last step, (n, k) in the dtype of X. They may be overwritten by the next."""

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        """Share each row out among the centres. Features are multiplied by `scales` first."""


class FuzzySweep(Sweep, Protocol):
    def shares(self, centers: HostArray, m: float, scales: HostArray) -> Array:
        """The memberships of a step whose sums are not needed."""


class Kernels(Protocol):
    def FuzzySweep(
        self, X: Array, weights: Array | None, k: int, origin: HostArray, share_out: ShareOut
    ) -> FuzzySweep: ...
    def membership_sums(
        self, X: Array, weights: Array | None, origin: HostArray, memberships: Array, earlier: Array, m: float
    ) -> FuzzySums: ...
    def smooth(self, windows: Windows, blocks: Array, values: Array) -> Array: ...
    def as_memberships(self, values: Array) -> Array: ...


def fuzzy_sweep(X: Array, weights: Array | None, k: int, origin: HostArray, share_out: ShareOut) -> FuzzySweep:
    """Passes to repeat as the centres move. `origin` is a float64 point among the rows.

    `share_out` is the membership formula of fuzzy c-means. The tuned kernels have it built in.
    """
    kernels: Kernels = kernels_by_size("fuzzy", X, k)
    return kernels.FuzzySweep(X, weights, k, origin, share_out)


def membership_sums(
    X: Array, weights: Array | None, origin: HostArray, memberships: Array, earlier: Array, m: float
) -> FuzzySums:
    """The sums for given memberships. No centres made them, so the objective is 0."""
    kernels: Kernels = kernels_by_size("fuzzy", X, memberships.shape[1])
    return kernels.membership_sums(X, weights, origin, memberships, earlier, m)


def smooth(windows: Windows, blocks: Array, values: Array) -> Array:
    """Multiply each window's values by its block, and give each row the mean of its results in all its windows."""
    kernels: Kernels = kernels_by_size("fuzzy", values, windows.members.shape[1])
    return kernels.smooth(windows, blocks, values)


def as_memberships(values: Array) -> Array:
    """Rows that sum to 1 but may dip below 0, clipped and summed to 1 again. It may overwrite them."""
    kernels: Kernels = kernels_by_size("fuzzy", values, 0)
    return kernels.as_memberships(values)
