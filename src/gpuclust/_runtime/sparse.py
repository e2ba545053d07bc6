"""Sparse rows are SciPy's `csr_array`, with sorted columns and no duplicates. They always lie on the host."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import array_api_compat.numpy as xp
import numpy as np
import scipy.sparse
from array_api_compat import is_torch_array
from scipy.sparse import csr_array

MOST_USED_SHARE = 0.5  # of the columns; where more are used, leaving out the rest would save too little
TABLE_COLUMNS_PER_VALUE = 64  # up to here, a table over all columns is quicker than sorting or bisecting


def is_sparse(x: Any) -> bool:
    """Return whether x is a sparse matrix of SciPy's or CuPy's, or a sparse tensor of torch's."""
    if type(x) is np.ndarray:
        return False
    if scipy.sparse.issparse(x) or type(x).__module__.startswith("cupyx.scipy.sparse"):
        return True
    return is_torch_array(x) and "sparse" in str(x.layout)


def as_scipy(x: Any) -> Any:
    """Return any matrix that `is_sparse` accepts as SciPy's."""
    if not is_torch_array(x):
        return x if scipy.sparse.issparse(x) else x.get()
    entries = x.detach().to_sparse_coo().coalesce().cpu()
    if entries.dense_dim():  # its stored values are whole rows
        entries = entries.to_dense().to_sparse_coo()
    values = entries.values()
    values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    return scipy.sparse.coo_array((values.numpy(), tuple(entries.indices().numpy())), tuple(x.shape))


def stored_values(x: Any) -> Any:
    """Return a sparse matrix's stored values, as a dense array of its library and on its device."""
    return x.detach().to_sparse_coo().coalesce().values() if is_torch_array(x) else getattr(x, "data", None)


def dense(x: Any) -> Any:
    """Return sparse rows as a NumPy array, and any other array as it is."""
    return x.toarray() if is_sparse(x) else x


def in_form_of(other: Any, x: Any) -> Any:
    """Return rows as sparse ones if `other` is sparse, and otherwise as dense ones. Sparse rows lie on the host."""
    return csr_array(x) if is_sparse(other) else dense(x)


def row_of_each_value(X: csr_array) -> np.ndarray:
    """Return the row number of each stored value."""
    return np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))


def with_values(X: csr_array, values: np.ndarray) -> csr_array:
    """Return a matrix that has the pattern of X, with other stored values."""
    return csr_array((values, X.indices, X.indptr), X.shape)


def values_per_row(X: Any) -> int:
    """Return how many values a row stores: the number of columns, or for sparse rows just over the average."""
    return 1 + X.nnz // max(X.shape[0], 1) if is_sparse(X) else X.shape[1]


def column_moments(X: csr_array, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's weighted mean and population variance, in float64."""
    n, d = X.shape
    weights = np.ones(n) if weights is None else weights
    shares = np.repeat(weights / weights.sum(), np.diff(X.indptr))
    means = np.bincount(X.indices, shares * X.data, d)
    is_full = np.bincount(X.indices[shares > 0], minlength=d) == np.count_nonzero(weights)
    zero_shares = np.where(is_full, 0.0, np.maximum(1 - np.bincount(X.indices, shares, d), 0))
    return means, np.bincount(X.indices, shares * (X.data - means[X.indices]) ** 2, d) + zero_shares * means**2


def dense_groups(X: csr_array, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return groups of rows as dense matrices, each in only the columns that it uses, and the numbers of those columns.

    `members` has a list of row numbers for each group. The results have shapes (groups, members, width) and (groups,
    width), and are padded with zeros.
    """
    n_groups, size = members.shape
    rows = X[members.ravel()]
    groups, slots = np.divmod(row_of_each_value(rows), size)
    keys, places = np.unique(groups * X.shape[1] + rows.indices, return_inverse=True)
    places -= keys.searchsorted(np.arange(n_groups) * X.shape[1])[groups]
    width = places.max(initial=0) + 1
    values = np.zeros((n_groups, size, width), X.dtype)
    values[groups, slots, places] = rows.data
    columns = np.zeros((n_groups, width), np.int64)
    columns[groups, places] = rows.indices
    return values, columns


class Columns(NamedTuple):
    """The columns of a matrix that work is restricted to, because it holds only zeros in the others."""

    n_all: int
    kept: np.ndarray | None = None  # in rising order; None keeps them all

    @classmethod
    def used_by(cls, X: Any) -> "Columns":
        """Return the columns in which a sparse or a NumPy matrix has values, or all of them if most do."""
        n_all = X.shape[1]
        if not is_sparse(X):
            kept = np.flatnonzero(X.any(axis=0))
        elif n_all > TABLE_COLUMNS_PER_VALUE * X.nnz:
            kept = np.unique(X.indices)
        else:
            is_used = np.zeros(n_all, bool)
            is_used[X.indices] = True
            kept = np.flatnonzero(is_used)
        if len(kept) > MOST_USED_SHARE * n_all:
            return cls(n_all)
        return cls(n_all, kept if len(kept) else np.zeros(1, np.int64))

    def __or__(self, other: "Columns") -> "Columns":
        if self.kept is None or other.kept is None:
            return Columns(self.n_all)
        return Columns(self.n_all, np.union1d(self.kept, other.kept))

    @property
    def n_kept(self) -> int:
        return self.n_all if self.kept is None else len(self.kept)

    def narrowed(self, x: Any) -> Any:
        """Return the kept columns of a matrix or a vector. Sparse rows must store nothing in the others."""
        if self.kept is None:
            return x
        if is_sparse(x):
            return csr_array((x.data, self._places(x.indices), x.indptr), (x.shape[0], len(self.kept)))
        return np.take(x, self.kept, axis=-1)

    def widened(self, x: Any) -> Any:
        """Return a narrowed matrix or vector in all the columns again."""
        if self.kept is None:
            return x
        if is_sparse(x):
            index = x.indices.dtype if self.n_all < 2**31 else np.int64
            return csr_array((x.data, self.kept.astype(index)[x.indices], x.indptr), (x.shape[0], self.n_all))
        wide = np.zeros((*x.shape[:-1], self.n_all), x.dtype)
        wide[..., self.kept] = x
        return wide

    def renumbered_from(self, fewer: "Columns", x: Any) -> Any:
        """Return a matrix that was narrowed to fewer columns, as it would be if narrowed to these."""
        if fewer.kept is None or fewer.n_kept == self.n_kept:
            return x
        places = fewer.kept if self.kept is None else self.kept.searchsorted(fewer.kept)
        return Columns(self.n_kept, places).widened(x)

    def with_spare(self, X: csr_array) -> csr_array:
        """Return any sparse rows in the kept columns, with their other values together in one spare column.

        The result serves only for products with a matrix whose spare column is empty.
        """
        if self.kept is None:
            return X
        return csr_array((X.data, self._places(X.indices), X.indptr), (X.shape[0], len(self.kept) + 1))

    def _places(self, columns: np.ndarray) -> np.ndarray:
        """Return each column's place among the kept ones, or the number of those if it is not kept."""
        assert self.kept is not None
        spare = len(self.kept)
        if self.n_all > TABLE_COLUMNS_PER_VALUE * len(columns):
            places = self.kept.searchsorted(columns)
            return np.where(self.kept.take(places, mode="clip") == columns, places, spare).astype(columns.dtype)
        table = np.full(self.n_all, spare, columns.dtype)
        table[self.kept] = np.arange(spare)
        return table[columns]


def _take(x: Any, indices: Any, axis: int | None = None) -> Any:
    if not is_sparse(x):
        return xp.take(x, indices, axis=axis)
    return x[indices] if axis == 0 else x[:, indices].sorted_indices()


def _concat(parts: Any, axis: int = 0) -> Any:
    if any(map(is_sparse, parts)):
        return scipy.sparse.vstack(list(map(csr_array, parts)))
    return xp.concat(parts, axis=axis)


def _asarray(x: Any, **options: Any) -> Any:
    return csr_array(x, copy=bool(options.get("copy"))) if is_sparse(x) else xp.asarray(x, **options)


NAMESPACE = SimpleNamespace(**vars(xp) | {"take": _take, "concat": _concat, "asarray": _asarray})
"""The array namespace of sparse rows: NumPy's, with a `take`, `concat` and `asarray` that also accept them."""
