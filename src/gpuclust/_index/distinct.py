"""Exactly the distinct rows, for work that copies would mislead. `find_repeats` is quicker, and may miss some."""

from gpuclust._index.protocol import NeighborIndex
from gpuclust._index.repeats import Repeats
from gpuclust._runtime.arrays import Array, namespace


def all_repeats(index: NeighborIndex) -> Repeats:
    """Return the repeats among the index's rows. Each row's nearest is its first copy."""
    return repeats_by_chains(index.k_nearest(1)[1][:, 0])


def repeats_by_chains(earlier: Array) -> Repeats:
    """Return the repeats in which each row joins this one, which is no later, and whichever that one joins."""
    xp = namespace(earlier)
    while xp.any((still_earlier := xp.take(earlier, earlier)) != earlier):
        earlier = still_earlier
    return Repeats.from_first_copies(earlier)
