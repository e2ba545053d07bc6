"""Exactly the distinct rows, for work that copies would mislead. `repeats.py` is quicker, and may miss some."""

from gpuclust._index.tree import NeighborIndex
from gpuclust._runtime.arrays import Array, device_of, namespace, row_numbers
from gpuclust._runtime.sorting import sum_by_label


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
    return firsts, sum_by_label(weights, places, firsts.shape[0]), places
