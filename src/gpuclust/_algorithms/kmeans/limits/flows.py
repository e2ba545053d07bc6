"""The primal-dual method for a transportation problem whose costs are whole numbers.

Every row is kept in a cluster of least priced cost, while the sizes are brought within the limits. Each round works on
a graph of the clusters, in which an edge from a to b is as long as the least that a row of a would lose by moving to b.
Shortest paths change the prices until some paths from a surplus to a deficit cost nothing, and a maximum flow moves as
many rows along those as it can. So each round removes at least one row of surplus.

Each cluster has a *quota* within the limits, and its surplus is its size less its quota. One more node, the *pool*,
trades quota: a path into it raises a cluster's quota, and a path out of it lowers one. Its price is 0. So only a full
cluster ends with a positive price, and only one of the least size with a negative price.

The graph is on the host. All arithmetic is on whole numbers in float64, so it is exact.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, maximum_flow

from gpuclust._algorithms.kmeans.limits.sizes import SizeLimits, cluster_sizes
from gpuclust._algorithms.kmeans.sample import GOLDEN_STEP
from gpuclust._runtime.arrays import Array, HostArray, namespace, placed_like, row_numbers, to_host
from gpuclust._runtime.scatter import least_at, written_at
from gpuclust._runtime.sorting import sort_by_label

# A table over all pairs of clusters may have this many cells for each bid. Past that, sorting the bids is quicker.
CELLS_PER_BID = 16
# The lots among which a row's bids draw. With fewer, its first bid would win too often.
N_LOTS = 64


class Bids(NamedTuple):
    """The clusters that some rows may join. The first bids are the rows' present clusters, in order."""

    n_rows: int
    rows: Array
    clusters: Array  # as int64
    margins: Array  # by how much the priced cost exceeds the row's least, in units; the method rounds these down


class _Edges(NamedTuple):
    """Some edges of the graph."""

    numbers: HostArray
    lengths: HostArray
    capacities: HostArray


class Flows:
    """Rows that each hold one of their bids, and the prices under which no other bid of theirs is cheaper."""

    def __init__(self, bids: Bids, sizes: HostArray, prices: HostArray, limits: SizeLimits) -> None:
        """Give each row a cheapest bid. `sizes` count all rows under the first bids, and `prices` are whole units."""
        xp = self.xp = namespace(bids.rows)
        self.bids = bids
        self.limits = limits
        self.k = len(sizes)
        self.prices = prices
        self.priced = xp.floor(bids.margins)
        self._remainders = bids.margins - self.priced
        (cheapest,) = xp.nonzero(self.priced == 0)
        # Each row holds its first bid of those, so it stays in its cluster if that is one.
        self.held = least_at(xp.take(bids.rows, cheapest), cheapest, bids.n_rows, bids.rows.shape[0])
        self._other_sizes = sizes - cluster_sizes(bids.clusters[: bids.n_rows], self.k)
        self._count()
        self.quotas = limits.quotas(self.sizes, prices)
        self.n_rounds = 0

    @property
    def surpluses(self) -> HostArray:
        """The surplus of each cluster, and last of the pool. A deficit is negative, and they sum to 0."""
        surpluses = self.sizes - self.quotas
        return np.append(surpluses, -surpluses.sum())

    @property
    def surplus(self) -> int:
        """The total of the surpluses, which is 0 once the problem is solved."""
        return int(self.surpluses.clip(min=0).sum())

    def run_round(self, longest: float) -> bool:
        """Change the prices and move rows. Return False, and move none, if that needs a path longer than `longest`."""
        xp = self.xp
        self.n_rounds += 1
        leaving = xp.take(self.labels, self.bids.rows)
        edges = leaving * (self.k + 1) + self.bids.clusters  # an edge's number gives both of its ends
        if not self._reprice(edges, longest):
            return False
        (free,) = xp.nonzero((self._losses() == 0) & (leaving != self.bids.clusters))
        offers = self._one_for_each_row(free)
        self._move(offers, xp.take(edges, offers))
        return True

    def _count(self) -> None:
        """Find the rows' labels and the clusters' sizes from the bids that are held."""
        self.labels = self.xp.take(self.bids.clusters, self.held)
        self.sizes = self._other_sizes + cluster_sizes(self.labels, self.k)

    def _losses(self) -> Array:
        """Return what each bid's row would lose by changing to it."""
        return self.priced - self.xp.take(self.xp.take(self.priced, self.held), self.bids.rows)

    def _pool_edges(self) -> _Edges:
        """Return the edges into and out of the pool along which quota can still move."""
        clusters = np.arange(self.k)
        numbers = np.concatenate([clusters * (self.k + 1) + self.k, self.k * (self.k + 1) + clusters])
        lengths = np.concatenate([-self.prices, self.prices])
        capacities = np.concatenate([self.limits.most - self.quotas, self.quotas - self.limits.least])
        return _Edges(*(x[capacities > 0] for x in (numbers, lengths, capacities)))

    def _reprice(self, edges: Array, longest: float) -> bool:
        """Change the prices so that the shortest paths between surpluses and deficits have length 0.

        Odd rounds give each surplus a path to the nearest deficit, and even rounds give each deficit a path from the
        nearest surplus. If a path is longer than `longest`, prices change by no more than that, and this returns False.
        """
        n_nodes = self.k + 1
        pool = self._pool_edges()
        numbers, lengths = _least_by_edge(edges, self._losses(), n_nodes**2)
        tails, heads = np.divmod(np.concatenate([numbers, pool.numbers]), n_nodes)
        lengths = np.concatenate([lengths, pool.lengths])
        surpluses = self.surpluses
        if self.n_rounds % 2:
            rises = _distances(heads, tails, lengths, surpluses < 0)
            farthest = rises[surpluses > 0].max()
            rises = rises.clip(max=min(farthest, longest))
        else:
            falls = _distances(tails, heads, lengths, surpluses > 0)
            farthest = falls[surpluses < 0].max()
            rises = -falls.clip(max=min(farthest, longest))
        is_free = lengths + rises[heads] == rises[tails]
        hops = _distances(heads[is_free], tails[is_free], np.ones(is_free.sum()), surpluses < 0)
        self._hops = hops.clip(max=n_nodes).astype(np.int64)  # the fewest free edges from each node to a deficit
        rises = rises[:-1] - rises[-1]  # which keeps the pool's price at 0
        self.prices = self.prices + rises
        self.priced += self.xp.take(placed_like(rises, edges), self.bids.clusters)
        return bool(farthest <= longest)

    def _one_for_each_row(self, free: Array) -> Array:
        """Return one of each row's `free` bids, since a row can't move two ways. A free bid loses nothing.

        A row takes the cluster that is the fewest free edges from a deficit, so no path is cut. Lots break ties.
        """
        xp = self.xp
        rows = xp.take(self.bids.rows, free)
        hops = xp.take(placed_like(self._hops, free), xp.take(self.bids.clusters, free))
        ranks = (hops * N_LOTS + draw_lots(free, self.n_rounds, N_LOTS)) * free.shape[0] + row_numbers(free)
        return free[xp.take(least_at(rows, ranks, self.bids.n_rows, 2**62), rows) == ranks]

    def _move(self, offers: Array, edges: Array) -> None:
        """Send a maximum flow from the surpluses to the deficits, by these bids and the pool's edges of length 0.

        Where an edge needs only some of its rows, those move that lose least before rounding.
        """
        xp = self.xp
        rows = xp.take(self.bids.rows, offers)
        losses = xp.take(self._remainders, offers) - xp.take(self._remainders, xp.take(self.held, rows))
        numbers, groups = xp.unique_inverse(edges)
        order, starts = sort_by_label(groups, numbers.shape[0], within=xp.argsort(losses, stable=True))
        starts = to_host(starts)

        pool = self._pool_edges()
        is_free = pool.lengths == 0
        numbers = np.concatenate([to_host(numbers), pool.numbers[is_free]])
        tails, heads = np.divmod(numbers, self.k + 1)
        capacities = np.concatenate([np.diff(starts), pool.capacities[is_free]])
        amounts = _maximum_flow(tails, heads, capacities, self.surpluses)

        self.quotas[tails[heads == self.k]] += amounts[heads == self.k]
        self.quotas[heads[tails == self.k]] -= amounts[tails == self.k]
        stops = placed_like(starts[:-1] + amounts[: len(starts) - 1], offers)
        movers = order[row_numbers(order) < xp.take(stops, xp.take(groups, order))]
        self.held = written_at(self.held, xp.take(rows, movers), xp.take(offers, movers))
        self._count()


def draw_lots(numbers: Array, seed: int, n_lots: int) -> Array:
    """Return a whole number under `n_lots` for each int64 in `numbers`, which looks random. Products wrap around."""
    mixed = (numbers + (seed << 32)) * GOLDEN_STEP
    return (((mixed ^ (mixed >> 29)) * GOLDEN_STEP) >> 32) % n_lots


def _least_by_edge(edges: Array, values: Array, n_possible: int) -> tuple[HostArray, HostArray]:
    """Return the distinct numbers in `edges`, and the least of each one's values, on the host."""
    xp = namespace(edges)
    if n_possible > CELLS_PER_BID * edges.shape[0]:
        numbers, groups = xp.unique_inverse(edges)
        return to_host(numbers), to_host(least_at(groups, values, numbers.shape[0], math.inf))
    table = least_at(edges, values, n_possible, math.inf)
    (numbers,) = xp.nonzero(table < math.inf)
    return to_host(numbers), to_host(xp.take(table, numbers))


def _graph(tails: HostArray, heads: HostArray, values: HostArray, n_nodes: int) -> csr_array:
    """Return a directed graph as SciPy takes it. An edge whose value is 0 is kept."""
    order = np.argsort(tails * n_nodes + heads, stable=True)
    starts = np.searchsorted(tails[order], np.arange(n_nodes + 1))
    return csr_array((values[order], heads[order].astype(np.int32), starts.astype(np.int32)), (n_nodes, n_nodes))


def _distances(tails: HostArray, heads: HostArray, lengths: HostArray, is_origin: HostArray) -> HostArray:
    """Return the length of the shortest path to each node from any origin, or infinity if there is none."""
    return dijkstra(_graph(tails, heads, lengths, len(is_origin)), indices=np.flatnonzero(is_origin), min_only=True)


def _maximum_flow(tails: HostArray, heads: HostArray, capacities: HostArray, surpluses: HostArray) -> HostArray:
    """Return the amount on each edge in a maximum flow from the nodes with a surplus to those with a deficit."""
    source, sink = len(surpluses), len(surpluses) + 1
    nodes = np.flatnonzero(surpluses)
    is_giver = surpluses[nodes] > 0
    graph = _graph(
        np.concatenate([tails, np.where(is_giver, source, nodes)]),
        np.concatenate([heads, np.where(is_giver, nodes, sink)]),
        np.concatenate([capacities, np.abs(surpluses[nodes])]).astype(np.int32),
        sink + 1,
    )
    return np.maximum(maximum_flow(graph, source, sink).flow[tails, heads], 0)  # SciPy nets opposite edges
