"""The base class of the two fuzzy estimators, with the methods that they share."""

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
    """An estimator that gives each row a membership in every cluster. Subclasses supply `fit` and `_memberships`."""

    cluster_centers_: Array
    m_: float
    metric: str
    metric_: str
    _takes_sparse = True

    def predict_proba(self, X: Any) -> Array:
        """Compute each sample's membership in each cluster.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to share among the clusters.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The memberships. They are non-negative, and each sample's sum to 1.
        """
        with self._new_points(X) as rows:
            return rows.row_result(self._memberships(rows))

    def transform(self, X: Any) -> Array:
        """Compute the distance from each sample to each centroid.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to measure from.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The distances, in the model's metric.
        """
        return self._distances(X, None)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster the samples, and compute the distance from each to each centroid.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to cluster.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each sample; by default, 1. A sample of weight 0 has no effect on the fit.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The distances, in the model's metric.
        """
        return self.fit(X, sample_weight=sample_weight)._distances(X, sample_weight)

    def _distances(self, X: Any, sample_weight: Any) -> Array:
        """Return the distances to the centres in the model's metric. A row of weight 0 may hold NaN."""
        with self._new_points(X, sample_weight) as rows:
            return rows.row_result(self._fitted_metric().from_chords(self._chords(rows)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the negative of the fuzzy c-means objective, so that higher is better.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to score.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each sample; by default, 1.

        Returns
        -------
        float
            Minus the sum over samples and clusters of ``weight * membership ** m * cost``. The cost is the squared
            distance to the centroid, or ``1 - cos`` under the "cosine" metric.
        """
        with self._new_points(X, sample_weight) as rows:
            pulls = as_float64(self._memberships(rows)) ** self._exponent(rows)
            costs = rows.xp.sum(pulls * as_float64(self._chords(rows)) ** 2, axis=1)
            total = Block(rows.X, rows.weights, 0).weighted_sum(costs)
            return -self._fitted_metric().inertia(rows.at_given_weights(total))

    def _memberships(self, rows: Rows) -> Array:
        """Return the memberships of new rows, on their device."""
        raise NotImplementedError

    def _exponent(self, rows: Rows) -> float:
        """Return the fuzziness m with which to treat these new rows."""
        return self.m_

    def _chords(self, rows: Rows) -> Array:
        """Return the Euclidean distances from the embedded rows to the centres. Under cosine, those are chords."""
        centers = self._prepared_centers(rows, self._fitted_metric())
        rows.require_result((centers.count,), np.float64)
        return centers.distances(rows.whole.exact_values)

    def _training_points(self, X: Any, sample_weight: Any) -> Rows:
        """Check the input of `fit`, and return its rows as the metric embeds them."""
        rows = open_rows(X, sample_weight, device=self.device, takes_sparse=True)
        return embedded(rows, _check_metric(self.metric).embed).fittable()

    def _new_points(self, X: Any, sample_weight: Any = None) -> Rows:
        """Check new rows against the fit, and return them as the fitted metric embeds them."""
        return embedded(self._new_rows(X, sample_weight), self._fitted_metric().embed)

    def _fitted_metric(self) -> Metric:
        """Return the metric of the fit, or that of the parameter if the centres were set by hand."""
        return _check_metric(getattr(self, "metric_", self.metric))

    def _migrate_from_format_1(self) -> None:
        """Add the metric, which was always Euclidean in format 1."""
        self.metric_ = "euclidean"

    @property
    def _n_features_out(self) -> int:
        return int(np.shape(self.cluster_centers_)[0])


def _check_metric(name: object) -> Metric:
    """Return the metric of this name, or raise ValueError if the fuzzy models don't support it."""
    if name not in ("euclidean", "cosine"):
        raise ValueError(f"metric must be 'euclidean' or 'cosine', got {name!r}.")
    return metric_named(name)
