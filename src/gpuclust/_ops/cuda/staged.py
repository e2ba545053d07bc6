"""The nearest centre, found in stages that each settle the rows they can and list the rest for the next.

1. Bounds from the last search, loosened by how far the centres have moved, show which rows keep their label.
2. An f16 filter on tensor cores, if the card and the rows suit them, ranks all centres for the rows that are left.
3. A float32 filter does the same for the rows that f16 could not settle.
4. The float64 reference decides the rest.

A row's *rivals* are the centres that came nearest after its own. A row whose only close centres are its rivals is
*contested*, and skips to a stage that measures just those. The lists and their lengths stay on the card, so the host
waits for no stage.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cuda import runtime
from gpuclust._ops.cuda.constants import (
    BOUNDS_WORDS,
    GROUP_ROWS,
    HOPPER_SLAB_FEATURES,
    HOPPER_TILE,
    LISTS,
    LOOSENED_ROWS,
    MOST_GROUPS,
    MOST_SLOTS,
    NARROW_FEATURES,
    RANKING_WORDS,
    RESIDENT_FEATURES,
    THREADS,
    TILE_CENTERS,
    TILE_ROWS,
    WARP,
)
from gpuclust._ops.cuda.f16 import N_UNEVEN, hard_products, passes_check, uses_tensor_cores, words_per_row
from gpuclust._ops.cuda.frames import CardFrame
from gpuclust._ops.cuda.runtime import (
    Launch,
    blocks_for,
    bound,
    empty,
    launch,
    most_shared_bytes,
    multiprocessors,
    zeros,
)
from gpuclust._ops.shared.rounding import Frame, f16_error, f16_summing_error
from gpuclust._runtime.arrays import Array, placed_like, to_host
from gpuclust._runtime.memory import retry_in_smaller_tiles, tile_rows
from gpuclust._runtime.threads import spans

HOPPER_CAPABILITY = 90
MOST_HOPPER_FEATURES = 768  # with more features, even one group's rows and a ring of slabs no longer pay
LEAST_SLOTS = 4  # in the ring of slabs of centres; with fewer, the copies fall behind
SLOT_BYTES = 2 * HOPPER_TILE * HOPPER_SLAB_FEATURES  # one slab of f16 centres
SLAB_ALIGNMENT = 1024  # bytes, as the tensor cores require
FIXED_SHARED_BYTES = MOST_SLOTS * (4 * HOPPER_TILE + 16) + SLAB_ALIGNMENT  # each slot's lows and barrier, and padding


class RowList(NamedTuple):
    """A list of row numbers on the card."""

    rows: Array  # None for all rows
    length: Array  # one int32


NO_LIST = RowList(None, None)  # for the last stages, which leave no rows


class ScaledCenters(NamedTuple):
    """The centres in the frame, as the float32 filter takes them."""

    factors: Array  # (k, d) minus twice each value
    norms: Array  # (k,) each squared norm, less the centre's share of the error
    slacks: Array  # (k,) twice that share


F16Filter = Callable[["StagedSearch", RowList], Iterator[Launch]]
"""Yields the launches of the f16 stage, which reads the given list and writes the search's `left_by_f16`."""


class StagedSearch:
    """Finds the nearest centres of fixed rows, again and again as the centres move.

    A search begins by copying the centres. All its later launches work on this object's own arrays, so they are bound
    to their arguments once and then repeated.

    With `keeps_bounds`, a search leaves bounds that let the next one skip rows. `f16_filter` replaces the usual choice
    of that stage, and is given only to check one.
    """

    def __init__(
        self, X: Array, k: int, frame: CardFrame, keeps_bounds: bool, f16_filter: F16Filter | None = None
    ) -> None:
        n, d = X.shape
        self.X = X
        self.k = int(k)
        self.frame = frame
        self.keeps_bounds = keeps_bounds
        self.f16_filter = f16_filter or _f16_filter_for(X)
        self.labels = empty(n, np.int32)
        self.bounds = empty((n, BOUNDS_WORDS), np.float32)  # a `Bounds` of results.cuh for each row
        self.centers = empty((k, d), np.float64)  # those of the latest search
        self.scaled = ScaledCenters(empty((k, d), np.float32), empty(k, np.float32), empty(k, np.float32))
        self.drifts = empty(k, np.float32)  # how far each centre has moved since the search before
        self.is_warm = False  # whether an earlier search has left its bounds
        self.launches: dict[bool, list[Launch]] = {}  # the last search's, under the `is_warm` that it began with
        self._allocate_lists()

    def _allocate_lists(self) -> None:
        """Make the lists of rows that pass between the stages."""
        n = self.X.shape[0]
        # `prepare_centers` resets all of these: the lengths of the lists, and then the numbers of rows and of centres.
        self.lengths = empty(LISTS + 2, np.int32)

        def length(at: int) -> Array:
            return self.lengths[at : at + 1]

        # Three lists share two buffers, because a list is free once the next stage has read it.
        one = empty(n, np.int32)
        other = empty(n, np.int32)
        self.left_by_bounds = RowList(one, length(0))
        self.left_by_f16 = RowList(other, length(1))
        self.left_by_floats = RowList(one if self.f16_filter else other, length(2))
        self.contested = RowList(empty(n, np.int32), length(3))
        self.all_rows = RowList(None, length(LISTS))
        self.n_centers = length(LISTS + 1)

    def nearest(self, centers: Array) -> Array:
        """Return each row's nearest centre, in an array that the next call overwrites."""
        self._prepare_centers(centers)
        # New launches are made one at a time, so the card starts on the first while the later ones are being bound.
        stages = self.launches.get(self.is_warm) or self._stages()
        done = []
        for stage in stages:
            stage()
            done.append(stage)
        self.launches = {self.is_warm: done}
        self.is_warm = self.keeps_bounds
        return self.labels

    def stage_arguments(self, given: RowList, left: RowList) -> tuple[Any, ...]:
        """Return the arguments for results.cuh's STAGE_PARAMETERS, for a stage that reads `given` and writes `left`."""
        return *given, self.labels, self.bounds, np.int32(self.keeps_bounds), *self.contested, *left

    def _prepare_centers(self, centers: Array) -> None:
        """Copy and scale the centres, note how far each has moved, and empty the lists."""
        n, d = self.X.shape
        inputs = self.X, np.int32(n), *self.frame.arguments, centers, np.int32(self.k), np.int32(d)
        outputs = *self.scaled, self.centers, self.drifts, self.lengths
        launch("nearest.prepare_centers", blocks_for(self.k, THREADS // WARP), *inputs, *outputs)

    def _stages(self) -> Iterator[Launch]:
        """Yield the launches of one search, in order."""
        rows = self.all_rows
        if self.is_warm:
            yield self._bounds_stage()
            rows = self.left_by_bounds
        if self.f16_filter:
            yield from self.f16_filter(self, rows)
            rows = self.left_by_f16
        if self.X.shape[1] < NARROW_FEATURES:
            yield self._narrow_float32_stage(rows)  # it names no rivals, so no row is ever contested
        else:
            yield self._tiled_float32_stage(rows)
            yield self._settling_stage("nearest.settle_contests", blocks_per_multiprocessor=6)
        yield self._settling_stage("nearest.settle_nearest", blocks_per_multiprocessor=2)

    def _bounds_stage(self) -> Launch:
        """Return the launch that loosens every row's bounds, and lists the rows whose label may have changed."""
        blocks = blocks_for(self.X.shape[0], LOOSENED_ROWS)
        stage = self.stage_arguments(self.all_rows, self.left_by_bounds)
        return bound("nearest.loosen_bounds", blocks, self.X, self.drifts, np.int32(self.k), *stage)

    def _narrow_float32_stage(self, rows: RowList) -> Launch:
        """Return the launch of the float32 filter in which a thread holds a whole row."""
        blocks = blocks_for(self.X.shape[0])
        return bound("nearest.filter_narrow", blocks, *self._filter_arguments(rows, self.left_by_floats))

    def _tiled_float32_stage(self, rows: RowList) -> Launch:
        """Return the launch of the float32 filter in which a block compares tiles of rows with tiles of centres."""
        n_tiles = blocks_for(self.X.shape[0], TILE_ROWS) * blocks_for(self.k, TILE_CENTERS)
        blocks = min(2 * multiprocessors(self.X), n_tiles)
        # When the list is short, blocks share out the centres, and join their rankings through these two arrays.
        partial_rankings = empty((blocks, TILE_ROWS, RANKING_WORDS), np.float32)
        n_finished = zeros(blocks, np.uint32)
        arguments = self._filter_arguments(rows, self.left_by_floats)
        return bound("nearest.filter_nearest", blocks, *arguments, partial_rankings, n_finished)

    def _settling_stage(self, kernel: str, blocks_per_multiprocessor: int) -> Launch:
        """Return the launch of a kernel that leaves no row undecided, since it can fall back on the reference."""
        blocks = min(blocks_for(self.X.shape[0], WARP), blocks_per_multiprocessor * multiprocessors(self.X))
        return bound(kernel, blocks, *self._filter_arguments(self.left_by_floats, NO_LIST), self.centers)

    def _filter_arguments(self, given: RowList, left: RowList) -> tuple[Any, ...]:
        """Return the arguments for nearest.cu's FILTER_PARAMETERS, for a stage that reads `given` and writes `left`."""
        rows = self.X, np.int32(self.X.shape[1]), *self.frame.arguments
        return *rows, *self.scaled, np.int32(self.k), *self.stage_arguments(given, left)


def _f16_filter_for(X: Array) -> F16Filter | None:
    """Return the quickest f16 stage that suits these rows and their card, or None if tensor cores don't."""
    if not uses_tensor_cores(X):
        return None
    suits_hopper = runtime.compute_capability(X) == HOPPER_CAPABILITY and X.shape[1] <= MOST_HOPPER_FEATURES
    if suits_hopper and passes_check(X, "Hopper's kernels", "the other tensor-core kernels", _hopper_is_right):
        return _filter_on_hopper
    fits_registers = X.shape[1] <= RESIDENT_FEATURES and X.dtype != np.float64
    return _filter_resident if fits_registers else _filter_packed


def _filter_resident(search: StagedSearch, rows: RowList) -> Iterator[Launch]:
    """Yield the launches of an f16 stage that rounds the rows as it reads them, and keeps them in registers."""
    X = search.X
    n, d = X.shape
    centers = search.frame.packer.packing(search.centers, None, search.n_centers, slice(0, search.k))
    yield centers.fill
    frame = search.frame.origin, search.frame.scale, *f16_error(d)
    stage = *centers.rows, np.int32(search.k), *search.stage_arguments(rows, search.left_by_f16)
    yield bound("nearest_f16.filter_resident", blocks_for(n), X, np.int32(d), *frame, *stage)


def _filter_packed(search: StagedSearch, rows: RowList) -> Iterator[Launch]:
    """Yield the launches of an f16 stage that first makes an f16 copy of the rows, a part of the list at a time."""
    X = search.X
    packer = search.frame.packer
    words = words_per_row(X.shape[1])
    centers = packer.packing(search.centers, None, search.n_centers, slice(0, search.k))
    yield centers.fill
    stage = *centers.rows, np.int32(search.k), *search.stage_arguments(rows, search.left_by_f16)

    def filter_part(part: slice) -> None:
        packed = packer.pack(X, rows.rows, rows.length, part)
        blocks = blocks_for(part.stop - part.start)
        launch("nearest_f16.filter_f16", blocks, X, part.start, part.stop, np.int32(words), *packed, *stage)

    bytes_per_row = 4 * words + 8  # with its low and its slack
    for part in spans(X.shape[0], tile_rows(X, bytes_per_row)):
        yield partial(retry_in_smaller_tiles, filter_part, part, bytes_per_row)


def _filter_on_hopper(
    search: StagedSearch, rows: RowList, error_of: Callable[[int], tuple[float, float]] = f16_error
) -> Iterator[Launch]:
    """Yield the launches of the f16 stage for sm_90. `error_of(d)` is the tolerance and floor that it allows for."""
    X = search.X
    n, d = X.shape
    tolerance, floor = error_of(d)
    centers = search.frame.packer.packing_in_slabs(search.centers, search.n_centers, (tolerance, floor))
    yield centers.fill

    block = _hopper_block_for(X)
    blocks = min(multiprocessors(X), blocks_for(n, block.n_groups * GROUP_ROWS))
    frame = search.frame.origin, search.frame.scale, np.float32(tolerance), np.float32(floor)
    stage = *centers.rows, np.int32(search.k), *search.stage_arguments(rows, search.left_by_f16)
    arguments = X, np.int32(d), *frame, np.int32(block.n_slots), *stage
    threads = block.n_groups * 4 * WARP
    yield bound("nearest_hopper.filter_hopper", blocks, *arguments, threads=threads, shared_bytes=block.shared_bytes)


class _HopperBlock(NamedTuple):
    """How a block of kernels/nearest_hopper.cu divides its shared memory."""

    n_groups: int  # groups of four warps, each with its own rows
    n_slots: int  # slabs of centres in the ring that the groups share
    shared_bytes: int  # for both


def _hopper_block_for(X: Array) -> _HopperBlock:
    """Return a block with as many groups as fit and have rows to work on, and then as many slots as still fit."""
    n, d = X.shape
    group_bytes = 2 * GROUP_ROWS * blocks_for(d, HOPPER_SLAB_FEATURES) * HOPPER_SLAB_FEATURES
    room = most_shared_bytes(X) - FIXED_SHARED_BYTES
    n_fitting = (room - LEAST_SLOTS * SLOT_BYTES) // group_bytes
    n_wanted = blocks_for(n, GROUP_ROWS * multiprocessors(X))
    n_groups = min(MOST_GROUPS, n_fitting, n_wanted)
    n_slots = min(MOST_SLOTS, (room - n_groups * group_bytes) // SLOT_BYTES)
    return _HopperBlock(n_groups, n_slots, n_groups * group_bytes + n_slots * SLOT_BYTES + SLAB_ALIGNMENT)


def _hopper_is_right(like: Array) -> bool:
    """Return whether a search with Hopper's f16 stage gives known labels and sound bounds on the card of `like`.

    f16 holds these rows exactly, so the filter allows only for the error of the tensor cores' additions. The bounds
    must also be tight, or else the later stages could be hiding a fault.
    """
    rows, centers = hard_products()
    centers = centers[: 1 - N_UNEVEN]  # the rest repeat the last of these
    squared = np.sum(rows * rows, axis=1)[:, None] + np.sum(centers * centers, axis=1) - 2 * rows @ centers.T
    nearest, second = np.sqrt(np.sort(squared, axis=1)[:, :2].T)

    X = placed_like(rows.astype(np.float32), like)
    frame = CardFrame(Frame(np.zeros(X.shape[1], np.float32), 1.0), like)
    strict_filter = partial(_filter_on_hopper, error_of=f16_summing_error)
    search = StagedSearch(X, len(centers), frame, keeps_bounds=True, f16_filter=strict_filter)
    labels = to_host(search.nearest(placed_like(centers, like)))
    bounds = to_host(search.bounds).astype(np.float64)
    n_left = to_host(search.left_by_f16.length)[0]

    own_at_most = bounds[:, 0]
    others_at_least = bounds[:, 1:3].min(axis=1)  # the bound on all the rest, and the first rival's
    do_bounds_hold = (own_at_most >= nearest).all() and (others_at_least <= second).all()
    is_tight = np.median(own_at_most / np.maximum(nearest, 1)) < 1.001 and n_left < len(rows) // 8
    return bool(np.array_equal(labels, squared.argmin(axis=1)) and do_bounds_hold and is_tight)
