"""The MiniBatchKMeans estimator."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from gpuclust._algorithms.kmeans.assignment import assigned, lasting_labels, nearest_labels
from gpuclust._algorithms.kmeans.fit import SAMPLE_TOL, Search
from gpuclust._algorithms.kmeans.lloyd import Clustering, lloyd
from gpuclust._algorithms.kmeans.model import CenterModel
from gpuclust._algorithms.kmeans.refine import affordable_iterations
from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._algorithms.kmeans.seeding import check_cluster_count, warn_of_few_distinct_rows
from gpuclust._algorithms.kmeans.stream import HELD_SUMMARIES, Stream, rows_and_weights, summary_size
from gpuclust._algorithms.kmeans.summary import as_rows, as_they_are, matched_to, pooled
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows, Summary
from gpuclust._data.opening import open_new_dataset
from gpuclust._data.parameters import check_choice, check_count, check_real, with_verbosity
from gpuclust._data.validation import check_values
from gpuclust._model.estimator import Estimator
from gpuclust._ops.sums import Moments
from gpuclust._runtime.arrays import Array, are_equal, namespace, to_host
from gpuclust._runtime.devices import to_device
from gpuclust._runtime.settings import chosen_device

SUMMARY_ITERATIONS, LEAST_ITERATIONS = 300, 4  # on a summary or a sample; the second holds where they are long
BATCH_ITERATIONS, BATCH_TOL = 6, 1e-2  # for `partial_fit`, whose later batches go on improving the centres
SAMPLE_ROWS_PER_CLUSTER, EXTRA_ROWS = 40, 2000  # of the sample that `fit` clusters; more is better and slower
LEAST_ROWS_PER_CLUSTER, AMPLE_SAMPLE = 4, 20_000  # for large k it shrinks towards these, or to a sixth of the rows


class MiniBatchKMeans(CenterModel):
    """k-means for streams, and a quick approximation for large data.

    Rows are condensed into a small weighted summary, and that is clustered. So rare, distant groups
    survive, and the order of the rows matters little.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array or callable, default="k-means++"
        As for `KMeans`, on the summary.
    n_init : int or "auto", default="auto"
    max_iter : int, default=2
        Lloyd iterations over all the rows with which `fit` ends.
    batch_size : int, default=1024
        The least number of streamed rows that are held as they are before being condensed.
    tol : float, default=1e-4
    refine : bool or "auto", default="auto"
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
    verbose : int, default=0
    random_state : int, Generator or RandomState, optional
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        All as for `KMeans`.
    compute_labels : bool, default=True
        Whether to set `labels_`.
    max_no_improvement, init_size, reassignment_ratio
        Accepted as in scikit-learn. None changes anything.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    labels_ : int32 array
        Of the rows last passed to `fit` or `partial_fit`. `fit_batches` sets none.
    inertia_ : float
        Exact after `fit`. For a stream, the summary's estimate over all its rows, which errs high.
    n_steps_ : int
        The batches so far. `fit` counts one for each `batch_size` rows of each iteration.
    n_iter_, gamma_, metric_, n_features_in_, feature_names_in_
        As for `KMeans`.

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
        """Cluster the rows of X afresh, in a few passes. X may be sparse, memory-mapped or on Dask."""
        with with_verbosity(self.verbose), self._training_dataset(X, sample_weight) as rows:
            self._fit(rows)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, and each row's label."""
        with with_verbosity(self.verbose), self._training_dataset(X, sample_weight) as rows:
            self._fit(rows)
            return self.labels_ if self.compute_labels else nearest_labels(rows, self._centers(rows))

    def _fit(self, rows: Dataset) -> None:
        search, max_iter = self._summary_search(self.random_state), check_count(self.max_iter, "max_iter")
        k, rng = check_cluster_count(search.k, rows), search.starts.rng
        rows = search.on_needed_columns(rows)
        size = min(
            SAMPLE_ROWS_PER_CLUSTER * k + EXTRA_ROWS,
            max(rows.n_present // 6, LEAST_ROWS_PER_CLUSTER * k + AMPLE_SAMPLE),
        )
        sample = as_rows(as_they_are(rows)) if rows.n_present <= size else weighted_sample(rows, size, k, rng)
        search.max_iter = int(np.clip(affordable_iterations(sample, k) / 4, LEAST_ITERATIONS, SUMMARY_ITERATIONS))
        rough = self._cluster(search, sample).centers
        found = lloyd(assigned(rows, k), rough, max_iter, search.tol, search.metric)
        stream = Stream(((*matched_to(sample, found),),), columns=rows.columns.kept).clustered(found, 0.0)
        stored = self._stored(stream, search, search.metric.as_rows(found.centers))
        more = {"_stream": stored, "n_steps_": self._steps(found.n_iter, rows.n_rows)}
        self._store_clustering(rows, found, search.metric, self.compute_labels, **more)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch to the stream so far, and update the centres. The first batch needs `n_clusters` rows.

        Each centre moves to the mean of the rows that have joined it. The summary is clustered again whenever the
        stream has grown fourfold, or batches fit much worse than the earlier ones did. If you have set or edited
        `cluster_centers_`, the stream goes on from those.
        """
        if not hasattr(self, "cluster_centers_"):
            return self._start_stream(X, sample_weight)
        if (self.n_clusters, self.metric) != (np.shape(self.cluster_centers_)[0], self._fitted_metric().name):
            raise ValueError(
                "n_clusters and metric can't change within a stream. Start a new one with a clone, or call fit."
            )
        stored = getattr(self, "_stream", None)
        stream = Stream() if stored is None else Stream(*map(stored.__getitem__, Stream._fields))
        search = self._batch_search(self.random_state if stored is None else stored["seed"])
        with self._new_dataset(X, sample_weight) as rows:
            shown = self._current_centers(rows)
            rows = rows.on_used_columns(*stream.used_columns(rows.n_features), shown)
            shown = rows.columns.narrowed(rows.on_device(shown))
            self._continue_stream(stream.beside(rows), rows, shown, search)
        return self

    def _start_stream(self, X: Any, sample_weight: Any) -> Self:
        search = self._batch_search(self.random_state)
        with self._training_dataset(X, sample_weight) as rows:
            check_cluster_count(search.k, rows)
            rows = search.on_needed_columns(rows)
            stream = Stream().beside(rows).with_rows(rows, search.k, self.batch_size, search.generator)
            self._store_stream(assigned(rows, search.k), *self._recluster(stream, rows, search), search, n_steps=1)
        return self

    def _continue_stream(self, stream: Stream, rows: Dataset, shown: Array, search: Search) -> None:
        """Add a batch to the stream. `shown` is `cluster_centers_`, which a user may have changed."""
        are_set = stream.shown_centers is None or not are_equal(shown, stream.shown_centers)
        if are_set:
            check_values(shown, "cluster_centers_")
            shown = rows.xp.asarray(shown, copy=True)
        centers = search.metric.valid_centers(shown, "cluster_centers_")
        batch = assigned(rows, search.k)
        stream = stream.gathered_at(centers) if are_set else stream
        stream = stream.with_rows(rows, search.k, self.batch_size, search.generator).with_batch(batch, centers)
        stream = stream.as_if_clustered() if are_set else stream
        if not are_set and stream.is_due(search.k):
            stream, centers, n_iter = self._recluster(stream, rows, search, centers)
        else:
            centers = search.metric.project(Moments(*stream.moments).means_or(centers), where_undefined=centers)
            n_iter = getattr(self, "n_iter_", 0)
        self._store_stream(batch, stream, centers, n_iter, search, n_steps=getattr(self, "n_steps_", 0) + 1)

    def fit_batches(self, batches: Iterable[Any]) -> Self:
        """Cluster a stream afresh, reading it once. Each batch is an array, or a tuple of one and its weights.

        The lists of tensors that a torch `DataLoader` yields count as tuples. Batches may have any size,
        and empty ones are skipped. It clusters only once, at the end.
        """
        search = self._summary_search(self.random_state)
        if device := chosen_device(self.device):
            to_device(np.empty(0), device)  # a stream may be readable only once, so fail before it is read
        features = Estimator()  # those of the batches so far
        stream = Stream()
        n_present = 0
        for number, batch in enumerate(batches):
            X, weights = rows_and_weights(batch)
            if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
                continue
            try:
                with open_new_dataset(X, weights, device=self.device, embed=search.metric.embed) as rows:
                    if stream.parts:
                        features._checked(rows)
                    elif search.starts.name is None and not callable(self.init):
                        search.starts.draw(rows, search.k, search.metric)  # likewise, for a start of the wrong shape
                    features._store_fit(rows)
                    rows = search.on_needed_columns(rows, *stream.used_columns(rows.n_features))
                    stream = stream.beside(rows).with_rows(rows, search.k, self.batch_size, search.generator)
                    n_present += rows.n_present
            except ValueError as error:
                raise ValueError(f"In batch {number}: {error}") from error
        if n_present < search.k:
            raise ValueError(f"n_clusters={search.k} is more than the number of rows in the batches, {n_present}.")
        with rows:
            self._store_stream(rows, *self._recluster(stream, rows, search), search, n_steps=number + 1, is_whole=True)
        return self

    def _summary_search(self, random_state: Any) -> Search:
        check_count(self.batch_size, "batch_size")
        check_choice(self.compute_labels, "compute_labels", (True, False))
        check_real(self.reassignment_ratio, "reassignment_ratio", at_least=0)
        for name, least in ("max_no_improvement", 0), ("init_size", 1):
            if getattr(self, name) is not None:
                check_count(getattr(self, name), name, least)
        return self._search(random_state, SUMMARY_ITERATIONS)

    def _batch_search(self, random_state: Any) -> Search:
        search = self._summary_search(random_state)
        search.max_iter, search.tol, search.is_quick = BATCH_ITERATIONS, max(search.tol, BATCH_TOL), True
        return search

    def _cluster(self, search: Search, points: Rows, start: Array = None) -> Clustering:
        """Cluster points that stand for the rows, from the given start or else the best of the search's."""
        solve = partial(search.improve, points, tol=max(search.tol, SAMPLE_TOL))
        return (
            search.starts.best(points, search.k, solve, attrgetter("inertia"), search.metric)
            if start is None
            else solve(start)
        )

    def _recluster(
        self, stream: Stream, rows: Dataset, search: Search, start: Array = None
    ) -> tuple[Stream, Array, int]:
        stream = stream.condensed(search.k, HELD_SUMMARIES * summary_size(search.k), search.generator)
        summary = pooled(stream.parts)
        found = self._cluster(search, as_rows(summary), start)
        stream = stream.clustered(found, summary.scatter)
        rows.check_resolved(stream.mean_square)
        return stream, found.centers, found.n_iter

    def _store_stream(
        self,
        rows: Dataset,
        stream: Stream,
        points: Array,
        n_iter: int,
        search: Search,
        *,
        n_steps: int,
        is_whole: bool = False,
    ) -> None:
        metric = search.metric
        moments = Moments(*stream.moments)
        inertia = max(float(rows.xp.sum(moments.errors(points))) + stream.scatter, 0.0)
        centers, more = metric.as_rows(points), {"n_steps_": n_steps}
        if self.compute_labels and not is_whole:
            more["labels_"] = lasting_labels(rows, metric.valid_centers(centers, "cluster_centers_"))
        if self.verbose:
            print(f"After batch {n_steps}, the stream's inertia is about {metric.inertia(inertia):.8g}")
        if is_whole and (n_filled := int(rows.xp.count_nonzero(moments.weights))) < search.k:
            warn_of_few_distinct_rows(n_filled, search.k)
        mean_square = inertia / (stream.clustered_weight + stream.later_weight or 1)
        stored = self._stored(stream, search, centers)
        self._store_centers(rows, centers, inertia, mean_square, metric, n_iter_=n_iter, _stream=stored, **more)

    def _stored(self, stream: Stream, search: Search, centers: Array) -> dict[str, Any]:
        shown = namespace(centers).asarray(centers, copy=True)
        return stream._asdict() | {"shown_centers": shown, "seed": search.starts.next_seed()}

    def _steps(self, n_iter: int, n_rows: int) -> int:
        return n_iter * -(-n_rows // self.batch_size)

    def _migrate_from_format_1(self) -> None:
        self.n_steps_ = self._steps(self.n_iter_, len(getattr(self, "labels_", [0])))
        self._stream = Stream(((*Summary(**self._stream["summary"]),),))._asdict() | {"seed": self._stream["seed"]}

    def _migrate_from_format_2(self) -> None:
        """Convert the stream's moments to means and scatters. Format 2 held them as offsets from one of the rows."""
        if hasattr(self, "_stream") and self._stream["moments"] is not None:
            anchors, weights, sums, squares = self._stream["moments"]
            offsets = sums / np.where(weights > 0, weights, 1)[:, None]
            scatters = np.maximum(squares - np.sum(sums * offsets, axis=1), 0)
            self._stream = self._stream | {"moments": (anchors + offsets, weights, scatters)}

    def _migrate_from_format_3(self) -> None:
        if hasattr(self, "_stream"):
            self._stream = self._stream | {"columns": None, "shown_centers": np.array(to_host(self.cluster_centers_))}
