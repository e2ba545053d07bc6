"""The HDBSCAN estimator."""

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._algorithms.density import hierarchy
from gpuclust._algorithms.density.centers import centroids, medoids
from gpuclust._algorithms.density.dbscan import checked_vote, vote
from gpuclust._algorithms.density.quality import persistences, relative_validity
from gpuclust._algorithms.density.reachability import LinkedRows, Reachability, link_rows
from gpuclust._algorithms.density.selection import Selection, born_above, leaves, most_stable, select_clusters
from gpuclust._data.distances import most_in_reach
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_choice, check_count, check_distance, check_real, with_jobs
from gpuclust._index.protocol import NeighborIndex
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import PRECOMPUTED, Metric, any_metric
from gpuclust._ops import forests
from gpuclust._ops.forests import Edges
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    current_device,
    device_of,
    map_arrays,
    namespace,
    placed_like,
    to_host,
)
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.progress import progress
from gpuclust._runtime.scatter import sums_at
from gpuclust._runtime.sorting import ranks_among, sort_by_label

BYTES_PER_ROW = 200  # for the spanning tree and the hierarchy


class HDBSCAN(ClusterMixin, IndexedEstimator):
    """Cluster samples by density at every scale at once, so that clusters may differ in density.

    A sample's *core distance* is the radius that holds `min_samples` samples, itself included. The *mutual
    reachability distance* of two samples is the greatest of their distance and their two core distances. Linking the
    samples that are within a threshold of each other, and lowering that threshold, gives a hierarchy of clusters. The
    result is the clusters that persist longest in it, so no `eps` is needed.

    Links of equal length are cut together, so the clusters don't depend on the device or on the order of the samples.
    They are numbered in order of their first sample.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The least number of samples, or total weight, that makes a cluster. At least 2.
    min_samples : int, default=None
        The number of samples, or their total weight, that defines the core distance. None means `min_cluster_size`.
        Larger values smooth the density, and leave more noise.
    cluster_selection_epsilon : float, default=0.0
        Clusters that separate only below this distance stay together.
    max_cluster_size : int, default=None
        The size of the largest cluster that "eom" may select. None sets no limit.
    metric : str or callable, default="euclidean"
        The distance between samples.

        - "euclidean", "cosine" (one minus the cosine similarity) and "haversine" run on any device. "haversine"
          takes latitude and longitude in radians, and its distances are radians too: metres / 6,371,000 on Earth.
        - "manhattan" and "chebyshev" search a tree on the CPU, if the samples are dense.
        - Any other name that SciPy's `cdist` knows, or a function of two samples, compares every pair on the CPU.
        - With "precomputed", `X` holds the distances, as a dense matrix or as a sparse graph of the short ones. They
          may carry rounding errors below zero and on the diagonal, and infinity marks a pair that is out of reach.
          The graph need not be connected. A sample with fewer than `min_samples` samples in reach is noise.

    metric_params : dict, default=None
        Keyword arguments for SciPy's metric, or for the callable.
    alpha : float, default=1.0
        Distances between samples, but not core distances, are divided by this, as in robust single linkage.
    algorithm : {"auto", "ball_tree", "kd_tree", "brute"}, default="auto"
        Accepted for compatibility with scikit-learn, and has no effect. The search method is chosen from the data.
    leaf_size : int, default=40
        Accepted for compatibility with scikit-learn, and has no effect.
    n_jobs : int, default=None
        The number of CPU threads. None and -1 use all that the settings allow, and -2 uses all but one.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        How to select clusters from the hierarchy. "eom" (excess of mass) takes the most persistent ones, and "leaf"
        the finest.
    allow_single_cluster : bool, default=False
        Whether the root of the hierarchy may be selected, which gives one cluster.
    store_centers : {"centroid", "medoid", "both"}, default=None
        Which of `centroids_` and `medoids_` to compute. It must be None with `metric="precomputed"`.
    copy : bool, default=True
        Accepted for compatibility with scikit-learn, and has no effect. `X` is never modified.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever the data lies. `fit` always runs on
        `device`; other methods use that device only if it is present. Results are the same kind of array as the input.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        The cluster of each sample, or -1 for noise. Equal to `predict(X)`.
    probabilities_ : array of shape (n_samples,)
        The strength of each sample's membership, from 0 for noise to 1 for a sample that stays in its cluster until
        that splits or vanishes.
    outlier_scores_ : array of shape (n_samples,)
        The GLOSH outlier score of each sample, from 0 to 1: how much lower its density is than that of the densest
        part of the last cluster that holds it.
    cluster_persistence_ : float64 array of shape (n_clusters,)
        How long each cluster lasts, from 0 to 1: its stability, over what that would be if all its samples stayed in it
        from the lowest density up to the highest that any sample has.
    relative_validity_ : float
        A density-based score for comparing fits of the same data, from 0 to 1, in which higher is better. Each sample
        scores by how far the distance at which its cluster splits from the others lies above the distance that holds
        the sample and the cluster together. Noise scores 0.
    centroids_ : float64 array of shape (n_clusters, n_features)
        The mean of each cluster, with samples counted by weight times probability. Defined only if `store_centers`
        is "centroid" or "both".
    medoids_ : float64 array of shape (n_clusters, n_features)
        The member of each cluster with the least sum of distances to the others, which count by weight times
        probability. Defined only if `store_centers` is "medoid" or "both".
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. Defined only if the columns of `X` all have string names.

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
    # These three are plain containers, so that a pickle names no private class.
    _reachability: dict[str, Any]  # the fields of a `Reachability`
    _edges: tuple[Array, ...]  # the fields of the spanning tree's `Edges`
    _hierarchy: tuple[Array, ...]  # the fields of a `Hierarchy`
    _chosen: Array  # the hierarchy's cluster for each label
    _rows: Array  # the rows in the index; with precomputed distances, a column of zeros that stands in for them
    _residuals: Array  # the error of rounding integers past 2**53 to `_rows`, or None
    _row_hashes: HostArray | None  # lets `predict` recognise fitted rows where their distances alone can't
    _present_labels: Array  # the label of each of `_rows`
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
        """Build the hierarchy of clusters, and select from it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
            The samples or, with `metric="precomputed"`, the distances between them.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 doesn't
            shape the clusters, and is labelled as `predict` would label it. It may hold NaN, and then gets the label
            -1, and NaN for its probability and its outlier score.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If the samples weigh less than `min_samples`, or less than 2, in all.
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
            total = rows.at_given_weights(rows.total_weight)
            # The root must be a cluster even if it is too light to be selected, in whatever order weights are added.
            condensing_size = min(least_size, total * (1 - 1e-9))
            tree = hierarchy.condensed(linked.edges, linked.core_levels, _given_weights(rows), condensing_size)
            is_chosen = self._choose(tree) & (total >= least_size)
            selection = select_clusters(tree, is_chosen, self.cluster_selection_epsilon)
            self._store(rows, metric, linked, tree, selection)
        return self

    def _store(
        self, rows: Rows, metric: Metric, linked: LinkedRows, tree: hierarchy.Hierarchy, selection: Selection
    ) -> None:
        """Replace the fitted state."""
        labels = selection.labels
        members = linked.member_rows
        if members is None:
            indexed_rows = np.zeros((len(linked.members), 1))
            residuals = None
        else:
            indexed_rows = rows.result(rows.as_float_dtype(members.X))
            residuals = map_arrays(rows.result, members.residuals)
        self._store_fit(
            rows,
            labels_=rows.row_result(labels),
            probabilities_=rows.row_result(selection.strengths),
            outlier_scores_=rows.row_result(hierarchy.outlier_scores(tree)),
            cluster_persistence_=rows.result(persistences(tree, selection.clusters)),
            relative_validity_=relative_validity(tree, selection.clusters, labels),
            _metric=metric.name,
            _metric_params=metric.params,
            _rows=indexed_rows,
            _residuals=residuals,
            _row_hashes=metric.hashes_to_keep(rows, reach=-math.inf),
            _reachability=linked.reachability._asdict(),
            _edges=tuple(linked.edges),
            _hierarchy=tuple(tree),
            _chosen=selection.clusters,
            _present_labels=rows.result(rows.xp.take(labels, linked.members)),
            _reaches=rows.result(rows.xp.take(selection.reaches, linked.members)),
            **self._centers(rows, metric, labels, selection.strengths * _given_weights(rows)),
        )
        if members is not None:  # cache the fit's index, so that `predict` need not build it again
            self._index_for(rows, lambda: linked.index, private=(self._rows,))

    def predict(self, X: Any, n_neighbors: int | None = None, max_distance: float | None = None) -> Array:
        """Assign new samples to the fitted clusters, which don't change.

        Each new sample is linked to the fitted sample at the least mutual reachability distance, among its nearest
        fitted samples up to a total weight of `2 * min_samples`. It takes that sample's label if the link is shorter
        than the distance at which the cluster split from its parent. Otherwise it is noise.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or (n_queries, n_samples)
            The new samples or, with `metric="precomputed"`, their distances to the fitted samples.
        n_neighbors : int, default=None
            If given, this many nearest fitted samples that are not noise vote on each label instead, and a tie goes to
            the lowest label. So ``predict(X, n_neighbors=1)`` gives each noise sample its nearest cluster.
        max_distance : float, default=None
            The distance beyond which a fitted sample has no vote. None sets no limit. Needs `n_neighbors`.

        Returns
        -------
        int32 array of shape (n_queries,)
            The cluster of each sample, or -1 for noise.

        Raises
        ------
        ValueError
            If `max_distance` is given without `n_neighbors`.
        """
        self._check_fitted()
        metric = any_metric(self._metric, self._metric_params)
        n_neighbors, reach = checked_vote(n_neighbors, max_distance, metric)
        with with_jobs(self.n_jobs), self._new_queries(X, metric, self._rows) as rows:
            xp = rows.xp
            if n_neighbors is not None:
                return rows.result(self._voted(rows, metric, n_neighbors, reach))
            index = self._index_for(rows, lambda: self._new_index(rows, metric), private=(self._rows,))
            reachability = Reachability(**self._reachability).on_device_of(rows)
            levels, partners = reachability.links(index, metric, queries_for(index, metric, rows.whole))
            labels = xp.take(rows.on_device(self._present_labels), partners)
            reaches = xp.take(rows.on_device(self._reaches), partners)
            labels = xp.where(levels <= reaches, labels, -1)
            return rows.result(self._with_known_labels(rows, metric, self._row_hashes, labels))

    def predict_proba(self, X: Any) -> Array:
        """Return each sample's share in every cluster, for noise too.

        The shares fall as the square of the mutual reachability distance to each cluster's nearest member. They say
        where a sample belongs if it belongs anywhere. `predict` and `probabilities_` say whether it does.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or (n_queries, n_samples)
            The samples or, with `metric="precomputed"`, their distances to the fitted samples.

        Returns
        -------
        array of shape (n_queries, n_clusters)
            The shares, which sum to 1 for each sample. A fitted sample that is not noise has its largest in its own
            cluster. They are equal for a sample that has no cluster in reach.
        """
        self._check_fitted()
        metric = any_metric(self._metric, self._metric_params)
        with with_jobs(self.n_jobs), self._new_queries(X, metric, self._rows) as rows:
            xp = rows.xp
            n_clusters = self._chosen.shape[0]
            require_memory(32 * rows.n_rows * n_clusters, f"{rows.n_rows:,} rows by {n_clusters:,} shares", rows.X)
            reachability = Reachability(**self._reachability).on_device_of(rows)
            order, starts = sort_by_label(rows.on_device(self._present_labels), n_clusters)
            levels = xp.empty((rows.n_rows, n_clusters), dtype=xp.float64, device=device_of(order))
            with progress("shares", n_clusters) as advance:
                for label, (start, stop) in enumerate(pairwise(to_host(starts).tolist())):
                    members = order[start:stop]
                    index = self._new_index(rows, metric, members)
                    squared, nearest = index.k_nearest(1, queries_for(index, metric, rows.whole))
                    floors = xp.take(reachability.floors, xp.take(members, nearest[:, 0]))
                    levels[:, label] = reachability.levels(metric, xp.maximum(squared[:, 0], floors))
                    advance()
            return rows.result(rows.as_float_dtype(_shares(levels)))

    def _voted(self, rows: Rows, metric: Metric, n_neighbors: int, reach: float) -> Array:
        """Return the commonest label among each row's nearest clustered rows within `reach`, or -1 if none is."""
        labels = rows.on_device(self._present_labels)
        if self._chosen.shape[0] == 0:
            return rows.xp.full(rows.n_rows, -1, dtype=labels.dtype, device=device_of(labels))

        def build() -> NeighborIndex:
            return self._new_index(rows, metric, rows.xp.nonzero(labels >= 0)[0], labels[labels >= 0])

        index = self._derived(("voters", rows.has_long_integers), rows, build, private=(self._rows,))
        queries = queries_for(index, metric, rows.whole)
        return vote(index, queries, n_neighbors, metric.squared_radius(reach, rows.n_features))

    def _new_index(self, rows: Rows, metric: Metric, members: Array = None, labels: Array = None) -> NeighborIndex:
        """Build an index of `_rows`, or of those at the places `members`, for queries like these rows."""
        if metric.is_given:
            present = np.flatnonzero(hierarchy.Hierarchy(*self._hierarchy).weights)
            return PRECOMPUTED.index_of_columns(present if members is None else present[members], labels)
        return index_for_queries(rows, metric, self._rows, self._residuals, labels, members)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Cut the hierarchy at one distance, and return the clusters there.

        They are the clusters of core samples that DBSCAN finds with an `eps` just under `cut_distance`. DBSCAN's
        border samples are noise here. No new neighbour search is needed.

        Parameters
        ----------
        cut_distance : float
            The mutual reachability distance at which to cut. Only shorter links are kept.
        min_cluster_size : int, default=5
            Clusters with fewer samples, or less total weight, become noise.

        Returns
        -------
        int32 array of shape (n_samples,)
            The cluster of each fitted sample, or -1 for noise.
        """
        self._check_fitted()
        cut = check_distance(cut_distance, "cut_distance")
        least_size = check_count(min_cluster_size, "min_cluster_size")
        any_metric(self._metric, self._metric_params).check_reach(cut, "cut_distance")
        edges = Edges(*self._edges)
        with current_device(edges.lengths):
            labels = _labels_at_cut(edges, hierarchy.Hierarchy(*self._hierarchy), cut, least_size)
        return placed_like(labels, self.labels_)

    def _check_choices(self, metric: Metric) -> None:
        """Check the parameters that `fit` doesn't check as it reads them."""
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

    def _choose(self, tree: hierarchy.Hierarchy) -> Array:
        """Return whether each cluster of the hierarchy is selected."""
        allows_root = self.allow_single_cluster
        if self.cluster_selection_method == "eom":
            is_chosen = most_stable(tree, allows_root, self.max_cluster_size or math.inf)
        else:
            is_chosen = leaves(tree, allows_root)
        if self.cluster_selection_epsilon:
            return born_above(tree, is_chosen, self.cluster_selection_epsilon, allows_root)
        return is_chosen

    def _centers(self, rows: Rows, metric: Metric, labels: Array, weights: Array) -> dict[str, Array]:
        """Return the fitted attributes that `store_centers` asks for, by name."""
        centers = {}
        if self.store_centers in ("centroid", "both"):
            centers["centroids_"] = rows.result(centroids(rows, metric, labels, weights))
        if self.store_centers in ("medoid", "both"):
            centers["medoids_"] = rows.result(medoids(rows, metric, labels, weights))
        return centers

    def _migrate_from_format_3(self) -> None:
        if hasattr(self, "labels_"):
            self._row_hashes = None
            tree = hierarchy.Hierarchy(*self._hierarchy)
            self.cluster_persistence_ = persistences(tree, self._chosen)
            self.relative_validity_ = relative_validity(tree, self._chosen, self.labels_)


def _check_size(rows: Rows, metric: Metric, min_samples: int) -> None:
    """Refuse rows that are too many for the memory, or too few for any of them to have a core distance."""
    require_memory(BYTES_PER_ROW * rows.n_rows, f"The hierarchy of {rows.n_rows:,} rows", rows.X)
    total = rows.at_given_weights(rows.total_weight)
    if total < max(min_samples, 2):
        size = f"n_samples={rows.n_rows}" if rows.weights is None else f"a total sample_weight of {total:g}"
        raise ValueError(f"HDBSCAN with min_samples={min_samples} needs at least that many rows, and 2; got {size}.")
    if metric.is_given and (most := most_in_reach(rows)) < min_samples:
        raise ValueError(
            f"min_samples={min_samples}, but no row of the graph stores more than {most:g} samples, itself included. "
            "Build it with more neighbours."
        )


def _shares(levels: Array) -> Array:
    """Return shares in proportion to 1 / level². Levels that tie at 0 or at infinity get equal shares."""
    xp = namespace(levels)
    if levels.shape[1] == 0:
        return levels
    shares = hierarchy.at_most_one(xp.min(levels, axis=1, keepdims=True), levels) ** 2
    return shares / xp.sum(shares, axis=1, keepdims=True)


def _given_weights(rows: Rows) -> Array:
    """Return each row's weight as the user gave it, or 1 if none was given."""
    if rows.weights is None:
        return rows.xp.ones(rows.n_rows, dtype=rows.xp.float64, device=device_of(rows.X))
    return rows.at_given_weights(rows.weights)


def _labels_at_cut(edges: Edges, tree: hierarchy.Hierarchy, cut: float, least_size: int) -> Array:
    """Label the components that the edges shorter than `cut` form. Those that weigh under `least_size` get -1."""
    xp = namespace(tree.weights)
    n = tree.weights.shape[0]
    n_kept = int(xp.count_nonzero(edges.lengths < cut))
    roots = forests.kernels_like(tree.weights).lowest_connected(n, edges.firsts[:n_kept], edges.seconds[:n_kept])
    is_cluster = sums_at(roots, tree.weights, n) >= least_size
    if least_size > 1:  # a heavy row alone is a cluster only if it is core
        is_cluster &= (sums_at(roots, None, n) > 1) | (tree.row_levels < cut)
    return xp.take(xp.where(is_cluster, ranks_among(is_cluster), -1), roots)
