"""The AgglomerativeClustering estimator."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._algorithms.agglomerative import linkages, tree
from gpuclust._algorithms.agglomerative.connectivity import as_links
from gpuclust._algorithms.agglomerative.linkages import Members
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_choice, check_count, check_distance
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import PRECOMPUTED, Metric, any_metric
from gpuclust._ops.forests import Edges
from gpuclust._runtime.arrays import (
    Array,
    HostArray,
    current_device,
    map_arrays,
    namespace,
    placed_like,
    row_numbers,
    to_host,
)
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.scatter import written_at

BYTES_PER_ROW = 200  # for the merges and the tree
# A height that falls short of the threshold by this share is taken to be at it. Texts with no word in common, for one,
# are at a cosine distance of 1 only to within rounding.
ROUNDING = 1e-12


class AgglomerativeClustering(ClusterMixin, IndexedEstimator):
    """Cluster samples by merging the two closest clusters again and again, which gives a whole tree of clusterings.

    The fit always builds the whole tree, so `cut` gives any other number of clusters at almost no cost.
    `plot.dendrogram` draws it, and `linkage_matrix` hands it to SciPy. Clusters are numbered in order of their first
    sample.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters. It must be None if `distance_threshold` is given.
    metric : str or callable, default="euclidean"
        The distance between samples.

        - "euclidean", "cosine" and "haversine" suit every linkage. Under the last two, Ward's method clusters the
          samples' unit vectors, and its heights are in the units of those.
        - The other linkages also take any name that SciPy's `cdist` knows, or a function of two samples.
        - With "precomputed", `X` holds the distances. For single linkage it may be a sparse graph of the short ones,
          whose separate parts merge at an infinite height.

    memory : str, joblib.Memory or None, default=None
        Accepted for compatibility with scikit-learn, and has no effect. Use `cut` to try other cuts.
    connectivity : {array-like, sparse matrix} of shape (n_samples, n_samples) or callable, default=None
        A graph of the samples, or a function that makes one from X, for Ward's method. Two clusters may then merge only
        if it links a sample of one to a sample of the other, in either direction. Heights need not rise. If the graph
        is in several parts, every two are linked at their closest samples, with a warning.
    compute_full_tree : "auto" or bool, default="auto"
        Accepted for compatibility with scikit-learn, and has no effect.
    linkage : {"ward", "single", "average", "complete"}, default="ward"
        How the distance between two clusters is measured.

        - "ward" merges the two that add least to the sum of squared distances to the clusters' means. It finds compact
          clusters of like sizes.
        - "single" takes the closest two samples. It follows any shape, but a thin bridge joins two clusters.
        - "average" takes the mean distance between their samples, and "complete" the greatest.

        The first two take memory in proportion to the samples, and run on any device. The last two hold the distance
        between every two samples, on the CPU, and so does Ward's method on a sparse X.
    distance_threshold : float, default=None
        The height at or above which clusters are not merged. If it is given, `n_clusters` must be None.
    compute_distances : bool, default=False
        Accepted for compatibility with scikit-learn, and has no effect. `distances_` is always set.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever the data lies. `fit` always runs on
        `device`; other methods use that device only if it is present. Results are the same kind of array as the input.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        The cluster of each sample. It is -1 only for a sample of weight 0 that holds NaN or has no sample in reach, and
        for a zero vector under cosine.
    n_clusters_ : int
        The number of clusters.
    children_ : int64 array of shape (n_samples - 1, 2)
        The two nodes that each merge joins. A node under `n_samples` is that sample, and merge i makes the node
        ``n_samples + i``.
    distances_ : float64 array of shape (n_samples - 1,)
        The height of each merge. For Ward's method, it is the root of twice what the merge adds to the sum of squares.
    n_leaves_ : int
        The number of samples.
    n_connected_components_ : int
        The number of parts that `connectivity` had, or 1 without it.
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. Defined only if the columns of `X` all have string names.

    References
    ----------
    Müllner, "Modern hierarchical, agglomerative clustering algorithms", arXiv 1109.2378, 2011.

    Examples
    --------
    >>> from gpuclust import AgglomerativeClustering
    >>> model = AgglomerativeClustering(2).fit([[0], [1], [10], [13], [18]])
    >>> model.labels_
    array([0, 0, 1, 1, 1], dtype=int32)
    >>> model.cut(n_clusters=3).labels_
    array([0, 0, 1, 1, 2], dtype=int32)
    >>> model.predict([[2], [16]])
    array([0, 1], dtype=int32)
    """

    labels_: Array
    children_: Array
    distances_: Array
    _metric: Any
    _metric_params: dict[str, Any] | None
    _parents: Array  # of the tree's nodes
    _present: Array  # the numbers of the rows of positive weight
    _unlabelled: Array  # the numbers of the rows whose label is -1
    _members: Array  # the numbers of the rows that `predict` searches
    _rows: Array  # those rows; with precomputed distances, a column of zeros that stands in for them
    _residuals: Array  # the error of rounding integers past 2**53 to `_rows`, or None
    _row_hashes: HostArray | None  # lets `predict` recognise fitted rows where their distances alone can't

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree of merges, and cut it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
            The samples or, with `metric="precomputed"`, the distances between them.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 doesn't shape
            the tree, and joins its nearest sample at height 0. It may hold NaN, and then gets the label -1.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If there are fewer than 2 samples, fewer of positive weight than `n_clusters`, or the linkage can't use the
            metric or the connectivity.
        MemoryError
            If the linkage needs the distance between every two samples, and those don't fit.
        """
        n_clusters, threshold = _checked_cut(self.n_clusters, self.distance_threshold)
        metric = any_metric(self.metric)
        self._check_choices(metric)
        with metric.open(X, sample_weight, self.device).fittable() as rows:
            _check_size(rows, n_clusters)
            metric = metric.fitted_to(rows)
            members = Members.of(rows, metric, self.linkage, has_links=self.connectivity is not None)
            merges, n_components = self._merges(X, members)
            merges, unlabelled = _with_other_rows(merges, members)
            parents = tree.node_parents(merges)
            n_clusters = n_clusters or _count_at(merges.lengths, threshold, rows.n_present)
            self._store_fit(
                rows,
                labels_=rows.result(_labels(parents, n_clusters, members.present, unlabelled)),
                n_clusters_=n_clusters,
                children_=rows.result(tree.children_of(parents)),
                distances_=rows.result(merges.lengths),
                n_leaves_=rows.n_rows,
                n_connected_components_=n_components,
                _parents=parents,
                _present=members.present,
                _unlabelled=unlabelled,
                **_state_for_predict(members),
            )
        return self

    def _merges(self, X: Any, members: Members) -> tuple[Edges, int]:
        """Return the merges of the members, and the number of parts that `connectivity` has."""
        links = None
        if self.connectivity is not None:
            graph = self.connectivity(X) if callable(self.connectivity) else self.connectivity
            links = as_links(graph, members.rows.n_rows, to_host(members.present))
        if members.numbers.shape[0] == 1:
            return Edges(members.weights[:0], members.numbers[:0], members.numbers[:0]), 1
        if links is not None:
            return linkages.linked_ward(members, links)
        if self.linkage == "ward":
            return linkages.ward_linkage(members), 1
        if self.linkage == "single":
            return linkages.single_linkage(members), 1
        return linkages.matrix_linkage(members, self.linkage), 1

    def predict(self, X: Any) -> Array:
        """Give each new sample the cluster of its nearest fitted sample.

        So predicting the fitted samples gives `labels_`, unless identical ones are in different clusters. That happens
        only with `connectivity`, or with more clusters than distinct samples. They then all get the label of the first.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or (n_queries, n_samples)
            The new samples or, with `metric="precomputed"`, their distances to the fitted samples.

        Returns
        -------
        int32 array of shape (n_queries,)
            The cluster of each sample, or -1 if no fitted sample is in reach, as none is of a zero vector under cosine.
        """
        self._check_fitted()
        metric = any_metric(self._metric, self._metric_params)
        with self._new_queries(X, metric, self._rows) as rows:

            def build() -> NeighborIndex:
                if metric.is_given:
                    return PRECOMPUTED.index_of_columns(self._members)
                return index_for_queries(rows, metric, self._rows, self._residuals)

            xp = rows.xp
            index = self._index_for(rows, build, private=(self._rows,))
            nearest, is_in_reach = _nearest(index, metric, queries_for(index, metric, rows.whole))
            labels = xp.take(rows.on_device(self.labels_), xp.take(rows.on_device(self._members), nearest))
            labels = xp.where(is_in_reach, labels, -1)
            return rows.result(self._with_known_labels(rows, metric, self._row_hashes, labels))

    def cut(self, *, n_clusters: int | None = None, distance_threshold: float | None = None) -> Self:
        """Return the model that a fit with another cut would give, without fitting. This model doesn't change.

        Parameters
        ----------
        n_clusters : int, default=None
            The number of clusters. Give either this or `distance_threshold`.
        distance_threshold : float, default=None
            The height at or above which clusters are not merged.

        Returns
        -------
        AgglomerativeClustering
            A fitted model that shares this one's tree, and has its own `labels_`, `n_clusters_` and `predict`.
        """
        self._check_fitted()
        count, threshold = _checked_cut(n_clusters, distance_threshold)
        n_present = self._present.shape[0]
        _check_count(count, n_present)
        with current_device(self._parents):
            count = count or _count_at(placed_like(self.distances_, self._parents), threshold, n_present)
            labels = placed_like(_labels(self._parents, count, self._present, self._unlabelled), self.labels_)
        model = object.__new__(type(self))  # `copy` would go through the pickled state, and so through the host
        settings = {"n_clusters": n_clusters, "distance_threshold": distance_threshold}
        model.__dict__ = vars(self) | settings | {"labels_": labels, "n_clusters_": count}
        return model

    def linkage_matrix(self) -> HostArray:
        """Return the tree in the form that the functions of `scipy.cluster.hierarchy` take.

        Returns
        -------
        float64 ndarray of shape (n_samples - 1, 4)
            For each merge, its two children, its height, and the number of samples under it, whatever their weights.
            It is a NumPy array on every device.
        """
        self._check_fitted()
        with current_device(self._parents):
            counts = tree.row_counts(self._parents)[self.n_leaves_ :]
        return np.column_stack([to_host(x) for x in (self.children_, self.distances_, counts)])

    def _check_choices(self, metric: Metric) -> None:
        """Check the parameters that `fit` doesn't check as it reads them, and that they suit each other."""
        check_choice(self.linkage, "linkage", ("ward", "single", "average", "complete"))
        check_choice(self.compute_full_tree, "compute_full_tree", ("auto", True, False))
        check_choice(self.compute_distances, "compute_distances", (True, False))
        if not (isinstance(self.memory, str | None) or hasattr(self.memory, "cache")):
            raise ValueError(f"memory must be None, a path or a joblib.Memory, got {self.memory!r}.")
        if self.linkage == "ward" and not metric.has_points:
            raise ValueError(
                f"Ward's method needs means, so metric must be 'euclidean', 'cosine' or 'haversine', got "
                f"{self.metric!r}. The linkages 'single', 'average' and 'complete' take any metric."
            )
        if self.linkage != "ward" and self.connectivity is not None:
            raise ValueError(f"connectivity works only with linkage='ward', got linkage={self.linkage!r}.")


def _checked_cut(n_clusters: Any, threshold: Any) -> tuple[int | None, float]:
    """Check the two parameters that say where to cut. Return the count, or else None and the height."""
    if (n_clusters is None) == (threshold is None):
        raise ValueError(
            "Exactly one of n_clusters and distance_threshold must be given, and the other must be None; got "
            f"n_clusters={n_clusters!r} and distance_threshold={threshold!r}."
        )
    if threshold is None:
        return check_count(n_clusters, "n_clusters"), math.inf
    return None, check_distance(threshold, "distance_threshold")


def _check_size(rows: Rows, n_clusters: int | None) -> None:
    """Refuse rows that are too few for a tree or for the clusters, or too many for the memory."""
    if rows.n_rows < 2:
        raise ValueError(f"A tree of merges needs at least 2 rows, got n_samples={rows.n_rows}.")
    _check_count(n_clusters, rows.n_present)
    require_memory(BYTES_PER_ROW * rows.n_rows, f"The tree of {rows.n_rows:,} rows", rows.X)


def _check_count(n_clusters: int | None, n_present: int) -> None:
    if n_clusters is not None and n_clusters > n_present:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the number of rows of positive weight, n_samples={n_present}."
        )


def _count_at(heights: Array, threshold: float, n_present: int) -> int:
    """Return how many clusters the merges under this height leave. A row of weight 0 is never one of its own."""
    return min(1 + int(namespace(heights).count_nonzero(heights >= threshold * (1 - ROUNDING))), n_present)


def _labels(parents: Array, n_clusters: int, present: Array, unlabelled: Array) -> Array:
    return written_at(tree.cut(parents, n_clusters, present), unlabelled, -1)


def _nearest(index: NeighborIndex, metric: Metric, queries: SearchPoints) -> tuple[Array, Array]:
    """Return each query's nearest row in the index, or any row if none is in reach, and whether one is."""
    squared, nearest = index.k_nearest(1, queries)
    xp = namespace(squared)
    is_in_reach = metric.from_squares(squared[:, 0]) < metric.greatest_distance + 1
    return xp.where(is_in_reach, nearest[:, 0], 0), is_in_reach


def _with_other_rows(merges: Edges, members: Members) -> tuple[Edges, Array]:
    """Extend the members' merges to all the rows. Also return the numbers of the rows that get no label.

    Each other row joins a member first, at height 0: a row of weight 0 joins the nearest, and then a repeat its first
    copy. So no cut leaves a row of weight 0 alone.
    """
    rows = members.rows
    xp = rows.xp
    is_repeat = xp.take(members.repeats.firsts, members.repeats.places) != row_numbers(members.present)
    others = members.present[is_repeat]
    joined = members.repeats.places[is_repeat]
    unlabelled = others[:0]
    if rows.n_present < rows.n_rows:
        (absent,) = xp.nonzero(rows.weights == 0)
        queries = members.metric.query_points(rows.whole.take(absent))
        nearest, is_in_reach = _nearest(members.index, members.metric, queries)
        unlabelled = absent[~is_in_reach if rows.is_blank is None else ~is_in_reach | xp.take(rows.is_blank, absent)]
        others = xp.concat([absent, others])
        joined = xp.concat([xp.astype(nearest, joined.dtype), joined])
    all_merges = Edges(
        lengths=xp.concat([xp.zeros_like(others, dtype=xp.float64), merges.lengths]),
        firsts=xp.take(members.numbers, xp.concat([xp.astype(joined, xp.int32), merges.firsts])),
        seconds=xp.concat([xp.astype(others, xp.int32), xp.take(members.numbers, merges.seconds)]),
    )
    return all_merges, unlabelled


def _state_for_predict(members: Members) -> dict[str, Any]:
    """Return the private attributes from which `predict` builds its index."""
    rows, metric = members.rows, members.metric
    if metric.is_given:
        searched = np.zeros((len(members.numbers), 1))
        residuals = None
    else:
        searched = rows.result(rows.as_float_dtype(members.block.X))
        residuals = map_arrays(rows.result, members.block.residuals)
    return {
        "_metric": metric.name,
        "_metric_params": metric.params,
        "_members": members.numbers,
        "_rows": searched,
        "_residuals": residuals,
        "_row_hashes": metric.hashes_to_keep(rows, reach=-math.inf),
    }
