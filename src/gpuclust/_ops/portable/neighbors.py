"""Neighbour searches: each block of queries meets only the leaves whose boxes are in its reach."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from gpuclust._arrays import Array, device_of, joined, namespace
from gpuclust._ops.memory import tile_rows
from gpuclust._ops.portable.distance import Targets
from gpuclust._ops.portable.tiles import run_tiles
from gpuclust._ops.portable.tree import box_distances, positions_under
from gpuclust._ops.threads import spans
from gpuclust._ops.tree import NONE, Tree

Result = TypeVar("Result")

BLOCK_ROWS = 128  # larger blocks need fewer calls, but meet more rows that are out of reach


class Block(Targets):
    """A few queries that lie close together. Matrices have a row for each position, and a column for each query."""

    def __init__(self, tree: Tree, queries: Tree, positions: Array | slice) -> None:
        xp = namespace(tree.X)
        indices = queries.order[positions] if isinstance(positions, slice) else xp.take(queries.order, positions)
        super().__init__(xp.take(queries.X, indices, axis=0))
        self.tree, self.low, self.high = tree, xp.min(self.rows, axis=0), xp.max(self.rows, axis=0)

    def rows_at(self, positions: Array) -> Array:
        return self.xp.take(self.tree.X, self.xp.take(self.tree.order, positions), axis=0)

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


def _for_each_block(work: Callable[[slice], Result], queries: Tree) -> list[Result]:
    return run_tiles(work, queries.X, spans(queries.order.shape[0], BLOCK_ROWS), tile_rows(queries.X, 1))


def weigh_neighbors(tree: Tree, squared_radius: float, weights: Array, node_weights: Array, need: float) -> Array:
    xp = namespace(weights)

    def weigh(block: Block, positions: Array) -> Array:
        return xp.take(weights, positions) @ xp.astype(block.within(positions, squared_radius), xp.float64)

    def block_totals(part: slice) -> Array:
        own = positions_in(tree, part)
        totals = weigh(Block(tree, tree, part), own)  # in dense data, this is enough for most rows
        short = totals < need
        if xp.any(short):
            block, found = Block(tree, tree, own[short]), xp.zeros_like(totals[short])
            for near in block.candidates(
                lambda nodes, gaps: (gaps <= squared_radius) & (xp.take(node_weights, nodes) > 0)
            ):
                found += weigh(block, near)
                if xp.all(found >= need):
                    break
            totals[short] = found
        return totals

    return joined(_for_each_block(block_totals, tree))


def least_labels(
    tree: Tree, squared_radius: float, labels: Array, node_labels: Array, queries: Tree, wanted: Array
) -> Array:
    xp = namespace(labels)

    def block_labels(part: slice) -> Array:
        result = xp.full(BLOCK_ROWS, NONE, dtype=xp.int32, device=device_of(labels))
        if xp.any(mine := wanted[part]):
            block, least = Block(tree, queries, positions_in(tree, part)[mine]), result[mine]

            def could_lower(nodes: Array, gaps: Array) -> Array:
                return (gaps <= squared_radius) & (xp.take(node_labels, nodes) < xp.max(least))

            for near in block.candidates(could_lower):
                offered = xp.where(block.within(near, squared_radius), xp.take(labels, near)[:, None], NONE)
                least = xp.minimum(least, xp.min(offered, axis=0))
            result[mine] = least
        return result

    return joined(_for_each_block(block_labels, queries))


def find_nearest(
    tree: Tree, node_first_rows: Array, queries: Tree, homes: Array, radii: Array, k: int
) -> tuple[Array, Array]:
    xp, n, device = namespace(tree.X), tree.X.shape[0], device_of(tree.X)
    query_numbers = xp.arange(BLOCK_ROWS, device=device)

    def block_nearest(part: slice) -> tuple[Array, Array]:
        block, size = Block(tree, queries, part), min(n, BLOCK_ROWS + 2 * k)
        start = max(0, min(int(homes[part.start]) * tree.leaf_rows - k, n - size))
        lower, norms = block.lower_bounds(block.rows_at(positions_in(tree, slice(start, start + size))))
        reach = xp.sort(lower + block.slack(norms[:, None], block.norms), axis=0, stable=False)[k - 1, :]
        distances = xp.broadcast_to(xp.minimum(reach, radii[part])[:, None], (BLOCK_ROWS, k))
        indices = xp.full((BLOCK_ROWS, k), NONE, dtype=xp.int32, device=device)

        def could_improve(nodes: Array, gaps: Array) -> Array:
            worst = xp.max(distances[:, -1])
            return (gaps < worst) | ((gaps == worst) & (xp.take(node_first_rows, nodes) < xp.max(indices[:, -1])))

        for near in block.candidates(could_improve):
            near = near[near < n]
            tile = block.rows_at(near)
            slots, owners = xp.nonzero(block.lower_bounds(tile)[0] <= distances[:, -1])
            if slots.shape[0] == 0:
                continue
            offered = xp.take(tree.order, xp.take(near, slots)), block.exact_pairs(tile, slots, owners), owners
            held = indices, distances, xp.broadcast_to(query_numbers[:, None], indices.shape)
            columns = [xp.concat([xp.reshape(old, (-1,)), new]) for old, new in zip(held, offered, strict=True)]
            for key in range(3):  # by query, then distance, then index
                order = xp.argsort(columns[key], stable=True)
                columns = [xp.take(column, order) for column in columns]
            kept = xp.reshape(xp.searchsorted(columns[2], query_numbers)[:, None] + xp.arange(k, device=device), (-1,))
            indices, distances = (xp.reshape(xp.take(column, kept), (BLOCK_ROWS, k)) for column in columns[:2])
        return distances, indices

    distances, indices = zip(*_for_each_block(block_nearest, queries), strict=True)
    return joined(list(distances)), joined(list(indices))
