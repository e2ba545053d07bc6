"""Groups of nearby queries. Each meets only the leaves whose boxes are in its reach."""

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
    """A few queries that lie close together. Matrices have a row for each position, and a column for each query."""

    def __init__(self, tree: Tree, queries: Tree, positions: Array | slice) -> None:
        xp = namespace(tree.X)
        indices = queries.order[positions] if isinstance(positions, slice) else xp.take(queries.order, positions)
        super().__init__(queries.points.exact(indices))
        self.tree = tree
        self.low = xp.min(self.rows, axis=0)
        self.high = xp.max(self.rows, axis=0)

    def rows_at(self, positions: Array) -> Array:
        return self.tree.points.exact(self.xp.take(self.tree.order, positions))

    def candidates(self, is_wanted: Callable[[Array, Array], Array]) -> Iterator[Array]:
        """`is_wanted(nodes, squared distances to their boxes)` chooses where to look."""

        def is_wanted_here(nodes: Array) -> Array:
            return is_wanted(nodes, box_distances(self.tree, nodes, self.low, self.high))

        bytes_per_row = tile_bytes_for(self.bytes_per_row, 4 * self.bytes_per_row)  # where every pair is listed
        return positions_under(self.tree, is_wanted_here, tile_rows(self.rows, bytes_per_row))

    def within(self, positions: Array, squared_radius: float) -> Array:
        tile = self.rows_at(positions)
        lower, norms = self.lower_bounds(tile)
        inside = lower <= squared_radius
        unsure = inside & (lower > (squared_radius - self.slack(norms, self.xp.max(self.norms)))[:, None])
        return self.exact_where(unsure, tile, lower) <= squared_radius if self.xp.any(unsure) else inside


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
    """Return the group of the queries at these positions."""
    return (QueryGroup if tree.norm is None else NormQueryGroup)(tree, queries, positions)


def positions_in(tree: Tree, part: slice) -> Array:
    return namespace(tree.X).arange(part.start, part.stop, device=device_of(tree.X))
