"""Joining components, condensing a spanning tree, and passes over the condensed tree, as serial loops."""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import inline, kernel, read_only
from gpuclust._ops.forests import CondensedTree, Dendrogram, Edges, Joined
from gpuclust._ops.portable import subtrees
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import long_step


class Sets(NamedTuple):
    """The union-find of `_condense`: the sets of rows that the edges so far have joined.

    A row *waits* until its set is heavy enough to be a cluster. A set's waiting rows form a circular linked list.
    """

    parents: HostArray  # by row
    sizes: HostArray  # by root: the set's weight
    cluster_of: HostArray  # by root: the set's cluster, or -1
    next_waiting: HostArray  # by row: the next one in its list
    last_waiting: HostArray  # by root: any row in the set's list, or -1 if none waits
    met: HostArray  # (clusters, 2): a row and the number of each cluster whose set was joined at the current level


class RowEntries(NamedTuple):
    """By row, the first cluster that it enters as the level rises, and the level at which it does."""

    clusters: HostArray  # -1 until it enters one
    levels: HostArray


class Clusters(NamedTuple):
    """By cluster, its parent, and the level at which it forms as the level rises."""

    parents: HostArray  # -1 until it has one
    levels: HostArray


def join_partners(partners: HostArray) -> Joined:
    parents = np.arange(len(partners), dtype=np.int32)
    is_needed = np.empty(len(partners), bool)
    numbers = np.empty(len(partners), np.int32)
    n_sets = long_step(lambda: _join_partners(partners, parents, is_needed, numbers), partners)
    return Joined(numbers, n_sets, is_needed)


def lowest_connected(n_items: int, firsts: HostArray, seconds: HostArray) -> HostArray:
    parents = np.arange(n_items, dtype=np.int32)
    long_step(lambda: _link_all(read_only(firsts), read_only(seconds), parents), firsts)
    return parents


def dendrogram(firsts: HostArray, seconds: HostArray, weights: HostArray) -> Dendrogram:
    nodes = np.arange(2 * len(weights) - 1, dtype=np.int32)
    tree = Dendrogram(nodes.copy(), np.resize(weights, len(nodes)))
    long_step(lambda: _add_merges(read_only(firsts), read_only(seconds), nodes, tree), firsts)
    return tree


@kernel
def _add_merges(firsts: HostArray, seconds: HostArray, tops: HostArray, tree: Dendrogram) -> None:
    """Write a node of the tree for each edge. `tops` is a union-find, whose roots are the nodes with no parent yet."""
    for edge in range(len(firsts)):
        node = len(firsts) + 1 + edge
        first = find_root(tops, firsts[edge])
        second = find_root(tops, seconds[edge])
        tops[first] = tops[second] = tree.parents[first] = tree.parents[second] = node
        tree.sizes[node] = tree.sizes[first] + tree.sizes[second]


def condense(edges: Edges, cores: HostArray, weights: HostArray, least_size: float) -> CondensedTree:
    n = len(weights)
    edges = _with_self_loops(edges, cores, np.flatnonzero(weights >= least_size).astype(np.int32))
    most_leaves = min(n, int(weights.sum() / least_size) + 1)
    most_clusters = 2 * most_leaves
    sets = Sets(
        parents=np.arange(n, dtype=np.int32),
        sizes=weights.copy(),
        cluster_of=np.full(n, -1, np.int32),
        next_waiting=np.arange(n, dtype=np.int32),
        last_waiting=np.arange(n, dtype=np.int32),
        met=np.empty((most_clusters, 2), np.int32),
    )
    rows = RowEntries(clusters=np.full(n, -1, np.int32), levels=np.empty(n))
    clusters = Clusters(parents=np.full(most_clusters, -1, np.int32), levels=np.empty(most_clusters))
    count = long_step(lambda: _condense(*edges, least_size, sets, rows, clusters), weights)
    return CondensedTree(clusters.parents[:count], clusters.levels[:count], rows.clusters, rows.levels)


def subtree_sums(parents: HostArray, values: HostArray) -> HostArray:
    return _folded_up(parents, values, is_sum=True)


def subtree_least(parents: HostArray, values: HostArray, most: float) -> HostArray:
    return _folded_up(parents, values, is_sum=False).astype(values.dtype, copy=False)


def _folded_up(parents: HostArray, values: HostArray, is_sum: bool) -> HostArray:
    folded = values.astype(np.float64)
    _fold_up(read_only(parents), folded, is_sum)
    return folded


@kernel
def _fold_up(parents: HostArray, values: HostArray, is_sum: bool) -> None:
    for child in range(len(parents) - 1):
        parent = parents[child]
        values[parent] = values[parent] + values[child] if is_sum else min(values[parent], values[child])


def highest_marked(parents: HostArray, is_marked: HostArray) -> HostArray:
    highest = np.where(is_marked, np.arange(len(parents), dtype=np.int32), -1)
    _pass_down(read_only(parents), highest)
    return highest


@kernel
def _pass_down(parents: HostArray, highest: HostArray) -> None:
    for child in range(len(parents) - 2, -1, -1):
        highest[child] = max(highest[child], highest[parents[child]])


def beats_descendants(parents: HostArray, values: HostArray) -> HostArray:
    below = np.zeros(len(values))
    if _add_bests(read_only(parents), read_only(values), below):
        return values >= below
    return subtrees.beats_descendants(parents, values)


@kernel
def _add_bests(parents: HostArray, values: HostArray, below: HostArray) -> bool:
    """Add the greater of each node's value and its entry in `below` to its parent's entry, from the leaves up.

    Return whether every value is so far from its entry that no other order of adding could change which is greater.
    """
    tolerance = len(parents) * 2.0**-51  # each of two sums of positive terms rounds at most once for each node
    for node in range(len(parents)):
        if below[node] < np.inf and abs(values[node] - below[node]) < tolerance * below[node]:
            return False
        if parents[node] >= 0:
            below[parents[node]] += max(values[node], below[node])
    return True


def _with_self_loops(edges: Edges, cores: HostArray, heavy_rows: HostArray) -> Edges:
    """Return the edges, still in order, with one more from each heavy row to itself, as long as its core distance.

    A heavy row weighs enough to be a cluster alone, and this edge makes it one down to that level.
    """
    if not len(heavy_rows):
        return edges
    rows = heavy_rows[cores[heavy_rows].argsort()]
    places = edges.lengths.searchsorted(cores[rows])
    return Edges(
        np.insert(edges.lengths, places, cores[rows]),
        np.insert(edges.firsts, places, rows),
        np.insert(edges.seconds, places, rows),
    )


@inline
def find_root(parents: HostArray, item: int) -> int:
    """Return the root of an item's set, and halve the path to it."""
    parent = parents[item]
    while parent != item:
        grandparent = parents[parent]
        parents[item] = grandparent
        item = grandparent
        parent = parents[item]
    return item


@kernel
def _join_partners(partners: HostArray, parents: HostArray, is_needed: HostArray, numbers: HostArray) -> int:
    """Join each item to its partner in the union-find `parents`, and return the number of sets that are left.

    `is_needed` gets whether each item and its partner were still apart. `numbers` gets each item's set, counted from 0
    in the order of the sets' lowest items.
    """
    for item in range(len(partners)):
        mine = find_root(parents, item)
        theirs = find_root(parents, partners[item])
        is_needed[item] = mine != theirs
        parents[max(mine, theirs)] = min(mine, theirs)
    count = 0
    for item in range(len(partners)):
        if parents[item] == item:
            numbers[item] = count
            count += 1
        else:
            numbers[item] = numbers[parents[item]]  # a parent is lower, so it has its number already
    return count


@kernel
def _link_all(firsts: HostArray, seconds: HostArray, parents: HostArray) -> None:
    """Join the ends of each link in the union-find `parents`, and leave each item pointing at its set's lowest."""
    for link in range(len(firsts)):
        first = find_root(parents, firsts[link])
        second = find_root(parents, seconds[link])
        parents[max(first, second)] = min(first, second)
    for item in range(len(parents)):
        parents[item] = parents[parents[item]]  # a parent is lower, so it points at the root already


@kernel
def _condense(
    lengths: HostArray,
    firsts: HostArray,
    seconds: HostArray,
    least_size: float,
    sets: Sets,
    rows: RowEntries,
    clusters: Clusters,
) -> int:
    """Build HDBSCAN's condensed tree from the leaves up, in `rows` and `clusters`, and return the number of clusters.

    The edges from `firsts` to `seconds` come shortest first, and those of one length, a *level*, are added together. A
    set of rows is a cluster once it weighs `least_size`. A parent is numbered after its children.
    """
    count = 0
    start = 0
    while start < len(lengths):
        level = lengths[start]
        n_met = 0
        stop = start
        while stop < len(lengths) and lengths[stop] == level:
            n_met = _join_sets(sets, firsts[stop], seconds[stop], n_met)
            stop += 1
        if n_met:
            count = _merge_clusters(sets, n_met, level, clusters, count)
        for edge in range(start, stop):
            root = find_root(sets.parents, firsts[edge])
            if sets.sizes[root] >= least_size and sets.last_waiting[root] >= 0:
                count = _admit_waiting_rows(sets, root, level, rows, clusters, count)
        start = stop
    return count


@inline
def _join_sets(sets: Sets, first: int, second: int, n_met: int) -> int:
    """Join the sets of two rows, and move their clusters to `sets.met`, which has `n_met`. Return its new length."""
    kept = find_root(sets.parents, first)
    hung = find_root(sets.parents, second)
    if kept == hung:
        return n_met
    if sets.sizes[kept] < sets.sizes[hung]:
        kept, hung = hung, kept
    for root in (kept, hung):
        cluster = sets.cluster_of[root]
        if cluster >= 0:
            sets.met[n_met, 0] = root
            sets.met[n_met, 1] = cluster
            sets.cluster_of[root] = -1
            n_met += 1
    sets.parents[hung] = kept
    sets.sizes[kept] += sets.sizes[hung]

    mine = sets.last_waiting[kept]
    theirs = sets.last_waiting[hung]
    if mine >= 0 and theirs >= 0:  # swapping two links makes one circular list of two
        sets.next_waiting[mine], sets.next_waiting[theirs] = sets.next_waiting[theirs], sets.next_waiting[mine]
    sets.last_waiting[kept] = max(mine, theirs)
    return n_met


@inline
def _merge_clusters(sets: Sets, n_met: int, level: float, clusters: Clusters, count: int) -> int:
    """Give the first `n_met` clusters of `sets.met` back to their sets, and return the new count of clusters.

    A cluster that is alone in its set goes on. Several in one set become the children of one new cluster.
    """
    first_new = count
    for index in range(n_met):
        root = find_root(sets.parents, sets.met[index, 0])
        child = sets.met[index, 1]
        held = sets.cluster_of[root]
        if held < 0:
            sets.cluster_of[root] = child
        elif held >= first_new:  # the set's new parent exists already
            clusters.parents[child] = held
        else:
            clusters.parents[held] = count
            clusters.parents[child] = count
            clusters.levels[count] = level
            sets.cluster_of[root] = count
            count += 1
    return count


@inline
def _admit_waiting_rows(sets: Sets, root: int, level: float, rows: RowEntries, clusters: Clusters, count: int) -> int:
    """Put a set's waiting rows in its cluster, which is a new one if it has none. Return the new count of clusters."""
    if sets.cluster_of[root] < 0:
        clusters.levels[count] = level
        sets.cluster_of[root] = count
        count += 1
    cluster = sets.cluster_of[root]
    row = sets.last_waiting[root]
    while rows.clusters[row] < 0:  # until the list comes back to its start
        rows.clusters[row] = cluster
        rows.levels[row] = level
        row = sets.next_waiting[row]
    sets.last_waiting[root] = -1
    return count
