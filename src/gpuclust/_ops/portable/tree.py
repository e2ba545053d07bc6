"""Building and descending the tree."""

from collections.abc import Callable, Iterator

from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.product_filter import distance_from_gaps
from gpuclust._ops.shared.tree import EVERYWHERE, Tree, fold_up, tree_shape
from gpuclust._runtime.arrays import Array, as_float64, device_of, joined, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles

SPLIT_SAMPLE = 8  # rows that choose the feature to split a node on
FIRST_LEVEL, LEVELS_PER_STEP = 8, 5  # wider steps test more boxes, in fewer calls


def order_by_levels(X: Array) -> Array:
    """The rows in the order of a k-d tree."""
    xp, n, (_, leaf_rows, depth) = namespace(X), X.shape[0], tree_shape(X)
    order = xp.arange(n, device=device_of(X))
    for size in (leaf_rows << height for height in range(depth, 0, -1)):
        if size >= 2 * n:
            continue
        whole = n - n % size
        runs = [(0, whole, size), (whole, n, n - whole)]
        order = joined([_sort_runs(X, order[start:stop], length) for start, stop, length in runs if stop > start])
    return order


def build_tree(points: Points, rounded: Array) -> Tree:
    X, xp, (n, d) = rounded, namespace(rounded), rounded.shape
    n_positions, leaf_rows, depth = tree_shape(X)
    order = order_by_levels(X)
    position_of = xp.argsort(order, stable=False)
    order = xp.astype(xp.concat([order, xp.broadcast_to(order[-1], (n_positions - n,))]), xp.int32)

    lows, highs = [], []
    for part in spans(n_positions, leaf_rows * tile_rows(X, 16 * leaf_rows * d)):
        leaves = xp.reshape(xp.take(X, order[part], axis=0), (-1, leaf_rows, d))
        lows.append(xp.min(leaves, axis=1))
        highs.append(xp.max(leaves, axis=1))
    boxes = fold_up(joined(lows), depth, xp.minimum, xp.inf), fold_up(joined(highs), depth, xp.maximum, -xp.inf)
    return Tree(points, order, position_of, *boxes, leaf_rows, depth)


def _sort_runs(X: Array, order: Array, length: int) -> Array:
    """Sort each run of rows along the feature in which a sample of it is widest."""
    xp, d = namespace(X), X.shape[1]
    runs = xp.reshape(order, (-1, length))
    picks = runs[:, :: -(-length // SPLIT_SAMPLE)]
    sample = xp.reshape(xp.take(X, xp.reshape(picks, (-1,)), axis=0), (*picks.shape, d))
    widest = xp.argmax(xp.max(sample, axis=1) / 2 - xp.min(sample, axis=1) / 2, axis=1)
    keys = xp.take(xp.reshape(X, (-1,)), xp.reshape(runs * d + widest[:, None], (-1,)))
    ranks = xp.argsort(xp.reshape(keys, runs.shape), axis=1, stable=True)
    return xp.reshape(xp.take_along_axis(runs, ranks, axis=1), (-1,))


def box_distances(tree: Tree, nodes: Array, low: Array, high: Array) -> Array:
    """No row of a node is nearer than this to any point between low and high, even as the reference rounds."""
    xp = namespace(nodes)
    below, above = _box_sides(tree, nodes, high, low)
    gaps = xp.maximum(below, above)
    return distance_from_gaps(xp.where(gaps > 0, gaps, 0.0), tree.norm)


def _box_sides(tree: Tree, nodes: Array, first: Array, second: Array) -> tuple[Array, Array]:
    lows, highs = (as_float64(namespace(nodes).take(side, nodes, axis=0)) for side in (tree.lows, tree.highs))
    return lows - first, second - highs


def locate(tree: Tree, queries: Tree, k: int) -> tuple[Array, Array]:
    """By position, a leaf near each query, and a squared radius around it that holds k rows."""
    xp = namespace(tree.X)
    n = tree.X.shape[0]
    first_leaf = 1 << tree.depth
    if queries is tree:
        homes = xp.arange(tree.order.shape[0], dtype=xp.int32, device=device_of(tree.X)) // tree.leaf_rows
        return homes, xp.full(homes.shape, EVERYWHERE, dtype=xp.float64, device=device_of(homes))

    def points(part: slice) -> Array:
        return as_float64(queries.points.exact(queries.order[part]))

    def farthest(nodes: Array, rows: Array) -> Array:
        reach = xp.minimum(*_box_sides(tree, nodes, rows, rows))
        return distance_from_gaps(reach, tree.norm)

    def descend(part: slice) -> Array:
        rows = points(part)
        nodes = xp.ones(rows.shape[0], dtype=xp.int64, device=device_of(rows))
        for _ in range(tree.depth):
            left, right = (box_distances(tree, 2 * nodes + side, rows, rows) for side in (0, 1))
            nodes = 2 * nodes + xp.astype(right < left, xp.int64)
        return nodes - first_leaf

    bytes_per_row = 64 * tree.X.shape[1] + 64
    homes = fill_by_tiles(descend, queries.order, bytes_per_row, xp.int32)
    height = ((k - 1) // tree.leaf_rows).bit_length()  # a full node of this height holds k rows
    last_full = max(n // (tree.leaf_rows << height), 1) - 1

    def radius(part: slice) -> Array:
        above = homes[part] >> height
        return farthest((first_leaf >> height) + xp.where(above < last_full, above, last_full), points(part))

    return homes, fill_by_tiles(radius, queries.order, bytes_per_row, xp.float64)


def positions_under(tree: Tree, is_wanted: Callable[[Array], Array], most_rows: int) -> Iterator[Array]:
    """The positions, in order and a batch at a time, of the leaves that are wanted along with their ancestors.

    `is_wanted(nodes)` is asked as late as possible, so it may learn from earlier batches.
    """
    xp, device = namespace(tree.X), device_of(tree.X)
    level = min(tree.depth, FIRST_LEVEL)
    waiting = [(xp.arange(1 << level, 2 << level, device=device), level)]
    while waiting:
        nodes, level = waiting.pop()
        nodes = nodes[is_wanted(nodes)]
        is_leaf = level == tree.depth
        step = min(LEVELS_PER_STEP, tree.depth - level)
        count = min(nodes.shape[0], max(1, most_rows // (tree.leaf_rows if is_leaf else 1 << step)))
        if count == 0:
            continue
        if count < nodes.shape[0]:
            waiting.append((nodes[count:], level))
        firsts = nodes[:count][:, None]
        width = tree.leaf_rows if is_leaf else 1 << step
        below = xp.reshape((firsts - (1 << level) * is_leaf) * width + xp.arange(width, device=device), (-1,))
        if is_leaf:
            yield below
        else:
            waiting.append((below, level + step))
