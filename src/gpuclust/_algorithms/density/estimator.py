"""The DBSCAN estimator."""

from typing import Any, Self

from sklearn.base import ClusterMixin

from gpuclust._algorithms.density.dbscan import checked_vote, dbscan, vote
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_choice, check_count, check_real, with_jobs
from gpuclust._data.validation import computable
from gpuclust._index.protocol import NeighborIndex
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import PRECOMPUTED, Metric, any_metric
from gpuclust._runtime.arrays import Array, HostArray, device_of, map_arrays


class DBSCAN(ClusterMixin, IndexedEstimator):
    """Cluster samples by density, with exact neighbourhoods and in linear memory.

    A sample is a *core sample* if at least `min_samples` samples, itself included, lie at a distance of `eps` or
    less. Core samples within `eps` of each other belong to one cluster, and clusters are numbered in order of their
    first core sample. Any other sample takes the lowest label among the core samples within `eps` of it. If there are
    none, it is noise, with the label -1.

    Parameters
    ----------
    eps : float, default=0.5
        The radius of a sample's neighbourhood, in the metric's units. `suggest_eps` proposes one.
    min_samples : int, default=5
        The number of samples, or their total weight, that a neighbourhood must hold to make its sample a core
        sample. Larger values demand denser clusters, and leave more noise.
    metric : str or callable, default="euclidean"
        The distance between samples.

        - "euclidean", "cosine" (one minus the cosine similarity) and "haversine" run on any device. "haversine"
          takes latitude and longitude in radians, and its distances are radians too: metres / 6,371,000 on Earth.
        - "manhattan" and "chebyshev" search a tree on the CPU, if the samples are dense.
        - Any other name that SciPy's `cdist` knows, or a function of two samples, compares every pair on the CPU.
        - With "precomputed", `X` holds the distances, as a dense matrix or as a sparse graph of the short ones. They
          may carry rounding errors below zero and on the diagonal, and infinity marks a pair that is out of reach.

    metric_params : dict, default=None
        Keyword arguments for SciPy's metric, or for the callable.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted for compatibility with scikit-learn, and has no effect. The search method is chosen from the data.
    leaf_size : int, default=30
        Accepted for compatibility with scikit-learn, and has no effect.
    p : float, default=None
        The power of the "minkowski" metric. None means 2, which is Euclidean distance.
    n_jobs : int, default=None
        The number of CPU threads. None and -1 use all that the settings allow, and -2 uses all but one.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever the data lies. `fit` always runs on
        `device`; other methods use that device only if it is present. Results are the same kind of array as the input.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        The cluster of each sample, or -1 for noise. Equal to `predict(X)`.
    core_sample_indices_ : int64 array of shape (n_core_samples,)
        The indices of the core samples, in increasing order.
    components_ : array of shape (n_core_samples, n_features)
        A copy of the core samples.
    eps_ : float
        The radius that `fit` used, which `predict` also uses.
    metric_ : str or callable
        The metric that `fit` used, which `predict` also uses.
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. Defined only if the columns of `X` all have string names.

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
    _core_residuals: Array  # the error of rounding integers past 2**53 to `components_`, or None
    eps_: float
    metric_: Any
    _metric_params: dict[str, Any] | None
    _row_hashes: HostArray | None  # lets `predict` recognise fitted rows where their distances alone can't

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
        """Find the core samples and the clusters.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
            The samples or, with `metric="precomputed"`, the distances between them.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each sample counts towards `min_samples`. None counts each as 1. A sample of weight 0 can still
            be a core sample. It may also hold NaN, and then gets the label -1.

        Returns
        -------
        self
            The fitted estimator.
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
        """Assign new samples to the fitted clusters, which don't change.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or (n_queries, n_samples)
            The new samples or, with `metric="precomputed"`, their distances to the fitted samples.
        n_neighbors : int, default=None
            If given, this many nearest core samples vote on each label, and a tie goes to the lowest label. By
            default, a sample takes the lowest label among the core samples within `eps` of it.
        max_distance : float, default=None
            The distance beyond which a core sample has no vote. None sets no limit. Needs `n_neighbors`.

        Returns
        -------
        int32 array of shape (n_queries,)
            The cluster of each sample, or -1 if no core sample is in reach.

        Raises
        ------
        ValueError
            If `max_distance` is given without `n_neighbors`.
        """
        self._check_fitted()
        metric = any_metric(self.metric_, self._metric_params)
        n_neighbors, reach = checked_vote(n_neighbors, max_distance, metric)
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

        # The index is rebuilt if the user edits any of these.
        public = [self.labels_, self.core_sample_indices_]
        if not metric.is_given:
            public.append(self.components_)
        return self._index_for(rows, build, public=tuple(map(computable, public)), private=(self._core_residuals,))

    def _migrate_from_format_1(self) -> None:
        self._core_residuals = None
        self._metric_params = None

    def _migrate_from_format_3(self) -> None:
        if hasattr(self, "labels_"):
            self._row_hashes = None
