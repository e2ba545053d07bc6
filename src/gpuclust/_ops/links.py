"""Choosing each query's shortest link among its nearest rows. On a card, one kernel stands for all the array steps."""

from gpuclust._ops.paths import module_on, takes_cuda_kernels
from gpuclust._runtime.arrays import Array, namespace, take_rows


def shortest_links(squared: Array, rows: Array, floors: Array, own_floors: Array) -> tuple[Array, Array]:
    """Return the length of each query's shortest link, and the row that it reaches. Ties go to the nearer row.

    `squared` and `rows` list each query's nearest rows. A link's length is its squared distance, the row's entry in
    `floors` or the query's in `own_floors`, whichever is most. A query at distance 0 from its first row is a copy of
    that row, so it gets that row and its floor.
    """
    if takes_cuda_kernels(squared):
        return module_on("cuda", "neighbors").shortest_links(squared, rows, floors, own_floors)
    xp = namespace(squared)
    floors = take_rows(floors, rows)
    lengths = xp.maximum(xp.maximum(squared, floors), own_floors[:, None])
    is_copy = squared[:, :1] == 0
    best = xp.where(is_copy, 0, xp.argmin(lengths, axis=1, keepdims=True))
    lengths = xp.take_along_axis(xp.where(is_copy, floors, lengths), best, axis=1)
    return lengths[:, 0], xp.take_along_axis(rows, best, axis=1)[:, 0]
