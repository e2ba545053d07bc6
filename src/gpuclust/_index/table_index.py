"""The searches of `neighbors.py`, by brute force on a table. A row's position is its own number."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpuclust._index.tables import Pairs, Table
from gpuclust._index.tree import BYTES_PER_PAIR, exactly_summable
from gpuclust._ops.shared.points import Points
from gpuclust._ops.shared.tree import NONE
from gpuclust._runtime.arrays import Array, HostArray
from gpuclust._runtime.memory import fits_memory, require_memory, tile_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import map_tiles, run_tiles

TILES_PER_WAVE = 16
MOST_KEPT_PAIRS = 1 << 23  # of a radius search, for the next one; with more, they are found again


class TableIndex:
    def __init__(self, table: Table, points: Points, labels: Array = None) -> None:
        self.table, self.points, self.labels = table, points, labels

    def within(self, limit: float, queries: Points | None = None) -> "TableBalls":
        return TableBalls(self.table, self._queries(queries), limit)

    def least_label_within(self, limit: float, queries: Points) -> HostArray:
        return self.within(limit, queries).least_of(self.labels)

    def k_nearest(self, k: int, queries: Points | None = None) -> tuple[HostArray, HostArray]:
        X = self._queries(queries)
        require_memory(32 * X.shape[0] * k, f"Finding {k:,} neighbours for each of {X.shape[0]:,} rows", X)
        values, rows = np.empty((X.shape[0], k)), np.empty((X.shape[0], k), np.int32)

        def fill(part: slice) -> None:
            found = self.table.nearest(X[part], k)
            starts = found.owners.searchsorted(np.arange(part.stop - part.start))
            chosen = np.lexsort((found.values, found.owners))[starts[:, None] + np.arange(k)]
            values[part], rows[part] = found.values[chosen], found.rows[chosen]

        map_tiles(fill, X, self.table.bytes_per_query(X))
        return values, rows

    def edge_search(self, floors: HostArray) -> "TableEdges":
        return TableEdges(self.table, self._queries(None), floors)

    def _queries(self, queries: Points | None) -> Array:
        return self.table.as_queries((self.points if queries is None else queries).X)


class TableBalls:
    def __init__(self, table: Table, queries: Array, limit: float, chosen: HostArray | None = None) -> None:
        """If some queries are chosen, the others find nothing."""
        self.table, self.queries, self.limit, self.chosen = table, queries, limit, chosen
        self._kept: list[Pairs] | None = None

    def weigh(self, weights: HostArray | None, enough: int) -> HostArray:
        totals = np.zeros(self.queries.shape[0])
        weights = None if weights is None else exactly_summable(weights, enough)
        for found in self._waves():
            totals += np.bincount(found.owners, None if weights is None else weights[found.rows], len(totals))
        return totals

    def link(self, members: HostArray) -> HostArray:
        sets = np.arange(n := len(members))
        for found in self._waves():
            ends = sets[found.owners], sets[found.rows]
            is_new = (ends[0] != ends[1]) & members[found.owners] & members[found.rows]
            links = coo_array((np.ones(is_new.sum(), bool), (ends[0][is_new], ends[1][is_new])), (n, n))
            sets = connected_components(links, directed=False)[1][sets] if links.nnz else sets
        labels = np.full(n, -1, np.int32)
        _, firsts, places = np.unique(sets[members], return_index=True, return_inverse=True)
        labels[members] = firsts.argsort().argsort()[places]
        return labels

    def spread(self, labels: HostArray) -> HostArray:
        wanted, spread = np.flatnonzero(labels < 0), labels.copy()
        if self._kept is not None:
            spread[wanted] = self.least_of(labels)[wanted]
        elif len(wanted):
            spread[wanted] = TableBalls(self.table, self.queries, self.limit, wanted).least_of(labels)[wanted]
        return spread

    def least_of(self, labels: HostArray) -> HostArray:
        """The least label in each ball, not counting -1; or -1."""
        least, offered = np.full(self.queries.shape[0], NONE, np.int32), np.where(labels < 0, NONE, labels)
        for found in self._waves():
            np.minimum.at(least, found.owners, offered[found.rows])
        return np.where(least == NONE, -1, least)

    def pairs(self, measures: bool) -> Pairs:
        waves, n_pairs = [], 0
        for found in self._waves():
            waves.append(found)
            n_pairs += len(found.rows)
            require_memory(BYTES_PER_PAIR * n_pairs, f"A result of {n_pairs:,} or more pairs within the radius", None)
        return Pairs(*map(np.concatenate, zip(*waves, strict=True)))

    def by_row(self, values: HostArray) -> HostArray:
        return values

    def _waves(self) -> Iterator[Pairs]:
        if self._kept is not None:
            yield from self._kept
            return

        numbers = np.arange(self.queries.shape[0]) if self.chosen is None else self.chosen

        def of_tile(part: slice) -> Pairs:
            found = self.table.within(self.queries[part if self.chosen is None else numbers[part]], self.limit)
            return found._replace(owners=numbers[part][found.owners])

        X, size = self.queries, self.table.bytes_per_query(self.queries)
        tiles, n_pairs = spans(len(numbers), tile_rows(X, size)), 0
        waves: list[Pairs] | None = []
        with progress("neighbours", -(-len(tiles) // TILES_PER_WAVE)) as advance:
            for wave in spans(len(tiles), TILES_PER_WAVE):
                by_tile = run_tiles(of_tile, X, tiles[wave], size * tiles[0].stop)
                found = Pairs(*map(np.concatenate, zip(*by_tile, strict=True)))
                n_pairs += len(found.rows)
                is_few = n_pairs <= MOST_KEPT_PAIRS and fits_memory(BYTES_PER_PAIR * n_pairs)
                waves = [*waves, found] if waves is not None and is_few else None
                yield found
                advance()
        self._kept = waves


class TableEdges:
    """As `EdgeSearch`. A row keeps its shortest edge until the other end joins its component."""

    def __init__(self, table: Table, X: Array, floors: HostArray) -> None:
        self.table, self.X, self.floors = table, X, floors
        self.components = np.arange(len(floors), dtype=np.int32)
        self.lengths, self.partners = floors.copy(), np.arange(len(floors))

    def shortest_edges(self, skipped: int) -> tuple[HostArray, HostArray, HostArray, HostArray]:
        components, (limits, _) = self.components, self._shortest_known()
        is_wanted = (components[self.partners] == components) & (self.lengths < limits[components])
        if len(wanted := np.flatnonzero(is_wanted & (components != skipped))):
            map_tiles(lambda part: self._search(wanted[part]), wanted, self.table.bytes_per_query(self.X))
        lengths, firsts = self._shortest_known()
        if np.isinf(np.delete(lengths, skipped)).any():
            raise ValueError(
                "The graph falls into parts with no stored distance between them. Build it with more neighbours, or "
                "cluster each part on its own."
            )
        reached = components[self.partners[firsts]]
        reached[skipped] = skipped
        return firsts, self.partners[firsts], lengths, reached

    def merge(self, numbers: HostArray, n_components: int) -> None:
        self.components = numbers[self.components]

    def _shortest_known(self) -> tuple[HostArray, HostArray]:
        known = np.where(self.components[self.partners] == self.components, np.inf, self.lengths)
        firsts = _least_of_each(known, self.components)
        return known[firsts], firsts

    def _search(self, own: HostArray) -> None:
        found = self.table.leaving(self.X[own], own, self.floors, self.components)
        found = found.where(self.components[own[found.owners]] != self.components[found.rows])
        lengths = np.maximum(found.values, np.maximum(self.floors[own[found.owners]], self.floors[found.rows]))
        best = _least_of_each(lengths, found.owners)
        self.lengths[own] = np.inf
        self.lengths[own[found.owners[best]]], self.partners[own[found.owners[best]]] = lengths[best], found.rows[best]


def _least_of_each(values: HostArray, owners: HostArray) -> HostArray:
    order = np.lexsort((values, owners))
    return order[np.diff(owners[order], prepend=-1) > 0]


def sums_by_group(
    table: Table, X: Array, as_distances: Callable[[Array], Array], weights: Array, groups: HostArray
) -> Callable[[HostArray], HostArray]:
    """A function from the table's own rows to their weighted sums of distances to each group. Groups have no gaps."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))

    def of_tile(own: HostArray) -> HostArray:
        distances = as_distances(table.values(X[own]))
        distances[np.arange(len(own)), own] = 0
        distances = distances if weights is None else distances * weights
        return np.add.reduceat(np.take(distances, order, axis=1), starts, axis=1)

    size = max(table.bytes_per_query(X), 32 * table.n_rows)
    return lambda queries: np.concatenate(map_tiles(lambda part: of_tile(queries[part]), queries, size))
