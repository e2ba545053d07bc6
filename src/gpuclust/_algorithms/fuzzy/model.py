"""What both fuzzy models can say about new rows."""

from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import embedded, open_rows
from gpuclust._model.estimator import Estimator, FloatTransformer
from gpuclust._model.metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array, as_float64


class FuzzyModel(FloatTransformer, ClusterMixin, Estimator):
    cluster_centers_: Array
    m_: float
    metric: str
    metric_: str

    def predict_proba(self, X: Any) -> Array:
        """Each row's memberships, of shape (n_samples, n_clusters)."""
        with self._new_points(X) as rows:
            return rows.row_result(self._memberships(rows))

    def transform(self, X: Any) -> Array:
        """The distance, in the model's metric, from each row to each centre: shape (n_samples, n_clusters)."""
        return self._distances(X, None)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, sample_weight=sample_weight)._distances(X, sample_weight)

    def _distances(self, X: Any, sample_weight: Any) -> Array:
        with self._new_points(X, sample_weight) as rows:
            return rows.row_result(self._fitted_metric().from_chords(self._chords(rows)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the sum of weight * membership ** m * squared distance, or 1 - cos: higher is better."""
        with self._new_points(X, sample_weight) as rows:
            pulls = as_float64(self._memberships(rows)) ** self._exponent(rows)
            costs = rows.xp.sum(pulls * as_float64(self._chords(rows)) ** 2, axis=1)
            total = Block(rows.X, rows.weights, 0).weighted_sum(costs)
            return -self._fitted_metric().inertia(rows.at_given_weights(total))

    def _memberships(self, rows: Rows) -> Array:
        raise NotImplementedError

    def _exponent(self, rows: Rows) -> float:
        return self.m_

    def _chords(self, rows: Rows) -> Array:
        centers = self._prepared_centers(rows, self._fitted_metric())
        rows.require_result((centers.count,), np.float64)
        return centers.distances(rows.whole.exact_values)

    def _training_points(self, X: Any, sample_weight: Any) -> Rows:
        return embedded(open_rows(X, sample_weight, device=self.device), _check_metric(self.metric).embed).fittable()

    def _new_points(self, X: Any, sample_weight: Any = None) -> Rows:
        return embedded(self._new_rows(X, sample_weight), self._fitted_metric().embed)

    def _fitted_metric(self) -> Metric:
        return _check_metric(getattr(self, "metric_", self.metric))

    def _migrate_from_format_1(self) -> None:
        self.metric_ = "euclidean"

    @property
    def _n_features_out(self) -> int:
        return int(np.shape(self.cluster_centers_)[0])


def _check_metric(name: object) -> Metric:
    if name not in ("euclidean", "cosine"):
        raise ValueError(f"metric must be 'euclidean' or 'cosine', got {name!r}.")
    return metric_named(name)
