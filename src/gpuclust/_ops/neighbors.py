"""Neighbour searches. Every decision is the reference's, and nothing stores a list of all neighbours."""

import math
from typing import Any, Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._ops.portable.tree import locate
from gpuclust._ops.tree import EVERYWHERE, NONE, PADDED_ROWS, Tree
from gpuclust._runtime.arrays import Array, as_float64, cast, device_of, item_size, namespace
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.tiles import fill_by_tiles, take

INDEX_BYTES_PER_ROW = 64  # besides a copy of the rows
FEW_QUERIES = 64  # up to this many, reading every row once is quicker than sorting them
TYPICAL_COMPARISONS = 64  # for each row; sets the size from which tuned kernels are used


class Kernels(Protocol):
    """The searches of `NeighborIndex`. Every array is by position or by node, and NONE stands for no label."""

    def build_tree(self, X: Array, sort: bool) -> Tree: ...
    def weigh_within(
        self, tree: Tree, squared_radius: float, weights: Array, node_weights: Array, enough: float
    ) -> Array: ...
    def link_within(self, tree: Tree, squared_radius: float, members: Array) -> Array: ...
    def least_label_within(
        self, tree: Tree, squared_radius: float, labels: Array, node_labels: Array, queries: Tree, wanted: Array
    ) -> Array: ...
    def k_nearest(
        self, tree: Tree, node_first_rows: Array, queries: Tree, homes: Array, radii: Array, k: int
    ) -> tuple[Array, Array]: ...


class NeighborIndex:
    """Searches among the rows of X, on a tree that is built on first use and then kept. Balls are closed.

    The searches of X against itself within a radius answer *by position*, in the tree's own order, and take their
    earlier answers as they are: on large data, reordering costs as much as a search. `by_row` restores the order.
    """

    def __init__(self, X: Array) -> None:
        self.X = X
        self.xp = namespace(X)
        self._trees: dict[tuple[Kernels, Any], Tree] = {}

    def weigh_within(self, squared_radius: float, weights: Array | None, enough: int) -> Array:
        """By position, the weight in each row's ball, counted at least as far as `enough`. Weights are by row."""
        xp, (kernels, tree, _) = self.xp, self._prepare()
        if weights is None:
            weights = xp.ones(tree.order.shape[0], dtype=xp.float64, device=device_of(tree.X))
            weights[tree.X.shape[0] :] = 0
        else:
            # Rounded up to this grain, sums short of `enough` are exact, so no order of adding changes the answer.
            grain = math.ldexp(1, enough.bit_length() - 52)
            weights = xp.ceil(xp.where(weights < float(enough), weights, float(enough)) / grain) * grain
            weights = _by_position(tree, weights, padding=0)
        radius = min(squared_radius, EVERYWHERE)
        totals = kernels.weigh_within(tree, radius, weights, tree.node_sums(weights), float(enough))
        totals[tree.X.shape[0] :] = 0
        return totals

    def link_within(self, squared_radius: float, members: Array) -> Array:
        """By position, the chains of members, numbered from 0 in the order of their first rows. Others get -1."""
        xp, (kernels, tree, _) = self.xp, self._prepare()
        first_rows = kernels.link_within(tree, min(squared_radius, EVERYWHERE), members)
        ranked = xp.sort(first_rows[first_rows == tree.order], stable=False)
        return fill_by_tiles(
            lambda part: xp.searchsorted(ranked, first_rows[part], side="right") - 1, members, 32, xp.int32
        )

    def least_label_within(self, squared_radius: float, labels: Array, queries: Array = None) -> Array:
        """The least int32 label in each query's ball, or -1. Labels are by row.

        With no queries, labels and answers are by position, and only the rows labelled -1 are searched and changed.
        """
        xp, (kernels, tree, query_tree) = self.xp, self._prepare(queries)
        if queries is None:
            wanted = labels < 0
            offered = xp.where(wanted, NONE, labels)
        else:
            wanted = xp.ones(query_tree.order.shape, dtype=xp.bool, device=device_of(labels))
            offered = _by_position(tree, labels, padding=NONE)
        radius = min(squared_radius, EVERYWHERE)
        least = kernels.least_label_within(tree, radius, offered, tree.node_least(offered), query_tree, wanted)
        least = xp.where(least == NONE, -1, least)
        return xp.where(wanted, least, labels) if queries is None else take(least, query_tree.position_of)

    def k_nearest(self, k: int, queries: Array = None) -> tuple[Array, Array]:
        """The float64 squared distances and int32 indices of each query's k nearest rows, nearest first.

        Ties go to the lowest index. With no queries, they are the rows of X, and each counts itself.
        """
        n_queries = (self.X if queries is None else queries).shape[0]
        require_memory(32 * n_queries * k, f"Finding {k:,} neighbours for each of {n_queries:,} rows", self.X)
        kernels, tree, query_tree = self._prepare(queries)
        homes, radii = locate(tree, query_tree, k)
        distances, indices = kernels.k_nearest(tree, tree.node_least(tree.order), query_tree, homes, radii, k)
        return take(distances, query_tree.position_of), take(indices, query_tree.position_of)

    def by_row(self, values: Array) -> Array:
        """Values by position, in the order of X."""
        return take(values, self._prepare()[1].position_of)

    def _prepare(self, queries: Array = None) -> tuple[Kernels, Tree, Tree]:
        """The kernels, the rows' tree and the queries' tree, in one dtype."""
        asking = self.X if queries is None else queries
        larger = max(self.X, asking, key=lambda rows: rows.shape[0])
        kernels: Kernels = kernels_for("neighbors", larger, TYPICAL_COMPARISONS)
        asking = asking if asking.dtype == self.X.dtype else as_float64(asking)
        if (tree := self._trees.get((kernels, asking.dtype))) is None:
            is_worth_sorting = queries is None or asking.shape[0] > FEW_QUERIES
            tree = _build_tree(kernels, cast(self.X, asking.dtype), is_worth_sorting)
            if is_worth_sorting:
                self._trees[kernels, asking.dtype] = tree
        return kernels, tree, tree if queries is None else _build_tree(kernels, asking, sort=True)


def _build_tree(kernels: Kernels, X: Array, sort: bool) -> Tree:
    n, d = X.shape
    if n > NONE - PADDED_ROWS:
        raise ValueError(f"A neighbour search takes at most {NONE - PADDED_ROWS:,} rows, got {n:,}.")
    require_memory(n * (d * item_size(X) + INDEX_BYTES_PER_ROW), f"An index of {n:,} rows", X)
    return kernels.build_tree(X, sort)


def _by_position(tree: Tree, values: Array, padding: float) -> Array:
    arranged = take(values, tree.order)
    arranged[tree.X.shape[0] :] = padding
    return arranged
