"""Sums of distances to runs of rows, with sixteen queries in the lanes."""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, task_spans, weights_argument
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    doubles,
    load,
    minimum,
    multiply_add,
    splat_like,
    sqrt,
    store,
    widen,
)
from gpuclust._ops.cpu.tile import TILE_ROWS, as_panels, difference_tile
from gpuclust._ops.distances import Measure
from gpuclust._ops.portable.distances import safe_for_differences
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all

CACHED_ELEMENTS = 1 << 16  # a stretch of X that a task's packets all read before moving on


class DistanceSums:
    def __init__(
        self, X: HostArray, weights: HostArray | None, groups: HostArray, n_groups: int, measure: Measure
    ) -> None:
        self.X = read_only(safe_for_differences(X))
        self.weights = weights_argument(weights)
        self.groups = groups
        self.n_groups = n_groups
        self.measure = measure

    def from_rows(self, positions: HostArray) -> HostArray:
        queries = as_panels(self.X[positions], self.X.dtype)
        sums = aligned_zeros((len(queries), self.n_groups, LANES), np.float64)
        rows = self.X, self.weights, self.groups

        def add(packets: slice) -> None:
            _add_distances(*rows, queries[packets], int(self.measure), sums[packets], np.empty(LANES, np.int32))

        run_all(add, task_spans(len(queries), LANES * len(self.X) * (self.X.shape[1] + 16)))
        return sums.transpose(0, 2, 1).reshape(-1, self.n_groups)[: len(positions)]


@kernel
def _add_distances(
    X: HostArray,
    weights: HostArray,
    groups: HostArray,
    queries: HostArray,
    measure: int,
    sums: HostArray,
    tail: HostArray,
) -> None:
    (n, d), n_groups = X.shape, sums.shape[1]
    stretch = TILE_ROWS * (1 + CACHED_ELEMENTS // (TILE_ROWS * d))
    adds_in_tiles = measure != Measure.ARC and len(weights) == 0  # weights could underflow in float32
    store(tail, 0, minimum(load(LANE_NUMBERS, 0), splat_like(tail, (n - 1) % TILE_ROWS)))
    for start in range(0, n, stretch):
        for packet in range(len(queries)):
            for first in range(start, min(start + stretch, n), TILE_ROWS):
                if first + TILE_ROWS <= n and groups[first] == groups[first + TILE_ROWS - 1] and adds_in_tiles:
                    squared = difference_tile(X, first * d, d, LANE_NUMBERS, 0, queries, packet, d)
                    few = splat_like(X, 0)
                    for r in range(TILE_ROWS):
                        few = few + (sqrt(squared[r]) if measure == Measure.CHORD else squared[r] * splat_like(X, 0.5))
                    at = (packet * n_groups + groups[first]) * LANES
                    store(sums, at, load(sums, at) + widen(few))
                    continue
                if first + TILE_ROWS <= n:
                    squared = difference_tile(X, first * d, d, LANE_NUMBERS, 0, queries, packet, d)
                else:
                    squared = difference_tile(X, first * d, d, tail, 0, queries, packet, d)
                for r in range(min(TILE_ROWS, n - first)):
                    at = (packet * n_groups + groups[first + r]) * LANES
                    weight = doubles(weights[first + r] if len(weights) else 1.0)
                    store(sums, at, multiply_add(_distances(widen(squared[r]), measure), weight, load(sums, at)))


@inline
def _distances(squared: Any, measure: int) -> Any:
    if measure != Measure.ARC:
        return sqrt(squared) if measure == Measure.CHORD else squared * doubles(0.5)
    # The tangent of a quarter of the arc, halved twice more, is small enough for a short series.
    one = doubles(1.0)
    sine_squared = minimum(squared * doubles(0.25), doubles(1.0))
    tangent = sqrt(sine_squared) / (one + sqrt(one - sine_squared))
    for _ in range(2):
        tangent = tangent / (one + sqrt(multiply_add(tangent, tangent, one)))
    series = doubles(0.0)
    factor = doubles(0.0) - tangent * tangent
    for odd in range(19, 0, -2):
        series = multiply_add(series, factor, doubles(16 / odd))
    return tangent * series
