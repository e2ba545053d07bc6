"""Sums of distances from rows to groups of rows. Launches kernels/distance_sums.cu and distance_sums_f16.cu."""

from typing import NamedTuple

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

LEAST_PIECES = 300  # into which a large X is cut, so that even one block of queries fills a card
LEAST_PIECE_TILES = 4  # tiles of rows between two such cuts; fewer make more blocks, and more partial sums
QUERY_BATCH = 1 << 14  # queries that share an origin; more pack the rows less often, and fewer cancel less
MOST_TENSOR_FEATURES = 400  # with more features, the error bound would trust few products
SQUARED_ACCURACY = 1.9e-4  # relative error allowed in a squared distance, which gives the distance to 1e-4
LEAST_FLOAT32_WEIGHT = 2.0**-50  # a lighter positive weight makes all the arithmetic float64
HEADROOM = 16  # multiplies the frame's scale, so that the values' low parts are not f16 subnormals

# Which third of a packed row holds the low parts of its values. The other two thirds hold the high parts.
QUERY_LOW_PART = 0
TARGET_LOW_PART = 1


class _SplitRows(NamedTuple):
    """Rows for the tensor cores, with each value split into a high and a low f16."""

    words: Array  # two f16 in each
    norms: Array  # squared; NaN for a row that is too far from the origin for f16


class DistanceSums:
    """Sums of distances from chosen rows of X, the queries, to each group of its rows.

    A group's rows are consecutive, and are cut into *pieces*. A block sums its queries' distances to one piece, and a
    second launch adds up each group's pieces.
    """

    def __init__(self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure) -> None:
        xp = namespace(X)
        n, d = X.shape
        has_light_rows = weights is not None and bool(xp.any((weights > 0) & (weights < LEAST_FLOAT32_WEIGHT)))
        self.X = as_float64(X) if has_light_rows else safe_for_differences(X)
        self.weights = None if weights is None else cast(weights, self.X.dtype)
        self.measure = measure
        is_plain = weights is None and measure == Measure.CHORD and item_size(self.X) == 4
        self.uses_products = is_plain and d <= MOST_TENSOR_FEATURES and uses_tensor_cores(X)

        group_numbers = placed_like(np.arange(n_groups + 1, dtype=np.int32), X)
        group_starts = to_host(xp.searchsorted(groups, group_numbers))
        piece_rows = TILE_TARGETS * max(LEAST_PIECE_TILES, n // (LEAST_PIECES * TILE_TARGETS))
        piece_starts = np.union1d(group_starts, np.arange(0, n, piece_rows))
        self.piece_starts = placed_like(piece_starts, X)  # each piece's first row, and then n
        self.n_pieces = len(piece_starts) - 1
        self.first_pieces = placed_like(np.searchsorted(piece_starts, group_starts), X)  # of each group
        self.n_groups = n_groups

    def from_rows(self, positions: Array) -> Array:
        bytes_per_query = 8 * (self.n_pieces + self.X.shape[1])
        batch_size = min(QUERY_BATCH, tile_rows(self.X, bytes_per_query))
        return joined([self._from_batch(positions[batch]) for batch in spans(positions.shape[0], batch_size)])

    def _from_batch(self, positions: Array) -> Array:
        """Return the sums for the queries at these positions, with shape (queries, groups)."""
        count = positions.shape[0]
        queries = namespace(self.X).take(self.X, positions, axis=0)
        by_piece = empty((self.n_pieces, count), np.float64)
        if self.uses_products:
            self._sum_by_products(queries, by_piece)
        else:
            self._sum_by_differences(queries, by_piece)
        by_group = empty((count, self.n_groups), np.float64)
        groups = self.first_pieces, self.n_groups
        launch("distance_sums.add_piece_sums", blocks_for(by_group.size), by_piece, count, *groups, by_group)
        return by_group

    def _sum_by_differences(self, queries: Array, by_piece: Array) -> None:
        """Fill `by_piece` with each query's sum for each piece, from differences in the dtype of the rows."""
        count, d = queries.shape
        rows = self.X, np.int32(d), self.weights, np.int32(self.measure)
        pieces = self.piece_starts, self.n_pieces
        blocks = blocks_for(count) * self.n_pieces
        launch("distance_sums.sum_distances", blocks, *rows, *pieces, queries.T, count, by_piece)

    def _sum_by_products(self, queries: Array, by_piece: Array) -> None:
        """Fill `by_piece` with each query's sum for each piece, from products on the tensor cores.

        Products cancel least near the origin, so all rows are packed again in the frame of these queries.
        """
        count, d = queries.shape
        frame = frame_of(queries)
        origin = placed_like(frame.origin, queries)
        scale = HEADROOM * frame.scale
        words = words_per_row(3 * d)
        split_targets = _split_rows(self.X, origin, scale, words, TARGET_LOW_PART)
        split_queries = _split_rows(queries, origin, scale, words, QUERY_LOW_PART)

        # The kernel trusts a product only where its error bound is within SQUARED_ACCURACY of the squared distance.
        tolerance, floor = split_f16_error(d)
        least_trusted = np.float32(tolerance / SQUARED_ACCURACY), np.float32(floor / SQUARED_ACCURACY)
        rows = self.X, np.int32(d), queries, scale
        packed = np.int32(words), *split_targets, *split_queries
        pieces = self.piece_starts, self.n_pieces
        blocks = blocks_for(count) * self.n_pieces
        launch("distance_sums_f16.sum_distances_f16", blocks, *rows, *least_trusted, *packed, *pieces, count, by_piece)


def _split_rows(rows: Array, origin: Array, scale: float, words: int, low_part: int) -> _SplitRows:
    """Return `(rows - origin) * scale` as high and low f16 parts, in `words` words for each row."""
    n, d = rows.shape
    slots = THREADS * blocks_for(n + TILE_TARGETS)  # a piece's last tile may reach past the last row
    split = _SplitRows(words=empty((slots, words), np.uint32), norms=empty(slots, np.float32))
    layout = np.int32(low_part), np.int32(words)
    launch(
        "distance_sums_f16.pack_split", slots * WARP // THREADS, rows, n, np.int32(d), origin, scale, *layout, *split
    )
    return split
