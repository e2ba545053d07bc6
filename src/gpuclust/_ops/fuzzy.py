"""The contract for the passes of fuzzy c-means: computing memberships, smoothing them, and summing the rows by them.

m is the fuzziness exponent. Centres, feature scales and sums are small, and stay on the host.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from gpuclust._ops.paths import kernels_by_size
from gpuclust._runtime.arrays import Array, HostArray

ShareOut = Callable[[Array, float], Array]
"""A function that takes rows' squared distances to the centres and the exponent m, and returns their memberships."""


class FuzzySums(NamedTuple):
    """Float64 sums over the rows, with p = weight * membership ** m and x measured from `origin`."""

    origin: HostArray  # (d,)
    masses: HostArray  # (k,) sum of p
    sums: HostArray  # (k, d) sum of p x
    squares: HostArray  # (d,) sum of p x², over the clusters too
    objective: float  # sum of p times the squared distance to the centre
    change: float  # the largest change in a membership since the last pass, among rows of positive weight

    def combined_with(self, other: "FuzzySums") -> "FuzzySums":
        """Return the sums over both sets of rows, which must have been measured from the same origin."""
        return FuzzySums(
            origin=self.origin,
            masses=self.masses + other.masses,
            sums=self.sums + other.sums,
            squares=self.squares + other.squares,
            objective=self.objective + other.objective,
            change=max(self.change, other.change),
        )


class Windows(NamedTuple):
    """Each row's window: the neighbouring rows over which the guided filter smooths its values.

    Every array is (n, K), for windows of K slots. Slot 0 holds the row itself, and so does every slot that is not in
    use.
    """

    members: Array  # the row in each slot
    in_use: Array  # whether the slot counts
    mirror_slots: Array  # the slot that this row has in that member's window


class Sweep(Protocol):
    """A pass over the rows that is repeated as the centres move, and keeps its latest memberships."""

    memberships: Array
    """The memberships from the last step, as (n, k) in the dtype of X. The next step may overwrite them."""

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        """Update the rows' memberships for these centres, and return the sums that give the next centres.

        Distances are measured after each feature is multiplied by its entry in `scales`.
        """


class FuzzySweep(Sweep, Protocol):
    """The pass of plain fuzzy c-means, in which memberships depend only on the distances to the centres."""

    def shares(self, centers: HostArray, m: float, scales: HostArray) -> Array:
        """Return the rows' (n, k) memberships for these centres. A path may skip the sums that a step makes."""


class Kernels(Protocol):
    """What each path's `fuzzy` module must define."""

    def FuzzySweep(self, X: Array, weights: Array | None, k: int, origin: HostArray, share_out: ShareOut) -> FuzzySweep:
        """Prepare repeated passes over X for k centres. Sums are measured from `origin`, a point among the rows.

        `share_out` is the membership formula of fuzzy c-means. A path that has it built in may ignore the argument.
        """

    def membership_sums(
        self, X: Array, weights: Array | None, origin: HostArray, memberships: Array, earlier: Array, m: float
    ) -> FuzzySums:
        """Return the sums of the rows under these (n, k) memberships, measured from `origin`.

        The change is measured from the `earlier` memberships. No centres are given, so the objective is 0.
        """

    def smooth(self, windows: Windows, blocks: Array, values: Array) -> Array:
        """Return the (n, k) values after one pass of the guided filter, in a new array.

        Each window's (K, k) values are multiplied by its (K, K) matrix in `blocks`. A row's result is the mean of the
        products that it gets in all the windows that hold it.
        """

    def box_sums(self, values: Array, shape: list[int], radius: int) -> Array:
        """Return, as a new array, the sums of float64 columns over a box around each place on a grid of this shape.

        Along each axis in turn, a sum is a difference of running totals. Boxes stop at the grid's edges.
        """

    def as_memberships(self, values: Array) -> Array:
        """Return the values with negative ones set to 0 and each row scaled to sum to 1. It may overwrite them."""


def fuzzy_sweep(
    X: Array, weights: Array | None, k: int, origin: HostArray, share_out: ShareOut, passes: int = 1
) -> FuzzySweep:
    """Prepare the pass of fuzzy c-means over X, to be made about `passes` times as the k centres move.

    Sums are measured from `origin`, a float64 point among the rows. `share_out` is the membership formula of fuzzy
    c-means, which the tuned kernels have built in.
    """
    kernels: Kernels = kernels_by_size("fuzzy", X, k, passes)
    return kernels.FuzzySweep(X, weights, k, origin, share_out)


def membership_sums(
    X: Array, weights: Array | None, origin: HostArray, memberships: Array, earlier: Array, m: float
) -> FuzzySums:
    """Return the sums of the rows under these (n, k) memberships, measured from `origin`.

    The change is measured from the `earlier` memberships. No centres are given, so the objective is 0.
    """
    kernels: Kernels = kernels_by_size("fuzzy", X, memberships.shape[1])
    return kernels.membership_sums(X, weights, origin, memberships, earlier, m)


def smooth(windows: Windows, blocks: Array, values: Array) -> Array:
    """Return the (n, k) values after one pass of the guided filter.

    Each window's (K, k) values are multiplied by its (K, K) matrix in `blocks`. A row's result is the mean of the
    products that it gets in all the windows that hold it.
    """
    kernels: Kernels = kernels_by_size("fuzzy", values, windows.members.shape[1])
    return kernels.smooth(windows, blocks, values)


def box_sums(values: Array, shape: list[int], radius: int) -> Array:
    """Return the sums of float64 columns over the places within `radius` steps on every axis of a grid of this shape.

    The rows are the places in C order. The cost doesn't grow with the radius.
    """
    kernels: Kernels = kernels_by_size("fuzzy", values, 0)
    return kernels.box_sums(values, shape, radius)


def as_memberships(values: Array) -> Array:
    """Turn rows that sum to 1 but may dip below 0 into memberships, by clipping at 0 and scaling to a sum of 1.

    `values` may be overwritten.
    """
    kernels: Kernels = kernels_by_size("fuzzy", values, 0)
    return kernels.as_memberships(values)
