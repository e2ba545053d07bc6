"""The Leiden estimator."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from gpuclust._algorithms.leiden import levels
from gpuclust._algorithms.leiden.adjacency import given_links, open_adjacency, strongest_nodes
from gpuclust._algorithms.leiden.graph import centralities, undirected_graph
from gpuclust._algorithms.leiden.nodes import Nodes, elected, links_among, nearest_nodes, nodes_of, sample_silhouettes
from gpuclust._algorithms.leiden.optimise import by_size, modularity
from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, check_real, random_generator, with_jobs
from gpuclust._index.protocol import NeighborIndex
from gpuclust._model.indexed import IndexedEstimator, index_for_queries, queries_for
from gpuclust._model.metrics import PRECOMPUTED, Metric, any_metric
from gpuclust._ops.communities import Graph
from gpuclust._runtime.arrays import (
    Array,
    current_device,
    device_of,
    joined,
    map_arrays,
    namespace,
    placed_like,
    row_numbers,
    sparse_rows_like,
    take_rows,
)
from gpuclust._runtime.memory import require_memory, tile_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.scatter import written_at
from gpuclust._runtime.sorting import least_by_label
from gpuclust._runtime.threads import spans

ADJACENCY = "adjacency"
BYTES_PER_LINK = 160  # while the graph is built, for each row and each of its neighbours
BYTES_PER_BALLOT = 64  # in `predict`, for each query and each of its neighbours


class Leiden(ClusterMixin, IndexedEstimator):
    """Find communities in the graph of nearest neighbours, such as the topics among text embeddings.

    Each sample is linked to its nearest neighbours, with weights that fall with distance. The Leiden algorithm then
    finds *communities*: groups with more weight inside them than chance would give. Every sample gets a cluster, and
    their number need not be known.

    Each community is connected in the graph, unless `n_clusters` forces separate parts together. Clusters are numbered
    from the largest down. An integer `random_state` gives the same labels on every device and with any number of
    threads.

    With more than 15,000 distinct dense samples of 16 features or more, the graph is **approximate**: each sample
    searches only the samples near its k-means cell. For an exact graph at any size, pass that of `NearestNeighbors`
    with ``metric="precomputed"``.

    Parameters
    ----------
    n_clusters : int, default=None
        The exact number of clusters to return. None leaves that to `resolution`.
    n_neighbors : int, default=30
        How many neighbours each sample is linked to, or all the others if there are fewer. Fewer let smaller groups
        stand apart, and more give steadier clusters.
    resolution : float or "auto", default="auto"
        How much of the weight that chance would give is held against a community. Higher gives more and smaller
        clusters, and 1 is plain modularity. "auto" tries a range, and keeps the one at which the product of the
        silhouette and the plain modularity is highest. With "precomputed" and "adjacency" there are no features to
        score, so "auto" is 1. It must be "auto" if `n_clusters` is given.
    metric : str or callable, default="euclidean"
        The distance between samples. Use "cosine" for embeddings and TF-IDF.

        - "euclidean", "cosine" and "haversine" run on any device. Any other name that SciPy's `cdist` knows, or a
          function of two samples, runs on the CPU.
        - With "precomputed", `X` holds distances, as a dense matrix or as a sparse graph of the short ones.
        - With "adjacency", `X` is the graph itself: a square matrix of non-negative link weights, in which more means
          closer. It is averaged with its transpose, and `n_neighbors` is not used.

    metric_params : dict, default=None
        Keyword arguments for SciPy's metric, or for the callable.
    random_state : int, Generator or RandomState, default=None
        The source of randomness for the order in which samples move. Pass an integer for a repeatable result.
    n_jobs : int, default=None
        The number of CPU threads. None and -1 use all that the settings allow, and -2 uses all but one.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever the data lies. `fit` always runs on
        `device`; other methods use that device only if it is present. Results are the same kind of array as the input.

    Attributes
    ----------
    labels_ : int32 array of shape (n_samples,)
        The cluster of each sample. It is -1 only for a sample of weight 0 that has no neighbour in reach or holds NaN,
        and for a zero vector under cosine.
    n_clusters_ : int
        The number of clusters.
    resolution_ : float
        The resolution at which the clusters were found.
    modularity_ : float
        The modularity of the clusters at `resolution_`, in the graph that `graph` returns.
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. Defined only if the columns of `X` all have string names.

    References
    ----------
    Traag, Waltman and van Eck, "From Louvain to Leiden: guaranteeing well-connected communities", Scientific Reports 9,
    2019.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import Leiden
    >>> X, _ = make_blobs(600, n_features=20, centers=4, random_state=0)
    >>> model = Leiden(random_state=0).fit(X)
    >>> model.n_clusters_
    4
    >>> int(model.labels_at(n_clusters=8).max()) + 1
    8
    """

    labels_: Array
    _metric: Any
    _metric_params: dict[str, Any] | None
    _n_neighbors: int
    _seed: int  # of the searches that `labels_at` makes
    _graph: tuple[Array, ...]  # the fields of a `Graph`; a pickle names no private class
    _weight_unit: float  # what a weight of 1 in that graph stands for
    _node_labels: Array
    _node_weights: Array | None
    _node_rows: Array  # the number of each node's first row
    _row_nodes: Array  # each row's node; for a row of weight 0, the nearest in its cluster, or -1 if it has no cluster
    _rows: Array  # the nodes' features; where X held none, a column of zeros that stands in for them
    _residuals: Array  # the error of rounding integers past 2**53 to `_rows`, or None

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        n_neighbors: int = 30,
        resolution: float | str = "auto",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_neighbors = n_neighbors
        self.resolution = resolution
        self.metric = metric
        self.metric_params = metric_params
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the graph, and find its communities.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
            The samples or, with the metric "precomputed" or "adjacency", the distances or the links between them.
        y : None
            Ignored. Accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The number of copies that each sample counts as. None counts each as 1. Copies share one node, whose links
            weigh more. A sample of weight 0 is not in the graph, and is labelled as `predict` would label it.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If `n_clusters` exceeds the number of distinct samples of positive weight, or is given with a `resolution`.
        """
        n_clusters, resolution = _checked_fineness(
            self.n_clusters, None if self.resolution == "auto" else self.resolution
        )
        n_neighbors = check_count(self.n_neighbors, "n_neighbors")
        rng = random_generator(self.random_state)
        metric = _metric_named(self.metric, self.metric_params)
        rows = open_adjacency(X, sample_weight, True) if metric is None else metric.open(X, sample_weight, self.device)
        with with_jobs(self.n_jobs), rows.fittable(), progress("Leiden", 2) as advance:
            has_features = metric is not None and not metric.is_given
            nodes = nodes_of(rows, has_features)
            n_nodes = nodes.firsts.shape[0]
            _check_enough_nodes(n_clusters, n_nodes)
            n_links = rows.X.nnz if metric is None else n_nodes * min(n_neighbors, n_nodes)
            require_memory(BYTES_PER_LINK * n_links, f"A graph of {n_links:,} links", rows.X)

            node_rows = rows.whole.take(nodes.firsts) if has_features else None
            if metric is None:
                links = given_links(rows.X, nodes.present)
            else:
                metric = metric.fitted_to(rows)
                links = links_among(_index_of_nodes(rows, nodes, node_rows, metric), metric, n_neighbors, rng)
            graph, weight_unit = undirected_graph(n_nodes, links, nodes.weights)
            del links
            advance()

            if n_clusters is not None:
                level = levels.with_count(graph, n_clusters, rng)
            elif resolution is None and metric is not None and has_features:
                level = levels.clearest(graph, partial(sample_silhouettes, rows, nodes, metric, rng), rng)
            else:
                level = levels.at_resolution(graph, 1.0 if resolution is None else resolution, rng)
            self._store(rows, metric, nodes, node_rows, graph, weight_unit, level, int(rng.integers(2**63)))
        return self

    def _store(
        self,
        rows: Rows,
        metric: Metric | None,
        nodes: Nodes,
        node_rows: Block | None,
        graph: Graph,
        weight_unit: float,
        level: levels.Level,
        seed: int,
    ) -> None:
        """Label the rows of weight 0, and replace the fitted state."""
        xp = rows.xp
        labels = by_size(level.labels, nodes.weights)
        fitted = {
            "_metric": ADJACENCY if metric is None else metric.name,
            "_metric_params": None if metric is None else metric.params,
            "_n_neighbors": int(self.n_neighbors),
            "_node_labels": labels,
            "_node_weights": nodes.weights,
            "_node_rows": nodes.firsts,
            "_rows": np.zeros((graph.n_nodes, 1))
            if node_rows is None
            else rows.result(rows.as_float_dtype(node_rows.X)),
            "_residuals": None if node_rows is None else map_arrays(rows.result, node_rows.residuals),
        }
        row_nodes = written_at(xp.full_like(row_numbers(rows.X), -1), nodes.present, nodes.places)
        if rows.n_present < rows.n_rows:
            draft = Leiden()  # this model must stay as it was until all is done
            draft.__dict__.update(fitted)
            (absent,) = xp.nonzero(rows.weights == 0)
            row_nodes = rows.whole.marked(
                written_at(row_nodes, absent, draft._nodes_for(rows, rows.whole.take(absent)))
            )
        self._store_fit(
            rows,
            labels_=rows.row_result(_at_nodes(labels, row_nodes)),
            n_clusters_=level.n_clusters,
            resolution_=float(level.resolution),
            modularity_=modularity(graph, labels, level.resolution),
            _graph=tuple(graph),
            _weight_unit=rows.at_given_weights(weight_unit),
            _seed=seed,
            _row_nodes=row_nodes,
            **fitted,
        )

    def predict(self, X: Any) -> Array:
        """Assign new samples to the fitted clusters, which don't change.

        Each takes the cluster to which its links would weigh most. A copy of a fitted sample takes that sample's
        cluster, so predicting the training samples gives `labels_`. With "adjacency", or a sparse graph of distances
        that lacks its diagonal, a fitted sample counts as new, and its neighbours may outvote its label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features) or (n_queries, n_samples)
            The new samples or, with the metric "precomputed" or "adjacency", their distances or links to the fitted
            samples.

        Returns
        -------
        int32 array of shape (n_queries,)
            The cluster of each sample, or -1 if it has no neighbour in reach.
        """
        with with_jobs(self.n_jobs), self._open_queries(X) as rows:
            return rows.result(_at_nodes(rows.on_device(self._node_labels), self._nodes_for(rows, rows.whole)))

    def labels_at(self, *, n_clusters: int | None = None, resolution: float | None = None) -> Array:
        """Return a coarser or a finer level of the fit, with no new search for neighbours.

        The levels are nested with `labels_`: a coarser one merges its clusters, and a finer one splits them. The model
        doesn't change.

        Parameters
        ----------
        n_clusters : int, default=None
            The exact number of clusters. Give either this or `resolution`.
        resolution : float, default=None
            The resolution. Under `resolution_` it merges clusters, and above it splits them.

        Returns
        -------
        int32 array of shape (n_samples,)
            The cluster of each fitted sample at that level, numbered from the largest down.
        """
        self._check_fitted()
        if n_clusters is None and resolution is None:
            raise ValueError("labels_at needs either n_clusters or resolution.")
        n_clusters, resolution = _checked_fineness(n_clusters, resolution)
        graph = Graph(*self._graph)
        _check_enough_nodes(n_clusters, graph.n_nodes)
        with with_jobs(self.n_jobs), current_device(graph.ends):
            fitted = levels.Level(self._node_labels, self.n_clusters_, self.resolution_)
            labels = levels.nested_with(fitted, graph, n_clusters, resolution, np.random.default_rng(self._seed))
            return placed_like(_at_nodes(by_size(labels, self._node_weights), self._row_nodes), self.labels_)

    def representatives(self, X: Any = None, *, n_per_cluster: int | None = None) -> Array:
        """Return the most typical samples of each cluster: those that lie deepest in its part of the graph.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features), default=None
            The samples to choose from. Each counts as much as the nearest fitted sample of its predicted cluster. None
            chooses among the fitted samples, which is much quicker, and takes only the first of identical ones.
        n_per_cluster : int, default=None
            How many samples to return for each cluster, most typical first. None returns one, without a second axis.

        Returns
        -------
        int64 array of shape (n_clusters,) or (n_clusters, n_per_cluster)
            Row numbers, with -1 where a cluster has too few members. Ties go to the lowest index.
        """
        self._check_fitted()
        count = 1 if n_per_cluster is None else check_count(n_per_cluster, "n_per_cluster")
        labels = self._node_labels
        with current_device(labels):
            depths = centralities(Graph(*self._graph), labels)
            if X is None:
                chosen = _at_nodes(self._node_rows, _deepest(depths, labels, self.n_clusters_, count))
                return placed_like(chosen[:, 0] if n_per_cluster is None else chosen, self.labels_)
        with with_jobs(self.n_jobs), self._open_queries(X) as rows:
            nodes = self._nodes_for(rows, rows.whole)
            depths = rows.xp.take(rows.on_device(depths), nodes)
            chosen = _deepest(depths, _at_nodes(rows.on_device(labels), nodes), self.n_clusters_, count)
            return rows.result(chosen[:, 0] if n_per_cluster is None else chosen)

    def graph(self) -> Any:
        """Return the graph in which the communities were found.

        Returns
        -------
        CSR matrix of shape (n_samples, n_samples)
            The symmetric weights of the links between different samples. Of identical samples only the first has links,
            and a sample of weight 0 has none. It is CuPy's matrix after a fit of a CuPy array, and otherwise SciPy's.
        """
        self._check_fitted()
        graph = Graph(*self._graph)
        xp = namespace(graph.ends)
        n_rows = self._row_nodes.shape[0]
        with current_device(graph.ends):
            owners, ends = (xp.take(self._node_rows, nodes) for nodes in (graph.link_owners(), graph.ends))
            order = xp.argsort(owners * n_rows + ends, stable=False)
            starts = xp.searchsorted(owners, xp.arange(n_rows + 1, device=device_of(owners)))
            weights = xp.take(graph.weights, order) * self._weight_unit
            return sparse_rows_like(self.labels_, weights, xp.take(ends, order), starts, n_rows)

    def _open_queries(self, X: Any) -> Rows:
        self._check_fitted()
        metric = _metric_named(self._metric, self._metric_params)
        if metric is None:
            return self._checked(open_adjacency(X, None, is_square=False))
        return self._new_queries(X, metric, self._rows)

    def _nodes_for(self, rows: Rows, block: Block) -> Array:
        """Return, for some of these rows, the nearest node in the cluster that each would join, or -1 if none is."""
        xp = rows.xp
        metric = _metric_named(self._metric, self._metric_params)
        labels = rows.on_device(self._node_labels)
        weights = map_arrays(rows.on_device, self._node_weights)
        if metric is None:
            return strongest_nodes(block.X[:, self._node_rows], labels, weights)

        def build() -> NeighborIndex:
            if metric.is_given:
                return PRECOMPUTED.index_of_columns(self._node_rows)
            return index_for_queries(rows, metric, self._rows, self._residuals)

        index = self._index_for(rows, build, private=(self._rows,))
        queries = queries_for(index, metric, block)

        def for_batch(batch: slice) -> Array:
            nearest, says = nearest_nodes(index, metric, queries.take(batch), self._n_neighbors, weights)
            ballots = take_rows(labels, nearest)
            winners = elected(ballots, says)
            first = xp.argmax(xp.astype(ballots == winners[:, None], xp.int8), axis=1, keepdims=True)
            return xp.where(winners < 0, -1, xp.take_along_axis(nearest, first, axis=1)[:, 0])

        batch_size = max(tile_rows(rows.X, BYTES_PER_BALLOT * self._n_neighbors), index.points.n_rows // 8)
        return joined([for_batch(batch) for batch in spans(block.n_rows, batch_size)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.metric == ADJACENCY:
            tags.input_tags.pairwise = tags.input_tags.positive_only = True
        return tags


def _metric_named(name: Any, params: Any) -> Metric | None:
    """Return the metric of this name, or None for a graph that is given as it is."""
    return None if isinstance(name, str) and name == ADJACENCY else any_metric(name, params)


def _checked_fineness(n_clusters: Any, resolution: Any) -> tuple[int | None, float | None]:
    """Check the two parameters that say how fine the clusters are. At most one may be given."""
    if n_clusters is not None and resolution is not None:
        raise ValueError("n_clusters and resolution both say how fine the clusters are. Give only one of them.")
    return (
        None if n_clusters is None else check_count(n_clusters, "n_clusters"),
        None if resolution is None else check_real(resolution, "resolution", at_least=0),
    )


def _check_enough_nodes(n_clusters: int | None, n_nodes: int) -> None:
    if n_clusters is not None and n_clusters > n_nodes:
        raise ValueError(f"n_clusters={n_clusters} is more than the number of distinct rows, n_samples={n_nodes}.")


def _index_of_nodes(rows: Rows, nodes: Nodes, node_rows: Block | None, metric: Metric) -> NeighborIndex:
    """Return an index of the nodes, from their features or else from the distances that X holds."""
    if node_rows is None:
        return metric.index(metric.search_points(rows.whole).take(nodes.firsts))
    return metric.index(metric.search_points(node_rows))


def _at_nodes(values: Array, nodes: Array) -> Array:
    """Return the integer values of some nodes, in an array of any shape, with -1 for a node of -1."""
    return namespace(values).where(nodes < 0, -1, take_rows(values, nodes))


def _deepest(depths: Array, labels: Array, n_clusters: int, count: int) -> Array:
    """Return the places of each cluster's `count` greatest depths, or -1 where it has too few members."""
    least, places = least_by_label(-depths, labels, n_clusters, count)
    return namespace(depths).where(least < math.inf, places, -1)
