"""The index that compares each query with every row, on a table of distances. A row's position is its own number."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpuclust._index.distance_tables import FARTHEST, Table
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import BYTES_PER_PAIR, NearestRows, Pairs, exactly_summable, require_room_for_neighbors
from gpuclust._index.repeats import find_repeats
from gpuclust._ops.forests import Edges
from gpuclust._ops.shared.tree import NONE
from gpuclust._runtime.arrays import Array, HostArray, map_arrays, placed_like, to_host
from gpuclust._runtime.memory import fits_memory, require_memory, tile_rows, tiles_at_once
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import long_step, spans
from gpuclust._runtime.tiles import map_tiles, run_tiles

TILES_PER_WAVE = 16  # tiles whose pairs are handled together; more need fewer passes over the rows, but more memory
MOST_KEPT_PAIRS = 1 << 23  # a radius search keeps up to this many pairs for its next step; more are found again


class TableIndex:
    """A `NeighborIndex` on a table of the distances to these points. Results go to the points' device."""

    n_nearest_for_edges = 0

    def __init__(self, table: Table, points: SearchPoints, labels: Array = None) -> None:
        self.table = table
        self.points = points
        self.labels = labels

    def within(self, squared_radius: float, queries: SearchPoints | None = None) -> "TableBalls":
        return TableBalls(self.table, self._queries(queries), min(squared_radius, FARTHEST), like=self.points.X)

    def least_label_within(self, squared_radius: float, queries: SearchPoints) -> Array:
        search = self.within(squared_radius, queries)
        return search.by_row(search.least_of(to_host(self.labels)))

    def k_nearest(self, k: int, queries: SearchPoints | None = None) -> tuple[Array, Array]:
        asking = self._queries(queries)
        require_room_for_neighbors(asking, k)
        if repeats := find_repeats(asking, least_features=0):
            values, rows = self._k_nearest(k, asking.take(repeats.firsts))
            values = values[repeats.places]
            rows = rows[repeats.places]
        else:
            values, rows = self._k_nearest(k, asking)
        return placed_like(values, self.points.X), placed_like(rows, self.points.X)

    def edge_search(self, floors: Array, nearest: NearestRows | None = None) -> "TableEdges":
        return TableEdges(self.table, self._queries(None), floors)

    def _k_nearest(self, k: int, queries: SearchPoints) -> tuple[HostArray, HostArray]:
        """Return the values and the rows of each query's k nearest, on the host, without looking for repeats."""
        values = np.empty((queries.n_rows, k))
        rows = np.empty((queries.n_rows, k), np.int32)

        def fill(part: slice) -> None:
            found = self.table.nearest(queries.take(part), k)
            starts = found.owners.searchsorted(np.arange(part.stop - part.start + 1))
            ranks = starts[:-1, None] + np.arange(k)
            # One more pair, at the end, fills the places of any that a graph lacks.
            order = np.append(np.lexsort((found.values, found.owners)), len(found.rows))
            chosen = order[np.where(ranks < starts[1:, None], ranks, -1)]
            values[part] = np.append(found.values, np.inf)[chosen]
            rows[part] = np.append(found.rows, -1)[chosen]

        map_tiles(fill, values, self.table.bytes_per_query(queries) + 32 * k)
        return values, rows

    def _queries(self, queries: SearchPoints | None) -> SearchPoints:
        return self.table.as_queries(self.points if queries is None else queries)


class TableBalls:
    """A `BallSearch` on a table. It finds the pairs a wave of tiles at a time, and keeps them if they are few."""

    def __init__(self, table: Table, queries: SearchPoints, limit: float, like: Array = None) -> None:
        self.table = table
        self.queries = queries
        self.limit = limit
        self.like = like
        self._kept: list[Pairs] | None = None

    def weigh(self, weights: Array | None, enough: int) -> HostArray:
        totals = np.zeros(self.queries.n_rows)
        weights = None if weights is None else exactly_summable(to_host(weights), enough)
        for found in self._waves():
            totals += np.bincount(found.owners, None if weights is None else weights[found.rows], len(totals))
        return totals

    def link(self, members: HostArray) -> HostArray:
        n = len(members)
        components = np.arange(n)
        for found in self._waves():
            firsts = components[found.owners]
            seconds = components[found.rows]
            is_new = (firsts != seconds) & members[found.owners] & members[found.rows]
            if is_new.any():
                links = coo_array((np.ones(is_new.sum(), bool), (firsts[is_new], seconds[is_new])), (n, n))
                components = connected_components(links, directed=False)[1][components]
        labels = np.full(n, -1, np.int32)
        _, first_members, places = np.unique(components[members], return_index=True, return_inverse=True)
        ranks = first_members.argsort().argsort()  # of the components, by their first rows
        labels[members] = ranks[places]
        return labels

    def spread(self, labels: HostArray) -> HostArray:
        wanted = np.flatnonzero(labels < 0)
        spread = labels.copy()
        if self._kept is not None:
            spread[wanted] = self.least_of(labels)[wanted]
        elif len(wanted):
            spread[wanted] = TableBalls(self.table, self.queries.take(wanted), self.limit).least_of(labels)
        return spread

    def least_of(self, labels: HostArray) -> HostArray:
        """Return the least label in each ball, not counting -1, or -1 if there is none."""
        least = np.full(self.queries.n_rows, NONE, np.int32)
        offered = np.where(labels < 0, NONE, labels)
        for found in self._waves():
            np.minimum.at(least, found.owners, offered[found.rows])
        return np.where(least == NONE, -1, least)

    def pairs(self, measures: bool) -> Pairs:
        waves = []
        n_pairs = 0
        for found in self._waves():
            waves.append(found)
            n_pairs += len(found.rows)
            require_memory(BYTES_PER_PAIR * n_pairs, f"A result of {n_pairs:,} or more pairs within the radius", None)
        return map_arrays(self.by_row, _joined(waves))

    def by_row(self, values: HostArray) -> Array:
        return placed_like(values, self.like)

    def _waves(self) -> Iterator[Pairs]:
        """Yield the pairs within the limit, a wave of tiles at a time. If they are few, keep them for reuse."""
        if self._kept is not None:
            yield from self._kept
            return

        def of_tile(part: slice) -> Pairs:
            found = self.table.within(self.queries.take(part), self.limit)
            return found._replace(owners=found.owners + part.start)

        bytes_per_query = self.table.bytes_per_query(self.queries)
        tiles = spans(self.queries.n_rows, tile_rows(self.queries.X, bytes_per_query))
        tile_bytes = bytes_per_query * tiles[0].stop
        waves = spans(len(tiles), min(TILES_PER_WAVE, tiles_at_once(tile_bytes) or TILES_PER_WAVE))
        kept: list[Pairs] | None = []
        n_pairs = 0
        with progress("neighbours", len(waves)) as advance:
            for wave in waves:
                found = _joined(run_tiles(of_tile, self.queries.X, tiles[wave], tile_bytes))
                n_pairs += len(found.rows)
                if kept is not None and n_pairs <= MOST_KEPT_PAIRS and fits_memory(BYTES_PER_PAIR * n_pairs):
                    kept.append(found)
                else:
                    kept = None
                yield found
                advance()
        self._kept = kept


class TableEdges:
    """An `EdgeSearch` on a table. A row keeps its shortest edge until the other end joins its component.

    A component that has nothing in reach gets an edge of infinite length to the skipped one.
    """

    def __init__(self, table: Table, points: SearchPoints, floors: Array) -> None:
        self.table = table
        self.points = points
        self.like = floors
        self.floors = floors = to_host(floors)
        self.components = np.arange(len(floors), dtype=np.int32)
        self.lengths = floors.copy()  # no edge from this row to another component is shorter
        self.partners = np.arange(len(floors))  # the row that an edge of that length reaches

    def shortest_edges(self, skipped: int) -> tuple[Edges, Array]:
        components = self.components
        limits, _ = self._shortest_known()
        # A row searches again if its partner has joined its component, and it might still beat that component's best.
        is_wanted = (components[self.partners] == components) & (self.lengths < limits[components])
        if len(wanted := np.flatnonzero(is_wanted & (components != skipped))):
            map_tiles(lambda part: self._search(wanted[part]), wanted, self.table.bytes_per_query(self.points))
        lengths, firsts = self._shortest_known()
        seconds = np.where(lengths < np.inf, self.partners[firsts], firsts[skipped])
        reached = components[seconds]
        reached[skipped] = skipped
        return map_arrays(partial(placed_like, other=self.like), (Edges(lengths, firsts, seconds), reached))

    def merge(self, numbers: Array, n_components: int) -> None:
        self.components = to_host(numbers)[self.components]

    def _shortest_known(self) -> tuple[HostArray, HostArray]:
        """Return the length of each component's shortest edge so far, and the row at which it starts."""
        known = np.where(self.components[self.partners] == self.components, np.inf, self.lengths)
        firsts = long_step(lambda: _least_of_each(known, self.components), known)
        return known[firsts], firsts

    def _search(self, own: HostArray) -> None:
        """Record the shortest edge from each of these rows to another component."""
        found = self.table.leaving(self.points.take(own), own, self.floors, self.components)
        found = found.where(self.components[own[found.owners]] != self.components[found.rows])
        lengths = np.maximum(found.values, np.maximum(self.floors[own[found.owners]], self.floors[found.rows]))
        best = _least_of_each(lengths, found.owners)
        starts = own[found.owners[best]]
        self.lengths[own] = np.inf
        self.lengths[starts] = lengths[best]
        self.partners[starts] = found.rows[best]


def _joined(parts: list[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _least_of_each(values: HostArray, owners: HostArray) -> HostArray:
    """Return the place of each owner's least value, in order of the owners."""
    order = np.lexsort((values, owners))
    return order[np.diff(owners[order], prepend=-1) > 0]


def sums_by_group(
    table: Table, points: SearchPoints, as_distances: Callable[[Array], Array], weights: Array, groups: Array
) -> Callable[[Array], Array]:
    """Return a function from some of the table's own rows to their weighted sums of distances to each group.

    The groups are numbered from 0, with no gaps. Rows of weight 0 add nothing, even if they are out of reach.
    """
    like = points.X
    points = table.as_queries(points)
    groups = to_host(groups)
    weights = map_arrays(to_host, weights)
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))

    def of_tile(own: HostArray) -> HostArray:
        distances = as_distances(table.values(points.take(own)))
        distances[np.arange(len(own)), own] = 0
        if weights is not None:
            distances[:, weights == 0] = 0
            distances *= weights
        return np.add.reduceat(np.take(distances, order, axis=1), starts, axis=1)

    def sums_from(queries: Array) -> Array:
        queries = to_host(queries)
        bytes_per_query = max(table.bytes_per_query(points), 32 * table.n_rows)
        sums = map_tiles(lambda part: of_tile(queries[part]), queries, bytes_per_query)
        return placed_like(np.concatenate(sums), like)

    return sums_from
