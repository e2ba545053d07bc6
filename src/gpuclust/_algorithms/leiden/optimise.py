"""The Leiden algorithm (Traag, Waltman and van Eck, 2019), with nodes that move in parallel batches.

It maximises the *modularity*: the share of the links' weight that lies inside communities, less `resolution` times the
share that would if the links were drawn at random between nodes of the same strengths.

A batch's nodes all choose against the same state, so the result doesn't depend on the device or on the threads.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuclust._ops import forests
from gpuclust._ops.communities import Graph, kernels_on
from gpuclust._ops.sums import order_free_sums
from gpuclust._runtime.arrays import Array, namespace, row_numbers
from gpuclust._runtime.scatter import inverse_of, least_at, sums_at, written_at
from gpuclust._runtime.sorting import ranks_among

BATCHES = 6  # in a sweep over the nodes; with more, fewer moves clash, but a sweep takes more steps
MOST_SWEEPS = 12  # at one level; the few nodes that still move are mostly swapping places
SETTLED_SHARE = 0.02  # of the nodes; a level ends when a sweep moves no more than these
MOST_PASSES = 6  # of the whole algorithm; later ones gain little
LEAST_GAIN = 2e-4  # in modularity, for another pass to be worth its time


def leiden(
    graph: Graph, resolution: float, rng: np.random.Generator, labels: Array = None, most_passes: int = MOST_PASSES
) -> Array:
    """Return int32 labels, counted from 0, of connected communities that have a high modularity.

    The search starts from `labels`, or else with each node alone.
    """
    if labels is None:
        labels = _one_pass(graph, graph.node_numbers(), resolution, rng)
        most_passes -= 1
    best = modularity(graph, labels, resolution) if most_passes else 0.0
    for _ in range(most_passes):
        found = _one_pass(graph, labels, resolution, rng)
        gain = modularity(graph, found, resolution) - best
        if gain > 0:  # moves that were made together can undo each other's gains
            labels = found
            best += gain
        if gain < LEAST_GAIN:
            break
    return connected_parts(graph, labels)


def _one_pass(graph: Graph, labels: Array, resolution: float, rng: np.random.Generator) -> Array:
    """Improve the labels by moving nodes, then parts of communities, then groups of those parts, and so on."""
    xp = namespace(labels)
    price = resolution / (float(xp.sum(graph.strengths)) or 1.0)
    node_of = graph.node_numbers()  # for each original node, the node of the current graph that holds it
    while True:
        labels, _ = renumbered(_after_moves(graph, labels, price, rng))
        parts, n_parts = renumbered(_refined(graph, labels, price, rng))
        if n_parts == graph.n_nodes:
            return xp.take(labels, node_of)
        graph = kernels_on(graph).contracted(graph, parts, n_parts)
        labels = written_at(graph.node_numbers(), parts, labels)
        node_of = xp.take(parts, node_of)


def _after_moves(graph: Graph, labels: Array, price: float, rng: np.random.Generator) -> Array:
    """Return the labels once hardly any node can raise the modularity by joining a neighbour's community."""
    xp = namespace(labels)
    kernels = kernels_on(graph)
    labels = xp.asarray(labels, copy=True)
    for _ in range(MOST_SWEEPS):
        before = xp.asarray(labels, copy=True)
        for nodes in _batches(graph, rng):
            totals = sums_at(labels, graph.strengths, graph.n_nodes)
            labels = written_at(labels, nodes, kernels.best_labels(graph, nodes, labels, totals, price, None))
        if int(xp.count_nonzero(labels != before)) <= SETTLED_SHARE * graph.n_nodes:
            break
    return labels


def _refined(graph: Graph, communities: Array, price: float, rng: np.random.Generator) -> Array:
    """Split each community into connected parts, which can then move on their own. Return each node's part.

    Every node starts as a part. One that is still alone joins the best part of its community, if that gains modularity.
    """
    xp = namespace(communities)
    kernels = kernels_on(graph)
    parts = graph.node_numbers()
    is_joined = xp.zeros_like(parts, dtype=xp.bool)  # whether another node has chosen this one's part
    for nodes in _batches(graph, rng):
        nodes = nodes[~xp.take(is_joined, nodes)]
        totals = sums_at(parts, graph.strengths, graph.n_nodes)
        chosen = kernels.best_labels(graph, nodes, parts, totals, price, communities)
        # A node that is chosen must stay, or its part would fall apart. Of two that choose each other, the lower stays.
        wishes = written_at(graph.node_numbers(), nodes, chosen)
        is_yielding = (xp.take(wishes, chosen) == nodes) & (nodes <= chosen)
        is_joined = written_at(is_joined, chosen[~is_yielding], True)
        moves = ~is_yielding & ~xp.take(is_joined, nodes)
        parts = written_at(parts, nodes[moves], chosen[moves])
    return parts


def _batches(graph: Graph, rng: np.random.Generator) -> Iterator[Array]:
    """Yield all the nodes, as int32, in random batches. They are hashed on their own device, so nothing is uploaded."""
    nodes = graph.node_numbers()
    xp = namespace(nodes)
    offset, first_factor, second_factor = (int(draw) | 1 for draw in rng.integers(2**62, size=3))
    mixed = (xp.astype(nodes, xp.int64) + offset) * first_factor  # the products are meant to wrap around
    batch_of = (((mixed ^ (mixed >> 32)) * second_factor) >> 40) % BATCHES
    for batch in range(BATCHES):
        yield nodes[batch_of == batch]


def modularity(graph: Graph, labels: Array, resolution: float) -> float:
    """Return the modularity of the communities with these labels, or 0 for a graph with no links."""
    xp = namespace(labels)
    total = float(xp.sum(graph.strengths))
    if total == 0:
        return 0.0
    merged = kernels_on(graph).contracted(graph, *renumbered(labels))
    expected = float(order_free_sums((merged.strengths / total) ** 2, xp.sum))
    return 1 - float(xp.sum(merged.weights)) / total - resolution * expected


def connected_parts(graph: Graph, labels: Array) -> Array:
    """Return labels, counted from 0 in order of their first nodes, for the connected parts of the communities."""
    xp = namespace(labels)
    owners = graph.link_owners()
    is_inside = (owners < graph.ends) & (xp.take(labels, owners) == xp.take(labels, graph.ends))
    roots = forests.kernels_like(owners).lowest_connected(graph.n_nodes, owners[is_inside], graph.ends[is_inside])
    return renumbered(roots)[0]


def renumbered(labels: Array) -> tuple[Array, int]:
    """Return labels that are less than their count as labels from 0 with no gaps, and how many there are."""
    xp = namespace(labels)
    ranks = ranks_among(written_at(xp.zeros_like(labels, dtype=xp.bool), labels, True))
    return xp.take(ranks, labels), int(ranks[-1]) + 1


def by_size(labels: Array, weights: Array | None) -> Array:
    """Return the labels numbered again, from the heaviest community down. Of equal ones, the earlier comes first."""
    xp = namespace(labels)
    count = int(xp.max(labels)) + 1
    sizes = (
        sums_at(labels, None, count)
        if weights is None
        else order_free_sums(weights, partial(sums_at, labels, size=count))
    )
    by_first_node = xp.argsort(
        least_at(labels, xp.astype(row_numbers(labels), xp.int32), count, labels.shape[0]), stable=False
    )
    order = xp.take(by_first_node, xp.argsort(-xp.take(sizes, by_first_node), stable=True))
    return xp.take(inverse_of(xp.astype(order, xp.int32)), labels)
