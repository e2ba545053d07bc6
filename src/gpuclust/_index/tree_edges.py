"""The search for each component's shortest edge to another, on a k-d tree. Arrays are by position."""

import math

from gpuclust._index.protocol import NearestRows
from gpuclust._ops.forests import Edges
from gpuclust._ops.neighbors import Kernels
from gpuclust._ops.shared.tree import Outside, Tree
from gpuclust._runtime.arrays import Array, namespace, row_numbers, take_rows


class TreeEdges:
    """An `EdgeSearch` on a tree."""

    def __init__(self, kernels: Kernels, tree: Tree, floors: Array, nearest: NearestRows | None) -> None:
        self.kernels = kernels
        self.tree = tree
        self.xp = xp = namespace(floors)
        self.n_components = tree.X.shape[0]
        self.floors = tree.by_position(floors, padding=math.inf)
        self.node_floors = tree.node_least(self.floors, math.inf)
        self.lengths = xp.asarray(self.floors, copy=True)  # no edge from this position to another component is shorter
        self.partners = xp.full_like(tree.order, -1)  # the position that an edge of that length reaches
        positions = xp.astype(row_numbers(self.floors), xp.int32)
        self.components = xp.where(positions < self.n_components, positions, -1)
        self.listed = None if nearest is None else _ListedEdges(tree, self.floors, nearest)

    def shortest_edges(self, skipped: int) -> tuple[Edges, Array]:
        xp = self.xp
        node_components = self.tree.node_roots(self.components)
        outside = Outside(self.floors, self.node_floors, self.components, node_components, self.lengths, self.partners)
        if self.listed is not None:
            self.listed.record_in(outside)
        starts = self.kernels.shortest_edges(self.tree, outside, self.n_components, skipped)
        # The skipped component has no edge, so any valid position stands in for its ends.
        starts[skipped] = 0
        ends = xp.take(self.partners, starts)
        ends[skipped] = 0
        reached = xp.take(self.components, ends)
        reached[skipped] = skipped
        order = self.tree.order
        return Edges(xp.take(self.lengths, starts), xp.take(order, starts), xp.take(order, ends)), reached

    def merge(self, numbers: Array, n_components: int) -> None:
        n = self.tree.X.shape[0]
        self.components[:n] = self.xp.take(numbers, self.components[:n])
        self.n_components = n_components


class _ListedEdges:
    """The edges from each row to its nearest rows. They spare most searches, which are slow among wide rows."""

    def __init__(self, tree: Tree, floors: Array, nearest: NearestRows) -> None:
        xp = namespace(floors)
        self.n_rows = n = tree.X.shape[0]
        squared, rows = (xp.take(x, tree.order[:n], axis=0) for x in nearest)
        self.ends = xp.astype(take_rows(tree.position_of, rows), xp.int32)
        squared = xp.maximum(squared, floors[:n][:, None])
        self.lengths = xp.maximum(squared, take_rows(floors, self.ends))
        self.least_unlisted = xp.asarray(squared[:, -1], copy=True)  # no edge to any other row is shorter

    def record_in(self, outside: Outside) -> None:
        """Record each row's shortest edge if it must be a listed one, and otherwise raise the bound on its length."""
        xp = namespace(self.lengths)
        n = self.n_rows
        is_leaving = take_rows(outside.components, self.ends) != outside.components[:n][:, None]
        lengths = xp.where(is_leaving, self.lengths, xp.inf)
        best = xp.argmin(lengths, axis=1, keepdims=True)
        shortest = xp.take_along_axis(lengths, best, axis=1)[:, 0]
        is_sure = shortest <= self.least_unlisted
        outside.lengths[:n] = xp.where(is_sure, shortest, xp.maximum(outside.lengths[:n], self.least_unlisted))
        outside.partners[:n] = xp.where(
            is_sure, xp.take_along_axis(self.ends, best, axis=1)[:, 0], outside.partners[:n]
        )
