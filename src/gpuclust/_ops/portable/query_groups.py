"""Groups of nearby queries that search a tree together, and so are compared only with leaves near their common box."""

from collections.abc import Callable, Iterator
from functools import reduce

from gpuclust._ops.distances import norm_distances
from gpuclust._ops.portable.tree import box_distances, positions_under
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._ops.shared.tree import Tree
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace
from gpuclust._runtime.memory import tile_bytes_for, tile_rows

GROUP_ROWS = 128  # larger groups need fewer calls, but meet more rows that are out of reach


class QueryGroup(Targets):
    """A few queries that lie close together, and the tree that they search.

    The queries are those at `positions` in the tree `queries`, and `low` and `high` are the corners of their box.
    Matrices have a row for each searched position, and a column for each query.
    """

    def __init__(self, tree: Tree, queries: Tree, positions: Array | slice) -> None:
        xp = namespace(tree.X)
        indices = queries.order[positions] if isinstance(positions, slice) else xp.take(queries.order, positions)
        super().__init__(queries.points.exact(indices))
        self.tree = tree
        self.low = xp.min(self.rows, axis=0)
        self.high = xp.max(self.rows, axis=0)

    def rows_at(self, positions: Array) -> Array:
        """Return the coordinates of the searched tree's points at these positions."""
        return self.tree.points.exact(self.xp.take(self.tree.order, positions))

    def candidates(self, is_wanted: Callable[[Array, Array], Array]) -> Iterator[Array]:
        """Yield, in batches, the positions in the leaves that the search does not prune.

        `is_wanted(nodes, gaps)` returns a mask of the nodes to enter, where `gaps` holds lower bounds on the distances
        from the queries to each node's rows. It is called between batches, so it can prune by what the earlier ones
        showed.
        """

        def is_wanted_here(nodes: Array) -> Array:
            return is_wanted(nodes, box_distances(self.tree, nodes, self.low, self.high))

        bytes_per_row = tile_bytes_for(self.bytes_per_row, 4 * self.bytes_per_row)  # at most, every pair is listed
        return positions_under(self.tree, is_wanted_here, tile_rows(self.rows, bytes_per_row))

    def within(self, positions: Array, squared_radius: float) -> Array:
        """Return whether the row at each position is within the radius of each query, as the reference decides."""
        tile = self.rows_at(positions)
        lower, norms = self.lower_bounds(tile)
        inside = lower <= squared_radius
        sure_radii = squared_radius - self.slack(norms, self.xp.max(self.norms))
        unsure = inside & (lower > sure_radii[:, None])
        if not self.xp.any(unsure):
            return inside
        return self.exact_where(unsure, tile, lower) <= squared_radius


class NormQueryGroup(QueryGroup):
    """A group under the Manhattan or the Chebyshev norm. No product bounds those, so every distance is exact."""

    def lower_bounds(self, tile: Array) -> tuple[Array, Array]:
        xp = self.xp
        combine = xp.add if self.tree.norm == 1 else xp.maximum
        tile = as_float64(tile)
        gaps = (xp.abs(tile[:, feature][:, None] - self.rows[:, feature]) for feature in range(tile.shape[1]))
        return reduce(combine, gaps), xp.zeros_like(tile[:, 0])

    def slack(self, row_norms: Array, target_norms: Array) -> Array:
        return 0 * (row_norms + target_norms)

    def exact_pairs(self, tile: Array, rows: Array, targets: Array) -> Array:
        return norm_distances(tile, rows, self.rows, targets, self.tree.norm)


def query_group(tree: Tree, queries: Tree, positions: Array | slice) -> QueryGroup:
    """Return the queries at these positions as a group that searches `tree`, under that tree's norm."""
    group_type = QueryGroup if tree.norm is None else NormQueryGroup
    return group_type(tree, queries, positions)


def positions_in(tree: Tree, part: slice) -> Array:
    """Return the positions in a slice as an array, on the tree's device."""
    return namespace(tree.X).arange(part.start, part.stop, device=device_of(tree.X))
