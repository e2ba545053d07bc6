"""Weighted sums of the distances from query rows to each group of rows, as the silhouette needs.

The rows are sorted by group. Distances come from differences, for a *packet* of sixteen queries at a time, or in many
features from checked products.
"""

from functools import partial
from typing import Any

import numpy as np

from gpuclust._ops.cpu.center_distances import CenterDistances
from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, read_only, task_spans, weights_argument
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    doubles,
    load,
    load_first,
    minimum,
    multiply_add,
    splat_like,
    sqrt,
    store,
    total,
    widen,
)
from gpuclust._ops.cpu.tile import TILE_ROWS, as_panels, difference_tile
from gpuclust._ops.distances import Measure
from gpuclust._ops.portable.distances import safe_for_differences
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import run_all, spans

CACHED_ELEMENTS = 1 << 16  # values of X that all of a task's queries meet before moving on; they must stay in cache
LEAST_PRODUCT_FEATURES = 128  # with fewer, checking the products costs as much as they save
QUERY_BLOCK = 512  # queries in one task of products; more packs the rows less often, and fewer stay in cache
STRIPE_VALUES = 1 << 18  # values of X in one task of products; more makes fewer calls, and fewer stay in cache


class DistanceSums:
    """Rows in groups, ready to sum their distances from any of them. `groups` rises from 0 with no gaps."""

    def __init__(
        self,
        X: HostArray,
        weights: HostArray | None,
        groups: HostArray,
        n_groups: int,
        measure: Measure,
        n_queries: int,
    ) -> None:
        self.X = read_only(safe_for_differences(X))
        self.weights = weights_argument(weights)
        self.groups = groups
        self.n_groups = n_groups
        self.measure = measure

    def from_rows(self, positions: HostArray) -> HostArray:
        is_wide = self.X.shape[1] >= LEAST_PRODUCT_FEATURES and self.measure == Measure.CHORD
        return self._by_products(positions) if is_wide else self._by_differences(positions)

    def _by_differences(self, positions: HostArray) -> HostArray:
        """Return the (queries, groups) sums for the rows at `positions`, from squared differences."""
        queries = as_panels(self.X[positions], self.X.dtype)
        sums = aligned_zeros((len(queries), self.n_groups, LANES), np.float64)

        def add(packets: slice) -> None:
            tail = np.empty(LANES, np.int32)
            _add_distances(self.X, self.weights, self.groups, queries[packets], int(self.measure), sums[packets], tail)

        work_per_packet = LANES * len(self.X) * (self.X.shape[1] + 16)
        run_all(add, task_spans(len(queries), work_per_packet))
        return sums.transpose(0, 2, 1).reshape(-1, self.n_groups)[: len(positions)]

    def _by_products(self, positions: HostArray) -> HostArray:
        """Return the (queries, groups) sums for the rows at `positions`, from checked products.

        If the queries are all the rows, symmetry halves the work. A block of queries then meets only its own rows and
        later ones, and each distance to a later row is added to that row's sums too.
        """
        n, d = self.X.shape
        is_symmetric = np.array_equal(positions, np.arange(n))
        blocks = spans(len(positions), QUERY_BLOCK)
        stripe_rows = 1 + STRIPE_VALUES // (d + 64)
        sums = np.zeros((len(positions), self.n_groups))
        with progress("gpuclust", len(blocks)) as advance:
            for block in blocks:
                centers = CenterDistances(self.X[positions[block]].astype(np.float64), self.X.dtype)
                add = partial(self._meet_block, centers, block, sums if is_symmetric else None)
                first = block.start if is_symmetric else 0
                stripes = [slice(first + span.start, first + span.stop) for span in spans(n - first, stripe_rows)]
                for stripe, by_group in zip(stripes, run_all(add, stripes), strict=True):
                    first_group = self.groups[stripe.start]
                    sums[block, first_group : first_group + len(by_group)] += by_group.T
                advance()
        return sums

    def _meet_block(self, centers: CenterDistances, block: slice, sums: HostArray | None, stripe: slice) -> HostArray:
        """Return the sums from a block of queries to each group in a stripe of rows, with shape (groups, queries).

        `centers` holds the queries. If `sums` is given, each row of the stripe that comes after the block also has its
        distances to the block added there.
        """
        distances = centers.from_rows(self.X[stripe], on_threads=False)
        groups = self.groups[stripe]
        by_group = np.zeros((groups[-1] - groups[0] + 1, distances.shape[1]))
        _add_rows(distances, self.weights[stripe], groups, by_group)
        if sums is not None:
            after = max(block.stop - stripe.start, 0)
            _add_columns(distances[after:], self.weights[block], self.groups[block], sums[stripe][after:])
        return by_group


@kernel
def _add_rows(distances: HostArray, weights: HostArray, groups: HostArray, by_group: HostArray) -> None:
    """Add each row of `distances`, times its weight, to its group's row of `by_group`, which starts at `groups[0]`."""
    for row in range(len(distances)):
        weight = weights[row] if len(weights) else 1.0
        sums = by_group[groups[row] - groups[0]]
        for query in range(len(sums)):
            sums[query] += weight * distances[row, query]


@kernel
def _add_columns(distances: HostArray, weights: HostArray, groups: HostArray, sums: HostArray) -> None:
    """Add each column of `distances`, times its weight, to its group's column of `sums`."""
    n_rows, count = distances.shape
    start = 0
    while start < count:
        stop = start + 1
        while stop < count and groups[stop] == groups[start]:
            stop += 1
        for row in range(n_rows):
            running = doubles(0.0)
            for at in range(start, stop, LANES):
                factors = load_first(weights, at, stop - at) if len(weights) else doubles(1.0)
                running = multiply_add(widen(load_first(distances, row * count + at, stop - at)), factors, running)
            sums[row, groups[start]] += total(running)
        start = stop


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
    """Add the weighted distance from each query to each row of X to the sum for that row's group.

    `queries` has shape (packets, features, 16), and `sums` (packets, groups, 16). `tail` is work space for the row
    numbers of the last tile.
    """
    n, d = X.shape
    n_groups = sums.shape[1]
    stretch = TILE_ROWS * (1 + CACHED_ELEMENTS // (TILE_ROWS * d))
    adds_in_tiles = measure == Measure.CHORD and len(weights) == 0  # weights could underflow in float32
    # A last tile that is not full repeats its last row.
    store(tail, 0, minimum(load(LANE_NUMBERS, 0), splat_like(tail, (n - 1) % TILE_ROWS)))
    for start in range(0, n, stretch):
        for packet in range(len(queries)):
            for first in range(start, min(start + stretch, n), TILE_ROWS):
                # A full tile within one group is added up in the dtype of X, and widened only once.
                if first + TILE_ROWS <= n and groups[first] == groups[first + TILE_ROWS - 1] and adds_in_tiles:
                    squared = difference_tile(X, first * d, d, LANE_NUMBERS, 0, queries, packet, d)
                    tile_sum = splat_like(X, 0)
                    for r in range(TILE_ROWS):
                        tile_sum = tile_sum + sqrt(squared[r])
                    at = (packet * n_groups + groups[first]) * LANES
                    store(sums, at, load(sums, at) + widen(tile_sum))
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
    """Return distances from squared Euclidean ones: their roots for CHORD, and else arcs on the unit sphere."""
    if measure == Measure.CHORD:
        return sqrt(squared)
    # Half the chord is the sine of half the arc. Halving that angle three times gives tan(arc / 16), which is small
    # enough for a short Taylor series of the arctangent.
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
