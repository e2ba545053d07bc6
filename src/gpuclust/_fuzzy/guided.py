"""The GuidedFuzzyCMeans estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_rows
from gpuclust._data.parameters import check_count, check_real, random_generator
from gpuclust._estimator import Estimator
from gpuclust._fuzzy import loop
from gpuclust._fuzzy.feature_maps import LANDMARKS, FeatureMap, features
from gpuclust._fuzzy.guided_fit import Settings, guided_fit
from gpuclust._fuzzy.update import dispersions, new_centers
from gpuclust._kmeans.seeding import check_cluster_count
from gpuclust._ops.distinct import distinct_rows
from gpuclust._ops.fuzzy import as_memberships, membership_sums
from gpuclust._ops.neighbors import NeighborIndex
from gpuclust._runtime.arrays import Array, as_float64, contiguous, item_size, namespace, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiny import safe_from_flushing

WINDOW_BYTES_PER_SLOT = 49  # the members, and the portable path's results for a few clusters


class GuidedFuzzyCMeans(ClusterMixin, Estimator):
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
    n_neighbors : int, default=10
        A row's window is itself and those of its nearest rows that count it among theirs.
    eps : float, default=0.01
        The filter's ridge, as a share of each feature's variance. Larger values smooth more across edges.
    passes : int or "auto", default=1
        Passes of the filter in each iteration. 0 is plain fuzzy c-means. "auto" takes as many, up to
        30, as keep 60% of the memberships' variance.
    entropy : float, default=0.5
        With `weighted`, smaller values make the weights more uneven.
    m : float or "auto", default="auto"
        The fuzziness, above 1. "auto" follows the dimension of the space that is clustered.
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
    m_: float
    _kernel: str | None
    _fitted: FeatureMap

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        weighted: bool = False,
        kernel: str | None = None,
        n_neighbors: int = 10,
        eps: float = 0.01,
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

        Identical rows count as one, of their summed weight. A row of weight 0 is absent, and is then labelled as new.
        """
        settings = self._settings()
        rng = random_generator(self.random_state)
        with open_rows(X, sample_weight, device=self.device) as rows:
            xp, k = rows.xp, check_cluster_count(self.n_clusters, rows)
            _require_room(rows, k, settings)
            (varying,) = xp.nonzero(rows.varying_features())
            if varying.shape[0] == 0:
                rows.check_resolved(0)
                raise ValueError(
                    f"All rows are identical (n_samples={rows.n_present}), so there is nothing to cluster."
                )
            present = rows.present(rows.X)
            # Copies would crowd each other out of the filter's windows.
            firsts, weights, places = distinct_rows(present, rows.present(rows.weights))
            if firsts.shape[0] < k:
                rows.check_resolved(0)
                raise ValueError(f"n_clusters={k} is more than the number of distinct rows, {firsts.shape[0]}.")
            distinct = Rows(contiguous(xp.take(xp.take(present, firsts, axis=0), varying, axis=1)), weights)

            found = guided_fit(distinct, k, settings, rng)
            fitted = found.arrays | {"rows": distinct.X, "varying": varying}
            if rows.n_present == rows.n_rows:
                memberships = xp.take(found.memberships, places, axis=0)
            else:
                memberships = _memberships_of(
                    rows, fitted, self.kernel, found.m, NeighborIndex(distinct.X), found.memberships
                )
                firsts = xp.take(xp.nonzero(rows.weights)[0], firsts)
            labels = _highest(memberships)
            loop.warn_if_unused(xp.take(labels, firsts), k)
            sums = membership_sums(rows.X, rows.weights, to_host(rows.origin), memberships, memberships, found.m)
            rows.check_resolved(max(float(dispersions(sums).sum() / sums.masses.sum()), 0))
            learned = {"feature_weights_": _with_zeros(found.feature_weights, varying, rows)} if self.weighted else {}
            self._store_fit(
                rows,
                memberships_=rows.float_result(memberships),
                labels_=rows.result(labels),
                cluster_centers_=rows.result(new_centers(sums, where_empty=sums.origin)),
                m_=found.m,
                passes_=found.passes,
                n_iter_=found.n_iter,
                _kernel=self.kernel,
                _fitted={name: rows.result(array) for name, array in (fitted | {"firsts": firsts}).items()},
                **learned,
            )
        return self

    def predict(self, X: Any) -> Array:
        """Each row's highest membership, as int32 of shape (n_samples,)."""
        with self._new_rows(X) as rows:
            return rows.result(_highest(self._memberships(rows)))

    def predict_proba(self, X: Any) -> Array:
        """Memberships from the centres, plus what the filter did to the nearest training row."""
        with self._new_rows(X) as rows:
            return rows.float_result(self._memberships(rows))

    def _memberships(self, rows: Rows) -> Array:
        k = self.memberships_.shape[1]
        require_memory(32 * rows.n_rows * k, f"A result of {rows.n_rows:,} rows by {k:,} memberships", rows.X)

        def on_device() -> tuple[FeatureMap, NeighborIndex, Array]:
            fitted = {name: rows.on_device(array) for name, array in self._fitted.items()}
            known = rows.xp.take(rows.on_device(self.memberships_), fitted["firsts"], axis=0)
            return fitted, NeighborIndex(safe_from_flushing(fitted["rows"])), known

        fitted, index, known = self._kept((self._fitted, self.memberships_), rows, on_device)
        return _memberships_of(rows, fitted, self._kernel, self.m_, index, known)

    def _settings(self) -> Settings:
        if self.weighted not in (True, False):
            raise ValueError(f"weighted must be True or False, got {self.weighted!r}.")
        if self.kernel not in (None, *LANDMARKS):
            raise ValueError(f"kernel must be None, 'rbf' or 'diffusion', got {self.kernel!r}.")
        numbers: dict[str, Any] = {
            name: check_real(getattr(self, name), name, above=0) for name in ("eps", "entropy", "width")
        }
        for name in ("n_neighbors", "n_init", "max_iter", "max_filter_iter"):
            numbers[name] = check_count(getattr(self, name), name)
        return Settings(
            weighted=self.weighted,
            kernel=self.kernel,
            m=loop.check_exponent(self.m),
            passes=None if self.passes == "auto" else check_count(self.passes, "passes, if not 'auto',", least=0),
            tol=check_real(self.tol, "tol", at_least=0),
            **numbers,
        )


def _memberships_of(
    rows: Rows, fitted: FeatureMap, kernel: str | None, m: float, index: NeighborIndex, known: Array
) -> Array:
    """`index` holds the distinct training rows, and `known` their memberships."""
    xp = rows.xp
    X = contiguous(xp.take(rows.X, fitted["varying"], axis=1))
    squared, nearest = index.k_nearest(1, X)

    def unfiltered(points: Array) -> Array:
        mapped = points if kernel is None else features(kernel, fitted, points)
        return as_float64(loop.memberships(mapped, fitted["centers"], m, fitted["center_weights"]))

    there = xp.take(known, nearest[:, 0], axis=0)
    moved = as_memberships(there + (unfiltered(X) - unfiltered(xp.take(index.points.X, nearest[:, 0], axis=0))))
    return xp.where(squared == 0, there, xp.astype(moved, xp.result_type(there, X)))


def _highest(memberships: Array) -> Array:
    xp = namespace(memberships)
    return xp.astype(xp.argmax(memberships, axis=1), xp.int32)


def _with_zeros(weights: Array, varying: Array, rows: Rows) -> Array:
    everywhere = np.zeros(rows.n_features)
    everywhere[to_host(varying)] = to_host(weights)
    return rows.result(everywhere)


def _require_room(rows: Rows, k: int, settings: Settings) -> None:
    window = 0 if settings.passes == 0 else min(settings.n_neighbors + 1, rows.n_rows)
    values = window * window + 2 * rows.n_features + 6 * k + LANDMARKS["rbf"] * (settings.kernel == "rbf")
    size = rows.n_rows * (values * item_size(rows.X) + window * WINDOW_BYTES_PER_SLOT)
    require_memory(size, f"The guided filter on {rows.n_rows:,} rows", rows.X)
