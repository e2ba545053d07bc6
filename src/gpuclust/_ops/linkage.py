"""The contract for the two ways of merging clusters that must go one merge at a time. Both run on the host.

A cluster is named by one of its items. A merge is an edge between two names, whose length is the merge's *cost*, and
the merged cluster keeps the first name. Every path makes the same merges from the same costs.
"""

from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from gpuclust._ops.forests import Edges
from gpuclust._ops.paths import kernels_by_size, kernels_for
from gpuclust._runtime.arrays import HostArray

MERGE_WORK = 8192  # what one merge costs the portable path in Python, as a number of rows compared


class Rule(IntEnum):
    """What it costs to merge two clusters."""

    WARD = 0  # the rise in the sum of squared distances to the centres
    AVERAGE = 1  # the weighted mean of the distances between them
    COMPLETE = 2  # the greatest of those distances


def ward_cost(squared: Any, first_weight: Any, second_weight: Any) -> Any:
    """Return the cost of merging two clusters of these weights, whose centres are at this squared distance.

    In this form, rounding keeps it symmetric, and never lets it fall as any argument rises.
    """
    return squared / (1 / first_weight + 1 / second_weight)


def cost_after_merge(
    rule: int, to_first: Any, to_second: Any, between: float, first_weight: float, second_weight: float, weight: Any
) -> Any:
    """Return the cost between a cluster of this weight and the union of two others (Lance and Williams, 1967).

    `to_first` and `to_second` are its costs to those two, and `between` is that of their own merge. The result is never
    under the lesser of the first two, even after rounding. So a merge can't undercut one that has been made already.
    """
    if rule == Rule.COMPLETE:
        return np.maximum(to_first, to_second)
    together = first_weight + second_weight
    cost = to_first * (first_weight / together) + to_second * (second_weight / together)
    if rule == Rule.WARD:
        share = weight / (together + weight)
        cost = cost * (together / (together + weight)) + (to_first + (to_second - between)) * share
    return np.maximum(cost, np.minimum(to_first, to_second))


class Kernels(Protocol):
    """What the portable and the CPU path's `linkage` modules must define. Merging overwrites its arguments."""

    def all_squared_distances(self, A: HostArray, B: HostArray) -> HostArray:
        """Return the squared distance from each row of A to each of B, from float64 differences."""

    def merge_by_chain(self, costs: HostArray, weights: HostArray, rule: Rule, limit: float) -> Edges:
        """Return every merge that costs at most `limit`, from a symmetric float64 matrix of finite costs.

        This is the nearest-neighbour chain: go from cluster to cheapest partner until two choose each other, merge
        those, and go on from what is left of the chain. A chain starts at the lowest name, a tie goes to the cluster
        before in the chain and then to the lowest name, and the lower name is kept. Merges come as they are made.
        """

    def merge_along_links(self, centers: HostArray, weights: HostArray, starts: HostArray, ends: HostArray) -> Edges:
        """Return Ward's merges in a connected graph, in order: always the cheapest between two linked clusters.

        Item i is linked to the int32 items `ends[starts[i] : starts[i + 1]]`, and each link is listed at both its ends.
        `centers` is float64. The heavier cluster's name is kept.

        Each cluster is queued with its cheapest partner when it is made, and again if that partner is gone when its
        turn comes. A newer neighbour has a place in the queue of its own. Ties go to the oldest cluster, so that a flat
        region merges evenly, and not into one cluster whose long border would be searched again and again.
        """


def kernels_like(weights: HostArray) -> Kernels:
    """Return the kernels for merging clusters of these weights."""
    return kernels_for("linkage", weights[:, None], MERGE_WORK)


def all_squared_distances(A: HostArray, B: HostArray) -> HostArray:
    """Return the squared distance from each row of A to each of B, which are float64.

    Products would be quicker, but differences keep the ties among whole numbers. The last bits may differ between
    paths.
    """
    kernels: Kernels = kernels_by_size("linkage", A, len(B))
    return kernels.all_squared_distances(A, B)
