"""Distances as values."""

from functools import reduce
from operator import or_
from typing import Any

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

AHEAD = 2048  # elements to prefetch; the hardware's own prefetching stops at each page


def squared_distance_to_own(X: HostArray, centers: HostArray, labels: HostArray) -> HostArray:
    X, centers, result = read_only(X), read_only(np.ascontiguousarray(centers)), np.empty(len(X))
    tasks = task_spans(len(X), 8 * (X.shape[1] + 4))
    run_all(lambda rows: _fill_own_distances(X[rows], centers, read_only(labels[rows]), result[rows]), tasks)
    return result


@kernel
def _fill_own_distances(X: HostArray, centers: HostArray, labels: HostArray, result: HostArray) -> None:
    """Take a row from each quarter of X at a time, so that memory is read in four steady streams."""
    last, quarter = len(X) - 1, (len(X) + 3) // 4
    for first in range(quarter):
        rows = first, min(first + quarter, last), min(first + 2 * quarter, last), min(first + 3 * quarter, last)
        numbers = labels[rows[0]], labels[rows[1]], labels[rows[2]], labels[rows[3]]
        squared = four_reference_distances(X, rows, centers, numbers)
        result[rows[0]], result[rows[1]], result[rows[2]], result[rows[3]] = squared


def pair_distances(A: Points, a_rows: HostArray, B: Points, b_rows: HostArray) -> HostArray:
    A, B, result = points_argument(A), points_argument(B), np.empty(len(a_rows))
    tasks = task_spans(len(result), 32 * (A.X.shape[1] + LANES))
    run_all(lambda pairs: _fill_pair_distances(A, a_rows[pairs], B, b_rows[pairs], result[pairs]), tasks)
    return result


@kernel
def _fill_pair_distances(A: Any, a_rows: HostArray, B: Any, b_rows: HostArray, result: HostArray) -> None:
    for pair in range(len(result)):
        result[pair] = reference_distance(A, a_rows[pair], B, b_rows[pair])


def magnitudes_of(X: HostArray) -> Magnitudes:
    values = read_only(X).reshape(-1)
    return reduce(or_, run_all(lambda part: Magnitudes(*_magnitudes(values[part])), task_spans(len(values), 8)))


@kernel
def _magnitudes(values: HostArray) -> tuple[float, float]:
    n, zeros = len(values), splat_like(values, 0)
    smallest, negated_largest, numbers = splat_like(values, np.inf), zeros, ALL_LANES
    for at in range(0, n, LANES):
        prefetch(values, at + AHEAD)
        some = load(values, at) if at + LANES <= n else load_first(values, at, n - at)
        sizes = maximum(some, zeros - some)
        smallest = minimum(select(sizes > zeros, sizes, smallest), smallest)
        negated_largest = minimum(negated_largest, zeros - sizes)
        numbers = numbers & (some == some)
    return least(smallest), (abs(least(negated_largest)) if numbers == ALL_LANES else np.nan)
