"""The plot of the top of an agglomerative clustering's tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.agglomerative.estimator import AgglomerativeClustering
from gpuclust._algorithms.tables import short_name
from gpuclust._data.mixed import checked_names
from gpuclust._data.parameters import check_count
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust.plot._style import COLORS, GREY, PLAIN_TEXT, axes

MOST_TICKS = 80  # with more leaves than this, their names would overlap, and are left out
MOST_CHARACTERS = 30  # of a sample's name; longer ones would squeeze the tree
SEVERAL = -1  # in place of the label of a node that holds more than one cluster


def dendrogram(model: AgglomerativeClustering, *, n_leaves: int = 30, names: Any = None, ax: Any = None) -> Any:
    """Plot the highest merges of a fitted `AgglomerativeClustering`.

    Each leaf is a sample, or a group of samples with its size in brackets. So the plot reads the same for a million
    samples as for a hundred. The model's clusters are in colour, and a dashed line marks the cut.

    Parameters
    ----------
    model : AgglomerativeClustering
        A fitted estimator.
    n_leaves : int, default=30
        The most leaves to draw. With more than 80, they are not named.
    names : array-like of shape (n_samples,), default=None
        The text for each leaf that is a single sample. None shows its row number.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `model` is not a `gpuclust.AgglomerativeClustering`.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from gpuclust import AgglomerativeClustering, plot
    >>> model = AgglomerativeClustering(2).fit([[0], [1], [10], [13], [18]])
    >>> ax = plot.dendrogram(model, n_leaves=3, names=list("abcde"), ax=Figure().subplots())
    >>> [tick.get_text() for tick in ax.get_xticklabels()]
    ['(2)', 'e', '(2)']
    """
    if not isinstance(model, AgglomerativeClustering):
        raise TypeError(f"plot.dendrogram takes a fitted gpuclust.AgglomerativeClustering, got {type(model).__name__}.")
    check_is_fitted(model)
    n_rows = model.n_leaves_
    n_leaves = min(check_count(n_leaves, "n_leaves", least=2), n_rows)
    names = range(n_rows) if names is None else checked_names(names, n_rows, "names")
    matrix = model.linkage_matrix()
    children = matrix[:, :2].astype(int)
    heights = np.r_[np.zeros(n_rows), matrix[:, 2]]  # by node
    heights = np.minimum(heights, 1.2 * heights.max(where=heights < np.inf, initial=0) or 1.0)  # parts of a graph
    # Nodes are numbered in order of merging, so both the drawn merges and those that the cut undoes are the last ones.
    first_shown = len(heights) - (n_leaves - 1)
    first_undone = len(heights) - (model.n_clusters_ - 1)
    leaves = _leaves_in_order(children, first_shown)
    row_labels = to_host(model.labels_)
    labels = {leaf: _label_under(leaf, children, row_labels) if leaf < first_undone else SEVERAL for leaf in leaves}

    ax = axes(ax)
    points = {leaf: (float(place), 0.0) for place, leaf in enumerate(leaves)}
    lines, colors = [], []
    for node in range(first_shown, len(heights)):
        pair = children[node - n_rows].tolist()
        points[node] = (points[pair[0]][0] + points[pair[1]][0]) / 2, heights[node]
        labels[node] = max(labels[child] for child in pair) if node < first_undone else SEVERAL
        for child in pair:
            lines.append([points[child], (points[child][0], heights[node]), points[node]])
            colors.append(GREY if labels[child] < 0 else COLORS[labels[child] % len(COLORS)])
    _draw_lines(ax, lines, colors)
    if first_shown <= first_undone < len(heights):
        ax.axhline(heights[first_undone - 1 : first_undone + 1].mean(), color=GREY, linestyle="--", linewidth=0.8)

    _name_leaves(ax, leaves if n_leaves <= MOST_TICKS else [], matrix[:, 3], names)
    title = f"{model.n_clusters_:,} clusters of {n_rows:,} samples"
    ax.set(xlim=(-1, n_leaves), ylabel="height", xlabel="sample, or (number of samples)", title=title)
    ax.set_ylim(bottom=0)
    return ax


def _leaves_in_order(children: HostArray, first_shown: int) -> list[int]:
    """Return, from left to right, the nodes that hang from the merges numbered `first_shown` and up."""
    n_rows = len(children) + 1
    leaves = []
    waiting = [2 * n_rows - 2]
    while waiting:
        node = waiting.pop()
        if node < first_shown:
            leaves.append(node)
        else:
            waiting += children[node - n_rows, ::-1].tolist()
    return leaves


def _label_under(node: int, children: HostArray, row_labels: HostArray) -> int:
    """Return the label of the rows under a node that lies within one cluster."""
    n_rows = len(row_labels)
    while node >= n_rows:
        earlier, later = children[node - n_rows]
        if later < n_rows:  # of two rows that merge, at most one has the label -1
            return int(max(row_labels[earlier], row_labels[later]))
        node = later
    return int(row_labels[node])


def _draw_lines(ax: Any, lines: list[Any], colors: list[Any]) -> None:
    from matplotlib.collections import LineCollection

    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.4))
    ax.autoscale_view()


def _name_leaves(ax: Any, leaves: list[int], counts: HostArray, names: Sequence[Any]) -> None:
    """Write under each leaf its sample's name, or the number of its samples. `counts` has that for each merge."""
    n_rows = len(counts) + 1

    def text_of(leaf: int) -> str:
        return short_name(names[leaf], MOST_CHARACTERS) if leaf < n_rows else f"({counts[leaf - n_rows]:,.0f})"

    size = "small" if len(leaves) <= MOST_TICKS // 2 else "xx-small"
    ax.set_xticks(range(len(leaves)), list(map(text_of, leaves)), rotation=90, fontsize=size, **PLAIN_TEXT)
