"""Queues of row numbers, which kernels fill from the bits of a comparison and read with prefetching."""

import numpy as np

from gpuclust._ops.cpu.jit import inline
from gpuclust._ops.cpu.simd import ALL_LANES, LANES, count_bits, ints, load, prefetch, store
from gpuclust._runtime.arrays import HostArray

PREFETCH_ELEMENTS = 4096  # far enough ahead to hide memory's latency, near enough to stay in cache

# For each byte, the numbers of its set bits, padded with zeros to a whole vector.
_SET_BITS = np.array(
    [([bit for bit in range(8) if byte >> bit & 1] + [0] * LANES)[:LANES] for byte in range(256)], "i4"
)


@inline
def first_lanes(count: int) -> int:
    """Return a bit for each of the first `count` lanes, or for all if there are fewer. `count` can't be negative."""
    return ALL_LANES if count >= LANES else (1 << count) - 1


@inline
def append_lanes(queue: HostArray, end: int, bits: int, first: int) -> int:
    """Append `first + lane` for each set bit to the queue that ends at `end`, with no branch, and return the new end.

    Whole vectors are stored, so the queue needs room for 24 items from `end` on. Those past the new end may be
    overwritten with `first` or `first + 8`.
    """
    low, high = bits & 255, bits >> 8
    store(queue, end, load(_SET_BITS, low * LANES) + ints(first))
    store(queue, end + count_bits(low), load(_SET_BITS, high * LANES) + ints(first + 8))
    return end + count_bits(bits)


@inline
def next_row(X: HostArray, queue: HostArray, index: int, count: int) -> int:
    """Return `queue[index]`, and prefetch a row of X that comes later among the queue's `count` items.

    At index 0, it prefetches all the rows up to that one.
    """
    d = X.shape[1]
    ahead = index + 1 + PREFETCH_ELEMENTS // (d + LANES)
    for later in range(ahead - 1 if index else 0, ahead if ahead < count else count):
        start = queue[np.uint64(later)] * d
        for feature in range(0, d, LANES):
            prefetch(X, start + feature)
        prefetch(X, start + d - 1)
    return queue[np.uint64(index)]
