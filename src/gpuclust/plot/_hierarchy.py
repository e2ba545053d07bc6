"""The plot of HDBSCAN's condensed tree."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.density.hdbscan import HDBSCAN
from gpuclust._algorithms.density.hierarchy import Hierarchy
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust.plot._style import COLORS, GREY, axes

MOST_CLUSTERS = 150  # only this many of the largest are drawn; more would be thinner than a pixel
STEPS = 40  # the number of heights in each cluster's outline; more is smoother, and slower to draw
TOP_QUANTILE = 0.999  # the axis covers the levels up to this quantile; a few outliers would otherwise take all of it
BOTTOM_QUANTILE = 0.02  # and down to this one
MARGIN = 1.3  # the factor of room at each end of the logarithmic axis


def hierarchy(model: HDBSCAN, *, ax: Any = None) -> Any:
    """Plot the condensed tree of a fitted `HDBSCAN`.

    Each cluster is a branch that narrows as the distance falls and samples leave it. Its width is the number of
    samples that it holds. The selected clusters and their descendants are in colour. Of a large tree, only the 150
    largest clusters are drawn.

    Parameters
    ----------
    model : HDBSCAN
        A fitted estimator.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    TypeError
        If `model` is not a `gpuclust.HDBSCAN`.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import HDBSCAN, plot
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = HDBSCAN(min_cluster_size=20).fit(X)
    >>> ax = plot.hierarchy(model, ax=Figure().subplots())
    >>> ax.get_title()
    'Condensed tree, 3 chosen'
    """
    if not isinstance(model, HDBSCAN):
        raise TypeError(f"plot.hierarchy takes a fitted gpuclust.HDBSCAN, got {type(model).__name__}.")
    check_is_fitted(model)
    ax = axes(ax)
    tree = _with_finite_levels(Hierarchy(*map(to_host, model._hierarchy)))
    sizes = tree.sizes()
    shown = np.sort(np.argsort(sizes, kind="stable")[-MOST_CLUSTERS:])
    bottom, top = _level_range(tree, shown)
    middles = _middles(tree, sizes)
    labels = _cluster_labels(tree, to_host(model._chosen))

    holders = _shown_holders(tree, shown)
    has_children = np.isin(np.arange(len(sizes)), tree.parents[shown])
    for cluster, birth in zip(shown, np.minimum(tree.births[shown], top), strict=True):
        is_member = holders == cluster
        lowest = tree.deaths[cluster] if has_children[cluster] else tree.row_levels[is_member].min()
        heights = np.geomspace(max(birth, bottom), max(lowest, bottom), STEPS)
        widths = sizes[cluster] - _weight_lost(tree, is_member, heights)
        middle = middles[cluster]
        color = COLORS[labels[cluster] % len(COLORS)] if labels[cluster] >= 0 else "0.75"
        ax.fill_betweenx(heights, middle - widths / 2, middle + widths / 2, color=color, linewidth=0.6)
        if (parent := tree.parents[cluster]) >= 0:
            ax.plot([middle, middles[parent]], [heights[0]] * 2, color=GREY, linewidth=0.6)

    title = f"Condensed tree, {model._chosen.shape[0]:,} chosen"
    if len(shown) < len(sizes):
        title += f"; largest {len(shown)} branches"
    ax.set(yscale="log", ylim=(bottom, top), xlabel="rows", ylabel="distance", title=title)
    return ax


def _level_range(tree: Hierarchy, shown: HostArray) -> tuple[float, float]:
    """Return positive limits for the distance axis, which cover most levels and the end of each shown cluster."""
    if tree.row_levels.any():
        levels = np.r_[tree.row_levels[tree.row_levels > 0], tree.deaths[tree.deaths > 0]]
    else:
        levels = np.ones(1)
    deaths = tree.deaths[shown]
    lowest = deaths.min(where=deaths > 0, initial=np.quantile(levels, BOTTOM_QUANTILE))
    highest = max(np.quantile(levels, TOP_QUANTILE), tree.deaths[-1])
    return lowest / MARGIN, MARGIN * highest


def _cluster_labels(tree: Hierarchy, chosen: HostArray) -> HostArray:
    """Return, for each cluster, the label of the chosen cluster that is it or holds it, or -1."""
    labels = np.full(len(tree.parents) + 1, -1)  # a holder of -1 picks the extra item
    labels[chosen] = np.arange(len(chosen))
    return labels[tree.holders(labels[:-1] >= 0)]


def _weight_lost(tree: Hierarchy, is_member: HostArray, heights: HostArray) -> HostArray:
    """Return, for each of the decreasing heights, the weight of the member rows whose levels are above it."""
    steps = np.searchsorted(-heights, -tree.row_levels[is_member], "right")
    return np.bincount(steps, tree.weights[is_member], len(heights) + 1).cumsum()[:-1]


def _with_finite_levels(tree: Hierarchy) -> Hierarchy:
    """Return the tree with the parts of a graph, which join at infinity, joined a little above everything else."""
    levels = np.r_[tree.row_levels, tree.deaths]
    ceiling = 1.5 * levels.max(where=levels < np.inf, initial=0) or 1.0
    return tree._replace(deaths=np.minimum(tree.deaths, ceiling), row_levels=np.minimum(tree.row_levels, ceiling))


def _middles(tree: Hierarchy, sizes: HostArray) -> HostArray:
    """Return the horizontal position of each cluster's middle.

    Children lie side by side within their parent's width, with the rest of that width shared out as equal gaps.
    """
    n_children = np.bincount(tree.parents[:-1], minlength=len(sizes))
    gaps = tree.own_sizes() / (n_children + 1)
    starts = np.zeros(len(sizes))
    free = np.zeros(len(sizes))  # where the unused part of each cluster's width starts
    for child, parent in reversed(list(enumerate(tree.parents[:-1].tolist()))):
        starts[child] = free[child] = free[parent] + gaps[parent]
        free[parent] = starts[child] + sizes[child]
    return starts + sizes / 2


def _shown_holders(tree: Hierarchy, shown: HostArray) -> HostArray:
    """Return, for each row, the lowest shown cluster that holds it."""
    holders = np.full(len(tree.parents), -1)
    holders[shown] = shown
    for child in np.flatnonzero(holders < 0)[::-1]:
        holders[child] = holders[tree.parents[child]]
    return holders[tree.row_clusters]
