"""The NearestNeighbors estimator."""

from itertools import pairwise
from typing import Any, Self

import numpy as np

from gpuclust._data.in_memory import Rows
from gpuclust._data.jobs import check_choice, with_jobs
from gpuclust._data.opening import open_new_rows
from gpuclust._data.parameters import check_count, check_real
from gpuclust._model.indexed import IndexedEstimator, as_queries, index_of
from gpuclust._model.metrics import Index, Metric, any_metric
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, row_numbers, sparse_rows_like, to_host


class NearestNeighbors(IndexedEstimator):
    """Exact neighbour searches, in memory that is linear in the rows and the result.

    Ties go to the lowest index. Without X, each method searches for the fitted rows themselves, and
    leaves each out of its own neighbours. The model refers to the fitted array, so don't change that.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
        The defaults for the methods. A ball includes its edge.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        Accepted as in scikit-learn. Neither changes anything.
    metric : str or callable, default="euclidean"
    p : float, default=2
    metric_params : dict, optional
        As for `DBSCAN`.
    n_jobs : int, optional
        How many threads to use. By default, all.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to search. By default, where the queries lie. Results come back in the queries' kind.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

    Examples
    --------
    >>> from gpuclust import NearestNeighbors
    >>> index = NearestNeighbors(n_neighbors=2).fit([[0], [3], [4], [10]])
    >>> index.kneighbors([[5]])
    (array([[1., 2.]]), array([[2, 1]]))
    >>> index.radius_neighbors_graph(radius=1, mode="distance").nonzero()
    (array([1, 2], dtype=int32), array([2, 1], dtype=int32))
    """

    n_samples_fit_: int
    effective_metric_: Any
    effective_metric_params_: dict[str, Any]

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "euclidean",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check and keep the rows of X. The index is built by the first search."""
        check_count(self.n_neighbors, "n_neighbors")
        check_real(self.radius, "radius", at_least=0)
        check_count(self.leaf_size, "leaf_size")
        check_choice(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
        metric = any_metric(self.metric, self.metric_params, self.p)
        with with_jobs(self.n_jobs), metric.open(X, None, self.device) as rows:
            self._store_indexed(
                rows,
                rows.X,
                rows.residuals,
                index_of(rows.X, rows.residuals, metric),
                n_samples_fit_=rows.n_rows,
                effective_metric_=metric.name,
                effective_metric_params_=metric.params or {},
            )
        return self

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and int64 indices of each row's nearest fitted rows, nearest first: (n_queries, k) each."""
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            squared, indices = self._k_nearest(rows, X is None, n_neighbors)
            indices = rows.result(rows.xp.astype(indices, rows.xp.int64))
            return (rows.result(self._distances(rows, squared)), indices) if return_distance else indices

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """The same as a CSR matrix of shape (n_queries, n_samples_fit_), of ones or, for mode="distance", distances."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            squared, indices = self._k_nearest(rows, X is None, n_neighbors)
            starts = rows.on_device(np.arange(rows.n_rows + 1) * indices.shape[1])
            squared, indices = (rows.xp.reshape(x, (-1,)) for x in (squared, indices))
            return self._graph(rows, starts, indices, squared if mode == "distance" else None)

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """The distances and int64 indices of the fitted rows within the radius of each row.

        Each is a NumPy array that holds an array for each query, in order of index, or with `sort_results`
        of distance. A result too large for memory is refused, with its size.
        """
        if sort_results and not return_distance:
            raise ValueError("sort_results orders by distance, so it needs return_distance=True.")
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            starts, indices, squared = self._within(rows, X is None, radius, return_distance, sort_results)
            ends, indices = to_host(starts).tolist(), rows.result(indices)
            if not return_distance:
                return _cut(indices, ends)
            return _cut(rows.result(self._distances(rows, squared)), ends), _cut(indices, ends)

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """The same as a CSR matrix, as for `kneighbors_graph`. A distance of 0 is stored."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            return self._graph(rows, *self._within(rows, X is None, radius, mode == "distance", sort_results))

    def _queries(self, X: Any) -> Rows:
        self._check_fitted()
        if X is not None:
            return self._new_queries(X, self._metric(), self._rows)
        rows = open_new_rows(self._rows, device="cpu" if self._metric().is_tabled else self.device, takes_sparse=True)
        rows.residuals = None if self._residuals is None else rows.on_device(self._residuals)
        return rows

    def _metric(self) -> Metric:
        return any_metric(self.effective_metric_, self.effective_metric_params_)

    def _index_and_queries(self, rows: Rows, is_own: bool) -> tuple[Index, Points | None]:
        index, origin = self._index_for(rows, self._metric())
        return index, None if is_own else as_queries(rows.X, rows.residuals, self._metric(), index, origin)

    def _k_nearest(self, rows: Rows, is_own: bool, n_neighbors: int | None) -> tuple[Array, Array]:
        xp, k = rows.xp, check_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k + is_own > self.n_samples_fit_:
            others = ", and each is left out of its own neighbours" * is_own
            raise ValueError(f"n_neighbors={k} is too many: the fit had n_samples={self.n_samples_fit_} rows{others}.")
        index, queries = self._index_and_queries(rows, is_own)
        squared, indices = index.k_nearest(k + is_own, queries)
        if not is_own:
            return squared, indices
        is_itself = indices[:, :-1] == row_numbers(indices)[:, None]  # its copies may come first, or crowd it out
        is_before = xp.cumulative_sum(xp.astype(is_itself, xp.int8), axis=1, dtype=xp.int8) == 0
        return tuple(xp.where(is_before, x[:, :-1], x[:, 1:]) for x in (squared, indices))

    def _within(
        self, rows: Rows, is_own: bool, radius: float | None, measures: bool, sorts: bool
    ) -> tuple[Array, Array, Array]:
        """Where each query's pairs start, their rows, and their squared distances if those are wanted."""
        xp, metric = rows.xp, self._metric()
        radius = check_real(self.radius if radius is None else radius, "radius", at_least=0)
        metric.check_reach(radius, "radius")
        index, points = self._index_and_queries(rows, is_own)
        balls = index.within(metric.squared_radius(radius, rows.n_features), points)
        queries, indices, squared = balls.pairs(measures or sorts)
        if is_own:
            is_other = queries != indices
            queries, indices = queries[is_other], indices[is_other]
            squared = None if squared is None else squared[is_other]
        starts = xp.searchsorted(queries, rows.on_device(np.arange(rows.n_rows + 1)))
        if sorts:
            by_distance = xp.argsort(squared, stable=True)
            ranks = xp.sort(xp.take(queries, by_distance) * queries.shape[0] + row_numbers(queries), stable=False)
            order = xp.take(by_distance, ranks % max(queries.shape[0], 1))
            indices, squared = xp.take(indices, order), xp.take(squared, order)
        return starts, indices, squared if measures else None

    def _distances(self, rows: Rows, squared: Array) -> Array:
        return rows.as_float_dtype(self._metric().from_squares(squared))

    def _graph(self, rows: Rows, starts: Array, indices: Array, squared: Array) -> Any:
        values = rows.as_float_dtype(rows.xp.ones_like(indices)) if squared is None else self._distances(rows, squared)
        return sparse_rows_like(rows.source, values, indices, starts, self.n_samples_fit_)


def _cut(values: Array, ends: list[int]) -> np.ndarray:
    return np.fromiter((values[start:stop] for start, stop in pairwise(ends)), object, len(ends) - 1)
