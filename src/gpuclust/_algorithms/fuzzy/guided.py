"""The GuidedFuzzyCMeans estimator."""

from typing import Any, Self

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.averaging import averaging_bytes_per_row
from gpuclust._algorithms.fuzzy.feature_maps import KERNELS, RBF_LANDMARKS, FeatureMap
from gpuclust._algorithms.fuzzy.filter import block_bytes_per_row
from gpuclust._algorithms.fuzzy.fuzziness import check_exponent
from gpuclust._algorithms.fuzzy.gf_fcm import fit_gf_fcm
from gpuclust._algorithms.fuzzy.guides import neighbor_index
from gpuclust._algorithms.fuzzy.model import FuzzyModel
from gpuclust._algorithms.fuzzy.prediction import memberships_near, memberships_on_layout
from gpuclust._algorithms.fuzzy.unfiltered import Fit, Settings
from gpuclust._algorithms.fuzzy.windows import Layout, layout_of, masked_by, n_places
from gpuclust._algorithms.kmeans.seeding import check_cluster_count
from gpuclust._data.flushing import safe_from_flushing
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count, check_count_or_auto, check_real, random_generator
from gpuclust._data.sparse import hold
from gpuclust._data.validation import computable
from gpuclust._index.points import LongPoints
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
from gpuclust._runtime.sparse import dense, in_form_of

AUTO_AVERAGING = 4  # rounds; more remove more noise, but blur neighbouring clusters together
MOST_AVERAGED_FEATURES = 4096  # under "auto"; wider rows are nearly always sparse, and averaging would fill them in
LAYOUT_BYTES_PER_ROW = 160  # the float64 temporaries of the window means, on a grid or a graph
LAYOUT_BYTES_PER_VALUE = 16  # the two float64 statistics that the filter keeps there for each row and feature


class GuidedFuzzyCMeans(FuzzyModel):
    """Cluster samples by fuzzy c-means, with the memberships smoothed among neighbours by a guided filter.

    This is a reconstruction of GF-FCM (IJFS 2023, doi 10.1007/s40815-023-01490-5) from the paper's abstract and
    appendix. The manual's page "GF-FCM" says which parts are our choice, and which variant suits which data.

    The filter works within a window around each sample. Windows come from `grid` or `connectivity` if one is given, and
    otherwise from nearest neighbours.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters to find.
    weighted : bool, default=False
        Whether to learn a weight for each feature. It helps where many features are noise, and does not replace
        standardising.
    kernel : {"rbf", "diffusion"}, default=None
        The kernel in whose feature space to cluster, if any. "diffusion" follows curved shapes, and "rbf" separates a
        core from a shell.
    grid : tuple of int, default=None
        The shape of an image, (H, W), or of a volume, (D, H, W), whose pixels are the samples in C order. Windows are
        then boxes of pixels.
    connectivity : sparse matrix of shape (n_samples, n_samples), default=None
        A graph, in place of `grid`, in which any nonzero entry links two samples both ways. A window is then a sample
        and those within `radius` links of it.
    radius : int, default=None
        The number of steps that a window reaches: by default 2 on a grid, and 1 on a graph. It needs `grid` or
        `connectivity`.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance between samples. Under "cosine", samples and centroids are scaled to unit length.
    n_neighbors : int, default=10
        With no grid or graph, a sample's window is itself and those of this many nearest neighbours that count it among
        theirs.
    averaging : int or "auto", default="auto"
        With no grid or graph, how many times each sample is averaged with its neighbours before the clustering. That
        removes much of the noise in samples of many features. "auto" is 4, or 0 with `weighted`, a `kernel`, or over
        4,096 features that vary. Averaged samples are dense.
    eps : float or "auto", default="auto"
        The filter's ridge penalty, as a share of each feature's variance. Larger values smooth more across edges.
        "auto" is 0.01. On a grid or a graph it follows the estimated noise, and the filter then acts only where the
        samples are flat.
    passes : int or "auto", default=1
        The number of passes of the filter each time the memberships are smoothed. 0 is plain fuzzy c-means. "auto"
        takes as many, up to 30, as keep 60% of the memberships' variance.
    entropy : float, default=0.5
        The strength of the entropy penalty on the feature weights, with `weighted`. Smaller values make the weights
        more uneven.
    m : float or "auto", default="auto"
        The fuzziness, above 1. Near 1 the memberships are almost hard, and larger values make them more even. "auto"
        goes halfway from 1 to where the centroids collapse onto the mean, and at most to 2. With a kernel, it follows
        the dimension of the kernel's features.
    width : float, default=1.0
        The "rbf" kernel's squared width, as a multiple of the data's total variance.
    n_init : int or "auto", default="auto"
        The number of starts. The first is the result of k-means, and any others are from k-means++. The one that
        reaches the lowest objective without the filter is kept. "auto" is 10, falling to 1 where many clusters and
        features make a start costly.
    max_iter : int, default=300
        The most iterations for each start, without the filter.
    max_filter_iter : int or "auto", default="auto"
        The most iterations that follow with the filter. "auto" is none where the centroids come from samples that
        have been averaged, or denoised on a grid or a graph. Otherwise it is 150.
    tol : float, default=1e-3
        The iterations stop once no membership changes by this much.
    random_state : int, Generator or RandomState, default=None
        The seed or generator that draws the starting centroids and a kernel's landmarks. Pass an int for repeatable
        results.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to fit. By default, where the data lies. Results come back in the same kind of array as the input.

    Attributes
    ----------
    memberships_ : array of shape (n_samples, n_clusters)
        Each training sample's filtered membership in each cluster. They are non-negative, and each sample's sum to 1.
        Equal to ``predict_proba(X)``.
    labels_ : int32 array of shape (n_samples,)
        The cluster of each training sample's highest membership. Equal to ``predict(X)``.
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        The means of the samples, weighted by ``weight * membership ** m``. With a kernel, they don't define the
        clusters.
    feature_weights_ : float64 array of shape (n_features,)
        The learned weight of each feature, set only with `weighted`. They sum to 1, and a constant feature has 0.
    m_ : float
        The fuzziness that was used.
    metric_ : str
        The metric of the fit, which the other methods use too.
    passes_ : int
        The number of passes of the filter that was used.
    n_iter_ : int
        The number of iterations of the best start, plus those with the filter.
    n_features_in_ : int
        The number of features seen by `fit`.
    feature_names_in_ : array of shape (n_features,)
        The names of the features seen by `fit`. It is set only where `X` has string column names.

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
        averaging: int | str = "auto",
        eps: float | str = "auto",
        passes: int | str = 1,
        entropy: float = 0.5,
        m: float | str = "auto",
        width: float = 1.0,
        n_init: int | str = "auto",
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
        self.averaging = averaging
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
        """Find the clusters, and each sample's filtered memberships.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to cluster. With neither a grid nor a graph, identical samples count as one, of their summed
            weight.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each sample; by default, 1. A sample of weight 0 is in no window and moves no
            centroid. It is labelled as a new sample would be, or -1 if it holds NaN.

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
        rng = random_generator(self.random_state)
        with self._training_points(X, sample_weight) as rows:
            k = check_cluster_count(self.n_clusters, rows)
            layout = layout_of(self.grid, self.connectivity, self.radius, rows)
            origin = rows.long_origin()
            shifted = rows.seen_from(origin)  # integers too long for float64 are exact when measured from among them
            varying = _varying_features(shifted)
            settings = self._settings(varying.shape[0])
            _require_room(rows, varying.shape[0], k, settings, has_layout=bool(layout))

            points = _columns(shifted.X, varying)
            points = dense(points) if _needs_dense_rows(settings, bool(layout)) else points
            fit = fit_gf_fcm(hold(points, rows.weights), layout, k, settings, rng)

            sums = membership_sums(rows.X, rows.weights, to_host(rows.origin), fit.memberships, fit.memberships, fit.m)
            rows.check_resolved(loop.mean_square(sums))
            shifted.check_resolved(loop.mean_square(sums), least_steps=1 / VALUE_ACCURACY)
            self._store(rows, fit, loop.new_centers(sums, where_empty=sums.origin), varying, origin)
        return self

    def _store(self, rows: Rows, fit: Fit, centers: Array, varying: Array, origin: LongPoints | None) -> None:
        """Label the rows and set the fitted attributes, for a fit to the `varying` features measured from `origin`."""
        labels = _highest(fit.memberships)
        loop.warn_if_unused(rows.present(labels), len(centers))
        arrays = fit.arrays | {"varying": varying}
        if origin is not None:
            arrays["long_origin"] = rows.xp.concat(list(origin))
        learned = {"feature_weights_": _with_zeros(fit.feature_weights, varying, rows)} if self.weighted else {}
        metric = metric_named(self.metric)
        self._store_fit(
            rows,
            memberships_=rows.row_result(fit.memberships),
            labels_=rows.row_result(labels),
            cluster_centers_=rows.result(metric.project(centers, centers)),
            m_=fit.m,
            metric_=metric.name,
            passes_=fit.passes,
            n_iter_=fit.n_iter,
            _kernel=fit.kernel,
            _fitted={name: rows.result(array) for name, array in arrays.items()},
            **learned,
        )

    def predict(self, X: Any, *, grid: Any = None, connectivity: Any = None, sample_weight: Any = None) -> Array:
        """Assign each sample to the cluster of its highest membership.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to label.
        grid : tuple of int, default=None
            The shape of the image or volume that `X` holds. By default, `X` must lie on the grid or graph of the fit.
            ``grid=()`` says that the samples have no places, so that they are not filtered. Only for a model that was
            fitted with `grid` or `connectivity`.
        connectivity : sparse matrix of shape (n_samples, n_samples), default=None
            The graph that links the samples of `X`, in place of `grid`. Only for a model that was fitted with `grid` or
            `connectivity`.
        sample_weight : array-like of shape (n_samples,), default=None
            Samples of weight 0 are masked: they are in no window, and may hold NaN. On the grid or graph of the fit,
            the default is the fit's mask.

        Returns
        -------
        int32 array of shape (n_samples,)
            The index of each sample's cluster.

        Raises
        ------
        ValueError
            If the model was fitted on a grid or a graph, and `X` has another number of samples and no `grid` or
            `connectivity` of its own. Also if it was fitted on neither, and one is passed.
        """
        with self._new_points(X, self._mask_for(X, grid, connectivity, sample_weight)) as rows:
            return rows.row_result(_highest(self._memberships(rows, grid, connectivity)))

    def predict_proba(self, X: Any, *, grid: Any = None, connectivity: Any = None, sample_weight: Any = None) -> Array:
        """Compute each sample's membership in each cluster.

        After a fit on a grid or a graph, the samples are denoised and their memberships filtered, as in the fit.
        Otherwise each gets the memberships that the centroids give, plus what the filter did to its nearest training
        sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to share among the clusters.
        grid : tuple of int, default=None
            The shape of the image or volume that `X` holds. By default, `X` must lie on the grid or graph of the fit.
            ``grid=()`` says that the samples have no places, so that they are not filtered. Only for a model that was
            fitted with `grid` or `connectivity`.
        connectivity : sparse matrix of shape (n_samples, n_samples), default=None
            The graph that links the samples of `X`, in place of `grid`. Only for a model that was fitted with `grid` or
            `connectivity`.
        sample_weight : array-like of shape (n_samples,), default=None
            Samples of weight 0 are masked: they are in no window, and may hold NaN. On the grid or graph of the fit,
            the default is the fit's mask.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The memberships. They are non-negative, and each sample's sum to 1.

        Raises
        ------
        ValueError
            If the model was fitted on a grid or a graph, and `X` has another number of samples and no `grid` or
            `connectivity` of its own. Also if it was fitted on neither, and one is passed.
        """
        with self._new_points(X, self._mask_for(X, grid, connectivity, sample_weight)) as rows:
            return rows.row_result(self._memberships(rows, grid, connectivity))

    def _mask_for(self, X: Any, grid: Any, connectivity: Any, sample_weight: Any) -> Any:
        """Return the given weights, or else the fit's mask if X is taken to lie on the fit's own grid or graph."""
        self._check_fitted()
        mask = self._fitted.get("is_present")
        if mask is None or any(given is not None for given in (grid, connectivity, sample_weight)):
            return sample_weight
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        return mask if n_rows == mask.shape[0] else None

    def _memberships(self, rows: Rows, grid: Any = None, connectivity: Any = None) -> Array:
        k = self.memberships_.shape[1]
        require_memory(32 * rows.n_rows * k, f"A result of {rows.n_rows:,} rows by {k:,} memberships", rows.X)
        fitted = self._derived(
            "arrays", rows, lambda: map_arrays(rows.on_device, self._fitted), private=(self._fitted,)
        )
        if (origin := fitted.get("long_origin")) is not None:
            rows = rows.seen_from(LongPoints(origin[:1, :], origin[1:, :]))
        X = _columns(rows.X, fitted["varying"])
        if "rows" not in fitted:  # only a fit among nearest neighbours keeps its rows
            layout = self._layout_for(rows, fitted, grid, connectivity)
            return memberships_on_layout(dense(X), layout, fitted, self._kernel, self.m_, self.passes_)
        if grid is not None or connectivity is not None:
            raise ValueError("This model was fitted with no grid or connectivity, so new rows can't have one.")
        return self._memberships_near(X, rows, fitted)

    def _memberships_near(self, X: Array, rows: Rows, fitted: FeatureMap) -> Array:
        """Return the memberships of X, the new rows' varying features, by way of their nearest training rows."""

        def known(places: Array) -> Array:
            """Return the memberships of some of the distinct training rows."""
            held = computable(self.memberships_)
            numbers = placed_like(rows.xp.take(fitted["firsts"], places), held)
            with current_device(held):
                return rows.on_device(namespace(held).take(held, numbers, axis=0))

        index = self._derived(
            "index", rows, lambda: neighbor_index(safe_from_flushing(fitted["rows"])), private=(self._fitted,)
        )
        return memberships_near(in_form_of(fitted["rows"], X), fitted, self._kernel, self.m_, index, known)

    def _layout_for(self, rows: Rows, fitted: FeatureMap, grid: Any, connectivity: Any) -> Layout:
        """Return the new rows' grid or graph: the one that is given, none for `grid=()`, or else that of the fit."""
        if isinstance(grid, tuple) and not grid and connectivity is None:
            return {}
        if grid is not None or connectivity is not None:
            radius = int(fitted["radius"][0]) if "radius" in fitted else self.radius
            return layout_of(grid, connectivity, radius, rows)
        if rows.n_rows != n_places(fitted):
            name = "grid" if "grid" in fitted else "connectivity"
            raise ValueError(
                f"This model filters rows by their places, and was fitted on {n_places(fitted):,}, but X has "
                f"{rows.n_rows:,} rows. Pass their {name}= to predict or predict_proba, or grid=() if they have none."
            )
        return masked_by(rows, fitted)

    def _migrate_from_format_3(self) -> None:
        """Add `averaging`, which format 3 never did, and set `max_filter_iter` to "auto" where that is what it meant.

        It did at 50, and on a layout, where it had no effect.
        """
        self.averaging = 0
        if self.max_filter_iter == 50 or self.grid is not None or self.connectivity is not None:
            self.max_filter_iter = "auto"

    def _migrate_from_format_1(self) -> None:
        """Add the diffusion kernel's bandwidth, which format 1 fixed and did not store."""
        super()._migrate_from_format_1()
        if self._kernel == "diffusion":
            self._fitted["rank"] = np.array([7])

    def _settings(self, n_features: int) -> Settings:
        """Check the parameters of the method, and return them for rows in which this many features vary."""
        if self.weighted not in (True, False):
            raise ValueError(f"weighted must be True or False, got {self.weighted!r}.")
        if self.kernel not in (None, *KERNELS):
            raise ValueError(f"kernel must be None, 'rbf' or 'diffusion', got {self.kernel!r}.")
        averaging = check_count_or_auto(self.averaging, "averaging", least=0)
        if averaging is None:
            is_plain = not self.weighted and self.kernel is None
            averaging = AUTO_AVERAGING if is_plain and n_features <= MOST_AVERAGED_FEATURES else 0
        return Settings(
            weighted=self.weighted,
            kernel=self.kernel,
            entropy=check_real(self.entropy, "entropy", above=0),
            width=check_real(self.width, "width", above=0),
            n_neighbors=check_count(self.n_neighbors, "n_neighbors"),
            averaging=averaging,
            n_init=check_count_or_auto(self.n_init, "n_init"),
            max_iter=check_count(self.max_iter, "max_iter"),
            m=check_exponent(self.m),
            eps=None if self.eps == "auto" else check_real(self.eps, "eps, if not 'auto',", above=0),
            passes=check_count_or_auto(self.passes, "passes", least=0),
            max_filter_iter=check_count_or_auto(self.max_filter_iter, "max_filter_iter", least=1),
            tol=check_real(self.tol, "tol", at_least=0),
        )


def _varying_features(rows: Rows) -> Array:
    """Return the numbers of the features that are not constant, or of all features if none varies."""
    is_varying = rows.varying_features()
    (numbers,) = rows.xp.nonzero(is_varying if rows.xp.any(is_varying) else ~is_varying)
    return numbers


def _columns(X: Array, chosen: Array) -> Array:
    """Return the chosen columns of X, without a copy if those are all of them."""
    return X if chosen.shape[0] == X.shape[1] else contiguous(namespace(X).take(X, chosen, axis=1))


def _highest(memberships: Array) -> Array:
    """Return the cluster of each row's highest membership, as int32."""
    xp = namespace(memberships)
    return xp.astype(xp.argmax(memberships, axis=1), xp.int32)


def _with_zeros(weights: Array, varying: Array, rows: Rows) -> Array:
    """Return a weight for every feature: these for the `varying` ones, and 0 for the constant ones."""
    everywhere = np.zeros(rows.n_features)
    everywhere[to_host(varying)] = to_host(weights)
    return rows.result(everywhere)


def _require_room(rows: Rows, n_varying: int, k: int, settings: Settings, has_layout: bool) -> None:
    """Raise MemoryError if the fit would need more memory than it may use."""
    width = n_varying if _needs_dense_rows(settings, has_layout) else rows.values_per_row
    values_per_row = 2 * width + 6 * k + (RBF_LANDMARKS if settings.kernel == "rbf" else 0)
    bytes_per_row = values_per_row * item_size(rows.X)
    if has_layout:
        bytes_per_row += LAYOUT_BYTES_PER_ROW + LAYOUT_BYTES_PER_VALUE * n_varying
    elif settings.passes != 0:
        window_size = min(settings.n_neighbors + 1, rows.n_rows)
        bytes_per_row += block_bytes_per_row(window_size, rows.X)
        bytes_per_row += averaging_bytes_per_row(window_size, n_varying, rows.X) if settings.averaging else 0
    require_memory(rows.n_rows * bytes_per_row, f"The guided filter on {rows.n_rows:,} rows", rows.X)


def _needs_dense_rows(settings: Settings, has_layout: bool) -> bool:
    """Return whether the fit works on every value of the varying features, so that sparse rows must be filled in."""
    return has_layout or settings.weighted or settings.kernel is not None
