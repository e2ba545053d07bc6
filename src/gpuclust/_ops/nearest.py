"""The nearest centre."""

from typing import Any, Protocol

from gpuclust._ops.paths import kernels_for, kernels_for_fit
from gpuclust._runtime.arrays import Array


class CenterSearch(Protocol):
    def nearest(self, centers: Array) -> Array:
        """Each row's nearest centre by the reference, as int32; ties go to the lowest index.

        The array may be overwritten by the next call.
        """


class PackedCenters(Protocol):
    def nearest(self, X: Array) -> Array:
        """As for `CenterSearch`, in a new array. Threads may call it together."""


class Kernels(Protocol):
    def center_search(self, X: Array, n_centers: int, cache_bytes_per_row: int) -> CenterSearch: ...
    def PackedCenters(self, centers: Array, dtype: Any) -> PackedCenters: ...


def center_search(X: Array, n_centers: int, cache_bytes_per_row: int) -> CenterSearch:
    """A search to repeat as the centres move. Its cache changes the time, never the result."""
    kernels: Kernels = kernels_for_fit("nearest", X, n_centers)
    return kernels.center_search(X, n_centers, cache_bytes_per_row)


def nearest_center(X: Array, centers: Array) -> Array:
    """One answer of a `CenterSearch`."""
    kernels: Kernels = kernels_for("nearest", X, centers.shape[0], same_bits=True)
    return kernels.PackedCenters(centers, X.dtype).nearest(X)
