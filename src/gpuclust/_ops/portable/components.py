"""Connected components with no scatter: edges are sorted to hook roots, and pointers jump."""

from gpuclust._ops.portable.query_groups import GROUP_ROWS, QueryGroup, positions_in, query_group
from gpuclust._ops.shared.tree import NO_MEMBERS, Balls, Tree
from gpuclust._runtime.arrays import Array, device_of, joined, namespace
from gpuclust._runtime.progress import progress
from gpuclust._runtime.threads import spans


def link_within(balls: Balls, members: Array) -> Array:
    tree, squared_radius = balls.tree, balls.squared_radius
    forest = _Forest(tree, members)
    groups = spans(members.shape[0], GROUP_ROWS)
    with progress("gpuclust", 2 * len(groups)) as advance:
        # One edge for each row first: in dense data that joins nearly everything, and the full pass skips it.
        for link in (_link_to_first_neighbor, _link_to_all_neighbors):
            for part in groups:
                own = positions_in(tree, part)[members[part]]
                if own.shape[0]:
                    link(forest, query_group(tree, tree, own), own, part, squared_radius)
                advance()
            forest.merge()
    return forest.roots


def _link_to_first_neighbor(
    forest: "_Forest", group: QueryGroup, own: Array, part: slice, squared_radius: float
) -> None:
    xp, near = group.xp, positions_in(group.tree, slice(max(0, part.start - GROUP_ROWS // 2), part.stop))
    linked = group.within(near, squared_radius) & (xp.take(forest.roots, near) >= 0)[:, None]
    forest.add_edges(xp.take(near, xp.argmax(xp.astype(linked, xp.int8), axis=0)), own)


def _link_to_all_neighbors(
    forest: "_Forest", group: QueryGroup, own: Array, part: slice, squared_radius: float
) -> None:
    xp = group.xp

    def could_join(nodes: Array, gaps: Array) -> Array:
        mine, theirs = xp.take(forest.roots, own), xp.take(forest.node_roots, nodes)
        return (gaps <= squared_radius) & (theirs != NO_MEMBERS) & ((theirs != xp.min(mine)) | (theirs != xp.max(mine)))

    for near in group.candidates(could_join):
        near = near[(near < part.stop) & (xp.take(forest.roots, near) >= 0)]  # later rows will find these ones
        if near.shape[0]:
            apart = xp.take(forest.roots, near)[:, None] != xp.take(forest.roots, own)
            theirs, mine = xp.nonzero(apart & group.within(near, squared_radius))
            forest.add_edges(xp.take(near, theirs), xp.take(own, mine))


class _Forest:
    """`roots` holds, by position, the first row of each member's component. Edges wait until there are n of them."""

    def __init__(self, tree: Tree, members: Array) -> None:
        self.tree, self.members, self.xp, self.n = tree, members, namespace(members), tree.X.shape[0]
        self.parents = self.xp.arange(self.n, device=device_of(members))
        self.edges: list[Array] = []
        self.merge()

    def add_edges(self, first: Array, second: Array) -> None:
        self.edges.append(self._distinct_edges(self.xp.take(self.roots, first), self.xp.take(self.roots, second)))
        self.n_waiting += self.edges[-1].shape[0]
        if self.n_waiting > self.n:
            self.merge()

    def merge(self) -> None:
        xp, n = self.xp, self.n
        edges = xp.sort(joined(self.edges), stable=False) if self.edges else self.parents[:0]
        self.edges = []
        self.n_waiting = 0
        while edges.shape[0]:
            self._hook(edges)
            while xp.any((jumped := xp.take(self.parents, self.parents)) != self.parents):
                self.parents = jumped
            edges = self._distinct_edges(xp.take(self.parents, edges // n), xp.take(self.parents, edges % n))
        self.roots = xp.where(self.members, xp.astype(xp.take(self.parents, self.tree.order), xp.int32), -1)
        self.node_roots = self.tree.node_roots(self.roots)

    def _hook(self, edges: Array) -> None:
        """Hang each root under the lowest root that it has an edge to."""
        xp, n = self.xp, self.n
        first = xp.searchsorted(edges, self.parents * n)
        edge = xp.take(edges, xp.where(first < edges.shape[0], first, 0))
        self.parents = xp.where(edge // n == self.parents, edge % n, self.parents)

    def _distinct_edges(self, first: Array, second: Array) -> Array:
        """Each edge as one number, greater end * n + lesser end, in order."""
        xp = self.xp
        edges = xp.astype(xp.maximum(first, second), xp.int64) * self.n + xp.minimum(first, second)
        edges = xp.sort(edges[first != second], stable=False)
        return edges if edges.shape[0] < 2 else xp.concat([edges[:1], edges[1:][edges[1:] != edges[:-1]]])
