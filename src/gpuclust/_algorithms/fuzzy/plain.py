"""The FuzzyCMeans estimator."""

from collections.abc import Callable
from typing import Any, Self

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.fuzziness import check_exponent, exponents_to_try, safe_exponent, warn_if_collapsed
from gpuclust._algorithms.fuzzy.model import FuzzyModel
from gpuclust._algorithms.kmeans.assignment import nearest_labels
from gpuclust._algorithms.kmeans.seeding import SEEDING_BYTES_PER_ROW, check_cluster_count
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.metrics import metric_named
from gpuclust._runtime.arrays import Array, item_size
from gpuclust._runtime.memory import require_memory


class FuzzyCMeans(FuzzyModel):
    """Fuzzy c-means (Bezdek, 1981): each row belongs to every cluster, by a share that falls with distance.

    Parameters
    ----------
    n_clusters : int, default=8
    m : float or "auto", default="auto"
        The fuzziness, above 1. The customary 2 makes all memberships equal on much data of many features; if it
        does, there is a warning. "auto" goes halfway to where that begins, and at most to 2.
    metric : {"euclidean", "cosine"}, default="euclidean"
        Under "cosine", rows and centres are scaled to unit length.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        The starting centres, as for `KMeans`.
    n_init : int, default=5
        How many starts to try; the lowest objective is kept. Given centres always run once.
    max_iter : int, default=300
    tol : float, default=1e-3
        Stop once no membership changes by this much.
    random_state : int, Generator or RandomState, optional
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Results come back in the input's kind.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    memberships_ : array of shape (n_samples, n_clusters)
        Non-negative, and each row sums to 1.
    labels_ : int32 array of shape (n_samples,)
        The nearest centre, which has the highest membership. Equal to `predict(X)`.
    objective_ : float
        The sum of weight * membership ** m * squared distance, or 1 - cos under "cosine".
    m_ : float
    metric_ : str
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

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
        n_init: int = 5,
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
        """Cluster the rows of X, of shape (n_samples, n_features). A row of weight 0 moves nothing."""
        given_m = check_exponent(self.m)
        starts = Starts(self.init, self.n_init, random_generator(self.random_state))
        max_iter = check_count(self.max_iter, "max_iter")
        tol = check_real(self.tol, "tol", at_least=0)
        with self._training_points(X, sample_weight) as rows:
            k = check_cluster_count(self.n_clusters, rows)
            _require_room(rows, k)
            safe_m = safe_exponent(int(rows.xp.count_nonzero(rows.varying_features())))
            exponents = [given_m] if given_m else exponents_to_try(rows, safe_m)
            metric = metric_named(self.metric)
            best = loop.best_of_starts(rows, k, starts, exponents, max_iter, tol, metric=metric)
            memberships, objective = loop.memberships_and_objective(rows, best)
            objective = rows.at_given_weights(objective)
            labels = rows.on_device(nearest_labels(rows, PreparedCenters(best.centers)))
            rows.check_resolved(objective / rows.at_given_weights(rows.total_weight))
            loop.warn_if_unfinished(best, "max_iter")
            if not warn_if_collapsed(rows.present(memberships), best.m, safe_m):
                loop.warn_if_unused(rows.present(labels), k)
            self._store_fit(
                rows,
                cluster_centers_=rows.result(best.centers),
                memberships_=rows.row_result(memberships),
                labels_=rows.result(labels),
                objective_=metric.inertia(objective),
                m_=best.m,
                metric_=metric.name,
                n_iter_=best.n_iter,
            )
        return self

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, as int32 of shape (n_samples,)."""
        with self._new_points(X) as rows:
            return nearest_labels(rows, self._prepared_centers(rows, self._fitted_metric()))

    def _memberships(self, rows: Rows) -> Array:
        centers = self._prepared_centers(rows, self._fitted_metric()).centers
        _require_room(rows, centers.shape[0])
        return loop.memberships(rows.whole.exact_values, centers, self._exponent(rows))

    def _exponent(self, rows: Rows) -> float:
        """Centres that were set by hand have no fitted one."""
        return getattr(self, "m_", None) or check_exponent(self.m) or safe_exponent(rows.n_features)


def _require_room(rows: Rows, k: int) -> None:
    size = rows.n_rows * (2 * k * item_size(rows.X) + SEEDING_BYTES_PER_ROW)
    require_memory(size, f"A result of {rows.n_rows:,} rows by {k:,} memberships", rows.X)
