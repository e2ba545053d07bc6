"""Sorting rows by label, and what the array API can do only through a sort."""

import math
from collections.abc import Callable

import numpy as np

from gpuclust._runtime.arrays import Array, device_of, namespace, to_host
from gpuclust._runtime.tiles import fold_tiles

SAMPLE_ROWS = 4096  # in `largest_values`; a larger sample takes longer to sort, but leaves fewer candidates


def sort_by_label(labels: Array, n_labels: int, within: Array = None) -> tuple[Array, Array]:
    """Return the row numbers in order of label, and the n_labels + 1 places where the labels' runs start and end.

    Rows of one label keep the order that they have in `within`, a permutation, or else their own.
    """
    xp = namespace(labels)
    if within is None:
        order = xp.argsort(labels, stable=True)
    else:
        order = xp.take(within, xp.argsort(xp.take(labels, within), stable=True))
    numbers = xp.arange(n_labels + 1, dtype=labels.dtype, device=device_of(labels))
    return order, xp.searchsorted(xp.take(labels, order), numbers)


def first_by_label(order: Array, starts: Array) -> Array:
    """Return each label's first row, from the two results of `sort_by_label`. A label with no rows gets any row."""
    xp = namespace(order)
    return xp.take(order, xp.where(starts[:-1] < order.shape[0], starts[:-1], 0))


def least_by_label(values: Array, labels: Array, n_labels: int, count: int) -> tuple[Array, Array]:
    """Return each label's `count` least values in rising order, and their rows. Ties go to the lowest row.

    Both results have shape (n_labels, count). Where a label has fewer rows, the value is infinity.
    """
    xp = namespace(values)

    def tile_least(rows: slice) -> tuple[Array, Array]:
        order, starts = sort_by_label(labels[rows], n_labels, within=xp.argsort(values[rows], stable=True))
        places = starts[:-1][:, None] + xp.arange(count, device=device_of(values))
        is_member = places < starts[1:][:, None]
        found = xp.take(order, xp.reshape(xp.where(is_member, places, 0), (-1,))) + rows.start
        least = xp.reshape(xp.take(values, found), places.shape)
        return xp.where(is_member, least, xp.inf), xp.reshape(found, places.shape)

    return fold_tiles(tile_least, lesser_by_label, values, 64, n_labels * count)


def lesser_by_label(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
    """Merge two results of `least_by_label`, keeping each label's least values. Ties go to the earlier result."""
    earlier_values, earlier_rows = earlier
    later_values, later_rows = later
    xp = namespace(later_values)
    values = xp.concat((earlier_values, later_values), axis=1)
    rows = xp.concat((earlier_rows, later_rows), axis=1)
    kept = xp.argsort(values, axis=1, stable=True)[:, : later_values.shape[1]]
    return xp.take_along_axis(values, kept, axis=1), xp.take_along_axis(rows, kept, axis=1)


def largest_values(values: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest values in falling order, and their rows. Ties go to the lowest row."""
    xp = namespace(values)
    if count == 1:
        rows = xp.argmax(values, axis=0, keepdims=True)
        return xp.take(values, rows), rows
    # The largest of a sample are a floor under the largest of all, which spares sorting everything.
    stride = max(1, values.shape[0] // max(count, SAMPLE_ROWS))
    sample = xp.sort(values[::stride], stable=False)
    floor = sample[max(0, sample.shape[0] - count)]
    (rows,) = xp.nonzero(values >= floor)
    order = xp.argsort(-xp.take(values, rows), stable=True)
    rows = xp.take(rows, order[: min(count, order.shape[0])])
    return xp.take(values, rows), rows


def sum_by_label(values: Array, labels: Array, n_labels: int) -> Array:
    """Return the sum of each label's values, added in the same order on every device."""
    return fold_by_label(namespace(values).add, values, labels, n_labels, 0.0)


def fold_by_label(
    combine: Callable[[Array, Array], Array], values: Array, labels: Array, n_labels: int, empty: float
) -> Array:
    """Return each label's values reduced by `combine`, or `empty` if it has none. `empty` must change no result."""
    xp = namespace(values)
    if values.shape[0] == 0:
        return xp.full(n_labels, empty, dtype=values.dtype, device=device_of(values))
    order, starts = sort_by_label(labels, n_labels)
    groups = xp.take(labels, order)
    folded = xp.take(values, order)
    reach = 1
    # Each round doubles the stretch of its group that a row has folded, until the group's first row has it all.
    # For sums, differences of one running total would be simpler, but would lose a small group's digits.
    while reach < folded.shape[0] and xp.any(same := groups[reach:] == groups[:-reach]):
        folded[:-reach] = combine(folded[:-reach], xp.where(same, folded[reach:], empty))
        reach *= 2
    has_rows = starts[:-1] < starts[1:]
    return xp.where(has_rows, xp.take(folded, xp.where(has_rows, starts[:-1], 0)), empty)


def ranks_among(is_marked: Array) -> Array:
    """Return each marked item's place among the marked ones, as int32. Others get that of the last one before."""
    xp = namespace(is_marked)
    return xp.cumulative_sum(xp.astype(is_marked, xp.int32), dtype=xp.int32) - 1


def quantile(values: Array, share: float) -> float:
    """Return the value under which this share of the values lies, interpolated as by `numpy.quantile`."""
    if isinstance(values, np.ndarray):
        return float(np.quantile(values, share))  # which needs no full sort
    place = share * (values.shape[0] - 1)
    pair = to_host(namespace(values).sort(values, stable=False)[math.floor(place) : math.ceil(place) + 1])
    return float(np.quantile(pair, place % 1))
