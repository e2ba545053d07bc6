"""Exact sums of sparse rows by label. Threads share one table, and each takes a range of its labels."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import kernel, task_spans, weights_argument
from gpuclust._ops.cpu.sparse.pairs import WORK_PER_VALUE, Stored, stored
from gpuclust._ops.cpu.sums import add_term, add_value
from gpuclust._ops.shared.exact import Binning
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.settings import thread_count
from gpuclust._runtime.threads import run_all


def move_rows(
    X: csr_array, weights: HostArray | None, earlier: HostArray, labels: HostArray, binning: Binning, table: HostArray
) -> None:
    """Update a table of sums by label for the rows whose labels differ from `earlier`, in which -1 is no label."""
    n_labels = len(table)
    rows = stored(X)
    row_weights = weights_argument(weights)
    moved = np.flatnonzero(labels != earlier)

    def update(share: slice) -> None:
        _move_rows(rows, row_weights, moved, labels, earlier, share.start, share.stop, binning, X.shape[1], table)

    # Every task reads the labels of all the moved rows, so there are only about two tasks for each thread.
    least_labels = n_labels // (2 * thread_count())
    run_all(update, task_spans(n_labels, WORK_PER_VALUE * X.nnz // n_labels, least_labels))


@kernel
def _move_rows(
    X: Stored,
    weights: HostArray,
    moved: HostArray,
    labels: HostArray,
    earlier: HostArray,
    low: int,
    high: int,
    binning: Binning,
    n_features: int,
    table: HostArray,
) -> None:
    """Add each moved row to its new label's sums and take it from its old one's, for labels in [low, high)."""
    for row in moved:
        weight = weights[row] * binning.weight_scale if len(weights) else 1.0
        label = labels[row]
        for _ in range(2):  # join the new label, and then leave the old one
            if low <= label < high:
                sums = table[label]
                for place in range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])):
                    add_value(
                        X.values[place], weight, len(weights) > 0, binning.values, sums, X.columns[place], n_features
                    )
                add_term(weight, binning.weights, sums, binning.values.n_bins * n_features, 1)
            label = earlier[row]
            weight = -weight
