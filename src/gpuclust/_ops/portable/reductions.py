"""Reductions over rows, most of them by label."""

from operator import add

from gpuclust._arrays import Array, as_float64, device_of, namespace
from gpuclust._ops.moments import Moments
from gpuclust._ops.portable.tiles import fold_tiles

SAMPLE_ROWS = 4096


def largest_magnitude(X: Array) -> float:
    xp = namespace(X)

    def largest(rows: slice) -> Array:
        return xp.maximum(xp.max(X[rows, :]), -xp.min(X[rows, :]))

    return float(fold_tiles(largest, xp.maximum, X, 16 * X.shape[1]))


def largest_values(values: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest values in falling order, and their rows. Ties go to the lowest row."""
    xp = namespace(values)
    # The largest of a sample are a floor under the largest of all, which spares sorting everything.
    sample = xp.sort(values[:: max(1, values.shape[0] // max(count, SAMPLE_ROWS))], stable=False)
    (rows,) = xp.nonzero(values >= sample[max(0, sample.shape[0] - count)])
    order = xp.argsort(-xp.take(values, rows), stable=True)
    rows = xp.take(rows, order[: min(count, order.shape[0])])
    return xp.take(values, rows), rows


class LabelSums:
    """Sums as a product with the membership matrix: no dearer than the search that made the labels."""

    def __init__(self, X: Array, weights: Array | None, n_labels: int) -> None:
        self.X, self.weights = X, weights
        self.xp = namespace(X)
        self.label_numbers = self.xp.arange(n_labels, dtype=self.xp.int32, device=device_of(X))[:, None]

    def moments(self, labels: Array) -> Moments:
        bytes_per_row = 17 * self.label_numbers.shape[0] + 24 * self.X.shape[1]
        return fold_tiles(
            lambda rows: self._tile_moments(rows, labels[rows]),
            add,
            self.X,
            bytes_per_row,
            min(self.label_numbers.shape[0], self.X.shape[1]),
        )

    def _tile_moments(self, rows: slice, labels: Array) -> Moments:
        xp, tile = self.xp, as_float64(self.X[rows, :])
        shares = as_float64(self.label_numbers == labels)
        if self.weights is not None:
            shares *= self.weights[rows]
        anchors = xp.take(tile, xp.argmax(shares, axis=1), axis=0)  # the heaviest member
        offsets = tile - xp.take(anchors, xp.astype(labels, xp.int64), axis=0)
        return Moments(anchors, xp.sum(shares, axis=1), shares @ offsets, shares @ xp.vecdot(offsets, offsets))


def least_by_label(values: Array, labels: Array, n_labels: int) -> tuple[Array, Array]:
    """Each label's least value, and the first row that has it. A label with no rows gets infinity."""
    xp = namespace(values)
    label_numbers = xp.arange(n_labels, dtype=labels.dtype, device=device_of(values))

    def tile_least(rows: slice) -> tuple[Array, Array]:
        order = xp.argsort(values[rows], stable=True)
        order = xp.take(order, xp.argsort(xp.take(labels[rows], order), stable=True))
        starts = xp.searchsorted(xp.take(labels[rows], order), label_numbers)
        first = xp.take(order, xp.where(starts < order.shape[0], starts, 0)) + rows.start
        return xp.where(xp.take(labels, first) == label_numbers, xp.take(values, first), xp.inf), first

    return fold_tiles(tile_least, lesser_by_label, values, 64)


def lesser_by_label(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
    xp, better = namespace(later[0]), later[0] < earlier[0]
    return xp.where(better, later[0], earlier[0]), xp.where(better, later[1], earlier[1])
