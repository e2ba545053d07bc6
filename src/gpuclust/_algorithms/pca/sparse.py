"""A few leading components of sparse rows, by Lanczos' method."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from gpuclust._data.offsets import SparseOffsets
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.krylov import TOLERANCE
from gpuclust._runtime.threads import run_all, spans

CHECK_TOLERANCE, TIE = 1e-2, 1e-9
VALUES_PER_BLOCK = 1 << 20  # for one thread; adding up the blocks' results must cost little


@one_blas_thread()
def leading_of_sparse(rows: SparseOffsets, mean: HostArray, count: int) -> tuple[HostArray, HostArray] | None:
    """Eigenvalues of the scatter matrix, largest first, and vectors as rows. `mean` is that of `rows.stored`.

    One start vector can miss a repeated eigenvalue, as one-hot data has. So the search goes on among the rest.
    """
    X, d = rows.stored, len(mean)
    rng = np.random.default_rng(0)
    parts = spans(X.shape[0], 1 + X.shape[0] * max(VALUES_PER_BLOCK, 16 * d) // max(X.nnz, 1))
    blocks = [((block := X[part]), block.T, rows.weights[part]) for part in parts]
    values, vectors = np.empty(0), np.empty((0, d))

    def times_scatter(vector: HostArray) -> HostArray:
        def of_block(fields: tuple[Any, ...]) -> HostArray:
            block, transposed, weights = fields
            along = (block @ vector - mean @ vector) * weights
            return transposed @ along - mean * along.sum()

        return sum(run_all(of_block, blocks)) - (values * (vectors @ vector)) @ vectors

    def leading(count: int, tolerance: float) -> tuple[HostArray, HostArray]:
        return eigsh(LinearOperator((d, d), times_scatter, dtype=float), count, tol=tolerance, v0=rng.normal(size=d))

    try:
        while len(values) == 0 or leading(1, CHECK_TOLERANCE)[0][0] > values[count - 1] + TIE * values[0]:
            more_values, more_vectors = leading(count, TOLERANCE)
            order = np.argsort(-np.append(values, more_values), kind="stable")
            values, vectors = np.append(values, more_values)[order], np.vstack([vectors, more_vectors.T])[order]
    except ArpackError:
        return None
    return values[:count], vectors[:count]
