"""What a set of fitted centres can say about new rows."""

import math
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._algorithms.kmeans.assignment import errors_about, lasting_labels, nearest_labels
from gpuclust._algorithms.kmeans.fit import Search, check_clustering, check_refine, finished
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

MOST_USUAL_EXPONENT = 20.0  # rows at twice the usual distance still score above 0 in float32
GAMMA_CENTERS = 128  # that are enough to tell how far apart centres lie


class CenterModel(FloatTransformer, ClusterMixin, Estimator):
    cluster_centers_: Array
    gamma_: float
    metric_: str
    _takes_sparse = True

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, as int32 of shape (n_samples,). Ties go to the lowest index."""
        self._check_fitted()
        with self._checked(open_rows_to_label(X, device=self.device, embed=self._fitted_metric().embed)) as rows:
            return nearest_labels(rows, self._centers(rows))

    def transform(self, X: Any) -> Array:
        """The distance, in the model's metric, from each row to each centre: shape (n_samples, n_clusters)."""
        with self._new_dataset(X) as rows:
            return self._for_each_pair(rows, _distances, self._fitted_metric())

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit`, then `transform`. A result too large for memory is refused before the fit."""
        with self._training_dataset(X, sample_weight) as rows:
            rows.require_result((check_count(self.n_clusters, "n_clusters"),), rows.float_dtype)
            with with_verbosity(self.verbose):
                self._fit(rows)
            return self._for_each_pair(rows, _distances, self._fitted_metric())

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X: higher is better."""
        with self._new_dataset(X, sample_weight) as rows:
            inertia = errors_about(rows, self._centers(rows)).overall()
            return -self._fitted_metric().inertia(rows.at_given_weights(inertia))

    def affinity(self, X: Any, gamma: float | None = None) -> Array:
        """Soft scores, exp(-gamma r²) for the distance r from each row to each centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        gamma : float, default=`gamma_`
            The default gives exp(-1/2) at the training rows' root-mean-square distance from their
            centres. Where the centres lie closer together than that, as among embeddings, it is steeper: only the
            ratios of a row's scores then matter. Under "cosine" and "haversine", r is between unit vectors.

        Returns
        -------
        array of shape (n_samples, n_clusters), between 0 and 1
        """
        self._check_fitted()
        if gamma is None and not hasattr(self, "gamma_"):
            raise ValueError("Centres that were set by hand have no default gamma. Pass one.")
        gamma = self.gamma_ if gamma is None else check_real(gamma, "gamma", above=0)
        with self._new_dataset(X) as rows:
            return self._for_each_pair(rows, _affinities, math.sqrt(gamma))

    def representatives(self, X: Any, sample_weight: Any = None, *, n_per_cluster: int | None = None) -> Array:
        """For each cluster, the index of its member in X nearest the centre, or of its `n_per_cluster` nearest.

        Returns
        -------
        int64 array of shape (n_clusters,), or (n_clusters, n_per_cluster) with the nearest first
            -1 where a cluster has too few members in X. Ties go to the lowest index, and a row of weight 0 is no
            member.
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
        raise NotImplementedError

    def _for_each_pair(self, rows: Dataset, work: Any, *shared: Any) -> Array:
        centers = self._centers(rows)
        return rows.per_row(work, centers, *shared, dtype=rows.float_dtype, columns=(centers.count,))

    def _fitted_metric(self) -> Metric:
        return metric_named(getattr(self, "metric_", self.metric))

    def _centers(self, rows: Dataset) -> PreparedCenters:
        return self._prepared_centers(rows, self._fitted_metric())

    def _new_dataset(self, X: Any, sample_weight: Any = None) -> Dataset:
        self._check_fitted()
        return self._checked(open_new_dataset(X, sample_weight, device=self.device, embed=self._fitted_metric().embed))

    def _training_dataset(self, X: Any, sample_weight: Any, keeps_16_bits: bool = False) -> Dataset:
        if isinstance(X, np.ndarray) and X.ndim == 2:
            require_result(len(X), (), np.int32, X)  # the labels come last, so refuse now
        return open_dataset(
            X, sample_weight, device=self.device, embed=metric_named(self.metric).embed, keeps_16_bits=keeps_16_bits
        )

    def _search(self, random_state: Any, max_iter: int) -> Search:
        starts = Starts(self.init, self.n_init, random_state)
        return Search(
            check_count(self.n_clusters, "n_clusters"),
            starts,
            metric_named(self.metric),
            max_iter,
            check_real(self.tol, "tol", at_least=0),
            check_refine(self.refine, starts),
        )

    def _store_clustering(
        self, rows: Dataset, found: Clustering, metric: Metric, with_labels: bool = True, **more: Any
    ) -> None:
        """Finish a clustering of all the rows, and store it with their labels."""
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
        self._store_fit(
            rows,
            cluster_centers_=rows.result(rows.columns.widened(centers)),
            inertia_=metric.inertia(inertia),
            gamma_=_default_gamma(to_host(centers[:: -(-centers.shape[0] // GAMMA_CENTERS), :]), mean_square),
            metric_=metric.name,
            **more,
        )

    @property
    def _n_features_out(self) -> int:
        return int(np.shape(self.cluster_centers_)[0])


def _default_gamma(centers: HostArray, mean_square: float) -> float:
    """Steep enough that a usual other centre scores e times less than a row's own, short of underflow."""
    offsets = centers - centers[0]
    offsets -= np.add.reduce(offsets) / len(offsets)
    spread = float(np.einsum("ij,ij->", offsets, offsets)) / len(offsets)
    if mean_square == 0 or spread == 0:
        return 0.5 / max(mean_square or spread or 1.0, 1e-300)
    between = 2 * spread * centers.shape[0] / (centers.shape[0] - 1)  # the mean squared distance between two centres
    return min(max(0.5, mean_square / between), MOST_USUAL_EXPONENT) / max(mean_square, 1e-300)


def _distances(block: Block, centers: PreparedCenters, metric: Metric) -> Array:
    return metric.from_chords(centers.distances(block.exact_values))


def _affinities(block: Block, centers: PreparedCenters, steepness: float) -> Array:
    xp, scores = namespace(block.X), centers.distances(block.exact_values)
    for tile in spans(block.n_rows, tile_rows(scores, 32 * scores.shape[1])):
        reach = as_float64(scores[tile, :]) * steepness
        reach = xp.where(reach < 40, reach, 40.0)  # already 0 here, and the square can't overflow
        scores[tile, :] = xp.astype(xp.exp(-reach * reach), scores.dtype)
    return scores


def _nearest_members(block: Block, centers: PreparedCenters, count: int) -> tuple[Array, Array]:
    labels, squared = centers.nearest_and_squared(block.exact_values)
    least, nearest = least_by_label(block.where_present(squared, math.inf), labels, centers.count, count)
    return least, nearest + block.start
