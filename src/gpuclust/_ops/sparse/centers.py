"""Comparing sparse rows with dense centres: by products first, and by the reference where those can't decide."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance
from gpuclust._ops.sparse.contract import UNSURE, CenterProducts, kernels
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.sparse import Columns
from gpuclust._runtime.threads import spans


class Centers:
    """Dense centres, prepared for comparison with sparse rows.

    Products use only `columns`, so the centres must be 0 in all others. `earlier` may give centres of the same shape
    that are no longer needed, whose memory is then reused.
    """

    def __init__(self, centers: HostArray, columns: Columns, earlier: "Centers | None" = None) -> None:
        self.centers = centers
        self._columns = columns
        # A spare column of zeros meets the values that rows hold outside the kept columns.
        narrow = centers if columns.kept is None else np.pad(columns.narrowed(centers), ((0, 0), (0, 1)))
        earlier_products = None if earlier is None else earlier._products
        self._products: CenterProducts = kernels().CenterProducts(narrow, earlier_products)

    def nearest(self, X: csr_array) -> HostArray:
        """Return each row's nearest centre by the reference, as int32. The columns of X need not be sorted."""
        tolerance = float64_tolerance(X.shape[1])
        labels = self._products.sure_labels(self._columns.with_spare(X), tolerance)
        unsure = np.flatnonzero(labels == UNSURE)
        for part in spans(len(unsure), tile_rows(X, 48 * len(self.centers))):
            labels[unsure[part]] = self._settle(X[unsure[part]].sorted_indices(), tolerance)
        return labels

    def squared_distances(self, X: csr_array) -> HostArray:
        """Return the squared distance from each row to each centre, to nine digits."""
        squared, norms = self._products.estimates(self._columns.with_spare(X))
        is_too_rough = squared <= least_accurate(X, norms)[:, None]
        rows, centers = np.divmod(np.flatnonzero(is_too_rough), squared.shape[1])
        if len(rows):
            squared[rows, centers] = kernels().pair_squares(X, rows, self._as_sparse_rows, centers)
        return squared

    def _settle(self, X: csr_array, tolerance: float) -> HostArray:
        """Return each row's nearest centre, by the reference's distance to every centre that is still in doubt."""
        squared, norms = self._products.estimates(self._columns.with_spare(X))
        errors = tolerance * (norms[:, None] + self._products.norms) + FLOAT64_FLOOR
        could_be_nearest = squared - errors <= (squared + errors).min(axis=1, keepdims=True)
        rows, centers = np.nonzero(could_be_nearest)
        squared[:] = np.inf
        squared[rows, centers] = kernels().pair_squares(X, rows, self._as_sparse_rows, centers)
        return squared.argmin(axis=1)

    @cached_property
    def _as_sparse_rows(self) -> csr_array:
        return sparse_centers(self.centers)


def sparse_centers(centers: HostArray) -> csr_array:
    """Return the centres as sparse rows. This is several times quicker than SciPy's conversion."""
    k, d = centers.shape
    places = np.flatnonzero(centers != 0)
    starts = places.searchsorted(np.arange(k + 1) * d)
    index = np.int32 if max(len(places), d) < 2**31 else np.int64
    return csr_array((centers.ravel()[places], (places % d).astype(index), starts.astype(index)), (k, d))


def least_accurate(X: csr_array, norms: HostArray) -> HostArray:
    """Return, for each row, the least squared distance that products give to within VALUE_ACCURACY.

    Under it, too many digits have cancelled. `norms` holds, for each row, its own squared length or its centre's.
    """
    return 4 * float64_tolerance(np.diff(X.indptr) + 64) * norms / VALUE_ACCURACY + FLOAT64_FLOOR
