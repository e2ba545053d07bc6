"""The GuidedFuzzyCMeans estimator."""

from typing import Any, Self

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.among_neighbors import fit_among_neighbors, memberships_near
from gpuclust._algorithms.fuzzy.feature_maps import KERNELS, RBF_LANDMARKS, FeatureMap
from gpuclust._algorithms.fuzzy.fuzziness import check_exponent
from gpuclust._algorithms.fuzzy.guided_fit import Settings
from gpuclust._algorithms.fuzzy.model import FuzzyModel
from gpuclust._algorithms.fuzzy.neighborhoods import layout_of
from gpuclust._algorithms.fuzzy.on_layout import fit_on_layout, memberships_on_layout
from gpuclust._algorithms.fuzzy.update import mean_square, new_centers
from gpuclust._algorithms.kmeans.seeding import check_cluster_count
from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._index.tree import NeighborIndex
from gpuclust._model.metrics import metric_named
from gpuclust._ops.fuzzy import membership_sums
from gpuclust._runtime.arrays import Array, contiguous, item_size, namespace, to_host
from gpuclust._runtime.memory import require_memory

WINDOW_BYTES_PER_SLOT = 49  # the members, and the portable path's results for a few clusters
LAYOUT_BYTES_PER_ROW, LAYOUT_BYTES_PER_VALUE = 160, 16


class GuidedFuzzyCMeans(FuzzyModel):
    """Fuzzy c-means whose memberships are smoothed among neighbours by a guided filter.

    This is a reconstruction of GF-FCM (IJFS 2023, doi 10.1007/s40815-023-01490-5) from the paper's
    abstract and appendix. docs/gf-fcm.md says which parts are our choice, and which variant suits which data.

    Parameters
    ----------
    n_clusters : int, default=8
    weighted : bool, default=False
        Learn a weight for each feature. It helps where many features are noise, and does not replace standardising.
    kernel : {"rbf", "diffusion"}, optional
        Cluster in a feature space. "diffusion" follows curved shapes; "rbf" separates a core from a shell.
    grid : tuple of int, optional
        The shape of an image, (H, W), or of a volume, (D, H, W), whose places are the rows of X in C order. Windows
        are then boxes of places.
    connectivity : sparse matrix of shape (n_samples, n_samples), optional
        Or a graph, in which any nonzero entry links two rows. A window is then a row and those linked to it.
    radius : int, optional
        How many steps a window reaches: by default 2 on a grid, and 1 on a graph.
    metric : {"euclidean", "cosine"}, default="euclidean"
        Under "cosine", rows and centres are scaled to unit length.
    n_neighbors : int, default=10
        With no grid or graph, a row's window is itself and those of its nearest rows that count it among theirs.
    eps : float or "auto", default="auto"
        The filter's ridge, as a share of each feature's variance. Larger values smooth more across edges. "auto" is
        0.01, or follows the noise on a grid or a graph.
    passes : int or "auto", default=1
        Passes of the filter in each iteration. 0 is plain fuzzy c-means. "auto" takes as many, up to
        30, as keep 60% of the memberships' variance.
    entropy : float, default=0.5
        With `weighted`, smaller values make the weights more uneven.
    m : float or "auto", default="auto"
        The fuzziness, above 1. "auto" is as for `FuzzyCMeans`, or follows the kernel's dimension.
    width : float, default=1.0
        The "rbf" kernel's squared width, as a multiple of the data's total variance.
    n_init : int, default=5
        k-means++ starts, ranked before the filter is switched on.
    max_iter, max_filter_iter : int, default=300 and 50
        The most iterations without the filter, and then with it.
    tol : float, default=1e-3
        Stop once no membership changes by this much.
    random_state : int, Generator or RandomState, optional
    device : {"cpu", "cuda", "cuda:N", "auto"}, optional
        Where to fit. By default, where the data lies. Results come back in the input's kind.

    Attributes
    ----------
    memberships_ : array of shape (n_samples, n_clusters)
        Non-negative, and each row sums to 1. Equal to `predict_proba(X)`.
    labels_ : int32 array of shape (n_samples,)
        The highest membership. Equal to `predict(X)`.
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        Means of X by membership ** m. With a kernel, they don't define the clusters.
    feature_weights_ : float64 array of shape (n_features,)
        Only with `weighted`. They sum to 1, and a constant feature has 0.
    m_ : float
    metric_ : str
    passes_ : int
    n_iter_ : int
        Of the best start, and then with the filter.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        Only where X has string column names.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from gpuclust import GuidedFuzzyCMeans
    >>> X, moon = make_moons(500, noise=0.05, random_state=0)
    >>> model = GuidedFuzzyCMeans(2, kernel="diffusion", random_state=0).fit(X)
    >>> len(set(zip(moon, model.labels_)))
    2
    """

    memberships_: Array
    passes_: int
    _kernel: str | None
    _fitted: FeatureMap

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        weighted: bool = False,
        kernel: str | None = None,
        grid: tuple[int, ...] | None = None,
        connectivity: Any = None,
        radius: int | None = None,
        metric: str = "euclidean",
        n_neighbors: int = 10,
        eps: float | str = "auto",
        passes: int | str = 1,
        entropy: float = 0.5,
        m: float | str = "auto",
        width: float = 1.0,
        n_init: int = 5,
        max_iter: int = 300,
        max_filter_iter: int = 50,
        tol: float = 1e-3,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.weighted = weighted
        self.kernel = kernel
        self.grid = grid
        self.connectivity = connectivity
        self.radius = radius
        self.metric = metric
        self.n_neighbors = n_neighbors
        self.eps = eps
        self.passes = passes
        self.entropy = entropy
        self.m = m
        self.width = width
        self.n_init = n_init
        self.max_iter = max_iter
        self.max_filter_iter = max_filter_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, of shape (n_samples, n_features).

        A row of weight 0 is absent, and is then labelled as new. With neither a grid nor a graph, identical rows count
        as one, of their summed weight.
        """
        settings = self._settings()
        rng = random_generator(self.random_state)
        with self._training_points(X, sample_weight) as rows:
            xp, k = rows.xp, check_cluster_count(self.n_clusters, rows)
            layout = layout_of(self.grid, self.connectivity, self.radius, rows)
            _require_room(rows, k, settings, has_layout=bool(layout))
            is_varying = rows.varying_features()
            (varying,) = xp.nonzero(is_varying if xp.any(is_varying) else ~is_varying)
            kept = Rows(_columns(rows.X, varying), rows.weights)
            found = (
                fit_on_layout(kept, layout, k, settings, rng) if layout else fit_among_neighbors(kept, k, settings, rng)
            )

            memberships, metric = found.memberships, metric_named(self.metric)
            sums = membership_sums(rows.X, rows.weights, to_host(rows.origin), memberships, memberships, found.m)
            rows.check_resolved(mean_square(sums))
            labels = _highest(memberships)
            loop.warn_if_unused(rows.present(labels), k)
            centers = new_centers(sums, where_empty=sums.origin)
            learned = {"feature_weights_": _with_zeros(found.feature_weights, varying, rows)} if self.weighted else {}
            self._store_fit(
                rows,
                memberships_=rows.float_result(memberships),
                labels_=rows.result(labels),
                cluster_centers_=rows.result(metric.project(centers, centers)),
                m_=found.m,
                metric_=metric.name,
                passes_=found.passes,
                n_iter_=found.n_iter,
                _kernel=found.kernel,
                _fitted={name: rows.result(array) for name, array in (found.arrays | {"varying": varying}).items()},
                **learned,
            )
        return self

    def predict(self, X: Any) -> Array:
        """Each row's highest membership, as int32 of shape (n_samples,).

        After a fit on a grid or a graph, X of as many rows is taken to lie on it too. Any other X is not filtered.
        """
        with self._new_points(X) as rows:
            return rows.result(_highest(self._memberships(rows)))

    def _memberships(self, rows: Rows) -> Array:
        k = self.memberships_.shape[1]
        require_memory(32 * rows.n_rows * k, f"A result of {rows.n_rows:,} rows by {k:,} memberships", rows.X)
        sources = self._fitted, self.memberships_
        fitted = self._kept(sources, rows, lambda: {name: rows.on_device(x) for name, x in self._fitted.items()})
        X = _columns(rows.X, fitted["varying"])
        if "rows" not in fitted:
            return memberships_on_layout(X, fitted, self._kernel, self.m_, self.passes_)

        def searchable() -> tuple[NeighborIndex, Array]:
            known = rows.xp.take(rows.on_device(self.memberships_), fitted["firsts"], axis=0)
            return NeighborIndex(safe_from_flushing(fitted["rows"])), known

        return memberships_near(X, fitted, self._kernel, self.m_, *self._kept(sources, rows, searchable, "index"))

    def _migrate_from_format_1(self) -> None:
        super()._migrate_from_format_1()
        if self._kernel == "diffusion":
            self._fitted["rank"] = np.array([7])

    def _settings(self) -> Settings:
        if self.weighted not in (True, False):
            raise ValueError(f"weighted must be True or False, got {self.weighted!r}.")
        if self.kernel not in (None, *KERNELS):
            raise ValueError(f"kernel must be None, 'rbf' or 'diffusion', got {self.kernel!r}.")
        numbers: dict[str, Any] = {
            name: check_real(getattr(self, name), name, above=0) for name in ("entropy", "width")
        }
        for name in ("n_neighbors", "n_init", "max_iter", "max_filter_iter"):
            numbers[name] = check_count(getattr(self, name), name)
        return Settings(
            weighted=self.weighted,
            kernel=self.kernel,
            m=check_exponent(self.m),
            eps=None if self.eps == "auto" else check_real(self.eps, "eps, if not 'auto',", above=0),
            passes=None if self.passes == "auto" else check_count(self.passes, "passes, if not 'auto',", least=0),
            tol=check_real(self.tol, "tol", at_least=0),
            **numbers,
        )


def _columns(X: Array, chosen: Array) -> Array:
    return X if chosen.shape[0] == X.shape[1] else contiguous(namespace(X).take(X, chosen, axis=1))


def _highest(memberships: Array) -> Array:
    xp = namespace(memberships)
    return xp.astype(xp.argmax(memberships, axis=1), xp.int32)


def _with_zeros(weights: Array, varying: Array, rows: Rows) -> Array:
    everywhere = np.zeros(rows.n_features)
    everywhere[to_host(varying)] = to_host(weights)
    return rows.result(everywhere)


def _require_room(rows: Rows, k: int, settings: Settings, has_layout: bool) -> None:
    window = 0 if settings.passes == 0 or has_layout else min(settings.n_neighbors + 1, rows.n_rows)
    values = window * window + 2 * rows.n_features + 6 * k + RBF_LANDMARKS * (settings.kernel == "rbf")
    size = rows.n_rows * (values * item_size(rows.X) + window * WINDOW_BYTES_PER_SLOT)
    size += has_layout * rows.n_rows * (LAYOUT_BYTES_PER_ROW + LAYOUT_BYTES_PER_VALUE * rows.n_features)
    require_memory(size, f"The guided filter on {rows.n_rows:,} rows", rows.X)
