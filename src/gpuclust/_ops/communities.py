"""The contract for the two passes over a graph's links on which the search for communities is built.

Weights are whole numbers, so their sums are exact, and every path gives the same result in whatever order it adds them.
"""

from typing import NamedTuple, Protocol

from gpuclust._ops.paths import kernels_for
from gpuclust._runtime.arrays import Array, namespace, row_numbers
from gpuclust._runtime.scatter import sums_at

LINK_WORK = 24  # what a link costs the portable path in a whole search, as a number of rows compared


class Graph(NamedTuple):
    """An undirected graph. Each link is listed at both its ends, and a node's links may come in any order.

    A link from a node to itself is not listed, but counts in the node's strength.
    """

    starts: Array  # int64; node i has the links from starts[i] up to starts[i + 1]
    ends: Array  # int32: the node that each link reaches
    weights: Array  # of the links: positive whole numbers, as float64
    strengths: Array  # the total weight of each node's links

    @property
    def n_nodes(self) -> int:
        return int(self.strengths.shape[0])

    def node_numbers(self) -> Array:
        """Return 0, 1, 2 and so on, one for each node, as a new int32 array."""
        return namespace(self.ends).astype(row_numbers(self.strengths), self.ends.dtype)

    def link_owners(self) -> Array:
        """Return the node at which each link starts, as int32."""
        xp = namespace(self.ends)
        n_ending = sums_at(self.starts[1:], None, self.ends.shape[0] + 1)[:-1]  # nodes whose links end before each
        return xp.cumulative_sum(xp.astype(n_ending, xp.int32), dtype=xp.int32)


class Kernels(Protocol):
    """What each path's `communities` module must define. Labels are int32, and are less than the number of nodes."""

    def best_labels(
        self, graph: Graph, nodes: Array, labels: Array, totals: Array, price: float, groups: Array | None
    ) -> Array:
        """Return the label under which each of these nodes would add most to the modularity, if it alone moved.

        A node's score for a label is the weight of its links to that label, less `(price * strength) * total`, where
        `totals` has the strength of each label's nodes, and the node's own is taken out first. A node keeps its label
        unless a neighbour's scores more. Other ties go to the lowest label. With `groups`, only the links between two
        nodes of one group count.
        """

    def contracted(self, graph: Graph, labels: Array, n_labels: int) -> Graph:
        """Return the graph that has one node for each label, in which links between the same two labels are added."""


def kernels_on(graph: Graph) -> Kernels:
    """Return the kernels for a search of this graph."""
    return kernels_for("communities", graph.weights[:, None], LINK_WORK)
