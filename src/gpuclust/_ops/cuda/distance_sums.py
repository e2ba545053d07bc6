"""Launchers for kernels/distance_sums.cu and its tensor-core form."""

import numpy as np

from gpuclust._ops.cuda.constants import THREADS, TILE_TARGETS, WARP
from gpuclust._ops.cuda.f16 import uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import blocks_for, empty, launch
from gpuclust._ops.distances import Measure
from gpuclust._ops.portable.distances import safe_for_differences
from gpuclust._ops.shared.rounding import frame_of, split_f16_error
from gpuclust._runtime.arrays import Array, as_float64, cast, item_size, joined, namespace, placed_like, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans

LEAST_PIECES = 300  # so that even one block of queries fills a card
QUERY_BATCH = 1 << 14  # queries that share an origin; more pack the rows less often, and fewer cancel less
MOST_TENSOR_FEATURES = 400  # with more, the error bound would trust few products
SQUARED_ACCURACY = 1.9e-4  # gives a distance to 1e-4
LEAST_FLOAT32_WEIGHT = 2.0**-50
HEADROOM = 16  # times the frame's scale, so that the low parts are no f16 subnormals


class DistanceSums:
    def __init__(self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure) -> None:
        xp, n = namespace(X), X.shape[0]
        has_light_rows = weights is not None and bool(xp.any((weights > 0) & (weights < LEAST_FLOAT32_WEIGHT)))
        self.X = as_float64(X) if has_light_rows else safe_for_differences(X)
        self.weights = None if weights is None else cast(weights, self.X.dtype)
        self.measure = measure
        is_plain = weights is None and measure == Measure.CHORD and item_size(self.X) == 4
        self.uses_products = is_plain and X.shape[1] <= MOST_TENSOR_FEATURES and uses_tensor_cores(X)

        group_starts = to_host(xp.searchsorted(groups, placed_like(np.arange(n_groups + 1, dtype=np.int32), X)))
        starts = np.union1d(group_starts, np.arange(0, n, TILE_TARGETS * max(4, n // (LEAST_PIECES * TILE_TARGETS))))
        self.pieces = placed_like(starts, X), len(starts) - 1
        self.groups = placed_like(np.searchsorted(starts, group_starts), X), n_groups

    def from_rows(self, positions: Array) -> Array:
        size = min(QUERY_BATCH, tile_rows(self.X, 8 * (self.pieces[1] + self.X.shape[1])))
        return joined([self._from_batch(positions[batch]) for batch in spans(positions.shape[0], size)])

    def _from_batch(self, positions: Array) -> Array:
        X, count = self.X, positions.shape[0]
        queries, sums = namespace(X).take(X, positions, axis=0), empty((self.pieces[1], count), np.float64)
        blocks = blocks_for(count) * self.pieces[1]
        if self.uses_products:
            launch("distance_sums_f16.sum_distances_f16", blocks, *self._split(queries), *self.pieces, count, sums)
        else:
            rows = X, np.int32(X.shape[1]), self.weights, np.int32(self.measure)
            launch("distance_sums.sum_distances", blocks, *rows, *self.pieces, queries.T, count, sums)
        by_group = empty((count, self.groups[1]), np.float64)
        launch("distance_sums.add_piece_sums", blocks_for(by_group.size), sums, count, *self.groups, by_group)
        return by_group

    def _split(self, queries: Array) -> tuple[Array, ...]:
        d, frame = queries.shape[1], frame_of(queries)
        origin, scale, words = placed_like(frame.origin, queries), HEADROOM * frame.scale, words_per_row(3 * d)

        def packed(rows: Array, low_part: int) -> tuple[Array, Array]:
            slots = THREADS * blocks_for(rows.shape[0] + TILE_TARGETS)
            results = empty((slots, words), np.uint32), empty(slots, np.float32)
            shape = rows.shape[0], np.int32(d), origin, scale, np.int32(low_part), np.int32(words)
            launch("distance_sums_f16.pack_split", slots * WARP // THREADS, rows, *shape, *results)
            return results

        limits = (np.float32(error / SQUARED_ACCURACY) for error in split_f16_error(d))
        return self.X, np.int32(d), queries, scale, *limits, np.int32(words), *packed(self.X, 1), *packed(queries, 0)
