"""Sums of rows by label."""

from typing import NamedTuple, Protocol

import numpy as np

from gpuclust._ops.paths import kernels_for, kernels_for_fit
from gpuclust._runtime.arrays import Array, HostArray, namespace, sum_in_order, to_host


class Moments(NamedTuple):
    """Weighted float64 sums by label.

    Each label's rows are measured from an anchor, which is one of them. A large offset then costs no
    accuracy, and identical rows have exactly their own value as their mean.
    """

    anchors: Array  # (k, d); any finite value where the weight is 0
    weights: Array  # (k,) sum of w
    sums: Array  # (k, d) sum of w (x - anchor)
    squares: Array  # (k,) sum of w |x - anchor|²

    def means(self, where_empty: Array) -> Array:
        xp = namespace(self.sums)
        weights = self.divisors()[:, None]
        # One division of the whole sum: integer data then gives the same bits from any anchor.
        means = xp.where(self.sums == 0, self.anchors, (self.anchors * weights + self.sums) / weights)
        filled = self.weights > 0
        return xp.where(filled[:, None], means, where_empty)

    def scatter(self) -> Array:
        """Each label's sum of w |x - mean|²."""
        xp = namespace(self.sums)
        scatter = self.squares - sum_in_order(self.sums * self.sums, axis=1) / self.divisors()
        return xp.where(scatter > 0, scatter, 0.0)

    def __add__(self, other: "Moments") -> "Moments":  # type: ignore[override]
        xp = namespace(self.sums)
        anchors = xp.where((self.weights >= other.weights)[:, None], self.anchors, other.anchors)
        first = self.measured_from(anchors)
        second = other.measured_from(anchors)
        return Moments(
            anchors, first.weights + second.weights, first.sums + second.sums, first.squares + second.squares
        )

    def measured_from(self, anchors: Array) -> "Moments":
        step = self.anchors - anchors
        sums = self.sums + self.weights[:, None] * step
        return Moments(
            anchors, self.weights, sums, self.squares + namespace(step).sum(step * (sums + self.sums), axis=1)
        )

    def divisors(self) -> Array:
        return namespace(self.weights).where(self.weights > 0, self.weights, 1.0)


class LabelSums(Protocol):
    def moments(self, labels: Array) -> Moments:
        """The sums of the rows under these labels. They may be overwritten by the next call."""


class Update(NamedTuple):
    """What Lloyd's loop learns from the moments."""

    means: Array  # (k, d); the centre itself where the weight is 0
    by_label: HostArray  # (4, k): each label's part of the next four
    weight: float
    movement: float  # the sum of |mean - centre|²
    scatter: float  # the sum of w |x - mean|²
    inertia: float  # the sum of w |x - centre|²

    @property
    def weights(self) -> HostArray:
        return self.by_label[0]

    @property
    def scatters(self) -> HostArray:
        return self.by_label[2]

    @property
    def errors(self) -> HostArray:
        return self.by_label[3]

    @property
    def n_filled(self) -> int:
        return int(np.count_nonzero(self.by_label[0]))


class Kernels(Protocol):
    def label_sums(self, X: Array, weights: Array | None, n_labels: int) -> LabelSums: ...
    def update_centers(self, moments: Moments, centers: Array) -> tuple[Array, Array]: ...


def label_sums(X: Array, weights: Array | None, n_labels: int) -> LabelSums:
    """Sums by label, to repeat as the labels change. A row of weight 0 is absent."""
    kernels: Kernels = kernels_for_fit("sums", X, n_labels)
    return kernels.label_sums(X, weights, n_labels)


def update_centers(moments: Moments, centers: Array) -> Update:
    """The next centres and the stopping figures, with one wait for the device."""
    kernels: Kernels = kernels_for("sums", centers, 0, same_bits=True)
    means, figures = kernels.update_centers(moments, centers)
    by_label = to_host(figures)
    return Update(means, by_label, *np.add.reduce(by_label, axis=1).tolist())
