"""Curves for choosing k and eps, and the silhouette diagram."""

from typing import Any

import numpy as np

from gpuclust._algorithms.choose_k.result import KChoice
from gpuclust._algorithms.density.suggest_eps import k_distance_curve
from gpuclust._algorithms.silhouette import cluster_codes, clustered_share, silhouettes
from gpuclust._data.opening import open_new_rows
from gpuclust._model.metrics import metric_named
from gpuclust._runtime.arrays import HostArray, to_host
from gpuclust.plot._style import BLUE, COLORS, GREY, ORANGE, PLAIN_TEXT, axes

DIAGRAM_ROWS = 5000  # the most rows in a silhouette diagram; already more than the picture has lines of pixels
MOST_NAMED_CLUSTERS = 20  # clusters' names lie at least the height over this apart, so that they don't overlap
WIDE_RANGE = 10  # if a curve's top is more times its median than this, a linear axis would show it flat


def elbow(choice: KChoice, *, ax: Any = None) -> Any:
    """Plot the inertia against the number of clusters, and mark the elbow.

    Parameters
    ----------
    choice : KChoice
        The result of `choose_k`.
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
    >>> from gpuclust import choose_k, plot
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choice = choose_k(X, range(2, 6), random_state=0)
    >>> ax = plot.elbow(choice, ax=Figure().subplots())
    >>> ax.get_title()
    'Elbow curve'
    """
    ax = axes(ax)
    ax.plot(choice.ks, choice.inertia, "o-", color=BLUE, markersize=4)
    ax.set(xlabel="k", ylabel="inertia", title="Elbow curve", yscale="log" if choice.inertia.all() else "linear")
    ax.locator_params(axis="x", integer=True)
    if choice.elbow_k is not None:
        ax.axvline(choice.elbow_k, color=ORANGE, linestyle="--", label=f"elbow at k={choice.elbow_k}")
        ax.legend()
    return ax


def bic(choice: KChoice, *, ax: Any = None) -> Any:
    """Plot a mixture's Bayesian information criterion against its number of components, and mark the lowest.

    Parameters
    ----------
    choice : KChoice
        The result of `choose_k` for a `GaussianMixture`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None makes a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If the choice was not made for a mixture.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import GaussianMixture, choose_k, plot
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choice = choose_k(X, range(1, 6), GaussianMixture(random_state=0), random_state=0)
    >>> ax = plot.bic(choice, ax=Figure().subplots())
    >>> ax.get_title()
    'BIC (lower is better)'
    """
    if choice.bic is None:
        raise ValueError("Only a mixture has a BIC. Pass estimator=GaussianMixture() to choose_k.")
    ax = axes(ax)
    ax.plot(choice.ks, choice.bic, "o-", color=BLUE, markersize=4)
    ax.axvline(choice.best_k, color=ORANGE, linestyle="--", label=f"lowest at k={choice.best_k}")
    ax.set(xlabel="k", ylabel="BIC", title="BIC (lower is better)")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def silhouette(X: Any, labels: Any = None, *, metric: str = "euclidean", ax: Any = None) -> Any:
    """Plot the silhouette diagram of a clustering, or the silhouette curve from `choose_k`.

    The diagram has a bar for each sample's silhouette coefficient, sorted within each cluster, and a line at their
    mean. Noise has no bars, and counts as 0 in the mean. Of large data it shows 5,000 samples, each scored against all.

    The curve shows the mean silhouette against the number of clusters. It marks the best number, and what data with no
    clusters would score there.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), or KChoice
        The samples, for the diagram, or the result of `choose_k`, for the curve.
    labels : array-like of shape (n_samples,), default=None
        The cluster of each sample, as an integer or a string. The label -1 marks noise. Required for the diagram, and
        ignored for the curve.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance between samples. Ignored for the curve.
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
    >>> ax = plot.silhouette(X, labels, ax=Figure().subplots())
    >>> ax.get_xlabel()
    'silhouette'
    """
    if isinstance(X, KChoice):
        return _silhouette_curve(X, axes(ax))
    with open_new_rows(X, device=None) as rows:
        classes, codes = cluster_codes(labels, rows, "exclude")
        shown = rows.sample(DIAGRAM_ROWS, np.random.default_rng(0), among=rows.xp.nonzero(codes >= 0)[0])
        scores = to_host(silhouettes(rows, metric_named(metric), [codes], shown)[0])
        share = clustered_share(rows, codes)
        codes = to_host(rows.xp.take(codes, shown))
    return _silhouette_diagram(scores, codes, classes, share, axes(ax))


def _silhouette_diagram(scores: HostArray, codes: HostArray, classes: HostArray, share: float, ax: Any) -> Any:
    """Draw the rows' scores as one block for each cluster, from the top down.

    `codes` gives each row's cluster as a place in `classes`, and `share` is the share of all rows that aren't noise.
    """
    present = np.unique(codes)
    gap = 0.15 * len(scores) / len(present)
    height = 0.0
    middles = []
    for place, code in enumerate(present):
        descending = -np.sort(-scores[codes == code])
        edges = height + np.arange(len(descending) + 1)
        ax.stairs(descending, edges, orientation="horizontal", fill=True, color=COLORS[place % len(COLORS)])
        middles.append(edges.mean())
        height = edges[-1] + gap
    named = _spaced_out(np.array(middles), np.bincount(codes)[present], height / MOST_NAMED_CLUSTERS)
    ax.set_yticks([middles[place] for place in named], [str(name) for name in classes[present[named]]], **PLAIN_TEXT)

    mean = share * scores.mean()
    ax.axvline(mean, color="black", linestyle="--")
    title = f"Silhouette diagram, mean {mean:.3f}"
    if share < 1:
        title += f" with {1 - share:.0%} noise"
    ax.set(
        xlabel="silhouette", ylabel="cluster", title=title, xlim=(min(scores.min(), 0) - 0.05, 1), ylim=(height, -gap)
    )
    return ax


def _spaced_out(places: HostArray, sizes: HostArray, least_gap: float) -> list[int]:
    """Return the sorted indices of some items whose places are `least_gap` apart, preferring the larger items."""
    kept: list[int] = []
    for item in np.argsort(-sizes, kind="stable").tolist():
        if (np.abs(places[kept] - places[item]) >= least_gap).all():
            kept.append(item)
    return sorted(kept)


def _silhouette_curve(choice: KChoice, ax: Any) -> Any:
    """Draw the mean silhouette at each k, with bars of two standard errors if the rows were sampled."""
    verdict = "best" if choice.bic is None else "lowest BIC"
    errors = 2 * choice.standard_error if choice.standard_error.any() else None
    ax.errorbar(choice.ks, choice.silhouette, errors, fmt="o-", color=BLUE, markersize=4)
    ax.axvline(choice.best_k, color=ORANGE, linestyle="--", label=f"{verdict} at k={choice.best_k}")
    ax.plot(choice.best_k, choice.baseline, "x", color=GREY, label="data with no clusters")
    title = "Silhouette curve" if choice.stands_out or choice.bic is not None else "Silhouette curve: no k stands out"
    ax.set(xlabel="k", ylabel="silhouette", title=title)
    ax.locator_params(axis="x", integer=True)
    ax.set_ylim(top=ax.get_ylim()[1] + 0.22 * np.ptp(ax.get_ylim()))  # room for the legend
    ax.legend(loc="upper right")
    return ax


def k_distance(
    X: Any, min_samples: int = 5, *, eps: float | None = None, metric: str = "euclidean", ax: Any = None
) -> Any:
    """Plot the sorted core distances of the samples, as a guide to DBSCAN's `eps`.

    The curve shows the share of the samples that each `eps` makes core samples. Of large data it shows 5,000 samples,
    whose neighbours are found among all.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The samples.
    min_samples : int, default=5
        The number of samples, itself included, that a core sample's neighbourhood must hold.
    eps : float, default=None
        A radius to mark with a horizontal line, such as the result of `suggest_eps`.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance between samples.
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
    >>> X, _ = make_blobs(150, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> ax = plot.k_distance(X, min_samples=5, eps=1.0, ax=Figure().subplots())
    >>> ax.get_title()
    'k-distance curve'
    """
    curve = k_distance_curve(X, min_samples, metric)
    ax = axes(ax)
    ax.plot(100 * np.arange(1, len(curve) + 1) / len(curve), curve, color=BLUE)
    ax.set(xlabel="rows, in order (%)", ylabel=f"radius that holds {min_samples} rows", title="k-distance curve")
    if len(positive := curve[curve > 0]) and positive[-1] > WIDE_RANGE * np.median(positive):
        ax.set_yscale("log", nonpositive="mask")
    if eps is not None:
        ax.axhline(eps, color=ORANGE, linestyle="--", label=f"eps={eps:.3g}")
        ax.legend(loc="upper left")
    return ax
