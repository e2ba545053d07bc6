"""The MiniBatchKMeans estimator."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuclust import backend
from gpuclust._arrays import Array, device_of, map_arrays
from gpuclust._data import Dataset, Rows, check_count, check_real, open_rows, random_generator
from gpuclust._estimator import Estimator
from gpuclust._settings import chosen_device
from gpuclust.kmeans.fit import Clustering, Plan, check_refine, warn_if_unfilled
from gpuclust.kmeans.model import CenterModel, reported_inertia
from gpuclust.kmeans.partition import nearest_labels
from gpuclust.kmeans.seeding import check_cluster_count
from gpuclust.kmeans.starts import Starts, seeding_size
from gpuclust.kmeans.summary import Summary, pooled, summarise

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

    __module__ = "gpuclust"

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
        plan, max_iter = self._plan(self.random_state), check_count(self.max_iter, "max_iter")
        with self._open(X, sample_weight, self.metric, fitting=True) as rows:
            k = check_cluster_count(self.n_clusters, rows)
            summary = _condensed(rows, seeding_size(k), plan.starts.rng)
            rough = plan.best(summary.as_rows(), k)
            found = replace(plan, max_iter=max_iter, refines=False).from_start(rows, rough.centers)
            warn_if_unfilled(found, k)
            self._store(rows, rows, found, summary, plan, labels_=found.labels_of(rows))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch to the stream so far, and update the centres. The first batch needs `n_clusters` rows."""
        is_first = not hasattr(self, "_stream")
        if not is_first and (self.n_clusters, self.metric) != (self.cluster_centers_.shape[0], self.metric_):
            raise ValueError(
                "n_clusters and metric can't change within a stream. Start a new one with a clone, or call fit."
            )
        plan = self._plan(self.random_state if is_first else self._stream["seed"])
        opened = self._open(X, sample_weight, self.metric, fitting=is_first)
        with opened if is_first else self._checked(opened) as rows:
            k = check_cluster_count(self.n_clusters, rows) if is_first else self.n_clusters
            earlier = None if is_first else Summary(**self._stream["summary"])
            summary = self._added(earlier, rows, plan)
            points = summary.as_rows()
            found = plan.best(points, k) if is_first else plan.from_start(points, rows.here(self.cluster_centers_))
            labels = nearest_labels(rows, found.centers)
            self._store(rows, points, _with_scatter(found, summary, points), summary, plan, labels_=labels)
        return self

    def fit_batches(self, batches: Iterable[Any]) -> Self:
        """Cluster a stream afresh, reading it once. Each batch is an array, or a tuple of one and its weights.

        Batches may have any size, and empty ones are skipped. It is quicker than `partial_fit`, which clusters
        after each one.
        """
        plan, columns, summary, n_present = self._plan(self.random_state), Estimator(), None, 0
        if device := chosen_device(self.device):
            backend.to_device(np.empty(0), device)  # a stream may be readable only once, so fail before it is read
        for number, batch in enumerate(batches):
            X, weights = batch if isinstance(batch, tuple) else (batch, None)
            if (X.shape[0] if hasattr(X, "shape") else len(X)) == 0:
                continue
            try:
                opened = self._open(X, weights, self.metric, fitting=False)
                with opened if summary is None else columns._checked(opened) as rows:
                    if summary is None and plan.starts.name is None and not callable(self.init):
                        plan.starts.draw(rows, self.n_clusters)  # likewise, for given centres of the wrong shape
                    columns._store_fit(rows)
                    summary, n_present = self._added(summary, rows, plan), n_present + rows.n_present
            except ValueError as error:
                raise ValueError(f"In batch {number}: {error}") from error
        if summary is None or n_present < self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters} is more than the number of rows in the batches, {n_present}."
            )
        with open_rows(summary.means, summary.weights, device=self.device, fitting=True) as points:
            found = plan.best(points, self.n_clusters)
            warn_if_unfilled(found, self.n_clusters)
            self._store(rows, points, _with_scatter(found, summary, points), summary, plan)
        return self

    def _plan(self, random_state: Any) -> Plan:
        check_count(self.n_clusters, "n_clusters")
        check_count(self.batch_size, "batch_size")
        starts = Starts(self.init, self.n_init, random_generator(random_state))
        tol = check_real(self.tol, "tol", at_least=0)
        return Plan(starts, SUMMARY_ITERATIONS, tol, check_refine(self.refine, starts), self.metric == "cosine")

    def _added(self, earlier: Summary | None, rows: Dataset, plan: Plan) -> Summary:
        size = POINTS_PER_CLUSTER * self.n_clusters + EXTRA_POINTS
        most = max(HELD_SUMMARIES * size, size + self.batch_size)
        parts = (
            [] if earlier is None else [Summary(rows.here(earlier.means), rows.here(earlier.weights), earlier.scatter)]
        )
        parts.append(_condensed(rows, size, plan.starts.rng, unless_under=most))
        if (summary := pooled(parts)).means.shape[0] <= most:
            return summary
        smaller = summarise(summary.as_rows(), size, plan.starts.rng)
        return smaller._replace(scatter=smaller.scatter + summary.scatter)

    def _store(
        self, rows: Dataset, fitted_on: Dataset, found: Clustering, summary: Summary, plan: Plan, **more: Any
    ) -> None:
        self._store_centers(
            rows,
            found.centers,
            found.inertia / fitted_on.total_weight,
            self.metric,
            inertia_=reported_inertia(found.inertia, fitted_on, self.metric),
            n_iter_=found.n_iter,
            _stream={
                "summary": map_arrays(rows.result, summary._asdict()),
                "seed": int(plan.starts.rng.integers(2**63)),
            },
            **more,
        )


def _condensed(rows: Dataset, size: int, rng: np.random.Generator, unless_under: int = 0) -> Summary:
    if not (isinstance(rows, Rows) and rows.n_present <= max(size, unless_under)):
        return summarise(rows, size, rng)
    xp, points = rows.xp, rows.xp.astype(rows.present(rows.X), rows.xp.float64)
    if rows.weights is None:
        return Summary(points, xp.ones(rows.n_rows, dtype=xp.float64, device=device_of(points)), 0.0)
    return Summary(points, rows.present(rows.weights) * rows.weight_unit, 0.0)


def _with_scatter(found: Clustering, summary: Summary, points: Rows) -> Clustering:
    return found._replace(inertia=found.inertia + summary.scatter / points.weight_unit)
