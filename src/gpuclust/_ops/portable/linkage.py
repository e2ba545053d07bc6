"""Merging clusters one at a time, in Python loops whose steps are NumPy's."""

import heapq
from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist

from gpuclust._ops.forests import Edges
from gpuclust._ops.linkage import Rule, cost_after_merge, ward_cost
from gpuclust._ops.shared.product_filter import reference
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.progress import progress

Merge = tuple[float, int, int]  # its cost, the name that is kept, and the other name


def all_squared_distances(A: HostArray, B: HostArray) -> HostArray:
    return cdist(A, B, "sqeuclidean")


def merge_by_chain(costs: HostArray, weights: HostArray, rule: Rule, limit: float) -> Edges:
    n = len(weights)
    np.fill_diagonal(costs, np.inf)  # an infinite column keeps a cluster from being chosen
    is_left = np.ones(n, bool)
    chain: list[int] = []
    merges: list[Merge] = []
    with progress("merging", n - 1) as advance:
        for _ in range(n - 1):  # each step removes one cluster
            chain = chain or [int(is_left.argmax())]
            last = chain[-1]
            while True:
                partner = int(costs[last].argmin())
                cost = costs[last, partner]
                if cost > limit or (len(chain) > 1 and costs[last, chain[-2]] == cost):
                    break
                chain.append(last := partner)

            if cost > limit:  # and it can only rise, so this cluster is finished
                gone = chain.pop()
            else:
                kept, gone = sorted((chain.pop(), chain.pop()))
                merged = cost_after_merge(rule, costs[kept], costs[gone], cost, weights[kept], weights[gone], weights)
                costs[kept] = costs[:, kept] = merged
                weights[kept] += weights[gone]
                merges.append((cost, kept, gone))
            costs[:, gone] = np.inf
            is_left[gone] = False
            advance()
    return _as_edges(merges)


def merge_along_links(centers: HostArray, weights: HostArray, starts: HostArray, ends: HostArray) -> Edges:
    # The items are the first nodes, and each merge makes another.
    n = len(weights)
    names = list(range(n))
    linked = {node: set(ends[start:stop].tolist()) - {node} for node, (start, stop) in enumerate(pairwise(starts))}
    queue: list[tuple[float, int, int]] = []

    def enqueue(node: int) -> None:
        if others := sorted(linked[node]):
            own = names[node]
            theirs = [names[other] for other in others]
            costs = ward_cost(reference(centers[theirs], centers[own]), weights[own], weights[theirs])
            heapq.heappush(queue, (float(costs.min()), node, others[costs.argmin()]))

    for node in range(n):
        enqueue(node)
    merges: list[Merge] = []
    with progress("merging", n - 1) as advance:
        while len(merges) < n - 1:
            cost, node, partner = heapq.heappop(queue)
            if node not in linked:
                continue
            if partner not in linked:
                enqueue(node)
                continue
            kept, gone = names[node], names[partner]
            if weights[kept] < weights[gone]:
                kept, gone = gone, kept
            weights[kept] += weights[gone]
            centers[kept] += (centers[gone] - centers[kept]) * (weights[gone] / weights[kept])
            merges.append((cost, kept, gone))

            pair = {node, partner}
            new = len(names)
            names.append(kept)
            linked[new] = (linked.pop(node) | linked.pop(partner)) - pair
            for other in linked[new]:
                linked[other] -= pair
                linked[other].add(new)
            enqueue(new)
            advance()
    return _as_edges(merges)


def _as_edges(merges: list[Merge]) -> Edges:
    costs, kept, gone = np.array(merges, float).reshape(-1, 3).T
    return Edges(costs.copy(), kept.astype(np.int32), gone.astype(np.int32))
