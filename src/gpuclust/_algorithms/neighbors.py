"""The NearestNeighbors estimator."""

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_choice, check_count, check_distance, with_jobs
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex, Pairs, without_self
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import Metric, any_metric
from gpuclust._runtime.arrays import Array, device_of, map_arrays, namespace, row_numbers, sparse_rows_like, to_host
from gpuclust._runtime.memory import require_memory, tile_rows
from gpuclust._runtime.tiles import fill_by_tiles, run_tiles

SORTING_BYTES_PER_PAIR = 64  # working memory for ordering a radius search's pairs by distance
BYTES_PER_DISTANCE = 32  # working memory for converting a squared distance to the metric's units


class NearestNeighbors(IndexedEstimator):
    """Find the exact nearest neighbours of samples, or all neighbours within a radius.

    Memory is linear in the number of samples and the size of the result. Ties go to the lowest index. The model keeps
    a copy of the fitted samples.

    Parameters
    ----------
    n_neighbors : int, default=5
        The default number of neighbours for `kneighbors` and `kneighbors_graph`.
    radius : float, default=1.0
        The default radius for `radius_neighbors` and `radius_neighbors_graph`. A sample at exactly this distance is
        a neighbour. It may be infinite.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted for compatibility with scikit-learn, and has no effect. The search method is chosen from the data.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn, and has no effect.
    metric : str or callable, default="minkowski"
        The distance between samples.

        - "euclidean", "cosine" (one minus the cosine similarity) and "haversine" run on any device. "haversine"
          takes latitude and longitude in radians, and its distances are radians too: metres / 6,371,000 on Earth.
        - "manhattan" and "chebyshev" search a tree on the CPU, if the samples are dense.
        - Any other name that SciPy's `cdist` knows, or a function of two samples, compares every pair on the CPU.
        - With "precomputed", `X` holds the distances, as a dense matrix or as a sparse graph of the short ones. They
          may carry rounding errors below zero and on the diagonal, and infinity marks a pair that is out of reach.
        - "minkowski" is the distance of power `p`, which by default is Euclidean.

    p : float, default=2
        The power of the "minkowski" metric: 1 is Manhattan distance, 2 Euclidean, and infinity Chebyshev.
    metric_params : dict, default=None
        Keyword arguments for SciPy's metric, or for the callable.
    n_jobs : int, default=None
        The number of CPU threads. None and -1 use all that the settings allow, and -2 uses all but one.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever the queries lie. `fit` always runs on
        `device`; searches use that device only if it is present. Results are the same kind of array as the queries.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of fitted samples.
    effective_metric_ : str or callable
        The metric that searches use, with synonyms resolved: "minkowski" with `p=2` becomes "euclidean".
    effective_metric_params_ : dict
        The keyword arguments of that metric, including any that were estimated from the fitted samples.
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. Defined only if the columns of `X` all have string names.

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
    _residuals: Array  # the error of rounding integers past 2**53 to `_rows`, or None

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
        """Check the samples, and keep a copy of them. The first search builds the index.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
            The samples to search among or, with `metric="precomputed"`, the distances between them.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.

        Returns
        -------
        self
            The fitted estimator.
        """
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
        """Find the nearest fitted samples of each query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries or, with `metric="precomputed"`, their distances to the fitted samples. If None, the queries
            are the fitted samples, and each is left out of its own neighbours.
        n_neighbors : int, default=None
            The number of neighbours of each query. None uses the estimator's `n_neighbors`.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.

        Returns
        -------
        distances : array of shape (n_queries, n_neighbors)
            The distance to each neighbour, nearest first. Returned only if `return_distance` is true.
        indices : int64 array of shape (n_queries, n_neighbors)
            The index of each neighbour among the fitted samples.

        Raises
        ------
        ValueError
            If there are too few fitted samples, or a precomputed graph stores too few neighbours of a query.
        """
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            squared, indices = self._k_nearest(rows, X is None, n_neighbors)
            indices = rows.result(rows.xp.astype(indices, rows.xp.int64))
            return (rows.result(self._distances(rows, squared)), indices) if return_distance else indices

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> Any:
        """Build the sparse graph that links each query to its nearest fitted samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries or, with `metric="precomputed"`, their distances to the fitted samples. If None, the queries
            are the fitted samples, and each is left out of its own neighbours.
        n_neighbors : int, default=None
            The number of neighbours of each query. None uses the estimator's `n_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            What to store for each neighbour: 1, or its distance. A distance of 0 is stored explicitly.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            The graph, with a row for each query. It is CuPy's sparse matrix for CuPy queries, and otherwise SciPy's.

        Raises
        ------
        ValueError
            If there are too few fitted samples, or a precomputed graph stores too few neighbours of a query.
        """
        check_choice(mode, "mode", ("connectivity", "distance"))
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            squared, indices = self._k_nearest(rows, X is None, n_neighbors)
            starts = rows.xp.arange(rows.n_rows + 1, device=device_of(indices)) * indices.shape[1]
            squared = rows.xp.reshape(squared, (-1,))
            indices = rows.xp.reshape(indices, (-1,))
            return self._graph(rows, starts, indices, squared if mode == "distance" else None)

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """Find the fitted samples within a radius of each query.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries or, with `metric="precomputed"`, their distances to the fitted samples. If None, the queries
            are the fitted samples, and each is left out of its own neighbours.
        radius : float, default=None
            The greatest distance of a neighbour, inclusive. It may be infinite. None uses the estimator's `radius`.
        return_distance : bool, default=True
            Whether to return the distances as well as the indices.
        sort_results : bool, default=False
            Whether to order each query's neighbours by distance, and not by index. Needs `return_distance`.

        Returns
        -------
        distances : object ndarray of shape (n_queries,)
            For each query, an array of the distances to its neighbours. Returned only if `return_distance` is true.
        indices : object ndarray of shape (n_queries,)
            For each query, an int64 array of its neighbours' indices among the fitted samples.

        Raises
        ------
        MemoryError
            If the result would not fit in memory. The message gives its size.
        """
        if sort_results and not return_distance:
            raise ValueError("sort_results orders by distance, so it needs return_distance=True.")
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            starts, indices, squared = self._within(rows, X is None, radius, return_distance, sort_results)
            bounds = to_host(starts).tolist()
            indices = rows.result(indices)
            indices_by_query = _split_by_query(indices, bounds)
            if not return_distance:
                return indices_by_query
            return _split_by_query(rows.result(self._distances(rows, squared)), bounds), indices_by_query

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        """Build the sparse graph that links each query to the fitted samples within a radius.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The queries or, with `metric="precomputed"`, their distances to the fitted samples. If None, the queries
            are the fitted samples, and each is left out of its own neighbours.
        radius : float, default=None
            The greatest distance of a neighbour, inclusive. It may be infinite. None uses the estimator's `radius`.
        mode : {"connectivity", "distance"}, default="connectivity"
            What to store for each neighbour: 1, or its distance. A distance of 0 is stored explicitly.
        sort_results : bool, default=False
            Whether to store each query's neighbours in order of distance, and not of index.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit)
            The graph, with a row for each query. It is CuPy's sparse matrix for CuPy queries, and otherwise SciPy's.

        Raises
        ------
        MemoryError
            If the result would not fit in memory. The message gives its size.
        """
        check_choice(mode, "mode", ("connectivity", "distance"))
        with with_jobs(self.n_jobs), self._queries(X) as rows:
            starts, indices, squared = self._within(rows, X is None, radius, mode == "distance", sort_results)
            return self._graph(rows, starts, indices, squared)

    def _queries(self, X: Any) -> Rows:
        """Open X as queries, or the fitted rows if X is None."""
        self._check_fitted()
        if X is not None:
            return self._new_queries(X, self._metric(), self._rows)
        rows = self._metric().open_queries(self._rows, self.device)
        rows.set_residuals(map_arrays(rows.on_device, self._residuals))
        return rows

    def _metric(self) -> Metric:
        return any_metric(self.effective_metric_, self.effective_metric_params_)

    def _index_and_queries(self, rows: Rows, is_own: bool) -> tuple[NeighborIndex, SearchPoints | None]:
        """Return the index of the fitted rows, and `rows` as its queries.

        `is_own` says that `rows` are the fitted rows. The queries are then None, if the index's own points will serve.
        """
        metric = self._metric()
        index = self._index_for(
            rows, lambda: index_for_queries(rows, metric, self._rows, self._residuals), private=(self._rows,)
        )
        # Under cosine, a zero vector has one point in the index and another as a query.
        has_own_points = is_own and metric.weights_for(rows.X) is None
        return index, None if has_own_points else queries_for(index, metric, rows.whole)

    def _k_nearest(self, rows: Rows, is_own: bool, n_neighbors: int | None) -> tuple[Array, Array]:
        """Return the squared distances and the indices of each query's nearest fitted rows.

        `is_own` says that the queries are the fitted rows, so that each is left out of its own neighbours.
        """
        k = check_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        if k + is_own > self.n_samples_fit_:
            others = ", and each is left out of its own neighbours" if is_own else ""
            raise ValueError(f"n_neighbors={k} is too many: the fit had n_samples={self.n_samples_fit_} rows{others}.")
        index, queries = self._index_and_queries(rows, is_own)
        squared, indices = index.k_nearest(k + is_own, queries)
        if self._metric().is_given and (is_short := indices[:, -1] < 0).any():
            raise ValueError(
                f"n_neighbors={k} is too many: row {is_short.argmax()} of the graph stores fewer. Build it with more "
                "neighbours."
            )
        return without_self(squared, indices) if is_own else (squared, indices)

    def _within(
        self, rows: Rows, is_own: bool, radius: float | None, with_distances: bool, sort_results: bool
    ) -> tuple[Array, Array, Array]:
        """Return the fitted rows within the radius of each query, as the three arrays of a CSR matrix.

        They are where each query's neighbours start, the neighbours' indices, and their squared distances, which are
        None unless `with_distances` is set. `is_own` says that the queries are the fitted rows, so that each is left
        out of its own neighbours.
        """
        metric = self._metric()
        radius = check_distance(self.radius if radius is None else radius, "radius")
        metric.check_reach(radius, "radius")
        squared_radius = (
            math.inf if radius >= metric.greatest_distance else metric.squared_radius(radius, rows.n_features)
        )
        index, queries = self._index_and_queries(rows, is_own)
        pairs = index.within(squared_radius, queries).pairs(with_distances or sort_results)
        if is_own:
            pairs = pairs.where(pairs.owners != pairs.rows)
        starts = rows.xp.searchsorted(pairs.owners, rows.xp.arange(rows.n_rows + 1, device=device_of(pairs.owners)))
        if sort_results:
            _sort_by_distance(pairs, starts)
        return starts, pairs.rows, pairs.values if with_distances else None

    def _distances(self, rows: Rows, squared: Array) -> Array:
        """Convert the index's squared distances to the metric's units, in the queries' float dtype."""
        xp = rows.xp
        metric = self._metric()

        def of_tile(part: slice) -> Array:
            distances = metric.from_squares(squared[part, ...])
            if metric.greatest_distance == math.inf:
                return distances
            return xp.where(distances < metric.greatest_distance, distances, metric.greatest_distance)

        if math.prod(squared.shape) <= tile_rows(squared, BYTES_PER_DISTANCE):
            return rows.as_float_dtype(of_tile(slice(None)))
        dtype = getattr(xp, rows.float_dtype.name)
        row_shape = tuple(squared.shape[1:])
        return fill_by_tiles(of_tile, squared, BYTES_PER_DISTANCE * math.prod(row_shape), dtype, row_shape)

    def _graph(self, rows: Rows, starts: Array, indices: Array, squared: Array) -> Any:
        """Return the CSR matrix of these neighbours. It holds their distances, or ones if `squared` is None."""
        values = rows.as_float_dtype(rows.xp.ones_like(indices)) if squared is None else self._distances(rows, squared)
        return sparse_rows_like(rows.source, values, indices, starts, self.n_samples_fit_)


def _sort_by_distance(pairs: Pairs, starts: Array) -> None:
    """Put each query's pairs in order of distance, in place, a few whole queries at a time.

    `starts` gives where each query's pairs start, and ends with the number of pairs.
    """
    xp = namespace(pairs.rows)
    step = tile_rows(pairs.rows, SORTING_BYTES_PER_PAIR)
    n_pairs = pairs.rows.shape[0]
    even_starts = xp.arange(0, n_pairs, step, device=device_of(starts))
    tile_starts = xp.take(starts, xp.searchsorted(starts, even_starts))  # each moved up to the start of a query
    cuts = np.unique(np.append(to_host(tile_starts), n_pairs))

    def sort(part: slice) -> None:
        count = part.stop - part.start
        by_distance = xp.argsort(pairs.values[part], stable=True)
        # One integer holds the query and the rank by distance, so that a plain sort orders by both.
        ranks = xp.sort(xp.take(pairs.owners[part], by_distance) * count + row_numbers(by_distance), stable=False)
        order = xp.take(by_distance, ranks % count)
        pairs.rows[part] = xp.take(pairs.rows[part], order)
        pairs.values[part] = xp.take(pairs.values[part], order)

    run_tiles(sort, pairs.rows, [slice(*ends) for ends in pairwise(cuts.tolist())], step * SORTING_BYTES_PER_PAIR)


def _split_by_query(values: Array, bounds: list[int]) -> np.ndarray:
    """Return an object array whose ith item is `values[bounds[i]:bounds[i + 1]]`."""
    return np.fromiter((values[start:stop] for start, stop in pairwise(bounds)), object, len(bounds) - 1)
