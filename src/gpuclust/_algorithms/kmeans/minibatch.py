"""The MiniBatchKMeans estimator."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from gpuclust._algorithms.kmeans.assignment import assigned, lasting_labels, nearest_labels
from gpuclust._algorithms.kmeans.batches import read_batches
from gpuclust._algorithms.kmeans.fit import Search
from gpuclust._algorithms.kmeans.minibatch_fit import (
    SUMMARY_ITERATIONS,
    StreamFit,
    add_batch,
    cluster_by_sample,
    cluster_stream,
)
from gpuclust._algorithms.kmeans.model import CenterModel
from gpuclust._algorithms.kmeans.seeding import check_cluster_count, warn_of_few_distinct_rows
from gpuclust._algorithms.kmeans.stream import Stream, plain
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Summary
from gpuclust._data.parameters import check_choice, check_count, check_real, check_verbose, with_verbosity
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, namespace, to_host

# `partial_fit` clusters for few iterations and to a loose tolerance, since later batches go on improving the centres.
BATCH_ITERATIONS = 6
BATCH_TOL = 1e-2


class MiniBatchKMeans(CenterModel):
    """Cluster a stream of batches by k-means, or approximate k-means quickly on large data.

    The samples are condensed into a small weighted summary, and that is clustered. So rare, distant groups survive, and
    the order of the samples matters little. Use `fit` for data that is all at hand, `fit_batches` for an iterable that
    is read once, and `partial_fit` to have centroids after every batch.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters, and so of centroids.
    init : {"k-means++", "random"}, array-like of shape (n_clusters, n_features) or callable, default="k-means++"
        How to choose the starting centroids.

        - "k-means++" spreads them out by greedy k-means++. Above 128 clusters, it draws many at a time.
        - "random" draws samples by weight.
        - An array gives the centroids themselves.
        - A callable is called as ``init(X, n_clusters, random_state=...)``, and returns them. It gets the points
          of the summary, on the device that computes, and a ``RandomState``.
    n_init : int or "auto", default="auto"
        How many starts to try. The one that reaches the lowest inertia is kept. "auto" is 10 for "random" and for a
        callable, and otherwise 1. Centroids given as an array always run once.
    max_iter : int, default=2
        The most iterations of Lloyd's algorithm over all samples, with which `fit` ends. Streams don't use it.
    batch_size : int, default=1024
        The least number of streamed samples that are held as they are before being condensed. It doesn't limit the
        size of the batches that you pass.
    tol : float, default=1e-4
        Stop once the centroids' summed squared movement is at most `tol` times the variance within clusters, per
        feature. The summary is clustered to a tolerance of at least 1e-3, or 1e-2 in `partial_fit`.
    refine : bool or "auto", default="auto"
        Whether to try, on the summary, moving the least useful centroids to the clusters with the most error, and keep
        each move that lowers the inertia. "auto" refines unless `init` is an array or a callable.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance between samples.

        - "euclidean" is ordinary k-means.
        - "cosine" is spherical k-means. Centroids have length 1, and distances and the inertia use 1 - cos.
        - "haversine" takes latitude and longitude in radians, and gives centroids in the same form. Distances are
          angles, and the inertia sums squared chords of the unit sphere.
    verbose : int, default=0
        If positive, print the inertia at each iteration of `fit`, and after each call of `partial_fit` or
        `fit_batches`.
    compute_labels : bool, default=True
        Whether `fit` and `partial_fit` set `labels_`.
    random_state : int, Generator, RandomState or None, default=None
        The source of the random draws for sampling, seeding and refining. Pass an int for the same result on every
        run.
    max_no_improvement : int or None, default=10
        Accepted for compatibility with scikit-learn, and has no effect.
    init_size : int or None, default=None
        Accepted for compatibility with scikit-learn, and has no effect.
    reassignment_ratio : float, default=0.01
        Accepted for compatibility with scikit-learn, and has no effect.
    device : {"cpu", "cuda", "cuda:N", "auto"} or None, default=None
        Where to compute. "auto" is a GPU if one works, and otherwise the CPU. None is the configured default device,
        or else where X lies. A new fit or stream always runs on `device`. Other methods, and later calls of
        `partial_fit`, use it only if it is present. Results come back in the same kind of array as X.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centroids, as float64. If you set or edit them, `partial_fit` goes on from yours.
    labels_ : array of shape (n_samples,)
        The nearest centroid of each sample last passed to `fit` or `partial_fit`, as int32. A sample of weight 0 that
        holds NaN has the label -1. It is not set by `fit_batches`, or if `compute_labels` is False.
    inertia_ : float
        The weighted sum of squared distances from the samples to their centroids. It is exact after `fit`. For a
        stream, it is an estimate over all the samples so far, which errs high.
    n_steps_ : int
        The number of batches so far. `fit` counts one for each `batch_size` samples of each iteration.
    n_iter_ : int
        The number of iterations of Lloyd's algorithm: over all samples after `fit`, and for a stream, over its summary
        when that was last clustered.
    metric_ : str
        The metric that the fit used, which the other methods also use.
    gamma_ : float
        The default steepness of the scores that `affinity` returns.
    n_features_in_ : int
        The number of features seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. It is set only if X has column names that are all strings.

    Examples
    --------
    >>> from gpuclust import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, random_state=0).fit_batches([[[0], [1]], [[2]], [[50], [52]]])
    >>> sorted(model.cluster_centers_[:, 0].tolist())
    [1.0, 51.0]
    """

    _stream: dict[str, Any]  # a `Stream`'s fields, and the seed for what comes next

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array | Callable[..., Array] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 2,
        batch_size: int = 1024,
        tol: float = 1e-4,
        refine: bool | str = "auto",
        metric: str = "euclidean",
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        reassignment_ratio: float = 0.01,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.tol = tol
        self.refine = refine
        self.metric = metric
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.reassignment_ratio = reassignment_ratio
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X afresh, in a few passes over it.

        A weighted subsample is clustered, and at most `max_iter` iterations over all samples follow. `partial_fit` can
        go on from the result.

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
            holds NaN or infinity.
        """
        with with_verbosity(self.verbose), self._training_dataset(X, sample_weight) as rows:
            self._fit(rows)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster X afresh, and return each sample's label, even if `compute_labels` is False.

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
        array of shape (n_samples,)
            The index of each sample's nearest centroid, as int32.
        """
        with with_verbosity(self.verbose), self._training_dataset(X, sample_weight) as rows:
            self._fit(rows)
            return self.labels_ if self.compute_labels else nearest_labels(rows, self._centers(rows))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add one batch to the stream so far, and update the centroids.

        Each centroid moves to the mean of the samples that have joined it. The summary is clustered again whenever the
        stream has grown fourfold, or batches fit much worse than the earlier ones did. If you have set or edited
        `cluster_centers_`, the stream goes on from those.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The batch. The first needs at least `n_clusters` samples of positive weight, unless you have set
            `cluster_centers_`.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. None weighs all equally. A sample of weight 0 is labelled but moves
            no centroid. It may hold NaN, and then gets the label -1.

        Returns
        -------
        self
            The updated estimator.

        Raises
        ------
        ValueError
            If the first batch is too small, or if `n_clusters`, `metric` or the features have changed within the
            stream.
        """
        if hasattr(self, "cluster_centers_"):
            self._continue_stream(X, sample_weight)
        else:
            self._start_stream(X, sample_weight)
        return self

    def fit_batches(self, batches: Iterable[Any]) -> Self:
        """Cluster a stream of batches afresh, reading it once.

        The batches are condensed as they arrive, and clustered only at the end. `labels_` is not set.

        Parameters
        ----------
        batches : iterable
            Each batch is an array-like or sparse matrix of shape (n_samples, n_features), or a tuple
            ``(X, sample_weight)``. The lists ``[X]`` and ``[X, weights]`` that a torch ``DataLoader`` yields also work,
            if the weights are floats. Batches may have any size, and empty ones are skipped.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a batch is invalid, or all together have fewer than `n_clusters` samples of positive weight. A list whose
            second item is not floats is refused, because those values may be class labels.
        """
        search = self._summary_search(self.random_state)
        stream, last_rows, n_batches = read_batches(batches, search, self.batch_size, self.device)
        with last_rows:
            fitted = cluster_stream(stream, last_rows, search)
            self._store_stream(last_rows, fitted, search, n_steps=n_batches, is_whole=True)
        return self

    def _fit(self, rows: Dataset) -> None:
        search = self._summary_search(self.random_state)
        max_iter = check_count(self.max_iter, "max_iter")
        check_cluster_count(search.k, rows)
        rows = search.on_needed_columns(rows)
        found, stream = cluster_by_sample(rows, search, max_iter)
        self._store_clustering(
            rows,
            found,
            search.metric,
            with_labels=self.compute_labels,
            _stream=_saved_stream(stream, search, search.metric.as_rows(found.centers)),
            n_steps_=self._count_steps(found.n_iter, rows.n_rows),
        )

    def _start_stream(self, X: Any, sample_weight: Any) -> None:
        """Start a stream from its first batch, and cluster it."""
        search = self._batch_search(self.random_state)
        with self._training_dataset(X, sample_weight) as rows:
            check_cluster_count(search.k, rows)
            rows = search.on_needed_columns(rows)
            stream = Stream().beside(rows).with_rows(rows, search.k, self.batch_size, search.generator)
            fitted = cluster_stream(stream, rows, search)
            self._store_stream(assigned(rows, search.k), fitted, search, n_steps=1)

    def _continue_stream(self, X: Any, sample_weight: Any) -> None:
        """Add a batch to the stream so far, and update the centres."""
        stream, seed = self._stream_so_far()
        search = self._batch_search(seed)
        with self._new_dataset(X, sample_weight) as rows:
            # A sparse batch, the stream and the centres must all be brought to the same columns.
            shown = self._current_centers(rows)
            rows = rows.on_used_columns(*stream.used_columns(rows.n_features), shown)
            shown = rows.columns.narrowed(rows.on_device(shown))
            stream = stream.beside(rows)

            fitted, batch = add_batch(stream, rows, shown, getattr(self, "n_iter_", 0), search, self.batch_size)
            self._store_stream(batch, fitted, search, n_steps=getattr(self, "n_steps_", 0) + 1)

    def _stream_so_far(self) -> tuple[Stream, Any]:
        """Return the saved stream and its seed. The stream is empty if the centres were set without a fit."""
        if self.n_clusters != np.shape(self.cluster_centers_)[0] or self.metric != self._fitted_metric().name:
            raise ValueError(
                "n_clusters and metric can't change within a stream. Start a new one with a clone, or call fit."
            )
        saved = getattr(self, "_stream", None)
        if saved is None:
            return Stream(), self.random_state
        return Stream._make(saved[field] for field in Stream._fields), saved["seed"]

    def _summary_search(self, random_state: Any) -> Search:
        """Check the parameters, and return the search with which `fit` and `fit_batches` cluster a summary."""
        check_verbose(self.verbose)
        check_count(self.batch_size, "batch_size")
        check_choice(self.compute_labels, "compute_labels", (True, False))
        check_real(self.reassignment_ratio, "reassignment_ratio", at_least=0)
        if self.max_no_improvement is not None:
            check_count(self.max_no_improvement, "max_no_improvement", least=0)
        if self.init_size is not None:
            check_count(self.init_size, "init_size")
        return self._search(random_state, SUMMARY_ITERATIONS)

    def _batch_search(self, random_state: Any) -> Search:
        """Check the parameters, and return the quicker, rougher search that `partial_fit` uses."""
        search = self._summary_search(random_state)
        search.max_iter = BATCH_ITERATIONS
        search.tol = max(search.tol, BATCH_TOL)
        search.is_quick = True
        return search

    def _store_stream(
        self, rows: Dataset, fitted: StreamFit, search: Search, *, n_steps: int, is_whole: bool = False
    ) -> None:
        """Store a stream's centres as the fit, and label `rows`, which is its latest batch as an assigned dataset.

        `is_whole` says that the stream has ended. Then no rows are labelled, and empty clusters bring a warning.
        """
        stream, points, n_iter = fitted
        metric = search.metric
        moments = Moments(*stream.moments)
        inertia = max(float(rows.xp.sum(moments.errors(points))) + stream.scatter, 0.0)
        centers = metric.as_rows(points)
        more = {"n_steps_": n_steps}
        if self.compute_labels and not is_whole:
            more["labels_"] = lasting_labels(rows, metric.valid_centers(centers, "cluster_centers_"))
        if self.verbose:
            print(f"After batch {n_steps}, the stream's inertia is about {metric.inertia(inertia):.8g}")
        if is_whole and (n_filled := int(rows.xp.count_nonzero(moments.weights))) < search.k:
            warn_of_few_distinct_rows(n_filled, search.k)
        mean_square = inertia / (stream.weight or 1)
        saved = _saved_stream(stream, search, centers)
        self._store_centers(rows, centers, inertia, mean_square, metric, n_iter_=n_iter, _stream=saved, **more)

    def _count_steps(self, n_iter: int, n_rows: int) -> int:
        """Return how many batches of `batch_size` rows it takes to pass over all rows `n_iter` times."""
        return n_iter * -(-n_rows // self.batch_size)

    def _migrate_from_format_1(self) -> None:
        """Add `n_steps_`, and make a stream of the single summary that format 1 held."""
        self.n_steps_ = self._count_steps(self.n_iter_, len(getattr(self, "labels_", [0])))
        stream = Stream(parts=(plain(Summary(**self._stream["summary"])),))
        self._stream = stream._asdict() | {"seed": self._stream["seed"]}

    def _migrate_from_format_2(self) -> None:
        """Convert the stream's moments to means and scatters. Format 2 held them as offsets from one of the rows."""
        if hasattr(self, "_stream") and self._stream["moments"] is not None:
            anchors, weights, sums, squares = self._stream["moments"]
            offsets = sums / np.where(weights > 0, weights, 1)[:, None]
            scatters = np.maximum(squares - np.sum(sums * offsets, axis=1), 0)
            self._stream = self._stream | {"moments": (anchors + offsets, weights, scatters)}

    def _migrate_from_format_3(self) -> None:
        """Add the stream's columns and its copy of the centres, which format 3 lacked."""
        if hasattr(self, "_stream"):
            self._stream = self._stream | {"columns": None, "shown_centers": np.array(to_host(self.cluster_centers_))}


def _saved_stream(stream: Stream, search: Search, centers: Array) -> dict[str, Any]:
    """Return the stream as a model keeps it: its fields, a copy of the model's centres, and the next batch's seed."""
    shown = namespace(centers).asarray(centers, copy=True)
    return stream._asdict() | {"shown_centers": shown, "seed": search.starts.next_seed()}
