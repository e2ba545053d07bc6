"""Sorting rows by label, and what the array API can do only through a sort."""

from gpuclust._runtime.arrays import Array, device_of, namespace
from gpuclust._runtime.tiles import fold_tiles

SAMPLE_ROWS = 4096


def sort_by_label(labels: Array, n_labels: int, within: Array = None) -> tuple[Array, Array]:
    """The rows in order of label, and the n_labels + 1 places at which the labels' runs start and end.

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
    """The row that starts each run of `sort_by_label`. An empty run gets any row."""
    xp = namespace(order)
    return xp.take(order, xp.where(starts[:-1] < order.shape[0], starts[:-1], 0))


def least_by_label(values: Array, labels: Array, n_labels: int, count: int) -> tuple[Array, Array]:
    """Each label's `count` least values in rising order, and their rows. Ties go to the lowest row.

    Where a label has fewer rows, the value is infinity.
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
    xp = namespace(later[0])
    values, rows = (xp.concat(pair, axis=1) for pair in zip(earlier, later, strict=True))
    kept = xp.argsort(values, axis=1, stable=True)[:, : later[0].shape[1]]
    return xp.take_along_axis(values, kept, axis=1), xp.take_along_axis(rows, kept, axis=1)


def largest_values(values: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest values in falling order, and their rows. Ties go to the lowest row."""
    xp = namespace(values)
    if count == 1:
        rows = xp.argmax(values, axis=0, keepdims=True)
        return xp.take(values, rows), rows
    # The largest of a sample are a floor under the largest of all, which spares sorting everything.
    sample = xp.sort(values[:: max(1, values.shape[0] // max(count, SAMPLE_ROWS))], stable=False)
    (rows,) = xp.nonzero(values >= sample[max(0, sample.shape[0] - count)])
    order = xp.argsort(-xp.take(values, rows), stable=True)
    rows = xp.take(rows, order[: min(count, order.shape[0])])
    return xp.take(values, rows), rows


def sum_by_label(values: Array, labels: Array, n_labels: int) -> Array:
    """Each label's sum. Every label must have a row."""
    xp = namespace(values)
    order, starts = sort_by_label(labels, n_labels)
    groups, sums = xp.take(labels, order), xp.take(values, order)
    reach = 1
    # Each round doubles the stretch of its group that a row has summed. A running total would cancel.
    while reach < sums.shape[0] and xp.any(same := groups[reach:] == groups[:-reach]):
        sums[:-reach] = sums[:-reach] + xp.where(same, sums[reach:], 0.0)
        reach *= 2
    return xp.take(sums, starts[:-1])
