"""The NearestNeighbors estimator."""

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_choice, check_count, check_distance, with_jobs
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex, Pairs
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import Metric, any_metric
from gpuclust._runtime.arrays import Array, map_arrays, namespace, row_numbers, sparse_rows_like, to_host
from gpuclust._runtime.memory import require_memory, tile_rows
from gpuclust._runtime.tiles import fill_by_tiles, map_tiles, run_tiles

SORTING_BYTES_PER_PAIR = 64


class NearestNeighbors(IndexedEstimator):
    """Exact neighbour searches, in memory that is linear in the rows and the result.

    Ties go to the lowest index. Without X, each method searches for the fitted rows themselves, and
    leaves each out of its own neighbours. The model keeps a copy of the fitted rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
        The defaults for the methods. A ball includes its edge.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        Accepted as in scikit-learn. Neither changes anything.
    metric : str or callable, default="minkowski"
    p : float, default=2
    metric_params : dict, optional
        As for `DBSCAN`. The default is Euclidean distance, and `p=1` makes it Manhattan.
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
    _rows: Array
    _residuals: Array  # what rounding took from long integers in `_rows`, if anything

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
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
        check_distance(self.radius, "radius")
        check_count(self.leaf_size, "leaf_size")
        check_choice(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
        metric = any_metric(self.metric, self.metric_params, self.p)
        with with_jobs(self.n_jobs), metric.open(X, None, self.device) as rows:
            metric = metric.fitted_to(rows)
            require_memory(rows.n_rows * rows.values_per_row * rows.float_dtype.itemsize, "A copy of X", rows.X)
            self._store_fit(
                rows,
                _rows=rows.result(rows.as_float_dtype(rows.xp.asarray(rows.X, copy=True))),
                _residuals=map_arrays(rows.result, rows.residuals),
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
        """Open the new rows, or without any the fitted ones."""
        self._check_fitted()
        if X is not None:
            return self._new_queries(X, self._metric(), self._rows)
        rows = self._metric().open_queries(self._rows, self.device)
        rows.set_residuals(map_arrays(rows.on_device, self._residuals))
        return rows

    def _metric(self) -> Metric:
        return any_metric(self.effective_metric_, self.effective_metric_params_)

    def _index_and_queries(self, rows: Rows, is_own: bool) -> tuple[NeighborIndex, SearchPoints | None]:
        """Return the index, and the rows as its queries. Those are None where the index's own points will serve."""
        metric = self._metric()
        index = self._index_for(
            rows, lambda: index_for_queries(rows, metric, self._rows, self._residuals), private=(self._rows,)
        )
        has_own_points = is_own and metric.weights_for(rows.X) is None  # a zero vector asks from another point
        return index, None if has_own_points else queries_for(index, metric, rows.whole)

    def _k_nearest(self, rows: Rows, is_own: bool, n_neighbors: int | None) -> tuple[Array, Array]:
        """Return the squared distances and the indices of each query's nearest rows."""
        k = check_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k + is_own > self.n_samples_fit_:
            others = ", and each is left out of its own neighbours" * is_own
            raise ValueError(f"n_neighbors={k} is too many: the fit had n_samples={self.n_samples_fit_} rows{others}.")
        index, queries = self._index_and_queries(rows, is_own)
        squared, indices = index.k_nearest(k + is_own, queries)
        if self._metric().is_given and (is_short := indices[:, -1] < 0).any():
            raise ValueError(
                f"n_neighbors={k} is too many: row {is_short.argmax()} of the graph stores fewer. Build it with more "
                "neighbours."
            )
        return _without_self(squared, indices) if is_own else (squared, indices)

    def _within(
        self, rows: Rows, is_own: bool, radius: float | None, measures: bool, sorts: bool
    ) -> tuple[Array, Array, Array]:
        """Return where each query's pairs start, their rows, and their squared distances if `measures` is set."""
        metric = self._metric()
        radius = check_distance(self.radius if radius is None else radius, "radius")
        metric.check_reach(radius, "radius")
        squared_radius = (
            math.inf if radius >= metric.greatest_distance else metric.squared_radius(radius, rows.n_features)
        )
        index, queries = self._index_and_queries(rows, is_own)
        pairs = index.within(squared_radius, queries).pairs(measures or sorts)
        if is_own:
            pairs = pairs.where(pairs.owners != pairs.rows)
        starts = rows.xp.searchsorted(pairs.owners, rows.on_device(np.arange(rows.n_rows + 1)))
        if sorts:
            _sort_by_distance(pairs, to_host(starts))
        return starts, pairs.rows, pairs.values if measures else None

    def _distances(self, rows: Rows, squared: Array) -> Array:
        """Return the metric's distances, in the queries' float dtype."""
        xp = rows.xp
        metric = self._metric()

        def of_tile(part: slice) -> Array:
            distances = metric.from_squares(squared[part, ...])
            if metric.greatest_distance == math.inf:
                return distances
            return xp.where(distances < metric.greatest_distance, distances, metric.greatest_distance)

        if math.prod(squared.shape) <= tile_rows(squared, 32):
            return rows.as_float_dtype(of_tile(slice(None)))
        dtype = getattr(xp, rows.float_dtype.name)
        return fill_by_tiles(of_tile, squared, 32 * math.prod(squared.shape[1:]), dtype, tuple(squared.shape[1:]))

    def _graph(self, rows: Rows, starts: Array, indices: Array, squared: Array) -> Any:
        values = rows.as_float_dtype(rows.xp.ones_like(indices)) if squared is None else self._distances(rows, squared)
        return sparse_rows_like(rows.source, values, indices, starts, self.n_samples_fit_)


def _without_self(squared: Array, indices: Array) -> tuple[Array, Array]:
    """Take each row out of its own neighbours. Its copies may come first, or crowd it out; then the last one goes."""
    xp = namespace(indices)
    own = row_numbers(indices)[:, None]
    k = indices.shape[1] - 1
    kept = tuple(xp.empty_like(x[:, :k]) for x in (squared, indices))

    def fill(part: slice) -> None:
        is_itself = indices[part, :-1] == own[part, :]
        is_before = xp.cumulative_sum(xp.astype(is_itself, xp.int8), axis=1, dtype=xp.int8) == 0
        for result, x in zip(kept, (squared, indices), strict=True):
            result[part, :] = xp.where(is_before, x[part, :-1], x[part, 1:])

    map_tiles(fill, indices, 16 * k)
    return kept[0], kept[1]


def _sort_by_distance(pairs: Pairs, starts: np.ndarray) -> None:
    """Put each query's pairs in order of distance, in place, a few whole queries at a time."""
    xp = namespace(pairs.rows)
    step = tile_rows(pairs.rows, SORTING_BYTES_PER_PAIR)
    cuts = np.unique(np.append(starts[starts.searchsorted(np.arange(0, starts[-1], step))], starts[-1]))

    def sort(part: slice) -> None:
        count = part.stop - part.start
        by_distance = xp.argsort(pairs.values[part], stable=True)
        ranks = xp.sort(xp.take(pairs.owners[part], by_distance) * count + row_numbers(by_distance), stable=False)
        order = xp.take(by_distance, ranks % count)
        pairs.rows[part] = xp.take(pairs.rows[part], order)
        pairs.values[part] = xp.take(pairs.values[part], order)

    run_tiles(sort, pairs.rows, [slice(*ends) for ends in pairwise(cuts.tolist())], step * SORTING_BYTES_PER_PAIR)


def _cut(values: Array, ends: list[int]) -> np.ndarray:
    """Return an array that holds each query's run of the values."""
    return np.fromiter((values[start:stop] for start, stop in pairwise(ends)), object, len(ends) - 1)
