"""What a set of fitted centres can say about new rows."""

import math
from numbers import Real
from operator import add
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.opening import open_dataset, open_new_dataset
from gpuclust._data.parameters import check_count, check_real
from gpuclust._estimator import Estimator
from gpuclust._kmeans.assignment import AssignedBlock, assigned, nearest_labels
from gpuclust._kmeans.fit import check_metric
from gpuclust._kmeans.lloyd import Clustering
from gpuclust._metrics import Metric
from gpuclust._ops.distances import distances, squared_distance_to_own
from gpuclust._ops.nearest import nearest_center
from gpuclust._runtime.arrays import Array, as_float64, namespace
from gpuclust._runtime.memory import require_result, tile_rows
from gpuclust._runtime.sorting import least_by_label, lesser_by_label
from gpuclust._runtime.threads import spans


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    cluster_centers_: Array
    gamma_: float
    metric_: str

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, as int32 of shape (n_samples,). Ties go to the lowest index."""
        with self._new_dataset(X) as rows:
            return nearest_labels(rows, self._centers_for(rows))

    def transform(self, X: Any) -> Array:
        """The distance, in the model's metric, from each row to each centre: shape (n_samples, n_clusters)."""
        return self._for_each_pair(X, _distances, self._fitted_metric())

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`. A result too large for memory is refused before the fit."""
        k = check_count(self.n_clusters, "n_clusters")
        with self._training_dataset(X, sample_weight, check_metric(self.metric)) as rows:
            rows.require_result((k,), rows.float_dtype)
            self._fit(rows)
            return rows.per_row(
                _distances, self._centers_for(rows), self._fitted_metric(), dtype=rows.float_dtype, columns=(k,)
            )

    def _fit(self, rows: Dataset) -> None:
        raise NotImplementedError

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X: higher is better."""
        with self._new_dataset(X, sample_weight) as rows:
            centers = self._centers_for(rows)
            squared = assigned(rows, centers.shape[0]).fold(AssignedBlock.inertia, add, centers)
            return -self._fitted_metric().inertia(rows.at_given_weights(squared))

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
        if gamma is None and not hasattr(self, "gamma_"):
            raise ValueError("Centres that were set by hand have no default gamma. Pass one.")
        gamma = self.gamma_ if gamma is None else check_real(gamma, "gamma", above=0)
        return self._for_each_pair(X, _affinities, math.sqrt(gamma))

    def representatives(self, X: Any, sample_weight: Any = None) -> Array:
        """For each cluster, the index of its member in X nearest the centre.

        Returns
        -------
        int64 array of shape (n_clusters,)
            -1 for a cluster with no member in X. Ties go to the lowest index, and a row of weight 0 is no member.
        """
        if isinstance(sample_weight, Real):
            raise ValueError(f"sample_weight must have a weight for each row, got {sample_weight!r}.")
        with self._new_dataset(X, sample_weight) as rows:
            least, first = rows.fold(_nearest_members, lesser_by_label, self._centers_for(rows))
            return rows.result(rows.xp.where(least < math.inf, first, -1))

    def _for_each_pair(self, X: Any, work: Any, *shared: Any) -> Array:
        with self._new_dataset(X) as rows:
            centers = self._centers_for(rows)
            return rows.per_row(work, centers, *shared, dtype=rows.float_dtype, columns=centers.shape[:1])

    def _fitted_metric(self) -> Metric:
        return check_metric(getattr(self, "metric_", self.metric))

    def _centers_for(self, rows: Dataset) -> Array:
        return self._fitted_metric().valid_centers(super()._centers_for(rows), "cluster_centers_")

    def _new_dataset(self, X: Any, sample_weight: Any = None) -> Dataset:
        check_is_fitted(self)
        embed = self._fitted_metric().embed
        return self._checked(open_new_dataset(X, sample_weight, device=self.device, embed=embed))

    def _training_dataset(self, X: Any, sample_weight: Any, metric: Metric) -> Dataset:
        if isinstance(X, np.ndarray) and X.ndim == 2:
            require_result(len(X), (), np.int32, X)  # the labels come last, so refuse now
        return open_dataset(X, sample_weight, device=self.device, embed=metric.embed)

    def _store_clustering(self, rows: Dataset, found: Clustering, metric: Metric, **more: Any) -> None:
        """If the rows all lie on their centres, gamma follows the centres' own spread."""
        xp, centers = rows.xp, rows.on_device(found.centers)
        mean_square = found.inertia / found.rows.total_weight
        variance = mean_square or float(xp.sum(xp.var(centers - centers[0, :], axis=0))) or 1.0
        self._store_fit(
            rows,
            cluster_centers_=rows.result(centers),
            inertia_=metric.inertia(found.rows.at_given_weights(found.inertia)),
            n_iter_=found.n_iter,
            gamma_=0.5 / max(variance, 1e-300),
            metric_=metric.name,
            **more,
        )

    @property
    def _n_features_out(self) -> int:
        return int(np.shape(self.cluster_centers_)[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _distances(block: Block, centers: Array, metric: Metric) -> Array:
    return metric.from_chords(distances(block.X, centers))


def _affinities(block: Block, centers: Array, steepness: float) -> Array:
    xp, scores = namespace(centers), distances(block.X, centers)
    for tile in spans(block.n_rows, tile_rows(scores, 32 * scores.shape[1])):
        reach = as_float64(scores[tile, :]) * steepness
        reach = xp.where(reach < 40, reach, 40.0)  # already 0 here, and the square can't overflow
        scores[tile, :] = xp.astype(xp.exp(-reach * reach), scores.dtype)
    return scores


def _nearest_members(block: Block, centers: Array) -> tuple[Array, Array]:
    labels = nearest_center(block.X, centers)
    squared = block.where_present(squared_distance_to_own(block.X, centers, labels), math.inf)
    least, first = least_by_label(squared, labels, centers.shape[0])
    return least, first + block.start
