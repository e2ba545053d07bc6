"""The connected components of the rows that lie within a radius of each other, on the array API.

The array API can't assign by index, as the usual union-find does. So edges are merged in sorted batches: each root is
hooked under a lower one, and pointer jumping then flattens the trees.
"""

from gpuclust._ops.portable.query_groups import GROUP_ROWS, QueryGroup, positions_in, query_group
from gpuclust._ops.shared.tree import NO_MEMBERS, Balls, Tree
from gpuclust._runtime.arrays import Array, device_of, joined, namespace
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import spans


def link_within(balls: Balls, members: Array) -> Array:
    tree = balls.tree
    forest = _Forest(tree, members)
    groups = spans(members.shape[0], GROUP_ROWS)
    with progress("gpuclust", 2 * len(groups)) as advance:
        # One edge for each row first: in dense data that joins nearly everything, and the full pass skips it.
        for link in (_link_to_first_neighbor, _link_to_all_neighbors):
            for part in groups:
                own = positions_in(tree, part)[members[part]]
                if own.shape[0]:
                    link(forest, query_group(tree, tree, own), own, part, balls.squared_radius)
                advance()
            forest.merge()
    return forest.roots


def _link_to_first_neighbor(
    forest: "_Forest", group: QueryGroup, own: Array, part: slice, squared_radius: float
) -> None:
    """Add an edge from each of the group's rows to its first member neighbour in, or just before, `part`.

    `part` is the run of positions that the group comes from, and `own` holds the positions of the group's rows.
    """
    xp = group.xp
    near = positions_in(group.tree, slice(max(0, part.start - GROUP_ROWS // 2), part.stop))
    linked = group.within(near, squared_radius) & (xp.take(forest.roots, near) >= 0)[:, None]
    first_linked = xp.argmax(xp.astype(linked, xp.int8), axis=0)  # there is one, as each member is linked to itself
    forest.add_edges(xp.take(near, first_linked), own)


def _link_to_all_neighbors(
    forest: "_Forest", group: QueryGroup, own: Array, part: slice, squared_radius: float
) -> None:
    """Add an edge from each of the group's rows to every member within the radius that is not yet joined to it.

    `part` is the run of positions that the group comes from, and `own` holds the positions of the group's rows.
    Positions after `part` are left to their own groups.
    """
    xp = group.xp

    def could_join(nodes: Array, gaps: Array) -> Array:
        own_roots = xp.take(forest.roots, own)
        node_roots = xp.take(forest.node_roots, nodes)
        could_be_apart = (node_roots != xp.min(own_roots)) | (node_roots != xp.max(own_roots))
        return (gaps <= squared_radius) & (node_roots != NO_MEMBERS) & could_be_apart

    for near in group.candidates(could_join):
        near = near[(near < part.stop) & (xp.take(forest.roots, near) >= 0)]  # later rows will find these ones
        if near.shape[0]:
            apart = xp.take(forest.roots, near)[:, None] != xp.take(forest.roots, own)
            theirs, mine = xp.nonzero(apart & group.within(near, squared_radius))
            forest.add_edges(xp.take(near, theirs), xp.take(own, mine))


class _Forest:
    """A union-find structure that takes edges in batches, and merges them once more than n are waiting.

    As of the last merge, `roots` holds for each position the lowest row number in its component, or -1 if it is not a
    member. `node_roots` holds the root that all of a node's members share, or NO_MEMBERS, or MIXED.
    """

    def __init__(self, tree: Tree, members: Array) -> None:
        self.tree = tree
        self.members = members
        self.xp = namespace(members)
        self.n = tree.X.shape[0]
        self.parents = self.xp.arange(self.n, device=device_of(members))  # by row number
        self.edges: list[Array] = []  # batches that wait to be merged
        self.merge()

    def add_edges(self, first: Array, second: Array) -> None:
        """Queue an edge between the members at positions `first[i]` and `second[i]`, for each i."""
        self.edges.append(self._distinct_edges(self.xp.take(self.roots, first), self.xp.take(self.roots, second)))
        self.n_waiting += self.edges[-1].shape[0]
        if self.n_waiting > self.n:
            self.merge()

    def merge(self) -> None:
        """Join the ends of all waiting edges, and bring `roots` and `node_roots` up to date."""
        xp = self.xp
        n = self.n
        edges = xp.sort(joined(self.edges), stable=False) if self.edges else self.parents[:0]
        self.edges = []
        self.n_waiting = 0
        while edges.shape[0]:
            self._hook(edges)
            self._point_at_roots()
            edges = self._distinct_edges(xp.take(self.parents, edges // n), xp.take(self.parents, edges % n))
        self.roots = xp.where(self.members, xp.astype(xp.take(self.parents, self.tree.order), xp.int32), -1)
        self.node_roots = self.tree.node_roots(self.roots)

    def _hook(self, edges: Array) -> None:
        """Hang each root under the lowest root that it has an edge down to. `edges` is sorted, and joins only roots."""
        xp = self.xp
        n = self.n
        first = xp.searchsorted(edges, self.parents * n)
        edge = xp.take(edges, xp.where(first < edges.shape[0], first, 0))
        self.parents = xp.where(edge // n == self.parents, edge % n, self.parents)

    def _point_at_roots(self) -> None:
        """Replace each parent by its own parent, until every row points straight at its root."""
        xp = self.xp
        while xp.any((grandparents := xp.take(self.parents, self.parents)) != self.parents):
            self.parents = grandparents

    def _distinct_edges(self, first: Array, second: Array) -> Array:
        """Return the edges between these row numbers, sorted and without loops or repeats.

        Each is encoded as one int64: greater end * n + lesser end.
        """
        xp = self.xp
        edges = xp.astype(xp.maximum(first, second), xp.int64) * self.n + xp.minimum(first, second)
        edges = xp.sort(edges[first != second], stable=False)
        if edges.shape[0] < 2:
            return edges
        is_new = edges[1:] != edges[:-1]
        return xp.concat([edges[:1], edges[1:][is_new]])
