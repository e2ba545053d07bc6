"""The merges that each linkage makes of some rows. Their edges join rows by number, and their lengths are heights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gpuclust._algorithms.agglomerative.connectivity import connected, ward_along
from gpuclust._algorithms.agglomerative.tree import children_of, node_parents
from gpuclust._algorithms.agglomerative.ward import ward
from gpuclust._algorithms.density.reachability import index_of_distances
from gpuclust._algorithms.density.spanning_tree import cores_for_spanning_tree, shortest_first, spanning_tree
from gpuclust._data.dataset import Block
from gpuclust._data.distances import check_complete
from gpuclust._data.in_memory import Rows
from gpuclust._index.protocol import NeighborIndex
from gpuclust._index.repeats import Repeats, copies_on_every_path
from gpuclust._model.metrics import Metric
from gpuclust._ops import forests, linkage
from gpuclust._ops.forests import Edges
from gpuclust._ops.linkage import Rule
from gpuclust._runtime.arrays import Array, HostArray, as_float64, map_arrays, namespace, row_numbers, to_host
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.scatter import chain_ends
from gpuclust._runtime.tiles import map_tiles

LIGHTEST = 1e-290  # beside a heaviest weight near 1; lighter rows count as this, so that reciprocals stay finite
WARD_COPIES = 4  # of the centres, in float64, that a round of Ward's method holds at once
WARD_BYTES_PER_ROW = 500  # besides those, mostly for the lists of nearest centres


@dataclass
class Members:
    """The rows that a linkage merges: those of positive weight, less any repeats, which add to their first copy."""

    rows: Rows
    metric: Metric
    present: Array  # the numbers of the rows of positive weight
    repeats: Repeats  # among those

    @classmethod
    def of(cls, rows: Rows, metric: Metric, linkage_name: str, has_links: bool) -> "Members":
        """Return the members. Ward's rounds must meet no repeats, and in a graph, copies need not be linked."""
        present = rows.present_numbers()
        repeats = None
        if not (has_links or metric.is_given):
            block = rows.whole if rows.n_present == rows.n_rows else rows.whole.take(present)
            repeats = copies_on_every_path(block.exact_values) if linkage_name == "ward" else metric.repeats(block)
        return cls(rows, metric, present, repeats or Repeats(row_numbers(present), row_numbers(present)))

    @cached_property
    def numbers(self) -> Array:
        """The members' row numbers, as int32."""
        return self.rows.xp.astype(self.rows.xp.take(self.present, self.repeats.firsts), self.rows.xp.int32)

    @cached_property
    def weights(self) -> Array:
        """The members' weights, with those of their repeats, at the scale at which the rows hold theirs."""
        weights = self.repeats.totals(self.rows.present(self.rows.weights))
        return self.rows.xp.where(weights < LIGHTEST, LIGHTEST, weights)

    @cached_property
    def block(self) -> Block:
        """A copy of the members' rows. Precomputed distances have none."""
        return self.rows.whole.take(self.numbers)

    @cached_property
    def index(self) -> NeighborIndex:
        if self.metric.is_given:
            return index_of_distances(self.rows, self.metric, self.numbers)
        return self.metric.index(self.metric.search_points(self.block))

    @cached_property
    def exact_block(self) -> Block:
        """The members' rows, moved so that any long integers lose as little as possible in float64."""
        exact = self.metric.exact_rows(self.rows)
        return self.block if exact is self.rows else exact.whole.take(self.numbers)


def single_linkage(members: Members) -> Edges:
    """Return the edges of the minimum spanning tree, shortest first."""
    cores, nearest = cores_for_spanning_tree(members.index, None, 1)  # which are all 0
    edges = _with_fixed_ties(spanning_tree(members.index, cores, nearest))
    return edges._replace(lengths=members.metric.from_squares(edges.lengths))


def _with_fixed_ties(edges: Edges) -> Edges:
    """Return merges that make the same clusters at every height, whichever of some equal edges a search has found.

    The clusters that meet at one height join the one with the lowest row, in the order of their own lowest rows.
    """
    xp = namespace(edges.lengths)
    n_merges = edges.lengths.shape[0]
    if not xp.any(edges.lengths[1:] == edges.lengths[:-1]):
        return edges
    n_rows = n_merges + 1
    parents = node_parents(edges)
    nodes = xp.astype(row_numbers(parents), xp.int32)
    lowest_rows = forests.kernels_like(parents).subtree_least(parents, nodes, 2 * n_rows)
    children = children_of(parents)
    joiners = xp.maximum(xp.take(lowest_rows, children[:, 0]), xp.take(lowest_rows, children[:, 1]))

    merges = nodes[:n_merges]
    next_merges = xp.maximum(parents[n_rows:] - n_rows, merges)  # the root has none
    last_at_height = chain_ends(xp.where(xp.take(edges.lengths, next_merges) == edges.lengths, next_merges, merges))
    joined = Edges(edges.lengths, xp.take(lowest_rows, last_at_height + n_rows), joiners)
    by_joiner = xp.argsort(joiners, stable=False)
    return shortest_first(Edges(*(xp.take(field, by_joiner) for field in joined)), is_stable=True)


def ward_linkage(members: Members) -> Edges:
    """Return Ward's merges, lowest first. Rows that have no dense points, as sparse ones don't, go through a matrix."""
    block = members.exact_block
    if members.metric.table(members.metric.search_points(block.part(slice(0, 1)))) is not None:
        return _with_ward_heights(members, _by_matrix(members, Rule.WARD))
    return _with_ward_heights(members, ward(_dense_points(members, block.X), members.weights))


def linked_ward(members: Members, links: csr_array) -> tuple[Edges, int]:
    """Return Ward's merges along these links, in order, and the number of components that the links leave."""
    rows = members.metric.exact_rows(members.rows)
    rows.check_resolved(0.0)
    rows = rows if members.metric.is_embedded else rows.on_used_columns()
    _require_room_for_centers(members, rows.n_features)
    X = to_host(members.metric.points(rows.whole.values_at(members.numbers)))
    links, n_components = connected(links, X)
    merges = map_arrays(rows.on_device, ward_along(links, X, to_host(members.weights)))
    return _with_ward_heights(members, merges), n_components


def _dense_points(members: Members, X: Array) -> Array:
    _require_room_for_centers(members, X.shape[1])
    return members.metric.points(X)


def _require_room_for_centers(members: Members, n_features: int) -> None:
    count = members.numbers.shape[0]
    n_bytes = count * (8 * WARD_COPIES * n_features + WARD_BYTES_PER_ROW)
    require_memory(n_bytes, f"Ward's method on {count:,} rows of {n_features:,} features", members.rows.X)


def _with_ward_heights(members: Members, merges: Edges) -> Edges:
    """Return merges with their costs turned into SciPy's heights, at which two single rows merge at their distance."""
    unit = members.rows.at_given_weights(1.0)
    return merges._replace(lengths=members.rows.xp.sqrt(2 * merges.lengths) * unit**0.5)


def matrix_linkage(members: Members, linkage_name: str) -> Edges:
    """Return the merges of average or complete linkage, lowest first."""
    return _by_matrix(members, Rule[linkage_name.upper()])


def _by_matrix(members: Members, rule: Rule) -> Edges:
    """Return the merges under a rule, cheapest first, from the cost of every pair. It runs on the host."""
    weights = to_host(members.weights)
    count = len(weights)
    kind = "Ward's method on sparse rows or long integers" if rule == Rule.WARD else f"{rule.name.title()} linkage"
    require_memory(8 * count * count, f"{kind}, which holds the distances between all {count:,} rows,", None)
    if members.metric.is_given:
        check_complete(members.rows)
    found = linkage.kernels_like(weights).merge_by_chain(_all_costs(members, rule), weights.copy(), rule, np.inf)
    return map_arrays(members.rows.on_device, shortest_first(found, is_stable=True))


def _all_costs(members: Members, rule: Rule) -> HostArray:
    """Return the symmetric matrix of the cost of merging any two members."""
    metric = members.metric
    weights = to_host(members.weights)
    points = members.index.points if metric.is_given else metric.search_points(members.exact_block)
    table = metric.table(points)
    if table is None:
        X = to_host(as_float64(metric.points(members.exact_block.X)))
    else:
        points = table.as_queries(points)

    def squares_from(part: slice) -> HostArray:
        """Return the squared distances between some members and all those from the first of them on."""
        if table is None:
            return linkage.all_squared_distances(X[part.start :], X[part]).T
        return table.values(points.take(part))[:, part.start :]

    def fill(part: slice) -> None:
        if rule == Rule.WARD:
            tile = linkage.ward_cost(squares_from(part), weights[part, None], weights[part.start :])
        else:
            tile = metric.from_squares(squares_from(part))
        corner = tile[:, : len(tile)]
        np.minimum(corner, corner.T, out=corner)  # its two halves may have been rounded differently
        costs[part, part.start :] = tile

    def mirror(part: slice) -> None:
        costs[part, : part.start] = costs[: part.start, part].T

    costs = np.empty((len(weights), len(weights)))
    map_tiles(fill, weights, 8 * len(weights) if table is None else table.bytes_per_query(points))
    map_tiles(mirror, weights, 8 * len(weights))  # by rows too, as one tile of columns would touch every page at once
    return costs
