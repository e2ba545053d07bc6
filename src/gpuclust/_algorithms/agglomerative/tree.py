"""The tree of merges. Its *nodes* are the n rows, followed by the n - 1 merges in order, so the root is last."""

from gpuclust._ops import forests
from gpuclust._ops.forests import Edges
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, row_numbers
from gpuclust._runtime.scatter import least_at, written_at
from gpuclust._runtime.sorting import ranks_among


def node_parents(merges: Edges) -> Array:
    """Return the int32 parent of each node, and -1 for the root."""
    xp = namespace(merges.lengths)
    ones = xp.ones(merges.lengths.shape[0] + 1, dtype=xp.float64, device=device_of(merges.lengths))
    parents = forests.kernels_like(ones).dendrogram(merges.firsts, merges.seconds, ones).parents
    parents[-1] = -1
    return parents


def children_of(parents: Array) -> Array:
    """Return the two children of each merge, the lower first, as int64."""
    xp = namespace(parents)
    n_merges = parents.shape[0] // 2
    merges = parents[:-1] - (n_merges + 1)
    nodes = xp.astype(row_numbers(merges), xp.int32)
    lower = least_at(merges, nodes, n_merges, parents.shape[0])
    higher = -least_at(merges, -nodes, n_merges, 0)
    return xp.astype(xp.stack([lower, higher], axis=1), xp.int64)


def row_counts(parents: Array) -> Array:
    """Return the number of rows under each node, as float64."""
    is_row = row_numbers(parents) <= parents.shape[0] // 2
    return forests.kernels_like(parents).subtree_sums(parents, as_float64(is_row))


def cut(parents: Array, n_clusters: int, present: Array) -> Array:
    """Return each row's int32 cluster once the last merges are undone, so that `n_clusters` are left.

    Clusters are numbered in order of their first rows among those that `present` lists.
    """
    xp = namespace(parents)
    n_nodes = parents.shape[0]
    is_made = row_numbers(parents) <= n_nodes - n_clusters
    tops = forests.kernels_like(parents).highest_marked(parents, is_made)[: n_nodes // 2 + 1]
    present_tops = xp.take(tops, present)
    places = xp.astype(row_numbers(present), xp.int32)
    is_first = xp.take(least_at(present_tops, places, n_nodes, n_nodes), present_tops) == places
    numbers = written_at(xp.zeros_like(parents), present_tops[is_first], ranks_among(is_first)[is_first])
    return xp.take(numbers, tops)
