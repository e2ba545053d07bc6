"""The MiniBatchKMeans estimator."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_dataset, open_rows
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._estimator import Estimator
from gpuclust._kmeans.assignment import nearest_labels
from gpuclust._kmeans.fit import check_clustering, check_metric, cluster_from, refining_generator
from gpuclust._kmeans.lloyd import Clustering
from gpuclust._kmeans.model import CenterModel
from gpuclust._kmeans.seeding import check_cluster_count
from gpuclust._kmeans.starts import Starts, seeding_size
from gpuclust._kmeans.summary import Summary, condensed, summarise
from gpuclust._metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array, map_arrays
from gpuclust._runtime.devices import to_device
from gpuclust._runtime.settings import chosen_device

SUMMARY_ITERATIONS = 300
POINTS_PER_CLUSTER, EXTRA_POINTS = 10, 500  # of a stream's summary; more follows the data better, at more cost
HELD_SUMMARIES = 4  # a stream is condensed once it holds this many summaries' worth of points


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
    metric : {"euclidean", "cosine"}, default="euclidean"
    random_state : int, Generator or RandomState, optional
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        All as for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    labels_ : int32 array
        Of the rows last passed to `fit` or `partial_fit`. `fit_batches` sets none.
    inertia_ : float
        Exact after `fit`. For a stream, the summary's estimate over all its rows, which errs high.
    n_iter_, gamma_, metric_, n_features_in_, feature_names_in_
        As for `KMeans`.

    Examples
    --------
    >>> from gpuclust import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, random_state=0).fit_batches([[[0], [1]], [[2]], [[50], [52]]])
    >>> sorted(model.cluster_centers_[:, 0].tolist())
    [1.0, 51.0]
    """

    _stream: dict[str, Any]  # the summary's fields, and the seed for what comes next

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
        random_state: Any = None,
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
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X afresh, in a few passes. X may be a memory-mapped or a Dask array."""
        with self._training_dataset(X, sample_weight, check_metric(self.metric)) as rows:
            self._fit(rows)
        return self

    def _fit(self, rows: Dataset) -> None:
        starts, metric = self._check_parameters(self.random_state)
        max_iter = check_count(self.max_iter, "max_iter")
        summary = condensed(rows, seeding_size(check_cluster_count(self.n_clusters, rows)), starts.rng)
        rough = self._cluster(summary.as_rows(), starts).centers
        found = cluster_from(rows, rough, max_iter=max_iter, tol=self.tol, metric=metric, refine_with=None)
        check_clustering(rows, found)
        self._store(rows, found, summary, starts, labels_=nearest_labels(found.rows, found.centers))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch to the stream so far, and update the centres. The first batch needs `n_clusters` rows."""
        is_first = not hasattr(self, "_stream")
        if not is_first and (self.n_clusters, self.metric) != (self.cluster_centers_.shape[0], self.metric_):
            raise ValueError(
                "n_clusters and metric can't change within a stream. Start a new one with a clone, or call fit."
            )
        starts, metric = self._check_parameters(self.random_state if is_first else self._stream["seed"])
        opened = self._training_dataset(X, sample_weight, metric) if is_first else self._new_dataset(X, sample_weight)
        with opened as rows:
            if is_first:
                check_cluster_count(self.n_clusters, rows)
            summary = self._added(None if is_first else Summary(**self._stream["summary"]), rows, starts.rng)
            found = self._cluster(summary.as_rows(), starts, None if is_first else self._centers_for(rows))
            found = _with_scatter(found, summary)
            rows.check_resolved(found.inertia / found.rows.total_weight)
            self._store(rows, found, summary, starts, labels_=nearest_labels(rows, found.centers))
        return self

    def fit_batches(self, batches: Iterable[Any]) -> Self:
        """Cluster a stream afresh, reading it once. Each batch is an array, or a tuple of one and its weights.

        Batches may have any size, and empty ones are skipped. It is quicker than `partial_fit`, which clusters
        after each one.
        """
        starts, metric = self._check_parameters(self.random_state)
        if device := chosen_device(self.device):
            to_device(np.empty(0), device)  # a stream may be readable only once, so fail before it is read
        features = Estimator()  # those of the batches so far
        summary = None
        n_present = 0
        for number, batch in enumerate(batches):
            X, weights = batch if isinstance(batch, tuple) else (batch, None)
            if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
                continue
            try:
                with open_new_dataset(X, weights, device=self.device, embed=metric.embed) as rows:
                    if summary is not None:
                        features._checked(rows)
                    elif starts.name is None and not callable(self.init):
                        starts.draw(rows, self.n_clusters)  # likewise, for given centres of the wrong shape
                    features._store_fit(rows)
                    summary = self._added(summary, rows, starts.rng)
                    n_present += rows.n_present
            except ValueError as error:
                raise ValueError(f"In batch {number}: {error}") from error
        if summary is None or n_present < self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters} is more than the number of rows in the batches, {n_present}."
            )
        with open_rows(summary.means, summary.weights, device=self.device) as points:
            found = self._cluster(points, starts)
            found = _with_scatter(found, summary)
            check_clustering(rows, found)
            self._store(rows, found, summary, starts)
        return self

    def _check_parameters(self, random_state: Any) -> tuple[Starts, Metric]:
        check_count(self.n_clusters, "n_clusters")
        check_count(self.batch_size, "batch_size")
        check_real(self.tol, "tol", at_least=0)
        starts = Starts(self.init, self.n_init, random_generator(random_state))
        refining_generator(self.refine, starts)
        return starts, check_metric(self.metric)

    def _cluster(self, points: Rows, starts: Starts, start: Array = None) -> Clustering:
        """Cluster a summary's points, from the given start or else the best of `starts`."""
        metric = metric_named(self.metric)
        rng = refining_generator(self.refine, starts)
        solve = partial(cluster_from, points, max_iter=SUMMARY_ITERATIONS, tol=self.tol, metric=metric, refine_with=rng)
        return starts.best(points, self.n_clusters, solve, attrgetter("inertia")) if start is None else solve(start)

    def _added(self, earlier: Summary | None, rows: Dataset, rng: np.random.Generator) -> Summary:
        size = POINTS_PER_CLUSTER * self.n_clusters + EXTRA_POINTS
        most = max(HELD_SUMMARIES * size, size + self.batch_size)
        summary = condensed(rows, size, rng, unless_under=most)
        if earlier is not None:
            summary = map_arrays(rows.on_device, earlier).joined_with(summary)
        if summary.means.shape[0] <= most:
            return summary
        smaller = summarise(summary.as_rows(), size, rng)
        return smaller._replace(scatter=smaller.scatter + summary.scatter)

    def _store(self, rows: Dataset, found: Clustering, summary: Summary, starts: Starts, **more: Any) -> None:
        stream = {"summary": map_arrays(rows.result, summary._asdict()), "seed": int(starts.rng.integers(2**63))}
        self._store_clustering(rows, found, metric_named(self.metric), _stream=stream, **more)


def _with_scatter(found: Clustering, summary: Summary) -> Clustering:
    """The clustering of a summary, with the inertia of the rows that it stands for."""
    return found._replace(inertia=found.inertia + summary.scatter / found.rows.at_given_weights(1.0))
