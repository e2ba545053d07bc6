"""The KMeans estimator."""

from collections.abc import Callable
from typing import Any, Self

from gpuclust._algorithms.kmeans.model import CenterModel
from gpuclust._algorithms.kmeans.seeding import check_cluster_count
from gpuclust._data.dataset import Dataset
from gpuclust._data.parameters import check_choice, check_count, with_verbosity
from gpuclust._runtime.arrays import Array


class KMeans(CenterModel):
    """k-means clustering by Lloyd's algorithm, with exact labels and float64 centres.

    On large X, the search for a good start runs on a weighted sample, and Lloyd's loop then finishes on
    all rows. X may also be sparse, a memory-mapped array of any size, or a Dask array.

    Sums over rows are exact. So under "euclidean" and "cosine", a seed gives the same bits on the CPU and
    on a card.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable, default="k-means++"
        Greedy k-means++ (in rounds, above 128 clusters), rows drawn by weight, the given centres, or the
        centres that `init(X, n_clusters, random_state=...)` returns. The callable gets the rows of positive
        weight, on the device that computes, and a `RandomState`. Of data beyond memory, it gets a sample.
    n_init : int or "auto", default="auto"
        How many starts to try; the lowest inertia is kept. "auto" is 10 for "random" and for a
        callable, else 1. Given centres always run once.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop once the centres' summed squared movement is at most `tol` times the variance
        *within* clusters, per feature. At 0, stop when no label changes.
    refine : bool or "auto", default="auto"
        After Lloyd's loop, try moving the least useful centres to the worst-served clusters, and
        keep what lowers the inertia. Later iterations then use momentum. "auto" refines unless you give the
        start. False is plain Lloyd.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        "cosine" is spherical k-means: centres have length 1, and distances and the inertia are 1 - cos.
        "haversine" takes latitude and longitude in radians, and gives centres so. Distances are angles, and
        the inertia sums squared chords of the unit sphere.
    verbose : int, default=0
        Print each iteration's inertia.
    random_state : int, Generator or RandomState, optional
    copy_x : bool, default=True
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted as in scikit-learn. Neither changes anything.
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Results come back in the input's kind.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    labels_ : int32 array of shape (n_samples,)
        Equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances from the rows to their centres.
    n_iter_ : int
        Of Lloyd's loop over all rows, not counting any refining. On a very large problem, refining may
        start after seven iterations.
    metric_ : str
        The metric that the fit used, which the other methods also use.
    gamma_ : float
        The default for `affinity`.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

    Examples
    --------
    >>> from gpuclust import KMeans
    >>> model = KMeans(2, init=[[0, 0], [9, 0]]).fit([[0, 0], [0, 2], [9, 0], [9, 4]])
    >>> model.cluster_centers_
    array([[0., 1.],
           [9., 2.]])
    >>> model.predict([[8, 8]])
    array([1], dtype=int32)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array | Callable[..., Array] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        refine: bool | str = "auto",
        metric: str = "euclidean",
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.refine = refine
        self.metric = metric
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features). A row of weight 0 is labelled, but moves nothing."""
        keeps_16_bits = not callable(self.init)  # which is promised float32
        with with_verbosity(self.verbose), self._training_dataset(X, sample_weight, keeps_16_bits) as rows:
            self._fit(rows)
        return self

    def _fit(self, rows: Dataset) -> None:
        check_choice(self.copy_x, "copy_x", (True, False))
        check_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        search = self._search(self.random_state, check_count(self.max_iter, "max_iter"))
        check_cluster_count(search.k, rows)
        rows = search.on_needed_columns(rows)
        self._store_clustering(rows, search.cluster(rows), search.metric)
