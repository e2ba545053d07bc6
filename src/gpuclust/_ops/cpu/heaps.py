"""A binary max-heap of neighbours, as an array of distances and one of rows, with the worst neighbour at index 0.

Of two rows at the same distance, the one with the higher number is worse.
"""

import numpy as np

from gpuclust._ops.cpu.jit import inline
from gpuclust._runtime.arrays import HostArray


@inline
def is_after(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    """Return whether a neighbour is farther than the other, or as far and higher in number."""
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@inline
def replace_top(distances: HostArray, rows: HostArray, size: int, distance: float, row: int) -> None:
    """Replace the worst neighbour in the heap of the first `size` items, and sift the new one down to its place."""
    place = np.uint64(0)
    one = np.uint64(1)  # a plain 1 would make the indices signed, and numba tests those for being negative
    while place + place + one < size:
        child = place + place + one
        other = min(child + one, np.uint64(size - 1))
        child += np.uint64(is_after(distances[other], rows[other], distances[child], rows[child]))
        if not is_after(distances[child], rows[child], distance, row):
            break
        distances[place] = distances[child]
        rows[place] = rows[child]
        place = child
    distances[place], rows[place] = distance, row


@inline
def push(distances: HostArray, rows: HostArray, size: int, distance: float, row: int) -> None:
    """Add a neighbour to the heap of the first `size` items, and sift it up to its place."""
    place = size
    while place > 0 and is_after(distance, row, distances[(place - 1) // 2], rows[(place - 1) // 2]):
        parent = (place - 1) // 2
        distances[place] = distances[parent]
        rows[place] = rows[parent]
        place = parent
    distances[place], rows[place] = distance, row


@inline
def sort_heap(distances: HostArray, rows: HostArray) -> None:
    """Sort a heap in place, nearest first."""
    for size in range(len(rows) - 1, 0, -1):
        top = distances[0], rows[0]
        replace_top(distances, rows, size, distances[size], rows[size])
        distances[size], rows[size] = top
