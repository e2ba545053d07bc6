"""Passes up and down a tree, in parallel array steps.

Each works by *pointer jumping*: every node takes its target's pointer, which doubles the distance covered. So the
number of steps grows only with the logarithm of the depth.
"""

from collections.abc import Iterator

from gpuclust._runtime.arrays import Array, namespace, row_numbers
from gpuclust._runtime.scatter import least_at, sums_at
from gpuclust._runtime.sorting import ranks_among, sum_by_label


def subtree_sums(parents: Array, values: Array) -> Array:
    xp = namespace(values)
    for nodes, ancestors in _jumps(parents):
        values = values + sums_at(ancestors, xp.take(values, nodes), values.shape[0])
    return values


def subtree_least(parents: Array, values: Array, most: float) -> Array:
    xp = namespace(values)
    for nodes, ancestors in _jumps(parents):
        values = xp.minimum(values, least_at(ancestors, xp.take(values, nodes), values.shape[0], most))
    return values


def highest_marked(parents: Array, is_marked: Array) -> Array:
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


def beats_descendants(parents: Array, values: Array) -> Array:
    return values >= _best_below(parents, values, namespace(values).zeros_like(values))


def _best_below(parents: Array, own: Array, settled: Array) -> Array:
    """Return the greatest total value of disjoint subtrees under each node.

    A node's *best* is its `own` value or the sum of its children's bests, whichever is more. `settled` holds
    that sum over the children that have been taken out of this tree.

    A *twig* is a path that runs down to a leaf without branching. All twigs are solved at once and taken out. That at
    least halves the number of leaves, and the rest of the tree is solved in the same way.
    """
    xp = namespace(own)
    count = own.shape[0]
    nodes = xp.astype(row_numbers(parents), xp.int32)
    n_children = sums_at(parents[:-1], None, count)
    has_one_child = n_children == 1
    only_children = xp.where(has_one_child, least_at(parents[:-1], nodes[:-1], count, count), nodes)
    ends, bests = _bests_along_paths(only_children, own, settled)
    below = settled + xp.where(has_one_child, xp.take(bests, only_children), 0.0)

    is_left = xp.take(n_children, ends) > 0  # its path ends at a branch, so it is on no twig
    if not xp.any(is_left):
        return below
    tops_twig = ~is_left & xp.take(is_left, parents)
    settled = settled + sum_by_label(bests[tops_twig], parents[tops_twig], count)
    new_parents = xp.where(parents < 0, -1, xp.take(ranks_among(is_left), parents))
    below[is_left] = _best_below(new_parents[is_left], own[is_left], settled[is_left])
    return below


def _bests_along_paths(downwards: Array, own: Array, settled: Array) -> tuple[Array, Array]:
    """Return where each node's path of only children ends, and the node's best if that end is a leaf.

    `downwards` points to a node's only child, or else to itself. A stretch of a path turns the best x of the node
    under it into `max(floor, x + gain)`. Two such stretches make another, so their length doubles with each step.
    """
    xp = namespace(own)
    is_end = downwards == row_numbers(downwards)
    floors = xp.where(is_end, 0.0, own)  # an end's stretch is empty
    gains = xp.where(is_end, 0.0, settled)
    while xp.any((further := xp.take(downwards, downwards)) != downwards):
        floors = xp.maximum(floors, xp.take(floors, downwards) + gains)
        gains = gains + xp.take(gains, downwards)
        downwards = further
    return downwards, xp.maximum(floors, xp.take(xp.maximum(own, settled), downwards) + gains)
