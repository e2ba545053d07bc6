"""Rows and centres on a plane: their own two features, or else the first two principal components."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.pca.estimator import PCA
from gpuclust._data.labels import encode_labels
from gpuclust._data.opening import open_new_rows
from gpuclust._model.metrics import metric_named
from gpuclust._ops.nearest import nearest_center
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust.plot._style import COLORS, PLAIN_TEXT, axes

MOST_POINTS = 20_000  # more would only hide each other
NOISE_GREY = 0.75
GRID = 700  # pixels along each side of the cells' picture


def voronoi(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Draw the cell of each of a fitted model's centres, with the centres and the rows of X.

    With more than two features, the cells are those that the PCA plane cuts through, so a row can lie over
    another cell than its own. Returns the Axes.
    """
    plane = _ModelPlane(model, X, ax)
    colors = _apart_colors(plane.centers)
    everything = np.r_[plane.points, plane.centers]
    margin = 0.05 * np.where(np.ptp(everything, axis=0) > 0, np.ptp(everything, axis=0), 1)
    low, high = everything.min(axis=0) - margin, everything.max(axis=0) + margin
    pixels = np.stack(np.meshgrid(*np.linspace(low, high, GRID).T), axis=2).reshape(-1, 2)
    cells = plane.cells_at(pixels).reshape(GRID, GRID)
    picture = 0.8 + 0.2 * colors[cells]
    picture[1:, 1:][(cells[1:, 1:] != cells[:-1, 1:]) | (cells[1:, 1:] != cells[1:, :-1])] = 0.2
    plane.ax.imshow(picture, origin="lower", extent=(low[0], high[0], low[1], high[1]), aspect="auto")
    return plane.draw(colors[plane.nearest_centers(plane.rows)], "Voronoi cells")


def memberships(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Draw the rows of X in the colour of their highest membership, fading to grey as it weakens. Returns the Axes."""
    plane = _ModelPlane(model, X, ax)
    has_places = any(getattr(model, name, None) is not None for name in ("grid", "connectivity"))
    shares = (
        to_host(model.predict_proba(X))[plane.shown]
        if has_places
        else to_host(model.predict_proba(plane.rows_as_given))
    )
    ranked = np.sort(np.c_[np.zeros(len(shares)), shares], axis=1)
    lead = (ranked[:, -1] - ranked[:, -2])[:, None]
    colors = lead * _apart_colors(plane.centers)[shares.argmax(axis=1)] + (1 - lead) * 0.8
    return plane.draw(np.clip(colors, 0, 1), "Memberships (grey: shared)")


def clusters(X: Any, labels: Any, *, ax: Any = None) -> Any:
    """Draw the rows of X in the colours of any labels, with noise, -1, in grey. Returns the Axes."""
    plane = _Plane(X, ax)
    with open_new_rows(X, device=None) as rows:
        classes, codes = encode_labels(labels, rows, "labels")
        codes = to_host(codes)[plane.shown]
    present, places, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    middles = np.stack([np.bincount(places, column) / sizes for column in plane.points.T], axis=1)
    colors, by_size = np.full((len(present), 3), NOISE_GREY), np.argsort(-sizes, kind="stable")
    by_size = by_size[present[by_size] >= 0]
    colors[by_size] = _apart_colors(middles[by_size])
    order = np.argsort(codes >= 0, kind="stable")  # noise goes underneath
    plane.points = plane.points[order]
    ax = plane.draw(
        colors[places[order]],
        f"{len(classes):,} cluster" + "s" * (len(classes) != 1) + " (grey: noise)" * (codes < 0).any().item(),
    )
    if 0 < len(by_size) <= len(COLORS):
        named = np.sort(by_size)
        marks = [ax.plot([], [], "o", color=color)[0] for color in colors[named]]
        for text, name in zip(ax.legend(marks, ["?"] * len(marks)).get_texts(), classes[present[named]], strict=True):
            text.set(text=str(name), **PLAIN_TEXT)
    return ax


class _Plane:
    def __init__(self, X: Any, ax: Any) -> None:
        with open_new_rows(X, device=None) as rows:
            shown = rows.sample(MOST_POINTS, np.random.default_rng(0))
            self.rows, self.n_rows = to_host(rows.xp.take(rows.X, shown, axis=0)).astype(np.float64), rows.n_rows
        self.shown, self.ax, d = to_host(shown), axes(ax), self.rows.shape[1]
        self.pca = None if d <= 2 else PCA(2, device="cpu").fit(np.tile(self.rows, (1 + (len(self.rows) == 1), 1)))
        if self.pca is None:
            self.names = [*map(str, getattr(X, "columns", [f"feature {at}" for at in range(d)])), ""][:2]
        else:
            shares = self.pca.explained_variance_ratio_
            self.names = [f"PC {at} ({share:.0%} of the variance)" for at, share in enumerate(shares, 1)]
        self.points = self.projected(self.rows)

    def projected(self, rows: HostArray) -> HostArray:
        return (
            np.pad(rows, ((0, 0), (0, 2 - rows.shape[1]))) if self.pca is None else np.asarray(self.pca.transform(rows))
        )

    def draw(self, colors: HostArray, title: str) -> Any:
        size = float(np.clip(12_000 / len(self.points), 1.5, 16))
        self.ax.scatter(*self.points.T, c=colors, s=size, linewidths=0, rasterized=True)
        self.ax.set_xlabel(self.names[0], **PLAIN_TEXT)
        self.ax.set_ylabel(self.names[1], **PLAIN_TEXT)
        self.ax.set_title(
            title + (f", {len(self.points):,} of {self.n_rows:,} rows" if len(self.points) < self.n_rows else "")
        )
        return self.ax


class _ModelPlane(_Plane):
    """With a fitted model's centres."""

    def __init__(self, model: Any, X: Any, ax: Any) -> None:
        check_is_fitted(model)
        super().__init__(X, ax)
        self.rows_as_given = _take(X, self.shown) if hasattr(X, "columns") else self.rows
        getattr(model, "transform", model.predict)(self.rows_as_given[:1])  # checks the features
        self.metric = metric_named(
            "haversine" if getattr(model, "metric_", getattr(model, "_metric", None)) == "haversine" else "euclidean"
        )
        self.full_centers = to_host(model.cluster_centers_).astype(np.float64)
        self.centers = self.projected(self.full_centers)
        on_plane = self.full_centers if self.pca is None else self.pca.inverse_transform(self.centers)
        self.center_heights = np.linalg.norm(self.full_centers - on_plane, axis=1)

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


def _take(frame: Any, rows: HostArray) -> Any:
    return frame.take(rows) if hasattr(frame, "take") else frame[rows]


def _apart_colors(centers: HostArray) -> HostArray:
    """A colour for each centre. Where colours must repeat, they repeat far apart."""
    distances = np.full((len(COLORS), len(centers)), np.inf)  # from each centre to the nearest of each colour
    chosen = []
    for at, center in enumerate(centers):
        chosen.append(color := distances[:, at].argmax())
        distances[color] = np.minimum(distances[color], np.linalg.norm(centers - center, axis=1))
    return COLORS[chosen]
