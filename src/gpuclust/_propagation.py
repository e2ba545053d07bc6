"""Learning from few labels, by passing them on within k-means clusters."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator

from gpuclust._data.in_memory import Rows
from gpuclust._data.labels import encode_labels
from gpuclust._data.opening import open_rows
from gpuclust._data.parameters import check_real
from gpuclust._estimator import Estimator
from gpuclust._kmeans.estimator import KMeans
from gpuclust._kmeans.model import CenterModel
from gpuclust._metrics import metric_named
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.nearest import nearest_center
from gpuclust._runtime.arrays import Array, HostArray, as_float64, row_numbers, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.sorting import least_by_label, sort_by_label


class ClusterLabelPropagation(ClassifierMixin, Estimator):
    """Each cluster takes the label of its labelled member nearest the centre, and passes it to its inner rows.

    Parameters
    ----------
    n_clusters : int or KMeans, default=8
        A fitted `KMeans` is used as it is, so you can label its `representatives`. Wrap it in a
        `sklearn.frozen.FrozenEstimator` to keep it fitted through `clone`. An unfitted one is fitted.
    keep : float, default=0.8
        The share of each cluster, nearest its centre and rounded up, that gets the label.
    random_state : int, Generator or RandomState, optional
        For k-means, where `n_clusters` is a number.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Numbers come back in the input's kind, and
        strings in NumPy.

    Attributes
    ----------
    transduction_ : array of shape (n_samples,)
        The given labels, which never change, and the passed ones. Other rows have -1, or None among strings.
    cluster_labels_ : array of shape (n_clusters,)
        -1 or None for a cluster with no labelled member.
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    classes_ : NumPy array
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

    Examples
    --------
    >>> from gpuclust import ClusterLabelPropagation
    >>> X, y = [[0], [1], [2], [20], [21], [29]], [None, "low", None, "high", None, None]
    >>> model = ClusterLabelPropagation(2, keep=0.6, random_state=0).fit(X, y)
    >>> model.transduction_.tolist()
    ['low', 'low', None, 'high', 'high', None]
    >>> model.predict([[35]]).tolist()
    ['high']
    """

    classes_: HostArray
    cluster_centers_: Array
    _cluster_codes: Array
    _metric: str

    def __init__(
        self, n_clusters: Any = 8, keep: float = 0.8, *, random_state: Any = None, device: str | None = None
    ) -> None:
        self.n_clusters = n_clusters
        self.keep = keep
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Cluster X, and pass on the labels in y. An unlabelled row has -1, or None among strings."""
        if (keep := check_real(self.keep, "keep", at_least=0)) > 1:
            raise ValueError(f"keep must be a share from 0 to 1, got {self.keep!r}.")
        with open_rows(X, device=self.device) as rows:
            require_memory(64 * rows.n_rows, "Label propagation")
            xp, (classes, given) = rows.xp, encode_labels(y, rows, "y", none_is_unlabelled=True)
            if len(classes) == 0:
                raise ValueError("y has no labelled row. Label a few, such as a KMeans model's representatives.")
            model = self._clustering(X)
            centers, clusters = rows.on_device(model.cluster_centers_), rows.on_device(model.predict(X))
            distances = squared_distance_to_own(metric_named(model.metric_).points(rows.X), centers, clusters)
            least, leaders = least_by_label(xp.where(given < 0, xp.inf, distances), clusters, centers.shape[0])
            cluster_codes = xp.where(least < xp.inf, xp.take(given, leaders), -1)
            is_passed = (given < 0) & _is_inner(rows, distances, clusters, keep)
            self._store_fit(
                rows,
                transduction_=_decoded(xp.where(is_passed, xp.take(cluster_codes, clusters), given), classes, rows),
                cluster_labels_=_decoded(cluster_codes, classes, rows),
                cluster_centers_=rows.result(xp.asarray(centers, copy=True)),
                classes_=classes,
                _metric=model.metric_,
                _cluster_codes=rows.result(cluster_codes),
            )
        return self

    def predict(self, X: Any) -> Array:
        """The label of each row's nearest labelled cluster."""
        with self._new_rows(X) as rows:
            return _decoded(self._codes(rows), self.classes_, rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on the rows that have a label."""
        with self._new_rows(X, sample_weight) as rows:
            xp, (classes, truth) = rows.xp, encode_labels(y, rows, "y", none_is_unlabelled=True)
            places = {label: code for code, label in enumerate(classes.tolist())}
            answers = rows.on_device(np.array([places.get(label, -2) for label in self.classes_.tolist()], np.int32))
            weights = as_float64(truth >= 0) * (1.0 if rows.weights is None else rows.weights)
            if not xp.any(weights > 0):
                raise ValueError("y has no labelled row to score.")
            return float(xp.sum(xp.where(xp.take(answers, self._codes(rows)) == truth, weights, 0.0)) / xp.sum(weights))

    def _codes(self, rows: Rows) -> Array:
        codes = rows.on_device(self._cluster_codes)
        points = metric_named(self._metric).points(rows.X)
        centers = rows.on_device(self.cluster_centers_)[codes >= 0]
        return rows.xp.take(codes[codes >= 0], nearest_center(points, centers))

    def _clustering(self, X: Any) -> Any:
        model = self.n_clusters.estimator if isinstance(self.n_clusters, FrozenEstimator) else self.n_clusters
        if not hasattr(model, "fit"):
            return KMeans(model, random_state=self.random_state, device=self.device).fit(X)
        if not isinstance(model, CenterModel):
            raise ValueError(f"n_clusters must be an integer or a gpuclust KMeans, got {type(model)}.")
        return model if hasattr(model, "cluster_centers_") else clone(model).fit(X)


def _is_inner(rows: Rows, distances: Array, clusters: Array, keep: float) -> Array:
    """Whether each row is among the nearest share of its cluster. Ties go to the lowest row."""
    xp = rows.xp
    order, bounds = sort_by_label(clusters, int(xp.max(clusters)) + 1, within=xp.argsort(distances, stable=True))
    starts, stops = (xp.take(ends, xp.take(clusters, order)) for ends in (bounds[:-1], bounds[1:]))
    quota = keep * (1 - 1e-12) * as_float64(stops - starts)  # 0.07 * 100 is a little over 7
    return xp.take(as_float64(row_numbers(order) - starts) < quota, xp.argsort(order, stable=False))


def _decoded(codes: Array, classes: HostArray, rows: Rows) -> Array:
    has_gaps = bool(rows.xp.any(codes < 0))
    if classes.dtype.kind not in "biuf":
        return (np.array([*classes.tolist(), None]) if has_gaps else classes)[to_host(codes)]
    table = np.append(classes, np.int8(-1)) if has_gaps else classes
    return rows.result(rows.xp.take(rows.on_device(table), rows.xp.where(codes < 0, len(classes), codes)))
