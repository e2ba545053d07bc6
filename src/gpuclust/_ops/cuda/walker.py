"""Launching the kernels that walk a tree, which are built on kernels/walker.cuh."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cuda.constants import FULL_GRID, THREADS
from gpuclust._ops.cuda.f16 import F16Rows, uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.runtime import TENSOR_GAIN, blocks_for, launch_in_steps, most_block_work
from gpuclust._ops.shared.tree import WIDE_FEATURES, Tree
from gpuclust._runtime.memory import tile_rows

LEAST_TENSOR_FEATURES = 48  # with fewer features, a warp that walks alone prunes more than tensor cores gain
LEAST_PART_HEIGHT = 2  # of a subtree that has its own blocks; lower ones fill the card better, and add results to merge


class LeafFilter(NamedTuple):
    """What the tensor cores need to filter a leaf's rows: both sets of rows in f16, by position and in one frame."""

    scale: float  # of the frame
    words: int  # in each row
    targets: F16Rows
    queries: F16Rows


NO_LEAF_FILTER = LeafFilter(1.0, 0, F16Rows(None, None, None), F16Rows(None, None, None))


class Walker:
    """Launches walks of a tree, with one thread for each query and each part of the tree.

    The *parts* are `n_parts` equal subtrees. There are several where the queries are too few to fill the card, or where
    a walk of the whole tree could take too long. `file` names the kernels' file, without the ending of its f16 build. A
    walk may keep `result_bytes` for each query and part, and no more than `most_parts` are made to fill the card.
    """

    def __init__(
        self, file: str, tree: Tree, queries: Tree, result_bytes: int = 8, most_parts: int = FULL_GRID
    ) -> None:
        self.tree = tree
        self.queries = queries
        self.n_positions = queries.order.shape[0]
        self.leaf_filter = _leaf_filter_for(tree, queries)
        self.has_tensor_cores = self.leaf_filter is not NO_LEAF_FILTER
        self.file = f"{file}_f16" if self.has_tensor_cores else file
        self.n_parts = self._count_parts(result_bytes, most_parts)

    def walk(
        self, kernel: str, *arguments: Any, in_parts: bool = True, batch: slice | None = None, shared_bytes: int = 0
    ) -> None:
        """Run a kernel, with `arguments` after its WALK_PARAMETERS, for whole blocks of positions or else for all.

        Unless `in_parts` is true, each thread walks the whole tree.
        """
        tree, queries = self.tree, self.queries
        batch = batch or slice(0, self.n_positions)
        n_slots = batch.stop - batch.start
        n_parts = self.n_parts if in_parts else 1
        part_height = tree.depth - (n_parts.bit_length() - 1)
        shape = map(np.int32, (tree.X.shape[1], tree.leaf_rows, tree.depth, part_height))
        exact_rows = *tree.points, tree.order, *queries.points, queries.order
        scale, words, targets, query_rows = self.leaf_filter
        f16_rows = scale, np.int32(words), *targets, *query_rows
        common = (
            tree.lows,
            tree.highs,
            *shape,
            *tree.error,
            queries.panels,
            *exact_rows,
            *f16_rows,
            batch.start,
            n_slots,
        )
        blocks = blocks_for(n_slots) * n_parts
        name = f"{self.file}.{kernel}"
        launch_in_steps(
            name, blocks, self._block_work(n_parts), tree.panels, *common, *arguments, shared_bytes=shared_bytes
        )

    def _block_work(self, n_parts: int) -> int:
        """Return the most multiply-adds that a block's walk of one of this many parts is likely to take.

        Even the worst ball crosses the boxes of only about n^(1 - 1/d) of a k-d tree's n rows.
        """
        n, d = self.tree.X.shape
        rows_met = (n / n_parts) ** (1 - 1 / d)
        return int(THREADS * rows_met * d / (TENSOR_GAIN if self.has_tensor_cores else 1))

    def _count_parts(self, result_bytes: int, most_parts: int) -> int:
        """Return how many subtrees to cut the tree into. It is a power of two."""
        X = self.tree.X
        most_levels = max(0, self.tree.depth - LEAST_PART_HEIGHT)
        levels = 0
        if X.shape[1] >= WIDE_FEATURES:  # a walk among few features reads few rows, so it needs no help to fill a card
            most_threads = min(FULL_GRID * THREADS, tile_rows(X, result_bytes))
            levels = max(1, min(most_parts, most_threads // self.n_positions)).bit_length() - 1
        while levels < most_levels and self._block_work(1 << levels) > most_block_work(self.tree.panels):
            levels += 1
        return 1 << min(levels, most_levels)


def _leaf_filter_for(tree: Tree, queries: Tree) -> LeafFilter:
    """Return the f16 rows for a walk on tensor cores, or NO_LEAF_FILTER if those don't suit or memory is short."""
    d = tree.X.shape[1]
    if d >= LEAST_TENSOR_FEATURES and uses_tensor_cores(tree.X):
        with suppress(MemoryError):
            packer, rows = tree.on_card.f16
            query_rows = rows if queries is tree else packer.pack_all(queries.on_card.rounded, queries.order)
            return LeafFilter(packer.scale, words_per_row(d), rows, query_rows)
    return NO_LEAF_FILTER
