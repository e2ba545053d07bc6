"""Ward's method (Ward, 1963) in linear memory: each merge adds the least to the sum of squared distances to centres.

Two clusters that are each other's cheapest partners will merge sooner or later, because no other merge makes a cluster
cheaper for them than its cheaper half was. So each round merges all such *reciprocal* pairs at once, and only the
clusters that lost their partner search again.

Along a chain, or around a hub, a round finds few pairs. But a merge that is cheaper than a cluster's partner can't
involve that cluster. So the cheapest clusters are then merged on their own, up to the cost at which the others begin.
That repeats until they are few enough to be merged one at a time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.density.spanning_tree import shortest_first
from gpuclust._index.partners import find_partners
from gpuclust._ops import forests, linkage
from gpuclust._ops.forests import Edges
from gpuclust._ops.shared.rounding import FLOAT64_FLOOR, float64_tolerance
from gpuclust._ops.sums import label_moments
from gpuclust._runtime.arrays import (
    Array,
    as_float64,
    down_columns,
    map_arrays,
    namespace,
    placed_like,
    row_numbers,
    to_host,
)
from gpuclust._runtime.progress import progress
from gpuclust._runtime.scatter import least_at, written_at
from gpuclust._runtime.sorting import ranks_among
from gpuclust._runtime.tiles import take

FEW_CLUSTERS = 700  # are merged from the matrix of their costs; more spare rounds, but that work grows as their square
LEAST_PAIRS = 1 / 12  # for each cluster, in a round that repays its time; with fewer, the cheapest merge on their own
CHEAPEST_SHARE = 0.4  # of the clusters, which then do; with their partners they must stay fewer than all
GOLDEN_STEP = 0x9E3779B9  # 2³² over the golden ratio, whose multiples spread consecutive numbers evenly
UNKNOWN = -1  # in place of a partner that must be searched for


class Clusters(NamedTuple):
    """The clusters that are still apart."""

    names: Array  # an int32 row of each
    centers: Array  # float64
    weights: Array
    partners: Array  # the int32 place of each one's cheapest partner among these clusters, or UNKNOWN
    costs: Array  # of merging with that partner

    @classmethod
    def new(cls, names: Array, centers: Array, weights: Array) -> "Clusters":
        """Return clusters whose partners are not known."""
        xp = namespace(weights)
        return cls(names, centers, weights, xp.full_like(names, UNKNOWN), xp.zeros_like(weights))

    @property
    def n_clusters(self) -> int:
        return int(self.names.shape[0])

    def where(self, is_kept: Array) -> "Clusters":
        """Return the clusters that a mask chooses. Those whose partner is left out will have to search again."""
        xp = namespace(is_kept)
        (kept,) = xp.nonzero(is_kept)
        chosen = Clusters(*(take(field, kept) for field in self))
        new_places = xp.where(is_kept, ranks_among(is_kept), UNKNOWN)
        partners = xp.where(chosen.partners == UNKNOWN, UNKNOWN, xp.take(new_places, chosen.partners))
        return chosen._replace(partners=partners)

    def followed_by(self, *others: "Clusters") -> "Clusters":
        """Return these clusters and some others, whose partners are forgotten."""
        parts = self, *(Clusters.new(other.names, other.centers, other.weights) for other in others)
        return Clusters(*map(namespace(self.names).concat, zip(*parts, strict=True)))


def ward(X: Array, weights: Array) -> Edges:
    """Return Ward's merges of these dense rows, cheapest first. An edge's length is the merge's cost."""
    xp = namespace(X)
    merges: list[Edges] = []
    n_left = X.shape[0]
    with progress("Ward", n_left.bit_length()) as advance:

        def record(found: Edges) -> None:
            nonlocal n_left
            merges.append(found)
            n_before = n_left
            n_left -= found.lengths.shape[0]
            for _ in range(n_before.bit_length() - n_left.bit_length()):
                advance()

        _merge_up_to(math.inf, Clusters.new(xp.astype(row_numbers(X), xp.int32), near_origin(X), weights), record)
    return shortest_first(*merges, is_stable=True)  # among equal costs, a merge must follow those of its halves


def near_origin(X: Array) -> Array:
    """Return a float64 copy of the rows, less each column's offset, so that centres keep their digits.

    A column is moved only if all its values lie within a factor of 2 of each other. The subtraction is then exact.
    """
    xp = namespace(X)
    lows, highs = (as_float64(down_columns(extreme, X)) for extreme in (xp.min, xp.max))
    return as_float64(X) - xp.where((highs <= 2 * lows) | (lows >= 2 * highs), lows, 0.0)


def _merge_up_to(limit: float, clusters: Clusters, record: Callable[[Edges], None]) -> Clusters:
    """Make and record every merge that costs at most `limit`, and return the clusters that are left."""
    xp = namespace(clusters.weights)
    finished = []
    while clusters.n_clusters > FEW_CLUSTERS:
        clusters = _with_partners(clusters)
        if limit < math.inf and xp.any(is_finished := clusters.costs > limit):
            finished.append(clusters.where(is_finished))
            clusters = clusters.where(~is_finished)
            continue
        choosers = _reciprocal_choosers(clusters)
        if choosers.shape[0] >= LEAST_PAIRS * clusters.n_clusters:
            clusters = _merge_pairs(clusters, choosers, record)
        else:
            is_cheap, cheap_limit = _cheapest(clusters)
            merged = _merge_up_to(cheap_limit, clusters.where(is_cheap), record)
            clusters = clusters.where(~is_cheap).followed_by(merged)
    return _merge_few(limit, clusters, record).followed_by(*finished)


def _with_partners(clusters: Clusters) -> Clusters:
    """Return the clusters with every unknown partner found."""
    (seekers,) = namespace(clusters.partners).nonzero(clusters.partners == UNKNOWN)
    if seekers.shape[0] == 0:
        return clusters
    costs, partners = find_partners(clusters.centers, clusters.weights, seekers)
    return clusters._replace(
        partners=written_at(clusters.partners, seekers, partners), costs=written_at(clusters.costs, seekers, costs)
    )


def _reciprocal_choosers(clusters: Clusters) -> Array:
    """Return one cluster from each of some disjoint pairs whose merge is the cheapest for both.

    Where costs tie, as on a grid, such pairs overlap. Each then draws a fixed lot, and is taken if that is the lowest
    at both its ends. Taking the lowest place instead would merge a line of equal gaps only from one end.
    """
    xp = namespace(clusters.costs)
    (choosers,) = xp.nonzero(clusters.costs <= xp.take(clusters.costs, clusters.partners))
    ends = choosers, xp.take(clusters.partners, choosers)
    lots = (choosers * GOLDEN_STEP) % 2**32  # all different, because the step is odd
    lowest = xp.minimum(*(least_at(end, lots, clusters.n_clusters, 2**32) for end in ends))
    return choosers[(xp.take(lowest, ends[0]) == lots) & (xp.take(lowest, ends[1]) == lots)]


def _merge_pairs(clusters: Clusters, choosers: Array, record: Callable[[Edges], None]) -> Clusters:
    """Merge each of these clusters with its partner, and return all the clusters that are then left."""
    xp = namespace(choosers)
    names, centers, weights, partners, costs = clusters
    chosen = xp.astype(xp.take(partners, choosers), choosers.dtype)
    is_heavier = xp.take(weights, choosers) >= xp.take(weights, chosen)
    heavy = xp.where(is_heavier, choosers, chosen)
    light = xp.where(is_heavier, chosen, choosers)
    record(Edges(xp.take(costs, choosers), xp.take(names, heavy), xp.take(names, light)))

    # The new centre is measured from the heavier one, so that a light but distant cluster can't swamp its digits.
    together = xp.take(weights, heavy) + xp.take(weights, light)
    moved = take(centers, heavy)
    moved += (take(centers, light) - moved) * (xp.take(weights, light) / together)[:, None]
    is_unmerged = written_at(xp.ones_like(names, dtype=xp.bool), xp.concat([heavy, light]), False)
    return clusters.where(is_unmerged).followed_by(Clusters.new(xp.take(names, heavy), moved, together))


def _cheapest(clusters: Clusters) -> tuple[Array, float]:
    """Return a mask of the clusters with the cheapest partners, and a cost under which none of the others merges."""
    xp = namespace(clusters.costs)
    count = math.ceil(CHEAPEST_SHARE * clusters.n_clusters)
    by_cost = xp.argsort(clusters.costs, stable=True)
    cheapest = by_cost[:count]
    is_cheap = written_at(xp.zeros_like(clusters.names, dtype=xp.bool), cheapest, True)
    is_cheap = written_at(is_cheap, xp.take(clusters.partners, cheapest), True)  # which a tie may have left out
    return is_cheap, float(clusters.costs[by_cost[count]])


def _merge_few(limit: float, clusters: Clusters, record: Callable[[Edges], None]) -> Clusters:
    """Do the work of `_merge_up_to` for a few clusters, one merge at a time on the host."""
    if clusters.n_clusters < 2:
        return clusters
    names, centers, weights = map(to_host, (clusters.names, clusters.centers, clusters.weights))
    costs = linkage.ward_cost(linkage.all_squared_distances(centers, centers), weights[:, None], weights)
    # These distances may be rounded otherwise, and the pair whose cost set the limit must still merge.
    limit = limit * (1 + float64_tolerance(centers.shape[1])) + FLOAT64_FLOOR
    found = linkage.kernels_like(weights).merge_by_chain(costs, weights.copy(), linkage.Rule.WARD, limit)

    roots = forests.kernels_like(weights).lowest_connected(len(names), found.firsts, found.seconds)
    left, labels = np.unique_inverse(roots)
    merged = label_moments(centers, weights, labels.astype(np.int32), len(left))
    results = Edges(found.lengths, names[found.firsts], names[found.seconds]), names[left], merged.means, merged.weights
    merges, *fields = map_arrays(lambda x: placed_like(x, clusters.centers), results)
    record(merges)
    return Clusters.new(*fields)
