"""Fit on the distinct rows: copies would crowd each other out of the filter's windows."""

from gpuclust._ops.neighbors import NeighborIndex
from gpuclust._runtime.arrays import Array, device_of, namespace, row_numbers
from gpuclust._runtime.sorting import sort_by_label


def distinct_rows(X: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The index of each distinct row's first copy, in order; their summed weights; and each row's place among them."""
    xp = namespace(X)
    first_copy = NeighborIndex(X).k_nearest(1)[1][:, 0]
    while xp.any((earlier := xp.take(first_copy, first_copy)) != first_copy):  # only if a distance underflowed
        first_copy = earlier
    (firsts,) = xp.nonzero(first_copy == row_numbers(X))
    if weights is None:
        weights = xp.ones(X.shape[0], dtype=xp.float64, device=device_of(X))
    if firsts.shape[0] == X.shape[0]:
        return firsts, weights, firsts
    places = xp.searchsorted(firsts, xp.astype(first_copy, firsts.dtype))
    order, starts = sort_by_label(places, firsts.shape[0])
    groups, sums = xp.take(places, order), xp.take(weights, order)
    reach = 1
    # Each round doubles the stretch of its group that a row has summed. A running total would cancel.
    while reach < X.shape[0] and xp.any(same := groups[reach:] == groups[:-reach]):
        sums[:-reach] = sums[:-reach] + xp.where(same, sums[reach:], 0.0)
        reach *= 2
    return firsts, xp.take(sums, starts[:-1]), places
