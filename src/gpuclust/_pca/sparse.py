"""A few leading components of sparse rows, by Lanczos' method."""

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from gpuclust._ops.sparse_offsets import SparseOffsets
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.blas import one_blas_thread
from gpuclust._runtime.krylov import TOLERANCE

CHECK_TOLERANCE, TIE = 1e-2, 1e-9


@one_blas_thread()
def leading_of_sparse(rows: SparseOffsets, mean: HostArray, count: int) -> tuple[HostArray, HostArray] | None:
    """Eigenvalues of the scatter matrix, largest first, and vectors as rows. `mean` is that of `rows.stored`.

    One start vector can miss a repeated eigenvalue, as one-hot data has. So the search goes on among the rest.
    """
    X, d = rows.stored, len(mean)
    transposed, rng = X.T, np.random.default_rng(0)
    values, vectors = np.empty(0), np.empty((0, d))

    def times_scatter(vector: HostArray) -> HostArray:
        along = (X @ vector - mean @ vector) * rows.weights
        return transposed @ along - mean * along.sum() - (values * (vectors @ vector)) @ vectors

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
