"""Dense centres, laid out so that a stored value meets sixteen of them at once."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, round_up
from gpuclust._ops.cpu.simd import LANES, doubles, load, multiply_add, store_first
from gpuclust._ops.product_filter import VALUE_ACCURACY
from gpuclust._ops.rounding import FLOAT64_FLOOR, float64_tolerance
from gpuclust._ops.sparse.pairs import Stored, pair_squares, row_spans, squared_length, stored
from gpuclust._runtime.arrays import HostArray, contiguous
from gpuclust._runtime.threads import run_all

NO_CENTER = 1e300  # the squared length in a spare lane


class Panels:
    def __init__(self, centers: HostArray, earlier: "Panels | None" = None) -> None:
        """It takes over the memory of the earlier ones."""
        self.centers, (k, d) = contiguous(centers), centers.shape
        self.values: HostArray = (
            aligned_zeros((-(-k // LANES), d, LANES), np.float64) if earlier is None else earlier.values
        )
        self.norms = np.full(round_up(k, LANES), NO_CENTER)
        _pack(read_only(self.centers), self.values, self.norms)

    @cached_property
    def stored_centers(self) -> csr_array:
        return sparse_centers(self.centers)

    def products(self, X: csr_array) -> tuple[HostArray, HostArray]:
        """|x|² + |c|² - 2 x·c for each row and centre, and each |x|²."""
        squared, norms, rows = np.empty((X.shape[0], len(self.centers))), np.empty(X.shape[0]), stored(X)

        def fill(part: slice) -> None:
            _products(rows, part.start, self.values, self.norms, squared[part], norms[part])

        run_all(fill, row_spans(X, len(self.values)))
        return squared, norms

    def squared_distances(self, X: csr_array) -> HostArray:
        """By products, and by the reference where those cancel."""
        squared, norms = self.products(X)
        rows, centers = np.divmod(np.flatnonzero(squared <= least_accurate(X, norms)[:, None]), squared.shape[1])
        if len(rows):
            squared[rows, centers] = pair_squares(X, rows, self.stored_centers, centers)
        return squared


def sparse_centers(centers: HostArray) -> csr_array:
    places, (k, d) = np.flatnonzero(centers != 0), centers.shape
    starts = places.searchsorted(np.arange(k + 1) * d)
    index = np.int32 if max(len(places), d) < 2**31 else np.int64
    return csr_array((centers.ravel()[places], (places % d).astype(index), starts.astype(index)), (k, d))


def least_accurate(X: csr_array, norms: HostArray) -> HostArray:
    """For each row, the squared distance from products under which too many digits have cancelled."""
    return 4 * float64_tolerance(np.diff(X.indptr) + 64) * norms / VALUE_ACCURACY + FLOAT64_FLOOR


@inline
def panel_products(X: Stored, row: int, panels: HostArray, panel: int) -> Any:
    total, first = doubles(0.0), panel * panels.shape[1]
    for place in range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])):
        total = multiply_add(doubles(X.values[place]), load(panels, (first + X.columns[place]) * LANES), total)
    return total


@kernel
def _pack(centers: HostArray, panels: HostArray, norms: HostArray) -> None:
    k, d = centers.shape
    for panel in range(len(panels)):
        first, total = panel * LANES, doubles(0.0)
        count = min(LANES, k - first)
        for start in range(0, d, 256):  # sums of sums round less
            part, stop = doubles(0.0), min(start + 256, d)
            for lane in range(count):
                for feature in range(start, stop):
                    panels[panel, feature, lane] = centers[first + lane, feature]
            for feature in range(start, stop):
                values = load(panels, (panel * d + feature) * LANES)
                part = multiply_add(values, values, part)
            total = total + part
        store_first(norms, first, total, count)


@kernel
def _products(
    X: Stored, first_row: int, panels: HostArray, center_norms: HostArray, squared: HostArray, norms: HostArray
) -> None:
    n, k = squared.shape
    for row in range(n):
        norms[row] = squared_length(X, first_row + row)
        for panel in range(len(panels)):
            both = doubles(norms[row]) + load(center_norms, panel * LANES)
            found = multiply_add(doubles(-2.0), panel_products(X, first_row + row, panels, panel), both)
            store_first(squared, row * k + panel * LANES, found, min(LANES, k - panel * LANES))
