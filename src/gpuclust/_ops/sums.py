"""Sums of rows by label."""

from typing import NamedTuple, Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._runtime.arrays import Array, namespace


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
        scatter = self.squares - xp.vecdot(self.sums, self.sums) / self.divisors()
        return xp.where(scatter > 0, scatter, 0.0)

    def squares_about(self, centers: Array) -> Array:
        """Each label's sum of w |x - centre|²."""
        xp, offsets = namespace(centers), self.means(where_empty=centers) - centers
        return self.scatter() + self.weights * xp.sum(offsets * offsets, axis=1)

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
        return Moments(anchors, self.weights, sums, self.squares + namespace(step).vecdot(step, sums + self.sums))

    def divisors(self) -> Array:
        return namespace(self.weights).where(self.weights > 0, self.weights, 1.0)


class LabelSums(Protocol):
    def moments(self, labels: Array) -> Moments:
        """The sums of the rows under these labels. They may be overwritten by the next call."""


class Kernels(Protocol):
    def LabelSums(self, X: Array, weights: Array | None, n_labels: int) -> LabelSums: ...


def label_sums(X: Array, weights: Array | None, n_labels: int) -> LabelSums:
    """Sums by label, to repeat as the labels change. A row of weight 0 is absent."""
    kernels: Kernels = kernels_for("sums", X, n_labels)
    return kernels.LabelSums(X, weights, n_labels)
