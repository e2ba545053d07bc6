"""Fit on the distinct rows: copies would crowd each other out of the filter's windows."""

from gpuclust import _ops
from gpuclust._arrays import Array, device_of, namespace, row_numbers


def distinct_rows(X: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """The index of each distinct row's first copy, in order; their summed weights; and each row's place among them."""
    xp = namespace(X)
    first_copy = _ops.k_nearest(X, X, 1)[1][:, 0]
    while xp.any((earlier := xp.take(first_copy, first_copy)) != first_copy):  # only if a distance underflowed
        first_copy = earlier
    (firsts,) = xp.nonzero(first_copy == row_numbers(X))
    if weights is None:
        weights = xp.ones(X.shape[0], dtype=xp.float64, device=device_of(X))
    if firsts.shape[0] == X.shape[0]:
        return firsts, weights, firsts
    places = xp.searchsorted(firsts, xp.astype(first_copy, firsts.dtype))
    order = xp.argsort(places, stable=True)
    groups, sums, reach = xp.take(places, order), xp.take(weights, order), 1
    # Each round doubles the stretch of its group that a row has summed. A running total would cancel.
    while reach < X.shape[0] and xp.any(same := groups[reach:] == groups[:-reach]):
        sums[:-reach] = sums[:-reach] + xp.where(same, sums[reach:], 0.0)
        reach *= 2
    return firsts, xp.take(sums, xp.searchsorted(groups, row_numbers(firsts))), places
