"""Merging clusters one at a time, as serial loops. Each call of a kernel does a little, so that Ctrl-C is heard."""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.cpu.forests import find_root
from gpuclust._ops.cpu.heaps import push, replace_top
from gpuclust._ops.cpu.jit import inline, kernel, read_only, step, task_spans
from gpuclust._ops.cpu.simd import LANES, store_first
from gpuclust._ops.cpu.tile import TILE_ROWS, as_panels, reference_tile
from gpuclust._ops.forests import Edges
from gpuclust._ops.linkage import Rule, cost_after_merge, ward_cost
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import run_all, spans

VALUES_PER_CALL = 1 << 22  # that a kernel reads before it returns: a few hundredths of a second, if all miss the cache
END = -1  # of a list of links


class _Chain(NamedTuple):
    """The state of the nearest-neighbour chain."""

    costs: HostArray
    weights: HostArray
    left: HostArray  # starts with the names of the clusters that are left, in rising order
    path: HostArray  # starts with the chain itself


class _Nodes(NamedTuple):
    """The clusters of a graph. The items are the first nodes, and each merge makes another."""

    parents: HostArray  # a union-find, whose roots are the clusters that are left
    names: HostArray
    partners: HostArray  # the cheapest one when the node was last queued
    first_links: HostArray  # of each node's list
    last_links: HostArray
    last_met: HostArray  # the number of the last search that met the node


class _Links(NamedTuple):
    """Linked lists of the graph's links. A link may end at a node that has since been merged."""

    ends: HostArray
    following: HostArray


class _Queue(NamedTuple):
    """A max-heap of negated costs and negated nodes, which puts the cheapest and then the oldest on top."""

    costs: HostArray
    nodes: HostArray


class _Counts(NamedTuple):
    """How far the merging of a graph has come."""

    n_queued: int
    n_searches: int
    n_merges: int


def all_squared_distances(A: HostArray, B: HostArray) -> HostArray:
    squared = np.empty((len(A), len(B)))
    panels = as_panels(B, np.float64)
    tasks = task_spans(len(A), 4 * B.size, least_items=TILE_ROWS)
    run_all(lambda rows: _fill_squares(read_only(A[rows]), panels, squared[rows], np.empty(TILE_ROWS, np.int32)), tasks)
    return squared


@kernel
def _fill_squares(A: HostArray, panels: HostArray, squared: HostArray, queue: HostArray) -> None:
    """Write the reference's squared distances from the rows of A to the panels. `queue` is work space for a tile."""
    n, d = A.shape
    k = squared.shape[1]
    for panel in range(len(panels)):
        for first in range(0, n, TILE_ROWS):
            for r in range(TILE_ROWS):
                queue[r] = min(first + r, n - 1)
            tile = reference_tile(A, 0, d, queue, 0, panels, panel, d)
            for r in range(min(TILE_ROWS, n - first)):
                store_first(squared, (first + r) * k + panel * LANES, tile[r], k - panel * LANES)


def merge_by_chain(costs: HostArray, weights: HostArray, rule: Rule, limit: float) -> Edges:
    n = len(weights)
    chain = _Chain(costs, weights, np.arange(n, dtype=np.uint32), np.empty(n, np.uint32))
    merges = _room_for(n - 1)
    length = n_merges = 0
    calls = spans(n - 1, 1 + VALUES_PER_CALL // n)
    with progress("merging", len(calls)) as advance:
        for steps in calls:
            arguments = n - steps.start, n - steps.stop, length, n_merges
            length, n_merges = _follow_chain(chain, int(rule), float(limit), merges, *arguments)
            advance()
    return Edges(*(field[:n_merges] for field in merges))


def _room_for(count: int) -> Edges:
    return Edges(np.empty(count), np.empty(count, np.int32), np.empty(count, np.int32))


@kernel
def _follow_chain(
    chain: _Chain, rule: int, limit: float, merges: Edges, n_before: int, n_after: int, length: int, n_merges: int
) -> tuple[int, int]:
    """Remove clusters until `n_after` are left, and return the new length of the chain and the new count of merges."""
    costs, weights, left, path = chain
    for n_left in range(n_before, n_after, -1):
        if length == 0:
            path[0] = left[0]
            length = 1
        length, cost = _extend_chain(chain, n_left, length, limit)
        if cost > limit:  # and it can only rise, so this cluster is finished
            length -= 1
            gone = path[length]
        else:
            length -= 2
            kept = min(path[length], path[length + 1])
            gone = max(path[length], path[length + 1])
            for other in left[:n_left]:
                costs[kept, other] = costs[other, kept] = cost_after_merge(
                    rule, costs[kept, other], costs[gone, other], cost, weights[kept], weights[gone], weights[other]
                )
            weights[kept] += weights[gone]
            _record(merges, n_merges, cost, kept, gone)
            n_merges += 1
        for place in range(np.uint64(n_left - 1)):
            left[place] = left[place] if left[place] < gone else left[place + np.uint64(1)]
    return length, n_merges


@inline
def _extend_chain(chain: _Chain, n_left: int, length: int, limit: float) -> tuple[int, float]:
    """Add cheapest partners until the last two choose each other, or cost too much. Return the length and the cost."""
    costs, _, left, path = chain
    while True:
        last = path[length - 1]
        costs[last, last] = np.inf
        before = partner = path[max(length - 2, 0)]
        cost = costs[last, before]
        for other in left[:n_left]:
            if costs[last, other] < cost:
                cost = costs[last, other]
                partner = other
        if cost > limit or partner == before:
            return length, cost
        path[length] = partner
        length += 1


@inline
def _record(merges: Edges, number: int, cost: float, kept: int, gone: int) -> None:
    merges.lengths[number] = cost
    merges.firsts[number] = kept
    merges.seconds[number] = gone


def merge_along_links(centers: HostArray, weights: HostArray, starts: HostArray, ends: HostArray) -> Edges:
    n = len(weights)
    n_nodes = 2 * n - 1
    nodes = _Nodes(
        parents=np.arange(n_nodes, dtype=np.int32),
        names=np.arange(n_nodes, dtype=np.int32),
        partners=np.empty(n_nodes, np.int32),
        first_links=np.resize(starts[:-1].astype(np.int64), n_nodes),
        last_links=np.empty(n_nodes, np.int64),
        last_met=np.full(n_nodes, -1, np.int64),
    )
    links = _Links(read_only(ends), following=np.arange(1, len(ends) + 1))
    links.following[starts[1:] - 1] = END  # in a connected graph, no list is empty
    queue = _Queue(np.empty(n), np.empty(n, np.int32))
    merges = _room_for(n - 1)
    counts = _Counts(0, 0, 0)
    with progress("merging", 100) as advance:
        percent = 0
        while counts.n_merges < n - 1:
            counts = _merge_some(centers, weights, nodes, links, queue, merges, counts)
            while percent < 100 * counts.n_merges // n:
                percent += 1
                advance()
    return merges


@kernel
def _merge_some(
    centers: HostArray, weights: HostArray, nodes: _Nodes, links: _Links, queue: _Queue, merges: Edges, counts: _Counts
) -> _Counts:
    """Queue the items, and then serve the queue, until all are merged or `VALUES_PER_CALL` values have been read."""
    n, d = centers.shape
    n_queued, n_searches, n_merges = counts
    n_read = 0
    while n_merges < n - 1 and n_read < VALUES_PER_CALL:
        node = n_searches
        if n_searches >= n:
            cost = -queue.costs[0]
            node = -queue.nodes[0]
            n_queued -= 1
            replace_top(queue.costs, queue.nodes, n_queued, queue.costs[n_queued], queue.nodes[n_queued])
            if nodes.parents[node] != node:
                continue
            partner = nodes.partners[node]
            if nodes.parents[partner] == partner:
                kept, gone = _merge_nodes(centers, weights, nodes, links, node, partner, n + n_merges)
                _record(merges, n_merges, cost, kept, gone)
                node = n + n_merges
                n_merges += 1
        cost, n_links = _find_partner(centers, weights, nodes, links, node, n_searches)
        push(queue.costs, queue.nodes, n_queued, -cost, -node)
        n_queued += 1
        n_searches += 1
        n_read += n_links * d
    return _Counts(n_queued, n_searches, n_merges)


@step
def _merge_nodes(
    centers: HostArray, weights: HostArray, nodes: _Nodes, links: _Links, node: int, partner: int, new: int
) -> tuple[int, int]:
    """Make the node `new` from two others, and return the name that it keeps and the other name."""
    kept, gone = nodes.names[node], nodes.names[partner]
    if weights[kept] < weights[gone]:
        kept, gone = gone, kept
    weights[kept] += weights[gone]
    share = weights[gone] / weights[kept]
    for feature in range(centers.shape[1]):
        centers[kept, feature] += (centers[gone, feature] - centers[kept, feature]) * share
    nodes.names[new] = kept
    nodes.parents[node] = nodes.parents[partner] = new
    nodes.first_links[new] = nodes.first_links[node]
    links.following[nodes.last_links[node]] = nodes.first_links[partner]
    return kept, gone


@step
def _find_partner(
    centers: HostArray, weights: HostArray, nodes: _Nodes, links: _Links, node: int, search: int
) -> tuple[float, int]:
    """Record a node's cheapest partner, and return its cost and the number of links that were read.

    Links that lead back to the node, or to a cluster that an earlier link led to, are dropped from its list.
    """
    own = nodes.names[node]
    nodes.last_met[node] = search
    least = np.inf
    n_links = 0
    previous = END
    link = nodes.first_links[node]
    while link != END:
        other = find_root(nodes.parents, links.ends[link])
        if nodes.last_met[other] != search:
            nodes.last_met[other] = search
            previous = link
            theirs = nodes.names[other]
            squared = 0.0
            for feature in range(centers.shape[1]):
                gap = centers[theirs, feature] - centers[own, feature]
                squared += gap * gap
            cost = ward_cost(squared, weights[own], weights[theirs])
            if cost < least or (cost == least and other < nodes.partners[node]):
                least = cost
                nodes.partners[node] = other
        elif previous == END:
            nodes.first_links[node] = links.following[link]
        else:
            links.following[previous] = links.following[link]
        link = links.following[link]
        n_links += 1
    nodes.last_links[node] = previous
    return least, n_links
