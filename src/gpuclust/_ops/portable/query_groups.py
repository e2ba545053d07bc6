"""Groups of nearby queries. Each meets only the leaves whose boxes are in its reach."""

from collections.abc import Callable, Iterator

from gpuclust._ops.portable.tree import box_distances, positions_under
from gpuclust._ops.shared.product_filter import Targets
from gpuclust._ops.shared.tree import Tree
from gpuclust._runtime.arrays import Array, device_of, namespace
from gpuclust._runtime.memory import tile_rows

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

        return positions_under(self.tree, is_wanted_here, tile_rows(self.rows, self.bytes_per_row))

    def within(self, positions: Array, squared_radius: float) -> Array:
        tile = self.rows_at(positions)
        lower, norms = self.lower_bounds(tile)
        inside = lower <= squared_radius
        unsure = inside & (lower > (squared_radius - self.slack(norms, self.xp.max(self.norms)))[:, None])
        return self.exact_where(unsure, tile, lower) <= squared_radius if self.xp.any(unsure) else inside


def positions_in(tree: Tree, part: slice) -> Array:
    return namespace(tree.X).arange(part.start, part.stop, device=device_of(tree.X))
