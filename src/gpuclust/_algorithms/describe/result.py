"""The result of `describe`, and its text, notebook and data frame views."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust._algorithms.describe.wording import mean_text
from gpuclust._algorithms.tables import as_html, as_text, one_line, short_name
from gpuclust._model.pickling import PublicClass
from gpuclust._runtime.arrays import HostArray

MOST_PRINTED = 30  # clusters; more would scroll the caption out of sight
MOST_CHARACTERS = 40  # of a name in the table; longer ones would wrap its lines


@dataclass(frozen=True, repr=False, eq=False)
class Description(metaclass=PublicClass):
    """Hold what `describe` found about each cluster.

    `describe` makes this object, and each parameter below is a read-only attribute of it. The arrays are NumPy's, in
    the order of `clusters`. Printing it shows a table of up to 30 clusters, and `to_frame` gives them all.

    Parameters
    ----------
    clusters : ndarray of shape (n_clusters,)
        The label of each cluster, in rising order. If there is noise, it comes last, as -1.
    sizes : ndarray of shape (n_clusters,)
        The number of samples in each cluster, or their total weight.
    silhouette : ndarray of shape (n_clusters,)
        The mean silhouette coefficient of each cluster. It is NaN for noise, and for a cluster that holds every sample.
    standard_error : ndarray of shape (n_clusters,)
        The standard error of each silhouette that comes from scoring a subsample. It is 0 if all members were scored.
    n_scored : int
        The number of samples whose silhouettes were computed.
    typical_rows : ndarray of shape (n_clusters,)
        The row number of the member that is nearest each cluster's centroid. It is -1 for noise.
    typical_names : list or None
        The names of those samples, if they have any.
    feature_names : ndarray of shape (n_listed,)
        The names of the features that are listed for any cluster. A category is named as in "city = Oslo".
    feature_kinds : ndarray of shape (n_listed,)
        Whether each is a "number", a "word", a "date", a boolean "flag" or a "category". The mean of a date is in
        seconds since 1970, and that of a flag or a category is the share of the samples that have it.
    overall_means : ndarray of shape (n_listed,)
        The mean of each of those features over all samples, noise included. Missing values are left out.
    means : ndarray of shape (n_clusters, n_listed)
        Their means in each cluster, or NaN where all its values are missing.
    differences : ndarray of shape (n_clusters, n_listed)
        How far each of `means` lies above the overall mean, in the feature's standard deviations over all samples.
    top : ndarray of shape (n_clusters, n_top)
        The features that set each cluster apart, strongest first, as places in `feature_names`. It is padded with -1
        where fewer features do.

    Attributes
    ----------
    top_features : dict
        For each cluster's label, the names of the features that set it apart.

    Examples
    --------
    >>> from gpuclust import describe
    >>> X = [[21, 900], [23, 800], [25, 1000], [61, 180], [65, 220]]
    >>> describe(X, [0, 0, 0, 1, 1], feature_names=["age", "spend"])
    2 clusters, with a mean silhouette of 0.861. Each feature's mean is given beside its mean over all samples.
    cluster  size  share  silhouette  typical row  what sets it apart
    0           3    60%       0.807            0  ↓ age: 23 vs 39
                                                   ↑ spend: 900 vs 620
    1           2    40%       0.943            3  ↑ age: 63 vs 39
                                                   ↓ spend: 200 vs 620
    """

    clusters: HostArray
    sizes: HostArray
    silhouette: HostArray
    standard_error: HostArray
    n_scored: int
    typical_rows: HostArray
    typical_names: list[Any] | None
    feature_names: HostArray
    feature_kinds: HostArray
    overall_means: HostArray
    means: HostArray
    differences: HostArray
    top: HostArray

    @property
    def top_features(self) -> dict[Any, list[str]]:
        """Map each cluster's label to the names of the features that set it apart, strongest first."""
        names = (self.feature_names[places[places >= 0]].tolist() for places in self.top)
        return dict(zip(self.clusters.tolist(), names, strict=True))

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the table as plain lists, from which any library's data frame can be made.

        Returns
        -------
        dict of str to list
            The columns "cluster", "size", "share", "silhouette", "standard_error", "typical_row" and, if the samples
            have names, "typical_name". Then come "feature_1", "mean_1" and "overall_mean_1" for each cluster's
            strongest feature, and so on, with None where it has no more.
        """
        columns = {
            "cluster": self.clusters.tolist(),
            "size": self.sizes.tolist(),
            "share": (self.sizes / self.sizes.sum()).tolist(),
            "silhouette": self.silhouette.tolist(),
            "standard_error": self.standard_error.tolist(),
            "typical_row": self.typical_rows.tolist(),
        }
        if self.typical_names is not None:
            columns["typical_name"] = list(self.typical_names)
        for rank, places in enumerate(self.top.T.tolist(), start=1):
            columns[f"feature_{rank}"] = [self.feature_names[at] if at >= 0 else None for at in places]
            columns[f"mean_{rank}"] = [self.means.item(row, at) if at >= 0 else None for row, at in enumerate(places)]
            columns[f"overall_mean_{rank}"] = [self.overall_means.item(at) if at >= 0 else None for at in places]
        return columns

    def to_frame(self) -> Any:
        """Return the table as a pandas frame. For polars, pass `to_dict()` to its `DataFrame`.

        Returns
        -------
        pandas.DataFrame
            The columns of `to_dict`, with the clusters' labels as the index.
        """
        import pandas

        return pandas.DataFrame(self.to_dict()).set_index("cluster")

    def __repr__(self) -> str:
        return as_text(self._caption(), *self._table())

    def _repr_html_(self) -> str:
        return as_html(self._caption(), *self._table())

    def _caption(self) -> str:
        """Return a few sentences that sum the table up, and say what in it is an estimate or is left out."""
        n_clusters = len(self.clusters) - self._has_noise
        caption = "1 cluster" if n_clusters == 1 else f"{n_clusters:,} clusters"
        if self._has_noise:
            caption += " and noise"
        if self.n_scored:
            shares = self.sizes / self.sizes.sum()
            mean = _estimate(np.nansum(shares * self.silhouette), math.hypot(*(shares * self.standard_error)))
            caption += f", with a mean silhouette of {mean}" + (" (noise counts as 0)" if self._has_noise else "")
        caption += "."
        if (self.feature_kinds != "word").any():
            caption += " Each feature's mean is given beside its mean over all samples."
        if self.standard_error.any():
            caption += f"\nSilhouettes are estimated from {self.n_scored:,} samples, and ± is their standard error."
        if n_clusters > MOST_PRINTED:
            caption += f"\nThese are the {MOST_PRINTED} largest. to_frame() has them all."
        return caption

    def _table(self) -> tuple[list[tuple[str, ...]], list[int]]:
        """Return a header and a row of text for each cluster that is printed, and which columns to align left."""
        shown = self._largest(MOST_PRINTED)
        total = self.sizes.sum()
        columns = {
            "cluster": [self._name_of(row, MOST_CHARACTERS) for row in shown],
            "size": [_size(self.sizes[row]) for row in shown],
            "share": [mean_text(share, "category", share) for share in self.sizes[shown] / total],
            "silhouette": [_estimate(self.silhouette[row], self.standard_error[row]) for row in shown],
            "typical row": [str(row) if row >= 0 else "" for row in self.typical_rows[shown]],
        }
        if self.typical_names is not None:
            names = (self.typical_names[row] for row in shown)
            columns["typical sample"] = ["" if name is None else one_line(name, MOST_CHARACTERS) for name in names]
        columns["what sets it apart"] = [self._features_of(row) for row in shown]
        return [tuple(columns), *zip(*columns.values(), strict=True)], [0, 5, 6]

    def _features_of(self, row: int) -> str:
        """Return the features of the cluster in this row: its words on one line, and a line for each other feature."""
        words, lines = [], []
        for at in self.top[row, self.top[row] >= 0]:
            name = short_name(self.feature_names[at], MOST_CHARACTERS)
            if (kind := self.feature_kinds[at]) == "word":
                words.append(name)
                continue
            mean, overall = self.means[row, at], self.overall_means[at]
            means = " vs ".join(mean_text(value, kind, abs(mean - overall)) for value in (mean, overall))
            lines.append(f"{'↑' if mean > overall else '↓'} {name}: {means}")
        return "\n".join([", ".join(words), *lines] if words else lines)

    @property
    def _has_noise(self) -> bool:
        """Whether the last of `clusters` is noise."""
        return self.clusters.item(-1) in (-1, "-1", b"-1")

    def _largest(self, count: int) -> HostArray:
        """Return the rows of up to `count` of the largest clusters, in their own order, and then that of any noise."""
        n_clusters = len(self.clusters) - self._has_noise
        largest = np.sort(np.argsort(-self.sizes[:n_clusters], kind="stable")[:count])
        return np.append(largest, np.arange(n_clusters, len(self.clusters)))

    def _name_of(self, row: int, most_characters: int) -> str:
        """Return how the cluster in this row is named in a table or a plot."""
        is_noise = self._has_noise and row == len(self.clusters) - 1
        return "noise" if is_noise else short_name(self.clusters[row], most_characters)


def _estimate(value: float, error: float) -> str:
    """Return a silhouette as text, with its standard error if it has one. The error is never rounded down to 0."""
    if math.isnan(value):
        return ""
    return f"{value:z.3f} ± {max(error, 0.001):.3f}" if error else f"{value:z.3f}"


def _size(size: float) -> str:
    """Return a cluster's size as text. A total weight need not be a whole number."""
    return f"{size:,.0f}" if 1000 <= size < 1e15 else f"{size:.4g}"
