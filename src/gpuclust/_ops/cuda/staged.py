"""The nearest centre in stages: bounds, f16, float32 and the reference. The host waits for none of them.

Each stage takes the list of rows that the one before could not settle. Lists and their lengths stay on the card. A row
whose only close centres are its known rivals is *contested*, and skips to a stage that measures just those.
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
from gpuclust._ops.cuda.runtime import blocks_for, bound, empty, launch, most_shared_bytes, multiprocessors, zeros
from gpuclust._ops.shared.rounding import Frame, f16_error, f16_summing_error
from gpuclust._runtime.arrays import Array, placed_like, to_host
from gpuclust._runtime.memory import retry_in_smaller_tiles, tile_rows
from gpuclust._runtime.threads import spans

HOPPER_CAPABILITY = 90
MOST_HOPPER_FEATURES = 768  # with more, even one group's rows and a ring of slabs no longer pay
LEAST_SLOTS = 4  # in the ring; with fewer, the copies fall behind
SLOT_BYTES = 2 * HOPPER_TILE * HOPPER_SLAB_FEATURES
SLAB_ALIGNMENT = 1024
FIXED_SHARED_BYTES = MOST_SLOTS * (4 * HOPPER_TILE + 16) + SLAB_ALIGNMENT  # each slot's lows and barrier, and padding

Launch = Callable[[], None]


class RowList(NamedTuple):
    rows: Array  # None for all of them
    length: Array  # one int32


class StagedSearch:
    """All stages but the first work on this object's own arrays. So their launches are bound once and repeated."""

    def __init__(
        self, X: Array, k: int, frame: CardFrame, keeps_bounds: bool, f16_filter: Callable | None = None
    ) -> None:
        """`f16_filter` is given only to check one."""
        n, d = X.shape
        self.X = X
        self.k = np.int32(k)
        self.frame = frame
        self.keeps_bounds = keeps_bounds
        self.f16_filter = f16_filter or _f16_filter_for(X)
        self.labels = empty(n, np.int32)
        self.bounds = empty((n, BOUNDS_WORDS), np.float32)
        self.centers = empty((k, d), np.float64)
        self.scaled = empty((k, d), np.float32), empty(k, np.float32), empty(k, np.float32)  # factors, norms and slacks
        self.drifts = empty(k, np.float32)
        self.is_warm = False
        self.launches: dict[bool, list[Launch]] = {}  # by whether the bounds are warm

        self.lengths = empty(LISTS + 2, np.int32)
        *lengths, n_rows, self.n_centers = (self.lengths[at : at + 1] for at in range(LISTS + 2))
        one, other = empty(n, np.int32), empty(n, np.int32)  # a list is free once the next stage has read it
        self.all_rows = RowList(None, n_rows)
        self.left_by_bounds = RowList(one, lengths[0])
        self.left_by_f16 = RowList(other, lengths[1])
        self.left_by_floats = RowList(one if self.f16_filter else other, lengths[2])
        self.contested = RowList(empty(n, np.int32), lengths[3])

    def nearest(self, centers: Array) -> Array:
        X, k, (n, d) = self.X, self.k, self.X.shape
        prepared = centers, k, np.int32(d), *self.scaled, self.centers, self.drifts, self.lengths
        launch(
            "nearest.prepare_centers",
            blocks_for(int(k), THREADS // WARP),
            X,
            np.int32(n),
            *self.frame.arguments,
            *prepared,
        )
        done = []
        for stage in self.launches.get(self.is_warm) or self._stages():  # the card starts while later ones are bound
            stage()
            done.append(stage)
        self.launches = {self.is_warm: done}
        self.is_warm = self.keeps_bounds
        return self.labels

    def stage(self, given: RowList, left: RowList) -> tuple[Any, ...]:
        """Return results.cuh's STAGE_PARAMETERS, for a stage that reads one list and writes another."""
        return *given, self.labels, self.bounds, np.int32(self.keeps_bounds), *self.contested, *left

    def _stages(self) -> Iterator[Launch]:
        X, k, (n, d) = self.X, self.k, self.X.shape
        rows = self.all_rows
        if self.is_warm:
            stage = self.stage(rows, self.left_by_bounds)
            yield bound("nearest.loosen_bounds", blocks_for(n, LOOSENED_ROWS), X, self.drifts, k, *stage)
            rows = self.left_by_bounds
        if self.f16_filter:
            yield from self.f16_filter(self, rows)
            rows = self.left_by_f16

        float_filter = X, np.int32(d), *self.frame.arguments, *self.scaled, k
        stage = self.stage(rows, self.left_by_floats)
        last = *float_filter, *self.stage(self.left_by_floats, RowList(None, None)), self.centers
        if d < NARROW_FEATURES:
            yield bound("nearest.filter_narrow", blocks_for(n), *float_filter, *stage)
        else:
            blocks = min(2 * multiprocessors(X), blocks_for(n, TILE_ROWS) * blocks_for(int(k), TILE_CENTERS))
            slices = empty((blocks, TILE_ROWS, RANKING_WORDS), np.float32), zeros(blocks, np.uint32)
            yield bound("nearest.filter_nearest", blocks, *float_filter, *stage, *slices)
            yield bound("nearest.settle_contests", min(blocks_for(n, WARP), 6 * multiprocessors(X)), *last)
        yield bound("nearest.settle_nearest", min(blocks_for(n, WARP), 2 * multiprocessors(X)), *last)


def _f16_filter_for(X: Array) -> Callable[[StagedSearch, RowList], Iterator[Launch]] | None:
    if not uses_tensor_cores(X):
        return None
    suits_hopper = runtime.compute_capability(X) == HOPPER_CAPABILITY and X.shape[1] <= MOST_HOPPER_FEATURES
    if suits_hopper and passes_check(X, "Hopper's kernels", "the other tensor-core kernels", _hopper_is_right):
        return _filter_on_hopper
    return _filter_resident if X.shape[1] <= RESIDENT_FEATURES and X.dtype != np.float64 else _filter_packed


def _filter_resident(search: StagedSearch, rows: RowList) -> Iterator[Launch]:
    X, (n, d) = search.X, search.X.shape
    pack, targets = search.frame.packer.packing(search.centers, None, search.n_centers, slice(0, int(search.k)))
    yield pack
    frame = *search.frame.arguments[:2], *f16_error(d)
    stage = search.stage(rows, search.left_by_f16)
    yield bound("nearest_f16.filter_resident", blocks_for(n), X, np.int32(d), *frame, *targets, search.k, *stage)


def _filter_packed(search: StagedSearch, rows: RowList) -> Iterator[Launch]:
    X, packer, words = search.X, search.frame.packer, words_per_row(search.X.shape[1])
    pack, targets = packer.packing(search.centers, None, search.n_centers, slice(0, int(search.k)))
    yield pack
    stage = *targets, search.k, *search.stage(rows, search.left_by_f16)

    def filter_part(part: slice) -> None:
        packed = packer.pack(X, *rows, part)
        place = part.start, part.stop, np.int32(words)
        launch("nearest_f16.filter_f16", blocks_for(part.stop - part.start), X, *place, *packed, *stage)

    for part in spans(X.shape[0], tile_rows(X, 4 * words + 8)):
        yield partial(retry_in_smaller_tiles, filter_part, part, 4 * words + 8)


def _filter_on_hopper(search: StagedSearch, rows: RowList, error_of: Callable = f16_error) -> Iterator[Launch]:
    X, (n, d) = search.X, search.X.shape
    pack, targets = search.frame.packer.packing_in_slabs(search.centers, search.n_centers, error_of(d))
    yield pack

    group_bytes = 2 * GROUP_ROWS * blocks_for(d, HOPPER_SLAB_FEATURES) * HOPPER_SLAB_FEATURES
    room = most_shared_bytes(X) - FIXED_SHARED_BYTES
    n_wanted = blocks_for(n, GROUP_ROWS * multiprocessors(X))
    n_groups = min(MOST_GROUPS, (room - LEAST_SLOTS * SLOT_BYTES) // group_bytes, n_wanted)
    n_slots = min(MOST_SLOTS, (room - n_groups * group_bytes) // SLOT_BYTES)
    frame = *search.frame.arguments[:2], *map(np.float32, error_of(d))
    yield bound(
        "nearest_hopper.filter_hopper",
        min(multiprocessors(X), blocks_for(n, n_groups * GROUP_ROWS)),
        *(X, np.int32(d), *frame, np.int32(n_slots), *targets, search.k, *search.stage(rows, search.left_by_f16)),
        threads=n_groups * 4 * WARP,
        shared_bytes=n_groups * group_bytes + n_slots * SLOT_BYTES + SLAB_ALIGNMENT,
    )


def _hopper_is_right(like: Array) -> bool:
    """Search rows that f16 holds exactly, allowing only for the tensor cores' additions. Every bound must hold."""
    rows, centers = hard_products()
    centers = centers[: 1 - N_UNEVEN]  # the rest repeat the last of these
    exact = np.sum(rows * rows, axis=1)[:, None] + np.sum(centers * centers, axis=1) - 2 * rows @ centers.T
    X = placed_like(rows.astype(np.float32), like)
    frame = CardFrame(Frame(np.zeros(X.shape[1], np.float32), 1.0), like)
    search = StagedSearch(X, len(centers), frame, True, partial(_filter_on_hopper, error_of=f16_summing_error))
    labels = to_host(search.nearest(placed_like(centers, like)))
    bounds, n_left = to_host(search.bounds).astype(np.float64), to_host(search.left_by_f16.length)[0]
    nearest, second = np.sqrt(np.sort(exact, axis=1)[:, :2].T)
    do_bounds_hold = (bounds[:, 0] >= nearest).all() and (bounds[:, 1:3].min(axis=1) <= second).all()
    is_tight = np.median(bounds[:, 0] / np.maximum(nearest, 1)) < 1.001 and n_left < len(rows) // 8
    return bool(np.array_equal(labels, exact.argmin(axis=1)) and do_bounds_hold and is_tight)
