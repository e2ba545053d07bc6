"""What it costs to give a row to a centre, and the few centres that are worth considering for each row.

A row's *cost* in a cluster is its weight times the reference's squared distance to the centre. Its *priced cost* adds
the cluster's price. Arrays with several clusters for each row have shape (slots, rows).
"""

import math
from typing import NamedTuple

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.sparse import hold
from gpuclust._index.centers import PreparedCenters
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._runtime.arrays import Array, as_float64, contiguous, device_of, namespace, take_rows
from gpuclust._runtime.memory import require_memory, tile_rows
from gpuclust._runtime.scatter import written_at
from gpuclust._runtime.sorting import ranks_among, sort_by_label
from gpuclust._runtime.sparse import values_per_row
from gpuclust._runtime.threads import spans
from gpuclust._runtime.tiles import map_tiles

# The centres on a row's shortlist. More make each iteration slower, and need listing afresh less often.
LISTED = 6
# A bound on the relative error of the square of a float64 distance from `PreparedCenters.distances`.
FILTER_ERROR = 1e-8
# The working memory that a fit usually needs for each row.
BYTES_PER_ROW = 700


class Shortlist(NamedTuple):
    """Each row's cheapest clusters at some prices."""

    clusters: Array  # (slots, rows), in order of index
    cheapest: Array  # the cheapest one of all
    floors: Array  # no cluster that is left out has a lower priced cost


class Members:
    """The rows that the limits count, which are those of positive weight. They are not copied."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.count = rows.n_present
        self.device = device_of(rows.X)
        self._numbers = rows.present_numbers()

    def sample(self, places: Array) -> "Members":
        """Return a copy of the members at these places."""
        block = self.rows.whole.take(self.rows.xp.take(self._numbers, places))
        return Members(hold(block.X, None if block.weights is None else self.rows.at_given_weights(block.weights)))

    def values_at(self, places: Array) -> Array:
        """Return the values of a few members, as a dense matrix."""
        return self.rows.whole.values_at(self.rows.xp.take(self._numbers, places))

    def for_all_rows(self, labels: Array) -> Array:
        """Return the members' labels with an arbitrary one added for each row of weight 0."""
        if self.rows.weights is None or self.count == self.rows.n_rows:
            return labels
        return self.rows.xp.take(labels, ranks_among(self.rows.weights > 0) % self.count)

    def labels_of_all(self, labels: Array, centers: Array) -> Array:
        """Return the members' labels, with the nearest centre added for each row of weight 0."""
        if self.count == self.rows.n_rows:
            return labels
        return written_at(PreparedCenters(centers).nearest(self.rows.whole.exact_values), self._numbers, labels)

    def costs(self, centers: Array, clusters: Array) -> Array:
        """Return each member's cost in each of its `clusters`."""
        xp = self.rows.xp
        costs = xp.empty(clusters.shape, dtype=xp.float64, device=self.device)

        def fill(part: slice) -> None:
            tile = self._tile(part)
            for slot in range(clusters.shape[0]):
                costs[slot, part] = _costs(tile, centers, clusters[slot, part])

        map_tiles(fill, self._numbers, 8 * self.rows.values_per_row + 32)
        return costs

    def shortlist(self, centers: Array, prices: Array) -> Shortlist:
        """Compare every member with every centre, and list those of least priced cost. Ties go to the lowest index."""
        xp = self.rows.xp
        prepared = PreparedCenters(centers)
        listed = Shortlist(
            clusters=xp.empty((min(LISTED, prepared.count), self.count), dtype=xp.int32, device=self.device),
            cheapest=xp.empty(self.count, dtype=xp.int32, device=self.device),
            floors=xp.empty(self.count, dtype=xp.float64, device=self.device),
        )

        def fill(part: slice) -> None:
            for whole, of_tile in zip(listed, _shortlist(self._tile(part), prepared, prices), strict=True):
                whole[..., part] = of_tile

        map_tiles(fill, self._numbers, 32 * (prepared.count + self.rows.values_per_row))
        return listed

    def _tile(self, part: slice) -> Block:
        """Return a run of the members, which is a copy only if rows of weight 0 may lie among them."""
        whole = self.rows.whole
        return whole.part(part) if self.count == whole.n_rows else whole.take(self._numbers[part])


def members_of(rows: Dataset) -> Members:
    """Return the rows that limits count, or refuse rows that are not in memory, or that leave too little of it."""
    if not isinstance(rows, Rows):
        raise ValueError(
            "size_min and size_max need all of X in memory, but it is a Dask array or too large to hold. "
            "Load it first, or fit on a sample with limits in proportion."
        )
    require_memory(BYTES_PER_ROW * rows.n_present, f"Limiting the sizes of {rows.n_present:,} rows' clusters", rows.X)
    return Members(rows)


def _costs(tile: Block, centers: Array, labels: Array) -> Array:
    """Return each row's cost in the cluster of its label."""
    squared = squared_distance_to_own(tile.X, centers, contiguous(labels))
    return squared if tile.weights is None else squared * tile.weights


def _shortlist(tile: Block, centers: PreparedCenters, prices: Array) -> Shortlist:
    """Return the shortlists of a tile of rows. Quick distances rule out most centres, and the reference decides."""
    xp = namespace(prices)
    length = min(LISTED, centers.count)
    rough = centers.distances(as_float64(tile.X))
    rough *= rough
    if tile.weights is not None:
        rough *= tile.weights[:, None]
    ceilings = xp.sort(rough * (1 + FILTER_ERROR) + prices, axis=1, stable=False)[:, length - 1]
    rough *= 1 - FILTER_ERROR
    rough += prices
    (pairs,) = xp.nonzero(xp.reshape(rough <= ceilings[:, None], (-1,)))
    rows = pairs // centers.count
    clusters = xp.astype(pairs - rows * centers.count, xp.int32)
    if pairs.shape[0] > length * tile.n_rows:
        clusters = xp.take(clusters, _cheapest_pairs(tile, centers.centers, prices, rows, clusters, length))

    clusters = contiguous(xp.reshape(clusters, (-1, length)).T)
    priced = xp.stack([_costs(tile, centers.centers, clusters[slot, :]) for slot in range(length)])
    priced += take_rows(prices, clusters)
    cheapest = xp.take_along_axis(clusters, xp.argmin(priced, axis=0, keepdims=True), axis=0)[0, :]
    floors = xp.max(priced, axis=0)
    return Shortlist(clusters, cheapest, floors if length < centers.count else xp.full_like(floors, math.inf))


def _cheapest_pairs(tile: Block, centers: Array, prices: Array, rows: Array, clusters: Array, length: int) -> Array:
    """Return the places of each row's `length` cheapest pairs, in rising order, among pairs of a row and a cluster."""
    xp = namespace(prices)
    priced = xp.take(prices, clusters)
    for part in spans(rows.shape[0], tile_rows(prices, 16 * values_per_row(tile.X))):
        priced[part] += _costs(tile.take(rows[part]), centers, clusters[part])
    order, starts = sort_by_label(rows, tile.n_rows, within=xp.argsort(priced, stable=True))
    firsts = starts[:-1][:, None] + xp.arange(length, device=device_of(starts))
    return xp.sort(xp.take(order, xp.reshape(firsts, (-1,))), stable=False)
