"""The contract for exact sums of rows by label, and the means that they give. Every path returns the same bits.

A *table of sums* has a row for each label, which holds its weighted sum of rows and its total weight, in the bins that
a `Binning` describes.
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple, Protocol

from gpuclust._ops.distances import magnitudes_of, squared_distance_to_own
from gpuclust._ops.paths import kernels_for
from gpuclust._ops.shared.exact import FLOAT64_BITS, Binning, Totals, binning_for, bins_for, split
from gpuclust._runtime.arrays import Array, device_of, item_size, namespace, placed_like

MEAN_WORK = 64  # multiply-adds that each value of a mean costs


class LabelSums(Protocol):
    """The exact weighted sums of a fixed set of rows by label, kept up to date as the labels change."""

    def update(self, labels: Array) -> Array:
        """Return the table of sums under these int32 labels. The next call may overwrite it.

        Only the rows whose label has changed since the last call are read.
        """


class Kernels(Protocol):
    """What each path's `sums` module must define."""

    def LabelSums(self, X: Array, weights: Array | None, n_labels: int, binning: Binning) -> LabelSums:
        """Prepare to sum the weighted rows of X by label, in the bins of `binning`. No row has a label yet."""

    def cluster_means(self, table: Array, binning: Binning, centers: Array) -> tuple[Array, Array]:
        """Return each label's mean from a table of sums, and a (2, k) array of figures about the labels.

        A label with no weight keeps its centre as its mean. The first row of figures holds each label's weight, and the
        second the reference's squared distance from its centre to its mean. The CUDA path must not wait for the card.
        """

    def totals_by_label(self, values: Array, labels: Array, n_labels: int) -> Totals:
        """Return each label's exact sum of a vector of float64 values, none of which is negative."""


def label_sums(X: Array, weights: Array | None, n_labels: int, binning: Binning) -> LabelSums:
    """Prepare to sum the rows by label, again and again as the labels change."""
    kernels: Kernels = kernels_for("sums", X, n_labels)
    return kernels.LabelSums(X, weights, n_labels, binning)


def cluster_means(table: Array, binning: Binning, centers: Array) -> tuple[Array, Array]:
    """Return each label's mean from a table of sums, and a (2, k) array of figures about the labels.

    A label with no weight keeps its centre as its mean. The first row of figures holds each label's weight, and the
    second the reference's squared distance from its centre to its mean. The CUDA path does not wait for the card.
    """
    kernels: Kernels = kernels_for("sums", centers, MEAN_WORK)
    return kernels.cluster_means(table, binning, centers)


def totals_by_label(values: Array, weights: Array | None, labels: Array, n_labels: int) -> Totals:
    """Return each label's sum of weight times value. The values are float64, and none is negative."""
    kernels: Kernels = kernels_for("sums", values[:, None], n_labels)
    return kernels.totals_by_label(values if weights is None else values * weights, labels, n_labels)


def order_free_sums(terms: Array, sum_exactly: Callable[[Array], Array]) -> Array:
    """Return sums of some float64 terms that have the same bits on every device, and stay on the terms' own.

    `sum_exactly` may add in any order, as `sums_at` does. It is called on each bin's pieces, which add without
    rounding.
    """
    bins = bins_for(*magnitudes_of(terms).exponents(FLOAT64_BITS), terms.shape[0])
    coarsest_first = [sum_exactly(pieces) for pieces in split(terms, bins)]
    return reduce(add, reversed(coarsest_first))


def binning_of(X: Array, weights: Array | None) -> Binning:
    """Return bins that can sum these weighted rows exactly. They need not suit any other rows."""
    value_magnitudes = magnitudes_of(X)
    weight_magnitudes = None if weights is None else magnitudes_of(weights)
    return binning_for(X.shape[0], value_magnitudes, item_size(X), weight_magnitudes)


class Moments(NamedTuple):
    """The mean, weight and scatter of each label's rows. Adding two gives those of both sets of rows."""

    means: Array  # (k, d); any finite value where the weight is 0
    weights: Array  # (k,)
    scatters: Array  # (k,) the sum of w |x - mean|²

    def __add__(self, other: "Moments") -> "Moments":  # type: ignore[override]
        """Return the moments of both sets of rows, by the update of Chan, Golub and LeVeque.

        The new mean is measured from the heavier of the two, so that a light but distant one can't swamp it.
        """
        xp = namespace(self.means)
        weights = self.weights + other.weights
        is_heavier = self.weights >= other.weights
        # The lighter set's share of the weight, signed so that the heavier mean moves towards the lighter.
        shares = xp.where(is_heavier, other.weights, -self.weights) / xp.where(weights > 0, weights, 1.0)
        gaps = other.means - self.means
        means = xp.where(is_heavier[:, None], self.means, other.means) + shares[:, None] * gaps
        between = xp.sum(gaps * gaps, axis=1) * xp.abs(shares) * xp.maximum(self.weights, other.weights)
        return Moments(means, weights, self.scatters + other.scatters + between)

    def means_or(self, centers: Array) -> Array:
        """Return the means, with the given centre for each label that has no weight."""
        return namespace(centers).where((self.weights > 0)[:, None], self.means, centers)

    def errors(self, centers: Array) -> Array:
        """Return each label's sum of w |x - centre|²."""
        gaps = self.means - centers
        return self.scatters + self.weights * namespace(centers).sum(gaps * gaps, axis=1)


def label_moments(
    X: Array, weights: Array | None, labels: Array, n_labels: int, binning: Binning | None = None
) -> Moments:
    """Return the moments of the rows under these int32 labels. A binning that is already known saves a pass."""
    xp = namespace(labels)
    binning = binning or binning_of(X, weights)
    table = label_sums(X, weights, n_labels, binning).update(labels)
    zeros = xp.zeros((n_labels, X.shape[1]), dtype=xp.float64, device=device_of(labels))
    means, figures = cluster_means(table, binning, zeros)
    scatters = totals_by_label(squared_distance_to_own(X, means, labels), weights, labels, n_labels)
    label_weights = figures[0, :]
    return Moments(means, label_weights, placed_like(scatters.by_label(), means))
