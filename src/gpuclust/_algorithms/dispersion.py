"""Two scores that weigh the spread within clusters against the distances between their centroids.

They are those of Calinski and Harabasz (1974), and of Davies and Bouldin (1979). Both take a few passes over the rows.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from operator import add
from typing import Any

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.labels import encode_labels, with_noise_as_cluster
from gpuclust._data.offsets import moved_block
from gpuclust._data.opening import open_dataset
from gpuclust._data.parameters import check_choice
from gpuclust._index.centers import PreparedCenters
from gpuclust._index.long_integers import LONG
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.shared.exact import Binning, Totals
from gpuclust._ops.sums import Moments, label_moments, totals_by_label
from gpuclust._runtime.arrays import Array, namespace, placed_like
from gpuclust._runtime.sparse import values_per_row
from gpuclust._runtime.tiles import fill_by_tiles, fold_tiles

# Clusters that lie this many radii from 0 are measured again from a point among them. Rounding their centroids to
# float64 would otherwise cost more than five of the sixteen digits.
FAR_RADII = 1e5


def calinski_harabasz_score(
    X: Any, labels: Any, *, noise: str = "exclude", sample_weight: Any = None, device: str | None = None
) -> float:
    """Compute the Calinski-Harabasz score of a clustering, which is also called the variance ratio criterion.

    It is `(B / (k - 1)) / (W / (n - k))` for `n` samples in `k` clusters. `W` sums the squared Euclidean distances from
    the samples to their centroids, and `B` those from each sample's centroid to the mean of all samples.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples. They may be a memory-mapped file or a Dask array.
    labels : array-like of shape (n_samples,)
        The cluster of each sample, as an integer or a string. The label -1 marks noise.
    noise : {"exclude", "cluster"}, default="exclude"
        How to treat the label -1. "exclude" leaves its samples out, which rewards a clustering for discarding samples.
        "cluster" treats noise as one more cluster, as scikit-learn does.
    sample_weight : array-like of shape (n_samples,), default=None
        The number of copies that each sample counts as. None counts each as 1, and equal weights under 1 give the same
        score. A sample of weight 0 is ignored, and may hold NaN.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever `X` lies.

    Returns
    -------
    float
        The score, which is at least 0. Higher means better separated clusters. As in scikit-learn, it is 1 if every
        sample lies exactly on its centroid.

    Raises
    ------
    ValueError
        If there are fewer than two clusters, or if each cluster has only one sample.

    Examples
    --------
    >>> from gpuclust import calinski_harabasz_score
    >>> calinski_harabasz_score([[0], [2], [10], [12]], ["a", "a", "b", "b"])
    50.0
    """
    with open_dataset(X, sample_weight, device=device) as rows:
        return _scorable(rows, labels, noise).calinski_harabasz()


def davies_bouldin_score(
    X: Any, labels: Any, *, noise: str = "exclude", sample_weight: Any = None, device: str | None = None
) -> float:
    """Compute the Davies-Bouldin score of a clustering.

    A cluster's radius is the mean Euclidean distance from its samples to its centroid. The similarity of two clusters
    is the sum of their radii over the distance between their centroids. The score is the mean, over the clusters, of
    each one's highest similarity to another.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples. They may be a memory-mapped file or a Dask array.
    labels : array-like of shape (n_samples,)
        The cluster of each sample, as an integer or a string. The label -1 marks noise.
    noise : {"exclude", "cluster"}, default="exclude"
        How to treat the label -1. "exclude" leaves its samples out, which rewards a clustering for discarding samples.
        "cluster" treats noise as one more cluster, as scikit-learn does.
    sample_weight : array-like of shape (n_samples,), default=None
        The number of copies that each sample counts as. None counts each as 1. A sample of weight 0 is ignored, and
        may hold NaN.
    device : {"cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means the configured device, or else wherever `X` lies.

    Returns
    -------
    float
        The score, which is at least 0. Lower means better separated clusters. As in scikit-learn, two clusters that
        have the same centroid are not compared.

    Raises
    ------
    ValueError
        If there are fewer than two clusters, or if each cluster has only one sample.

    Examples
    --------
    >>> from gpuclust import davies_bouldin_score
    >>> round(davies_bouldin_score([[0], [2], [10], [12]], ["a", "a", "b", "b"]), 6)
    0.2
    """
    with open_dataset(X, sample_weight, device=device) as rows:
        return _scorable(rows, labels, noise).davies_bouldin()


def _scorable(rows: Dataset, labels: Any, noise: str) -> "Dispersion":
    """Return the dispersion of the rows under a user's labels, or refuse labels that can have no score."""
    check_choice(noise, "noise", ("exclude", "cluster"))
    classes, codes = encode_labels(labels, rows, "labels")
    if noise == "cluster":
        classes, codes = with_noise_as_cluster(classes, codes)
    dispersion = Dispersion(rows.on_used_columns(), codes, len(classes))
    if not dispersion.has_scores:
        message = (
            f"Number of labels is {dispersion.n_clusters}. This score needs at least 2 clusters, and more samples than "
            "clusters."
        )
        if rows.xp.any(codes < 0):
            message += " The label -1 marks noise here. If it is a cluster, pass noise='cluster'."
        raise ValueError(message)
    return dispersion


class Dispersion:
    """The centroids of some labelled rows, and how the rows spread about them.

    `codes` numbers each row's cluster from 0 up to `n_codes`, with -1 for noise. Noise and clusters of no weight are
    left out.
    """

    def __init__(self, rows: Dataset, codes: Array, n_codes: int) -> None:
        self.rows = rows
        self._labels = codes + 1  # the primitives take no negative label, so noise is summed as label 0
        self._n_labels = n_codes + 1
        self._origin: Array = None  # the point from which the rows are measured, if it is not 0
        self._measure()
        if self.n_clusters and (origin := self._distant_origin()) is not None:
            self._origin = origin
            self._measure()
        if self.n_clusters and rows.has_long_integers and float(rows.xp.max(abs(self._clusters.means))) >= LONG:
            rows.check_resolved(self._mean_square)

    @property
    def moments(self) -> Moments:
        """Each cluster's centroid, weight and scatter."""
        clusters = self._clusters
        return clusters if self._origin is None else clusters._replace(means=clusters.means + self._origin)

    @property
    def has_scores(self) -> bool:
        """Whether there are at least two clusters, and more samples than clusters."""
        return self.n_clusters > 1 and min(self._degrees_of_freedom) > 0

    def calinski_harabasz(self) -> float:
        """Return the variance between the clusters over the variance within them, or 1 if the latter is 0."""
        xp = self.rows.xp
        means, weights, scatters = self._clusters
        gaps = means - means[int(xp.argmax(weights)), :]  # so that the overall mean loses no digits to an offset
        gaps -= xp.sum(gaps * weights[:, None], axis=0) / xp.sum(weights)
        between = float(xp.sum(weights * xp.sum(gaps * gaps, axis=1)))
        within = float(xp.sum(scatters))
        freedom_within, freedom_between = self._degrees_of_freedom
        return between / within * (freedom_within / freedom_between) if within else 1.0

    def davies_bouldin(self) -> float:
        """Return the mean of each cluster's highest similarity to another that has a different centroid."""
        xp = self.rows.xp
        means, weights, _ = self._clusters
        radii = self._by_cluster(_distance_totals, self._all_means) / weights
        centroids = PreparedCenters(means)

        def highest_similarities(part: slice) -> Array:
            distances = centroids.distances(means[part, :])
            return xp.max((radii[part][:, None] + radii) / xp.where(distances > 0, distances, xp.inf), axis=1)

        return float(xp.mean(fill_by_tiles(highest_similarities, means, 32 * self.n_clusters, xp.float64)))

    @cached_property
    def _degrees_of_freedom(self) -> tuple[float, float]:
        """The degrees of freedom within and between the clusters, n - k and k - 1, in the unit of the held weights.

        Each centroid uses up one sample. Among weighted rows that is one copy, or all of a row's weight if that is
        less, averaged over the cluster.
        """
        xp = self.rows.xp
        weights = self._clusters.weights
        total = float(xp.sum(weights))
        if not self.rows.is_weighted:
            return total - self.n_clusters, self.n_clusters - 1.0
        used = self._by_cluster(_used_weights, self._n_labels, 1 / self.rows.at_given_weights(1.0))
        within = xp.sum((weights * weights - used) / weights)  # in this form, a lone row gives exactly 0
        return float(within), float(xp.sum(used / weights * (1 - weights / total)))

    def _measure(self) -> None:
        """Find the moments of every label, and keep those of the clusters."""
        xp = self.rows.xp
        moments = moments_by_label(self.rows, self._labels, self._n_labels, self._origin)
        self._all_means = moments.means
        self._kept = xp.nonzero(moments.weights[1:] > 0)[0] + 1
        self._clusters = Moments(*(xp.take(values, self._kept, axis=0) for values in moments))
        self.n_clusters = int(self._kept.shape[0])

    @property
    def _mean_square(self) -> float:
        """The mean squared distance from a row to its centroid."""
        return float(self.rows.xp.sum(self._clusters.scatters) / self.rows.xp.sum(self._clusters.weights))

    def _distant_origin(self) -> Array | None:
        """Return a point among the clusters if they lie far from 0 beside their radius, and otherwise None.

        It is 0 in each column where the centroids differ by more than half their size, as moving those gains nothing.
        """
        xp = self.rows.xp
        reach = FAR_RADII * math.sqrt(self._mean_square)
        if not (0 < reach < self.rows.largest_value or self.rows.has_long_integers):
            return None
        means = self._clusters.means
        first = means[0, :]
        origin = xp.where(xp.max(xp.abs(means - first), axis=0) < xp.abs(first) / 2, first, 0.0)
        return origin if float(xp.max(xp.abs(origin))) > reach else None

    def _by_cluster(self, work: Callable[..., Totals], *shared: Any) -> Array:
        """Return each cluster's total, from the `Totals` that `work(block, labels, *shared)` gives for each block."""
        totals = self.rows.fold(partial(_on_block, work, self._labels, self._n_labels), add, self._origin, *shared)
        return self.rows.xp.take(self.rows.on_device(totals.by_label()), self._kept)


def moments_by_label(rows: Dataset, labels: Array, n_labels: int, origin: Array = None) -> Moments:
    """Return the mean, weight and scatter of each label's rows, less any origin. Labels are int32, from 0."""
    binning = rows.binning if origin is None else None
    return rows.fold(partial(_on_block, _moments, labels, n_labels), add, origin, n_labels, binning)


def _on_block(
    work: Callable[..., Any], all_labels: Array, n_labels: int, block: Block, origin: Array, *shared: Any
) -> Any:
    """Return `work(block, labels, *shared)` for a block's own labels. With an origin, it moves a tile at a time."""
    labels = placed_like(all_labels[block.start : block.start + block.n_rows], block.X)
    if origin is None:
        return work(block, labels, *shared)

    def on_tile(part: slice) -> Any:
        return work(moved_block(block.part(part), origin), labels[part], *shared)

    width = values_per_row(block.X)
    least_rows = 4 * n_labels * block.X.shape[1] // width  # a tile then holds four times as many values as its means
    return fold_tiles(on_tile, add, block.X, 16 * width, least_rows)


def _moments(block: Block, labels: Array, n_labels: int, binning: Binning | None) -> Moments:
    """Return each label's mean, weight and scatter."""
    return label_moments(block.X, block.weights, labels, n_labels, binning)


def _distance_totals(block: Block, labels: Array, means: Array) -> Totals:
    """Return each label's weighted sum of distances from its rows to its mean."""
    distances = namespace(labels).sqrt(squared_distance_to_own(block.X, means, labels))
    return totals_by_label(distances, block.weights, labels, means.shape[0])


def _used_weights(block: Block, labels: Array, n_labels: int, one_copy: float) -> Totals:
    """Return each label's weighted sum of its rows' weights, where none counts for more than one copy."""
    weights: Array = block.weights
    return totals_by_label(namespace(labels).where(weights < one_copy, weights, one_copy), weights, labels, n_labels)
