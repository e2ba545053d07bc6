"""Sparse rows are SciPy's `csr_array`, with sorted columns and no duplicates. They always lie on the host."""

from types import SimpleNamespace
from typing import Any

import array_api_compat.numpy as xp
import numpy as np
import scipy.sparse
from scipy.sparse import csr_array


def is_sparse(x: Any) -> bool:
    """Whether x is a sparse matrix of SciPy's or CuPy's."""
    return type(x) is not np.ndarray and type(x).__module__.startswith("cupyx.scipy.sparse") | scipy.sparse.issparse(x)


def dense(x: Any) -> Any:
    """A few rows, written out."""
    return x.toarray() if is_sparse(x) else x


def row_of_each_value(X: csr_array) -> np.ndarray:
    return np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))


def with_values(X: csr_array, values: np.ndarray) -> csr_array:
    return csr_array((values, X.indices, X.indptr), X.shape)


def values_per_row(X: Any) -> int:
    return 1 + X.nnz // max(X.shape[0], 1) if is_sparse(X) else X.shape[1]


def _take(x: Any, indices: Any, axis: int | None = None) -> Any:
    if not is_sparse(x):
        return xp.take(x, indices, axis=axis)
    return x[indices] if axis == 0 else x[:, indices].sorted_indices()


def _concat(parts: Any, axis: int = 0) -> Any:
    return (
        scipy.sparse.vstack(list(map(csr_array, parts))) if any(map(is_sparse, parts)) else xp.concat(parts, axis=axis)
    )


def _asarray(x: Any, **options: Any) -> Any:
    return csr_array(x, copy=bool(options.get("copy"))) if is_sparse(x) else xp.asarray(x, **options)


NAMESPACE = SimpleNamespace(**vars(xp) | {"take": _take, "concat": _concat, "asarray": _asarray})
"""NumPy's, in which sparse rows can also be chosen, joined and copied."""
