"""Scatter plots of rows and centres: in their own one or two features, or else their first two principal components."""

from typing import Any

import numpy as np
import scipy.ndimage
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.mixture.estimator import GaussianMixture
from gpuclust._algorithms.pca.estimator import PCA
from gpuclust._data.labels import encode_labels
from gpuclust._data.opening import open_new_rows
from gpuclust._model.metrics import metric_named
from gpuclust._ops.nearest import nearest_center
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust.plot._layout import cluster_layout
from gpuclust.plot._style import COLORS, PLAIN_TEXT, axes

MOST_POINTS = 20_000  # the most rows that are drawn; more would only hide each other
LEAST_VARIANCE = 0.5  # the share of it that two principal components must hold to show clusters
MOST_NAMES = 60  # of clusters, written on a plot; more would hide the rows
NOISE_GREY = 0.75
CURVE_POINTS = 100  # along the outline of a Gaussian
GRID = 700  # pixels along each side of the picture of Voronoi cells; more is sharper, and slower


def voronoi(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Plot the Voronoi cells of a fitted model's centroids, with the centroids and the samples.

    With more than two features, the plot shows the plane of the first two principal components, and the cells where
    that plane cuts through them. Each sample has the colour of its nearest centroid in all the features, so it can lie
    over another cell than its own.

    Parameters
    ----------
    model : estimator
        A fitted estimator that has `cluster_centers_`, such as `KMeans`.
    X : array-like of shape (n_samples, n_features)
        The samples. At most 20,000 are drawn, chosen at random.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import KMeans, plot
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = KMeans(3, random_state=0).fit(X)
    >>> ax = plot.voronoi(model, X, ax=Figure().subplots())
    >>> ax.get_title()
    'Voronoi cells'
    """
    plane = _ModelPlane(model, X, ax)
    colors = _apart_colors(plane.centers)
    low, high = _bounds_with_margin(np.r_[plane.points, plane.centers])
    pixels = np.stack(np.meshgrid(*np.linspace(low, high, GRID).T), axis=2).reshape(-1, 2)
    cells = plane.cells_at(pixels).reshape(GRID, GRID)
    picture = 0.8 + 0.2 * colors[cells]  # pale, so that the rows stand out
    is_border = (cells[1:, 1:] != cells[:-1, 1:]) | (cells[1:, 1:] != cells[1:, :-1])
    picture[1:, 1:][is_border] = 0.2
    plane.ax.imshow(picture, origin="lower", extent=(low[0], high[0], low[1], high[1]), aspect="auto")
    return plane.draw(colors[plane.nearest_centers(plane.rows)], "Voronoi cells")


def memberships(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Plot the samples in the colours of their fuzzy memberships, with the centroids.

    Each sample has the colour of the cluster in which its membership is highest. That fades to grey as the lead over
    its second highest membership shrinks. With more than two features, the plot shows the first two principal
    components.

    Parameters
    ----------
    model : estimator
        A fitted estimator that has centroids and `predict_proba`, such as `FuzzyCMeans` or `GaussianMixture`.
    X : array-like of shape (n_samples, n_features)
        The samples. At most 20,000 are drawn, chosen at random.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import FuzzyCMeans, plot
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = FuzzyCMeans(3, random_state=0).fit(X)
    >>> ax = plot.memberships(model, X, ax=Figure().subplots())
    >>> ax.get_title()
    'Memberships (grey: shared)'
    """
    plane = _ModelPlane(model, X, ax)
    has_layout = any(getattr(model, name, None) is not None for name in ("grid", "connectivity"))
    if has_layout:  # a row's memberships depend on its neighbours in the grid or graph, so all rows are needed
        shares = to_host(model.predict_proba(X))[plane.shown]
    else:
        shares = to_host(model.predict_proba(plane.rows_as_given))
    ranked = np.sort(np.c_[np.zeros(len(shares)), shares], axis=1)  # the zeros are the runner-up to a single cluster
    lead = (ranked[:, -1] - ranked[:, -2])[:, None]
    colors = lead * _apart_colors(plane.centers)[shares.argmax(axis=1)] + (1 - lead) * 0.8
    return plane.draw(np.clip(colors, 0, 1), "Memberships (grey: shared)")


def ellipses(model: GaussianMixture, X: Any, *, ax: Any = None) -> Any:
    """Plot the components of a fitted `GaussianMixture` as ellipses, over the samples in their components' colours.

    Each component has two ellipses, which hold 50% and 95% of its weight. With more than two features, the plot shows
    the first two principal components, and each Gaussian as it falls on that plane. With one, it shows each Gaussian's
    density.

    Parameters
    ----------
    model : GaussianMixture
        A fitted estimator.
    X : array-like of shape (n_samples, n_features)
        The samples. At most 20,000 are drawn, chosen at random.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `model` is not a `gpuclust.GaussianMixture`.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import GaussianMixture, plot
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> ax = plot.ellipses(model, X, ax=Figure().subplots())
    >>> ax.get_title()
    'Gaussians (50% and 95%)'
    """
    if not isinstance(model, GaussianMixture):
        raise TypeError(f"plot.ellipses takes a fitted gpuclust.GaussianMixture, got {type(model).__name__}.")
    check_is_fitted(model)
    plane = _Plane(X, ax)
    labels = to_host(model.predict(plane.rows_as_given))
    weights, means, covariances, _ = model._fitted_mixture()
    centers = plane.projected(means)
    colors = _apart_colors(centers)
    basis = np.eye(means.shape[1]) if plane.pca is None else np.asarray(plane.pca.components_)
    for weight, center, covariance, color in zip(weights, centers, covariances, colors, strict=True):
        on_plane = (basis * covariance if covariance.ndim == 1 else basis @ covariance) @ basis.T
        for curve, width in _outlines(weight, center, on_plane):
            plane.ax.plot(*curve.T, color=0.7 * color, linewidth=width)
    return plane.draw(0.25 + 0.75 * colors[labels], "Gaussians (50% and 95%)" if len(basis) == 2 else "Gaussians")


def _outlines(weight: float, center: HostArray, covariance: HostArray) -> list[tuple[HostArray, float]]:
    """Return the points and the line width of each curve that shows one Gaussian: two ellipses, or its density."""
    if len(covariance) == 1:
        deviation = np.sqrt(covariance[0, 0])
        steps = np.linspace(-4, 4, CURVE_POINTS)
        heights = weight * np.exp(-(steps**2) / 2) / (deviation * np.sqrt(2 * np.pi))
        return [(np.c_[center[0] + deviation * steps, heights], 1.5)]
    variances, directions = np.linalg.eigh(covariance)
    angles = np.linspace(0, 2 * np.pi, CURVE_POINTS)
    unit_ellipse = (np.c_[np.cos(angles), np.sin(angles)] * np.sqrt(np.maximum(variances, 0))) @ directions.T
    # In two dimensions, the share of a Gaussian within r standard deviations is 1 - exp(-r² / 2).
    return [
        (center + np.sqrt(-2 * np.log1p(-share)) * unit_ellipse, width) for share, width in ((0.5, 1.5), (0.95, 0.8))
    ]


def clusters(X: Any, labels: Any, *, coordinates: Any = None, ax: Any = None) -> Any:
    """Plot the samples in the colours of their clusters, with noise in grey.

    With more than two features, the plot shows the first two principal components if they hold half of the variance.
    Otherwise, as with embeddings, it lays the clusters out side by side, with similar ones near each other. Each sample
    is then drawn among the clusters whose means are nearest it, whatever its label, so distances are not to scale.

    There is a legend if no more than seven clusters are shown. With more, colours repeat, in clusters that lie far
    apart, and the 60 largest carry their labels.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The samples. At most 20,000 are drawn, chosen at random. They are not read if `coordinates` are given.
    labels : array-like of shape (n_samples,)
        The cluster of each sample, as an integer or a string. The label -1 marks noise.
    coordinates : array-like of shape (n_samples, 2), default=None
        Where to draw each sample, such as its place in a UMAP or on a map.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import plot
    >>> X, labels = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> ax = plot.clusters(X, labels, ax=Figure().subplots())
    >>> ax.get_title()
    '3 clusters'
    """
    if coordinates is not None and np.shape(coordinates)[1:] != (2,):
        raise ValueError(f"coordinates must have two columns, got shape {tuple(np.shape(coordinates))}.")
    X = X if coordinates is None else coordinates
    plane = _Plane(X, ax)
    with open_new_rows(X, device=None) as rows:
        classes, codes = encode_labels(labels, rows, "labels")
        codes = to_host(codes)[plane.shown]
    present, places, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    is_cluster = present >= 0
    if plane.pca is not None and plane.pca.explained_variance_ratio_.sum() < LEAST_VARIANCE and is_cluster.sum() > 1:
        plane.points = cluster_layout(plane.rows, codes)
        plane.names = ["Laid out by cluster; distances are not to scale", ""]
        plane.ax.set(xticks=[], yticks=[])
    middles = np.stack([scipy.ndimage.median(column, places, range(len(sizes))) for column in plane.points.T], axis=1)
    by_size = np.argsort(-sizes, kind="stable")
    by_size = by_size[is_cluster[by_size]]
    colors = np.full((len(present), 3), NOISE_GREY)
    colors[by_size] = _apart_colors(middles[by_size])

    title = "1 cluster" if len(classes) == 1 else f"{len(classes):,} clusters"
    if not is_cluster.all():
        title += " (grey: noise)"
    order = np.argsort(codes >= 0, kind="stable")  # noise goes underneath
    plane.points = plane.points[order]
    ax = plane.draw(colors[places[order]], title)
    if 0 < len(by_size) <= len(COLORS):
        _add_legend(ax, colors[is_cluster], classes[present[is_cluster]])
    else:
        _add_names(ax, middles[by_size[:MOST_NAMES]], classes[present[by_size[:MOST_NAMES]]])
    return ax


def _add_names(ax: Any, middles: HostArray, names: HostArray) -> None:
    """Write each cluster's name at its middle, as plain text."""
    backing = {"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 1}
    for middle, name in zip(middles, names, strict=True):
        ax.text(*middle, str(name), ha="center", va="center", fontsize="x-small", bbox=backing, **PLAIN_TEXT)


def _add_legend(ax: Any, colors: HostArray, names: HostArray) -> None:
    """Add a legend with a dot of each colour, beside its name as plain text."""
    marks = [ax.plot([], [], "o", color=color)[0] for color in colors]
    # The names are set afterwards, as matplotlib may hide an entry whose name starts with an underscore.
    legend = ax.legend(marks, ["?"] * len(marks))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), **PLAIN_TEXT)


class _Plane:
    """A random sample of the rows of X, projected to two dimensions, and the axes to draw it on."""

    def __init__(self, X: Any, ax: Any) -> None:
        with open_new_rows(X, device=None) as rows:
            shown = rows.sample(MOST_POINTS, np.random.default_rng(0))
            self.rows = to_host(rows.xp.take(rows.X, shown, axis=0)).astype(np.float64)  # with all their features
            self.n_rows = rows.n_rows  # in X
        self.shown = to_host(shown)  # the sample's row numbers in X
        # A data frame stays one, so that a model can check the names of its columns.
        self.rows_as_given = _take(X, self.shown) if hasattr(X, "columns") else self.rows
        self.ax = axes(ax)
        n_features = self.rows.shape[1]
        self.pca: PCA | None = None
        if n_features <= 2:
            names = getattr(X, "columns", [f"feature {at}" for at in range(n_features)])
            self.names = [*map(str, names), ""][:2]
        else:
            n_copies = 2 if len(self.rows) == 1 else 1  # PCA needs two rows
            self.pca = PCA(2, device="cpu").fit(np.tile(self.rows, (n_copies, 1)))
            shares = self.pca.explained_variance_ratio_
            self.names = [f"PC {at} ({share:.0%} of the variance)" for at, share in enumerate(shares, 1)]
        self.points = self.projected(self.rows)

    def projected(self, rows: HostArray) -> HostArray:
        """Return the rows' two coordinates on the plane. With one feature, the second is 0."""
        if self.pca is None:
            return np.pad(rows, ((0, 0), (0, 2 - rows.shape[1])))
        return np.asarray(self.pca.transform(rows))

    def draw(self, colors: HostArray, title: str) -> Any:
        """Draw the points in these colours, label the axes, and return them."""
        size = float(np.clip(12_000 / len(self.points), 1.5, 16))
        self.ax.scatter(*self.points.T, c=colors, s=size, linewidths=0, rasterized=True)
        self.ax.set_xlabel(self.names[0], **PLAIN_TEXT)
        self.ax.set_ylabel(self.names[1], **PLAIN_TEXT)
        if len(self.points) < self.n_rows:
            title += f", {len(self.points):,} of {self.n_rows:,} rows"
        self.ax.set_title(title)
        return self.ax


class _ModelPlane(_Plane):
    """A plane of rows that also holds a fitted model's centres, and draws them on top."""

    def __init__(self, model: Any, X: Any, ax: Any) -> None:
        check_is_fitted(model)
        super().__init__(X, ax)
        check_features = getattr(model, "transform", model.predict)
        check_features(self.rows_as_given[:1])
        fitted_metric = getattr(model, "metric_", getattr(model, "_metric", None))
        self.metric = metric_named("haversine" if fitted_metric == "haversine" else "euclidean")
        self.full_centers = to_host(model.means_ if hasattr(model, "means_") else model.cluster_centers_).astype(
            np.float64
        )
        self.centers = self.projected(self.full_centers)
        on_plane = self.full_centers if self.pca is None else self.pca.inverse_transform(self.centers)
        self.center_heights = np.linalg.norm(self.full_centers - on_plane, axis=1)  # their distances from the plane

    def nearest_centers(self, rows: HostArray) -> HostArray:
        """Return each row's nearest centre. Under cosine the centres have length 1, so Euclidean distance agrees."""
        return nearest_center(self.metric.points(rows), self.metric.points(self.full_centers))

    def cells_at(self, points: HostArray) -> HostArray:
        """Return the nearest centre of each point of the plane."""
        if self.metric.is_embedded:  # the plane is a map of latitude and longitude
            return self.nearest_centers(points)
        return nearest_center(np.c_[points, np.zeros(len(points))], np.c_[self.centers, self.center_heights])

    def draw(self, colors: HostArray, title: str) -> Any:
        super().draw(colors, title).scatter(*self.centers.T, c="black", marker="X", s=70, edgecolors="white")
        return self.ax


def _bounds_with_margin(points: HostArray) -> tuple[HostArray, HostArray]:
    """Return the lower and upper corners of a box that is a little larger than the points' extent."""
    extents = np.ptp(points, axis=0)
    margin = 0.05 * np.where(extents > 0, extents, 1)
    return points.min(axis=0) - margin, points.max(axis=0) + margin


def _take(frame: Any, rows: HostArray) -> Any:
    """Return some rows, by position, of a pandas or polars data frame."""
    return frame.take(rows) if hasattr(frame, "take") else frame[rows]


def _apart_colors(centers: HostArray) -> HostArray:
    """Return a colour for each centre. Each in turn takes the colour whose nearest use so far is farthest away."""
    distances = np.full((len(COLORS), len(centers)), np.inf)  # from each centre to the nearest of each colour
    chosen = []
    for at, center in enumerate(centers):
        color = distances[:, at].argmax()
        chosen.append(color)
        distances[color] = np.minimum(distances[color], np.linalg.norm(centers - center, axis=1))
    return COLORS[chosen]
