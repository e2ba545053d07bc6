"""Building the weighted graph in which communities are sought. Its nodes are the distinct rows of positive weight."""

import math
from functools import reduce
from operator import add
from typing import NamedTuple

from gpuclust._ops.communities import Graph, kernels_on
from gpuclust._ops.sums import order_free_sums
from gpuclust._runtime.arrays import Array, device_of, namespace
from gpuclust._runtime.scatter import sums_at
from gpuclust._runtime.threads import long_step
from gpuclust._runtime.tiles import take

LEAST_SHARE = 0.05  # the weight of a row's farthest neighbour, beside 1 for its nearest
WEIGHT_BITS = 50  # the weights are scaled to whole numbers whose total is near 2 to this power, so that sums are exact


class Links(NamedTuple):
    """Directed links. The two directions of a pair may both be listed, and are then added."""

    firsts: Array  # int32
    seconds: Array
    weights: Array  # positive


def closeness(distances: Array) -> Array:
    """Return a weight for each of a row's neighbours, which come nearest first. One that is out of reach gets 0.

    The weights fall in a straight line from the nearest to the farthest, and sum to 1. So they follow the local scale
    of the distances, and keep their contrast among many features, where all distances are much alike.
    """
    xp = namespace(distances)
    is_in_reach = distances < xp.inf
    nearest = xp.where(is_in_reach[:, :1], distances[:, :1], 0.0)
    beyond = xp.where(is_in_reach, distances, nearest) - nearest
    spread = xp.max(beyond, axis=1, keepdims=True)
    weights = xp.where(is_in_reach, 1 - (1 - LEAST_SHARE) * (beyond / xp.where(spread > 0, spread, 1.0)), 0.0)
    totals = reduce(add, xp.unstack(weights, axis=1))  # added in the same order on every device
    return weights / xp.where(totals > 0, totals, 1.0)[:, None]


def neighbor_links(distances: Array, neighbors: Array) -> Links:
    """Return the links from each row to its neighbours, with those of hubs toned down.

    Among many features a few rows, the *hubs*, are the neighbours of very many, and would glue communities together. So
    each link is divided by the roots of the total weights at its two ends.
    """
    xp = namespace(distances)
    n, k = neighbors.shape
    weights = xp.reshape(closeness(distances), (-1,))
    firsts = xp.arange(n * k, dtype=xp.int64, device=device_of(weights)) // k
    is_link = weights > 0
    firsts = xp.astype(firsts[is_link], xp.int32)
    seconds = xp.reshape(neighbors, (-1,))[is_link]
    weights = weights[is_link]
    if weights.shape[0] == 0:
        return Links(firsts, seconds, weights)
    roots = xp.sqrt(1 + order_free_sums(weights, lambda pieces: sums_at(seconds, pieces, n)))
    return Links(firsts, seconds, weights / (take(roots, firsts) * take(roots, seconds)))


def undirected_graph(n_nodes: int, links: Links, node_weights: Array | None) -> tuple[Graph, float]:
    """Return the graph of these links, and the weight that a unit of its own stands for.

    A node of weight w acts like w copies, each of which has the node's links. So a link is multiplied by the mean
    weight of its two ends.
    """
    firsts, seconds, weights = links
    xp = namespace(weights)
    if node_weights is not None:
        weights = weights * (take(node_weights, firsts) / 2 + take(node_weights, seconds) / 2)
    total = float(order_free_sums(weights, xp.sum)) if weights.shape[0] else 1.0
    unit = math.ldexp(1, max(math.frexp(total)[1] - WEIGHT_BITS, -1074))
    weights = xp.clip(xp.ceil(weights / unit), min=1.0)  # the kernels need positive weights, and some may underflow

    owners = xp.concat([firsts, seconds])
    order = long_step(lambda: xp.argsort(owners, stable=False), owners)
    weights = xp.concat([weights, weights])
    starts = xp.cumulative_sum(xp.astype(sums_at(owners, None, n_nodes), xp.int64), include_initial=True)
    ends = take(xp.concat([seconds, firsts]), order)
    both_ways = Graph(starts, ends, take(weights, order), sums_at(owners, weights, n_nodes))
    # Contracting each node to itself adds up the mutual links.
    return kernels_on(both_ways).contracted(both_ways, both_ways.node_numbers(), n_nodes), unit


def within_communities(graph: Graph, labels: Array) -> Graph:
    """Return the graph without the links between communities. The nodes keep their strengths."""
    xp = namespace(labels)
    is_inside = xp.take(labels, graph.link_owners()) == xp.take(labels, graph.ends)
    n_before = xp.cumulative_sum(xp.astype(is_inside, xp.int64), include_initial=True)
    return Graph(xp.take(n_before, graph.starts), graph.ends[is_inside], graph.weights[is_inside], graph.strengths)


def centralities(graph: Graph, labels: Array) -> Array:
    """Return how deep each node lies in its community: the weight of its walks of two links that stay inside."""
    xp = namespace(labels)
    inside = within_communities(graph, labels)
    owners = inside.link_owners()
    if owners.shape[0] == 0:
        return xp.zeros_like(graph.strengths)
    strengths = sums_at(owners, inside.weights, graph.n_nodes)
    walks = inside.weights * xp.take(strengths, inside.ends)
    return order_free_sums(walks, lambda pieces: sums_at(owners, pieces, graph.n_nodes))
