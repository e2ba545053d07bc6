"""What a set of fitted centres can say about new rows."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust import _ops
from gpuclust._arrays import Array, as_float64, namespace
from gpuclust._data import Block, Dataset, check_real, open_dataset
from gpuclust._estimator import Estimator
from gpuclust._metrics import unit_rows
from gpuclust._ops.memory import require_result, tile_rows
from gpuclust._ops.threads import spans
from gpuclust.kmeans.partition import Partition, nearest_labels


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    cluster_centers_: Array
    gamma_: float
    metric_: str

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, as int32 of shape (n_samples,). Ties go to the lowest index."""
        with self._new_dataset(X) as rows:
            return nearest_labels(rows, self.cluster_centers_)

    def transform(self, X: Any) -> Array:
        """The distance, in the model's metric, from each row to each centre: shape (n_samples, n_clusters)."""
        return self._for_each_pair(X, _cosine_distances if self.metric_ == "cosine" else _distances)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X: higher is better."""
        with self._new_dataset(X, sample_weight) as rows:
            return -reported_inertia(Partition(rows).inertia(rows.here(self.cluster_centers_)), rows, self.metric_)

    def affinity(self, X: Any, gamma: float | None = None) -> Array:
        """Soft scores, exp(-gamma r²) for the distance r from each row to each centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        gamma : float, default=`gamma_`
            The default gives exp(-1/2) at the training rows' root-mean-square distance from their
            centres. Under "cosine", r is the distance between unit vectors.

        Returns
        -------
        array of shape (n_samples, n_clusters), between 0 and 1
        """
        check_is_fitted(self)
        gamma = self.gamma_ if gamma is None else check_real(gamma, "gamma", above=0)
        return self._for_each_pair(X, _affinities, math.sqrt(gamma))

    def representatives(self, X: Any, sample_weight: Any = None) -> Array:
        """For each cluster, the index of its member in X nearest the centre.

        Returns
        -------
        int64 array of shape (n_clusters,)
            -1 for a cluster with no member in X. Ties go to the lowest index, and a row of weight 0 is no member.
        """
        with self._new_dataset(X, sample_weight) as rows:
            least, first = rows.fold(_nearest_members, _ops.lesser_by_label, rows.here(self.cluster_centers_))
            return rows.result(rows.xp.where(least < math.inf, first, -1))

    def _for_each_pair(self, X: Any, work: Any, *shared: Any) -> Array:
        with self._new_dataset(X) as rows:
            centers = rows.here(self.cluster_centers_)
            return rows.per_row(work, centers, *shared, dtype=rows.float_dtype, columns=centers.shape[:1])

    def _new_dataset(self, X: Any, sample_weight: Any = None) -> AbstractContextManager[Dataset]:
        check_is_fitted(self)
        return self._checked(self._open(X, sample_weight, self.metric_, fitting=False))

    def _open(self, X: Any, sample_weight: Any, metric: str, fitting: bool) -> AbstractContextManager[Dataset]:
        if metric not in ("euclidean", "cosine"):
            raise ValueError(f"metric must be 'euclidean' or 'cosine', got {metric!r}.")
        if fitting and isinstance(X, np.ndarray) and X.ndim == 2:
            require_result(len(X), (), np.int32)  # the labels come last, so refuse now
        embed = unit_rows if metric == "cosine" else None
        return open_dataset(X, sample_weight, device=self.device, fitting=fitting, embed=embed)

    def _store_centers(self, rows: Dataset, centers: Array, mean_square: float, metric: str, **fitted: Any) -> None:
        """`mean_square` is the rows' distance from their centres. If it is 0, gamma follows the centres' own spread."""
        variance = mean_square or float(rows.xp.sum(rows.xp.var(centers - centers[0, :], axis=0))) or 1.0
        gamma = 0.5 / max(variance, 1e-300)
        self._store_fit(rows, cluster_centers_=rows.result(centers), gamma_=gamma, metric_=metric, **fitted)

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def reported_inertia(squared_distances: float, rows: Dataset, metric: str) -> float:
    """Between unit vectors, 1 - cos is half the squared distance."""
    return squared_distances * rows.weight_unit / (2 if metric == "cosine" else 1)


def _distances(block: Block, centers: Array) -> Array:
    return _ops.distances(block.X, centers)


def _cosine_distances(block: Block, centers: Array) -> Array:
    distances = _ops.distances(block.X, centers)
    distances **= 2
    distances /= 2
    return distances


def _affinities(block: Block, centers: Array, steepness: float) -> Array:
    xp, scores = namespace(centers), _ops.distances(block.X, centers)
    for tile in spans(block.n_rows, tile_rows(scores, 32 * scores.shape[1])):
        reach = as_float64(scores[tile, :]) * steepness
        reach = xp.where(reach < 40, reach, 40.0)  # already 0 here, and the square can't overflow
        scores[tile, :] = xp.astype(xp.exp(-reach * reach), scores.dtype)
    return scores


def _nearest_members(block: Block, centers: Array) -> tuple[Array, Array]:
    labels = _ops.nearest_center(block.X, centers)
    distances = block.where_present(_ops.squared_distance_to_own(block.X, centers, labels), math.inf)
    least, first = _ops.least_by_label(distances, labels, centers.shape[0])
    return least, first + block.start
