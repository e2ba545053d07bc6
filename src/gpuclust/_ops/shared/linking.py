"""The steps of union-find that the CPU and CUDA kernels share."""

from collections.abc import Callable
from itertools import pairwise

from gpuclust._ops.shared.product_filter import distance_from_gaps
from gpuclust._ops.shared.rounding import difference_error
from gpuclust._ops.shared.tree import NONE, Tree
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace

PHASE_HEIGHTS = (2, 7)  # more phases skip more, but each one reads every row


def link_in_phases(
    tree: Tree,
    squared_radius: float,
    members: Array,
    link: Callable[[Array, Array, int, int], None],
    find_roots: Callable[[Array], Array],
) -> Array:
    """By position, the first row of each member's component, or -1.

    Near pairs are linked first, so that later phases can skip whole nodes that are already one component.
    `link(parents, node_roots, low, high)` joins the rows whose leaves meet at a height above low, up to high.
    """
    xp = namespace(members)
    roots = xp.where(members, _dense_cells(tree, squared_radius, members), -1)
    for low, high in pairwise(sorted({0, tree.depth, *(min(height, tree.depth) for height in PHASE_HEIGHTS)})):
        link(roots, tree.node_roots(roots), low, high)
        roots = find_roots(roots)
    return xp.where(members, xp.take(tree.order, xp.where(members, roots, 0)), -1)


def _dense_cells(tree: Tree, squared_radius: float, members: Array) -> Array:
    """A first parent for each position. In a node too small to hold two rows apart, it is the first member."""
    xp = namespace(members)
    first_leaf = 1 << tree.depth
    n = members.shape[0]
    sides = as_float64(tree.highs) - as_float64(tree.lows)
    diameters = xp.sum(sides * sides, axis=1) if tree.norm is None else distance_from_gaps(sides, tree.norm)
    is_cell = diameters * (1 + difference_error(sides).relative) <= squared_radius
    cell_rows = xp.where(is_cell, tree.node_least(xp.where(members, tree.order, NONE)), NONE)
    for levels in (1 << power for power in range(tree.depth.bit_length())):  # each step doubles the ancestors seen
        above = cell_rows[: cell_rows.shape[0] >> levels][:, None]
        cell_rows = xp.reshape(xp.minimum(xp.reshape(cell_rows, (-1, 1 << levels)), above), (-1,))
    leaf_rows = cell_rows[first_leaf : first_leaf + n // tree.leaf_rows]
    in_cell = leaf_rows != NONE
    cell_roots = xp.astype(xp.take(tree.position_of, xp.where(in_cell, leaf_rows, 0)), xp.int32)
    positions = xp.reshape(xp.arange(n, dtype=xp.int32, device=device_of(members)), (-1, tree.leaf_rows))
    return xp.reshape(xp.where(in_cell[:, None], cell_roots[:, None], positions), (-1,))
