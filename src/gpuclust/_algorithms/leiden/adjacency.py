"""A graph that the user gives as a matrix of link weights, in which more means closer."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuclust._algorithms.leiden.graph import Links
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_rows
from gpuclust._data.sparse import SparseRows
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.sparse import row_of_each_value


def open_adjacency(X: Any, sample_weight: Any, is_square: bool) -> Rows:
    """Check a dense or sparse matrix of link weights, and hold it as sparse rows on the host."""
    rows = open_new_rows(X, sample_weight, device="cpu", takes_sparse=True)
    matrix = csr_array(rows.X)
    if (least := matrix.data.min(initial=0)) < 0:
        raise ValueError(f"Negative values in data: with metric='adjacency', X holds link weights, but has {least:g}.")
    if is_square and matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"With metric='adjacency', X must be a square matrix, got shape {matrix.shape}.")
    return rows.holding(matrix, SparseRows)


def given_links(matrix: csr_array, present: HostArray) -> Links:
    """Return the links among the present rows, at half their weights, because the two directions will be added."""
    among = matrix[present][:, present]
    is_link = among.data > 0
    firsts, seconds = (end[is_link].astype(np.int32) for end in (row_of_each_value(among), among.indices))
    return Links(firsts, seconds, among.data[is_link].astype(np.float64) / 2)


def strongest_nodes(links: csr_array, labels: HostArray, node_weights: HostArray | None) -> HostArray:
    """Return each row's most strongly linked node in the cluster to which it has most weight, or else -1."""
    n_nodes = len(labels)
    links = csr_array(links * (np.ones(n_nodes) if node_weights is None else node_weights))
    winners = _heaviest_columns(links @ csr_array((np.ones(n_nodes), (np.arange(n_nodes), labels))))
    links.data *= labels[links.indices] == winners[row_of_each_value(links)]
    return _heaviest_columns(links)


def _heaviest_columns(matrix: csr_array) -> HostArray:
    """Return the column of each row's largest value, the lowest of equals, or -1 for a row of zeros."""
    matrix.sort_indices()
    return np.where(matrix.sum(axis=1) > 0, np.ravel(matrix.argmax(axis=1)), -1).astype(np.int32)
