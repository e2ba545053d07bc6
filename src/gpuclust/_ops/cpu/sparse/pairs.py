"""Sparse rows as kernels take them, and the reference's distance between two."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import inline, kernel, read_only, step, task_spans
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.sparse import values_per_row
from gpuclust._runtime.threads import run_all

WORK_PER_VALUE = 128  # in multiply-adds of a dense kernel


class Stored(NamedTuple):
    starts: HostArray
    columns: HostArray
    values: HostArray


def stored(X: csr_array) -> Stored:
    return Stored(read_only(X.indptr), read_only(X.indices), read_only(X.data))


def row_spans(X: csr_array, passes: int = 1) -> list[slice]:
    return task_spans(X.shape[0], WORK_PER_VALUE * (values_per_row(X) + 4) * passes)


def pair_squares(A: csr_array, a_rows: HostArray, B: csr_array, b_rows: HostArray) -> HostArray:
    squared, a, b = np.empty(len(a_rows)), stored(A), stored(B)
    a_rows, b_rows = (np.array(rows, np.int64) for rows in (a_rows, b_rows))
    parts = task_spans(len(squared), WORK_PER_VALUE * (values_per_row(A) + values_per_row(B)))
    run_all(lambda part: _merge(a, a_rows[part], b, b_rows[part], squared[part]), parts)
    return squared


def squared_lengths(X: csr_array) -> HostArray:
    lengths = np.empty(X.shape[0])
    _lengths(stored(X), lengths)
    return lengths


@inline
def squared_length(X: Stored, row: int) -> float:
    length = 0.0
    for place in range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])):
        length += np.float64(X.values[place]) * np.float64(X.values[place])
    return length


@kernel
def _lengths(X: Stored, lengths: HostArray) -> None:
    for row in range(len(lengths)):
        lengths[row] = squared_length(X, row)


@step
def merged_square(A: Stored, a_row: int, B: Stored, b_row: int) -> float:
    a, a_stop, b, b_stop = A.starts[a_row], A.starts[a_row + 1], B.starts[b_row], B.starts[b_row + 1]
    total = 0.0
    while a < a_stop or b < b_stop:
        takes_a = b == b_stop or (a < a_stop and A.columns[a] <= B.columns[b])
        takes_b = a == a_stop or (b < b_stop and B.columns[b] <= A.columns[a])
        difference = (np.float64(A.values[a]) if takes_a else 0.0) - (np.float64(B.values[b]) if takes_b else 0.0)
        total += difference * difference
        a += takes_a
        b += takes_b
    return total


@kernel
def _merge(A: Stored, a_rows: HostArray, B: Stored, b_rows: HostArray, squared: HostArray) -> None:
    for pair in range(len(squared)):
        squared[pair] = merged_square(A, a_rows[pair], B, b_rows[pair])
