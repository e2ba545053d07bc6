"""The nearest centre of each row, and the sums that follow from it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

from gpuclust._ops.paths import kernels_for, module_on, path_name
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.sums import LabelSums
from gpuclust._runtime.arrays import Array

EXPECTED_ITERATIONS = 10  # of Lloyd's loop; more compiles the CPU kernels for smaller fits


class Assignment(Protocol):
    """The rows' labels and sums as the centres move. Its caches change the time, never the result."""

    def nearest(self, centers: Array) -> Array:
        """Return each row's nearest centre by the reference, as int32. Ties go to the lowest index.

        The next call may overwrite the array.
        """

    def sums(self) -> Array:
        """Return the table of sums under the labels last found. The next search may overwrite it."""


class PackedCenters(Protocol):
    def nearest(self, X: Array) -> Array:
        """Return each row's nearest centre as `Assignment` does, in a new array. Threads may call this together."""


class Kernels(Protocol):
    def assignment(
        self, X: Array, weights: Array | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
    ) -> Assignment: ...
    def PackedCenters(self, centers: Array, dtype: Any) -> PackedCenters: ...


class SearchThenSum:
    """An `Assignment` made of a search, and of sums that are set up only if they are asked for."""

    def __init__(self, search: Callable[[Array], Array], make_sums: Callable[[], LabelSums]) -> None:
        self._search = search
        self._make_sums = make_sums

    def nearest(self, centers: Array) -> Array:
        self._labels = self._search(centers)
        return self._labels

    def sums(self) -> Array:
        return self._sums.update(self._labels)

    @cached_property
    def _sums(self) -> LabelSums:
        return self._make_sums()


class AssignmentOnBestPath:
    """An `Assignment` that changes from the portable path to the kernels, if those come to pay during a fit."""

    def __init__(
        self, X: Array, weights: Array | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
    ) -> None:
        self._X = X
        self._arguments = X, weights, n_centers, binning, cache_bytes_per_row
        self._path: str | None = None

    def nearest(self, centers: Array) -> Array:
        if self._path in (None, "portable"):
            path = path_name("nearest", self._X, centers.shape[0], EXPECTED_ITERATIONS)
            if path != self._path:
                kernels: Kernels = module_on(path, "nearest")
                self._assignment = kernels.assignment(*self._arguments)
                self._path = path
        return self._assignment.nearest(centers)

    def sums(self) -> Array:
        return self._assignment.sums()


def nearest_center(X: Array, centers: Array) -> Array:
    """Return each row's nearest centre, for centres that are used only once."""
    kernels: Kernels = kernels_for("nearest", X, centers.shape[0])
    return kernels.PackedCenters(centers, X.dtype).nearest(X)
