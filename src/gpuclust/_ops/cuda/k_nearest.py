"""The search for each query's k nearest rows. Launches kernels/k_nearest.cu and k_nearest_f16.cu.

Each step takes only the queries that the steps before it couldn't serve, and the host never waits to learn which:

1. On tensor cores, a *sweep* of a sample gives each query a radius, and a sweep of all rows lists those within it.
2. A walk of the tree in the rows' own dtype lists the candidates of the other queries.
3. The reference measures the listed candidates, and sorts them.
4. A walk that measures by the reference serves the queries whose candidates tie too much to be listed.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpuclust._ops.cuda.constants import THREADS, TILE_TARGETS, WARP
from gpuclust._ops.cuda.runtime import (
    TENSOR_GAIN,
    blocks_for,
    empty,
    launch,
    launch_in_steps,
    most_shared_bytes,
    multiprocessors,
    wait_for_card,
)
from gpuclust._ops.cuda.tree import SAMPLE_STEP
from gpuclust._ops.cuda.walker import Walker
from gpuclust._ops.shared.tree import Tree
from gpuclust._runtime.arrays import Array
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import run_all, spans

MOST_PARTS = 256  # of the tree, to fill a card; each lists up to k candidates, which one warp has to settle
ROOM_FOR_TIES = 32  # in a list; more leaves fewer queries to the exact walk, and takes more memory
ROOM_FOR_SWEEP = 256  # in a list, beyond twice the rows that a sample's radius usually holds
MOST_PIECES = 32  # of the sample, to fill a card; more make the choice among their minima slower
LEAF_FILTER_BYTES = 40 << 10  # of shared memory, in the f16 build


class _Lists(NamedTuple):
    """The state of a batch's search, as LISTS_PARAMETERS in kernels/k_nearest.cuh describes it."""

    n_rows: int
    n_queries: int
    k: np.int32
    radii: Array
    capacity: np.int32
    candidates: Array
    n_swept: Array
    n_walked: Array


class _Sample(NamedTuple):
    """Some of the tree's rows in f16, cut into equal pieces."""

    words: Array
    highs: Array  # each row's squared norm, plus its share of the error
    n_pieces: np.int32
    piece_tiles: np.int32


def k_nearest(tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> tuple[Array, Array]:
    """Return the squared distances and the row numbers of each query's k nearest rows, nearest first."""
    search = _Search(tree, node_first_rows, queries, k)
    batch_size = THREADS * max(1, tile_rows(tree.X, search.bytes_per_query) // THREADS)
    run_all(search.run, spans(queries.order.shape[0], batch_size), at_once=1)
    return search.distances, search.rows


class _Search:
    """The plan of a search, and its results."""

    def __init__(self, tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> None:
        self.tree = tree
        self.node_first_rows = node_first_rows
        self.queries = queries
        self.k = k
        self.heap_bytes = k * (tree.panels.itemsize + 4)  # of one thread
        self.walker = walker = Walker("k_nearest", tree, queries, 12 * k + self.heap_bytes, MOST_PARTS)
        self.sample = _sample_for(walker, k)

        listed_by_walk = walker.n_parts * k + ROOM_FOR_TIES
        listed_by_sweep = 0 if self.sample is None else 2 * SAMPLE_STEP * k + ROOM_FOR_SWEEP
        self.capacity = min(max(listed_by_walk, listed_by_sweep), tree.X.shape[0])
        # Heaps stay on chip if that leaves room for a second block, or on tensor cores for the leaf filter.
        on_chip = most_shared_bytes(tree.X)
        room = on_chip - LEAF_FILTER_BYTES if walker.has_tensor_cores else on_chip // 2
        self.are_heaps_on_chip = THREADS * self.heap_bytes <= room

        minima_bytes = 0 if self.sample is None else 4 * TILE_TARGETS * int(self.sample.n_pieces)
        heap_bytes = 0 if self.are_heaps_on_chip else walker.n_parts * self.heap_bytes
        self.bytes_per_query = 16 + 12 * self.capacity + minima_bytes + heap_bytes
        self.distances = empty((queries.X.shape[0], k), np.float64)
        self.rows = empty((queries.X.shape[0], k), np.int32)

    def run(self, batch: slice) -> None:
        """Find the nearest rows of the queries at these positions."""
        if batch.start:
            wait_for_card()  # Ctrl-C can't stop launches that are already queued
        n_slots = batch.stop - batch.start
        lists = _Lists(
            n_rows=self.tree.X.shape[0],
            n_queries=self.queries.X.shape[0],
            k=np.int32(self.k),
            radii=empty(n_slots, np.float64),
            capacity=np.int32(self.capacity),
            candidates=empty((n_slots, self.capacity), np.int32),
            n_swept=empty(n_slots, np.int32),
            n_walked=empty(n_slots, np.int32),
        )
        homes = self.queries.on_card.homes
        walk = self.walker.walk
        walk("start_lists", *lists, homes, np.int32(self.sample is not None), in_parts=False, batch=batch)
        if self.sample is not None:
            self._lower_radii_by(self.sample, lists, batch)
            walk("sweep_to_candidates", *lists, batch=batch)
        self._walk_to_candidates(lists, batch)
        self._settle(lists, batch)
        walk(
            "walk_exactly", *lists, homes, self.node_first_rows, self.distances, self.rows, in_parts=False, batch=batch
        )

    def _lower_radii_by(self, sample: _Sample, lists: _Lists, batch: slice) -> None:
        """Lower each query's radius to one that holds k rows of the sample."""
        n_slots = batch.stop - batch.start
        scale, words, _, packed = self.walker.leaf_filter
        n_minima = TILE_TARGETS * sample.n_pieces
        minima = empty((n_slots, n_minima), np.float32)
        blocks = blocks_for(n_slots) * int(sample.n_pieces)
        block_work = THREADS * int(sample.piece_tiles) * TILE_TARGETS * 2 * words // TENSOR_GAIN
        arguments = np.int32(words), *sample, packed.words, batch.start, minima
        launch_in_steps("k_nearest_f16.sweep_sample", blocks, block_work, self.tree.panels, *arguments)
        bounds = self.tree.panels, *self.tree.error, scale, packed.lows, packed.slacks, batch.start
        launch("k_nearest_f16.radii_from_minima", blocks_for(n_slots * WARP), *bounds, *lists, minima, n_minima)

    def _walk_to_candidates(self, lists: _Lists, batch: slice) -> None:
        panels = self.tree.panels
        heaps = None
        if not self.are_heaps_on_chip:
            n_threads = (batch.stop - batch.start) * self.walker.n_parts
            heaps = empty(n_threads * self.heap_bytes // panels.itemsize, panels.dtype)
        shared_bytes = THREADS * self.heap_bytes if heaps is None else 0
        homes = self.queries.on_card.homes
        self.walker.walk("walk_to_candidates", *lists, homes, heaps, batch=batch, shared_bytes=shared_bytes)

    def _settle(self, lists: _Lists, batch: slice) -> None:
        tree, queries = self.tree, self.queries
        n_slots = batch.stop - batch.start
        rough_rows = tree.on_card.rounded, queries.on_card.rounded, np.int32(tree.X.shape[1]), *tree.error
        exact_rows = *tree.points, tree.order, *queries.points, queries.order
        measured = empty((n_slots, self.capacity), np.float64)
        arguments = *rough_rows, *exact_rows, batch.start, *lists, measured, self.distances, self.rows
        launch(f"{self.walker.file}.settle_candidates", blocks_for(n_slots * WARP), *arguments)


def _sample_for(walker: Walker, k: int) -> _Sample | None:
    """Return the sample for a sweep, or None if there are no tensor cores, too few rows, or too little memory.

    A piece gives one minimum for each place in a tile. With 2 k minima or more, few of the k nearest share one.
    """
    n_tiles = walker.tree.X.shape[0] // (SAMPLE_STEP * TILE_TARGETS)
    least_pieces = blocks_for(2 * k, TILE_TARGETS)
    if walker.has_tensor_cores and n_tiles >= least_pieces:
        filling_pieces = 2 * multiprocessors(walker.tree.X) // blocks_for(walker.n_positions)
        n_pieces = max(least_pieces, min(filling_pieces, MOST_PIECES, n_tiles))
        with suppress(MemoryError):
            words, highs = walker.tree.on_card.f16_sample
            return _Sample(words, highs, np.int32(n_pieces), np.int32(n_tiles // n_pieces))
    return None
