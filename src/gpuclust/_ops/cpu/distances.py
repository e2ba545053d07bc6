"""Distances as values."""

import numpy as np

from gpuclust._ops.cpu.distance_sums import DistanceSums as DistanceSums
from gpuclust._ops.cpu.jit import kernel, read_only, task_spans
from gpuclust._ops.cpu.simd import ALL_LANES, LANES, least, load, load_first, minimum, prefetch, splat_like, sqrt, store
from gpuclust._ops.cpu.tile import TILE_ROWS, as_panels, difference_tile
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all

AHEAD = 2048  # elements to prefetch; the hardware's own prefetching stops at each page


def distances(X: HostArray, centers: HostArray) -> HostArray:
    X = read_only(X)
    panels = as_panels(centers, np.float64)
    result = np.empty((len(X), len(centers)), X.dtype)

    def fill(rows: slice) -> None:
        _fill_distances(X[rows], panels, result[rows], np.empty(TILE_ROWS, np.int32), np.empty(LANES))

    run_all(fill, task_spans(len(X), 4 * panels.size))
    return result


@kernel
def _fill_distances(X: HostArray, panels: HostArray, result: HostArray, queue: HostArray, spare: HostArray) -> None:
    (n, d), k = X.shape, result.shape[1]
    for first in range(0, n, TILE_ROWS):
        for r in range(TILE_ROWS):
            queue[r] = first + r if first + r < n else n - 1
        for panel in range(len(panels)):
            squared = difference_tile(X, 0, d, queue, 0, panels, panel, d)
            column = panel * LANES
            for r in range(TILE_ROWS):
                if column + LANES <= k:
                    store(result, queue[r] * k + column, sqrt(squared[r]))
                else:
                    store(spare, 0, sqrt(squared[r]))
                    for lane in range(k - column):
                        result[queue[r], column + lane] = spare[lane]


def squared_distance_to_own(X: HostArray, centers: HostArray, labels: HostArray) -> HostArray:
    X, centers, result = read_only(X), read_only(np.ascontiguousarray(centers)), np.empty(len(X))
    tasks = task_spans(len(X), 16 * X.shape[1])
    run_all(lambda rows: _fill_own_distances(X[rows], centers, labels[rows], result[rows]), tasks)
    return result


@kernel
def _fill_own_distances(X: HostArray, centers: HostArray, labels: HostArray, result: HostArray) -> None:
    """Two rows at a time, because each of the reference's additions waits for the one before."""
    n, d = X.shape
    half = (n + 1) // 2
    for first in range(half):
        second = first + half if first + half < n else first
        x, y, c, e = X[first], X[second], centers[labels[first]], centers[labels[second]]
        x_sum = y_sum = 0.0
        for feature in range(d):
            x_step, y_step = x[feature] - c[feature], y[feature] - e[feature]
            x_sum += x_step * x_step
            y_sum += y_step * y_step
        result[first], result[second] = x_sum, y_sum


def largest_magnitude(X: HostArray) -> float:
    values = read_only(X).reshape(-1)
    return float(np.max(run_all(lambda part: _largest(values[part]), task_spans(len(values), 8))))


@kernel
def _largest(values: HostArray) -> float:
    n, zeros = len(values), splat_like(values, 0)
    lowest, numbers = zeros, ALL_LANES
    for at in range(0, n, LANES):
        prefetch(values, at + AHEAD)
        some = load(values, at) if at + LANES <= n else load_first(values, at, n - at)
        lowest = minimum(lowest, minimum(some, zeros - some))
        numbers = numbers & (some == some)
    return -least(lowest) if numbers == ALL_LANES else np.nan
