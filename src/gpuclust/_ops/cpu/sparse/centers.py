"""Products of sparse rows with dense centres, which are laid out so that a stored value meets many of them at once."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, round_up
from gpuclust._ops.cpu.simd import (
    LANES,
    count_bits,
    doubles,
    least,
    load,
    lowest_bit,
    minimum,
    multiply_add,
    store,
    store_first,
)
from gpuclust._ops.cpu.sparse.pairs import Stored, row_spans, stored
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR
from gpuclust._ops.sparse.contract import UNSURE
from gpuclust._runtime.arrays import HostArray, contiguous
from gpuclust._runtime.threads import run_all

WIDEST = 2 * LANES  # centres in a panel, unless all fit in one vector; each stored value is read once for each panel
PACKED_FEATURES = 64  # packed at a time; so few stay in cache, and sums of sums round less
NO_CENTER = 1e300  # the squared length in a lane that has no centre, so that it is never the nearest


class CenterProducts:
    """Dense centres in panels of shape (features, centres), for their products with sparse rows.

    They take over the memory of `earlier`, which must have the same shape and can't be used afterwards.
    """

    def __init__(self, centers: HostArray, earlier: "CenterProducts | None") -> None:
        k, d = centers.shape
        width = LANES if k <= LANES else WIDEST
        n_panels = -(-k // width)
        self._panels: HostArray = earlier._panels if earlier else aligned_zeros((n_panels, d, width), np.float64)
        self._lane_norms = np.full(round_up(k, WIDEST), NO_CENTER)
        _pack(read_only(contiguous(centers)), self._panels, self._lane_norms)
        self.norms = self._lane_norms[:k]

    def estimates(self, X: csr_array) -> tuple[HostArray, HostArray]:
        squared = np.empty((X.shape[0], len(self.norms)))
        row_norms = np.empty(X.shape[0])
        rows = stored(X)

        def fill(part: slice) -> None:
            scratch = np.empty_like(self._lane_norms)
            _products(rows, part.start, self._panels, self._lane_norms, scratch, squared[part], row_norms[part])

        run_all(fill, row_spans(X, len(self._panels)))
        return squared, row_norms

    def sure_labels(self, X: csr_array, tolerance: float) -> HostArray:
        labels = np.empty(X.shape[0], np.int32)
        rows = stored(X)

        def decide(part: slice) -> None:
            scratch = np.empty_like(self._lane_norms)
            _filter(rows, part.start, self._panels, self._lane_norms, tolerance, scratch, labels[part])

        run_all(decide, row_spans(X, len(self._panels)))
        return labels


def squared_to_own(X: csr_array, centers: HostArray, labels: HostArray, norms: HostArray) -> HostArray:
    """Estimate each row's squared distance to its own centre. `norms` has that centre's squared length, by row."""
    squared = np.empty(X.shape[0])
    rows = stored(X)
    centers = read_only(contiguous(centers))
    labels = read_only(np.asarray(labels, np.int32))
    run_all(lambda part: _to_own(rows, part.start, centers, labels[part], norms[part], squared[part]), row_spans(X))
    return squared


@inline
def row_products(X: Stored, row: int, panels: HostArray, products: HostArray) -> float:
    """Write a row's product x·c with every centre to `products`, and return its squared length |x|²."""
    n_panels, d, width = panels.shape
    length = 0.0
    for panel in range(n_panels):
        # The panel's first and last vectors of centres, which are the same in a narrow panel.
        first, second = doubles(0.0), doubles(0.0)
        length = 0.0
        for place in range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])):
            value = np.float64(X.values[place])
            offset = (panel * d + X.columns[place]) * width
            length += value * value
            first = multiply_add(doubles(value), load(panels, offset), first)
            second = multiply_add(doubles(value), load(panels, offset + width - LANES), second)
        store(products, panel * WIDEST, first)
        store(products, panel * WIDEST + LANES, second)
    return length


@kernel
def _pack(centers: HostArray, panels: HostArray, norms: HostArray) -> None:
    """Copy the centres into `panels`, and write their squared lengths to `norms`."""
    k, d = centers.shape
    width = panels.shape[2]
    for first in range(0, k, LANES):
        panel, first_lane = first // width, first % width
        count = min(LANES, k - first)
        total = doubles(0.0)
        for start in range(0, d, PACKED_FEATURES):
            stop = min(start + PACKED_FEATURES, d)
            for lane in range(count):
                source = centers[first + lane, start:stop]
                target = panels[panel, start:stop, first_lane + lane]
                for feature in range(len(source)):
                    target[feature] = source[feature]
            part = doubles(0.0)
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
    """Write |x|² + |c|² - 2 x·c to `squared`, and |x|² to `norms`, for the rows from `first_row` on.

    `products` is scratch memory, as long as `center_norms`.
    """
    for row in range(len(norms)):
        norms[row] = length = row_products(X, first_row + row, panels, products)
        for center in range(squared.shape[1]):
            squared[row, center] = (length + center_norms[center]) - 2 * products[center]


@kernel
def _filter(
    X: Stored,
    first_row: int,
    panels: HostArray,
    norms: HostArray,
    tolerance: float,
    lower: HostArray,
    labels: HostArray,
) -> None:
    """Label the rows from `first_row` on with their nearest centres, or UNSURE where rounding leaves more than one.

    `norms` are the centres' squared lengths. `lower` is scratch memory, for a row's products and then its lower bounds.
    """
    for row in range(len(labels)):
        length = doubles(row_products(X, first_row + row, panels, lower))
        upper = doubles(np.inf)
        for first in range(0, len(norms), LANES):
            both = length + load(norms, first)
            found = multiply_add(doubles(-2.0), load(lower, first), both)
            error = multiply_add(doubles(tolerance), both, doubles(FLOAT64_FLOOR))
            store(lower, first, found - error)
            upper = minimum(found + error, upper)
        # Any centre whose lower bound is within the least upper bound could be the nearest.
        reach = doubles(least(upper))
        n_in_reach = 0
        label = 0
        for first in range(0, len(norms), LANES):
            in_reach = load(lower, first) <= reach
            n_in_reach += count_bits(in_reach)
            label = first + lowest_bit(in_reach) if in_reach else label
        labels[row] = label if n_in_reach == 1 else UNSURE


@kernel
def _to_own(
    X: Stored, first_row: int, centers: HostArray, labels: HostArray, norms: HostArray, squared: HostArray
) -> None:
    """Write the squared distance to its own centre for each row from `first_row` on.

    The row's stored columns add their squared differences. The others add what is left of the centre's squared length.
    """
    for row, label in enumerate(labels):
        where_stored = 0.0
        center_there = 0.0
        for place in range(np.uint64(X.starts[first_row + row]), np.uint64(X.starts[first_row + row + 1])):
            value = centers[label, np.uint64(X.columns[place])]
            where_stored += (X.values[place] - value) * (X.values[place] - value)
            center_there += value * value
        squared[row] = where_stored + (norms[row] - center_there)
