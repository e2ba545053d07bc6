"""Passes over a forest that is given by pointers, as parallel array steps.

Each works by *pointer jumping*: every node replaces its pointer by its target's, which doubles the distance covered. So
the number of steps grows with the logarithm of the depth. In `parents`, a root has -1.
"""

from collections.abc import Iterator

from gpuclust._runtime.arrays import Array, namespace, row_numbers
from gpuclust._runtime.scatter import least_at, sums_at


def chain_ends(pointers: Array) -> Array:
    """Return the node at which each node's chain of pointers ends. Such a node points to itself."""
    xp = namespace(pointers)
    while xp.any((further := xp.take(pointers, pointers)) != pointers):
        pointers = further
    return pointers


def subtree_sums(parents: Array, values: Array) -> Array:
    """Return each node's float64 value plus those of all its descendants. The sums must be exact, as for `sums_at`."""
    xp = namespace(values)
    for nodes, ancestors in _jumps(parents):
        values = values + sums_at(ancestors, xp.take(values, nodes), values.shape[0])
    return values


def subtree_least(parents: Array, values: Array, most: float) -> Array:
    """Return the least of each node's value and those of all its descendants. No value exceeds `most`."""
    xp = namespace(values)
    for nodes, ancestors in _jumps(parents):
        values = xp.minimum(values, least_at(ancestors, xp.take(values, nodes), values.shape[0], most))
    return values


def highest_marked(parents: Array, is_marked: Array) -> Array:
    """Return the highest marked node among each node and its ancestors, or -1. Parents come after their children."""
    xp = namespace(parents)
    nodes = xp.astype(row_numbers(parents), parents.dtype)
    highest = xp.where(is_marked, nodes, -1)
    pointers = xp.where(parents < 0, nodes, parents)
    while True:
        highest = xp.maximum(highest, xp.take(highest, pointers))
        further = xp.take(pointers, pointers)
        if not xp.any(further != pointers):
            return xp.maximum(highest, xp.take(highest, pointers))
        pointers = further


def _jumps(parents: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the nodes that have an ancestor 1, 2, 4 and so on levels up, together with those ancestors."""
    xp = namespace(parents)
    while (nodes := xp.nonzero(parents >= 0)[0]).shape[0]:
        yield nodes, xp.take(parents, nodes)
        parents = xp.where(parents >= 0, xp.take(parents, parents), -1)
