"""The neighbour primitives. Every decision is the reference's, and nothing stores a list of neighbours."""

import math
from types import ModuleType

from gpuclust._arrays import Array, as_float64, device_of, item_size, namespace
from gpuclust._ops.memory import require_memory
from gpuclust._ops.paths import path_for
from gpuclust._ops.portable.tiles import fill_by_tiles, take
from gpuclust._ops.portable.tree import locate
from gpuclust._ops.tree import EVERYWHERE, NONE, PADDED_ROWS, Tree

INDEX_BYTES_PER_ROW = 64  # besides a copy of the rows
FEW_QUERIES = 64
TYPICAL_COMPARISONS = 64  # for each row; sets the size from which tuned kernels are used


class RadiusIndex:
    """Which rows of X lie within a closed ball of which.

    Its methods answer in the index's own order, and take their earlier answers as they are: on large data,
    reordering costs as much as a search. `by_row` restores the order of X.
    """

    def __init__(self, X: Array, squared_radius: float) -> None:
        self.xp, self.squared_radius = namespace(X), min(squared_radius, EVERYWHERE)
        self.path = path_for(X, TYPICAL_COMPARISONS)
        self.tree = _build_tree(self.path, X)

    def holds_at_least(self, need: int, weights: Array | None) -> Array:
        """Whether the weights in each row's ball add up to `need`. Weights are in the order of X."""
        xp, tree = self.xp, self.tree
        if weights is None:
            weights = xp.ones(tree.order.shape[0], dtype=xp.float64, device=device_of(tree.X))
            weights[tree.X.shape[0] :] = 0
        else:
            # Rounded up to this grain, sums short of `need` are exact, so no order of adding changes the answer.
            grain = math.ldexp(1, need.bit_length() - 52)
            weights = xp.ceil(xp.where(weights < float(need), weights, float(need)) / grain) * grain
            weights = _by_position(tree, weights, 0)
        totals = self.path.weigh_neighbors(tree, self.squared_radius, weights, tree.node_sums(weights), float(need))
        holds = totals >= float(need)
        holds[tree.X.shape[0] :] = False
        return holds

    def components(self, members: Array) -> Array:
        """Number the chains of members 0, 1, ... in the order of their first rows in X. Other rows get -1."""
        xp = self.xp
        first_rows = self.path.link_components(self.tree, self.squared_radius, members)
        ranked = xp.sort(first_rows[first_rows == self.tree.order], stable=False)
        return fill_by_tiles(
            lambda part: xp.searchsorted(ranked, first_rows[part], side="right") - 1, members, 32, xp.int32
        )

    def spread_labels(self, labels: Array) -> Array:
        """Give each row labelled -1 the least label in its ball, if there is one."""
        xp, tree, unlabelled = self.xp, self.tree, labels < 0
        found = _least_labels(
            self.path, tree, xp.where(unlabelled, NONE, labels), tree, unlabelled, self.squared_radius
        )
        return xp.where(unlabelled, found, labels)

    def by_row(self, values: Array) -> Array:
        return _by_row(self.tree, values)


def least_label_within(X: Array, labels: Array, queries: Array, squared_radius: float) -> Array:
    """For each query, the least int32 label among the rows of X in its ball, or -1."""
    path, tree, query_tree = _trees(X, queries)
    xp = namespace(X)
    labels, wanted = (
        _by_position(tree, labels, NONE),
        xp.ones(query_tree.order.shape, dtype=xp.bool, device=device_of(X)),
    )
    return _by_row(query_tree, _least_labels(path, tree, labels, query_tree, wanted, min(squared_radius, EVERYWHERE)))


def k_nearest(X: Array, queries: Array, k: int) -> tuple[Array, Array]:
    """The float64 squared distances and int32 indices of each query's k nearest rows of X, nearest first.

    Ties go to the lowest index. Pass X itself as the queries to share one index; each row then counts itself.
    """
    require_memory(32 * queries.shape[0] * k, f"Finding {k:,} neighbours for each of {queries.shape[0]:,} rows")
    path, tree, query_tree = _trees(X, queries)
    homes, radii = locate(tree, query_tree, k)
    distances, indices = path.find_nearest(tree, tree.node_least(tree.order), query_tree, homes, radii, k)
    return _by_row(query_tree, distances), _by_row(query_tree, indices)


def _trees(X: Array, queries: Array) -> tuple[ModuleType, Tree, Tree]:
    path = path_for(max(X, queries, key=lambda rows: rows.shape[0]), TYPICAL_COMPARISONS)
    if queries is X:
        tree = _build_tree(path, X)
        return path, tree, tree
    if queries.dtype != X.dtype:
        X, queries = as_float64(X), as_float64(queries)
    # For a few queries, reading every row once is quicker than sorting them.
    return path, _build_tree(path, X, sort=queries.shape[0] > FEW_QUERIES), _build_tree(path, queries)


def _build_tree(path: ModuleType, X: Array, sort: bool = True) -> Tree:
    n, d = X.shape
    if n > NONE - PADDED_ROWS:
        raise ValueError(f"A neighbour search takes at most {NONE - PADDED_ROWS:,} rows, got {n:,}.")
    require_memory(n * (d * item_size(X) + INDEX_BYTES_PER_ROW), f"An index of {n:,} rows")
    return path.build_tree(X, sort)


def _least_labels(
    path: ModuleType, tree: Tree, labels: Array, queries: Tree, wanted: Array, squared_radius: float
) -> Array:
    xp = namespace(labels)
    least = path.least_labels(tree, squared_radius, labels, tree.node_least(labels), queries, wanted)
    return xp.where(least == NONE, -1, least)


def _by_position(tree: Tree, values: Array, padding: float) -> Array:
    arranged = take(values, tree.order)
    arranged[tree.X.shape[0] :] = padding
    return arranged


def _by_row(tree: Tree, values: Array) -> Array:
    return take(values, tree.position_of)
