"""Distances that are given, or that SciPy measures. They are their own "squared distances", and lie on the host."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from gpuclust._data.in_memory import Rows
from gpuclust._index.tables import GivenTable, MeasuredTable, Table
from gpuclust._model.metrics.base import Metric
from gpuclust._runtime.arrays import Array, HostArray
from gpuclust._runtime.settings import chosen_device
from gpuclust._runtime.sparse import dense, is_sparse, row_of_each_value
from gpuclust._runtime.tiles import map_tiles

ASYMMETRY = 1e-5  # of the largest distance; float32 products leave less
NEEDED_PARAMS = {"seuclidean": "V", "mahalanobis": "VI"}  # SciPy would estimate these from each tile


class _Tabled(Metric):
    is_tabled = True

    def open(self, X: Any, sample_weight: Any, device: str | None) -> Rows:
        chosen_device(device)
        rows = super().open(X, sample_weight, "cpu")
        self.check_rows(rows)
        return rows

    def check_rows(self, rows: Rows) -> None:
        if rows.residuals is not None:
            raise ValueError(
                f"X holds integers past 2**53, which metric={self.name!r} would round. Subtract a nearby integer first."
            )

    def squared_radius(self, distance: float, n_features: int) -> float:
        return distance

    def from_squares(self, squared: Array) -> Array:
        return squared

    def stretched(self, squared: Array, factor: float) -> Array:
        return squared * factor


class Measured(_Tabled):
    params: dict[str, Any]

    def __init__(self, name: Any, params: dict[str, Any]) -> None:
        self.name, self.params = name, params
        if isinstance(name, str) and name in NEEDED_PARAMS and NEEDED_PARAMS[name] not in params:
            raise ValueError(f"metric={name!r} needs {NEEDED_PARAMS[name]!r} in metric_params.")

    def table(self, X: Array) -> Table:
        if isinstance(self.name, str):
            try:
                cdist(dense(X[:1]), dense(X[:1]), self.name, **self.params)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    "metric must be 'euclidean', 'cosine', 'haversine', 'precomputed', a callable, or a name that "
                    f"SciPy's cdist takes with these metric_params. For {self.name!r}: {error}"
                ) from error
        return MeasuredTable(X, self._measure)

    def _measure(self, queries: HostArray, rows: HostArray) -> HostArray:
        distances = cdist(queries, rows, self.name, **self.params)
        if not (distances.min() >= 0 and distances.max() < np.inf):
            raise ValueError(f"metric={self.name!r} gives a negative, infinite or NaN distance for some rows of X.")
        return distances


class Precomputed(_Tabled):
    name = "precomputed"
    is_given = True

    def open(self, X: Any, sample_weight: Any, device: str | None) -> Rows:
        """In a graph, each row is stored as its own neighbour."""
        rows = super().open(X, sample_weight, device)
        if rows.n_rows != rows.n_features:
            raise ValueError(f"With metric='precomputed', X must be a square matrix, got shape {rows.X.shape}.")
        if is_sparse(rows.X):
            own = np.arange(rows.n_rows)
            rows.X = _least_of_both(rows.X, own, own, np.zeros(rows.n_rows, rows.X.dtype))
        return rows

    def check_rows(self, rows: Rows) -> None:
        super().check_rows(rows)
        if (least := (rows.X.data if is_sparse(rows.X) else rows.X).min(initial=0)) < 0:
            raise ValueError(
                f"Negative values in data: with metric='precomputed', X holds distances, but has {least:g}."
            )

    def table(self, X: Array) -> Table:
        return GivenTable(X.shape[0])


def symmetric(rows: Rows) -> Array:
    """Given distances that are the same both ways. A graph's links are mirrored."""
    X = rows.X
    if is_sparse(X):
        return _least_of_both(X, X.indices, row_of_each_value(X), X.data)
    gaps = map_tiles(lambda part: np.abs(X[part, part.start :] - X[part.start :, part].T).max(), X, 32 * len(X))
    if max(gaps) > ASYMMETRY * rows.largest_value:
        raise ValueError(f"X must be symmetric, but two of its mirrored distances differ by {max(gaps):g}.")
    return X


def check_complete(rows: Rows) -> None:
    """Refuse given distances that are not all there. Only copies of a row, 0 apart, may be left out of a sparse X."""
    X = rows.X
    if X.diagonal().max() > ASYMMETRY * rows.largest_value:
        raise ValueError("X has a diagonal that is not zero, so it doesn't hold distances.")
    if is_sparse(X) and X.nnz < rows.n_rows**2:
        totals = X @ np.ones(rows.n_rows)

        def lacks_some(part: slice) -> bool:
            owners, others = np.nonzero(dense(X[part]) == 0)
            return not np.allclose(totals[part][owners], totals[others], ASYMMETRY, 0)

        if lacks_some(slice(0, 1)) or any(map_tiles(lacks_some, X, 64 * rows.n_rows)):
            raise ValueError("This needs the distance between every two rows, and the graph stores only some.")


def _least_of_both(X: csr_array, rows: HostArray, columns: HostArray, values: HostArray) -> csr_array:
    """A graph with more links. Where one is stored twice, the shorter stays; SciPy would drop a distance of 0."""
    n = X.shape[0]
    keys = np.concatenate([row_of_each_value(X) * n + X.indices, rows.astype(np.int64) * n + columns])
    order = keys.argsort(kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    keys, least = keys[order[firsts]], np.minimum.reduceat(np.concatenate([X.data, values])[order], firsts)
    return csr_array((least, keys % n, keys.searchsorted(np.arange(n + 1) * n)), X.shape)
