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
    """Dense centres that are prepared for dot products with sparse rows."""

    norms: HostArray
    """The centres' squared lengths."""

    def estimates(self, X: csr_array) -> tuple[HostArray, HostArray]:
        """Return |x|² + |c|² - 2 x·c for each row and centre, and each row's |x|²."""

    def sure_labels(self, X: csr_array, tolerance: float) -> HostArray:
        """Return each row's nearest centre, or UNSURE if errors of `tolerance` * (|x|² + |c|²) could change it."""


class RowProducts(Protocol):
    """Sparse rows that are prepared for dot products with other sparse rows."""

    def lower_bounds(self, queries: csr_array, tolerance: float) -> HostArray:
        """Return a lower bound on the squared distance from each query q to each row x.

        It is (1 - tolerance) (|q|² + |x|²) - 2 q·x - FLOAT64_FLOOR, with a row for each query.
        """

    def try_seeds(
        self, candidates: HostArray, closest: HostArray, weights: HostArray | None, least_share: float
    ) -> tuple[HostArray, HostArray]:
        """Try each candidate row as the next seed of k-means++.

        `closest` holds each row's squared distance to its nearest seed so far. Return what it would become, with a row
        for each candidate, and each candidate's weighted sum of those values. A squared distance under `least_share` of
        the candidate's squared length has lost too many digits, and is measured by the reference.
        """


class Kernels(Protocol):
    """What each path's `sparse` module must define."""

    def CenterProducts(self, centers: HostArray, earlier: Any) -> CenterProducts:
        """Prepare the centres for products with sparse rows.

        `earlier` is None, or an earlier result for centres of the same shape, whose memory the new one may take over.
        """

    def RowProducts(self, X: csr_array) -> RowProducts:
        """Prepare the rows of X for products with other sparse rows."""

    def pair_squares(self, A: csr_array, a_rows: HostArray, B: csr_array, b_rows: HostArray) -> HostArray:
        """Return the reference's squared distance from `A[a_rows[i]]` to `B[b_rows[i]]`, for each i."""

    def repeats_no_column(self, X: csr_array) -> bool:
        """Return True only if no row stores a column twice, in whatever order. It may also be False then."""

    def squared_lengths(self, X: csr_array) -> HostArray:
        """Return each row's squared length in float64."""

    def squared_to_own(self, X: csr_array, centers: HostArray, labels: HostArray, norms: HostArray) -> HostArray:
        """Estimate each row's squared distance to `centers[label]`. Digits cancel where the two are close.

        `norms` holds, for each row, the squared length of its centre.
        """

    def there_and_back(
        self, X: csr_array, weights: HostArray, vectors: HostArray, shifts: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Project the rows onto `vectors`, and sum the rows weighted by those projections, as PCA needs.

        Return P @ X and the sum of each row of P, where P = (vectors @ X.T - shifts[:, None]) * weights. X is float64.
        """

    def move_rows(
        self,
        X: csr_array,
        weights: HostArray | None,
        earlier: HostArray,
        labels: HostArray,
        binning: Binning,
        table: HostArray,
    ) -> None:
        """Update a table of sums in place, moving each row whose label differs from its `earlier` one.

        An earlier label of -1 marks a row that is not in the table yet.
        """


def kernels() -> Kernels:
    """Return the arithmetic of the path that the settings call for."""
    return sparse_kernels()
