"""The DBSCAN estimator."""

import math
from typing import Any, Self

from sklearn.base import ClusterMixin

from gpuclust._algorithms.density.dbscan import dbscan, vote
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_choice, check_count, check_distance, check_real, with_jobs
from gpuclust._data.validation import computable
from gpuclust._index.protocol import NeighborIndex
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import PRECOMPUTED, Metric, any_metric
from gpuclust._runtime.arrays import Array, HostArray, device_of, map_arrays


class DBSCAN(ClusterMixin, IndexedEstimator):
    """Density-based clustering in linear memory, with exact neighbourhoods and labels for new rows.

    A row is *core* if its closed ball of radius `eps` holds `min_samples` rows, itself included. Core
    rows in reach of each other form a cluster, and clusters are numbered by their first core row. Any
    other row takes the lowest cluster that has a core row in reach, or else -1 for noise.

    Parameters
    ----------
    eps : float, default=0.5
        In the metric's units. `suggest_eps` proposes one.
    min_samples : int, default=5
    metric : str or callable, default="euclidean"
        "cosine" is 1 - cos. "haversine" takes latitude and longitude in radians, and `eps` in
        radians too: metres / 6,371,000 on Earth. With "precomputed", X holds the distances, or is a sparse graph
        of the short ones. Any other name or callable goes to SciPy's `cdist`, which compares every pair on the CPU.
    metric_params : dict, optional
        Keywords for SciPy's metric, or for the callable.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
    leaf_size : int, default=30
        Accepted as in scikit-learn. Neither changes anything.
    p : float, default=2
        The power for "minkowski".
    n_jobs : int, optional
        How many threads to use. By default, all.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Results come back in the input's kind.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        Equal to `predict(X)`.
    core_sample_indices_ : int64 array of shape (n_core_samples,)
    components_ : array of shape (n_core_samples, n_features)
        A copy of the core rows.
    eps_, metric_ : float, str
        The values that the fit used, which `predict` also uses.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

    Examples
    --------
    >>> from gpuclust import DBSCAN
    >>> model = DBSCAN(eps=1.5, min_samples=2).fit([[0, 0], [0, 1], [9, 0], [9, 1], [50, 50]])
    >>> model.labels_
    array([ 0,  0,  1,  1, -1], dtype=int32)
    >>> model.predict([[8, 0], [6, 0]])
    array([ 1, -1], dtype=int32)
    >>> model.predict([[6, 0]], n_neighbors=3)
    array([1], dtype=int32)
    """

    labels_: Array
    core_sample_indices_: Array
    components_: Array
    _core_residuals: Array  # what rounding took from long integers in `components_`, if anything
    eps_: float
    metric_: Any
    _metric_params: dict[str, Any] | None
    _row_hashes: HostArray | None  # by which `predict` knows the fitted rows, where distances alone can't tell

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features).

        A row counts towards `min_samples` by its weight. One of weight 0 can still be core.
        """
        eps = check_real(self.eps, "eps", above=0)
        min_samples = check_count(self.min_samples, "min_samples")
        check_count(self.leaf_size, "leaf_size")
        check_choice(self.algorithm, "algorithm", ("auto", "ball_tree", "kd_tree", "brute"))
        metric = any_metric(self.metric, self.metric_params, self.p)
        metric.check_reach(eps, "eps")
        with with_jobs(self.n_jobs), metric.open(X, sample_weight, self.device) as rows:
            metric = metric.fitted_to(rows)
            labels, is_core = dbscan(rows, metric, eps, min_samples)
            (cores,) = rows.xp.nonzero(is_core if rows.is_blank is None else is_core & ~rows.is_blank)
            core_rows = rows.whole.take(cores)
            self._store_fit(
                rows,
                labels_=rows.row_result(labels),
                core_sample_indices_=rows.result(cores),
                components_=rows.result(rows.as_float_dtype(core_rows.X)),
                _core_residuals=map_arrays(rows.result, core_rows.residuals),
                eps_=eps,
                metric_=metric.name,
                _metric_params=metric.params,
                _row_hashes=metric.hashes_to_keep(rows, eps),
            )
        return self

    def predict(self, X: Any, n_neighbors: int | None = None, max_distance: float | None = None) -> Array:
        """Label new rows. The clusters don't change.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        n_neighbors : int, optional
            By default a row takes the lowest cluster that has a core row within `eps`. With
            `n_neighbors`, that many nearest core rows vote, and a tie goes to the lowest cluster.
        max_distance : float, optional
            Core rows beyond this don't vote. Needs `n_neighbors`.

        Returns
        -------
        int32 array of shape (n_samples,)
            -1 where no core row is in reach.
        """
        if n_neighbors is not None:
            n_neighbors = check_count(n_neighbors, "n_neighbors")
        elif max_distance is not None:
            raise ValueError("max_distance limits the vote, so it needs n_neighbors. Without that, the reach is eps.")
        reach = math.inf if max_distance is None else check_distance(max_distance, "max_distance")
        self._check_fitted()
        metric = any_metric(self.metric_, self._metric_params)
        metric.check_reach(reach, "max_distance")
        with with_jobs(self.n_jobs), self._new_queries(X, metric, self.components_) as rows:
            if self.components_.shape[0] == 0:
                return rows.result(rows.xp.full(rows.n_rows, -1, dtype=rows.xp.int32, device=device_of(rows.X)))
            index = self._index_of_cores(rows, metric)
            queries = queries_for(index, metric, rows.whole)
            if n_neighbors is not None:
                return rows.result(vote(index, queries, n_neighbors, metric.squared_radius(reach, rows.n_features)))
            labels = index.least_label_within(metric.squared_radius(self.eps_, rows.n_features), queries)
            return rows.result(self._with_known_labels(rows, metric, self._row_hashes, labels))

    def _index_of_cores(self, rows: Rows, metric: Metric) -> NeighborIndex:
        """Return an index of the core samples with their labels, for queries like these rows."""

        def build(labels: Array, numbers: Array, cores: Array = None) -> NeighborIndex:
            numbers = rows.on_device(numbers)
            labels = rows.xp.astype(rows.xp.take(rows.on_device(labels), numbers), rows.xp.int32)
            if metric.is_given:
                return PRECOMPUTED.index_of_columns(numbers, labels)
            return index_for_queries(rows, metric, cores, self._core_residuals, labels)

        public = self.labels_, self.core_sample_indices_, *([] if metric.is_given else [self.components_])
        return self._index_for(rows, build, public=tuple(map(computable, public)), private=(self._core_residuals,))

    def _migrate_from_format_1(self) -> None:
        self._core_residuals = self._metric_params = None

    def _migrate_from_format_3(self) -> None:
        if hasattr(self, "labels_"):
            self._row_hashes = None
