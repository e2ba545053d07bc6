"""Serial loops over the edges of a spanning tree, on the host. They are plain Python that the CPU path can compile."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from gpuclust._ops.paths import path_name
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import long_step

PYTHON_WORK = 128  # what a step in Python costs, as a number of rows compared


def run(loop: Callable[..., Any], *arguments: Any) -> Any:
    """Call one of the loops below, compiled if that is worth it. Its first argument has an item for each step."""
    if path_name("forests", arguments[0][:, None], PYTHON_WORK) == "cpu":
        loop = import_module(f"{__package__}.cpu.forests").compiled(loop)
    return long_step(lambda: loop(*arguments), arguments[0])


def find_root(parents: HostArray, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


def join_all(partners: HostArray, parents: HostArray, is_new: HostArray, numbers: HostArray) -> int:
    """Join each item to its partner, note whether they were apart, and number the sets. Returns their count."""
    for item in range(len(partners)):
        mine, theirs = find_root(parents, item), find_root(parents, partners[item])
        is_new[item] = mine != theirs
        parents[max(mine, theirs)] = min(mine, theirs)
    count = 0
    for item in range(len(partners)):
        if parents[item] == item:
            numbers[item] = count
            count += 1
        else:
            numbers[item] = numbers[parents[item]]
    return count


def condense(
    lengths: HostArray, firsts: HostArray, seconds: HostArray, least_size: float, sets: Any, rows: Any, clusters: Any
) -> int:
    """Add edges, shortest first and equal ones together, and record the sets that reach `least_size` as clusters.

    Returns the number of clusters. A parent comes after its children. `_density/hierarchy.py` describes the arrays.
    """
    parents, sizes, cluster_of, next_waiting, last_waiting, met = sets
    row_clusters, row_levels = rows
    cluster_parents, cluster_levels = clusters
    count = start = 0
    while start < len(lengths):
        level, stop, n_met, first_new = lengths[start], start, 0, count
        while stop < len(lengths) and lengths[stop] == level:
            kept, hung = find_root(parents, firsts[stop]), find_root(parents, seconds[stop])
            stop += 1
            if kept == hung:
                continue
            if sizes[kept] < sizes[hung]:
                kept, hung = hung, kept
            for root in (kept, hung):
                if cluster_of[root] >= 0:
                    met[n_met, 0], met[n_met, 1] = root, cluster_of[root]
                    cluster_of[root] = -1
                    n_met += 1
            parents[hung] = kept
            sizes[kept] += sizes[hung]
            # The rows that are in no cluster yet form a ring, which two swapped links join to another.
            mine, theirs = last_waiting[kept], last_waiting[hung]
            if mine >= 0 and theirs >= 0:
                next_waiting[mine], next_waiting[theirs] = next_waiting[theirs], next_waiting[mine]
            last_waiting[kept] = max(mine, theirs)

        for index in range(n_met):  # one cluster in a set goes on, and several get a parent
            root, child = find_root(parents, met[index, 0]), met[index, 1]
            if cluster_of[root] < 0:
                cluster_of[root] = child
                continue
            if cluster_of[root] < first_new:
                cluster_parents[cluster_of[root]], cluster_levels[count], cluster_of[root] = count, level, count
                count += 1
            cluster_parents[child] = cluster_of[root]

        for edge in range(start, stop):
            root = find_root(parents, firsts[edge])
            if sizes[root] < least_size or last_waiting[root] < 0:
                continue
            if cluster_of[root] < 0:
                cluster_levels[count], cluster_of[root] = level, count
                count += 1
            row = last_waiting[root]
            while row_clusters[row] < 0:
                row_clusters[row], row_levels[row] = cluster_of[root], level
                row = next_waiting[row]
            last_waiting[root] = -1
        start = stop
    return count
