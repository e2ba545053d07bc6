"""The nearest centre."""

from typing import Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._runtime.arrays import Array


class CenterSearch(Protocol):
    def nearest(self, centers: Array) -> Array:
        """Each row's nearest centre by the reference, as int32; ties go to the lowest index.

        The array may be overwritten by the next call.
        """


class Kernels(Protocol):
    def CenterSearch(self, X: Array, cache_bytes_per_row: int) -> CenterSearch: ...


def center_search(X: Array, n_centers: int, cache_bytes_per_row: int) -> CenterSearch:
    """A search to repeat as the centres move. Its cache changes the time, never the result."""
    kernels: Kernels = kernels_for("nearest", X, n_centers)
    return kernels.CenterSearch(X, cache_bytes_per_row)


def nearest_center(X: Array, centers: Array) -> Array:
    """One answer of a `CenterSearch`."""
    return center_search(X, centers.shape[0], cache_bytes_per_row=0).nearest(centers)
