"""Neighbour searches, a group of queries at a time."""

from collections.abc import Callable
from typing import TypeVar

from gpuclust._ops.portable.components import link_within as link_within
from gpuclust._ops.portable.edges import shortest_edges as shortest_edges
from gpuclust._ops.portable.query_groups import GROUP_ROWS, QueryGroup, positions_in, query_group
from gpuclust._ops.portable.tree import build_tree as build_tree
from gpuclust._ops.portable.tree import locate
from gpuclust._ops.shared.tree import NONE, Balls, Tree
from gpuclust._runtime.arrays import Array, device_of, joined, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import run_tiles

Result = TypeVar("Result")


def _for_each_group(work: Callable[[slice], Result], queries: Tree) -> list[Result]:
    return run_tiles(work, queries.X, spans(queries.order.shape[0], GROUP_ROWS), tile_rows(queries.X, 1))


def weigh_within(balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array:
    xp, tree, queries, squared_radius = namespace(weights), balls.tree, balls.queries, balls.squared_radius

    def weigh(group: QueryGroup, positions: Array) -> Array:
        return xp.take(weights, positions) @ xp.astype(group.within(positions, squared_radius), xp.float64)

    def group_totals(part: slice) -> Array:
        own = positions_in(tree, part)
        # In dense data, a row's own group is enough.
        totals = weigh(query_group(tree, tree, part), own) if queries is tree else xp.zeros_like(own, dtype=xp.float64)
        short = totals < enough
        if xp.any(short):
            group = query_group(tree, queries, own[short])
            found = xp.zeros_like(totals[short])
            for near in group.candidates(
                lambda nodes, gaps: (gaps <= squared_radius) & (xp.take(node_weights, nodes) > 0)
            ):
                found += weigh(group, near)
                if xp.all(found >= enough):
                    break
            totals[short] = found
        return totals

    return joined(_for_each_group(group_totals, queries))


def pairs_within(balls: Balls, starts: Array, n_pairs: int) -> Array:
    xp, tree, queries = namespace(starts), balls.tree, balls.queries

    def group_pairs(part: slice) -> Array:
        found, own = [starts[:0]], positions_in(tree, slice(part.start, min(part.stop, queries.X.shape[0])))
        group, numbers = query_group(tree, queries, own), xp.astype(xp.take(queries.order, own), xp.int64) << 32
        for near in group.candidates(lambda _, gaps: gaps <= balls.squared_radius):
            near = near[near < tree.X.shape[0]]
            slots, owners = xp.nonzero(group.within(near, balls.squared_radius))
            found.append(xp.take(numbers, owners) + xp.take(tree.order, xp.take(near, slots)))
        return joined(found)

    return joined(run_tiles(group_pairs, queries.X, spans(queries.X.shape[0], GROUP_ROWS), tile_rows(queries.X, 1)))


def least_label_within(balls: Balls, labels: Array, node_labels: Array, wanted: Array) -> Array:
    xp, tree, queries, squared_radius = namespace(labels), balls.tree, balls.queries, balls.squared_radius

    def group_labels(part: slice) -> Array:
        result = xp.full(GROUP_ROWS, NONE, dtype=xp.int32, device=device_of(labels))
        if xp.any(mine := wanted[part]):
            group = query_group(tree, queries, positions_in(tree, part)[mine])
            least = result[mine]

            def could_lower(nodes: Array, gaps: Array) -> Array:
                return (gaps <= squared_radius) & (xp.take(node_labels, nodes) < xp.max(least))

            for near in group.candidates(could_lower):
                offered = xp.where(group.within(near, squared_radius), xp.take(labels, near)[:, None], NONE)
                least = xp.minimum(least, xp.min(offered, axis=0))
            result[mine] = least
        return result

    return joined(_for_each_group(group_labels, queries))


def k_nearest(tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> tuple[Array, Array]:
    homes, radii = locate(tree, queries, k)
    xp, n, device = namespace(tree.X), tree.X.shape[0], device_of(tree.X)
    query_numbers = xp.arange(GROUP_ROWS, device=device)

    def group_nearest(part: slice) -> tuple[Array, Array]:
        group = query_group(tree, queries, part)
        size = min(n, GROUP_ROWS + 2 * k)
        start = max(0, min(int(homes[part.start]) * tree.leaf_rows - k, n - size))
        lower, norms = group.lower_bounds(group.rows_at(positions_in(tree, slice(start, start + size))))
        reach = xp.sort(lower + group.slack(norms[:, None], group.norms), axis=0, stable=False)[k - 1, :]
        distances = xp.broadcast_to(xp.minimum(reach, radii[part])[:, None], (GROUP_ROWS, k))
        indices = xp.full((GROUP_ROWS, k), NONE, dtype=xp.int32, device=device)

        def could_improve(nodes: Array, gaps: Array) -> Array:
            worst = xp.max(distances[:, -1])
            return (gaps < worst) | ((gaps == worst) & (xp.take(node_first_rows, nodes) < xp.max(indices[:, -1])))

        for near in group.candidates(could_improve):
            near = near[near < n]
            tile = group.rows_at(near)
            slots, owners = xp.nonzero(group.lower_bounds(tile)[0] <= distances[:, -1])
            if slots.shape[0] == 0:
                continue
            offered = xp.take(tree.order, xp.take(near, slots)), group.exact_pairs(tile, slots, owners), owners
            held = indices, distances, xp.broadcast_to(query_numbers[:, None], indices.shape)
            columns = [xp.concat([xp.reshape(old, (-1,)), new]) for old, new in zip(held, offered, strict=True)]
            for key in range(3):  # by query, then distance, then index
                order = xp.argsort(columns[key], stable=True)
                columns = [xp.take(column, order) for column in columns]
            kept = xp.reshape(xp.searchsorted(columns[2], query_numbers)[:, None] + xp.arange(k, device=device), (-1,))
            indices, distances = (xp.reshape(xp.take(column, kept), (GROUP_ROWS, k)) for column in columns[:2])
        return distances, indices

    distances, indices = zip(*_for_each_group(group_nearest, queries), strict=True)
    return joined(list(distances)), joined(list(indices))
