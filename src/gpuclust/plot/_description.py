"""A heat map of the features that set each cluster apart."""

from typing import Any

import numpy as np

from gpuclust._algorithms.describe.result import Description
from gpuclust._algorithms.describe.wording import mean_text
from gpuclust._algorithms.tables import short_name
from gpuclust._runtime.arrays import HostArray
from gpuclust.plot._style import BLUE, ORANGE, PLAIN_TEXT, axes

MOST_CLUSTERS = 20  # that are drawn unless the user chooses them; more would leave each only one or two features
MOST_FEATURES = 40  # more would make the figure taller than a screen
MOST_CHARACTERS = 32  # of a name; longer ones would squeeze the map
DEEPEST = 3.0  # standard deviations that get the deepest colour; more would let one rare feature pale all the others
FONT_SIZE = 8  # points
CHARACTER_INCHES = 0.075  # about the width of a character of that size
ROW_INCHES = 0.24


def description(description: Description, *, clusters: Any = None, ax: Any = None) -> Any:
    """Plot the features that set each cluster apart, as a heat map with a column for each cluster.

    The colour shows how far a feature's mean in the cluster lies from its mean over all samples, in standard
    deviations. Where there is room, the means are written in their own units, except those of words. The map has at
    most 40 features, taken from the top of each cluster's list.

    Parameters
    ----------
    description : Description
        The result of `describe`.
    clusters : sequence of labels, default=None
        The clusters to draw, in order. None draws the 20 largest, and any noise.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure, of a size that suits the map.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If `clusters` holds an unknown label, or if no feature sets any of them apart.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from gpuclust import describe, plot
    >>> X = [[21, 900], [23, 800], [25, 1000], [61, 180], [65, 220]]
    >>> ax = plot.description(describe(X, [0, 0, 0, 1, 1], feature_names=["age", "spend"]), ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['age', 'spend']
    """
    shown = description._largest(MOST_CLUSTERS) if clusters is None else _places_of(clusters, description)
    features = _features_to_draw(description, shown)
    if len(features) == 0:
        raise ValueError("No feature sets these clusters apart, so there is nothing to draw.")
    differences = description.differences[np.ix_(shown, features)].T
    row_names = [short_name(name, MOST_CHARACTERS) for name in description.feature_names[features]]
    column_names = [description._name_of(cluster, MOST_CHARACTERS) for cluster in shown]
    cells = _cell_texts(description, shown, features)
    cell_inches = CHARACTER_INCHES * (2 + np.char.str_len(cells).max(initial=2))
    if (cells != "").any():
        column_names.append("all")

    if ax is None:
        ax = axes(None)
        width = CHARACTER_INCHES * max(map(len, row_names)) + max(3.0, cell_inches * len(column_names)) + 1.8
        height = 0.7 * CHARACTER_INCHES * max(map(len, column_names)) + max(1.8, ROW_INCHES * len(features)) + 1
        ax.figure.set_size_inches(width, height)
    limit = _draw_colors(differences, ax)
    ax.set_xticks(range(len(column_names)), column_names, fontsize=FONT_SIZE, **PLAIN_TEXT)
    ax.set_yticks(range(len(row_names)), row_names, fontsize=FONT_SIZE, **PLAIN_TEXT)
    ax.tick_params(length=0)
    title = "What sets each cluster apart"
    if clusters is None and len(shown) < len(description.clusters):
        title = f"What sets the {MOST_CLUSTERS} largest clusters apart"
    ax.set(xlabel="cluster", title=title, xlim=(-0.5, len(column_names) - 0.5))

    ax.figure.figure.draw_without_rendering()  # lays out the outermost figure, so that the size of a cell is known
    width, height = ax.bbox.size / ax.figure.dpi / (len(column_names), len(row_names))
    if CHARACTER_INCHES * max(map(len, column_names)) > width:
        for label in ax.get_xticklabels():
            label.set(rotation=45, horizontalalignment="right", rotation_mode="anchor")
    if width > 0.8 * cell_inches and height > FONT_SIZE / 72:
        _write_cells(cells, np.abs(differences) > 0.7 * limit, ax)
    return ax


def _places_of(clusters: Any, description: Description) -> HostArray:
    """Return the place of each of these labels in a description."""
    places = {label: place for place, label in enumerate(description.clusters.tolist())}
    if unknown := [label for label in clusters if label not in places]:
        raise ValueError(f"clusters holds {unknown[0]!r}, which is not the label of a cluster in the description.")
    return np.array([places[label] for label in clusters], int)


def _features_to_draw(description: Description, shown: HostArray) -> HostArray:
    """Return each shown cluster's strongest feature, then its second and so on, while there is room.

    They are then grouped by the cluster that brought each one in, so that the map has a diagonal.
    """
    owners: dict[int, int] = {}
    for of_one_rank in description.top[shown].T.tolist():
        for column, feature in enumerate(of_one_rank):
            if feature >= 0 and len(owners) < MOST_FEATURES:
                owners.setdefault(feature, column)
    return np.array(sorted(owners, key=owners.__getitem__), int)


def _cell_texts(description: Description, shown: HostArray, features: HostArray) -> HostArray:
    """Return each feature's means in the shown clusters and then in all samples, as text. Words get none."""
    cells = []
    for feature in features:
        kind = description.feature_kinds[feature]
        means = np.append(description.means[shown, feature], description.overall_means[feature])
        gap = np.nanmax(np.abs(means - means[-1]))
        cells.append(["" if kind == "word" else mean_text(mean, kind, gap) for mean in means])
    return np.array(cells)


def _draw_colors(differences: HostArray, ax: Any) -> float:
    """Draw the map and its colour bar, and return the difference that gets the deepest colour."""
    from matplotlib.colors import LinearSegmentedColormap

    largest = float(np.nanmax(np.abs(differences)))
    limit = min(largest, DEEPEST)
    colors = LinearSegmentedColormap.from_list("differences", [BLUE, "white", ORANGE]).with_extremes(bad="0.85")
    image = ax.imshow(differences, colors, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    bar = ax.figure.colorbar(image, ax=ax, extend="both" if largest > limit else "neither")
    bar.set_label("standard deviations\nfrom the overall mean", fontsize=FONT_SIZE)
    bar.ax.tick_params(labelsize=FONT_SIZE)
    return limit


def _write_cells(cells: HostArray, is_deep: HostArray, ax: Any) -> None:
    """Write the texts on the map, in white where its colour is deep. The last column lies beside the map."""
    is_deep = np.pad(is_deep, ((0, 0), (0, 1)))
    for row, column in np.argwhere(cells != ""):
        color = "white" if is_deep[row, column] else "black"
        ax.text(column, row, cells[row, column], ha="center", va="center", fontsize=FONT_SIZE, c=color, **PLAIN_TEXT)
