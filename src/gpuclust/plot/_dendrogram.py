"""The plot of the top of an agglomerative clustering's tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.agglomerative.estimator import AgglomerativeClustering
from gpuclust._data.parameters import check_count
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust.plot._style import COLORS, GREY, PLAIN_TEXT, axes

MOST_TICKS = 80  # with more leaves than this, their names would overlap, and are left out
MOST_LETTERS = 30  # of a sample's name; longer ones would squeeze the tree
SEVERAL = -1  # in place of the label of a node that holds more than one cluster


def dendrogram(
    model: AgglomerativeClustering, *, n_leaves: int = 30, names: Sequence[Any] | None = None, ax: Any = None
) -> Any:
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
    if names is not None and len(names) != n_rows:
        raise ValueError(f"names must have one name for each of the {n_rows:,} samples, got {len(names):,}.")
    matrix = model.linkage_matrix()
    children = matrix[:, :2].astype(int)
    heights = np.r_[np.zeros(n_rows), matrix[:, 2]]  # by node
    heights = np.minimum(heights, 1.2 * heights.max(where=heights < np.inf, initial=0) or 1.0)  # parts of a graph
    first_shown = len(heights) - (n_leaves - 1)
    first_undone = len(heights) - (model.n_clusters_ - 1)
    leaves = _leaves_in_order(children, first_shown)
    labels = _labels_of(leaves, children, first_undone, to_host(model.labels_))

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


def _labels_of(nodes: list[int], children: HostArray, first_undone: int, row_labels: HostArray) -> dict[int, int]:
    """Return each node's cluster, or `SEVERAL` for a merge that the cut undoes, as it does from `first_undone` on."""
    labels = {}
    for node in nodes:
        # A row with no label is merged first, so the later child always leads to one that has.
        row = node
        while row >= len(row_labels):
            pair = children[row - len(row_labels)]
            row = pair[1] if pair[1] >= len(row_labels) or row_labels[pair[1]] >= 0 else pair[0]
        labels[node] = int(row_labels[row]) if node < first_undone else SEVERAL
    return labels


def _draw_lines(ax: Any, lines: list[Any], colors: list[Any]) -> None:
    from matplotlib.collections import LineCollection

    ax.add_collection(LineCollection(lines, colors=colors, linewidths=1.4))
    ax.autoscale_view()


def _name_leaves(ax: Any, leaves: list[int], counts: HostArray, names: Sequence[Any] | None) -> None:
    """Write under each leaf its sample's name, or the number of its samples. `counts` has that for each merge."""
    n_rows = len(counts) + 1
    all_names = range(n_rows) if names is None else list(names)

    def text_of(leaf: int) -> str:
        if leaf >= n_rows:
            return f"({counts[leaf - n_rows]:,.0f})"
        name = " ".join(str(all_names[leaf]).split())
        return name if len(name) <= MOST_LETTERS else name[: MOST_LETTERS - 1] + "…"

    size = "small" if len(leaves) <= MOST_TICKS // 2 else "xx-small"
    ax.set_xticks(range(len(leaves)), list(map(text_of, leaves)), rotation=90, fontsize=size, **PLAIN_TEXT)
