"""The base class of `KMeans` and `MiniBatchKMeans`: the methods that use fitted centres, and how a fit is stored."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._algorithms.kmeans.assignment import errors_about, lasting_labels, nearest_labels
from gpuclust._algorithms.kmeans.fit import Search, check_clustering, finished
from gpuclust._algorithms.kmeans.lloyd import Clustering
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.opening import open_dataset, open_new_dataset, open_rows_to_label
from gpuclust._data.parameters import check_count, check_real, with_verbosity
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.estimator import Estimator, FloatTransformer
from gpuclust._model.metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace, to_host
from gpuclust._runtime.memory import require_result, tile_rows
from gpuclust._runtime.sorting import least_by_label, lesser_by_label
from gpuclust._runtime.threads import spans

# The most that the default gamma times the mean squared distance may be. Rows at twice the usual distance then still
# score above 0 in float32.
MOST_USUAL_EXPONENT = 20.0
# The most centres that the default gamma looks at. These are enough to tell how far apart centres lie.
GAMMA_CENTERS = 128


class CenterModel(FloatTransformer, ClusterMixin, Estimator):
    """A model whose clusters are the rows nearest each of its centres. A subclass supplies `fit` and `_fit`."""

    cluster_centers_: Array
    gamma_: float
    metric_: str
    _takes_sparse = True

    def predict(self, X: Any) -> Array:
        """Return the index of each sample's nearest centroid.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to label.

        Returns
        -------
        array of shape (n_samples,)
            The labels, as int32. Ties go to the lowest index.
        """
        self._check_fitted()
        with self._checked(open_rows_to_label(X, device=self.device, embed=self._fitted_metric().embed)) as rows:
            return nearest_labels(rows, self._centers(rows))

    def transform(self, X: Any) -> Array:
        """Return the distance from each sample to each centroid.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to measure.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The distances, in the model's metric. They are float32 for float32 or 16-bit float X, and otherwise float64.
        """
        with self._new_dataset(X) as rows:
            return self._for_each_pair(rows, _distances, self._fitted_metric())

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster X, and return the distance from each sample to each centroid.

        A result that is too large for memory is refused before the fit starts.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to cluster. They may also be a memory-mapped array of any size, or a Dask array.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. None weighs all equally. A sample of weight 0 moves no centroid. It
            may hold NaN, and then its distances are NaN.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The distances, in the model's metric. They are float32 for float32 or 16-bit float X, and otherwise float64.
        """
        with self._training_dataset(X, sample_weight) as rows:
            rows.require_result((check_count(self.n_clusters, "n_clusters"),), rows.float_dtype)
            with with_verbosity(self.verbose):
                self._fit(rows)
            return self._for_each_pair(rows, _distances, self._fitted_metric())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X, so that a higher score is better.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to score.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. None weighs all equally. A sample of weight 0 may hold NaN.

        Returns
        -------
        float
            Minus the weighted sum of squared distances from the samples to their nearest centroids. Under "cosine",
            each term is 1 - cos, and under "haversine" it is a squared chord of the unit sphere.
        """
        with self._new_dataset(X, sample_weight) as rows:
            inertia = errors_about(rows, self._centers(rows)).overall()
            return -self._fitted_metric().inertia(rows.at_given_weights(inertia))

    def affinity(self, X: Any, gamma: float | None = None) -> Array:
        """Return a soft score of how close each sample is to each centroid.

        The score is ``exp(-gamma * r**2)`` for the Euclidean distance r. Under "cosine" and "haversine", r is measured
        between unit vectors.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to score.
        gamma : float, default=None
            How steeply the score falls with distance. It must be positive. None is `gamma_`, which gives ``exp(-1/2)``
            at the training samples' root-mean-square distance from their centroids. Where the centroids lie close
            together compared with that, as among embeddings, it is steeper, and only the ratios of a sample's scores
            then matter.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The scores, from 0 to 1. A sample's scores need not sum to 1.

        Raises
        ------
        ValueError
            If `gamma` is None and the model has no `gamma_`, because its centroids were set without a fit.
        """
        self._check_fitted()
        if gamma is None and not hasattr(self, "gamma_"):
            raise ValueError("Centres that were set by hand have no default gamma. Pass one.")
        gamma = self.gamma_ if gamma is None else check_real(gamma, "gamma", above=0)
        with self._new_dataset(X) as rows:
            return self._for_each_pair(rows, _affinities, math.sqrt(gamma))

    def representatives(self, X: Any, sample_weight: Any = None, *, n_per_cluster: int | None = None) -> Array:
        """Return the index of the sample nearest each centroid, among that cluster's members in X.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to choose from. Each is a member of the cluster whose centroid is nearest.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. A sample of weight 0 is never chosen, and may hold NaN. The size of
            a positive weight doesn't matter.
        n_per_cluster : int, default=None
            How many members to return for each cluster, nearest first. None returns one, without a second axis.

        Returns
        -------
        array of shape (n_clusters,) or (n_clusters, n_per_cluster)
            Row numbers in X, as int64, with -1 where a cluster has too few members. Ties go to the lowest index.
        """
        if isinstance(sample_weight, Real):
            raise ValueError(
                f"sample_weight must have a weight for each row, got {sample_weight!r}. For that many members of each "
                f"cluster, pass n_per_cluster={sample_weight!r}."
            )
        count = 1 if n_per_cluster is None else check_count(n_per_cluster, "n_per_cluster")
        with self._new_dataset(X, sample_weight) as rows:
            least, nearest = rows.fold(_nearest_members, lesser_by_label, self._centers(rows), count)
            members = rows.xp.where(least < math.inf, nearest, -1)
            return rows.result(members[:, 0] if n_per_cluster is None else members)

    def _fit(self, rows: Dataset) -> None:
        """Cluster rows that are already open, and store the fitted attributes."""
        raise NotImplementedError

    def _for_each_pair(self, rows: Dataset, work: Callable[..., Array], *shared: Any) -> Array:
        """Return a float for each row and each centre, from `work(block, centers, *shared)` on each block."""
        centers = self._centers(rows)
        return rows.per_row(work, centers, *shared, dtype=rows.float_dtype, columns=(centers.count,))

    def _fitted_metric(self) -> Metric:
        """Return the metric of the last fit, or that of the `metric` parameter if there has been none."""
        return metric_named(getattr(self, "metric_", self.metric))

    def _centers(self, rows: Dataset) -> PreparedCenters:
        """Return `cluster_centers_` as points of the metric, prepared for searches by these rows."""
        return self._prepared_centers(rows, self._fitted_metric())

    def _new_dataset(self, X: Any, sample_weight: Any = None) -> Dataset:
        """Open rows for the fitted model, on `device` if it is present, and check their features against the fit's."""
        self._check_fitted()
        return self._checked(open_new_dataset(X, sample_weight, device=self.device, embed=self._fitted_metric().embed))

    def _training_dataset(self, X: Any, sample_weight: Any, keeps_16_bits: bool = False) -> Dataset:
        """Open the rows of a fit on `device`. With `keeps_16_bits`, 16-bit floats on a card are not widened."""
        if isinstance(X, np.ndarray) and X.ndim == 2:
            require_result(len(X), (), np.int32, X)  # the labels come last, so refuse now
        return open_dataset(
            X, sample_weight, device=self.device, embed=metric_named(self.metric).embed, keeps_16_bits=keeps_16_bits
        )

    def _search(self, random_state: Any, max_iter: int) -> Search:
        """Check the parameters that both estimators have, and return the search that they describe."""
        starts = Starts(self.init, self.n_init, random_state)
        return Search(
            check_count(self.n_clusters, "n_clusters"),
            starts,
            metric_named(self.metric),
            max_iter,
            check_real(self.tol, "tol", at_least=0),
            _check_refine(self.refine, starts),
        )

    def _store_clustering(
        self, rows: Dataset, found: Clustering, metric: Metric, with_labels: bool = True, **more: Any
    ) -> None:
        """Check a clustering of all the rows, and store it as the fit. `more` holds further attributes to set."""
        found, centers = finished(found, metric)
        check_clustering(rows, found)
        if with_labels:
            more["labels_"] = lasting_labels(found.rows, found.centers)
        mean_square = found.inertia / rows.total_weight
        inertia = rows.at_given_weights(found.inertia)
        self._store_centers(rows, centers, inertia, mean_square, metric, n_iter_=found.n_iter, **more)

    def _store_centers(
        self, rows: Dataset, centers: Array, inertia: float, mean_square: float, metric: Metric, **more: Any
    ) -> None:
        """Replace the fitted attributes in one step. `more` holds further attributes to set.

        `centers` are in the coordinates of the user's rows. `inertia` sums the squared distances between points at the
        user's weights, and `mean_square` is that sum for each unit of weight.
        """
        stride = math.ceil(centers.shape[0] / GAMMA_CENTERS)
        self._store_fit(
            rows,
            cluster_centers_=rows.result(rows.columns.widened(centers)),
            inertia_=metric.inertia(inertia),
            gamma_=_default_gamma(to_host(centers[::stride, :]), mean_square),
            metric_=metric.name,
            **more,
        )

    @property
    def _n_features_out(self) -> int:
        return int(np.shape(self.cluster_centers_)[0])


def _check_refine(refine: Any, starts: Starts) -> bool:
    """Return whether to refine. "auto" does so unless the user gives the start."""
    if refine not in (True, False, "auto"):
        raise ValueError(f"refine must be True, False or 'auto', got {refine!r}.")
    return starts.name is not None if refine == "auto" else bool(refine)


def _default_gamma(centers: HostArray, mean_square: float) -> float:
    """Return the default gamma of `affinity`, given the rows' mean squared distance to their own centres.

    A row at that distance scores exp(-1/2). Gamma is raised where that is needed for a usual other centre to score e
    times less than the row's own, but never so far that usual scores underflow.
    """
    offsets = centers - centers[0]
    offsets -= np.add.reduce(offsets) / len(offsets)
    spread = float(np.einsum("ij,ij->", offsets, offsets)) / len(offsets)
    if mean_square == 0 or spread == 0:
        return 0.5 / max(mean_square or spread or 1.0, 1e-300)
    between = 2 * spread * centers.shape[0] / (centers.shape[0] - 1)  # the mean squared distance between two centres
    usual_exponent = min(max(0.5, mean_square / between), MOST_USUAL_EXPONENT)
    return usual_exponent / max(mean_square, 1e-300)


def _distances(block: Block, centers: PreparedCenters, metric: Metric) -> Array:
    return metric.from_chords(centers.distances(block.exact_values))


def _affinities(block: Block, centers: PreparedCenters, steepness: float) -> Array:
    """Return exp(-(steepness r)²) for the distance r from each row to each centre."""
    xp = namespace(block.X)
    scores = centers.distances(block.exact_values)
    for tile in spans(block.n_rows, tile_rows(scores, 32 * scores.shape[1])):
        reach = as_float64(scores[tile, :]) * steepness
        reach = xp.where(reach < 40, reach, 40.0)  # the score is 0 from here on, and the square can't overflow
        scores[tile, :] = xp.astype(xp.exp(-reach * reach), scores.dtype)
    return scores


def _nearest_members(block: Block, centers: PreparedCenters, count: int) -> tuple[Array, Array]:
    """Return the squared distances and the row numbers of each cluster's `count` nearest members in a block."""
    labels, squared = centers.nearest_and_squared(block.exact_values)
    least, nearest = least_by_label(block.where_present(squared, math.inf), labels, centers.count, count)
    return least, nearest + block.start
