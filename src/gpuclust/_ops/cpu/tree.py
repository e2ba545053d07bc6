"""Building the k-d tree. At each level, a kernel gives every row a key, and NumPy's SIMD partition splits the nodes.

A *key* is an int64. Its high half orders the rows along the feature that their node is split on, and its low half is
the row's number.
"""

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, inline, kernel, points_argument, read_only
from gpuclust._ops.cpu.simd import LANES, least, load, splat_like
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import PADDED_ROWS, WIDE_FEATURES, Tree, fold_up, tree_shape
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all, spans

SUBTREE_BYTES = 1 << 20  # one task finishes a subtree this small, on a copy that stays in cache
LEVELS_PER_KEY = 3  # above those, new keys are read from all over memory, so one feature serves several splits
SPLIT_SAMPLE = 16  # rows that choose the feature to split a node on; more choose better, and cost more reads
ROW_BITS = (1 << 32) - 1  # the low half of a key


def build_tree(points: Points, rounded: HostArray) -> Tree:
    """Return the k-d tree of some points. `rounded` holds them written out, in the dtype that the panels will have."""
    X = read_only(rounded)
    n, d = X.shape
    n_positions, leaf_rows, depth = tree_shape(X)
    # The rows in a full node, at each level that has a node to split, from the root down.
    sizes = [leaf_rows << height for height in range(depth, 0, -1) if leaf_rows << height < 2 * n]
    fitting_rows = max(SUBTREE_BYTES // (d * X.itemsize + 8), PADDED_ROWS)
    subtree_rows = 1 << (fitting_rows.bit_length() - 1)
    keys = _split_top_levels(X, [size for size in sizes if size > subtree_rows])
    subtree_sizes = [size for size in sizes if size <= subtree_rows]

    order = np.empty(n_positions, np.int32)
    position_of = np.empty(n, np.int32)
    panels = aligned_zeros((n_positions // LANES, d, LANES), X.dtype)
    lows, highs = np.empty((2, n_positions // leaf_rows, d), X.dtype)

    def finish_subtree(part: slice) -> None:
        numbers = keys[part] & ROW_BITS
        numbers.sort()  # so that identical rows stay in order
        rows = read_only(X.take(numbers, axis=0))
        own_keys = np.arange(len(numbers))
        for size in subtree_sizes:
            _split(rows, own_keys, size, new_keys=True)
        _fill_leaves(rows, own_keys, numbers, part.start, order, position_of, panels, lows, highs)

    run_all(finish_subtree, spans(n, subtree_rows))
    node_lows = fold_up(lows, depth, np.minimum, np.inf)
    node_highs = fold_up(highs, depth, np.maximum, -np.inf)
    return Tree(points_argument(points), order, position_of, node_lows, node_highs, leaf_rows, depth, panels)


def arrange_queries(tree: Tree, points: Points, rounded: HostArray) -> Tree:
    """Return a tree of the queries' own, whose order makes each packet compact."""
    return build_tree(points, rounded)


def _split_top_levels(X: HostArray, sizes: list[int]) -> HostArray:
    """Split the nodes of each size in turn, with a task for each node, and return the rows' keys in their new order."""
    n, d = X.shape
    keys = np.arange(n)
    levels_per_key = LEVELS_PER_KEY if d < WIDE_FEATURES else 1
    for level, size in enumerate(sizes):
        new_keys = level % levels_per_key == 0
        run_all(lambda part: _split(X, keys[part], size, new_keys), spans(n, size))  # noqa: B023
    return keys


def _split(X: HostArray, keys: HostArray, size: int, new_keys: bool) -> None:
    """Partition each run of `size` keys in place, lesser half first. With `new_keys`, choose its feature anew."""
    if new_keys:
        _set_keys(X, keys, size, np.empty((2, X.shape[1]), X.dtype))
    whole = len(keys) - len(keys) % size
    keys[:whole].reshape(-1, size).partition(size // 2, axis=1)
    if len(keys) - whole > size // 2:
        keys[whole:].partition(size // 2)


@kernel
def _set_keys(X: HostArray, keys: HostArray, size: int, extremes: HostArray) -> None:
    """Give each run of `size` keys new high halves, from the feature in which a sample of its rows spreads most.

    `extremes` is scratch memory of shape (2, features).
    """
    for start in range(0, len(keys), size):
        run = keys[start : start + size]
        widest = _widest_feature(X, run, extremes)

        # A float64's high bits keep its order at any scale, and measuring from a member keeps them informative.
        origin = np.float64(X[run[len(run) // 2] & ROW_BITS, widest])
        for index in range(len(run)):
            number = run[index] & ROW_BITS
            bits = np.float64(X[np.uint64(number), np.uint64(widest)] - origin).view(np.int64)
            ordered = bits ^ ((bits >> 63) & (2**63 - 1))  # flips negative values, so that integers sort as floats do
            run[index] = (ordered & ~ROW_BITS) | number


@inline
def _widest_feature(X: HostArray, keys: HostArray, extremes: HostArray) -> int:
    """Return the feature with the greatest range in an evenly spaced sample of these keys' rows."""
    low, high = extremes[0], extremes[1]
    for index in range(0, len(keys), 1 + (len(keys) - 1) // SPLIT_SAMPLE):
        row = X[keys[index] & ROW_BITS]
        for feature in range(len(row)):
            low[feature] = min(low[feature], row[feature]) if index else row[feature]
            high[feature] = max(high[feature], row[feature]) if index else row[feature]
    widest = 0
    greatest_width = 0.0
    for feature in range(len(low)):
        width = np.float64(high[feature]) - low[feature]
        if width > greatest_width:
            widest = feature
            greatest_width = width
    return widest


@kernel
def _fill_leaves(
    rows: HostArray,
    keys: HostArray,
    numbers: HostArray,
    start: int,
    order: HostArray,
    position_of: HostArray,
    panels: HostArray,
    lows: HostArray,
    highs: HostArray,
) -> None:
    """Write a finished subtree into the tree's order, panels and leaf boxes, from position `start` on.

    `keys` put the subtree's `rows` in order, and `numbers` are those rows' numbers in the whole dataset. The positions
    past the last row are padded with copies of it.
    """
    n, d = rows.shape
    leaf_rows = len(order) // len(lows)
    stop = start + -(-n // PADDED_ROWS) * PADDED_ROWS
    for index in range(n):
        position_of[numbers[keys[index] & ROW_BITS]] = start + index
    for leaf in range(start // leaf_rows, stop // leaf_rows):
        for position in range(leaf * leaf_rows, (leaf + 1) * leaf_rows):
            row = keys[min(position - start, n - 1)] & ROW_BITS
            order[position] = numbers[row]
            for feature in range(d):
                panels[position // LANES, feature, position % LANES] = rows[row, feature]
        for feature in range(d):
            low, high = np.inf, -np.inf
            for panel in range(leaf * leaf_rows // LANES, (leaf + 1) * leaf_rows // LANES):
                values = load(panels, (panel * d + feature) * LANES)
                low = min(low, least(values))
                high = max(high, -least(splat_like(panels, 0) - values))  # the greatest value
            lows[leaf, feature], highs[leaf, feature] = low, high
