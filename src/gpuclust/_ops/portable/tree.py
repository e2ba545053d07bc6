"""Building and descending the k-d tree of `shared/tree.py`, on the array API."""

from collections.abc import Callable, Iterator

from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.product_filter import distance_from_gaps
from gpuclust._ops.shared.tree import EVERYWHERE, Tree, fold_up, tree_shape
from gpuclust._runtime.arrays import Array, as_float64, device_of, joined, namespace
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles

SPLIT_SAMPLE = 8  # rows that choose the feature to split a node on; more choose better, and take longer
FIRST_LEVEL = 8  # a search starts by testing every node on this level; a deeper one tests more boxes, in fewer calls
LEVELS_PER_STEP = 5  # that a search then descends at once; wider steps test more boxes, in fewer calls


def order_by_levels(X: Array) -> Array:
    """Return the row numbers in the order of a k-d tree, by sorting within every node, a level at a time."""
    xp = namespace(X)
    n = X.shape[0]
    _, leaf_rows, depth = tree_shape(X)
    order = xp.arange(n, device=device_of(X))
    for height in range(depth, 0, -1):
        node_rows = leaf_rows << height
        if node_rows >= 2 * n:  # every row belongs to the left child
            continue
        in_full_nodes = n - n % node_rows
        parts = []
        if in_full_nodes > 0:
            parts.append(_sort_runs(X, order[:in_full_nodes], node_rows))
        if in_full_nodes < n:
            parts.append(_sort_runs(X, order[in_full_nodes:], n - in_full_nodes))
        order = joined(parts)
    return order


def build_tree(points: Points, rounded: Array) -> Tree:
    xp = namespace(rounded)
    n_positions, leaf_rows, depth = tree_shape(rounded)
    order = order_by_levels(rounded)
    position_of = xp.argsort(order, stable=False)
    padding = xp.broadcast_to(order[-1], (n_positions - rounded.shape[0],))
    order = xp.astype(xp.concat([order, padding]), xp.int32)
    lows, highs = _node_boxes(rounded, order, leaf_rows, depth)
    return Tree(points, order, position_of, lows, highs, leaf_rows, depth)


def arrange_queries(tree: Tree, points: Points, rounded: Array) -> Tree:
    return build_tree(points, rounded)


def _node_boxes(X: Array, order: Array, leaf_rows: int, depth: int) -> tuple[Array, Array]:
    """Return the lower and the upper corner of every node's bounding box, given the row at each position."""
    xp = namespace(X)
    d = X.shape[1]
    lows, highs = [], []
    for part in spans(order.shape[0], leaf_rows * tile_rows(X, 16 * leaf_rows * d)):
        leaves = xp.reshape(xp.take(X, order[part], axis=0), (-1, leaf_rows, d))
        lows.append(xp.min(leaves, axis=1))
        highs.append(xp.max(leaves, axis=1))
    return fold_up(joined(lows), depth, xp.minimum, xp.inf), fold_up(joined(highs), depth, xp.maximum, -xp.inf)


def _sort_runs(X: Array, order: Array, length: int) -> Array:
    """Return `order` with each run of `length` rows sorted along the feature in which a sample of the run is widest."""
    xp = namespace(X)
    d = X.shape[1]
    runs = xp.reshape(order, (-1, length))
    stride = -(-length // SPLIT_SAMPLE)  # rounded up
    picks = runs[:, ::stride]
    sample = xp.reshape(xp.take(X, xp.reshape(picks, (-1,)), axis=0), (*picks.shape, d))
    widest = xp.argmax(xp.max(sample, axis=1) / 2 - xp.min(sample, axis=1) / 2, axis=1)  # halves can't overflow
    keys = xp.take(xp.reshape(X, (-1,)), xp.reshape(runs * d + widest[:, None], (-1,)))
    ranks = xp.argsort(xp.reshape(keys, runs.shape), axis=1, stable=True)
    return xp.reshape(xp.take_along_axis(runs, ranks, axis=1), (-1,))


def box_distances(tree: Tree, nodes: Array, low: Array, high: Array) -> Array:
    """Return a lower bound on the distance from each node's rows to any point in the box from `low` to `high`.

    The distance is squared Euclidean, or that of the tree's norm. The bound holds even as the reference rounds.
    """
    xp = namespace(nodes)
    below, above = _box_sides(tree, nodes, high, low)
    gaps = xp.maximum(below, above)
    return distance_from_gaps(xp.where(gaps > 0, gaps, 0.0), tree.norm)


def _box_sides(tree: Tree, nodes: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Return, by feature, how far `first` lies below each node's box, and how far `second` lies above it."""
    lows, highs = (as_float64(namespace(nodes).take(side, nodes, axis=0)) for side in (tree.lows, tree.highs))
    return lows - first, second - highs


def locate(tree: Tree, queries: Tree, k: int) -> tuple[Array, Array]:
    """Return, for each query's position, a leaf near it and a squared radius around it that holds at least k rows.

    Leaves are numbered from 0. If the queries are the tree's own rows, each gets its own leaf and the radius
    EVERYWHERE.
    """
    xp = namespace(tree.X)
    if queries is tree:
        homes = xp.arange(tree.order.shape[0], dtype=xp.int32, device=device_of(tree.X)) // tree.leaf_rows
        return homes, xp.full(homes.shape, EVERYWHERE, dtype=xp.float64, device=device_of(homes))

    def points(part: slice) -> Array:
        return as_float64(queries.points.exact(queries.order[part]))

    def homes_of(part: slice) -> Array:
        return _nearby_leaves(tree, points(part))

    def radii_of(part: slice) -> Array:
        return _radii_holding(tree, points(part), homes[part], k)

    bytes_per_row = 64 * tree.X.shape[1] + 64
    homes = fill_by_tiles(homes_of, queries.order, bytes_per_row, xp.int32)
    return homes, fill_by_tiles(radii_of, queries.order, bytes_per_row, xp.float64)


def _nearby_leaves(tree: Tree, points: Array) -> Array:
    """Return the leaf that each point reaches by always stepping to the child whose box is nearer."""
    xp = namespace(points)
    nodes = xp.ones(points.shape[0], dtype=xp.int64, device=device_of(points))
    for _ in range(tree.depth):
        left = box_distances(tree, 2 * nodes, points, points)
        right = box_distances(tree, 2 * nodes + 1, points, points)
        nodes = 2 * nodes + xp.astype(right < left, xp.int64)
    return nodes - (1 << tree.depth)


def _radii_holding(tree: Tree, points: Array, leaves: Array, k: int) -> Array:
    """Return each point's distance to the farthest corner of a node that is near its leaf and holds at least k rows."""
    xp = namespace(points)
    height = ((k - 1) // tree.leaf_rows).bit_length()  # a full node of this height holds k rows
    last_full = max(tree.X.shape[0] // (tree.leaf_rows << height), 1) - 1
    ancestors = leaves >> height  # numbered from 0 within their level
    first_node = (1 << tree.depth) >> height
    nodes = first_node + xp.where(ancestors < last_full, ancestors, last_full)
    below, above = _box_sides(tree, nodes, points, points)
    return distance_from_gaps(xp.minimum(below, above), tree.norm)  # the more negative gap is to the farther side


def positions_under(tree: Tree, is_wanted: Callable[[Array], Array], most_rows: int) -> Iterator[Array]:
    """Descend the tree, and yield the positions in the leaves that are not pruned, in order and a batch at a time.

    `is_wanted(nodes)` returns a mask of the nodes to enter. It is asked as late as possible, so it can prune by what
    earlier batches showed. A batch has at most `most_rows` positions, but is never less than one leaf.
    """
    xp = namespace(tree.X)
    device = device_of(tree.X)
    level = min(tree.depth, FIRST_LEVEL)
    waiting = [(xp.arange(1 << level, 2 << level, device=device), level)]
    while waiting:
        nodes, level = waiting.pop()
        nodes = nodes[is_wanted(nodes)]
        is_leaf = level == tree.depth
        step = min(LEVELS_PER_STEP, tree.depth - level)
        width = tree.leaf_rows if is_leaf else 1 << step  # the positions or descendants that each node expands to
        count = min(nodes.shape[0], max(1, most_rows // width))
        if count == 0:
            continue
        if count < nodes.shape[0]:
            waiting.append((nodes[count:], level))
        expanded = nodes[:count] - (1 << level) if is_leaf else nodes[:count]  # positions count from the first leaf
        below = xp.reshape(expanded[:, None] * width + xp.arange(width, device=device), (-1,))
        if is_leaf:
            yield below
        else:
            waiting.append((below, level + step))
