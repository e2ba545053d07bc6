"""The index for dense rows: a k-d tree, searched by the kernels of whichever path suits the rows."""

import math
from functools import cached_property

import numpy as np

from gpuclust._index.protocol import BYTES_PER_PAIR, Pairs, ShortestEdges, exactly_summable, require_room_for_neighbors
from gpuclust._index.repeats import find_repeats
from gpuclust._ops.neighbors import Kernels, tree_distances
from gpuclust._ops.paths import kernels_for
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import EVERYWHERE, NONE, PADDED_ROWS, UNIT_ROUNDING, WIDE_FEATURES, Balls, Outside, Tree
from gpuclust._runtime.arrays import Array, HostArray, item_size, namespace, placed_like, row_numbers, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.threads import long_step
from gpuclust._runtime.tiles import fill_by_tiles, take

INDEX_BYTES_PER_ROW = 64  # besides a copy of the rows
TYPICAL_COMPARISONS = 512  # for each query, where a tree prunes well


class TreeIndex:
    """A `NeighborIndex` whose tree is built by the first search. It also takes its points as a plain array.

    With a `norm` of 1 or infinity it searches by Manhattan or Chebyshev distance, which the CUDA kernels can't do.
    """

    def __init__(self, points: Points | Array, labels: Array = None, norm: float | None = None) -> None:
        self.points = _as_points(points)
        self.labels = labels
        self.norm = norm
        self._sorted: dict[bool, _Sorted] = {}  # by whether the tree is in float32

    def within(self, squared_radius: float, queries: Points | Array = None) -> "TreeBalls":
        rows, query_tree = self.prepare(queries)
        return TreeBalls(rows, Balls(rows.tree, query_tree, min(squared_radius, EVERYWHERE)))

    def least_label_within(self, squared_radius: float, queries: Points | Array) -> Array:
        search = self.within(squared_radius, queries)
        wanted = search.xp.ones_like(search.balls.queries.order, dtype=search.xp.bool)
        least = search.by_row(search.kernels.least_label_within(search.balls, *search.rows.labels, wanted))
        return search.xp.where(least == NONE, -1, least)

    def k_nearest(self, k: int, queries: Points | Array = None) -> tuple[Array, Array]:
        asking = self.points if queries is None else _as_points(queries)
        require_room_for_neighbors(asking, k)
        repeats = find_repeats(asking)
        rows, query_tree = self.prepare(queries if repeats is None else asking.take(repeats.firsts))
        distances, indices = rows.kernels.k_nearest(rows.tree, rows.node_first_rows, query_tree, k)
        places = query_tree.position_of if repeats is None else take(query_tree.position_of, repeats.places)
        return take(distances, places), take(indices, places)

    def edge_search(self, floors: Array) -> "TreeEdges":
        return TreeEdges(self.prepare()[0], floors)

    def prepare(self, queries: Points | Array = None) -> tuple["_Sorted", Tree]:
        """Return the sorted rows and the queries' tree, in one dtype and on one path."""
        asking = self.points if queries is None else _as_points(queries)
        kernels = self._kernels_for(asking)
        forms = {(points.X.dtype, points.has_divisors) for points in (self.points, asking)}
        is_float32 = len(forms) == 1 and item_size(asking.X) == 4

        def tree_of(points: Points) -> Tree:
            points = points if is_float32 else Points(points.written_out(namespace(points.X).float64))
            return _build_tree(kernels, points)._replace(norm=self.norm)

        rows = self._sorted.get(is_float32)
        if rows is None or rows.kernels is not kernels:
            rows = self._sorted[is_float32] = _Sorted(kernels, tree_of(self.points), self.labels)
        return rows, rows.tree if queries is None else tree_of(asking)

    def _kernels_for(self, queries: Points) -> Kernels:
        """Choose the path by the work of searching for these queries, and of building the tree if it is not built."""
        n, d = self.points.X.shape
        building = 0 if self._sorted else n // (8 * queries.n_rows)
        comparisons = n if d >= WIDE_FEATURES else TYPICAL_COMPARISONS * (1 + building)
        passes = 4 if n * d < 1 << 16 else 1  # small searches are mostly Python
        return kernels_for("neighbors", queries.X, comparisons, passes)


class _Sorted:
    """A tree, and what searches derive from it."""

    def __init__(self, kernels: Kernels, tree: Tree, labels_by_row: Array) -> None:
        self.kernels, self.tree, self._labels_by_row = kernels, tree, labels_by_row

    @cached_property
    def node_first_rows(self) -> Array:
        return self.tree.node_least(self.tree.order)

    @cached_property
    def labels(self) -> tuple[Array, Array]:
        labels = _by_position(self.tree, self._labels_by_row, padding=NONE)
        return labels, self.tree.node_least(labels)

    @cached_property
    def unit_weights(self) -> tuple[Array, Array]:
        xp = namespace(self.tree.X)
        weights = xp.ones_like(self.tree.order, dtype=xp.float64)
        weights[self.tree.X.shape[0] :] = 0
        return weights, self.tree.node_sums(weights)


class TreeBalls:
    """A `BallSearch` on a tree."""

    def __init__(self, rows: _Sorted, balls: Balls) -> None:
        self.rows, self.kernels, self.balls = rows, rows.kernels, balls
        self.xp = namespace(balls.tree.X)

    def weigh(self, weights: Array | None, enough: int) -> Array:
        if weights is None:
            weights, node_weights = self.rows.unit_weights
        else:
            weights = _by_position(self.balls.tree, exactly_summable(weights, enough), padding=0)
            node_weights = self.balls.tree.node_sums(weights)
        totals = self.kernels.weigh_within(self.balls, weights, node_weights, float(enough))
        totals[self.balls.queries.X.shape[0] :] = 0
        return totals

    def link(self, members: Array) -> Array:
        xp, first_rows = self.xp, self.kernels.link_within(self.balls, members)
        ranked = xp.sort(first_rows[first_rows == self.balls.tree.order], stable=False)
        return fill_by_tiles(
            lambda part: xp.searchsorted(ranked, first_rows[part], side="right") - 1, members, 32, xp.int32
        )

    def spread(self, labels: Array) -> Array:
        xp, wanted = self.xp, labels < 0
        offered = xp.where(wanted, NONE, labels)
        least = self.kernels.least_label_within(self.balls, offered, self.balls.tree.node_least(offered), wanted)
        return xp.where(wanted & (least != NONE), least, labels)

    def pairs(self, measures: bool) -> Pairs:
        xp = self.xp
        starts = xp.cumulative_sum(xp.astype(self.weigh(None, NONE), xp.int64), axis=0, include_initial=True)
        n_pairs = int(starts[-1])
        require_memory(BYTES_PER_PAIR * n_pairs, f"A result of {n_pairs:,} pairs within the radius", starts)
        keys = self.kernels.pairs_within(self.balls, starts, n_pairs)
        keys = long_step(lambda: xp.sort(keys, stable=False), keys)
        owners = keys >> 32
        rows = keys & np.iinfo(np.uint32).max
        if not measures or n_pairs == 0:
            return Pairs(owners, rows, xp.astype(keys, xp.float64) if measures else None)
        return Pairs(owners, rows, tree_distances(self.balls.queries, owners, self.balls.tree, rows))

    def by_row(self, values: Array) -> Array:
        return take(values, self.balls.queries.position_of)


class TreeEdges:
    """An `EdgeSearch` on a tree."""

    def __init__(self, rows: _Sorted, floors: Array) -> None:
        self.kernels, self.tree, self.xp = rows.kernels, rows.tree, namespace(floors)
        xp, floors = self.xp, _by_position(rows.tree, floors, padding=math.inf)
        self.floors = floors, self.tree.node_least(floors, math.inf)
        self.found = xp.asarray(floors, copy=True), xp.full_like(self.tree.order, -1)
        self.n_components = self.tree.X.shape[0]
        positions = xp.astype(row_numbers(floors), xp.int32)
        self.components = xp.where(positions < self.n_components, positions, -1)

    def shortest_edges(self, skipped: int) -> ShortestEdges:
        xp, (lengths, partners) = self.xp, self.found
        outside = Outside(*self.floors, self.components, self.tree.node_roots(self.components), lengths, partners)
        starts = self.kernels.shortest_edges(self.tree, outside, self.n_components, skipped)
        starts[skipped] = 0
        ends = xp.take(partners, starts)
        ends[skipped] = 0
        columns = (self.tree.order, starts), (self.tree.order, ends), (lengths, starts), (self.components, ends)
        first, second, length, reached = (to_host(xp.take(values, places)) for values, places in columns)
        reached[skipped] = skipped
        return ShortestEdges(first, second, length, reached)

    def merge(self, numbers: HostArray, n_components: int) -> None:
        n = self.tree.X.shape[0]
        self.components[:n] = self.xp.take(placed_like(numbers, self.components), self.components[:n])
        self.n_components = n_components


def _as_points(rows: Points | Array) -> Points:
    return rows if isinstance(rows, Points) else Points(rows)


def _build_tree(kernels: Kernels, points: Points) -> Tree:
    n, d = points.X.shape
    if n > NONE - PADDED_ROWS:
        raise ValueError(f"A neighbour search takes at most {NONE - PADDED_ROWS:,} rows, got {n:,}.")
    bytes_per_row = d * item_size(points.X) * (1 + points.has_divisors) + INDEX_BYTES_PER_ROW
    require_memory(n * bytes_per_row, f"An index of {n:,} rows", points.X)
    tree = kernels.build_tree(points, points.written_out(points.X.dtype))
    if points.has_divisors:
        return tree._replace(lows=tree.lows - UNIT_ROUNDING, highs=tree.highs + UNIT_ROUNDING)
    return tree


def _by_position(tree: Tree, values: Array, padding: float) -> Array:
    arranged = take(values, tree.order)
    arranged[tree.X.shape[0] :] = padding
    return arranged
