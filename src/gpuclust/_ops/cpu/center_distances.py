"""All distances from rows to centres: by differences in few features, and by a checked product in many."""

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

LEAST_PRODUCT_FEATURES = 8  # with fewer, many pairs would need the check
SLAB_FEATURES = 256  # products are added in the rows' dtype only this far, which bounds their error
STRIP_ROWS = 96  # rows that are packed together and meet each panel in turn; a multiple of the tile


class _Packed(NamedTuple):
    """Centres in the frame, and in the rows' dtype."""

    origin: HostArray
    scale: float
    least_share: float  # of the two norms; a squared distance below this is measured again
    floor: float
    minus_twice: HostArray  # (panels * slabs, slab features, 16)
    norms: HostArray
    exact: HostArray  # (centres, features), as given


class CenterDistances:
    def __init__(self, centers: HostArray, dtype: Any) -> None:
        self.centers = centers
        self.dtype = np.dtype(dtype)

    def from_rows(self, X: HostArray, on_threads: bool = True) -> HostArray:
        X, (n, d), k = read_only(X), X.shape, len(self.centers)
        result = np.empty((n, k), X.dtype)

        def by_differences(strips: slice) -> None:
            rows = slice(strips.start * STRIP_ROWS, strips.stop * STRIP_ROWS)
            _by_differences(X[rows], self._panels, result[rows], np.empty(TILE_ROWS, np.int32))

        def by_products(strips: slice) -> None:
            rows = slice(strips.start * STRIP_ROWS, strips.stop * STRIP_ROWS)
            strip = np.zeros((round_up(min(n, STRIP_ROWS), TILE_ROWS), len(self._packed.origin) + LANES), X.dtype)
            _by_products(X[rows], self._packed, result[rows], strip, np.zeros(len(strip)))

        fill = by_differences if d < LEAST_PRODUCT_FEATURES else by_products
        run_all(fill, task_spans(-(-n // STRIP_ROWS), STRIP_ROWS * round_up(k, LANES) * (d + 32) * on_threads))
        return result

    @cached_property
    def _panels(self) -> HostArray:
        return as_panels(self.centers, np.float64)

    @cached_property
    def _packed(self) -> _Packed:
        (k, d), frame = self.centers.shape, frame_of_centers(self.centers, self.dtype)
        n_slabs = -(-d // SLAB_FEATURES)
        slab = -(-d // n_slabs)
        origin, scaled = (
            np.zeros(round_up(n_slabs * slab, LANES), self.dtype),
            np.zeros((k, n_slabs * slab), self.dtype),
        )
        origin[:d] = frame.origin
        with np.errstate(over="ignore"):  # a pair that overflows is measured again
            scaled[:, :d] = (self.centers - frame.origin) * frame.scale
            minus_twice = as_panels(-2 * scaled, self.dtype).reshape(-1, slab, LANES)
            norms = np.pad(np.einsum("ij,ij->i", scaled, scaled, dtype=np.float64), (0, -k % LANES))
        if self.dtype == np.float32:
            least_share, floor = float32_tolerance(slab + n_slabs) / 1e-4, FLOAT32_FLOOR / 1e-4
        else:
            least_share, floor = float64_tolerance(d) / 1e-9, FLOAT64_FLOOR / 1e-9
        return _Packed(origin, frame.scale, least_share, floor, minus_twice, norms, np.array(self.centers, order="C"))


@kernel
def _by_differences(X: HostArray, panels: HostArray, result: HostArray, queue: HostArray) -> None:
    (n, d), k = X.shape, result.shape[1]
    for first in range(0, n, TILE_ROWS):
        for r in range(TILE_ROWS):
            queue[r] = first + r if first + r < n else n - 1
        for panel in range(len(panels)):
            squared, column = reference_tile(X, 0, d, queue, 0, panels, panel, d), panel * LANES
            for r in range(min(TILE_ROWS, n - first)):
                store_first(result, (first + r) * k + column, sqrt(squared[r]), k - column)


@kernel
def _by_products(X: HostArray, centers: Any, result: HostArray, strip: HostArray, norms: HostArray) -> None:
    n, k = result.shape
    pitch, slab = strip.shape[1], centers.minus_twice.shape[1]
    n_panels = len(centers.norms) // LANES
    n_slabs = len(centers.minus_twice) // n_panels
    for first in range(0, n, STRIP_ROWS):
        count = min(STRIP_ROWS, n - first)
        _pack(X[first:], count, centers, strip, norms)
        for panel in range(n_panels):
            column = panel * LANES
            center_norms, lanes = narrow_like(X, load(centers.norms, column)), first_lanes(k - column)
            for top in range(0, count, TILE_ROWS):
                for index in range(n_slabs):
                    start = top * pitch + index * slab
                    tile = product_tile(
                        strip, start, pitch, LANE_NUMBERS, 0, centers.minus_twice, panel * n_slabs + index, slab
                    )
                    for r in range(TILE_ROWS):  # each row's spare lanes hold its running products
                        at = (top + r + 1) * pitch - LANES
                        store(strip, at, tile[r] + load(strip, at) if index else tile[r])
                for row in range(top, min(top + TILE_ROWS, count)):
                    both = center_norms + splat_like(X, norms[row])
                    squared = both + load(strip, (row + 1) * pitch - LANES)
                    least = multiply_add(both, splat_like(X, centers.least_share), splat_like(X, centers.floor))
                    unsure = lanes & ~((least < squared) & (squared < splat_like(X, np.inf)))
                    store_first(
                        result, (first + row) * k + column, sqrt(squared) * splat_like(X, 1 / centers.scale), k - column
                    )
                    while unsure:
                        label = column + lowest_bit(unsure)
                        unsure &= unsure - 1
                        result[first + row, label] = _distance(X, first + row, centers.exact, label)


@inline
def _pack(X: HostArray, count: int, centers: Any, strip: HostArray, norms: HostArray) -> None:
    d, scale = X.shape[1], splat_like(X, centers.scale)
    for row in range(count):
        squares = doubles(0.0)
        for feature in range(0, d, LANES):
            values = (load_first(X, row * d + feature, d - feature) - load(centers.origin, feature)) * scale
            store(strip, row * strip.shape[1] + feature, values)
            squares = multiply_add(widen(values), widen(values), squares)
        norms[row] = total(squares)


@inline
def _distance(X: HostArray, row: int, centers: HostArray, label: int) -> float:
    d, squares = X.shape[1], doubles(0.0)
    for feature in range(0, d, LANES):
        gaps = widen(load_first(X, row * d + feature, d - feature)) - load_first(
            centers, label * d + feature, d - feature
        )
        squares = multiply_add(gaps, gaps, squares)
    return np.sqrt(total(squares))
