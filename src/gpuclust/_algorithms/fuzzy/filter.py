"""The guided filter: in each window, memberships are replaced by a ridge fit to the features.

That is a fixed linear map W. It is kept as a Gram block for each window, so a pass is free of the feature count.
"""

from collections.abc import Callable

from gpuclust._algorithms.fuzzy.loop import sweep_over
from gpuclust._data.in_memory import Rows
from gpuclust._ops.fuzzy import FuzzySums, Windows, as_memberships, membership_sums, smooth
from gpuclust._runtime.arrays import Array, HostArray, as_float64, device_of, namespace, take_rows, to_host
from gpuclust._runtime.linalg import mean_and_variance
from gpuclust._runtime.progress import progress
from gpuclust._runtime.tiles import fill_by_tiles

MOST_AUTO_PASSES = 30
KEPT_VARIANCE = 0.6  # "auto" smooths for as long as this share of the memberships' variance is left


class GuidedFilter:
    def __init__(self, X: Array, windows: Windows, feature_weights: Array, ridges: Array) -> None:
        self.xp = xp = namespace(X)
        self.windows, size = windows, windows.members.shape[1]

        def blocks(rows: slice) -> Array:
            in_use = as_float64(windows.in_use[rows, :])[:, :, None]
            counts = xp.sum(in_use, axis=1, keepdims=True)
            offsets = as_float64(take_rows(X, windows.members[rows, :])) - as_float64(X[rows, :])[:, None, :]
            offsets = (offsets - xp.sum(offsets, axis=1, keepdims=True) / counts) * in_use
            variances = xp.sum(offsets * offsets, axis=1, keepdims=True) / counts
            guides = xp.concat([in_use, offsets * xp.sqrt(feature_weights) / xp.sqrt(variances + ridges)], axis=2)
            return guides @ xp.matrix_transpose(guides) / counts

        self.blocks = fill_by_tiles(blocks, X, 16 * size * (size + 2 * X.shape[1]), X.dtype, (size, size))

    def apply(self, values: Array) -> Array:
        """W @ values."""
        return smooth(self.windows, self.blocks, values)


def choose_passes(apply: Callable[[Array], Array], memberships: Array, weights: Array | None) -> int:
    def spread(values: Array) -> float:
        return float(namespace(values).sum(mean_and_variance(values, weights)[1]))

    least = KEPT_VARIANCE * spread(memberships)
    passes = 1
    with progress("choosing passes", MOST_AUTO_PASSES) as advance:
        for count in range(1, MOST_AUTO_PASSES + 1):
            memberships = apply(memberships)
            passes = count if spread(memberships) >= least else passes
            advance()
    return passes


class FilteredSweep:
    """A `Sweep` whose memberships are smoothed before they weigh the rows."""

    def __init__(self, rows: Rows, k: int, smooth: Callable[[Array], Array], passes: int) -> None:
        self.rows = rows
        self.origin = to_host(rows.origin)
        self.smooth = smooth
        self.passes = passes
        self.raw = sweep_over(rows, k)
        self.memberships = rows.xp.zeros((rows.n_rows, k), dtype=rows.X.dtype, device=device_of(rows.X))

    def step(self, centers: HostArray, m: float, scales: HostArray) -> FuzzySums:
        smoothed = self.raw.shares(centers, m, scales)
        for _ in range(self.passes):
            smoothed = self.smooth(smoothed)
        earlier, self.memberships = self.memberships, as_memberships(smoothed)
        return membership_sums(self.rows.X, self.rows.weights, self.origin, self.memberships, earlier, m)
