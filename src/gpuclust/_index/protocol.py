"""What every neighbour index offers. The tree, the table and the index of long integers all meet it.

Searches compare *squared distances* between points. Where a metric is no Euclidean distance between points, its own
distances stand in their place. Every decision is the reference's, and what an index stores is linear in its rows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from gpuclust._index.points import SearchPoints
from gpuclust._ops.forests import Edges
from gpuclust._runtime.arrays import Array, namespace, row_numbers
from gpuclust._runtime.memory import require_memory, tile_rows
from gpuclust._runtime.progress import progress
from gpuclust._runtime.settings import settings
from gpuclust._runtime.threads import long_step, spans
from gpuclust._runtime.tiles import map_tiles

BYTES_PER_PAIR = 48  # of a radius search's result, while its pairs are listed, sorted and measured
BYTES_PER_NEIGHBOR = 32  # of a search for the k nearest, for each query and each of its k neighbours
# How many neighbours are held at once for each row of the index. Longer lists are found for a batch of rows at a time.
HELD_NEIGHBORS = 32
BYTES_PER_HELD_NEIGHBOR = 96  # memory for one neighbour of one query, with all that is worked out from it


class Pairs(NamedTuple):
    """Pairs of a query and a row of the index, in order of the query and then of the row."""

    owners: Array  # the queries' numbers, as int64
    rows: Array
    values: Array  # their squared distances, or None if those were not asked for

    def where(self, chosen: Array) -> "Pairs":
        """Return the pairs that a mask chooses."""
        if namespace(chosen).all(chosen):
            return self
        return long_step(lambda: Pairs(*(x if x is None else x[chosen] for x in self)), chosen)


class NearestRows(NamedTuple):
    """The nearest rows of each of an index's own rows, as `k_nearest` returns them."""

    squared: Array
    rows: Array


class BallSearch(Protocol):
    """Searches within one radius of each query. A query's *ball* is the rows within that radius, the edge included.

    Most answer *by position*, in the index's own order, and take earlier answers in that order. On large data,
    reordering costs as much as a search, so `by_row` does it only at the end.
    """

    def weigh(self, weights: Array | None, enough: int) -> Array:
        """Return the weight in each ball, counted at least as far as `enough`. The weights are by row."""

    def link(self, members: Array) -> Array:
        """Return the connected components of the rows in the mask `members`, where rows in one another's balls link.

        The queries must be the index's own rows. Components are numbered from 0, in order of their first rows, and rows
        that are not members get -1.
        """

    def spread(self, labels: Array) -> Array:
        """Return the int32 labels of the index's own rows, with each -1 replaced by the least label in its ball."""

    def pairs(self, measures: bool) -> Pairs:
        """Return every query with each row in its ball, and their squared distances if `measures` is set."""

    def by_row(self, values: Array) -> Array:
        """Return per-query values, which are given by position, in the queries' original order."""


class EdgeSearch(Protocol):
    """Components of the index's rows, which start as one row each, and the shortest edges that leave them.

    An edge's length is its squared distance, or either end's floor if that is more. Any of equal edges may be found.
    """

    def shortest_edges(self, skipped: int) -> tuple[Edges, Array]:
        """Return each component's shortest edge, and the int32 component that it reaches, on the floors' device.

        The skipped component is given an edge that reaches itself.
        """

    def merge(self, numbers: Array, n_components: int) -> None:
        """Give each component a new int32 number, so that those with one number become one component."""


class NeighborIndex(Protocol):
    """Searches among some points. Where no queries are given, they are those points, and each counts itself.

    Threads may share an index. Its points must not change.
    """

    @property
    def points(self) -> SearchPoints:
        """The points that are searched."""

    @property
    def labels(self) -> Array:
        """An int32 label for each of the points, or None."""

    def within(self, squared_radius: float, queries: SearchPoints | None = None) -> BallSearch:
        """Prepare searches within this radius of each query."""

    def least_label_within(self, squared_radius: float, queries: SearchPoints) -> Array:
        """Return the least of the index's labels in each query's ball, or -1 if the ball is empty."""

    def k_nearest(self, k: int, queries: SearchPoints | None = None) -> tuple[Array, Array]:
        """Return the float64 squared distances and the int32 indices of each query's k nearest rows, nearest first.

        Ties go to the lowest index. Where a graph stores fewer than k, the rest are infinity and -1.
        """

    @property
    def n_nearest_for_edges(self) -> int:
        """How many of each row's nearest rows are worth passing to `edge_search`. It may be 0."""

    def edge_search(self, floors: Array, nearest: NearestRows | None = None) -> EdgeSearch:
        """Prepare the search for a minimum spanning tree, with a floor under the length of each row's edges.

        A row whose shortest edge is sure to lead to one of its `nearest` rows need not search.
        """


def require_room_for_neighbors(queries: SearchPoints, k: int) -> None:
    """Refuse a search for the k nearest whose result would not fit."""
    purpose = f"Finding {k:,} neighbours for each of {queries.n_rows:,} rows"
    require_memory(BYTES_PER_NEIGHBOR * queries.n_rows * k, purpose, queries.X)


def nearest_in_batches(index: NeighborIndex, k: int, queries: SearchPoints | None) -> Iterator[tuple[Array, Array]]:
    """Yield the squared distances and the numbers of the k nearest rows, for one batch of queries at a time.

    The batches are sized so that memory doesn't grow with k. If `queries` is None, they are the index's own rows.
    """
    asking = index.points if queries is None else queries
    affordable = (settings().memory_limit or math.inf) // (4 * BYTES_PER_HELD_NEIGHBOR)
    held = min(HELD_NEIGHBORS * index.points.n_rows, affordable)
    size = max(int(held) // k, tile_rows(asking.X, BYTES_PER_HELD_NEIGHBOR * k))
    if size >= asking.n_rows:
        yield index.k_nearest(k, queries)
        return
    batches = spans(asking.n_rows, size)
    with progress("neighbours", len(batches)) as advance:
        for batch in batches:
            yield index.k_nearest(k, asking.take(batch))
            advance()


def without_self(squared: Array, indices: Array) -> tuple[Array, Array]:
    """Remove each row from its own k + 1 nearest neighbours, and return the other k.

    A row need not come first, since ties go to the lowest index. If its copies crowd it out, the last neighbour goes.
    """
    xp = namespace(indices)
    own = row_numbers(indices)[:, None]
    k = indices.shape[1] - 1
    kept_squared = xp.empty_like(squared[:, :k])
    kept_indices = xp.empty_like(indices[:, :k])

    def fill(part: slice) -> None:
        is_itself = indices[part, :-1] == own[part, :]
        is_before = xp.cumulative_sum(xp.astype(is_itself, xp.int8), axis=1, dtype=xp.int8) == 0
        kept_squared[part, :] = xp.where(is_before, squared[part, :-1], squared[part, 1:])
        kept_indices[part, :] = xp.where(is_before, indices[part, :-1], indices[part, 1:])

    map_tiles(fill, indices, 16 * k)
    return kept_squared, kept_indices


def exactly_summable(weights: Array, enough: int) -> Array:
    """Return weights whose sums are exact up to `enough`, so that the order of adding changes no decision.

    Each is capped at `enough`, and rounded up to a multiple of a small power of two.
    """
    xp = namespace(weights)
    grain = math.ldexp(1, enough.bit_length() - 52)
    return xp.ceil(xp.where(weights < float(enough), weights, float(enough)) / grain) * grain
