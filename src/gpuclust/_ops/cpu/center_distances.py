"""The Euclidean distances from every row to every centre.

In few features they come from differences. In many they come from |x|² + |c|² - 2 x·c, which is quicker but can cancel.
So each result is checked against its error bound, and a pair that fails is measured again by differences.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel, read_only, round_up, task_spans
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    doubles,
    load,
    load_first,
    lowest_bit,
    multiply_add,
    narrow_like,
    splat_like,
    sqrt,
    store,
    store_first,
    total,
    widen,
)
from gpuclust._ops.cpu.tile import TILE_ROWS, as_panels, product_tile, reference_tile
from gpuclust._ops.shared.rounding import (
    FLOAT32_FLOOR,
    FLOAT64_FLOOR,
    float32_tolerance,
    float64_tolerance,
    frame_of_centers,
)
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all

LEAST_PRODUCT_FEATURES = 8  # with fewer, many pairs would fail the check and be measured twice
SLAB_FEATURES = 256  # the most products in one running sum; fewer gives a smaller error, but more sums to store
STRIP_ROWS = 96  # rows that are packed together and meet each panel in turn; a multiple of the tile's rows

# The relative errors that the results may have.
FLOAT32_ACCURACY = 1e-4
FLOAT64_ACCURACY = 1e-9


class _Packed(NamedTuple):
    """The centres as the product kernel reads them. Their features are cut into *slabs* of equal width."""

    origin: HostArray  # of the frame, in the rows' dtype, padded with zeros to whole vectors
    scale: float  # of the frame
    least_share: float  # a squared distance passes the check if it exceeds `least_share * (|x|² + |c|²) + floor`
    floor: float
    minus_twice: HostArray  # (panels * slabs, slab features, 16): -2c, in the frame and in the rows' dtype
    norms: HostArray  # |c|² in the frame, padded with zeros to whole vectors
    exact: HostArray  # (centres, features), as given


class CenterDistances:
    """Fixed centres, laid out once to measure their distances from rows of this dtype."""

    def __init__(self, centers: HostArray, dtype: Any) -> None:
        self.centers = centers
        self.dtype = np.dtype(dtype)

    def from_rows(self, X: HostArray, on_threads: bool = True) -> HostArray:
        """Return the (rows, centres) distances, in the dtype of X. `on_threads` allows the thread pool's use."""
        X = read_only(X)
        n, d = X.shape
        k = len(self.centers)
        result = np.empty((n, k), X.dtype)

        def by_differences(strips: slice) -> None:
            rows = slice(strips.start * STRIP_ROWS, strips.stop * STRIP_ROWS)
            _by_differences(X[rows], self._panels, result[rows], np.empty(TILE_ROWS, np.int32))

        def by_products(strips: slice) -> None:
            rows = slice(strips.start * STRIP_ROWS, strips.stop * STRIP_ROWS)
            pitch = len(self._packed.origin) + LANES  # a row's features, and a vector for its running products
            strip = np.zeros((round_up(min(n, STRIP_ROWS), TILE_ROWS), pitch), X.dtype)
            _by_products(X[rows], self._packed, result[rows], strip, np.zeros(len(strip)))

        fill = by_differences if d < LEAST_PRODUCT_FEATURES else by_products
        n_strips = -(-n // STRIP_ROWS)
        work_per_strip = STRIP_ROWS * round_up(k, LANES) * (d + 32)
        run_all(fill, task_spans(n_strips, work_per_strip) if on_threads else [slice(0, n_strips)])
        return result

    @cached_property
    def _panels(self) -> HostArray:
        """The centres as the kernel that takes differences reads them."""
        return as_panels(self.centers, np.float64)

    @cached_property
    def _packed(self) -> _Packed:
        """The centres as the kernel that takes products reads them."""
        k, d = self.centers.shape
        frame = frame_of_centers(self.centers, self.dtype)
        n_slabs = -(-d // SLAB_FEATURES)
        slab = -(-d // n_slabs)
        origin = np.zeros(round_up(n_slabs * slab, LANES), self.dtype)
        scaled = np.zeros((k, n_slabs * slab), self.dtype)
        origin[:d] = frame.origin
        with np.errstate(over="ignore"):  # a pair that overflows is measured again
            scaled[:, :d] = (self.centers - frame.origin) * frame.scale
            minus_twice = as_panels(-2 * scaled, self.dtype).reshape(-1, slab, LANES)
            norms = np.pad(np.einsum("ij,ij->i", scaled, scaled, dtype=np.float64), (0, -k % LANES))
        if self.dtype == np.float32:
            least_share = float32_tolerance(slab + n_slabs) / FLOAT32_ACCURACY
            floor = FLOAT32_FLOOR / FLOAT32_ACCURACY
        else:
            least_share = float64_tolerance(d) / FLOAT64_ACCURACY
            floor = FLOAT64_FLOOR / FLOAT64_ACCURACY
        return _Packed(origin, frame.scale, least_share, floor, minus_twice, norms, np.array(self.centers, order="C"))


@kernel
def _by_differences(X: HostArray, panels: HostArray, result: HostArray, queue: HostArray) -> None:
    """Fill `result` with the roots of the reference's squared distances. `queue` is work space for one tile."""
    n, d = X.shape
    k = result.shape[1]
    for first in range(0, n, TILE_ROWS):
        for r in range(TILE_ROWS):
            queue[r] = first + r if first + r < n else n - 1
        for panel in range(len(panels)):
            squared = reference_tile(X, 0, d, queue, 0, panels, panel, d)
            column = panel * LANES
            for r in range(min(TILE_ROWS, n - first)):
                store_first(result, (first + r) * k + column, sqrt(squared[r]), k - column)


@kernel
def _by_products(X: HostArray, centers: _Packed, result: HostArray, strip: HostArray, norms: HostArray) -> None:
    """Fill `result` with distances from products, and measure again each pair that cancels or overflows.

    `strip` and `norms` are work space for one strip of rows.
    """
    n, k = result.shape
    pitch = strip.shape[1]
    slab = centers.minus_twice.shape[1]
    n_panels = len(centers.norms) // LANES
    n_slabs = len(centers.minus_twice) // n_panels
    for first in range(0, n, STRIP_ROWS):
        count = min(STRIP_ROWS, n - first)
        _pack(X[first:], count, centers, strip, norms)
        for panel in range(n_panels):
            column = panel * LANES
            center_norms = narrow_like(X, load(centers.norms, column))
            lanes = first_lanes(k - column)
            for top in range(0, count, TILE_ROWS):
                for index in range(n_slabs):
                    start = top * pitch + index * slab
                    tile = product_tile(
                        strip, start, pitch, LANE_NUMBERS, 0, centers.minus_twice, panel * n_slabs + index, slab
                    )
                    for r in range(TILE_ROWS):  # each row's last vector holds its running products
                        at = (top + r + 1) * pitch - LANES
                        store(strip, at, tile[r] + load(strip, at) if index else tile[r])
                for row in range(top, min(top + TILE_ROWS, count)):
                    both_norms = center_norms + splat_like(X, norms[row])
                    squared = both_norms + load(strip, (row + 1) * pitch - LANES)
                    least = multiply_add(both_norms, splat_like(X, centers.least_share), splat_like(X, centers.floor))
                    unsure = lanes & ~((least < squared) & (squared < splat_like(X, np.inf)))
                    distances = sqrt(squared) * splat_like(X, 1 / centers.scale)
                    store_first(result, (first + row) * k + column, distances, k - column)
                    while unsure:
                        label = column + lowest_bit(unsure)
                        unsure &= unsure - 1
                        result[first + row, label] = _distance(X, first + row, centers.exact, label)


@inline
def _pack(X: HostArray, count: int, centers: _Packed, strip: HostArray, norms: HostArray) -> None:
    """Copy the first `count` rows of X to `strip`, in the frame, and write their squared norms to `norms`."""
    d = X.shape[1]
    scale = splat_like(X, centers.scale)
    for row in range(count):
        squares = doubles(0.0)
        for feature in range(0, d, LANES):
            values = (load_first(X, row * d + feature, d - feature) - load(centers.origin, feature)) * scale
            store(strip, row * strip.shape[1] + feature, values)
            squares = multiply_add(widen(values), widen(values), squares)
        norms[row] = total(squares)


@inline
def _distance(X: HostArray, row: int, centers: HostArray, label: int) -> float:
    """Return the distance from one row to one centre, by float64 differences."""
    d = X.shape[1]
    squares = doubles(0.0)
    for feature in range(0, d, LANES):
        values = widen(load_first(X, row * d + feature, d - feature))
        gaps = values - load_first(centers, label * d + feature, d - feature)
        squares = multiply_add(gaps, gaps, squares)
    return np.sqrt(total(squares))
