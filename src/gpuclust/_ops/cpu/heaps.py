"""A heap of neighbours, with the worst on top. Ties in distance go by row."""

import numpy as np

from gpuclust._ops.cpu.jit import inline
from gpuclust._runtime.arrays import HostArray


@inline
def is_after(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@inline
def replace_top(distances: HostArray, rows: HostArray, size: int, distance: float, row: int) -> None:
    place, one = np.uint64(0), np.uint64(1)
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
def sort_heap(distances: HostArray, rows: HostArray) -> None:
    for size in range(len(rows) - 1, 0, -1):
        top = distances[0], rows[0]
        replace_top(distances, rows, size, distances[size], rows[size])
        distances[size], rows[size] = top
