"""Exact searches among rows that hold integers past 2**53, such as nanosecond timestamps.

The reference takes the exact difference of two values, and rounds it once. Moving the rows near zero usually makes
every value exact in float64, and then an ordinary tree gives the reference's answers. Where the values span too much
for that, the tree's answers are checked against the exact values, or else a table compares every pair.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust._index.distance_tables import Table
from gpuclust._index.points import LongPoints, SearchPoints
from gpuclust._index.protocol import BallSearch, EdgeSearch, NearestRows, Pairs, require_room_for_neighbors
from gpuclust._index.table import TableIndex
from gpuclust._index.tree import TreeBalls, TreeIndex
from gpuclust._ops.shared.exact import two_sum
from gpuclust._ops.shared.product_filter import add_features
from gpuclust._ops.shared.rounding import float64_tolerance, sample_of
from gpuclust._ops.shared.tree import NONE
from gpuclust._runtime.arrays import Array, HostArray, down_columns, map_arrays, namespace, placed_like, to_host
from gpuclust._runtime.memory import tile_rows
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import fill_by_tiles

LONG = 2.0**53  # past this, float64 can't hold every integer; the next one rounds down to it
MOST_COMPARED_VALUES = 1 << 28  # pairs times features, for a table; more would take minutes
SPARE_NEIGHBORS = 2  # that the tree finds beyond k; more leave fewer queries to search again


class Moved(NamedTuple):
    """Rows less an origin, rounded to float64."""

    X: Array
    residuals: Array  # what that rounding took
    errors: HostArray  # the largest residual of each column

    @property
    def blur(self) -> float:
        """The farthest that rounding can have moved a row."""
        return math.hypot(*self.errors)


def long_origin(points: LongPoints) -> LongPoints:
    """Return one row that has a typical value of each column of long values, and 0 in the other columns."""
    xp = namespace(points.X)
    sample = LongPoints(*map(sample_of, points))
    middle = sample.n_rows // 2
    medians = xp.argsort(sample.X, axis=0, stable=True)[middle : middle + 1, :]
    values, residuals = (xp.take_along_axis(x, medians, axis=0) for x in sample)
    is_long = xp.abs(values) > LONG / 2
    return LongPoints(xp.where(is_long, values, 0.0), xp.where(is_long, residuals, 0.0))


def moved_to(origin: LongPoints, points: LongPoints) -> Moved:
    """Return the points minus an origin, rounded to float64, with what that rounding took."""
    xp = namespace(points.X)
    X, residuals = _differences(points, origin)
    return Moved(X, residuals, to_host(down_columns(xp.max, xp.abs(residuals))))


def _differences(first: LongPoints, second: LongPoints) -> tuple[Array, Array]:
    """Return the exact differences as their nearest float64 values and what those lack."""
    rounded, error = two_sum(first.X, -second.X)
    return two_sum(rounded, error + (first.residuals - second.residuals))


def exact_squares(A: LongPoints, a_rows: Array, B: LongPoints, b_rows: Array) -> Array:
    """Return the reference's squared distance between rows `a_rows[i]` of A and `b_rows[i]` of B, for each i."""

    def of_tile(pairs: slice) -> Array:
        differences = _differences(A.take(a_rows[pairs]), B.take(b_rows[pairs]))[0]
        return add_features(differences * differences)

    xp = namespace(a_rows)
    if a_rows.shape[0] == 0:
        return xp.astype(a_rows, xp.float64)
    return fill_by_tiles(of_tile, a_rows, 128 * A.X.shape[1], xp.float64)


class LongTable(Table):
    """The reference's squared distances to these points."""

    def __init__(self, points: LongPoints) -> None:
        super().__init__(points.n_rows)
        self.points = self.as_queries(points)

    def as_queries(self, queries: SearchPoints) -> LongPoints:
        return LongPoints.of(map_arrays(to_host, queries))

    def bytes_per_query(self, queries: LongPoints) -> int:
        return super().bytes_per_query(queries) + 64 * self.n_rows

    def lower_bounds(self, queries: LongPoints) -> HostArray:
        squared = np.zeros((queries.n_rows, self.n_rows))
        for feature in range(queries.X.shape[1]):
            asking = LongPoints(*(x[:, feature, None] for x in queries))
            squared += _differences(asking, LongPoints(*(x[:, feature] for x in self.points)))[0] ** 2
        return squared


def affordable_table(points: LongPoints, n_queries: int) -> LongTable:
    """Return the points' table, or refuse it if this many queries would take too long."""
    if points.n_rows * n_queries * points.X.shape[1] > MOST_COMPARED_VALUES:
        xp = namespace(points.X)
        widest = int(xp.argmax(down_columns(xp.max, points.X) - down_columns(xp.min, points.X)))
        raise ValueError(
            f"Column {widest} of X holds integers that span more than 2**53, and this call can't compare "
            f"{points.n_rows:,} such rows exactly. Pass that column in a coarser unit, such as microseconds for "
            "nanoseconds, or as floats if its last digits don't matter."
        )
    return LongTable(points)


class LongIntegerIndex:
    """A `NeighborIndex` for rows or queries that hold long integers."""

    def __init__(self, points: SearchPoints, labels: Array = None) -> None:
        self.points = LongPoints.of(points)
        self.labels = labels
        self._origin = long_origin(self.points)
        self._moved = moved_to(self._origin, self.points)

    @cached_property
    def _tree(self) -> TreeIndex:
        return TreeIndex(self._moved.X, self.labels)

    def within(self, squared_radius: float, queries: SearchPoints | None = None) -> BallSearch:
        asking, moved = self._exact_and_moved(queries)
        route = self._tree_for_balls(squared_radius, queries, moved)
        if route is None:
            return self._table(asking).within(squared_radius, asking)
        index, rounded_queries = route
        return _Remeasured(index.within(squared_radius, rounded_queries), asking, self.points)

    def least_label_within(self, squared_radius: float, queries: SearchPoints) -> Array:
        asking, moved = self._exact_and_moved(queries)
        route = self._tree_for_balls(squared_radius, queries, moved)
        if route is None:
            return self._table(asking).least_label_within(squared_radius, asking)
        index, rounded_queries = route
        return index.least_label_within(squared_radius, rounded_queries)

    def k_nearest(self, k: int, queries: SearchPoints | None = None) -> tuple[Array, Array]:
        asking, moved = self._exact_and_moved(queries)
        if self._moved.blur + moved.blur == 0:
            return self._tree.k_nearest(k, None if queries is None else moved.X)
        require_room_for_neighbors(asking, k)
        squared = np.empty((asking.n_rows, k))
        rows = np.empty((asking.n_rows, k), np.int32)
        is_sure = np.zeros(asking.n_rows, bool)
        count = k + SPARE_NEIGHBORS
        while len(unsure := np.flatnonzero(~is_sure)):
            count = min(count, self.points.n_rows)
            for batch in spans(len(unsure), tile_rows(asking.X, 64 * count)):
                some = unsure[batch]
                squared[some], rows[some], is_sure[some] = self._rank_candidates(asking, moved, some, k, count)
            count *= 4
        return placed_like(squared, asking.X), placed_like(rows, asking.X)

    n_nearest_for_edges = 0

    def edge_search(self, floors: Array, nearest: NearestRows | None = None) -> EdgeSearch:
        index = self._tree if self._moved.blur == 0 else self._table(self.points)
        return index.edge_search(floors)

    def _exact_and_moved(self, queries: SearchPoints | None) -> tuple[LongPoints, Moved]:
        """Return the queries, or else the index's own points, both exactly and moved to the index's origin."""
        if queries is None:
            return self.points, self._moved
        asking = LongPoints.of(queries)
        return asking, moved_to(self._origin, asking)

    def _table(self, asking: LongPoints) -> TableIndex:
        return TableIndex(affordable_table(self.points, asking.n_rows), self.points, self.labels)

    def _doubt(self, distances: Array, moved: Moved) -> Array:
        """Return how far these distances between moved rows can be from the reference's."""
        return self._moved.blur + moved.blur + distances * float64_tolerance(self.points.X.shape[1])

    def _rank_candidates(
        self, asking: LongPoints, moved: Moved, some: HostArray, k: int, count: int
    ) -> tuple[HostArray, HostArray, HostArray]:
        """Find `count` candidates in the tree for the queries numbered `some`, and keep the k that are exactly nearest.

        Returns their squared distances, their rows, and for each query whether it is sure that no other row belongs
        among them.
        """
        xp = namespace(asking.X)
        rough, found = self._tree.k_nearest(count, xp.take(moved.X, placed_like(some, asking.X), axis=0))
        owners = placed_like(np.repeat(some, count), asking.X)
        squared = to_host(exact_squares(asking, owners, self.points, xp.reshape(found, (-1,)))).reshape(-1, count)
        found = to_host(found)
        best = np.lexsort((found, squared))[:, :k]
        squared, found = (np.take_along_axis(x, best, axis=1) for x in (squared, found))
        farthest = np.sqrt(to_host(rough[:, -1]))
        is_sure = farthest - self._doubt(farthest, moved) > np.sqrt(squared[:, -1])
        return squared, found, is_sure | (count == self.points.n_rows)

    def _tree_for_balls(
        self, squared_radius: float, queries: SearchPoints | None, moved: Moved
    ) -> tuple[TreeIndex, Array] | None:
        """Return a tree and queries for it, whose balls hold just the rows that the exact balls do.

        Returns None if rounding might change a ball, and then only a table will do.
        """
        rounded_queries = None if queries is None else moved.X
        if self._moved.blur + moved.blur == 0:
            return self._tree, rounded_queries
        radius = math.sqrt(squared_radius)
        closed = _with_gaps_closed([self._moved] if queries is None else [self._moved, moved], radius)
        if closed is not None:
            n = self.points.n_rows
            return TreeIndex(closed[:n, :], self.labels), None if queries is None else closed[n:, :]
        # If no row lies so near the edge of a ball that rounding could carry it across, rounding changes nothing.
        doubt = self._doubt(radius, moved)
        if radius <= doubt < math.inf:
            return None
        edges = (radius, radius) if radius == math.inf else (radius - doubt, radius + doubt)
        searches = (self._tree.within(edge * edge, rounded_queries) for edge in edges)
        inner, outer = (search.by_row(search.weigh(None, NONE)) for search in searches)
        return (self._tree, rounded_queries) if namespace(inner).all(inner == outer) else None


class _Remeasured(TreeBalls):
    """A search of rounded rows, whose pairs are measured between the exact ones."""

    def __init__(self, search: TreeBalls, queries: LongPoints, points: LongPoints) -> None:
        super().__init__(search.rows, search.balls)
        self._queries = queries
        self._points = points

    def pairs(self, measures: bool) -> Pairs:
        owners, rows, _ = super().pairs(measures=False)
        return Pairs(owners, rows, exact_squares(self._queries, owners, self._points, rows) if measures else None)


def _with_gaps_closed(parts: list[Moved], reach: float) -> Array:
    """Return the parts' rows joined, with wide gaps in each rounded column narrowed so that float64 holds it exactly.

    Differences up to `reach` stay as they are, and larger ones stay larger than `reach`. Returns None if some column
    still doesn't fit.
    """
    xp = namespace(parts[0].X)
    closed = xp.concat([part.X for part in parts])
    for column in np.flatnonzero(sum(part.errors for part in parts)).tolist():
        values = to_host(closed[:, column])
        residuals = np.concatenate([to_host(part.residuals[:, column]) for part in parts])
        order = np.lexsort((residuals, values))
        gaps = np.minimum(np.diff(values[order]) + np.diff(residuals[order]), 2 * np.ceil(reach) + 1)
        places = np.empty(len(order))
        places[order] = np.cumsum(np.r_[0, gaps])
        if places.max() >= LONG or (gaps != np.round(gaps)).any():
            return None
        closed[:, column] = placed_like(places, closed)
    return closed
