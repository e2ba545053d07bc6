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
    n_labels = len(table)
    changes = stored(X), weights_argument(weights), np.flatnonzero(labels != earlier), labels, earlier
    shares = task_spans(n_labels, WORK_PER_VALUE * X.nnz // n_labels, n_labels // (2 * thread_count()))
    run_all(lambda share: _move_rows(*changes, share.start, share.stop, binning, X.shape[1], table), shares)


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
    """Bring the table up to date for the labels from `low` to `high`."""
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
