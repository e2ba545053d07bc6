"""The nearest centre: the state that the kernel keeps between calls, and its share-out among threads."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, read_only, round_up, specialised, task_spans
from gpuclust._ops.cpu.narrow_kernel import assign_narrow
from gpuclust._ops.cpu.nearest_kernel import STRIP, assign_chunks
from gpuclust._ops.cpu.panels import Panels, move_centers, new_panels
from gpuclust._ops.cpu.simd import LANES
from gpuclust._ops.cpu.sums import LabelSums
from gpuclust._ops.nearest import SearchThenSum
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.shared.rounding import frame_of, frame_of_centers
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tile_rows, tiles_at_once
from gpuclust._runtime.threads import run_all

NARROW_FEATURES, MOST_NARROW_CENTERS = 8, 256  # past either, bounds save more than they cost
FEW_FEATURES_AND_CENTERS = 24  # up to this, one pass is also quicker with rows in the lanes
MOST_GROUPS = 64  # more groups prune more pairs, but take longer to scan
LEAST_CHUNK_ROWS, MOST_CHUNK_ROWS = 256, 1024  # longer chunks fill more tiles; shorter ones stay in cache
CHUNK_BYTES = 1 << 19
USUAL_PRUNING = 3  # times less work that a search with bounds does
KEPT_SCRATCH_SHAPES = 4  # of work space, under a megabyte for each thread, that outlive their searches
MOST_CHUNK_WORK = 1 << 31  # multiply-adds; keeps a call short when there are very many centres


class Bounds(NamedTuple):
    """Distances in the frame's units, rounded outward."""

    upper: HostArray  # (rows,) to the row's own centre
    lower: HostArray  # (rows / 16, groups, 16) to the nearest other centre of each group


class Scratch(NamedTuple):
    """One thread's work space for a chunk. A *slot* is a row's number within the chunk."""

    rows: HostArray  # float32, in the frame
    norms: HostArray
    best: HostArray  # the least lower bound on a squared distance so far
    winner: HostArray  # the position that has it
    runner_up: HostArray  # the next least in the winner's group
    own_group: HostArray
    active_bits: HostArray  # for each sixteen slots, those that the bounds did not settle
    active: HostArray
    queues: HostArray  # for each group, the slots to compare with it
    queue_lengths: HostArray
    scores: HostArray  # a strip of rows against one panel
    strip_best: HostArray
    strip_winner: HostArray
    strip_runner_up: HostArray
    strip_lower: HostArray


def assignment(
    X: HostArray, weights: HostArray | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
) -> SearchThenSum:
    search = _BoundedSearch(X, n_centers, cache_bytes_per_row)
    return SearchThenSum(search.nearest, partial(LabelSums, X, weights, n_centers, binning))


class PackedCenters:
    def __init__(self, centers: HostArray, dtype: Any) -> None:
        self.panels = new_panels(centers, frame_of_centers(centers, dtype), 1)

    def nearest(self, X: HostArray) -> HostArray:
        labels = np.empty(round_up(len(X), LANES), np.int32)
        _sweep(read_only(X), self.panels, labels, None)(False)
        return labels[: len(X)]


class _BoundedSearch:
    def __init__(self, X: HostArray, n_centers: int, cache_bytes_per_row: int) -> None:
        self.X = read_only(X)
        is_narrow = X.shape[1] < NARROW_FEATURES and n_centers <= MOST_NARROW_CENTERS
        self.affordable_groups = 0 if is_narrow else min(cache_bytes_per_row // 4 - 1, MOST_GROUPS)
        self.panels: Panels | None = None

    def nearest(self, centers: HostArray) -> HostArray:
        if self.panels is None:
            self._start(centers)
        else:
            move_centers(self.panels, centers)
            self.sweep(True)
        return self.labels

    def _start(self, centers: HostArray) -> None:
        n = len(self.X)
        self.panels = panels = new_panels(centers, frame_of(self.X), max(self.affordable_groups, 1))
        labels = np.zeros(round_up(n, LANES), np.int32)
        bounds = _new_bounds(len(labels), len(panels.group_drift)) if self.affordable_groups > 0 else None
        self.labels = labels[:n]
        self.sweep = _sweep(self.X, panels, labels, bounds)
        self.sweep(False)


def _sweep(X: HostArray, panels: Panels, labels: HostArray, bounds: Bounds | None) -> Callable[[bool], object]:
    """Return a call that labels every row. Its argument says whether the bounds still hold the last call's values."""
    d, k = X.shape[1], len(panels.drift)
    if bounds is None and (d < NARROW_FEATURES or max(d, k) <= FEW_FEATURES_AND_CENTERS):
        return _sweep_of_all_pairs(X, panels, labels)
    return _sweep_within_bounds(X, panels, labels, bounds)


def _sweep_of_all_pairs(X: HostArray, panels: Panels, labels: HostArray) -> Callable[[bool], object]:
    n, d = X.shape

    def arguments_for(runs: slice) -> tuple[Any, ...]:
        rows = slice(runs.start * LANES, runs.stop * LANES)
        bounds = Bounds(np.zeros(LANES, np.float32), np.zeros((1, 1, LANES), np.float32))
        columns = np.empty((d, LANES), np.float32)
        return X[rows], (0,) * d if d < NARROW_FEATURES else columns, panels, labels[rows], bounds, columns

    tasks = list(map(arguments_for, task_spans(-(-n // LANES), LANES * (len(panels.norms) + LANES) * (d + 4))))
    assign = specialised(assign_narrow, (X.dtype, min(d, NARROW_FEATURES)), *tasks[0])
    return lambda _: run_all(lambda arguments: assign(*arguments), tasks)


def _sweep_within_bounds(
    X: HostArray, panels: Panels, labels: HostArray, bounds: Bounds | None
) -> Callable[[bool], object]:
    (n, d), k, groups = X.shape, len(panels.norms), len(panels.group_drift)
    bytes_per_row = 4 * (round_up(d, LANES) + 2 * groups + 8)
    fitting = min(max(CHUNK_BYTES // bytes_per_row, LEAST_CHUNK_ROWS), tile_rows(X, bytes_per_row))
    chunk = round_up(max(1, min(fitting, MOST_CHUNK_ROWS, MOST_CHUNK_WORK // (k * d))), LANES)
    work = STRIP * (k + LANES) * (d + 8) // (1 if bounds is None else USUAL_PRUNING)
    strips = task_spans(-(-n // STRIP), work, least_items=min(chunk, n // 2) // STRIP)
    tasks = [slice(task.start * STRIP, min(task.stop * STRIP, n)) for task in strips]

    def assign(rows: slice, bounds: Bounds, scratch: Scratch, is_kept: bool, is_warm: bool, is_packed: bool) -> None:
        arguments = X, rows.start, rows.stop, panels, labels, bounds, is_kept, is_warm, is_packed, scratch
        specialised(assign_chunks, X.dtype, *arguments)(*arguments)

    if bounds is not None and n <= tile_rows(X, 2 * bytes_per_row):
        # Each task is one chunk with a work space of its own, in which its rows stay packed.
        owned = [(rows, bounds, _new_scratch(round_up(rows.stop - rows.start, LANES), d, groups)) for rows in tasks]
        return lambda is_warm: run_all(lambda task: assign(*task, True, is_warm, is_warm), owned)

    idle, at_once = _idle_scratch(chunk, d, groups), tiles_at_once(chunk * bytes_per_row)

    def assign_in_borrowed_space(is_warm: bool, rows: slice) -> None:
        try:
            scratch, passing_bounds = idle.pop()
        except IndexError:
            scratch, passing_bounds = _new_scratch(chunk, d, groups), _new_bounds(chunk, groups)
        assign(rows, bounds or passing_bounds, scratch, bounds is not None, bounds is not None and is_warm, False)
        idle.append((scratch, passing_bounds))

    return lambda is_warm: run_all(partial(assign_in_borrowed_space, is_warm), tasks, at_once)


@lru_cache(KEPT_SCRATCH_SHAPES)
def _idle_scratch(chunk: int, d: int, groups: int) -> list[tuple[Scratch, Bounds]]:
    """Return the work spaces of this shape that no thread is using. Making one takes longer than a small search."""
    return []


def _new_bounds(n_rows: int, groups: int) -> Bounds:
    return Bounds(aligned_zeros((n_rows,), np.float32), aligned_zeros((n_rows // LANES, groups, LANES), np.float32))


def _new_scratch(chunk: int, d: int, groups: int) -> Scratch:
    def floats(*shape: int) -> HostArray:
        return np.zeros(shape, np.float32)

    def ints(*shape: int) -> HostArray:
        return np.zeros(shape, np.int32)

    pitch = round_up(d, LANES)
    pitch += LANES * (pitch % 256 == 0)  # or a tile's rows would all fall in the same cache sets
    return Scratch(
        rows=aligned_zeros((chunk, pitch), np.float32),
        norms=floats(chunk),
        best=floats(chunk),
        winner=ints(chunk),
        runner_up=floats(chunk),
        own_group=ints(chunk),
        active_bits=ints(chunk // LANES),
        active=ints(chunk + STRIP),
        queues=ints(groups, chunk + STRIP),
        queue_lengths=ints(groups),
        scores=aligned_zeros((STRIP, LANES), np.float32),
        strip_best=floats(STRIP),
        strip_winner=ints(STRIP),
        strip_runner_up=floats(STRIP),
        strip_lower=floats(STRIP),
    )
