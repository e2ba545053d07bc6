"""Ward's method where only clusters that a graph links may merge.

A merge can bring a cheaper partner within reach, so heights may fall, and merges can't be made in parallel rounds. They
are made one at a time, on the host.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gpuclust._algorithms.agglomerative.ward import near_origin
from gpuclust._data.validation import as_matrix, as_sparse_matrix, check_values
from gpuclust._index.tree import TreeIndex
from gpuclust._ops import linkage
from gpuclust._ops.forests import Edges
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.progress import progress, warn
from gpuclust._runtime.sorting import least_by_label, sort_by_label
from gpuclust._runtime.sparse import is_sparse

BYTES_PER_LINK = 64  # while a graph is completed and mirrored


def as_links(connectivity: Any, n_rows: int, present: HostArray) -> csr_array:
    """Check the user's graph, and return its links among the present rows as a symmetric boolean matrix.

    Any value that a sparse matrix stores is a link, even 0: that is the distance between two copies of a row.
    """
    if is_sparse(connectivity):
        graph = as_sparse_matrix(connectivity)
    else:
        graph = csr_array(to_host(as_matrix(connectivity, "connectivity")))
    if graph.shape != (n_rows, n_rows):
        raise ValueError(
            f"connectivity must have shape ({n_rows}, {n_rows}), one row and column for each sample, got {graph.shape}."
        )
    check_values(graph, "connectivity")
    links = csr_array((np.ones(graph.nnz, bool), graph.indices, graph.indptr), graph.shape)
    links = links if len(present) == n_rows else links[present][:, present]
    return links + links.T


def connected(links: csr_array, X: HostArray) -> tuple[csr_array, int]:
    """Return the graph with the two closest rows of every two components linked, and how many components it had."""
    count, components = connected_components(links, directed=False)
    if count == 1:
        return links, count
    require_memory(BYTES_PER_LINK * count * count, f"Linking the {count:,} components of connectivity", X)
    warn(
        f"connectivity has {count:,} connected components. So that the tree is whole, every two are linked at their "
        "closest samples.",
        UserWarning,
    )
    # Each component is searched by all the smaller ones, which come first in this order.
    ranks = np.argsort(np.argsort(np.bincount(components), kind="stable"))[components]
    order, starts = sort_by_label(ranks, count)
    firsts, seconds = [], []
    with progress("linking components", count - 1) as advance:
        for rank, (start, stop) in enumerate(pairwise(starts[1:].tolist()), start=1):
            members, smaller = order[start:stop], order[:start]
            squared, nearest = TreeIndex(X[members]).k_nearest(1, X[smaller])
            closest = least_by_label(squared[:, 0], ranks[smaller], rank, 1)[1][:, 0]
            firsts.append(smaller[closest])
            seconds.append(members[nearest[closest, 0]])
            advance()
    ends = np.concatenate(firsts + seconds), np.concatenate(seconds + firsts)
    return links + csr_array((np.ones(len(ends[0]), bool), ends), links.shape), count


def ward_along(links: csr_array, X: HostArray, weights: HostArray) -> Edges:
    """Return Ward's merges of the rows of a connected graph, in order. An edge's length is the merge's cost."""
    ends = links.indices.astype(np.int32, copy=False)
    return linkage.kernels_like(weights).merge_along_links(near_origin(X), weights.copy(), links.indptr, ends)
