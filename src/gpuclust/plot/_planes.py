"""Rows and centres on a plane: their own two features, or else the first two principal components."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._data.opening import open_new_rows
from gpuclust._ops.nearest import nearest_center
from gpuclust._pca.estimator import PCA
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust.plot._style import COLORS, PLAIN_TEXT, axes

MOST_POINTS = 20_000  # more would only hide each other
GRID = 700  # pixels along each side of the cells' picture


def voronoi(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Draw the cell of each of a fitted model's centres, with the centres and the rows of X.

    With more than two features, the cells are those that the PCA plane cuts through, so a row can lie over
    another cell than its own. Returns the Axes.
    """
    plane = _Plane(model, X, ax)
    colors = _apart_colors(plane.centers)
    everything = np.r_[plane.points, plane.centers]
    margin = 0.05 * np.where(np.ptp(everything, axis=0) > 0, np.ptp(everything, axis=0), 1)
    low, high = everything.min(axis=0) - margin, everything.max(axis=0) + margin
    pixels = np.stack([*np.meshgrid(*np.linspace(low, high, GRID).T), np.zeros((GRID, GRID))], axis=2)
    cells = nearest_center(pixels.reshape(-1, 3), np.c_[plane.centers, plane.center_heights]).reshape(GRID, GRID)
    picture = 0.8 + 0.2 * colors[cells]
    picture[1:, 1:][(cells[1:, 1:] != cells[:-1, 1:]) | (cells[1:, 1:] != cells[1:, :-1])] = 0.2
    plane.ax.imshow(picture, origin="lower", extent=(low[0], high[0], low[1], high[1]), aspect="auto")
    return plane.draw(colors[nearest_center(plane.rows, plane.full_centers)], "Voronoi cells")


def memberships(model: Any, X: Any, *, ax: Any = None) -> Any:
    """Draw the rows of X in the colour of their highest membership, fading to grey as it weakens. Returns the Axes."""
    plane = _Plane(model, X, ax)
    shares = to_host(model.predict_proba(plane.rows_as_given))
    ranked = np.sort(np.c_[np.zeros(len(shares)), shares], axis=1)
    lead = (ranked[:, -1] - ranked[:, -2])[:, None]
    colors = lead * _apart_colors(plane.centers)[shares.argmax(axis=1)] + (1 - lead) * 0.8
    return plane.draw(np.clip(colors, 0, 1), "Memberships (grey: shared)")


class _Plane:
    def __init__(self, model: Any, X: Any, ax: Any) -> None:
        check_is_fitted(model)
        self.full_centers = centers = to_host(model.cluster_centers_).astype(np.float64)
        with open_new_rows(X, device=None) as rows:
            shown = rows.sample(MOST_POINTS, np.random.default_rng(0))
            self.rows, self.n_rows = to_host(rows.xp.take(rows.X, shown, axis=0)).astype(np.float64), rows.n_rows
        self.rows_as_given = _take(X, to_host(shown)) if hasattr(X, "columns") else self.rows
        model.predict(self.rows_as_given[:1])  # checks the features
        self.ax, d = axes(ax), self.rows.shape[1]
        if d <= 2:
            self.names = [*map(str, getattr(X, "columns", [f"feature {at}" for at in range(d)])), ""][:2]
            self.points, self.centers = (np.pad(x, ((0, 0), (0, 2 - d))) for x in (self.rows, centers))
            self.center_heights = np.zeros(len(centers))
        else:
            pca = PCA(2, device="cpu").fit(self.rows if len(self.rows) > 1 else np.r_[self.rows, centers])
            self.names = [
                f"PC {at} ({share:.0%} of the variance)" for at, share in enumerate(pca.explained_variance_ratio_, 1)
            ]
            self.points, self.centers = np.asarray(pca.transform(self.rows)), np.asarray(pca.transform(centers))
            self.center_heights = np.linalg.norm(centers - pca.inverse_transform(self.centers), axis=1)

    def draw(self, colors: HostArray, title: str) -> Any:
        size = float(np.clip(12_000 / len(self.points), 1.5, 16))
        self.ax.scatter(*self.points.T, c=colors, s=size, linewidths=0, rasterized=True)
        self.ax.scatter(*self.centers.T, c="black", marker="X", s=70, edgecolors="white")
        self.ax.set_xlabel(self.names[0], **PLAIN_TEXT)
        self.ax.set_ylabel(self.names[1], **PLAIN_TEXT)
        self.ax.set_title(
            title + (f", {len(self.points):,} of {self.n_rows:,} rows" if len(self.points) < self.n_rows else "")
        )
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
