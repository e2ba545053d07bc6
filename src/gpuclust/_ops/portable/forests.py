"""Joining components and condensing a spanning tree, in parallel array steps."""

from gpuclust._ops.forests import CondensedTree, Edges, Joined
from gpuclust._ops.portable.dendrogram import dendrogram as dendrogram
from gpuclust._ops.portable.subtrees import beats_descendants as beats_descendants
from gpuclust._ops.portable.subtrees import highest_marked as highest_marked
from gpuclust._ops.portable.subtrees import subtree_least as subtree_least
from gpuclust._ops.portable.subtrees import subtree_sums as subtree_sums
from gpuclust._runtime.arrays import Array, device_of, namespace, row_numbers
from gpuclust._runtime.scatter import chain_ends, least_at, sums_at, written_at
from gpuclust._runtime.sorting import ranks_among


def join_partners(partners: Array) -> Joined:
    """Join each item to its partner.

    Following the partners from any item leads into its set's only cycle, whose lowest item becomes the set's root. The
    cycle has more than two items only where edges tie.
    """
    xp = namespace(partners)
    items = xp.astype(row_numbers(partners), xp.int32)
    ahead = partners  # the item that lies 1, 2, 4 and so on steps ahead
    lowest = items  # on the way there
    while True:
        lowest = xp.minimum(lowest, xp.take(lowest, ahead))
        ahead = xp.take(ahead, ahead)
        roots = xp.take(lowest, ahead)
        if xp.all(roots == xp.take(roots, partners)):
            break
    is_root = roots == items
    return Joined(xp.take(ranks_among(is_root), roots), int(xp.count_nonzero(is_root)), ~is_root)


def lowest_connected(n_items: int, firsts: Array, seconds: Array) -> Array:
    """Return the lowest item in each item's component. In each round, every root hangs from its lowest neighbour."""
    xp = namespace(firsts)
    roots = xp.arange(n_items, dtype=xp.int32, device=device_of(firsts))
    while xp.any(is_between := firsts != seconds):
        firsts, seconds = firsts[is_between], seconds[is_between]
        lower_neighbors = least_at(xp.maximum(firsts, seconds), xp.minimum(firsts, seconds), n_items, n_items)
        roots = chain_ends(xp.minimum(roots, lower_neighbors))
        firsts, seconds = xp.take(roots, firsts), xp.take(roots, seconds)
    return roots


def condense(edges: Edges, cores: Array, weights: Array, least_size: float) -> CondensedTree:
    """Return the condensed tree, by pruning the dendrogram. A node is *heavy* if it weighs `least_size` or more."""
    xp = namespace(weights)
    n_rows = weights.shape[0]
    parents, sizes = dendrogram(edges.firsts, edges.seconds, weights)
    nodes = xp.astype(row_numbers(parents), xp.int32)
    n_nodes = nodes.shape[0]
    levels = xp.concat([cores, edges.lengths])
    is_heavy = sizes >= least_size

    # Edges of one length are added together, so a node that has its parent's level merges into that parent.
    tops = chain_ends(xp.where(xp.take(levels, parents) == levels, parents, nodes))
    parents = xp.take(tops, parents)
    is_kept = is_heavy & (tops == nodes)

    # A node with just one heavy child carries that child's cluster on. Any other heavy node starts a cluster.
    children = nodes[is_kept & (parents != nodes)]
    their_parents = xp.take(parents, children)
    n_heavy_children = sums_at(their_parents, None, n_nodes)
    starts_cluster = is_kept & (n_heavy_children != 1)
    is_only_child = xp.take(n_heavy_children, their_parents) == 1
    downwards = written_at(xp.asarray(nodes, copy=True), their_parents[is_only_child], children[is_only_child])
    cluster_of = xp.take(ranks_among(starts_cluster), chain_ends(downwards))

    cluster_levels = levels[starts_cluster]
    cluster_parents = written_at(
        xp.full_like(cluster_levels, -1, dtype=xp.int32),
        xp.take(cluster_of, children[~is_only_child]),
        xp.take(cluster_of, their_parents[~is_only_child]),
    )
    entries = chain_ends(xp.where(is_kept, nodes, parents))[:n_rows]  # each row's lowest heavy node
    return CondensedTree(cluster_parents, cluster_levels, xp.take(cluster_of, entries), xp.take(levels, entries))
