"""The ClusterLabelPropagation estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator

from gpuclust._algorithms.kmeans.estimator import KMeans
from gpuclust._algorithms.kmeans.model import CenterModel
from gpuclust._algorithms.kmeans.seeding import spread_rows
from gpuclust._algorithms.propagation.voting import majorities, trusted_labels
from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._data.labels import encode_labels
from gpuclust._data.parameters import check_real, random_generator
from gpuclust._index.centers import PreparedCenters
from gpuclust._index.tree import TreeIndex
from gpuclust._model.estimator import Estimator
from gpuclust._model.metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.sorting import sort_by_label

MOST_AUTO_CLUSTERS = 1024  # beyond this, the labelled rows alone say enough
MOST_COMPARED = 4096  # prototypes; with more, an index is quicker


class ClusterLabelPropagation(ClassifierMixin, Estimator):
    """Each k-means cluster takes the label of its labelled members, and passes it to its inner rows.

    Where the members disagree, a row takes the label of the nearest. A lone label among rows of another class is
    taken for a mistake, and isn't passed on.

    Parameters
    ----------
    n_clusters : int, "auto" or KMeans, default="auto"
        "auto" is as many as there are labelled rows, up to 1,024.
        A fitted `KMeans` is used as it is, so you can label its `representatives`. Wrap it in a
        `sklearn.frozen.FrozenEstimator` to keep it fitted through `clone`. An unfitted one is fitted.
    keep : float, default=0.8
        The share of each cluster, nearest its centre and rounded up, that gets the label.
    random_state : int, Generator or RandomState, optional
        For k-means, unless `n_clusters` is a model.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Numbers come back in the input's kind, and
        strings in NumPy.

    Attributes
    ----------
    transduction_ : array of shape (n_samples,)
        The given labels, which never change, and the passed ones. Other rows have -1, or None among strings.
    cluster_labels_ : array of shape (n_clusters,)
        The commonest label among each cluster's trusted members; -1 or None if it has none.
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
    _prototypes: Array  # the points whose labels `predict` gives: labelled centres, then trusted rows
    _prototype_codes: Array
    _metric: str

    def __init__(
        self, n_clusters: Any = "auto", keep: float = 0.8, *, random_state: Any = None, device: str | None = None
    ) -> None:
        self.n_clusters = n_clusters
        self.keep = keep
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Cluster X, and pass on the labels in y.

        An unlabelled row has -1, None, or a missing value of pandas or polars. A row of weight 0 passes nothing on.
        """
        if (keep := check_real(self.keep, "keep", at_least=0)) > 1:
            raise ValueError(f"keep must be a share from 0 to 1, got {self.keep!r}.")
        with self._metric_of_model().open(X, sample_weight, self.device, takes_sparse=False) as rows:
            require_memory(64 * rows.n_rows, "Label propagation", rows.X)
            xp = rows.xp
            classes, given = encode_labels(y, rows, "y", none_is_unlabelled=True)
            weights = xp.ones_like(given, dtype=xp.float64) if rows.weights is None else rows.weights
            (labelled,) = xp.nonzero((given >= 0) & (weights > 0))
            if labelled.shape[0] == 0:
                raise ValueError("y has no labelled row. Label a few, such as a KMeans model's representatives.")
            model = self._clustering(X, sample_weight, rows, labelled.shape[0])
            metric, centers = model._fitted_metric(), rows.on_device(model._centers(model._checked(rows)).centers)
            points = _as_points(rows, metric)
            clusters, squared = PreparedCenters(centers).nearest_and_squared(points.exact_values)

            known = as_float64(points.values_at(labelled))
            homes, codes, votes, gaps = (to_host(xp.take(x, labelled)) for x in (clusters, given, weights, squared))
            trusted = trusted_labels(known, codes, votes)
            cluster_codes = majorities(homes[trusted], codes[trusted], votes[trusted], gaps[trusted], centers.shape[0])
            clear_codes = cluster_codes.copy()  # -1 where trusted members disagree
            clear_codes[homes[trusted & (codes != cluster_codes[homes])]] = -1
            prototypes = xp.concat([centers[rows.on_device(clear_codes >= 0)], known[rows.on_device(trusted)]])
            prototype_codes = rows.on_device(np.r_[clear_codes[clear_codes >= 0], codes[trusted]])

            is_passed = (given < 0) & (xp.take(rows.on_device(cluster_codes), clusters) >= 0)
            is_passed &= _is_inner(squared, clusters, weights, keep)
            passed = xp.where(is_passed, xp.take(rows.on_device(clear_codes), clusters), given)
            if xp.any(is_disputed := is_passed & (passed < 0)):
                passed[is_disputed] = _nearest_codes(
                    points.take(xp.nonzero(is_disputed)[0]), prototypes, prototype_codes
                )
            self._store_fit(
                rows,
                transduction_=_decoded(rows.whole.marked(passed), classes, rows),
                cluster_labels_=_decoded(rows.on_device(cluster_codes), classes, rows),
                cluster_centers_=rows.result(xp.asarray(metric.as_rows(centers), copy=True)),
                classes_=classes,
                _metric=metric.name,
                _prototypes=rows.result(prototypes),
                _prototype_codes=rows.result(prototype_codes),
            )
        return self

    def predict(self, X: Any) -> Array:
        """The label of the nearest trusted row, or of the nearest centre whose labelled members agree."""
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
        points = _as_points(rows, metric_named(self._metric))
        return _nearest_codes(points, rows.on_device(self._prototypes), rows.on_device(self._prototype_codes))

    def _given_model(self) -> Any:
        return self.n_clusters.estimator if isinstance(self.n_clusters, FrozenEstimator) else self.n_clusters

    def _metric_of_model(self) -> Metric:
        model = self._given_model()
        return model._fitted_metric() if isinstance(model, CenterModel) else metric_named("euclidean")

    def _clustering(self, X: Any, sample_weight: Any, rows: Rows, n_labelled: int) -> CenterModel:
        model = self._given_model()
        if isinstance(model, str) and model == "auto":
            seeds = spread_rows(rows, min(n_labelled, MOST_AUTO_CLUSTERS), random_generator(self.random_state))
            model = KMeans(len(seeds), init=rows.take(np.array(seeds)), device=self.device)
        elif not hasattr(model, "fit"):
            model = KMeans(model, random_state=self.random_state, device=self.device)
        elif not isinstance(model, CenterModel):
            raise ValueError(f"n_clusters must be an integer, 'auto' or a gpuclust KMeans, got {type(model)}.")
        return model if hasattr(model, "cluster_centers_") else clone(model).fit(X, sample_weight=sample_weight)

    def _migrate_from_format_1(self) -> None:
        codes = self.__dict__.pop("_cluster_codes")
        self._prototypes, self._prototype_codes = self.cluster_centers_[codes >= 0], codes[codes >= 0]


def _as_points(rows: Rows, metric: Metric) -> Block:
    return rows.whole if metric.embed is None else metric.embed(rows.whole)


def _nearest_codes(points: Block, prototypes: Array, codes: Array) -> Array:
    """Return the code of the prototype nearest each point."""
    if prototypes.shape[0] <= MOST_COMPARED or points.residuals is not None:
        return namespace(codes).take(codes, PreparedCenters(prototypes).nearest(points.exact_values))
    return namespace(codes).take(codes, TreeIndex(prototypes).k_nearest(1, points.X)[1][:, 0])


def _is_inner(squared: Array, clusters: Array, weights: Array, keep: float) -> Array:
    """Whether each row starts within the nearest share of its cluster's weight. Ties go to the lowest row."""
    xp = namespace(squared)
    order, bounds = sort_by_label(clusters, int(xp.max(clusters)) + 1, within=xp.argsort(squared, stable=True))
    running = xp.cumulative_sum(xp.take(weights, order), axis=0, include_initial=True)
    starts, stops = (xp.take(running, xp.take(ends, xp.take(clusters, order))) for ends in (bounds[:-1], bounds[1:]))
    quota = keep * (1 - 1e-12) * (stops - starts)  # 0.07 * 100 is a little over 7
    return xp.take((running[:-1] - starts < quota) | (keep == 1), xp.argsort(order, stable=False))


def _decoded(codes: Array, classes: HostArray, rows: Rows) -> Array:
    has_gaps = bool(rows.xp.any(codes < 0))
    if classes.dtype.kind not in "biuf":
        return (np.array([*classes.tolist(), None]) if has_gaps else classes)[to_host(codes)]
    table = np.append(classes, np.int8(-1)) if has_gaps else classes
    return rows.result(rows.xp.take(rows.on_device(table), rows.xp.where(codes < 0, len(classes), codes)))
