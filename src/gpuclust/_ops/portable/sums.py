"""Exact sums of rows by label, on the array API."""

from operator import add

from gpuclust._ops.shared.exact import Binning, Totals, quotient, split, two_product, two_sum
from gpuclust._ops.shared.product_filter import reference
from gpuclust._ops.sums import binning_of
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, to_host
from gpuclust._runtime.tiles import fold_tiles


class LabelSums:
    """Sums rows by multiplying their pieces by a matrix of 1 where a row joins a label and -1 where it leaves one.

    No partial sum of pieces rounds, so the product is exact in whatever order the library adds.
    """

    def __init__(self, X: Array, weights: Array | None, n_labels: int, binning: Binning) -> None:
        self.xp = xp = namespace(X)
        self.X = X
        self.weights = weights
        self.binning = binning
        self.label_numbers = xp.arange(n_labels, dtype=xp.int32, device=device_of(X))[:, None]
        self.labels = xp.full(X.shape[0], -1, dtype=xp.int32, device=device_of(X))
        self.table = xp.zeros((n_labels, binning.table_width(X.shape[1])), dtype=xp.float64, device=device_of(X))

    def update(self, labels: Array) -> Array:
        xp = self.xp
        (moved,) = xp.nonzero(labels != self.labels)
        if moved.shape[0]:
            k, width = self.table.shape

            def tile_change(part: slice) -> Array:
                return self._change_from(moved[part], labels)

            self.table += fold_tiles(tile_change, add, moved, 12 * k + 32 * width, min(k, width))
            self.labels = xp.asarray(labels, copy=True)
        return self.table

    def _change_from(self, rows: Array, labels: Array) -> Array:
        """Return what the table gains when these rows leave their earlier labels for the given ones."""
        xp = self.xp
        joins = xp.astype(self.label_numbers == xp.take(labels, rows), xp.int8)
        leaves = xp.astype(self.label_numbers == xp.take(self.labels, rows), xp.int8)
        return as_float64(joins - leaves) @ xp.concat(self._pieces_of(rows), axis=1)

    def _pieces_of(self, rows: Array) -> list[Array]:
        """Return the weighted rows and their weights, split into a piece for each bin, in the table's column order."""
        xp = self.xp
        binning = self.binning
        values = as_float64(xp.take(self.X, rows, axis=0))
        if self.weights is None:
            return [*split(values, binning.values), xp.ones_like(values[:, :1])]
        weights = xp.take(self.weights, rows)[:, None] * binning.weight_scale
        products, errors = two_product(values, weights)
        pieces = map(add, split(products, binning.values), split(errors, binning.values))
        return [*pieces, *split(weights, binning.weights)]


def cluster_means(table: Array, binning: Binning, centers: Array) -> tuple[Array, Array]:
    xp = namespace(table)
    d = centers.shape[1]
    n_values = binning.values.n_bins * d
    total, total_error = _add_bins(table[:, :n_values], d)
    weight, weight_error = _add_bins(table[:, n_values:], 1)
    is_filled = weight > 0
    divisor = xp.where(is_filled, weight, 1.0)
    means = xp.where(is_filled, quotient(total, total_error, divisor, weight_error), centers)
    label_weights = (weight + weight_error)[:, 0] * (1 / binning.weight_scale)
    return means, xp.stack([label_weights, reference(means, centers)])


def _add_bins(bins: Array, width: int) -> tuple[Array, Array]:
    """Add up the bins of each sum, where each bin is a run of `width` columns.

    Return the rounded sums, and the errors of that rounding.
    """
    total = bins[:, :width]
    error = namespace(bins).zeros_like(total)
    for start in range(width, bins.shape[1], width):
        total, lost = two_sum(total, bins[:, start : start + width])
        error = error + lost
    return total, error


def totals_by_label(values: Array, labels: Array, n_labels: int) -> Totals:
    column = values[:, None]
    table = LabelSums(column, None, n_labels, binning_of(column, None)).update(labels)
    return Totals(to_host(table)[:, :-1].T)  # the last column only counts the rows
