"""Passes over a graph's links. Each adds a node's links into a table by label, and then clears the entries it used."""

from typing import NamedTuple

import numpy as np

from gpuclust._ops.communities import Graph
from gpuclust._ops.cpu.jit import inline, kernel, read_only, task_spans
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.threads import long_step, run_all

WORK_PER_LINK = 256  # in multiply-adds of a dense kernel, because its label is read from anywhere; it sizes the tasks


class _Table(NamedTuple):
    """The weight of the links to each label so far."""

    weights: HostArray  # by label
    used: HostArray  # the labels whose weight is not 0


def _new_table(n_labels: int) -> _Table:
    return _Table(np.zeros(n_labels), np.empty(n_labels + 1, np.int32))


def best_labels(
    graph: Graph, nodes: HostArray, labels: HostArray, totals: HostArray, price: float, groups: HostArray | None
) -> HostArray:
    best = np.empty(len(nodes), np.int32)
    groups = labels[:0] if groups is None else groups
    arguments = Graph(*map(read_only, graph)), read_only(labels), read_only(totals), price, read_only(groups)
    work_per_node = WORK_PER_LINK * (1 + len(graph.ends) // graph.n_nodes)

    def fill(part: slice) -> None:
        _fill_best_labels(*arguments, read_only(nodes[part]), _new_table(graph.n_nodes), best[part])

    run_all(fill, task_spans(len(nodes), work_per_node, least_items=graph.n_nodes // 64))
    return best


@inline
def _add(table: _Table, n_used: int, label: int, weight: float) -> int:
    """Add a weight to a label's entry, and return the new number of labels in use."""
    earlier = table.weights[np.uint64(label)]
    table.used[np.uint64(n_used)] = label  # which is kept only if the label is new; that spares a branch
    table.weights[np.uint64(label)] = earlier + weight
    return n_used + (earlier == 0)


@kernel
def _fill_best_labels(
    graph: Graph,
    labels: HostArray,
    totals: HostArray,
    price: float,
    groups: HostArray,
    nodes: HostArray,
    table: _Table,
    best: HostArray,
) -> None:
    """Write each node's best label. `groups` is empty if all links count."""
    for place, node in enumerate(nodes):
        n_used = 0
        for link in range(np.uint64(graph.starts[node]), np.uint64(graph.starts[node + 1])):
            end = np.uint64(graph.ends[link])
            if len(groups) == 0 or groups[end] == groups[node]:
                n_used = _add(table, n_used, labels[end], graph.weights[link])
        own = labels[node]
        own_price = price * graph.strengths[node]
        best_label = own
        best_score = table.weights[own] - own_price * (totals[own] - graph.strengths[node])
        for label in table.used[:n_used]:
            score = table.weights[np.uint64(label)] - own_price * totals[np.uint64(label)]
            table.weights[np.uint64(label)] = 0
            wins_tie = score == best_score and best_label != own and label < best_label
            if label != own and (score > best_score or wins_tie):
                best_label = label
                best_score = score
        best[place] = best_label


def contracted(graph: Graph, labels: HostArray, n_labels: int) -> Graph:
    members = np.argsort(labels)
    most_links = min(len(graph.ends), n_labels * n_labels)
    strengths = np.bincount(labels, graph.strengths, n_labels)
    result = Graph(np.zeros(n_labels + 1, np.int64), np.empty(most_links, np.int32), np.empty(most_links), strengths)
    arguments = Graph(*map(read_only, graph)), read_only(labels), members, _new_table(n_labels), result
    long_step(lambda: _fill_contracted(*arguments), graph.ends)
    n_links = result.starts[-1]
    return result._replace(ends=result.ends[:n_links].copy(), weights=result.weights[:n_links].copy())


@kernel
def _fill_contracted(graph: Graph, labels: HostArray, members: HostArray, table: _Table, result: Graph) -> None:
    """Write the links between the labels to `result`. `members` lists the nodes in order of their labels."""
    place = 0
    n_links = 0
    for own in range(len(result.strengths)):
        n_used = 0
        while place < len(members) and labels[members[place]] == own:
            node = members[place]
            for link in range(np.uint64(graph.starts[node]), np.uint64(graph.starts[node + 1])):
                n_used = _add(table, n_used, labels[np.uint64(graph.ends[link])], graph.weights[link])
            place += 1
        for label in table.used[:n_used]:
            if label != own:
                result.ends[n_links] = label
                result.weights[n_links] = table.weights[label]
                n_links += 1
            table.weights[label] = 0
        result.starts[own + 1] = n_links
