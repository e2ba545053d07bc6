"""Passes over a graph's links in parallel array steps. Links that belong together are found by sorting."""

from gpuclust._ops.communities import Graph
from gpuclust._runtime.arrays import Array, device_of, namespace
from gpuclust._runtime.scatter import least_at, sums_at

NO_LABEL = 2**31 - 1


def best_labels(graph: Graph, nodes: Array, labels: Array, totals: Array, price: float, groups: Array | None) -> Array:
    xp = namespace(labels)
    n = nodes.shape[0]
    owners, links = _links_of(graph, nodes)
    ends = xp.take(graph.ends, links)
    if groups is not None:
        is_inside = xp.take(groups, ends) == xp.take(xp.take(groups, nodes), owners)
        owners, links, ends = owners[is_inside], links[is_inside], ends[is_inside]
    owners, offered, weights = _summed_by_pair(owners, xp.take(labels, ends), xp.take(graph.weights, links))

    own = xp.take(labels, nodes)
    strengths = xp.take(graph.strengths, nodes)
    prices = price * strengths
    is_own = offered == xp.take(own, owners)
    own_scores = sums_at(owners, xp.where(is_own, weights, 0.0), n) - prices * (xp.take(totals, own) - strengths)
    losses = xp.where(is_own, xp.inf, xp.take(prices, owners) * xp.take(totals, offered) - weights)  # minus the scores
    least = least_at(owners, losses, n, xp.inf)
    best = least_at(owners, xp.where(losses == xp.take(least, owners), offered, NO_LABEL), n, NO_LABEL)
    return xp.where(-least > own_scores, best, own)


def contracted(graph: Graph, labels: Array, n_labels: int) -> Graph:
    xp = namespace(labels)
    firsts, seconds = xp.take(labels, graph.link_owners()), xp.take(labels, graph.ends)
    is_between = firsts != seconds
    firsts, seconds, weights = _summed_by_pair(firsts[is_between], seconds[is_between], graph.weights[is_between])
    starts = xp.searchsorted(firsts, xp.arange(n_labels + 1, dtype=firsts.dtype, device=device_of(labels)))
    return Graph(xp.astype(starts, xp.int64), seconds, weights, sums_at(labels, graph.strengths, n_labels))


def _links_of(graph: Graph, nodes: Array) -> tuple[Array, Array]:
    """Return, for each link of these nodes, the node's place among them and the link's number."""
    xp = namespace(nodes)
    firsts = xp.take(graph.starts, nodes)
    offsets = xp.cumulative_sum(xp.take(graph.starts, nodes + 1) - firsts, include_initial=True)
    places = xp.arange(int(offsets[-1]), dtype=xp.int64, device=device_of(nodes))
    owners = xp.searchsorted(offsets, places, side="right") - 1
    return owners, places + xp.take(firsts - offsets[:-1], owners)


def _summed_by_pair(firsts: Array, seconds: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the distinct pairs in order, as int64 firsts and int32 seconds, with the total weight of each."""
    xp = namespace(weights)
    firsts = xp.astype(firsts, xp.int64)
    if firsts.shape[0] == 0:
        return firsts, seconds, weights
    keys = (firsts << 32) + seconds
    order = xp.argsort(keys, stable=False)
    keys = xp.take(keys, order)
    (lasts,) = xp.nonzero(keys != xp.concat([keys[1:], xp.full_like(keys[:1], -1)]))
    running = xp.take(xp.cumulative_sum(xp.take(weights, order)), lasts)
    keys = xp.take(keys, lasts)
    before = xp.concat([xp.zeros_like(running[:1]), running[:-1]])
    return keys >> 32, xp.astype(keys & NO_LABEL, xp.int32), running - before
