"""Dense centres, laid out so that a stored value meets many of them at once."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, round_up
from gpuclust._ops.cpu.simd import LANES, doubles, load, multiply_add, store, store_first
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance
from gpuclust._ops.sparse.pairs import Stored, pair_squares, row_spans, stored
from gpuclust._runtime.arrays import HostArray, contiguous
from gpuclust._runtime.threads import run_all

WIDEST = 2 * LANES  # centres in a panel
PACKED_FEATURES = 64  # at a time; they stay in cache, and sums of sums round less
NO_CENTER = 1e300  # the squared length in a spare lane


class Panels:
    def __init__(self, centers: HostArray, earlier: "Panels | None" = None) -> None:
        """It takes over the memory of the earlier ones."""
        self.centers, (k, d) = contiguous(centers), centers.shape
        width = LANES if k <= LANES else WIDEST
        self.values: HostArray = earlier.values if earlier else aligned_zeros((-(-k // width), d, width), np.float64)
        self.norms = np.full(round_up(k, WIDEST), NO_CENTER)
        _pack(read_only(self.centers), self.values, self.norms)

    @cached_property
    def stored_centers(self) -> csr_array:
        return sparse_centers(self.centers)

    def products(self, X: csr_array) -> tuple[HostArray, HostArray]:
        """|x|² + |c|² - 2 x·c for each row and centre, and each |x|²."""
        squared, norms, rows = np.empty((X.shape[0], len(self.centers))), np.empty(X.shape[0]), stored(X)

        def fill(part: slice) -> None:
            _products(rows, part.start, self.values, self.norms, np.empty_like(self.norms), squared[part], norms[part])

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
def row_products(X: Stored, row: int, panels: HostArray, products: HostArray) -> float:
    """Write x·c for every centre, and return |x|²."""
    count, d, width = panels.shape
    length = 0.0
    for panel in range(count):
        first, second, length = doubles(0.0), doubles(0.0), 0.0
        for place in range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])):
            value, offset = np.float64(X.values[place]), (panel * d + X.columns[place]) * width
            length += value * value
            first = multiply_add(doubles(value), load(panels, offset), first)
            second = multiply_add(doubles(value), load(panels, offset + width - LANES), second)
        store(products, panel * WIDEST, first)
        store(products, panel * WIDEST + LANES, second)
    return length


@kernel
def _pack(centers: HostArray, panels: HostArray, norms: HostArray) -> None:
    (k, d), width = centers.shape, panels.shape[2]
    for first in range(0, k, LANES):
        panel, first_lane, count, total = first // width, first % width, min(LANES, k - first), doubles(0.0)
        for start in range(0, d, PACKED_FEATURES):
            part, stop = doubles(0.0), min(start + PACKED_FEATURES, d)
            for lane in range(count):
                source, target = centers[first + lane, start:stop], panels[panel, start:stop, first_lane + lane]
                for feature in range(len(source)):
                    target[feature] = source[feature]
            for feature in range(start, stop):
                values = load(panels, (panel * d + feature) * width + first_lane)
                part = multiply_add(values, values, part)
            total = total + part
        store_first(norms, first, total, count)


@kernel
def _products(
    X: Stored,
    first_row: int,
    panels: HostArray,
    center_norms: HostArray,
    products: HostArray,
    squared: HostArray,
    norms: HostArray,
) -> None:
    for row in range(len(norms)):
        norms[row] = length = row_products(X, first_row + row, panels, products)
        for center in range(squared.shape[1]):
            squared[row, center] = (length + center_norms[center]) - 2 * products[center]
