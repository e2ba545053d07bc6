"""The search for each row's nearest centre: choosing a kernel, keeping its state, and dividing rows among threads."""

from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust._ops.cpu.bounds import Bounds
from gpuclust._ops.cpu.jit import aligned_zeros, read_only, round_up, specialised, task_spans
from gpuclust._ops.cpu.narrow_kernel import assign_narrow
from gpuclust._ops.cpu.nearest_kernel import STRIP, Scratch, assign_chunks
from gpuclust._ops.cpu.panels import Panels, move_centers, new_panels
from gpuclust._ops.cpu.simd import LANES
from gpuclust._ops.cpu.sums import LabelSums
from gpuclust._ops.nearest import SearchThenSum
from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.shared.rounding import frame_of, frame_of_centers
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tile_rows, tiles_at_once
from gpuclust._runtime.threads import run_all

NARROW_FEATURES = 8  # from this many features on, bounds save more than they cost
MOST_NARROW_CENTERS = 256  # with more centres than this, bounds pay in few features too
FEW_FEATURES_AND_CENTERS = 24  # up to this many of each, a search without bounds is quicker with rows in the lanes
MOST_GROUPS = 64  # of centres; more groups prune more pairs, but their bounds take longer to scan
USUAL_PRUNING = 3  # how many times less work a search does with bounds; it only sizes the tasks

CHUNK_BYTES = 1 << 19  # the work space that a chunk of rows aims for, so that it stays in cache
LEAST_CHUNK_ROWS = 256  # shorter chunks leave more of their tiles part empty
MOST_CHUNK_ROWS = 1024  # longer chunks fall out of cache
MOST_CHUNK_WORK = 1 << 31  # multiply-adds; keeps a call short when there are very many centres
KEPT_SCRATCH_SHAPES = 4  # shapes of work space kept for later searches; each usually holds under a megabyte a thread


class _Sweep(Protocol):
    def __call__(self, is_warm: bool) -> object:
        """Label every row. `is_warm` says that the labels and any bounds still hold the previous call's results."""


class _Chunking(NamedTuple):
    """How the rows are divided for the kernel that uses bounds."""

    tasks: list[slice]  # the rows of each task
    chunk_rows: int  # how many of a task's rows the kernel takes at once
    bytes_per_row: int  # of work space


def assignment(
    X: HostArray, weights: HostArray | None, n_centers: int, binning: Binning, cache_bytes_per_row: int
) -> SearchThenSum:
    """Return an `Assignment` for Lloyd's iterations on X. Its bounds take at most `cache_bytes_per_row`."""
    search = _BoundedSearch(X, n_centers, cache_bytes_per_row)
    return SearchThenSum(search.nearest, partial(LabelSums, X, weights, n_centers, binning))


class PackedCenters:
    """Fixed centres, laid out once to label any number of batches of rows of this dtype."""

    def __init__(self, centers: HostArray, dtype: Any) -> None:
        self.panels = new_panels(centers, frame_of_centers(centers, dtype), most_groups=1)

    def nearest(self, X: HostArray) -> HostArray:
        labels = np.empty(round_up(len(X), LANES), np.int32)
        sweep = _new_sweep(read_only(X), self.panels, labels, bounds=None)
        sweep(is_warm=False)
        return labels[: len(X)]


class _BoundedSearch:
    """Repeated searches of the same rows as the centres move. It keeps bounds where they pay and fit in memory."""

    def __init__(self, X: HostArray, n_centers: int, cache_bytes_per_row: int) -> None:
        self.X = read_only(X)
        is_narrow = X.shape[1] < NARROW_FEATURES and n_centers <= MOST_NARROW_CENTERS
        most_lower_bounds = cache_bytes_per_row // 4 - 1  # each is a float32, and so is the row's upper bound
        self.affordable_groups = 0 if is_narrow else min(most_lower_bounds, MOST_GROUPS)
        self.panels: Panels | None = None

    def nearest(self, centers: HostArray) -> HostArray:
        """Return each row's nearest centre, in an array that the next call overwrites."""
        if self.panels is None:
            self._start(centers)
        else:
            move_centers(self.panels, centers)
            self.sweep(is_warm=True)
        return self.labels

    def _start(self, centers: HostArray) -> None:
        """Lay out the first centres, allocate the labels and bounds, and run the first search."""
        n = len(self.X)
        self.panels = panels = new_panels(centers, frame_of(self.X), max(self.affordable_groups, 1))
        labels = np.zeros(round_up(n, LANES), np.int32)
        bounds = _new_bounds(len(labels), len(panels.group_drift)) if self.affordable_groups > 0 else None
        self.labels = labels[:n]
        self.sweep = _new_sweep(self.X, panels, labels, bounds)
        self.sweep(is_warm=False)


def _new_sweep(X: HostArray, panels: Panels, labels: HostArray, bounds: Bounds | None) -> _Sweep:
    """Return a function that writes each row's nearest centre to `labels`, by the kernel that suits the shapes.

    `labels` is padded to whole vectors. `bounds` is None if no bounds are kept between calls.
    """
    n, d = X.shape
    k = len(panels.drift)
    if bounds is None and (d < NARROW_FEATURES or max(d, k) <= FEW_FEATURES_AND_CENTERS):
        return _sweep_of_all_pairs(X, panels, labels)
    chunking = _chunking_for(X, panels, has_bounds=bounds is not None)
    if bounds is not None and n <= tile_rows(X, 2 * chunking.bytes_per_row):
        return _sweep_in_own_space(X, panels, labels, bounds, chunking)
    return _sweep_in_borrowed_space(X, panels, labels, bounds, chunking)


def _sweep_of_all_pairs(X: HostArray, panels: Panels, labels: HostArray) -> _Sweep:
    """Return a sweep that compares every row with every centre, sixteen rows at a time."""
    n, d = X.shape

    def arguments_for(runs: slice) -> tuple[Any, ...]:
        rows = slice(runs.start * LANES, runs.stop * LANES)
        bounds = Bounds(np.zeros(LANES, np.float32), np.zeros((1, 1, LANES), np.float32))
        columns = np.empty((d, LANES), np.float32)
        # Anything of length d will do. A tuple unrolls the kernel's loops, but each length is compiled separately.
        features = (0,) * d if d < NARROW_FEATURES else columns
        return X[rows], features, panels, labels[rows], bounds, columns

    work_per_run = LANES * (len(panels.norms) + LANES) * (d + 4)
    tasks = list(map(arguments_for, task_spans(-(-n // LANES), work_per_run)))
    assign = specialised(assign_narrow, (X.dtype, min(d, NARROW_FEATURES)), *tasks[0])
    return lambda is_warm: run_all(lambda arguments: assign(*arguments), tasks)


def _chunking_for(X: HostArray, panels: Panels, has_bounds: bool) -> _Chunking:
    """Return tasks of whole strips, and a chunk size that suits the cache, the memory limit and Ctrl-C."""
    n, d = X.shape
    n_positions = len(panels.norms)
    n_groups = len(panels.group_drift)

    # A row takes its features, a bound and a place in the queue for each group, and a few more values, of 4 bytes each.
    bytes_per_row = 4 * (round_up(d, LANES) + 2 * n_groups + 8)
    rows_in_cache = max(CHUNK_BYTES // bytes_per_row, LEAST_CHUNK_ROWS)
    most_rows = min(rows_in_cache, tile_rows(X, bytes_per_row), MOST_CHUNK_ROWS, MOST_CHUNK_WORK // (n_positions * d))
    chunk_rows = round_up(max(1, most_rows), LANES)

    work_per_strip = STRIP * (n_positions + LANES) * (d + 8) // (USUAL_PRUNING if has_bounds else 1)
    strips = task_spans(-(-n // STRIP), work_per_strip, least_items=min(chunk_rows, n // 2) // STRIP)
    tasks = [slice(task.start * STRIP, min(task.stop * STRIP, n)) for task in strips]
    return _Chunking(tasks, chunk_rows, bytes_per_row)


def _sweep_in_own_space(X: HostArray, panels: Panels, labels: HostArray, bounds: Bounds, chunking: _Chunking) -> _Sweep:
    """Return a sweep for a small X. Each task is one chunk, whose rows stay packed in a work space of its own."""
    d = X.shape[1]
    n_groups = len(panels.group_drift)
    tasks = [(rows, _new_scratch(round_up(rows.stop - rows.start, LANES), d, n_groups)) for rows in chunking.tasks]

    def assign(is_warm: bool, task: tuple[slice, Scratch]) -> None:
        rows, scratch = task
        _assign(X, rows, panels, labels, bounds, scratch, is_kept=True, is_warm=is_warm, is_packed=is_warm)

    return lambda is_warm: run_all(partial(assign, is_warm), tasks)


def _sweep_in_borrowed_space(
    X: HostArray, panels: Panels, labels: HostArray, bounds: Bounds | None, chunking: _Chunking
) -> _Sweep:
    """Return a sweep in which each task borrows the work space for one chunk, and reuses it for all its rows."""
    d = X.shape[1]
    n_groups = len(panels.group_drift)
    idle = _idle_scratch(chunking.chunk_rows, d, n_groups)
    at_once = tiles_at_once(chunking.chunk_rows * chunking.bytes_per_row)

    def assign(is_warm: bool, rows: slice) -> None:
        try:
            scratch, chunk_bounds = idle.pop()
        except IndexError:
            scratch = _new_scratch(chunking.chunk_rows, d, n_groups)
            chunk_bounds = _new_bounds(chunking.chunk_rows, n_groups)
        if bounds is None:
            _assign(X, rows, panels, labels, chunk_bounds, scratch, is_kept=False, is_warm=False, is_packed=False)
        else:
            _assign(X, rows, panels, labels, bounds, scratch, is_kept=True, is_warm=is_warm, is_packed=False)
        idle.append((scratch, chunk_bounds))

    return lambda is_warm: run_all(partial(assign, is_warm), chunking.tasks, at_once)


def _assign(
    X: HostArray,
    rows: slice,
    panels: Panels,
    labels: HostArray,
    bounds: Bounds,
    scratch: Scratch,
    *,
    is_kept: bool,
    is_warm: bool,
    is_packed: bool,
) -> None:
    """Label these rows with the kernel `assign_chunks`, skipping numba's check of the argument types."""
    arguments = X, rows.start, rows.stop, panels, labels, bounds, is_kept, is_warm, is_packed, scratch
    specialised(assign_chunks, X.dtype, *arguments)(*arguments)


@lru_cache(KEPT_SCRATCH_SHAPES)
def _idle_scratch(chunk: int, d: int, groups: int) -> list[tuple[Scratch, Bounds]]:
    """Return the work spaces of this shape that no thread is using. Making one takes longer than a small search."""
    return []


def _new_bounds(n_rows: int, groups: int) -> Bounds:
    return Bounds(aligned_zeros((n_rows,), np.float32), aligned_zeros((n_rows // LANES, groups, LANES), np.float32))


def _new_scratch(chunk: int, d: int, groups: int) -> Scratch:
    """Return a work space for `chunk` rows of d features, and this many groups of centres."""

    def floats(*shape: int) -> HostArray:
        return np.zeros(shape, np.float32)

    def ints(*shape: int) -> HostArray:
        return np.zeros(shape, np.int32)

    pitch = round_up(d, LANES)
    if pitch % 256 == 0:  # a tile's rows would all fall in the same cache sets
        pitch += LANES
    return Scratch(
        rows=aligned_zeros((chunk, pitch), np.float32),
        norms=floats(chunk),
        best=floats(chunk),
        winner=ints(chunk),
        runner_up=floats(chunk),
        own_group=ints(chunk),
        active_bits=ints(chunk // LANES),
        active=ints(chunk + STRIP),  # the lists have room for vector stores and tiles that run past their ends
        queues=ints(groups, chunk + STRIP),
        queue_lengths=ints(groups),
        scores=aligned_zeros((STRIP, LANES), np.float32),
        strip_best=floats(STRIP),
        strip_winner=ints(STRIP),
        strip_runner_up=floats(STRIP),
        strip_lower=floats(STRIP),
    )
