"""The HDBSCAN estimator."""

import math
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin

from gpuclust._algorithms.density import hierarchy
from gpuclust._algorithms.density.centers import centroids, medoids
from gpuclust._algorithms.density.reachability import Reachability, tree_of_all_rows
from gpuclust._algorithms.density.spanning_tree import Edges
from gpuclust._data.in_memory import Rows
from gpuclust._data.jobs import check_choice, with_jobs
from gpuclust._data.parameters import check_count, check_real
from gpuclust._model.indexed import IndexedEstimator, as_queries, index_of
from gpuclust._model.metrics import Metric, any_metric
from gpuclust._model.metrics.tabled import symmetric
from gpuclust._runtime.arrays import Array, HostArray, placed_like, to_host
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
        As for `DBSCAN`. A graph must be connected, and hold each row's `min_samples` nearest.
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
        alpha, metric = check_real(self.alpha, "alpha", above=0), any_metric(self.metric, self.metric_params)
        self._check_choices()
        metric.check_reach(self.cluster_selection_epsilon, "cluster_selection_epsilon")
        with with_jobs(self.n_jobs), metric.open(X, sample_weight, self.device).fittable() as rows:
            require_memory(HOST_BYTES_PER_ROW * rows.n_rows, f"The hierarchy of {rows.n_rows:,} rows", on=None)
            total = rows.at_given_weights(rows.total_weight)
            if total < max(min_samples, 2):
                size = f"n_samples={rows.n_rows}" if rows.weights is None else f"a total sample_weight of {total:g}"
                raise ValueError(
                    f"HDBSCAN with min_samples={min_samples} needs at least that many rows, and 2; got {size}."
                )
            if metric.embed is not None and rows.n_present < rows.n_rows:
                metric.search_points(rows.X, rows.weights)  # names a bad row by its place among all
            present = rows.present_rows()
            if metric.is_given and (self.store_centers or rows.n_present < rows.n_rows):
                raise ValueError("With metric='precomputed', HDBSCAN takes neither store_centers nor weights of 0.")
            # Given distances need not be kept: new rows bring their own.
            kept = rows.xp.asarray(present.X[:, :1] if metric.is_given else present.X, copy=True)
            index, origin = built = index_of(symmetric(rows) if metric.is_given else kept, present.residuals, metric)
            reachability, edges, cores = tree_of_all_rows(rows, index, origin, metric, min_samples, alpha)

            weights = np.ones(rows.n_rows) if rows.weights is None else to_host(rows.at_given_weights(rows.weights))
            tree = hierarchy.condensed(edges, cores, weights, min(least_size, total * (1 - 1e-9)))
            chosen, reaches = self._choose(tree) if total >= least_size else (np.empty(0, int), np.empty(0))
            labels, chosen, reaches = _label(tree, chosen, reaches)
            strengths = hierarchy.at_most_one(np.append(tree.deaths[chosen], 0)[labels], tree.row_levels) * (
                labels >= 0
            )
            self._store_indexed(
                rows,
                kept,
                present.residuals,
                built,
                labels_=rows.result(labels),
                probabilities_=rows.result(strengths.astype(rows.float_dtype)),
                outlier_scores_=rows.result(hierarchy.outlier_scores(tree).astype(rows.float_dtype)),
                _metric=metric.name,
                _metric_params=metric.params,
                _reachability=reachability._asdict(),
                _edges=tuple(edges),
                _hierarchy=tuple(tree),
                _chosen=chosen,
                _present_labels=rows.result(labels[weights > 0]),
                _reaches=rows.result(np.append(reaches, -1.0)[labels[weights > 0]]),
                **self._centers(rows, metric, labels, strengths * weights),
            )
        return self

    def predict(self, X: Any) -> Array:
        """Label new rows, as int32 of shape (n_samples,). The clusters don't change.

        A row links to the fitted one that it reaches first, among its 2 `min_samples` nearest. It takes that row's
        label if the link is shorter than the level at which the cluster was born, and is otherwise noise, -1.
        """
        self._check_fitted()
        metric = any_metric(self._metric, self._metric_params)
        with with_jobs(self.n_jobs), self._new_queries(X, metric, self._rows) as rows:
            xp, (index, origin) = rows.xp, self._index_for(rows, metric)
            reachability = Reachability(**self._reachability).on_device_of(rows)
            levels, partners = reachability.links(
                index, metric, as_queries(rows.X, rows.residuals, metric, index, origin)
            )
            labels, reaches = (xp.take(rows.on_device(x), partners) for x in (self._present_labels, self._reaches))
            return rows.result(xp.where(rows.on_device(levels) <= reaches, labels, -1))

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """The clusters of core rows that DBSCAN has just under this `eps`, with no new search.

        Border rows, and clusters smaller than `min_cluster_size`, are noise. Returns int32 of shape (n_samples,).
        """
        self._check_fitted()
        edges, weights = Edges(*self._edges), hierarchy.Hierarchy(*self._hierarchy).weights
        cut, least_size = (
            check_real(cut_distance, "cut_distance", at_least=0),
            check_count(min_cluster_size, "min_cluster_size"),
        )
        any_metric(self._metric, self._metric_params).check_reach(cut, "cut_distance")
        count, n = edges.lengths.searchsorted(cut), len(weights)
        links = coo_array((np.ones(count, bool), (edges.firsts[:count], edges.seconds[:count])), (n, n))
        sets = connected_components(links, directed=False)[1]
        is_large = np.bincount(sets, weights) >= least_size
        if least_size > 1:  # a heavy row alone is a cluster only if it is core
            is_large &= (np.bincount(sets) > 1) | (
                np.bincount(sets, hierarchy.Hierarchy(*self._hierarchy).row_levels) < cut
            )
        return placed_like(np.where(is_large, np.cumsum(is_large) - 1, -1).astype(np.int32)[sets], self.labels_)

    def _check_choices(self) -> None:
        check_real(self.cluster_selection_epsilon, "cluster_selection_epsilon", at_least=0)
        if self.max_cluster_size is not None:
            check_count(self.max_cluster_size, "max_cluster_size")
        check_count(self.leaf_size, "leaf_size")
        check_choice(self.algorithm, "algorithm", ("auto", "brute", "kd_tree", "ball_tree"))
        check_choice(self.cluster_selection_method, "cluster_selection_method", ("eom", "leaf"))
        check_choice(self.allow_single_cluster, "allow_single_cluster", (True, False))
        check_choice(self.store_centers, "store_centers", (None, "centroid", "medoid", "both"))
        check_choice(self.copy, "copy", (True, False, "warn"))

    def _choose(self, tree: hierarchy.Hierarchy) -> tuple[HostArray, HostArray]:
        """The chosen clusters, and the highest level at which a row is in each."""
        epsilon, allows_root = self.cluster_selection_epsilon, self.allow_single_cluster
        if self.cluster_selection_method == "eom":
            is_chosen = hierarchy.most_stable(tree, allows_root, self.max_cluster_size or math.inf)
        else:
            is_chosen = hierarchy.leaves(tree)
        if epsilon:
            is_chosen = hierarchy.born_above(tree, is_chosen, epsilon, allows_root)
        reaches = np.nextafter(tree.births, 0)
        reaches[-1] = (
            epsilon or tree.deaths[-1]
        )  # the root has no birth, so it keeps only the rows that stay to its end
        return np.flatnonzero(is_chosen), reaches[is_chosen]

    def _centers(self, rows: Rows, metric: Metric, labels: HostArray, pulls: HostArray) -> dict[str, Array]:
        wanted = {"centroid": centroids, "medoid": medoids}
        return {
            f"{name}s_": rows.result(find(rows, metric, labels, pulls))
            for name, find in wanted.items()
            if self.store_centers in (name, "both")
        }


def _label(tree: hierarchy.Hierarchy, chosen: HostArray, reaches: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Each row's label, and the chosen clusters and their reaches in the order of the labels."""
    n_clusters = len(tree.parents)
    holders = tree.holders(np.isin(np.arange(n_clusters), chosen))[tree.row_clusters]
    by_cluster, first_rows = np.full(n_clusters + 1, -1.0), np.full(n_clusters + 1, len(holders))
    by_cluster[chosen] = reaches
    holders[tree.row_levels > by_cluster[holders]] = -1
    present = np.flatnonzero(tree.weights)[::-1]
    first_rows[holders[present]] = present
    chosen = chosen[first_rows[chosen] < len(holders)]
    chosen, numbers = chosen[first_rows[chosen].argsort()], np.full(n_clusters + 1, -1, np.int32)
    numbers[chosen] = np.arange(len(chosen))
    return numbers[holders], chosen, by_cluster[chosen]
