"""Each component's shortest edge, a group of rows at a time."""

from gpuclust._ops.neighbors import tree_distances
from gpuclust._ops.portable.query_groups import GROUP_ROWS, positions_in, query_group
from gpuclust._ops.shared.tree import Outside, Tree
from gpuclust._runtime.arrays import Array, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.sorting import least_by_label
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import run_tiles


def shortest_edges(tree: Tree, outside: Outside, n_components: int, skipped: int) -> Array:
    xp, n = namespace(tree.X), tree.X.shape[0]
    floors, node_floors, components, node_components, lengths, partners = outside
    partners[...] = xp.where(xp.take(components, xp.where(partners < 0, 0, partners)) == components, -1, partners)

    def least_of_each(values: Array) -> tuple[Array, Array]:
        least, positions = least_by_label(values[:n], components[:n], n_components, 1)
        return least[:, 0], positions[:, 0]

    known = xp.minimum(xp.where(partners < 0, xp.inf, lengths)[:n], _to_next_in_order(tree, floors[:n], components[:n]))
    limits = xp.take(least_of_each(known)[0], components[:n])
    is_wanted = (partners[:n] < 0) & (lengths[:n] <= limits) & (components[:n] != skipped)

    def search(part: slice) -> None:
        if not xp.any(mine := is_wanted[part]):
            return
        group, own, own_floors = (
            query_group(tree, tree, positions_in(tree, part)[mine]),
            components[part][mine],
            floors[part][mine],
        )
        best, found = xp.nextafter(limits[part][mine], xp.full_like(own_floors, xp.inf)), xp.full_like(own, -1)

        def could_improve(nodes: Array, gaps: Array) -> Array:
            theirs, worst = xp.take(node_components, nodes), xp.max(xp.where(best > own_floors, best, -1.0))
            return (
                (gaps < worst)
                & (xp.take(node_floors, nodes) < worst)
                & ((theirs != xp.min(own)) | (theirs != xp.max(own)))
            )

        for near in group.candidates(could_improve):
            tile, is_apart = group.rows_at(near), xp.take(components, near)[:, None] != own
            least = xp.where(is_apart, xp.maximum(xp.take(floors, near)[:, None], own_floors), xp.inf)
            lower, norms = group.lower_bounds(tile)
            upper = xp.maximum(lower + group.slack(norms[:, None], group.norms), least)
            could_win = xp.maximum(lower, least) <= xp.minimum(xp.min(upper, axis=0), best)
            edges = xp.where(
                could_win, xp.maximum(group.exact_where(could_win & (upper > least), tile, least), least), xp.inf
            )
            found = xp.where(
                xp.min(edges, axis=0) < best, xp.astype(xp.take(near, xp.argmin(edges, axis=0)), xp.int32), found
            )
            best = xp.minimum(best, xp.min(edges, axis=0))
        for values, new in ((lengths, best), (partners, found)):
            held = xp.asarray(values[part], copy=True)
            held[mine] = new
            values[part] = held

    run_tiles(search, tree.X, spans(n, GROUP_ROWS), tile_rows(tree.X, 1))
    return least_of_each(xp.where(partners < 0, xp.inf, lengths))[1]


def _to_next_in_order(tree: Tree, floors: Array, components: Array) -> Array:
    """The shorter of each row's edges to the rows beside it, if they leave its component. Some row's do."""
    xp = namespace(floors)
    rows = xp.astype(tree.order[: floors.shape[0]], xp.int64)
    leaves = components[1:] != components[:-1]
    edges, none = xp.full_like(floors[1:], xp.inf), xp.full_like(floors[:1], xp.inf)
    edges[leaves] = tree_distances(tree, rows[1:][leaves], tree, rows[:-1][leaves])
    edges = xp.maximum(edges, xp.maximum(floors[1:], floors[:-1]))
    return xp.minimum(xp.concat([edges, none]), xp.concat([none, edges]))
