"""The CPU kernels for `_ops/distances.py`: distances that are returned as values, and the range of an array."""

from functools import reduce
from operator import or_

import numpy as np

from gpuclust._ops.cpu.center_distances import CenterDistances as CenterDistances
from gpuclust._ops.cpu.distance_sums import DistanceSums as DistanceSums
from gpuclust._ops.cpu.jit import kernel, points_argument, read_only, task_spans
from gpuclust._ops.cpu.simd import (
    ALL_LANES,
    LANES,
    least,
    load,
    load_first,
    maximum,
    minimum,
    prefetch,
    select,
    splat_like,
)
from gpuclust._ops.cpu.tile import four_reference_distances, reference_distance
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all

AHEAD = 2048  # how many elements ahead to prefetch; the hardware's own prefetching stops at the end of each page


def squared_distance_to_own(X: HostArray, centers: HostArray, labels: HostArray) -> HostArray:
    """Return the reference's squared distance from each row to `centers[label]`."""
    X = read_only(X)
    centers = read_only(np.ascontiguousarray(centers))
    result = np.empty(len(X))
    tasks = task_spans(len(X), work_per_item=8 * (X.shape[1] + 4))
    run_all(lambda rows: _fill_own_distances(X[rows], centers, read_only(labels[rows]), result[rows]), tasks)
    return result


@kernel
def _fill_own_distances(X: HostArray, centers: HostArray, labels: HostArray, result: HostArray) -> None:
    """Write each row's squared distance to its own centre to `result`.

    It takes a row from each quarter of X at a time, so that memory is read in four steady streams.
    """
    last = len(X) - 1
    quarter = (len(X) + 3) // 4
    for first in range(quarter):
        rows = first, min(first + quarter, last), min(first + 2 * quarter, last), min(first + 3 * quarter, last)
        numbers = labels[rows[0]], labels[rows[1]], labels[rows[2]], labels[rows[3]]
        squared = four_reference_distances(X, rows, centers, numbers)
        result[rows[0]], result[rows[1]], result[rows[2]], result[rows[3]] = squared


def pair_distances(A: Points, a_rows: HostArray, B: Points, b_rows: HostArray) -> HostArray:
    """Return the reference's squared distance from row `a_rows[i]` of A to row `b_rows[i]` of B, for each i."""
    A = points_argument(A)
    B = points_argument(B)
    result = np.empty(len(a_rows))
    tasks = task_spans(len(result), work_per_item=32 * (A.X.shape[1] + LANES))
    run_all(lambda pairs: _fill_pair_distances(A, a_rows[pairs], B, b_rows[pairs], result[pairs]), tasks)
    return result


@kernel
def _fill_pair_distances(A: Points, a_rows: HostArray, B: Points, b_rows: HostArray, result: HostArray) -> None:
    for pair in range(len(result)):
        result[pair] = reference_distance(A, a_rows[pair], B, b_rows[pair])


def magnitudes_of(X: HostArray) -> Magnitudes:
    """Return the range of the absolute values in X, which need not be finite."""
    values = read_only(X).reshape(-1)
    tasks = task_spans(len(values), work_per_item=8)
    return reduce(or_, run_all(lambda part: Magnitudes(*_magnitudes(values[part])), tasks))


@kernel
def _magnitudes(values: HostArray) -> tuple[float, float]:
    """Return the smallest absolute value that is not 0, and the largest, which is NaN if any value is."""
    n = len(values)
    zeros = splat_like(values, 0)
    smallest = splat_like(values, np.inf)
    negated_largest = zeros  # negated so that `least` can reduce it
    not_nan = ALL_LANES
    for at in range(0, n, LANES):
        prefetch(values, at + AHEAD)
        some = load(values, at) if at + LANES <= n else load_first(values, at, n - at)
        sizes = maximum(some, zeros - some)
        smallest = minimum(select(sizes > zeros, sizes, smallest), smallest)
        negated_largest = minimum(negated_largest, zeros - sizes)
        not_nan = not_nan & (some == some)
    return least(smallest), (abs(least(negated_largest)) if not_nan == ALL_LANES else np.nan)
