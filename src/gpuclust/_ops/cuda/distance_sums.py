"""Sums of distances from rows to groups of rows. Launches kernels/distance_sums.cu and distance_sums_f16.cu."""

from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from gpuclust._ops.cuda.constants import THREADS, TILE_TARGETS, WARP
from gpuclust._ops.cuda.f16 import uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import TENSOR_GAIN, blocks_for, empty, launch, launch_in_steps, zeros
from gpuclust._ops.distances import Measure
from gpuclust._ops.portable.distances import safe_for_differences
from gpuclust._ops.shared.rounding import frame_of, split_f16_error
from gpuclust._runtime.arrays import Array, as_float64, cast, item_size, joined, namespace, placed_like, to_host
from gpuclust._runtime.memory import fits_memory, tile_rows
from gpuclust._runtime.threads import run_all, spans

LEAST_PIECES = 300  # into which a large X is cut, so that even one block of queries fills a card
LEAST_PIECE_TILES = 4  # tiles of rows between two such cuts; fewer make more blocks, and more partial sums
QUERY_BATCH = 1 << 14  # queries that share an origin; more pack the rows less often, and fewer cancel less
MOST_TENSOR_FEATURES = 400  # with more features, the error bound would trust few products
SQUARED_ACCURACY = 1.9e-4  # relative error allowed in a squared distance, which gives the distance to 1e-4
LEAST_FLOAT32_WEIGHT = 2.0**-50  # a lighter positive weight makes all the arithmetic float64
HEADROOM = 16  # multiplies the frame's scale, so that the values' low parts are not f16 subnormals
ROOT_WORK = 8  # multiply-adds that each pair costs besides its features

# Mirroring halves the pairs, but finds the sums of all rows, and holds one for each row and group.
LEAST_MIRRORED_ROWS = 1 << 16  # fewer rows make too few batches to gain
LEAST_MIRRORED_SHARE = 0.6  # of the rows must be queries
MOST_MIRRORED_GROUPS = 32

# Which third of a packed row holds the low parts of its values. The other two thirds hold the high parts.
QUERY_LOW_PART = 0
TARGET_LOW_PART = 1


class _SplitRows(NamedTuple):
    """Rows for the tensor cores, with each value split into a high and a low f16."""

    words: Array  # two f16 in each
    norms: Array  # squared; NaN for a row that is too far from the origin for f16


class _Pieces(NamedTuple):
    """The runs into which some rows are cut. No run crosses the border between two groups."""

    starts: Array  # each piece's first row, and then the number of rows
    n_pieces: int
    first_of_groups: Array  # each group's first piece, and then the number of pieces


class DistanceSums:
    """Sums of distances from chosen rows of X, the queries, to each group of its rows.

    A group's rows are consecutive, and are cut into *pieces*. A block sums its queries' distances to one piece, and a
    second launch adds up each group's pieces.
    """

    def __init__(
        self, X: Array, weights: Array | None, groups: Array, n_groups: int, measure: Measure, n_queries: int
    ) -> None:
        xp = namespace(X)
        n, d = X.shape
        has_light_rows = weights is not None and bool(xp.any((weights > 0) & (weights < LEAST_FLOAT32_WEIGHT)))
        self.X = as_float64(X) if has_light_rows else safe_for_differences(X)
        self.weights = None if weights is None else cast(weights, self.X.dtype)
        self.measure = measure
        self.n_groups = n_groups
        is_plain = weights is None and measure == Measure.CHORD and item_size(self.X) == 4
        self.uses_products = is_plain and d <= MOST_TENSOR_FEATURES and uses_tensor_cores(X)

        group_numbers = placed_like(np.arange(n_groups + 1, dtype=np.int32), X)
        self.group_starts = to_host(xp.searchsorted(groups, group_numbers))
        self.piece_rows = TILE_TARGETS * max(LEAST_PIECE_TILES, n // (LEAST_PIECES * TILE_TARGETS))
        self.piece_starts = np.union1d(self.group_starts, np.arange(0, n, self.piece_rows))
        self.pieces = self._pieces_from(0)

        # A mirrored batch holds a float32 for every row, for each of its blocks of queries.
        mirrored_rows = min(QUERY_BATCH, THREADS * tile_rows(X, 4 * n))
        self.mirrored_pieces = mirrored_rows // self.piece_rows
        is_worth_mirroring = n >= LEAST_MIRRORED_ROWS and n_queries >= LEAST_MIRRORED_SHARE * n
        has_room = n_groups <= MOST_MIRRORED_GROUPS and self.mirrored_pieces > 0 and fits_memory(16 * n * n_groups)
        self.mirrors = self.uses_products and is_worth_mirroring and has_room

    def from_rows(self, positions: Array) -> Array:
        xp = namespace(self.X)
        if self.mirrors:
            return xp.take(self._from_all_rows, positions, axis=0)
        bytes_per_query = 8 * (self.pieces.n_pieces + self.X.shape[1])
        batches = spans(positions.shape[0], min(QUERY_BATCH, tile_rows(self.X, bytes_per_query)))
        return joined([self._sums(xp.take(self.X, positions[batch], axis=0), self.X, self.pieces) for batch in batches])

    @cached_property
    def _from_all_rows(self) -> Array:
        """Every row's sums, with each pair of rows measured only once.

        A batch of one group's rows is compared with itself and with the later rows. Those get their distances to that
        group from the same products, *mirrored*.
        """
        n = self.X.shape[0]
        table = zeros((n, self.n_groups), np.float64)

        def add(rows: slice) -> None:
            group = int(self.group_starts.searchsorted(rows.start, side="right")) - 1
            to_batch = table[rows.stop :, group]
            table[rows] += self._sums(self.X[rows], self.X[rows.start :], self._pieces_from(rows.start), to_batch)

        cuts = np.union1d(self.group_starts, np.arange(0, n, self.mirrored_pieces * self.piece_rows))
        run_all(add, list(starmap(slice, pairwise(cuts.tolist()))), at_once=1)
        return table

    def _pieces_from(self, first_row: int) -> _Pieces:
        """Return the pieces of the rows from this one on, which must start a piece. They count rows from there."""
        starts = self.piece_starts[self.piece_starts >= first_row]
        first_of_groups = starts.searchsorted(self.group_starts)
        return _Pieces(placed_like(starts - first_row, self.X), len(starts) - 1, placed_like(first_of_groups, self.X))

    def _sums(self, queries: Array, rows: Array, pieces: _Pieces, to_queries: Array = None) -> Array:
        """Return the queries' sums over these rows, with shape (queries, groups).

        `to_queries` has an entry for each of some last rows, to which that row's distances to all the queries are
        added.
        """
        count = queries.shape[0]
        by_piece = empty((pieces.n_pieces, count), np.float64)
        if self.uses_products:
            self._sum_by_products(queries, rows, pieces, by_piece, to_queries)
        else:
            self._sum_by_differences(queries, rows, pieces, by_piece)
        by_group = empty((count, self.n_groups), np.float64)
        groups = pieces.first_of_groups, self.n_groups
        launch("distance_sums.add_piece_sums", blocks_for(by_group.size), by_piece, count, *groups, by_group)
        return by_group

    def _sum_by_differences(self, queries: Array, rows: Array, pieces: _Pieces, by_piece: Array) -> None:
        """Fill `by_piece` with each query's sum for each piece, from differences in the dtype of the rows."""
        count, d = queries.shape
        arguments = rows, np.int32(d), self.weights, np.int32(self.measure), pieces.starts, pieces.n_pieces
        blocks = blocks_for(count) * pieces.n_pieces
        block_work = THREADS * self.piece_rows * (d + ROOT_WORK)
        launch_in_steps("distance_sums.sum_distances", blocks, block_work, *arguments, queries.T, count, by_piece)

    def _sum_by_products(
        self, queries: Array, rows: Array, pieces: _Pieces, by_piece: Array, to_queries: Array
    ) -> None:
        """Fill `by_piece` with each query's sum for each piece, from products on the tensor cores.

        Products cancel least near the origin, so the rows are packed again in the frame of these queries.
        """
        count, d = queries.shape
        frame = frame_of(queries)
        origin = placed_like(frame.origin, queries)
        scale = HEADROOM * frame.scale
        words = words_per_row(3 * d)
        split_targets = _split_rows(rows, origin, scale, words, TARGET_LOW_PART)
        split_queries = _split_rows(queries, origin, scale, words, QUERY_LOW_PART)
        n_mirrored = 0 if to_queries is None else to_queries.shape[0]
        mirrored = empty((blocks_for(count), n_mirrored), np.float32)

        # The kernel trusts a product only where its error bound is within SQUARED_ACCURACY of the squared distance.
        tolerance, floor = split_f16_error(d)
        least_trusted = np.float32(tolerance / SQUARED_ACCURACY), np.float32(floor / SQUARED_ACCURACY)
        inputs = rows, np.int32(d), queries, scale, *least_trusted, np.int32(words), *split_targets, *split_queries
        outputs = pieces.starts, pieces.n_pieces, count, by_piece, n_mirrored, mirrored
        blocks = blocks_for(count) * pieces.n_pieces
        block_work = THREADS * self.piece_rows * (3 * d // TENSOR_GAIN + ROOT_WORK)
        launch_in_steps("distance_sums_f16.sum_distances_f16", blocks, block_work, *inputs, *outputs)
        if n_mirrored:
            to_queries += mirrored.sum(axis=0, dtype=np.float64) / scale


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
