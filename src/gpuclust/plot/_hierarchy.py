"""HDBSCAN's condensed tree."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._algorithms.density.hdbscan import HDBSCAN
from gpuclust._algorithms.density.hierarchy import Hierarchy
from gpuclust._runtime.arrays import HostArray
from gpuclust.plot._style import COLORS, GREY, axes

MOST_CLUSTERS = 150  # the largest; more would be thinner than a pixel
STEPS = 40  # in each cluster's outline
TOP_QUANTILE = 0.999  # of the rows' levels; a few outliers would take the whole axis


def hierarchy(model: HDBSCAN, *, ax: Any = None) -> Any:
    """Draw a fitted `HDBSCAN`'s clusters as the distance falls: each as wide as its rows, and the chosen in colour.

    Of a large tree it shows the 150 largest clusters. Returns the Axes.
    """
    if not isinstance(model, HDBSCAN):
        raise TypeError(f"plot.hierarchy takes a fitted gpuclust.HDBSCAN, got {type(model).__name__}.")
    check_is_fitted(model)
    ax = axes(ax)
    tree = _with_finite_levels(Hierarchy(*model._hierarchy))
    sizes = tree.with_descendants(tree.own_sums())
    shown = np.sort(np.argsort(sizes, kind="stable")[-MOST_CLUSTERS:])
    levels = (
        np.r_[tree.row_levels[tree.row_levels > 0], tree.deaths[tree.deaths > 0]]
        if tree.row_levels.any()
        else np.ones(1)
    )
    top = 1.3 * max(np.quantile(levels, TOP_QUANTILE), tree.deaths[-1])
    bottom = tree.deaths[shown].min(where=tree.deaths[shown] > 0, initial=np.quantile(levels, 0.02)) / 1.3
    middles, labels = _middles(tree, sizes), np.full(len(sizes) + 1, -1)
    labels[model._chosen] = np.arange(len(model._chosen))
    labels = labels[tree.holders(labels[:-1] >= 0)]

    holders = _shown_holders(tree, shown)
    has_children = np.isin(np.arange(len(sizes)), tree.parents[shown])
    for cluster, birth in zip(shown, np.minimum(tree.births[shown], top), strict=True):
        is_member = holders == cluster
        lowest = tree.deaths[cluster] if has_children[cluster] else tree.row_levels[is_member].min()
        heights = np.geomspace(max(birth, bottom), max(lowest, bottom), STEPS)
        gone = np.bincount(
            np.searchsorted(-heights, -tree.row_levels[is_member], "right"), tree.weights[is_member], STEPS + 1
        )
        widths, middle = sizes[cluster] - gone.cumsum()[:STEPS], middles[cluster]
        color = COLORS[labels[cluster] % len(COLORS)] if labels[cluster] >= 0 else "0.75"
        ax.fill_betweenx(heights, middle - widths / 2, middle + widths / 2, color=color, linewidth=0.6)
        if tree.parents[cluster] >= 0:
            ax.plot([middle, middles[tree.parents[cluster]]], [heights[0]] * 2, color=GREY, linewidth=0.6)
    title = f"Condensed tree, {len(model._chosen):,} chosen" + (
        f"; largest {len(shown)} branches" if len(shown) < len(sizes) else ""
    )
    ax.set(yscale="log", ylim=(bottom, top), xlabel="rows", ylabel="distance", title=title)
    return ax


def _with_finite_levels(tree: Hierarchy) -> Hierarchy:
    """Return the tree with the parts of a graph, which join at infinity, joined a little above everything else."""
    levels = np.r_[tree.row_levels, tree.deaths]
    ceiling = 1.5 * levels.max(where=levels < np.inf, initial=0) or 1.0
    return tree._replace(deaths=np.minimum(tree.deaths, ceiling), row_levels=np.minimum(tree.row_levels, ceiling))


def _middles(tree: Hierarchy, sizes: HostArray) -> HostArray:
    """Children lie side by side within their parent's width, and share out what is left."""
    n_children = np.bincount(tree.parents[:-1], minlength=len(sizes))
    gaps, starts, free = tree.own_sums() / (n_children + 1), np.zeros(len(sizes)), np.zeros(len(sizes))
    for child, parent in reversed(list(enumerate(tree.parents[:-1].tolist()))):
        starts[child] = free[child] = free[parent] + gaps[parent]
        free[parent] = starts[child] + sizes[child]
    return starts + sizes / 2


def _shown_holders(tree: Hierarchy, shown: HostArray) -> HostArray:
    """The last shown cluster that each row is in."""
    holders = np.full(len(tree.parents), -1)
    holders[shown] = shown
    for child in np.flatnonzero(holders < 0)[::-1]:
        holders[child] = holders[tree.parents[child]]
    return holders[tree.row_clusters]
