"""The KMeans estimator."""

from collections.abc import Callable
from typing import Any, Self

from gpuclust._algorithms.kmeans.assignment import exact_labels
from gpuclust._algorithms.kmeans.fit import Search, finished
from gpuclust._algorithms.kmeans.limits.search import LimitedSearch
from gpuclust._algorithms.kmeans.limits.shortlist import members_of
from gpuclust._algorithms.kmeans.limits.sizes import SizeLimits, check_size_limits, cluster_sizes
from gpuclust._algorithms.kmeans.model import CenterModel
from gpuclust._algorithms.kmeans.seeding import check_cluster_count
from gpuclust._data.dataset import Dataset
from gpuclust._data.parameters import check_choice, check_count, with_verbosity
from gpuclust._runtime.arrays import Array


class KMeans(CenterModel):
    """Cluster samples around k centroids by Lloyd's algorithm, with exact labels and float64 centroids.

    k-means seeks the centroids of least inertia, which is the sum of squared distances from each sample to its nearest
    centroid. On large X, the search for a good start runs on a weighted subsample, and Lloyd's algorithm then finishes
    on all samples. X may also be sparse, a memory-mapped array of any size, or a Dask array.

    Sums over samples are exact. So under "euclidean" and "cosine", a seed gives the same bits on the CPU and on a GPU.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, and so of centroids.
    size_min : int, default=None
        The fewest samples that a cluster may have in `labels_`. None sets no limit. See Notes.
    size_max : int, default=None
        The most samples that a cluster may have in `labels_`. None sets no limit. See Notes.
    init : {"k-means++", "random"}, array-like of shape (n_clusters, n_features) or callable, default="k-means++"
        How to choose the starting centroids.

        - "k-means++" spreads them out by greedy k-means++. Above 128 clusters, it draws many at a time.
        - "random" draws samples by weight.
        - An array gives the centroids themselves.
        - A callable is called as ``init(X, n_clusters, random_state=...)``, and returns them. It gets the samples
          of positive weight, on the device that computes, and a ``RandomState``. Of data beyond memory, it gets a
          subsample.
    n_init : int or "auto", default="auto"
        How many starts to try. The one that reaches the lowest inertia is kept. "auto" is 10 for "random" and for a
        callable, and otherwise 1, or 3 where size limits bind on up to 64 clusters. Centroids given as an array always
        run once.
    max_iter : int, default=300
        The most iterations in one run of Lloyd's algorithm.
    tol : float, default=1e-4
        Stop once the centroids' summed squared movement is at most `tol` times the variance within clusters, per
        feature. At 0, stop when no label changes.
    refine : bool or "auto", default="auto"
        Whether to try, after Lloyd's algorithm, moving the least useful centroids to the clusters with the most error,
        and keep each move that lowers the inertia. Later iterations then use momentum. "auto" refines unless `init` is
        an array or a callable. False is plain Lloyd.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance between samples.

        - "euclidean" is ordinary k-means.
        - "cosine" is spherical k-means. Centroids have length 1, and distances and the inertia use 1 - cos.
        - "haversine" takes latitude and longitude in radians, and gives centroids in the same form. Distances are
          angles, and the inertia sums squared chords of the unit sphere.
    verbose : int, default=0
        If positive, print the inertia at each iteration.
    random_state : int, Generator, RandomState or None, default=None
        The source of the random draws for sampling, seeding and refining. Pass an int for the same result on every
        run.
    copy_x : bool, default=True
        Accepted for compatibility with scikit-learn, and has no effect. X is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted for compatibility with scikit-learn, and has no effect.
    device : {"cpu", "cuda", "cuda:N", "auto"} or None, default=None
        Where to compute. "auto" is a GPU if one works, and otherwise the CPU. None is the configured default device,
        or else where X lies. A fit always runs on `device`, and other methods use it only if it is present. Results
        come back in the same kind of array as X.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centroids, as float64.
    labels_ : array of shape (n_samples,)
        The index of each training sample's nearest centroid, as int32, equal to ``predict(X)``. Under size
        limits, the labels obey those, and so may differ from it. A sample of weight 0 that holds NaN has the label -1.
    inertia_ : float
        The weighted sum of squared distances from the training samples to their centroids, as `labels_` gives them.
    n_iter_ : int
        The number of iterations of Lloyd's algorithm over all samples, not counting any refining. On a very large
        problem, refining may start after seven iterations. Where size limits bind, it counts the iterations under them.
    metric_ : str
        The metric that the fit used, which the other methods also use.
    gamma_ : float
        The default steepness of the scores that `affinity` returns.
    n_features_in_ : int
        The number of features seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. It is set only if X has column names that are all strings.

    Notes
    -----
    `labels_` and `fit_predict` obey `size_min` and `size_max` exactly. `predict` and the other methods know nothing of
    them, and use the nearest centroid.

    If the ordinary fit meets the limits, it is the result. Otherwise no cluster is left empty, and `labels_` has the
    least inertia that the limits allow for `cluster_centers_`, up to float64's rounding.

    The limits count samples of positive weight, whatever their weights, which only scale their squared distances. A
    sample of weight 0 is not counted, and gets its nearest centroid. X must fit in memory, and can't be a Dask array.

    Examples
    --------
    >>> from gpuclust import KMeans
    >>> model = KMeans(2, init=[[0, 0], [9, 0]]).fit([[0, 0], [0, 2], [9, 0], [9, 4]])
    >>> model.cluster_centers_
    array([[0., 1.],
           [9., 2.]])
    >>> model.predict([[8, 8]])
    array([1], dtype=int32)
    >>> KMeans(2, size_max=2, init=[[0], [9]]).fit_predict([[0], [1], [2], [9]])
    array([0, 0, 1, 1], dtype=int32)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: int | None = None,
        size_max: int | None = None,
        init: str | Array | Callable[..., Array] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        refine: bool | str = "auto",
        metric: str = "euclidean",
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.refine = refine
        self.metric = metric
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centroids of X, and label each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to cluster. They may also be a memory-mapped array of any size, or a Dask array.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. None weighs all equally. A sample of weight 0 is labelled but moves
            no centroid. It may hold NaN, and then gets the label -1.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is out of range, X has fewer than `n_clusters` samples of positive weight, or one of those
            holds NaN or infinity. Also if no clustering can meet the size limits, or they are set for data beyond
            memory.
        """
        # A callable is promised float32 in place of 16-bit floats, and only the search without limits reads those.
        keeps_16_bits = not callable(self.init) and self.size_min is None and self.size_max is None
        with with_verbosity(self.verbose), self._training_dataset(X, sample_weight, keeps_16_bits) as rows:
            self._fit(rows)
        return self

    def _fit(self, rows: Dataset) -> None:
        check_choice(self.copy_x, "copy_x", (True, False))
        check_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        search = self._search(self.random_state, check_count(self.max_iter, "max_iter"))
        check_cluster_count(search.k, rows)
        rows = search.on_needed_columns(rows)
        if self.size_min is None and self.size_max is None:
            self._store_clustering(rows, search.cluster(rows), search.metric)
        else:
            self._fit_within(check_size_limits(self.size_min, self.size_max, search.k, rows), rows, search)

    def _fit_within(self, limits: SizeLimits, rows: Dataset, search: Search) -> None:
        """Store the ordinary clustering if it happens to meet the limits, and otherwise find one that does."""
        members = members_of(rows)
        unlimited = search.cluster(rows)
        labels = members.rows.present(exact_labels(unlimited.rows, finished(unlimited, search.metric)[0].centers))
        if limits.allow(cluster_sizes(labels, search.k)):
            self._store_clustering(rows, unlimited, search.metric)
            return
        centers = unlimited.centers
        del unlimited  # frees its bounds

        market, n_iter = LimitedSearch(search, limits, members).cluster(centers, labels)
        mean_square = market.inertia / rows.total_weight
        rows.check_resolved(mean_square)
        self._store_centers(
            rows,
            search.metric.as_rows(market.centers),
            rows.at_given_weights(market.inertia),
            mean_square,
            search.metric,
            n_iter_=n_iter,
            labels_=members.rows.row_result(members.labels_of_all(market.labels, market.centers)),
        )

    def _migrate_from_format_4(self) -> None:
        self.size_min = self.size_max = None
