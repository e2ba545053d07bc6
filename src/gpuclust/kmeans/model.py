"""What a set of fitted centres can say about new rows."""

import math
from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from gpuclust import _ops
from gpuclust._arrays import Array, as_float64, device_of, item_size
from gpuclust._data import Rows, check_real
from gpuclust._estimator import Estimator
from gpuclust._ops.memory import require_memory, tile_rows
from gpuclust._ops.threads import spans
from gpuclust.kmeans.lloyd import inertia, nearest_labels


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    cluster_centers_: Array
    gamma_: float

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, as int32 of shape (n_samples,). Ties go to the lowest index."""
        with self._new_rows(X) as rows:
            require_memory(8 * rows.n_rows, "predict")
            return rows.result(*nearest_labels(rows, rows.here(self.cluster_centers_)))

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre, of shape (n_samples, n_clusters)."""
        with self._new_rows(X) as rows:
            return rows.result(self._distances(rows))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X: higher is better."""
        with self._new_rows(X, sample_weight) as rows:
            require_memory(24 * rows.n_rows, "score")
            centers = rows.here(self.cluster_centers_)
            return -inertia(rows, centers, nearest_labels(rows, centers)) * rows.weight_unit

    def affinity(self, X: Any, gamma: float | None = None) -> Array:
        """Soft scores, exp(-gamma r²) for the distance r from each row to each centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        gamma : float, default=`gamma_`
            The default gives exp(-1/2) at the training rows' root-mean-square distance from their centres.

        Returns
        -------
        array of shape (n_samples, n_clusters), between 0 and 1
        """
        with self._new_rows(X) as rows:
            xp = rows.xp
            steepness = math.sqrt(self.gamma_ if gamma is None else check_real(gamma, "gamma", above=0))
            scores = self._distances(rows)
            for tile in spans(rows.n_rows, tile_rows(scores, 32 * scores.shape[1])):
                reach = as_float64(scores[tile, :]) * steepness
                reach = xp.where(reach < 40, reach, 40.0)  # already 0 here, and the square can't overflow
                scores[tile, :] = xp.astype(xp.exp(-reach * reach), scores.dtype)
            return rows.result(scores)

    def representatives(self, X: Any, sample_weight: Any = None) -> Array:
        """For each cluster, the index of its member in X nearest the centre.

        Returns
        -------
        int64 array of shape (n_clusters,)
            -1 for a cluster with no member in X. Ties go to the lowest index, and a row of weight 0 is no member.
        """
        with self._new_rows(X, sample_weight) as rows:
            require_memory(24 * rows.n_rows, "representatives")
            xp, centers = rows.xp, rows.here(self.cluster_centers_)
            k = centers.shape[0]
            nearest = xp.full(k, xp.inf, dtype=xp.float64, device=device_of(centers))
            indices = xp.full(k, -1, dtype=xp.int64, device=device_of(centers))
            for block, labels in zip(rows.blocks, nearest_labels(rows, centers), strict=True):
                distances = block.where_present(_ops.squared_distance_to_own(block.X, centers, labels), xp.inf)
                least, first = _ops.least_by_label(distances, labels, k)
                indices = xp.where(least < nearest, first + block.start, indices)
                nearest = xp.minimum(least, nearest)
            return rows.result(indices)

    def _distances(self, rows: Rows) -> Array:
        k = self.cluster_centers_.shape[0]
        require_memory(rows.n_rows * k * item_size(rows.X), f"A result of {rows.n_rows:,} rows by {k:,} centres")
        return _ops.distances(rows.X, rows.here(self.cluster_centers_))

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def default_gamma(rows: Rows, centers: Array, total_inertia: float) -> float:
    """1 / 2σ², where σ is the rows' distance from their centres; if that is 0, the centres' own spread."""
    xp = rows.xp
    variance = total_inertia / rows.total_weight
    if variance == 0:
        variance = float(xp.sum(xp.var(centers - centers[0, :], axis=0))) or 1.0
    return 0.5 / max(variance, 1e-300)
