"""One round of Borůvka's algorithm on the array API: finding each component's shortest edge to another.

The edges that are already known give each component a limit. The rows that could still have an edge within that limit
then search the tree, a group at a time.
"""

from gpuclust._ops.neighbors import tree_distances
from gpuclust._ops.portable.query_groups import GROUP_ROWS, QueryGroup, positions_in, query_group
from gpuclust._ops.shared.tree import Outside, Tree
from gpuclust._runtime.arrays import Array, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.sorting import least_by_label
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import run_tiles


def shortest_edges(tree: Tree, outside: Outside, n_components: int, skipped: int) -> Array:
    xp = namespace(tree.X)
    n = tree.X.shape[0]
    components = outside.components[:n]
    _forget_joined_partners(outside)
    limits = _component_limits(tree, outside, n_components)
    # A row need not search if it still has its edge, or if all its edges are known to be over its component's limit.
    is_wanted = (outside.partners[:n] < 0) & (outside.lengths[:n] <= limits) & (components != skipped)

    def search(part: slice) -> None:
        wanted = is_wanted[part]
        if not xp.any(wanted):
            return
        group = query_group(tree, tree, positions_in(tree, part)[wanted])
        edges = _GroupEdges(
            group, outside, components[part][wanted], outside.floors[part][wanted], limits[part][wanted]
        )
        for near in group.candidates(edges.could_improve):
            edges.offer(near)
        _write_where(outside.lengths, part, wanted, edges.lengths)
        _write_where(outside.partners, part, wanted, edges.partners)

    run_tiles(search, tree.X, spans(n, GROUP_ROWS), tile_rows(tree.X, 1))
    _, starts = least_by_label(_recorded_lengths(outside)[:n], components, n_components, 1)
    return starts[:, 0]


class _GroupEdges:
    """The shortest edge found so far from each query of a group to another component.

    `components`, `floors` and `limits` have an entry for each query. Only an edge no longer than the query's limit is
    kept. Until there is one, its entry in `partners` is -1, and its entry in `lengths` is just over the limit.
    """

    def __init__(self, group: QueryGroup, outside: Outside, components: Array, floors: Array, limits: Array) -> None:
        xp = group.xp
        self.group = group
        self.outside = outside
        self.components = components
        self.floors = floors
        self.lengths = xp.nextafter(limits, xp.full_like(floors, xp.inf))
        self.partners = xp.full_like(components, -1)

    def could_improve(self, nodes: Array, gaps: Array) -> Array:
        """Return which nodes could hold a shorter edge for some query, given the distances to their boxes."""
        xp = self.group.xp
        longest = xp.max(xp.where(self.lengths > self.floors, self.lengths, -1.0))  # an edge at its floor is final
        node_components = xp.take(self.outside.node_components, nodes)
        could_be_apart = (node_components != xp.min(self.components)) | (node_components != xp.max(self.components))
        return (gaps < longest) & (xp.take(self.outside.node_floors, nodes) < longest) & could_be_apart

    def offer(self, positions: Array) -> None:
        """Keep each query's shortest edge to the rows at these positions, if it is shorter than the one held."""
        xp = self.group.xp
        edges = self._edge_lengths(positions)
        shortest = xp.min(edges, axis=0)
        ends = xp.astype(xp.take(positions, xp.argmin(edges, axis=0)), xp.int32)
        self.partners = xp.where(shortest < self.lengths, ends, self.partners)
        self.lengths = xp.minimum(self.lengths, shortest)

    def _edge_lengths(self, positions: Array) -> Array:
        """Return the length of the edge from each position to each query, or infinity where it can't be the best."""
        group = self.group
        xp = group.xp
        tile = group.rows_at(positions)
        is_apart = xp.take(self.outside.components, positions)[:, None] != self.components
        their_floors = xp.take(self.outside.floors, positions)[:, None]
        edge_floors = xp.where(is_apart, xp.maximum(their_floors, self.floors), xp.inf)

        lower, norms = group.lower_bounds(tile)
        upper = xp.maximum(lower + group.slack(norms[:, None], group.norms), edge_floors)
        could_win = xp.maximum(lower, edge_floors) <= xp.minimum(xp.min(upper, axis=0), self.lengths)

        # Where even the upper bound is under the floor, the floor is the length, and the distance is not needed.
        distances = group.exact_where(could_win & (upper > edge_floors), tile, edge_floors)
        return xp.where(could_win, xp.maximum(distances, edge_floors), xp.inf)


def _forget_joined_partners(outside: Outside) -> None:
    """Set to -1 each partner that has joined its row's component since it was found."""
    partners = outside.partners
    xp = namespace(partners)
    partner_components = xp.take(outside.components, xp.where(partners < 0, 0, partners))
    partners[...] = xp.where(partner_components == outside.components, -1, partners)


def _recorded_lengths(outside: Outside) -> Array:
    """Return the length of each row's edge to its partner, or infinity where it has no partner."""
    xp = namespace(outside.lengths)
    return xp.where(outside.partners < 0, xp.inf, outside.lengths)


def _component_limits(tree: Tree, outside: Outside, n_components: int) -> Array:
    """Return, for each row's position, the length of the shortest edge that is known to leave its component."""
    xp = namespace(tree.X)
    n = tree.X.shape[0]
    components = outside.components[:n]
    known = xp.minimum(_recorded_lengths(outside)[:n], _edges_to_adjacent_rows(tree, outside.floors[:n], components))
    shortest, _ = least_by_label(known, components, n_components, 1)
    return xp.take(shortest[:, 0], components)


def _edges_to_adjacent_rows(tree: Tree, floors: Array, components: Array) -> Array:
    """Return the length of each row's shorter edge to the two rows beside it in the tree's order.

    An edge within a component counts as infinite. Every component has a row that is beside another component's.
    """
    xp = namespace(floors)
    rows = xp.astype(tree.order[: floors.shape[0]], xp.int64)
    is_apart = components[1:] != components[:-1]
    edges = xp.full_like(floors[1:], xp.inf)
    edges[is_apart] = tree_distances(tree, rows[1:][is_apart], tree, rows[:-1][is_apart])
    edges = xp.maximum(edges, xp.maximum(floors[1:], floors[:-1]))
    no_edge = xp.full_like(floors[:1], xp.inf)
    return xp.minimum(xp.concat([edges, no_edge]), xp.concat([no_edge, edges]))


def _write_where(values: Array, part: slice, mask: Array, new: Array) -> None:
    """Do `values[part][mask] = new`, without relying on a slice being a view, which the array API doesn't promise."""
    held = namespace(values).asarray(values[part], copy=True)
    held[mask] = new
    values[part] = held
