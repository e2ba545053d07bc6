"""Exact sums of sparse rows by label."""

import numpy as np
from scipy.sparse import csr_array

from gpuclust._ops.shared.exact import Binning
from gpuclust._ops.sparse.contract import kernels
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import require_memory


class LabelSums:
    def __init__(self, X: csr_array, weights: HostArray | None, n_labels: int, binning: Binning) -> None:
        n_rows, n_features = X.shape
        width = binning.table_width(n_features)
        require_memory(8 * n_labels * width, f"The means of {n_labels:,} clusters in {n_features:,} features", X)
        self.X = X
        self.weights = weights
        self.binning = binning
        self.table = np.zeros((n_labels, width))
        self.labels = np.full(n_rows, -1, np.int32)  # those that the table reflects; -1 until a row is added

    def update(self, labels: HostArray) -> HostArray:
        labels = np.array(labels, np.int32)
        kernels().move_rows(self.X, self.weights, self.labels, labels, self.binning, self.table)
        self.labels = labels
        return self.table
