"""The arithmetic that a path must offer for sparse rows.

Zeros add nothing to the reference's sum, so merging two rows' stored values in column order gives its bits.
"""

from typing import Any, Protocol

from scipy.sparse import csr_array

from gpuclust._ops.paths import sparse_kernels
from gpuclust._ops.shared.exact import Binning
from gpuclust._runtime.arrays import HostArray

UNSURE = -1  # in place of a label that products can't decide


class CenterProducts(Protocol):
    norms: HostArray
    """The centres' squared lengths."""

    def estimates(self, X: csr_array) -> tuple[HostArray, HostArray]:
        """Return |x|² + |c|² - 2 x·c for each row and centre, and each row's |x|²."""

    def sure_labels(self, X: csr_array, tolerance: float) -> HostArray:
        """Return each row's nearest centre, or UNSURE if errors of `tolerance` * (|x|² + |c|²) could change it."""


class RowProducts(Protocol):
    def lower_bounds(self, queries: csr_array, tolerance: float) -> HostArray:
        """Return (1 - tolerance) (|q|² + |x|²) - 2 q·x, less the floor, for each query and row."""

    def try_seeds(
        self, candidates: HostArray, closest: HostArray, weights: HostArray | None, least_share: float
    ) -> tuple[HostArray, HostArray]:
        """Return what `closest` would become if each candidate row were a seed, and the weighted sums of those.

        A squared distance under `least_share` of the candidate's squared length is measured by the reference.
        """


class Kernels(Protocol):
    def CenterProducts(self, centers: HostArray, earlier: Any) -> CenterProducts:
        """Prepare the centres. They may take over the memory of earlier ones of the same shape."""

    def RowProducts(self, X: csr_array) -> RowProducts:
        """Prepare the rows."""

    def pair_squares(self, A: csr_array, a_rows: HostArray, B: csr_array, b_rows: HostArray) -> HostArray:
        """Return the reference's squared distance for each pair of a row of A and a row of B."""

    def squared_lengths(self, X: csr_array) -> HostArray:
        """Return each row's squared length in float64."""

    def squared_to_own(self, X: csr_array, centers: HostArray, labels: HostArray, norms: HostArray) -> HostArray:
        """Estimate each row's squared distance to its own centre, whose squared length is the row's in `norms`."""

    def there_and_back(
        self, X: csr_array, weights: HostArray, vectors: HostArray, shifts: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Return P @ X, and the sums of the rows of P, for P = (vectors @ X.T - shifts) * weights. X is float64."""

    def move_rows(
        self,
        X: csr_array,
        weights: HostArray | None,
        earlier: HostArray,
        labels: HostArray,
        binning: Binning,
        table: HostArray,
    ) -> None:
        """Update a table of sums for the rows whose labels have changed. An earlier label of -1 is none."""


def kernels() -> Kernels:
    """Return the arithmetic of the path that the settings call for."""
    return sparse_kernels()
