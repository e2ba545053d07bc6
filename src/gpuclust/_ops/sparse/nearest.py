"""The nearest centre."""

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import kernel
from gpuclust._ops.cpu.simd import LANES, count_bits, doubles, least, load, lowest_bit, minimum, multiply_add, store
from gpuclust._ops.nearest import SearchThenSum
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance
from gpuclust._ops.sparse.pairs import Stored, pair_squares, row_spans, stored
from gpuclust._ops.sparse.panels import Panels, row_products
from gpuclust._ops.sparse.sums import LabelSums
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import run_all, spans

UNSURE = -1


class PackedCenters:
    def __init__(self, centers: HostArray, dtype: Any) -> None:
        self.panels = Panels(centers)

    def nearest(self, X: csr_array) -> HostArray:
        return _nearest(X, self.panels)


def assignment(
    X: csr_array, weights: HostArray | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
) -> SearchThenSum:
    panels = None

    def search(centers: HostArray) -> HostArray:
        nonlocal panels
        panels = Panels(centers, panels)
        return _nearest(X, panels)

    return SearchThenSum(search, partial(LabelSums, X, weights, n_centers, binning))


def _nearest(X: csr_array, panels: Panels) -> HostArray:
    labels, rows, tolerance = np.empty(X.shape[0], np.int32), stored(X), float64_tolerance(X.shape[1])

    def decide(part: slice) -> None:
        _filter(rows, part.start, panels.values, panels.norms, tolerance, np.empty_like(panels.norms), labels[part])

    run_all(decide, row_spans(X, len(panels.values)))
    unsure = np.flatnonzero(labels == UNSURE)
    for part in spans(len(unsure), tile_rows(X, 48 * len(panels.centers))):
        labels[unsure[part]] = _settle(X[unsure[part]], panels, tolerance)
    return labels


def _settle(X: csr_array, panels: Panels, tolerance: float) -> HostArray:
    squared, norms = panels.products(X)
    errors = tolerance * (norms[:, None] + panels.norms[: squared.shape[1]]) + FLOAT64_FLOOR
    rows, centers = np.nonzero(squared - errors <= (squared + errors).min(axis=1, keepdims=True))
    squared[:] = np.inf
    squared[rows, centers] = pair_squares(X, rows, panels.stored_centers, centers)
    return squared.argmin(axis=1)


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
    for row in range(len(labels)):
        length, upper = doubles(row_products(X, first_row + row, panels, lower)), doubles(np.inf)
        for first in range(0, len(norms), LANES):
            both = length + load(norms, first)
            found = multiply_add(doubles(-2.0), load(lower, first), both)
            error = multiply_add(doubles(tolerance), both, doubles(FLOAT64_FLOOR))
            store(lower, first, found - error)
            upper = minimum(found + error, upper)
        reach, n_in_reach, label = doubles(least(upper)), 0, 0
        for first in range(0, len(norms), LANES):
            in_reach = load(lower, first) <= reach
            n_in_reach += count_bits(in_reach)
            label = first + lowest_bit(in_reach) if in_reach else label
        labels[row] = label if n_in_reach == 1 else UNSURE
