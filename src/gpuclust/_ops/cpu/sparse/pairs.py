"""Sparse rows in the form that kernels take, their squared lengths, and the reference's distances between them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import inline, kernel, read_only, step, task_spans
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.sparse import TABLE_COLUMNS_PER_VALUE, values_per_row
from gpuclust._runtime.threads import run_all

WORK_PER_VALUE = 128  # what a stored value costs, in multiply-adds of a dense kernel; it sets the size of tasks


class Stored(NamedTuple):
    """The arrays of a CSR matrix. Those of a CSC matrix serve as the CSR form of its transpose."""

    starts: HostArray  # row i has the places from starts[i] up to starts[i + 1] in the other two
    columns: HostArray
    values: HostArray


def stored(X: csr_array) -> Stored:
    """Return read-only views of a sparse matrix's arrays."""
    return Stored(read_only(X.indptr), read_only(X.indices), read_only(X.data))


def row_spans(X: csr_array, passes: int = 1) -> list[slice]:
    """Cut the rows into tasks, for a kernel that reads each stored value `passes` times."""
    return task_spans(X.shape[0], WORK_PER_VALUE * (values_per_row(X) + 4) * passes)


def pair_squares(A: csr_array, a_rows: HostArray, B: csr_array, b_rows: HostArray) -> HostArray:
    """Return the reference's squared distance between `A[a_rows[i]]` and `B[b_rows[i]]`, for each i."""
    squared = np.empty(len(a_rows))
    a, b = stored(A), stored(B)
    a_rows, b_rows = np.array(a_rows, np.int64), np.array(b_rows, np.int64)
    parts = task_spans(len(squared), WORK_PER_VALUE * (values_per_row(A) + values_per_row(B)))
    run_all(lambda part: _pair_squares(a, a_rows[part], b, b_rows[part], squared[part]), parts)
    return squared


def repeats_no_column(X: csr_array) -> bool:
    """Return True if no row stores a column twice. With far more columns than values, it is always False."""
    if X.shape[1] > TABLE_COLUMNS_PER_VALUE * X.nnz:
        return False
    return _repeats_no_column(read_only(X.indptr), read_only(X.indices), np.full(X.shape[1], -1, X.indptr.dtype))


@kernel
def _repeats_no_column(starts: HostArray, columns: HostArray, last_places: HostArray) -> bool:
    """Return whether no row stores a column twice. `last_places` starts as -1, and follows each column's last value."""
    repeats = False
    for row in range(len(starts) - 1):
        start = starts[row]
        for place in range(np.uint64(start), np.uint64(starts[row + 1])):
            column = np.uint64(columns[place])
            repeats |= last_places[column] >= start
            last_places[column] = place
    return not repeats


def squared_lengths(X: csr_array) -> HostArray:
    """Return each row's squared length in float64."""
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
    """Return the reference's squared distance between two rows, by merging their stored values in column order."""
    a, a_stop = A.starts[a_row], A.starts[a_row + 1]
    b, b_stop = B.starts[b_row], B.starts[b_row + 1]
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
def _pair_squares(A: Stored, a_rows: HostArray, B: Stored, b_rows: HostArray, squared: HostArray) -> None:
    for pair in range(len(squared)):
        squared[pair] = merged_square(A, a_rows[pair], B, b_rows[pair])
