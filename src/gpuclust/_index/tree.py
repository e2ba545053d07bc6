"""The index for dense rows: a k-d tree, searched by the kernels of whichever path suits the rows."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from gpuclust._index.protocol import BYTES_PER_PAIR, NearestRows, Pairs, exactly_summable, require_room_for_neighbors
from gpuclust._index.repeats import find_repeats
from gpuclust._index.tree_edges import TreeEdges
from gpuclust._ops.neighbors import Kernels, tree_distances
from gpuclust._ops.paths import kernels_for, takes_cuda_kernels
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import EVERYWHERE, NONE, PADDED_ROWS, UNIT_ROUNDING, WIDE_FEATURES, Balls, Tree
from gpuclust._runtime.arrays import Array, item_size, namespace
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.threads import long_step
from gpuclust._runtime.tiles import fill_by_tiles, take

INDEX_BYTES_PER_ROW = 64  # what an index takes besides its copy of the rows
NEAREST_FOR_EDGES = 16  # among wide rows; more spare more searches for edges, but take longer to find
TYPICAL_COMPARISONS = 512  # the rows that each query meets where a tree prunes well; it only steers the choice of path

Build = Callable[[Points, Array], Tree]
"""A function that lays out points as a tree, given them also as a matrix in their own dtype."""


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
        # On a card, looking for repeats would take longer than most batches of new queries do.
        repeats = None if queries is not None and takes_cuda_kernels(asking.X) else find_repeats(asking)
        rows, query_tree = self.prepare(queries if repeats is None else asking.take(repeats.firsts))
        distances, indices = rows.kernels.k_nearest(rows.tree, rows.node_first_rows, query_tree, k)
        if repeats is None:
            return distances, indices
        return take(distances, repeats.places), take(indices, repeats.places)

    @property
    def n_nearest_for_edges(self) -> int:
        return NEAREST_FOR_EDGES if self.points.X.shape[1] >= WIDE_FEATURES else 0

    def edge_search(self, floors: Array, nearest: NearestRows | None = None) -> TreeEdges:
        rows, _ = self.prepare()
        return TreeEdges(rows.kernels, rows.tree, floors, nearest)

    def prepare(self, queries: Points | Array = None) -> tuple["_Sorted", Tree]:
        """Return the tree of the index's rows and the tree of the queries, in one dtype and on one path.

        The first is built once and kept. With no queries, it serves as both.
        """
        asking = self.points if queries is None else _as_points(queries)
        kernels = self._kernels_for(asking)
        forms = {(points.X.dtype, points.has_divisors) for points in (self.points, asking)}
        is_float32 = len(forms) == 1 and item_size(asking.X) == 4

        def tree_of(points: Points, build: Build) -> Tree:
            points = points if is_float32 else Points(points.written_out(namespace(points.X).float64))
            return _build_tree(build, points)._replace(norm=self.norm)

        rows = self._sorted.get(is_float32)
        if rows is None or rows.kernels is not kernels:
            rows = self._sorted[is_float32] = _Sorted(kernels, tree_of(self.points, kernels.build_tree), self.labels)
        return rows, rows.tree if queries is None else tree_of(asking, partial(kernels.arrange_queries, rows.tree))

    def _kernels_for(self, queries: Points) -> Kernels:
        """Choose the path by the work of searching for these queries, and of building the tree if it is not built."""
        n, d = self.points.X.shape
        building = 0 if self._sorted else n // (8 * queries.n_rows)
        comparisons = typical_comparisons(self.points.X, building)
        passes = 4 if n * d < 1 << 16 else 1  # small searches are mostly Python
        return kernels_for("neighbors", queries.X, comparisons, passes)


class _Sorted:
    """A tree of the index's rows, the kernels that built it, and the summaries of its nodes that searches prune by."""

    def __init__(self, kernels: Kernels, tree: Tree, labels_by_row: Array) -> None:
        self.kernels = kernels
        self.tree = tree
        self._labels_by_row = labels_by_row

    @cached_property
    def node_first_rows(self) -> Array:
        """The lowest row number under each node, by which ties are broken."""
        return self.tree.node_least(self.tree.order)

    @cached_property
    def labels(self) -> tuple[Array, Array]:
        """The labels by position, and the least label under each node."""
        labels = self.tree.by_position(self._labels_by_row, padding=NONE)
        return labels, self.tree.node_least(labels)

    @cached_property
    def unit_weights(self) -> tuple[Array, Array]:
        """A weight of 1 at each position that holds a row, and the total under each node."""
        xp = namespace(self.tree.X)
        weights = xp.ones_like(self.tree.order, dtype=xp.float64)
        weights[self.tree.X.shape[0] :] = 0
        return weights, self.tree.node_sums(weights)


class TreeBalls:
    """A `BallSearch` on a tree."""

    def __init__(self, rows: _Sorted, balls: Balls) -> None:
        self.rows = rows
        self.kernels = rows.kernels
        self.balls = balls
        self.xp = namespace(balls.tree.X)

    def weigh(self, weights: Array | None, enough: int) -> Array:
        if weights is None:
            weights, node_weights = self.rows.unit_weights
        else:
            weights = self.balls.tree.by_position(exactly_summable(weights, enough), padding=0)
            node_weights = self.balls.tree.node_sums(weights)
        totals = self.kernels.weigh_within(self.balls, weights, node_weights, float(enough))
        totals[self.balls.queries.X.shape[0] :] = 0
        return totals

    def link(self, members: Array) -> Array:
        xp = self.xp
        # Each member gets the first row of its component. Ranking those first rows numbers the components.
        first_rows = self.kernels.link_within(self.balls, members)
        ranked = xp.sort(first_rows[first_rows == self.balls.tree.order], stable=False)
        return fill_by_tiles(
            lambda part: xp.searchsorted(ranked, first_rows[part], side="right") - 1, members, 32, xp.int32
        )

    def spread(self, labels: Array) -> Array:
        xp = self.xp
        wanted = labels < 0
        offered = xp.where(wanted, NONE, labels)
        least = self.kernels.least_label_within(self.balls, offered, self.balls.tree.node_least(offered), wanted)
        return xp.where(wanted & (least != NONE), least, labels)

    def pairs(self, measures: bool) -> Pairs:
        xp = self.xp
        starts = xp.cumulative_sum(xp.astype(self.weigh(None, NONE), xp.int64), axis=0, include_initial=True)
        n_pairs = int(starts[-1])
        require_memory(BYTES_PER_PAIR * n_pairs, f"A result of {n_pairs:,} pairs within the radius", starts)
        # A key has the query's number in its upper 32 bits and the row's in its lower, so one sort orders the pairs.
        keys = self.kernels.pairs_within(self.balls, starts, n_pairs)
        keys = long_step(lambda: xp.sort(keys, stable=False), keys)
        owners = keys >> 32
        rows = keys & np.iinfo(np.uint32).max
        if not measures or n_pairs == 0:
            return Pairs(owners, rows, xp.astype(keys, xp.float64) if measures else None)
        return Pairs(owners, rows, tree_distances(self.balls.queries, owners, self.balls.tree, rows))

    def by_row(self, values: Array) -> Array:
        return take(values, self.balls.queries.position_of)


def typical_comparisons(X: Array, building: int = 0) -> int:
    """Estimate how many rows of X a query meets. `building` is its share of building the tree, in whole searches."""
    return X.shape[0] if X.shape[1] >= WIDE_FEATURES else TYPICAL_COMPARISONS * (1 + building)


def _as_points(rows: Points | Array) -> Points:
    return rows if isinstance(rows, Points) else Points(rows)


def _build_tree(build: Build, points: Points) -> Tree:
    """Return a k-d tree of the points, or raise an error if they are too many for 32-bit numbers or for memory."""
    n, d = points.X.shape
    if n > NONE - PADDED_ROWS:
        raise ValueError(f"A neighbour search takes at most {NONE - PADDED_ROWS:,} rows, got {n:,}.")
    bytes_per_row = d * item_size(points.X) * (1 + points.has_divisors) + INDEX_BYTES_PER_ROW
    require_memory(n * bytes_per_row, f"An index of {n:,} rows", points.X)
    tree = build(points, points.written_out(points.X.dtype))
    if points.has_divisors:
        # The boxes were made from rounded quotients, so they are widened to hold the exact ones.
        return tree._replace(lows=tree.lows - UNIT_ROUNDING, highs=tree.highs + UNIT_ROUNDING)
    return tree
