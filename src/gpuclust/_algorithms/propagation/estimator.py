"""The ClusterLabelPropagation estimator.

A *code* is a class's place in `classes_`, or -1 for no label. The *prototypes* are the labelled points that decide a
new or disputed row's class: the centres of the clusters whose trusted members agree, and the trusted rows.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator

from gpuclust._algorithms.kmeans.estimator import KMeans
from gpuclust._algorithms.kmeans.model import CenterModel
from gpuclust._algorithms.kmeans.seeding import spread_rows
from gpuclust._algorithms.propagation.voting import Vote, vote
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

# The most clusters that "auto" makes. Beyond this, the labelled rows alone say enough.
MOST_AUTO_CLUSTERS = 1024
# The most prototypes that are each compared with every row. With more, an index is quicker.
MOST_COMPARED = 4096


class _Clusters(NamedTuple):
    """The training rows as a k-means model divides them."""

    metric: Metric
    centers: Array  # as points of the metric
    points: Block  # the rows, as points of the metric
    labels: Array  # each row's nearest centre
    squared: Array  # each row's squared distance to that centre


class _Prototypes(NamedTuple):
    points: Array
    codes: Array


class ClusterLabelPropagation(ClassifierMixin, Estimator):
    """Spread a few known labels to unlabelled samples through k-means clusters.

    Each cluster takes the label of its labelled members, and passes it to the samples nearest its centroid. Where the
    members disagree, such a sample takes the label that `predict` gives it. A lone label among samples of another class
    is taken for a mistake, and isn't passed on. All other labels are called trusted.

    Parameters
    ----------
    n_clusters : int, "auto", KMeans or MiniBatchKMeans, default="auto"
        The number of clusters, or the model that makes them. "auto" is as many as there are labelled samples, up to
        1,024. A fitted model is used as it is, so you can label its ``representatives``. Wrap it in a
        ``sklearn.frozen.FrozenEstimator`` to keep it fitted through ``clone``. An unfitted one is cloned and fitted.
    keep : float, default=0.8
        The share of each cluster's weight, from 0 to 1, that gets the label. The samples nearest the centroid come
        first, and the share is rounded up to a whole sample. A lower share labels fewer samples, more surely.
    random_state : int, Generator, RandomState or None, default=None
        The source of the random draws of k-means. Pass an int for the same result on every run. It is not used if
        `n_clusters` is a model.
    device : {"cpu", "cuda", "cuda:N", "auto"} or None, default=None
        Where to compute. "auto" is a GPU if one works, and otherwise the CPU. None is the configured default device,
        or else where X lies. `fit` always runs on `device`, and other methods use it only if it is present. Numbers
        come back in the same kind of array as X, and strings in NumPy.

    Attributes
    ----------
    transduction_ : array of shape (n_samples,)
        The label of each training sample: the given one, which never changes, or the one passed to it. Other samples
        have -1, or None among strings, as does a sample of weight 0 that holds NaN.
    cluster_labels_ : array of shape (n_clusters,)
        The label with the most weight among each cluster's trusted members. It is -1, or None among strings, for a
        cluster that has none.
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centroids of the clusters, as float64.
    classes_ : ndarray of shape (n_classes,)
        The distinct labels in y, sorted.
    n_features_in_ : int
        The number of features seen in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those features. It is set only if X has column names that are all strings.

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
        """Cluster X, and pass the labels in y on to unlabelled samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The labelled and unlabelled samples together.
        y : array-like of shape (n_samples,)
            The labels, as integers or strings. An unlabelled sample has -1, None, or a missing value of pandas or
            polars.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample, in k-means and in the vote. None weighs all equally. A sample of
            weight 0 passes nothing on. It may hold NaN, and then gets the label -1, or None among strings.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is out of range, or no sample of positive weight has a label.
        """
        keep = check_real(self.keep, "keep", at_least=0)
        if keep > 1:
            raise ValueError(f"keep must be a share from 0 to 1, got {self.keep!r}.")
        with self._metric_of_model().open(X, sample_weight, self.device, takes_sparse=False) as rows:
            require_memory(64 * rows.n_rows, "Label propagation", rows.X)
            classes, given = encode_labels(y, rows, "y", none_is_unlabelled=True)
            weights = rows.xp.ones_like(given, dtype=rows.xp.float64) if rows.weights is None else rows.weights
            labelled = _labelled_rows(given, weights)

            model = self._fitted_kmeans(X, sample_weight, rows, n_labelled=labelled.shape[0])
            clusters = _assign(rows, model)
            votes, prototypes = _label_clusters(rows, clusters, labelled, given, weights)
            codes = _pass_labels_on(rows, clusters, votes, prototypes, given, weights, keep)

            self._store_fit(
                rows,
                transduction_=_decoded(rows.whole.marked(codes), classes, rows),
                cluster_labels_=_decoded(votes.cluster_codes, classes, rows),
                cluster_centers_=rows.result(rows.xp.asarray(clusters.metric.as_rows(clusters.centers), copy=True)),
                classes_=classes,
                _metric=clusters.metric.name,
                _prototypes=rows.result(prototypes.points),
                _prototype_codes=rows.result(prototypes.codes),
            )
        return self

    def predict(self, X: Any) -> Array:
        """Return the label of the nearest trusted sample, or of a nearer centroid whose trusted members agree.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to label.

        Returns
        -------
        array of shape (n_samples,)
            One of `classes_` for every sample, however far it lies from a centroid.
        """
        with self._new_rows(X) as rows:
            return _decoded(self._predicted_codes(rows), self.classes_, rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict` on the samples that have a label.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples to predict.
        y : array-like of shape (n_samples,)
            The true labels. A sample that has -1, None, or a missing value of pandas or polars is left out.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each sample. None weighs all equally.

        Returns
        -------
        float
            The weighted share of the labelled samples that are predicted correctly.

        Raises
        ------
        ValueError
            If no sample of positive weight has a label.
        """
        with self._new_rows(X, sample_weight) as rows:
            xp = rows.xp
            classes, truth = encode_labels(y, rows, "y", none_is_unlabelled=True)
            # y has its own codes. A fitted class that it lacks gets -2, which matches no row.
            codes_in_y = {label: code for code, label in enumerate(classes.tolist())}
            recoded = np.array([codes_in_y.get(label, -2) for label in self.classes_.tolist()], np.int32)
            weights = as_float64(truth >= 0) * (1.0 if rows.weights is None else rows.weights)
            if not xp.any(weights > 0):
                raise ValueError("y has no labelled row to score.")
            is_right = xp.take(rows.on_device(recoded), self._predicted_codes(rows)) == truth
            return float(xp.sum(xp.where(is_right, weights, 0.0)) / xp.sum(weights))

    def _predicted_codes(self, rows: Rows) -> Array:
        points = _as_points(rows, metric_named(self._metric))
        prototypes = _Prototypes(rows.on_device(self._prototypes), rows.on_device(self._prototype_codes))
        return _nearest_codes(points, prototypes)

    def _given_model(self) -> Any:
        """Return the `n_clusters` parameter, taken out of its `FrozenEstimator` if it is in one."""
        return self.n_clusters.estimator if isinstance(self.n_clusters, FrozenEstimator) else self.n_clusters

    def _metric_of_model(self) -> Metric:
        """Return the metric of the model in `n_clusters`, or the Euclidean one if that is no model."""
        model = self._given_model()
        return model._fitted_metric() if isinstance(model, CenterModel) else metric_named("euclidean")

    def _fitted_kmeans(self, X: Any, sample_weight: Any, rows: Rows, n_labelled: int) -> CenterModel:
        """Return the k-means model that `n_clusters` describes, fitted to X unless it was fitted already."""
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
        """Make prototypes of the labelled centres, since format 1 kept no rows."""
        codes = self.__dict__.pop("_cluster_codes")
        self._prototypes = self.cluster_centers_[codes >= 0]
        self._prototype_codes = codes[codes >= 0]


def _labelled_rows(given: Array, weights: Array) -> Array:
    """Return the numbers of the rows that have a label and a positive weight. There must be one."""
    (labelled,) = namespace(given).nonzero((given >= 0) & (weights > 0))
    if labelled.shape[0] == 0:
        raise ValueError("y has no labelled row. Label a few, such as a KMeans model's representatives.")
    return labelled


def _assign(rows: Rows, model: CenterModel) -> _Clusters:
    """Give each row to the nearest centre of a fitted model."""
    metric = model._fitted_metric()
    centers = rows.on_device(model._centers(model._checked(rows)).centers)
    points = _as_points(rows, metric)
    labels, squared = PreparedCenters(centers).nearest_and_squared(points.exact_values)
    return _Clusters(metric, centers, points, labels, squared)


def _label_clusters(
    rows: Rows, clusters: _Clusters, labelled: Array, given: Array, weights: Array
) -> tuple[Vote, _Prototypes]:
    """Let the rows numbered in `labelled` vote with their `given` codes. Return the vote, and its prototypes."""

    def of_labelled(values: Array) -> Array:
        return rows.xp.take(values, labelled)

    points = as_float64(clusters.points.values_at(labelled))
    votes = vote(
        points,
        codes=of_labelled(given),
        weights=of_labelled(weights),
        clusters=of_labelled(clusters.labels),
        squared=of_labelled(clusters.squared),
        k=clusters.centers.shape[0],
    )
    is_unanimous = votes.unanimous_codes >= 0
    unanimous_centers = clusters.centers[is_unanimous]
    trusted_points = points[votes.is_trusted]
    codes = rows.xp.concat([votes.unanimous_codes[is_unanimous], votes.trusted_codes])
    return votes, _Prototypes(rows.xp.concat([unanimous_centers, trusted_points]), codes)


def _pass_labels_on(
    rows: Rows, clusters: _Clusters, votes: Vote, prototypes: _Prototypes, given: Array, weights: Array, keep: float
) -> Array:
    """Return each row's code: the given one, or a passed one if it lies in the inner share of a labelled cluster.

    The passed code is the cluster's if its trusted members agree, and otherwise that of the nearest prototype.
    """
    xp = rows.xp
    is_in_labelled_cluster = xp.take(votes.cluster_codes, clusters.labels) >= 0
    is_passed = (given < 0) & is_in_labelled_cluster & _is_inner(clusters.squared, clusters.labels, weights, keep)
    codes = xp.where(is_passed, xp.take(votes.unanimous_codes, clusters.labels), given)
    is_disputed = is_passed & (codes < 0)
    if xp.any(is_disputed):
        (disputed,) = xp.nonzero(is_disputed)
        codes[is_disputed] = _nearest_codes(clusters.points.take(disputed), prototypes)
    return codes


def _as_points(rows: Rows, metric: Metric) -> Block:
    """Return the rows as the metric embeds them, in one block."""
    return rows.whole if metric.embed is None else metric.embed(rows.whole)


def _nearest_codes(points: Block, prototypes: _Prototypes) -> Array:
    """Return the code of the prototype nearest each point."""
    if prototypes.points.shape[0] <= MOST_COMPARED or points.residuals is not None:
        nearest = PreparedCenters(prototypes.points).nearest(points.exact_values)
    else:
        _, neighbors = TreeIndex(prototypes.points).k_nearest(1, points.X)
        nearest = neighbors[:, 0]
    return namespace(prototypes.codes).take(prototypes.codes, nearest)


def _is_inner(squared: Array, labels: Array, weights: Array, keep: float) -> Array:
    """Return whether each row is among the share `keep` of its cluster's weight that lies nearest the centre.

    A row is if the rows before it, in order of `squared`, weigh less than that share. Ties go to the lowest row.
    """
    xp = namespace(squared)
    order, bounds = sort_by_label(labels, int(xp.max(labels)) + 1, within=xp.argsort(squared, stable=True))
    sorted_labels = xp.take(labels, order)
    running = xp.cumulative_sum(xp.take(weights, order), axis=0, include_initial=True)
    at_cluster_start = xp.take(running, xp.take(bounds[:-1], sorted_labels))
    at_cluster_end = xp.take(running, xp.take(bounds[1:], sorted_labels))
    quota = keep * (1 - 1e-12) * (at_cluster_end - at_cluster_start)  # 0.07 * 100 rounds to a little over 7
    is_inner = (running[:-1] - at_cluster_start < quota) | (keep == 1)
    return xp.take(is_inner, xp.argsort(order, stable=False))


def _decoded(codes: Array, classes: HostArray, rows: Rows) -> Array:
    """Return the class of each code: numbers in the user's kind of array, and strings in NumPy.

    The code -1 gives -1 among numbers, and None among strings.
    """
    has_gaps = bool(rows.xp.any(codes < 0))
    is_numeric = classes.dtype.kind in "biuf"
    if not is_numeric:
        table = np.array([*classes.tolist(), None]) if has_gaps else classes
        return table[to_host(codes)]
    table = np.append(classes, np.int8(-1)) if has_gaps else classes
    return rows.result(rows.xp.take(rows.on_device(table), rows.xp.where(codes < 0, len(classes), codes)))
