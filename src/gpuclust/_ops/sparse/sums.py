"""Sums of rows by label."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.cpu.jit import kernel, task_spans, weights_argument
from gpuclust._ops.sparse.pairs import WORK_PER_VALUE, Stored, stored
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.threads import run_all


class label_sums:
    """A label is summed again only if its rows have changed."""

    def __init__(self, X: csr_array, weights: HostArray | None, n_labels: int) -> None:
        k, (n, d) = n_labels, X.shape
        require_memory(16 * k * d, f"The means of {k:,} clusters in {d:,} features", X)
        self.rows, self.weights = stored(X), weights_argument(weights)
        self.found = Moments(np.zeros((k, d)), np.zeros(k), np.zeros((k, d)), np.zeros(k))
        self.labels, self.order = np.full(n, -1, np.int32), np.empty(n, np.int64)
        self.parts = task_spans(k, WORK_PER_VALUE * X.nnz // k + d)

    def moments(self, labels: HostArray) -> Moments:
        k, d = self.found.sums.shape
        starts, has_changed = np.zeros(k + 2, np.int64), np.zeros(k, bool)
        _sort(np.asarray(labels, np.int32), self.labels, has_changed, starts, self.order)

        def add(part: slice) -> None:
            changed = part.start + np.flatnonzero(has_changed[part])
            _add(self.rows, self.weights, self.order, starts, changed, np.zeros(d), *self.found)

        run_all(add, self.parts)
        return self.found


@kernel
def _sort(labels: HostArray, earlier: HostArray, has_changed: HostArray, starts: HostArray, order: HostArray) -> None:
    for row, label in enumerate(labels):
        starts[label + 2] += 1
        if label != earlier[row]:
            has_changed[label] = has_changed[max(earlier[row], 0)] = True
            earlier[row] = label
    for label in range(2, len(starts)):
        starts[label] += starts[label - 1]
    for row, label in enumerate(labels):
        order[starts[label + 1]] = row
        starts[label + 1] += 1


@kernel
def _add(
    X: Stored,
    weights: HostArray,
    order: HostArray,
    starts: HostArray,
    labels: HostArray,
    stored_weights: HostArray,
    anchors: HostArray,
    totals: HostArray,
    sums: HostArray,
    squares: HostArray,
) -> None:
    """Stored values are measured from the anchor. Where only the anchor has a value, the zeros are added together."""
    for label in labels:
        members, anchor, offsets = order[starts[label] : starts[label + 1]], anchors[label], sums[label]
        for cleared in range(len(anchor)):
            anchor[cleared] = offsets[cleared] = 0.0
        totals[label] = squares[label] = 0.0
        if len(members) == 0:
            continue
        heaviest = members[0]
        for row in members[: len(weights)]:
            heaviest = row if weights[row] > weights[heaviest] else heaviest
        for place in range(X.starts[heaviest], X.starts[heaviest + 1]):
            anchor[X.columns[place]], stored_weights[X.columns[place]] = X.values[place], 0.0

        total = square = 0.0
        for row in members:
            weight, length = weights[row] if len(weights) else 1.0, 0.0
            for place in range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])):
                feature = np.uint64(X.columns[place])
                step = X.values[place] - anchor[feature]
                offsets[feature] += weight * step
                stored_weights[feature] += weight
                length += step * step
            total += weight
            square += weight * length
        for column in X.columns[X.starts[heaviest] : X.starts[heaviest + 1]]:
            zeros = (total - stored_weights[column]) * anchor[column]
            offsets[column] -= zeros
            square += zeros * anchor[column]
        totals[label], squares[label] = total, square
