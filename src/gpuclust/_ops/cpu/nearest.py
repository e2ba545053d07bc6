"""The nearest centre: the state that the kernel keeps between calls, and its share-out among threads."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, read_only, round_up, task_spans
from gpuclust._ops.cpu.narrow_kernel import assign_narrow
from gpuclust._ops.cpu.nearest_kernel import STRIP, assign_chunks
from gpuclust._ops.cpu.panels import move_centers, new_panels
from gpuclust._ops.cpu.simd import LANES
from gpuclust._ops.cpu.sums import LabelSums
from gpuclust._ops.exact import Binning
from gpuclust._ops.nearest import SearchThenSum
from gpuclust._ops.rounding import Frame, frame_of, frame_of_centers
from gpuclust._runtime.arrays import HostArray, contiguous
from gpuclust._runtime.memory import tile_rows, tiles_at_once
from gpuclust._runtime.threads import run_all

NARROW_FEATURES, MOST_NARROW_CENTERS = 8, 256  # past either, bounds save more than they cost
FEW_FEATURES_AND_CENTERS = 24  # up to this, one pass is also quicker with rows in the lanes
MOST_GROUPS = 64  # more groups prune more pairs, but take longer to scan
LEAST_CHUNK_ROWS, MOST_CHUNK_ROWS = 256, 1024  # longer chunks fill more tiles; shorter ones stay in cache
CHUNK_BYTES = 1 << 19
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
        self.filter = _Filter(centers, frame_of_centers(centers, dtype), 1)

    def nearest(self, X: HostArray) -> HostArray:
        labels = np.empty(round_up(len(X), LANES), np.int32)
        self.filter.assign(read_only(X), labels)
        return labels[: len(X)]


class _BoundedSearch:
    def __init__(self, X: HostArray, n_centers: int, cache_bytes_per_row: int) -> None:
        self.X = read_only(X)
        self.labels = np.zeros(round_up(len(X), LANES), np.int32)
        is_narrow = X.shape[1] < NARROW_FEATURES and n_centers <= MOST_NARROW_CENTERS
        self.affordable_groups = 0 if is_narrow else min(cache_bytes_per_row // 4 - 1, MOST_GROUPS)
        self.bounds: Bounds | None = None
        self.filter: _Filter | None = None

    def nearest(self, centers: HostArray) -> HostArray:
        is_warm = self.filter is not None
        if self.filter is None:
            self.filter = _Filter(centers, frame_of(self.X), max(self.affordable_groups, 1))
            if self.affordable_groups > 0:
                self.bounds = _new_bounds(len(self.labels), len(self.filter.panels.group_drift))
        else:
            move_centers(self.filter.panels, read_only(contiguous(centers)))
        self.filter.assign(self.X, self.labels, self.bounds, is_warm)
        return self.labels[: len(self.X)]


class _Filter:
    """Centres in panels, and work space that threads borrow."""

    def __init__(self, centers: HostArray, frame: Frame, most_groups: int) -> None:
        self.panels = new_panels(centers, frame, most_groups)
        move_centers(self.panels, read_only(contiguous(centers)))
        self.idle_scratch: dict[int, list[tuple[Scratch, Bounds]]] = {}

    def assign(self, X: HostArray, labels: HostArray, bounds: Bounds | None = None, is_warm: bool = False) -> None:
        """`bounds` are warm if they hold what the last call left in them."""
        d, k = X.shape[1], len(self.panels.drift)
        if bounds is None and (d < NARROW_FEATURES or max(d, k) <= FEW_FEATURES_AND_CENTERS):
            self._compare_all(X, labels)
        else:
            self._compare_within_bounds(X, labels, bounds, is_warm and bounds is not None)

    def _compare_all(self, X: HostArray, labels: HostArray) -> None:
        (n, d), panels = X.shape, self.panels

        def assign(runs: slice) -> None:
            rows = slice(runs.start * LANES, runs.stop * LANES)
            bounds = Bounds(np.zeros(LANES, np.float32), np.zeros((1, 1, LANES), np.float32))
            columns = np.empty((d, LANES), np.float32)
            assign_narrow(X[rows], (0,) * d if d < NARROW_FEATURES else columns, panels, labels[rows], bounds, columns)

        run_all(assign, task_spans(-(-n // LANES), LANES * (len(panels.norms) + LANES) * (d + 4)))

    def _compare_within_bounds(self, X: HostArray, labels: HostArray, bounds: Bounds | None, is_warm: bool) -> None:
        (n, d), panels = X.shape, self.panels
        k, groups = len(panels.norms), len(panels.group_drift)
        bytes_per_row = 4 * (round_up(d, LANES) + 2 * groups + 8)
        fitting = min(max(CHUNK_BYTES // bytes_per_row, LEAST_CHUNK_ROWS), tile_rows(X, bytes_per_row))
        chunk = round_up(max(1, min(fitting, MOST_CHUNK_ROWS, MOST_CHUNK_WORK // (k * d))), LANES)
        idle = self.idle_scratch.setdefault(chunk, [])

        def assign(runs: slice) -> None:
            try:
                scratch, passing_bounds = idle.pop()
            except IndexError:
                scratch, passing_bounds = _new_scratch(chunk, d, groups), _new_bounds(chunk, groups)
            start, stop = runs.start * STRIP, min(runs.stop * STRIP, n)
            assign_chunks(X, start, stop, panels, labels, bounds or passing_bounds, bool(bounds), is_warm, scratch)
            idle.append((scratch, passing_bounds))

        tasks = task_spans(-(-n // STRIP), STRIP * (k + LANES) * (d + 8), least_items=min(chunk, n // 2) // STRIP)
        run_all(assign, tasks, tiles_at_once(chunk * bytes_per_row))


def _new_bounds(n_rows: int, groups: int) -> Bounds:
    return Bounds(aligned_zeros((n_rows,), np.float32), aligned_zeros((n_rows // LANES, groups, LANES), np.float32))


def _new_scratch(chunk: int, d: int, groups: int) -> Scratch:
    def floats(*shape: int) -> HostArray:
        return aligned_zeros(shape, np.float32)

    def ints(*shape: int) -> HostArray:
        return aligned_zeros(shape, np.int32)

    pitch = round_up(d, LANES)
    pitch += LANES * (pitch % 256 == 0)  # or a tile's rows would all fall in the same cache sets
    return Scratch(
        rows=floats(chunk, pitch),
        norms=floats(chunk),
        best=floats(chunk),
        winner=ints(chunk),
        runner_up=floats(chunk),
        own_group=ints(chunk),
        active_bits=ints(chunk // LANES),
        active=ints(chunk + STRIP),
        queues=ints(groups, chunk + STRIP),
        queue_lengths=ints(groups),
        scores=floats(STRIP, LANES),
        strip_best=floats(STRIP),
        strip_winner=ints(STRIP),
        strip_runner_up=floats(STRIP),
        strip_lower=floats(STRIP),
    )
