"""Building the tree: NumPy's SIMD partition splits each level, between kernels that choose the keys."""

import numpy as np

from gpuclust._ops.cpu.jit import aligned_zeros, kernel, points_argument, read_only
from gpuclust._ops.cpu.simd import LANES, least, load, splat_like
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import PADDED_ROWS, WIDE_FEATURES, Tree, fold_up, tree_shape
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import run_all, spans

SUBTREE_BYTES = 1 << 20  # one task finishes a subtree this small, on a copy that stays in cache
LEVELS_PER_KEY = 3  # above those, new keys are read from all over memory, so one feature serves several splits
SPLIT_SAMPLE = 16  # rows that choose the feature to split a node on
ROW_BITS = (1 << 32) - 1


def build_tree(points: Points, rounded: HostArray) -> Tree:
    X, (n, d) = read_only(rounded), rounded.shape
    n_positions, leaf_rows, depth = tree_shape(X)
    keys = np.arange(n)  # a sort key in the high half, and a row in the low half
    sizes = [leaf_rows << height for height in range(depth, 0, -1) if leaf_rows << height < 2 * n]
    subtree_rows = 1 << (max(SUBTREE_BYTES // (d * X.itemsize + 8), PADDED_ROWS).bit_length() - 1)
    large = [size for size in sizes if size > subtree_rows]
    for level, size in enumerate(large):
        new_keys = level % (LEVELS_PER_KEY if d < WIDE_FEATURES else 1) == 0
        run_all(lambda part: _split(X, keys[part], size, new_keys), spans(n, size))  # noqa: B023

    order, position_of = np.empty(n_positions, np.int32), np.empty(n, np.int32)
    panels = aligned_zeros((n_positions // LANES, d, LANES), X.dtype)
    lows, highs = np.empty((2, n_positions // leaf_rows, d), X.dtype)

    def finish_subtree(part: slice) -> None:
        numbers = keys[part] & ROW_BITS
        numbers.sort()  # so that identical rows stay in order
        rows = read_only(X.take(numbers, axis=0))
        own_keys = np.arange(len(numbers))
        for size in sizes[len(large) :]:
            _split(rows, own_keys, size, new_keys=True)
        _fill_leaves(rows, own_keys, numbers, part.start, order, position_of, panels, lows, highs)

    run_all(finish_subtree, spans(n, subtree_rows))
    boxes = fold_up(lows, depth, np.minimum, np.inf), fold_up(highs, depth, np.maximum, -np.inf)
    return Tree(points_argument(points), order, position_of, *boxes, leaf_rows, depth, panels)


def _split(X: HostArray, keys: HostArray, size: int, new_keys: bool) -> None:
    """Put the lesser half of each run of this size first."""
    if new_keys:
        _set_keys(X, keys, size, np.empty((2, X.shape[1]), X.dtype))
    whole = len(keys) - len(keys) % size
    keys[:whole].reshape(-1, size).partition(size // 2, axis=1)
    if len(keys) - whole > size // 2:
        keys[whole:].partition(size // 2)


@kernel
def _set_keys(X: HostArray, keys: HostArray, size: int, extremes: HostArray) -> None:
    low, high = extremes[0], extremes[1]
    for start in range(0, len(keys), size):
        run = keys[start : start + size]
        for index in range(0, len(run), 1 + (len(run) - 1) // SPLIT_SAMPLE):
            row = X[run[index] & ROW_BITS]
            for feature in range(len(row)):
                low[feature] = min(low[feature], row[feature]) if index else row[feature]
                high[feature] = max(high[feature], row[feature]) if index else row[feature]
        widest, width = 0, 0.0
        for feature in range(len(low)):
            if np.float64(high[feature]) - low[feature] > width:
                widest, width = feature, np.float64(high[feature]) - low[feature]

        # A float64's high bits keep its order at any scale, and measuring from a member keeps them informative.
        origin = np.float64(X[run[len(run) // 2] & ROW_BITS, widest])
        for index in range(len(run)):
            number = run[index] & ROW_BITS
            bits = np.float64(X[np.uint64(number), np.uint64(widest)] - origin).view(np.int64)
            run[index] = (bits ^ ((bits >> 63) & (2**63 - 1))) & ~ROW_BITS | number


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
    """Write a sorted subtree from position `start` on. `numbers` are its rows' places in X."""
    (n, d), leaf_rows = rows.shape, len(order) // len(lows)
    for index in range(n):
        position_of[numbers[keys[index] & ROW_BITS]] = start + index
    for leaf in range(start // leaf_rows, (start + -(-n // PADDED_ROWS) * PADDED_ROWS) // leaf_rows):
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
                high = max(high, -least(splat_like(panels, 0) - values))
            lows[leaf, feature], highs[leaf, feature] = low, high
