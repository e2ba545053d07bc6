"""The steps of union-find on a tree that the CPU and CUDA paths share."""

from collections.abc import Callable
from itertools import pairwise

from gpuclust._ops.shared.product_filter import distance_from_gaps
from gpuclust._ops.shared.rounding import difference_error
from gpuclust._ops.shared.tree import NONE, Tree
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace

PHASE_HEIGHTS = (2, 7)  # the node heights at which phases end; more phases skip more, but each one reads every row


def link_in_phases(
    tree: Tree,
    squared_radius: float,
    members: Array,
    link: Callable[[Array, Array, int, int], None],
    find_roots: Callable[[Array], Array],
) -> Array:
    """Return, by position, the lowest row number in each member's connected component, and -1 for other rows.

    Two members are joined if they lie within the radius. Pairs that are near in the tree are linked first, so that
    later phases can skip whole nodes that are already one component.

    The path supplies two steps. `link(parents, node_roots, low, high)` updates `parents` to join the rows whose leaves
    meet at a height above `low`, up to `high`. `find_roots(parents)` returns each position's root.
    """
    xp = namespace(members)
    roots = xp.where(members, _dense_cells(tree, squared_radius, members), -1)
    heights = sorted({0, tree.depth, *(min(height, tree.depth) for height in PHASE_HEIGHTS)})
    for low, high in pairwise(heights):
        link(roots, tree.node_roots(roots), low, high)
        roots = find_roots(roots)
    return xp.where(members, xp.take(tree.order, xp.where(members, roots, 0)), -1)


def _dense_cells(tree: Tree, squared_radius: float, members: Array) -> Array:
    """Return a starting parent for each position, which joins the rows of each dense cell without comparing them.

    A *dense cell* is a node whose box is so small that any two of its rows lie within the radius. Its rows start under
    the position of its lowest member row. Every other position is its own parent.
    """
    xp = namespace(members)
    first_leaf = 1 << tree.depth
    n = members.shape[0]
    sides = as_float64(tree.highs) - as_float64(tree.lows)
    diameters = xp.sum(sides * sides, axis=1) if tree.norm is None else distance_from_gaps(sides, tree.norm)
    is_cell = diameters * (1 + difference_error(sides).relative) <= squared_radius
    cell_rows = xp.where(is_cell, tree.node_least(xp.where(members, tree.order, NONE)), NONE)
    cell_rows = _least_among_ancestors(cell_rows, tree.depth)  # a cell inside another takes the outer one's row
    leaf_rows = cell_rows[first_leaf : first_leaf + n // tree.leaf_rows]
    in_cell = leaf_rows != NONE
    cell_roots = xp.astype(xp.take(tree.position_of, xp.where(in_cell, leaf_rows, 0)), xp.int32)
    positions = xp.reshape(xp.arange(n, dtype=xp.int32, device=device_of(members)), (-1, tree.leaf_rows))
    return xp.reshape(xp.where(in_cell[:, None], cell_roots[:, None], positions), (-1,))


def _least_among_ancestors(node_values: Array, depth: int) -> Array:
    """Return, for each node, the least of its own value and its ancestors'. Each step doubles the levels covered."""
    xp = namespace(node_values)
    for power in range(depth.bit_length()):
        levels = 1 << power
        ancestors = node_values[: node_values.shape[0] >> levels][:, None]
        descendants = xp.reshape(node_values, (-1, 1 << levels))  # row i holds the nodes this many levels under node i
        node_values = xp.reshape(xp.minimum(descendants, ancestors), (-1,))
    return node_values
