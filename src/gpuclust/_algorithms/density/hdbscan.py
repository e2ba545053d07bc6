"""The HDBSCAN estimator."""

import math
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin

from gpuclust._algorithms.density import hierarchy
from gpuclust._algorithms.density.centers import centroids, medoids
from gpuclust._algorithms.density.reachability import LinkedRows, Reachability, link_rows
from gpuclust._algorithms.density.selection import Selection, select_clusters
from gpuclust._algorithms.density.spanning_tree import Edges
from gpuclust._data.distances import most_in_reach
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_choice, check_count, check_distance, check_real, with_jobs
from gpuclust._index.protocol import NeighborIndex
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import PRECOMPUTED, Metric, any_metric
from gpuclust._runtime.arrays import Array, HostArray, map_arrays, placed_like, to_host
from gpuclust._runtime.memory import require_memory

HOST_BYTES_PER_ROW = 200


class HDBSCAN(ClusterMixin, IndexedEstimator):
    """Density-based clustering at every scale at once, for clusters of mixed densities. It needs no `eps`.

    A row's *core distance* is the radius that holds `min_samples` rows, itself included. Two rows are
    linked at the greatest of their distance and their core distances. The clusters are the linked sets
    that last longest as that level falls. Links of equal length are cut together, so the labels don't
    depend on the device or the order of the rows. Clusters are numbered by their first row.

    Parameters
    ----------
    min_cluster_size : int, default=5
    min_samples : int, default=min_cluster_size
        Larger values smooth the density, and leave more noise.
    cluster_selection_epsilon : float, default=0
        Clusters that part only below this distance stay together.
    max_cluster_size : int, optional
        "eom" takes no larger cluster.
    metric : str or callable, default="euclidean"
    metric_params : dict, optional
        As for `DBSCAN`. A graph may fall into parts. A row that has fewer than `min_samples` in reach is noise.
    alpha : float, default=1
        Distances, but not core distances, are divided by this.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
    leaf_size : int, default=40
        Accepted as in scikit-learn. Neither changes anything.
    n_jobs : int, optional
        How many threads to use. By default, all.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        The most lasting clusters, by excess of mass, or the finest.
    allow_single_cluster : bool, default=False
    store_centers : {"centroid", "medoid", "both"}, optional
    copy : bool, default=True
        Changes nothing: X is never modified.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Results come back in the input's kind.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        -1 for noise. Equal to `predict(X)`.
    probabilities_ : array of shape (n_samples,)
        How firmly each row is in its cluster, from 0 for noise to 1 for a row that stays to its end.
    outlier_scores_ : array of shape (n_samples,)
        From 0 to 1: how much sparser a row lies than the densest part of the cluster that it leaves (GLOSH).
    centroids_, medoids_ : float64 arrays of shape (n_clusters, n_features)
        Only with `store_centers`. Rows count by weight and probability.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

    Examples
    --------
    >>> from gpuclust import HDBSCAN
    >>> model = HDBSCAN(3).fit([[0], [0.1], [0.2], [10], [12], [14], [99]])
    >>> model.labels_
    array([ 0,  0,  0,  1,  1,  1, -1], dtype=int32)
    >>> model.predict([[11], [50]])
    array([ 1, -1], dtype=int32)
    """

    labels_: Array
    _metric: Any
    _metric_params: dict[str, Any] | None
    _reachability: dict[str, Any]  # the fields of a `Reachability`
    _edges: tuple[HostArray, ...]  # of `Edges`
    _hierarchy: tuple[HostArray, ...]  # of a `Hierarchy`
    _chosen: HostArray  # the hierarchy's cluster for each label
    _rows: Array  # those that the index holds; where distances were given, a column that stands in for them
    _residuals: Array  # what rounding took from long integers in `_rows`, if anything
    _row_hashes: HostArray | None  # by which `predict` knows the fitted rows, where distances alone can't tell
    _present_labels: Array  # of `_rows`
    _reaches: Array  # for each of `_rows`, the level up to which a new row takes its label

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
        *,
        device: str | None = None,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features).

        A row counts as `sample_weight` copies. One of weight 0 is absent, and is then labelled as new.
        """
        least_size = check_count(self.min_cluster_size, "min_cluster_size", least=2)
        min_samples = least_size if self.min_samples is None else check_count(self.min_samples, "min_samples")
        alpha = check_real(self.alpha, "alpha", above=0)
        metric = any_metric(self.metric, self.metric_params)
        self._check_choices(metric)
        with with_jobs(self.n_jobs), metric.open(X, sample_weight, self.device).fittable() as rows:
            _check_size(rows, metric, min_samples)
            metric = metric.fitted_to(rows)
            linked = link_rows(rows, metric, min_samples, alpha)
            weights = np.ones(rows.n_rows) if rows.weights is None else to_host(rows.at_given_weights(rows.weights))
            total = rows.at_given_weights(rows.total_weight)
            tree = hierarchy.condensed(linked.edges, linked.core_levels, weights, min(least_size, total * (1 - 1e-9)))
            is_chosen = self._choose(tree) if total >= least_size else np.zeros(len(tree.parents), bool)
            self._store(rows, metric, linked, tree, select_clusters(tree, is_chosen, self.cluster_selection_epsilon))
        return self

    def _store(
        self, rows: Rows, metric: Metric, linked: LinkedRows, tree: hierarchy.Hierarchy, selection: Selection
    ) -> None:
        """Replace the fitted state."""
        labels = selection.labels
        members = linked.member_rows
        weights = np.ones(rows.n_rows) if rows.weights is None else to_host(rows.at_given_weights(rows.weights))
        self._store_fit(
            rows,
            labels_=rows.row_result(labels),
            probabilities_=rows.row_result(selection.strengths),
            outlier_scores_=rows.row_result(hierarchy.outlier_scores(tree)),
            _metric=metric.name,
            _metric_params=metric.params,
            _rows=np.zeros((len(linked.members), 1))
            if members is None
            else rows.result(rows.as_float_dtype(members.X)),
            _residuals=None if members is None else map_arrays(rows.result, members.residuals),
            _row_hashes=metric.hashes_to_keep(rows, reach=-math.inf),
            _reachability=linked.reachability._asdict(),
            _edges=tuple(linked.edges),
            _hierarchy=tuple(tree),
            _chosen=selection.clusters,
            _present_labels=rows.result(labels[linked.members]),
            _reaches=rows.result(np.append(selection.reaches, -1.0)[labels[linked.members]]),
            **self._centers(rows, metric, labels, selection.strengths * weights),
        )
        if members is not None:
            self._index_for(rows, lambda: linked.index, private=(self._rows,))

    def predict(self, X: Any) -> Array:
        """Label new rows, as int32 of shape (n_samples,). The clusters don't change.

        A row links to the fitted one that it reaches first, among the nearest that weigh 2 `min_samples`. It takes
        that row's label if the link is shorter than the level at which the cluster was born. Otherwise it is noise.
        """
        self._check_fitted()
        metric = any_metric(self._metric, self._metric_params)
        with with_jobs(self.n_jobs), self._new_queries(X, metric, self._rows) as rows:
            xp = rows.xp
            index = self._index_for(rows, lambda: self._new_index(rows, metric), private=(self._rows,))
            reachability = Reachability(**self._reachability).on_device_of(rows)
            levels, partners = reachability.links(index, metric, queries_for(index, metric, rows.whole))
            labels, reaches = (xp.take(rows.on_device(x), partners) for x in (self._present_labels, self._reaches))
            labels = xp.where(rows.on_device(levels) <= reaches, labels, -1)
            return rows.result(self._with_known_labels(rows, metric, self._row_hashes, labels))

    def _new_index(self, rows: Rows, metric: Metric) -> NeighborIndex:
        if metric.is_given:
            return PRECOMPUTED.index_of_columns(np.flatnonzero(hierarchy.Hierarchy(*self._hierarchy).weights))
        return index_for_queries(rows, metric, self._rows, self._residuals)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """The clusters of core rows that DBSCAN has just under this `eps`, with no new search.

        Border rows, and clusters smaller than `min_cluster_size`, are noise. Returns int32 of shape (n_samples,).
        """
        self._check_fitted()
        cut = check_distance(cut_distance, "cut_distance")
        least_size = check_count(min_cluster_size, "min_cluster_size")
        any_metric(self._metric, self._metric_params).check_reach(cut, "cut_distance")
        edges = Edges(*self._edges)
        tree = hierarchy.Hierarchy(*self._hierarchy)
        n = len(tree.weights)
        count = edges.lengths.searchsorted(cut)
        links = coo_array((np.ones(count, bool), (edges.firsts[:count], edges.seconds[:count])), (n, n))
        sets = connected_components(links, directed=False)[1]
        is_large = np.bincount(sets, tree.weights) >= least_size
        if least_size > 1:  # a heavy row alone is a cluster only if it is core
            is_large &= (np.bincount(sets) > 1) | (np.bincount(sets, tree.row_levels) < cut)
        return placed_like(np.where(is_large, np.cumsum(is_large) - 1, -1).astype(np.int32)[sets], self.labels_)

    def _check_choices(self, metric: Metric) -> None:
        epsilon = check_real(self.cluster_selection_epsilon, "cluster_selection_epsilon", at_least=0)
        metric.check_reach(epsilon, "cluster_selection_epsilon")
        if metric.is_given and self.store_centers:
            raise ValueError("With metric='precomputed', the rows have no features, so store_centers must be None.")
        if self.max_cluster_size is not None:
            check_count(self.max_cluster_size, "max_cluster_size")
        check_count(self.leaf_size, "leaf_size")
        check_choice(self.algorithm, "algorithm", ("auto", "brute", "kd_tree", "ball_tree"))
        check_choice(self.cluster_selection_method, "cluster_selection_method", ("eom", "leaf"))
        check_choice(self.allow_single_cluster, "allow_single_cluster", (True, False))
        check_choice(self.store_centers, "store_centers", (None, "centroid", "medoid", "both"))
        check_choice(self.copy, "copy", (True, False, "warn"))

    def _choose(self, tree: hierarchy.Hierarchy) -> HostArray:
        """Return whether each cluster of the hierarchy is one of the result's."""
        allows_root = self.allow_single_cluster
        if self.cluster_selection_method == "eom":
            is_chosen = hierarchy.most_stable(tree, allows_root, self.max_cluster_size or math.inf)
        else:
            is_chosen = hierarchy.leaves(tree, allows_root)
        if self.cluster_selection_epsilon:
            return hierarchy.born_above(tree, is_chosen, self.cluster_selection_epsilon, allows_root)
        return is_chosen

    def _centers(self, rows: Rows, metric: Metric, labels: HostArray, pulls: HostArray) -> dict[str, Array]:
        wanted = {"centroid": centroids, "medoid": medoids}
        return {
            f"{name}s_": rows.result(find(rows, metric, labels, pulls))
            for name, find in wanted.items()
            if self.store_centers in (name, "both")
        }

    def _migrate_from_format_3(self) -> None:
        if hasattr(self, "labels_"):
            self._row_hashes = None


def _check_size(rows: Rows, metric: Metric, min_samples: int) -> None:
    """Refuse rows that are too many for the memory, or too few for any of them to have a core distance."""
    require_memory(HOST_BYTES_PER_ROW * rows.n_rows, f"The hierarchy of {rows.n_rows:,} rows", on=None)
    total = rows.at_given_weights(rows.total_weight)
    if total < max(min_samples, 2):
        size = f"n_samples={rows.n_rows}" if rows.weights is None else f"a total sample_weight of {total:g}"
        raise ValueError(f"HDBSCAN with min_samples={min_samples} needs at least that many rows, and 2; got {size}.")
    if metric.is_given and (most := most_in_reach(rows)) < min_samples:
        raise ValueError(
            f"min_samples={min_samples}, but no row of the graph stores more than {most:g} samples, itself included. "
            "Build it with more neighbours."
        )
