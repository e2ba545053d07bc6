"""The GuidedFuzzyCMeans estimator."""

from typing import Any, Self

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.among_neighbors import fit_among_neighbors, memberships_near
from gpuclust._algorithms.fuzzy.feature_maps import KERNELS, RBF_LANDMARKS, FeatureMap
from gpuclust._algorithms.fuzzy.fuzziness import check_exponent
from gpuclust._algorithms.fuzzy.guided_fit import Settings
from gpuclust._algorithms.fuzzy.model import FuzzyModel
from gpuclust._algorithms.fuzzy.neighborhoods import Layout, layout_of, masked_by, n_places
from gpuclust._algorithms.fuzzy.on_layout import fit_on_layout, memberships_on_layout
from gpuclust._algorithms.fuzzy.update import mean_square, new_centers
from gpuclust._algorithms.kmeans.seeding import check_cluster_count
from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._data.validation import computable
from gpuclust._index.points import LongPoints
from gpuclust._index.tree import TreeIndex
from gpuclust._model.metrics import metric_named
from gpuclust._ops.fuzzy import membership_sums
from gpuclust._ops.shared.product_filter import VALUE_ACCURACY
from gpuclust._runtime.arrays import (
    Array,
    contiguous,
    current_device,
    item_size,
    map_arrays,
    namespace,
    placed_like,
    to_host,
)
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
    max_iter : int, default=300
        The most iterations without the filter.
    max_filter_iter : int or "auto", default="auto"
        The most iterations that follow with the filter. "auto" is 50. On a grid or a graph it is none, because the
        centres there already come from filtered rows.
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
        max_filter_iter: int | str = "auto",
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

        A row of weight 0 is absent, and is then labelled as new, or -1 if it holds NaN. With neither a grid nor a
        graph, identical rows count as one, of their summed weight.
        """
        settings = self._settings()
        rng = random_generator(self.random_state)
        with self._training_points(X, sample_weight) as rows:
            xp, k = rows.xp, check_cluster_count(self.n_clusters, rows)
            layout = layout_of(self.grid, self.connectivity, self.radius, rows)
            _require_room(rows, k, settings, has_layout=bool(layout))
            origin = rows.long_origin()
            exact = rows.seen_from(origin)
            is_varying = exact.varying_features()
            (varying,) = xp.nonzero(is_varying if xp.any(is_varying) else ~is_varying)
            kept = Rows(_columns(exact.X, varying), rows.weights)
            found = (
                fit_on_layout(kept, layout, k, settings, rng) if layout else fit_among_neighbors(kept, k, settings, rng)
            )

            memberships, metric = found.memberships, metric_named(self.metric)
            sums = membership_sums(rows.X, rows.weights, to_host(rows.origin), memberships, memberships, found.m)
            rows.check_resolved(mean_square(sums))
            exact.check_resolved(mean_square(sums), least_steps=1 / VALUE_ACCURACY)
            arrays = (
                found.arrays
                | {"varying": varying}
                | ({} if origin is None else {"long_origin": rows.xp.concat(list(origin))})
            )
            labels = _highest(memberships)
            loop.warn_if_unused(rows.present(labels), k)
            centers = new_centers(sums, where_empty=sums.origin)
            learned = {"feature_weights_": _with_zeros(found.feature_weights, varying, rows)} if self.weighted else {}
            self._store_fit(
                rows,
                memberships_=rows.row_result(memberships),
                labels_=rows.row_result(labels),
                cluster_centers_=rows.result(metric.project(centers, centers)),
                m_=found.m,
                metric_=metric.name,
                passes_=found.passes,
                n_iter_=found.n_iter,
                _kernel=found.kernel,
                _fitted={name: rows.result(array) for name, array in arrays.items()},
                **learned,
            )
        return self

    def predict(self, X: Any, *, grid: Any = None, connectivity: Any = None, sample_weight: Any = None) -> Array:
        """Return each row's highest membership, as int32 of shape (n_samples,).

        The other arguments are for a model that was fitted on a grid or a graph, and are as for `predict_proba`.
        """
        with self._new_points(X, self._mask_for(X, grid, connectivity, sample_weight)) as rows:
            return rows.row_result(_highest(self._memberships(rows, grid, connectivity)))

    def predict_proba(self, X: Any, *, grid: Any = None, connectivity: Any = None, sample_weight: Any = None) -> Array:
        """Return each row's memberships, of shape (n_samples, n_clusters).

        After a fit on a grid or a graph, X must lie on the same one, unless you pass its own `grid` or `connectivity`.
        `grid=()` says that the rows have no places, so that they are not filtered. Rows with a `sample_weight` of 0 are
        masked. On the grid or the graph of the fit, the default is the fit's mask.
        """
        with self._new_points(X, self._mask_for(X, grid, connectivity, sample_weight)) as rows:
            return rows.row_result(self._memberships(rows, grid, connectivity))

    def _mask_for(self, X: Any, grid: Any, connectivity: Any, sample_weight: Any) -> Any:
        """Return the given weights, or else the fit's mask if X lies in the places of the fit."""
        self._check_fitted()
        mask = self._fitted.get("is_present")
        if mask is None or any(given is not None for given in (grid, connectivity, sample_weight)):
            return sample_weight
        return mask if (X.shape[0] if hasattr(X, "shape") else len(X)) == mask.shape[0] else None

    def _memberships(self, rows: Rows, grid: Any = None, connectivity: Any = None) -> Array:
        k = self.memberships_.shape[1]
        require_memory(32 * rows.n_rows * k, f"A result of {rows.n_rows:,} rows by {k:,} memberships", rows.X)
        fitted = self._derived(
            "arrays", rows, lambda: map_arrays(rows.on_device, self._fitted), private=(self._fitted,)
        )
        if (origin := fitted.get("long_origin")) is not None:
            rows = rows.seen_from(LongPoints(origin[:1, :], origin[1:, :]))
        X = _columns(rows.X, fitted["varying"])
        if "rows" not in fitted:
            layout = self._layout_for(rows, fitted, grid, connectivity)
            return memberships_on_layout(X, layout, fitted, self._kernel, self.m_, self.passes_)
        if grid is not None or connectivity is not None:
            raise ValueError("This model was fitted with no grid or connectivity, so new rows can't have one.")

        def known(places: Array) -> Array:
            """Return the memberships of some of the distinct training rows."""
            held = computable(self.memberships_)
            numbers = placed_like(rows.xp.take(fitted["firsts"], places), held)
            with current_device(held):
                return rows.on_device(namespace(held).take(held, numbers, axis=0))

        index = self._derived(
            "index", rows, lambda: TreeIndex(safe_from_flushing(fitted["rows"])), private=(self._fitted,)
        )
        return memberships_near(X, fitted, self._kernel, self.m_, index, known)

    def _layout_for(self, rows: Rows, fitted: FeatureMap, grid: Any, connectivity: Any) -> Layout:
        """Return the places of new rows: those that are given, or else those of the fit."""
        if isinstance(grid, tuple) and not grid and connectivity is None:
            return {}
        if grid is not None or connectivity is not None:
            return layout_of(grid, connectivity, int(fitted["radius"][0]) if "radius" in fitted else self.radius, rows)
        if rows.n_rows != n_places(fitted):
            name = "grid" if "grid" in fitted else "connectivity"
            raise ValueError(
                f"This model filters rows by their places, and was fitted on {n_places(fitted):,}, but X has "
                f"{rows.n_rows:,} rows. Pass their {name}= to predict or predict_proba, or grid=() if they have none."
            )
        return masked_by(rows, fitted)

    def _migrate_from_format_3(self) -> None:
        """On a grid or a graph, `max_filter_iter` used to be ignored, as "auto" now is. Elsewhere "auto" is 50."""
        if self.max_filter_iter == 50 or self.grid is not None or self.connectivity is not None:
            self.max_filter_iter = "auto"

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
        for name in ("n_neighbors", "n_init", "max_iter"):
            numbers[name] = check_count(getattr(self, name), name)
        return Settings(
            weighted=self.weighted,
            kernel=self.kernel,
            m=check_exponent(self.m),
            eps=None if self.eps == "auto" else check_real(self.eps, "eps, if not 'auto',", above=0),
            passes=None if self.passes == "auto" else check_count(self.passes, "passes, if not 'auto',", least=0),
            max_filter_iter=None
            if self.max_filter_iter == "auto"
            else check_count(self.max_filter_iter, "max_filter_iter, if not 'auto',"),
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
