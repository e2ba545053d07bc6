"""The contract for finding each row's nearest centre, and the sums by label from which k-means takes its means."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

from gpuclust._ops.paths import kernels_for, module_on, path_name
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.sums import LabelSums
from gpuclust._runtime.arrays import Array

EXPECTED_ITERATIONS = 10  # of Lloyd's loop; more compiles the CPU kernels for smaller fits


class Assignment(Protocol):
    """A fixed set of rows, labelled again each time the centres move. Its caches never change a result."""

    def nearest(self, centers: Array) -> Array:
        """Return each row's nearest centre by the reference, as int32. Ties go to the lowest index.

        The next call may overwrite the array.
        """

    def sums(self) -> Array:
        """Return the rows' exact sums under the labels last found, as the table that `Binning` lays out.

        The next call of `nearest` may overwrite it.
        """


class PackedCenters(Protocol):
    """A fixed set of centres, prepared for labelling any number of matrices."""

    def nearest(self, X: Array) -> Array:
        """Return each row's nearest centre by the reference, as int32. Ties go to the lowest index.

        The array is new, and several threads may call this at once.
        """


class Kernels(Protocol):
    """What each path's `nearest` module must define."""

    def assignment(
        self, X: Array, weights: Array | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
    ) -> Assignment:
        """Prepare to label the rows of X again and again, and to sum them by label in the bins of `binning`.

        `cache_bytes_per_row` is the memory allowed for distance bounds that let later searches skip work.
        """

    def PackedCenters(self, centers: Array, dtype: Any) -> PackedCenters:
        """Prepare the centres for labelling rows of this dtype."""


class SearchThenSum:
    """An `Assignment` that labels the rows in one pass and sums them in another.

    `search(centers)` returns the labels. `make_sums` is called only when the sums are first asked for.
    """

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
    """An `Assignment` that moves from the portable path to the CPU kernels in mid-fit, once those pay."""

    def __init__(
        self, X: Array, weights: Array | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
    ) -> None:
        self._X = X
        self._arguments = X, weights, n_centers, binning, cache_bytes_per_row
        self._path: str | None = None

    def nearest(self, centers: Array) -> Array:
        if self._path in (None, "portable"):  # any other path is kept to the end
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
