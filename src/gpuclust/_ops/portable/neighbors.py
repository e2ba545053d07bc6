"""Neighbour searches on the array API. Each descends the tree with a group of nearby queries at a time.

In a search, `gaps` holds the distances from the group's box to the boxes of some nodes, and `near` is a batch of
positions from the leaves that were not pruned.
"""

from collections.abc import Callable
from typing import TypeVar

from gpuclust._ops.portable.components import link_within as link_within
from gpuclust._ops.portable.edges import shortest_edges as shortest_edges
from gpuclust._ops.portable.query_groups import GROUP_ROWS, QueryGroup, positions_in, query_group
from gpuclust._ops.portable.tree import arrange_queries as arrange_queries
from gpuclust._ops.portable.tree import build_tree as build_tree
from gpuclust._ops.portable.tree import locate
from gpuclust._ops.shared.tree import NONE, Balls, Tree
from gpuclust._runtime.arrays import Array, device_of, joined, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import run_tiles, take

Result = TypeVar("Result")


def _for_each_group(work: Callable[[slice], Result], queries: Tree, n_positions: int) -> list[Result]:
    """Call `work` on each run of GROUP_ROWS among the queries' first `n_positions`, and return the results in order."""
    return run_tiles(work, queries.X, spans(n_positions, GROUP_ROWS), tile_rows(queries.X, 1))


def weigh_within(balls: Balls, weights: Array, node_weights: Array, enough: float) -> Array:
    xp = namespace(weights)
    tree, queries = balls.tree, balls.queries

    def weigh(group: QueryGroup, positions: Array) -> Array:
        return xp.take(weights, positions) @ xp.astype(group.within(positions, balls.squared_radius), xp.float64)

    def could_add(nodes: Array, gaps: Array) -> Array:
        return (gaps <= balls.squared_radius) & (xp.take(node_weights, nodes) > 0)

    def group_totals(part: slice) -> Array:
        own = positions_in(tree, part)
        # In dense data a row's own group weighs enough, and the tree need not be searched.
        totals = weigh(query_group(tree, tree, part), own) if queries is tree else xp.zeros_like(own, dtype=xp.float64)
        is_short = totals < enough
        if xp.any(is_short):
            group = query_group(tree, queries, own[is_short])
            found = xp.zeros_like(totals[is_short])
            for near in group.candidates(could_add):
                found += weigh(group, near)
                if xp.all(found >= enough):
                    break
            totals[is_short] = found
        return totals

    return joined(_for_each_group(group_totals, queries, queries.order.shape[0]))


def pairs_within(balls: Balls, starts: Array, n_pairs: int) -> Array:
    xp = namespace(starts)
    tree, queries = balls.tree, balls.queries

    def group_pairs(part: slice) -> Array:
        own = positions_in(tree, part)
        group = query_group(tree, queries, own)
        high_halves = xp.astype(xp.take(queries.order, own), xp.int64) << 32
        found = [starts[:0]]  # an empty int64 array, in case no row is in reach
        for near in group.candidates(lambda _, gaps: gaps <= balls.squared_radius):
            near = near[near < tree.X.shape[0]]  # padding would repeat the last row
            slots, owners = xp.nonzero(group.within(near, balls.squared_radius))
            found.append(xp.take(high_halves, owners) + xp.take(tree.order, xp.take(near, slots)))
        return joined(found)

    return joined(_for_each_group(group_pairs, queries, queries.X.shape[0]))


def least_label_within(balls: Balls, labels: Array, node_labels: Array, wanted: Array) -> Array:
    xp = namespace(labels)
    tree, queries = balls.tree, balls.queries

    def least_labels(group: QueryGroup, least: Array) -> Array:
        def could_lower(nodes: Array, gaps: Array) -> Array:
            return (gaps <= balls.squared_radius) & (xp.take(node_labels, nodes) < xp.max(least))

        for near in group.candidates(could_lower):
            offered = xp.where(group.within(near, balls.squared_radius), xp.take(labels, near)[:, None], NONE)
            least = xp.minimum(least, xp.min(offered, axis=0))
        return least

    def group_labels(part: slice) -> Array:
        result = xp.full(GROUP_ROWS, NONE, dtype=xp.int32, device=device_of(labels))
        is_wanted = wanted[part]
        if xp.any(is_wanted):
            group = query_group(tree, queries, positions_in(tree, part)[is_wanted])
            result[is_wanted] = least_labels(group, result[is_wanted])
        return result

    return joined(_for_each_group(group_labels, queries, queries.order.shape[0]))


def k_nearest(tree: Tree, node_first_rows: Array, queries: Tree, k: int) -> tuple[Array, Array]:
    xp = namespace(tree.X)
    homes, radii = locate(tree, queries, k)

    def group_nearest(part: slice) -> tuple[Array, Array]:
        group = query_group(tree, queries, part)
        reach = xp.minimum(_reach_from_nearby_rows(group, int(homes[part.start]), k), radii[part])
        nearest = _GroupNearest(group, node_first_rows, reach, k)
        for near in group.candidates(nearest.could_improve):
            nearest.offer(near)
        return nearest.distances, nearest.indices

    distances, indices = zip(*_for_each_group(group_nearest, queries, queries.order.shape[0]), strict=True)
    return take(joined(list(distances)), queries.position_of), take(joined(list(indices)), queries.position_of)


def _reach_from_nearby_rows(group: QueryGroup, home_leaf: int, k: int) -> Array:
    """Return an upper bound on each query's distance to its kth nearest row, from the rows around one leaf."""
    tree = group.tree
    n = tree.X.shape[0]
    size = min(n, GROUP_ROWS + 2 * k)
    start = max(0, min(home_leaf * tree.leaf_rows - k, n - size))
    lower, norms = group.lower_bounds(group.rows_at(positions_in(tree, slice(start, start + size))))
    upper = lower + group.slack(norms[:, None], group.norms)
    return group.xp.sort(upper, axis=0, stable=False)[k - 1, :]


class _GroupNearest:
    """The k nearest rows found so far for each query of a full group, sorted by distance and then by row number.

    `reach` holds a distance within which each query is sure to have k rows. A place that is not filled yet has that
    distance and the index NONE, so any row within reach displaces it.
    """

    def __init__(self, group: QueryGroup, node_first_rows: Array, reach: Array, k: int) -> None:
        xp = group.xp
        self.group = group
        self.node_first_rows = node_first_rows
        self.distances = xp.broadcast_to(reach[:, None], (GROUP_ROWS, k))
        self.indices = xp.full((GROUP_ROWS, k), NONE, dtype=xp.int32, device=device_of(reach))

    def could_improve(self, nodes: Array, gaps: Array) -> Array:
        """Return which nodes could displace some query's kth row, given the distances to their boxes."""
        xp = self.group.xp
        farthest = xp.max(self.distances[:, -1])
        could_win_tie = xp.take(self.node_first_rows, nodes) < xp.max(self.indices[:, -1])
        return (gaps < farthest) | ((gaps == farthest) & could_win_tie)

    def offer(self, positions: Array) -> None:
        """Compare the queries with the rows at these positions, and keep those that are among the k nearest."""
        group = self.group
        xp = group.xp
        positions = positions[positions < group.tree.X.shape[0]]  # padding would repeat the last row
        tile = group.rows_at(positions)
        could_displace = group.lower_bounds(tile)[0] <= self.distances[:, -1]
        slots, owners = xp.nonzero(could_displace)
        if slots.shape[0]:
            indices = xp.take(group.tree.order, xp.take(positions, slots))
            self._merge(owners, group.exact_pairs(tile, slots, owners), indices)

    def _merge(self, owners: Array, distances: Array, indices: Array) -> None:
        """Add row `indices[i]`, at `distances[i]`, to the list of query `owners[i]`, and cut each list back to k."""
        xp = self.group.xp
        device = device_of(owners)
        shape = self.indices.shape
        query_numbers = xp.arange(GROUP_ROWS, device=device)
        owners = xp.concat([xp.reshape(xp.broadcast_to(query_numbers[:, None], shape), (-1,)), owners])
        distances = xp.concat([xp.reshape(self.distances, (-1,)), distances])
        indices = xp.concat([xp.reshape(self.indices, (-1,)), indices])

        # Stable sorts, from the least significant key up, order the entries by query, then distance, then row.
        order = xp.argsort(indices, stable=True)
        for key in (distances, owners):
            order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))

        list_starts = xp.searchsorted(xp.take(owners, order), query_numbers)
        first_k = list_starts[:, None] + xp.arange(shape[1], device=device)
        kept = xp.take(order, xp.reshape(first_k, (-1,)))
        self.distances = xp.reshape(xp.take(distances, kept), shape)
        self.indices = xp.reshape(xp.take(indices, kept), shape)
