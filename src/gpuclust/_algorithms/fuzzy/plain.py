"""The FuzzyCMeans estimator."""

from collections.abc import Callable
from typing import Any, Self

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.fuzziness import check_exponent, exponents_to_try, safe_exponent, warn_if_collapsed
from gpuclust._algorithms.fuzzy.model import FuzzyModel
from gpuclust._algorithms.fuzzy.search import Search
from gpuclust._algorithms.kmeans.assignment import nearest_labels
from gpuclust._algorithms.kmeans.seeding import SEEDING_BYTES_PER_ROW, check_cluster_count
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array, item_size
from gpuclust._runtime.memory import require_memory

BYTES_PER_CENTER_VALUE = 256  # on the host, for the sums, the starts, and the steps that acceleration remembers


class FuzzyCMeans(FuzzyModel):
    """Cluster samples softly with fuzzy c-means (Bezdek, 1981).

    Each sample belongs to every cluster, with a membership that falls with its distance from the centroid. On large X,
    the starts are tried on a weighted subsample, and the best is then finished on all samples.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters to find.
    m : float or "auto", default="auto"
        The fuzziness, above 1. Near 1 the memberships are almost hard, and larger values make them more even. On much
        data with many features, the customary 2 makes them all equal; if it does, there is a warning. "auto" goes
        halfway from 1 to where that begins, and at most to 2, and steps down if two clusters still merge.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance between samples. Under "cosine", samples and centroids are scaled to unit length.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        The starting centroids. Under "k-means++", the first start is the result of k-means, and any others are samples
        that lie far apart. "random" picks samples at random. An array gives the centroids themselves. A callable is
        called as ``init(X, n_clusters, random_state=random_state)``, and returns them. The iterations are accelerated
        unless `init` is an array or a callable.
    n_init : int or "auto", default="auto"
        The number of starts. The one that reaches the lowest objective is kept. "auto" is 10, falling to 1 where many
        clusters and features make a start costly. An array of centroids always runs once.
    max_iter : int, default=300
        The most iterations for each start, and again for each larger subsample.
    tol : float, default=1e-3
        The iterations stop once no membership changes by this much.
    random_state : int, Generator or RandomState, default=None
        The seed or generator that draws the starting centroids. Pass an int for repeatable results.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to fit. By default, where the data lies. Results come back in the same kind of array as the input.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        The centroids: the means of the samples, weighted by ``weight * membership ** m``.
    memberships_ : array of shape (n_samples, n_clusters)
        Each training sample's membership in each cluster. They are non-negative, and each sample's sum to 1.
    labels_ : int32 array of shape (n_samples,)
        Each training sample's nearest centroid, which has its highest membership. Equal to ``predict(X)``.
    objective_ : float
        The sum over samples and clusters of ``weight * membership ** m * cost``. The cost is the squared distance to
        the centroid, or ``1 - cos`` under the "cosine" metric.
    m_ : float
        The fuzziness that was used.
    metric_ : str
        The metric of the fit, which the other methods use too.
    n_iter_ : int
        The number of iterations on all samples, from the best start.
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : array of shape (n_features,)
        The names of the features seen by `fit`. It is set only where `X` has string column names.

    Examples
    --------
    >>> from gpuclust import FuzzyCMeans
    >>> model = FuzzyCMeans(2, init=[[0], [4]]).fit([[0], [0], [4], [4]])
    >>> model.predict_proba([[0], [1], [2]])
    array([[1. , 0. ],
           [0.9, 0.1],
           [0.5, 0.5]])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        m: float | str = "auto",
        *,
        metric: str = "euclidean",
        init: str | Array | Callable[..., Array] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-3,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centroids, and each sample's memberships.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to cluster.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each sample; by default, 1. A sample of weight 0 moves no centroid.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is out of range, there are more clusters than samples, or a sample of positive weight holds
            NaN or infinity.
        MemoryError
            If the fit needs more memory than the device has, or than `memory_limit` allows.
        """
        given_m = check_exponent(self.m)
        starts = Starts(self.init, self.n_init, random_generator(self.random_state))
        max_iter = check_count(self.max_iter, "max_iter")
        tol = check_real(self.tol, "tol", at_least=0)
        with self._training_points(X, sample_weight) as rows:
            k = check_cluster_count(self.n_clusters, rows)
            points = starts.on_needed_columns(rows, k)
            _require_room(points, k)
            require_memory(BYTES_PER_CENTER_VALUE * k * points.n_features, f"Fitting {k:,} centres", on=None)
            safe_m = safe_exponent(int(rows.xp.count_nonzero(points.varying_features())))
            exponents = [given_m] if given_m else exponents_to_try(points, safe_m)
            search = Search(k, starts, max_iter, tol, metric_named(self.metric))
            self._store(points, search.solve(points, exponents), search.metric, safe_m)
        return self

    def _store(self, rows: Rows, best: loop.Solution, metric: Metric, safe_m: float) -> None:
        """Label the rows, warn of anything wrong with the solution, and set the fitted attributes."""
        memberships, objective = loop.memberships_and_objective(rows, best)
        objective = rows.at_given_weights(objective)
        labels = rows.on_device(nearest_labels(rows, PreparedCenters(best.centers)))
        rows.check_resolved(objective / rows.at_given_weights(rows.total_weight))
        loop.warn_if_unfinished(best, "max_iter")
        if not warn_if_collapsed(rows.present(memberships), best.m, safe_m):
            loop.warn_if_unused(rows.present(labels), len(best.centers))
        self._store_fit(
            rows,
            cluster_centers_=rows.result(rows.columns.widened(best.centers)),
            memberships_=rows.row_result(memberships),
            labels_=rows.result(labels),
            objective_=metric.inertia(objective),
            m_=best.m,
            metric_=metric.name,
            n_iter_=best.n_iter,
        )

    def predict(self, X: Any) -> Array:
        """Assign each sample to its nearest centroid, in whose cluster it has its highest membership.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to label.

        Returns
        -------
        int32 array of shape (n_samples,)
            The index of each sample's cluster.
        """
        with self._new_points(X) as rows:
            return nearest_labels(rows, self._prepared_centers(rows, self._fitted_metric()))

    def _memberships(self, rows: Rows) -> Array:
        centers = self._prepared_centers(rows, self._fitted_metric()).centers
        _require_room(rows, centers.shape[0])
        return loop.memberships(rows.whole.exact_values, centers, self._exponent(rows))

    def _exponent(self, rows: Rows) -> float:
        """Return the fitted m. If the centres were set by hand there is none, so return the given m or a safe one."""
        return getattr(self, "m_", None) or check_exponent(self.m) or safe_exponent(rows.n_features)


def _require_room(rows: Rows, k: int) -> None:
    """Raise MemoryError if there is no room for the seeding and for two sets of k memberships for each row."""
    size = rows.n_rows * (2 * k * item_size(rows.X) + SEEDING_BYTES_PER_ROW)
    require_memory(size, f"A result of {rows.n_rows:,} rows by {k:,} memberships", rows.X)
