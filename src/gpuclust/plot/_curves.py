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

DIAGRAM_ROWS = 5000  # more than the picture has lines of pixels
MOST_NAMED_CLUSTERS = 20  # names lie at least this share of the height apart
WIDE_RANGE = 10  # times the median; past this, a linear axis would show a flat curve


def elbow(choice: KChoice, *, ax: Any = None) -> Any:
    """Draw the inertia at each k, from `choose_k`, and mark the elbow. Returns the Axes."""
    ax = axes(ax)
    ax.plot(choice.ks, choice.inertia, "o-", color=BLUE, markersize=4)
    ax.set(xlabel="k", ylabel="inertia", title="Elbow curve", yscale="log" if choice.inertia.all() else "linear")
    ax.locator_params(axis="x", integer=True)
    if choice.elbow_k is not None:
        ax.axvline(choice.elbow_k, color=ORANGE, linestyle="--", label=f"elbow at k={choice.elbow_k}")
        ax.legend()
    return ax


def silhouette(X: Any, labels: Any = None, *, metric: str = "euclidean", ax: Any = None) -> Any:
    """Draw the silhouette diagram of X and its labels; or, given the result of `choose_k`, its silhouette curve.

    The diagram leaves noise out, and its mean counts noise as 0.
    On large data it shows 5,000 rows, each scored against all. Returns the Axes.
    """
    if isinstance(X, KChoice):
        return _silhouette_curve(X, axes(ax))
    with open_new_rows(X, device=None) as rows:
        classes, codes = cluster_codes(labels, rows, "exclude")
        shown = rows.sample(DIAGRAM_ROWS, np.random.default_rng(0), among=rows.xp.nonzero(codes >= 0)[0])
        scores = to_host(silhouettes(rows, metric_named(metric), [codes], shown)[0])
        share = clustered_share(rows, codes)
        codes = to_host(rows.xp.take(codes, shown))

    ax = axes(ax)
    present = np.unique(codes)
    top = 0.0
    gap = 0.15 * len(scores) / len(present)
    middles = []
    for place, code in enumerate(present):
        values = -np.sort(-scores[codes == code])
        edges = top + np.arange(len(values) + 1)
        ax.stairs(values, edges, orientation="horizontal", fill=True, color=COLORS[place % len(COLORS)])
        middles.append(edges.mean())
        top = edges[-1] + gap
    named = _spaced_out(np.array(middles), np.bincount(codes)[present], top / MOST_NAMED_CLUSTERS)
    ax.set_yticks([middles[place] for place in named], [str(name) for name in classes[present[named]]], **PLAIN_TEXT)
    ax.axvline(share * scores.mean(), color="black", linestyle="--")
    ax.set(
        xlabel="silhouette",
        ylabel="cluster",
        title=f"Silhouette diagram, mean {share * scores.mean():.3f}"
        + (f" with {1 - share:.0%} noise" if share < 1 else ""),
        xlim=(min(scores.min(), 0) - 0.05, 1),
        ylim=(top, -gap),
    )
    return ax


def _spaced_out(places: HostArray, sizes: HostArray, least_gap: float) -> list[int]:
    """The largest items that keep their distance, in order."""
    kept: list[int] = []
    for item in np.argsort(-sizes, kind="stable").tolist():
        if (np.abs(places[kept] - places[item]) >= least_gap).all():
            kept.append(item)
    return sorted(kept)


def _silhouette_curve(choice: KChoice, ax: Any) -> Any:
    errors = 2 * choice.standard_error if choice.standard_error.any() else None
    ax.errorbar(choice.ks, choice.silhouette, errors, fmt="o-", color=BLUE, markersize=4)
    ax.axvline(choice.best_k, color=ORANGE, linestyle="--", label=f"best at k={choice.best_k}")
    ax.plot(choice.best_k, choice.baseline, "x", color=GREY, label="data with no clusters")
    ax.set(
        xlabel="k", ylabel="silhouette", title="Silhouette curve" + ("" if choice.stands_out else ": no k stands out")
    )
    ax.locator_params(axis="x", integer=True)
    ax.set_ylim(top=ax.get_ylim()[1] + 0.22 * np.ptp(ax.get_ylim()))  # room for the legend
    ax.legend(loc="upper right")
    return ax


def k_distance(
    X: Any, min_samples: int = 5, *, eps: float | None = None, metric: str = "euclidean", ax: Any = None
) -> Any:
    """Draw the share of rows that each eps makes core in `DBSCAN`, and mark `eps` if given. Returns the Axes."""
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
