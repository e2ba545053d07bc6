"""The nearest centre: the state that the kernel keeps between calls, and its share-out among threads."""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, read_only, round_up, task_spans
from gpuclust._ops.cpu.narrow_kernel import assign_narrow
from gpuclust._ops.cpu.nearest_kernel import STRIP, assign_chunks
from gpuclust._ops.cpu.panels import Panels, move_centers, new_panels
from gpuclust._ops.cpu.simd import LANES
from gpuclust._ops.rounding import frame_of
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tile_rows, tiles_at_once
from gpuclust._runtime.threads import run_all

NARROW_FEATURES, MOST_NARROW_CENTERS = 8, 256  # past either, bounds save more than they cost
MOST_GROUPS = 64  # more groups prune more pairs, but take longer to scan
MOST_CHUNK_ROWS = 1024  # longer chunks fill more tiles; shorter ones stay in cache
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


class CenterSearch:
    def __init__(self, X: HostArray, cache_bytes_per_row: int) -> None:
        self.X = read_only(X)
        self.labels = np.zeros(round_up(len(X), LANES), np.int32)
        self.affordable_groups = min(cache_bytes_per_row // 4 - 1, MOST_GROUPS)
        self.bounds: Bounds | None = None
        self.panels: Panels | None = None
        self.idle_scratch: list[tuple[Scratch, Bounds]] = []

    def nearest(self, centers: HostArray) -> HostArray:
        (n, d), k = self.X.shape, len(centers)
        is_narrow = d < NARROW_FEATURES and (k <= MOST_NARROW_CENTERS or self.affordable_groups < 1)
        most_groups = 1 if is_narrow else max(self.affordable_groups, 1)
        self.panels = self.panels or new_panels(centers, frame_of(self.X), most_groups)
        move_centers(self.panels, read_only(np.ascontiguousarray(centers)))
        (self._compare_all if is_narrow else self._compare_within_bounds)(self.panels)
        return self.labels[:n]

    def _compare_all(self, panels: Panels) -> None:
        n, d = self.X.shape

        def assign(runs: slice) -> None:
            rows = slice(runs.start * LANES, runs.stop * LANES)
            columns = np.empty((d, LANES), np.float32)
            assign_narrow(self.X[rows], (0,) * d, panels, self.labels[rows], _new_bounds(LANES, 1), columns)

        run_all(assign, task_spans(-(-n // LANES), LANES * (len(panels.norms) + LANES) * (d + 4)))

    def _compare_within_bounds(self, panels: Panels) -> None:
        (n, d), k, groups = self.X.shape, len(panels.norms), len(panels.group_drift)
        warm, kept = self.bounds is not None, self.affordable_groups > 0
        if kept and not warm:
            self.bounds = _new_bounds(len(self.labels), groups)
        bytes_per_row = 4 * (round_up(d, LANES) + 2 * groups + 8)
        fitting = min(max(CHUNK_BYTES // bytes_per_row, 256), tile_rows(self.X, bytes_per_row))
        chunk = round_up(max(1, min(fitting, MOST_CHUNK_ROWS, MOST_CHUNK_WORK // (k * d))), LANES)

        def assign(chunks: slice) -> None:
            try:
                scratch, passing_bounds = self.idle_scratch.pop()
            except IndexError:
                scratch = _new_scratch(chunk, d, groups)
                passing_bounds = _new_bounds(chunk, groups)
            start = chunks.start * chunk
            stop = min(chunks.stop * chunk, n)
            assign_chunks(self.X, start, stop, panels, self.labels, self.bounds or passing_bounds, kept, warm, scratch)
            self.idle_scratch.append((scratch, passing_bounds))

        run_all(assign, task_spans(-(-n // chunk), chunk * (k + LANES) * (d + 8)), tiles_at_once(chunk * bytes_per_row))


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
