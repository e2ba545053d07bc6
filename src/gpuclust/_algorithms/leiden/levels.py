"""Choosing how fine the communities are: by a score for each resolution, or by their number."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.leiden.graph import within_communities
from gpuclust._algorithms.leiden.optimise import leiden, modularity, renumbered
from gpuclust._ops.communities import Graph, kernels_on
from gpuclust._runtime.arrays import Array, namespace, row_numbers
from gpuclust._runtime.scatter import least_at, written_at

STEP = math.sqrt(2)  # between the resolutions of a ladder; a smaller one chooses more finely, and takes longer
# The finest level has a resolution of 1 for this many nodes, which leaves each community a few dozen of them.
NODES_PER_RESOLUTION = 256
LEAST_TOP, MOST_TOP = 2.0, 256.0  # the limits of that resolution
LEAST_RESOLUTION = 1 / 32  # of the coarsest level; below it, communities are hardly more than the graph's components
BISECTIONS = 4  # of the resolution, in search of a given number of communities; merging does the rest


class Level(NamedTuple):
    """Communities, and the resolution at which they were found."""

    labels: Array  # int32, counted from 0
    n_clusters: int
    resolution: float


def at_resolution(
    graph: Graph, resolution: float, rng: np.random.Generator, start: Array = None, **options: int
) -> Level:
    """Return the communities that Leiden's algorithm finds from `start`, or else from single nodes."""
    labels = leiden(graph, resolution, rng, start, **options)
    return Level(labels, int(namespace(labels).max(labels)) + 1, resolution)


class Ladder(NamedTuple):
    """Communities at a range of resolutions. The coarser ones only merge the finest, so they are quickly found."""

    finest: Array  # the label of each node at the highest resolution
    merged: Graph  # with a node for each of those labels
    levels: list[Level]  # from fine to coarse, with labels for the nodes of `merged`

    def labels_of(self, level: Level) -> Array:
        """Return a level's labels for the nodes of the original graph."""
        return namespace(self.finest).take(level.labels, self.finest)


def ladder_of(graph: Graph, rng: np.random.Generator) -> Ladder:
    """Return the communities from a high resolution down, with one level for each number of them that occurs."""
    resolution = min(max(graph.n_nodes / NODES_PER_RESOLUTION, LEAST_TOP), MOST_TOP)
    finest = at_resolution(graph, resolution, rng, most_passes=1)
    merged = kernels_on(graph).contracted(graph, finest.labels, finest.n_clusters)
    levels = [finest._replace(labels=merged.node_numbers())]
    while (resolution := resolution / STEP) >= LEAST_RESOLUTION and levels[-1].n_clusters > 1:
        level = at_resolution(merged, resolution, rng, levels[-1].labels, most_passes=1)
        if level.n_clusters != levels[-1].n_clusters:
            levels.append(level)
    return Ladder(finest.labels, merged, levels)


def clearest(graph: Graph, silhouettes_of: Callable[[Sequence[Array]], list[float]], rng: np.random.Generator) -> Level:
    """Return the communities at the resolution that shows them most clearly, both among the rows and in the graph.

    A level's score is its silhouette times its plain modularity. The first alone would favour very many communities,
    and the second alone is known to merge small ones in a large graph.
    """
    ladder = ladder_of(graph, rng)
    silhouettes = silhouettes_of([ladder.labels_of(level) for level in ladder.levels])
    modularities = [max(modularity(ladder.merged, level.labels, 1), 0) for level in ladder.levels]
    best = ladder.levels[int(np.argmax(np.multiply(silhouettes, modularities)))]
    return at_resolution(graph, best.resolution, rng, ladder.labels_of(best))


def with_count(graph: Graph, count: int, rng: np.random.Generator) -> Level:
    """Return exactly `count` communities: those of the least resolution that gives enough, with the surplus merged."""
    ladder = ladder_of(graph, rng)
    start = next((level for level in reversed(ladder.levels) if level.n_clusters >= count), ladder.levels[0])
    finer = at_resolution(graph, start.resolution, rng, ladder.labels_of(start), most_passes=2)
    too_low = finer.resolution / 4
    while finer.n_clusters < count:  # at a high enough resolution, every node stays alone
        too_low = finer.resolution
        finer = at_resolution(graph, 2 * too_low, rng, most_passes=2)
    for _ in range(BISECTIONS):
        if finer.n_clusters == count:
            break
        tried = at_resolution(graph, math.sqrt(too_low * finer.resolution), rng, finer.labels, most_passes=2)
        if tried.n_clusters >= count:
            finer = tried
        else:
            too_low = tried.resolution
    return merged_down(graph, finer, count)


def nested_with(
    level: Level, graph: Graph, count: int | None, resolution: float | None, rng: np.random.Generator
) -> Array:
    """Return labels that merge or split a level's communities, into `count` or else at `resolution`."""
    change = count - level.n_clusters if count is not None else (resolution or 0) - level.resolution
    if change == 0:
        return level.labels
    is_finer = change > 0
    if is_finer:
        graph = within_communities(graph, level.labels)
    else:
        graph = kernels_on(graph).contracted(graph, level.labels, level.n_clusters)
    found = at_resolution(graph, resolution or 0, rng) if count is None else with_count(graph, count, rng)
    return found.labels if is_finer else namespace(level.labels).take(found.labels, level.labels)


def merged_down(graph: Graph, level: Level, count: int) -> Level:
    """Merge communities until `count` are left, by the pairs whose merging costs the least modularity.

    Only linked communities merge while any are. After that, the lightest are put together.
    """
    xp = namespace(level.labels)
    labels, n_left, resolution = level
    merged = kernels_on(graph).contracted(graph, labels, n_left)
    while n_left > count:
        surplus = n_left - count
        has_links = merged.ends.shape[0] > 0
        firsts, seconds = _cheapest_pairs(merged, resolution, surplus) if has_links else _lightest(merged, surplus)
        targets, n_left = renumbered(written_at(merged.node_numbers(), seconds, firsts))
        merged = kernels_on(merged).contracted(merged, targets, n_left)
        labels = xp.take(targets, labels)
    return Level(labels, count, resolution)


def _cheapest_pairs(graph: Graph, resolution: float, surplus: int) -> tuple[Array, Array]:
    """Return some disjoint pairs of linked nodes to merge: the cheapest, and more while the surplus is large."""
    xp = namespace(graph.ends)
    owners = graph.link_owners()
    is_forward = owners < graph.ends
    firsts, seconds, weights = owners[is_forward], graph.ends[is_forward], graph.weights[is_forward]
    price = resolution / float(xp.sum(graph.strengths))
    costs = price * (xp.take(graph.strengths, firsts) * xp.take(graph.strengths, seconds)) - weights
    by_ends = xp.argsort((xp.astype(firsts, xp.int64) << 32) + seconds, stable=False)  # so that ties break alike
    n_tried = min(1 + surplus // 8, costs.shape[0])
    cheapest = xp.take(by_ends, xp.argsort(xp.take(costs, by_ends), stable=True)[:n_tried])
    firsts, seconds = xp.take(firsts, cheapest), xp.take(seconds, cheapest)

    ranks = row_numbers(cheapest)
    first_ranks = xp.minimum(*(least_at(end, ranks, graph.n_nodes, n_tried) for end in (firsts, seconds)))
    is_first_at_both = (xp.take(first_ranks, firsts) == ranks) & (xp.take(first_ranks, seconds) == ranks)
    return firsts[is_first_at_both], seconds[is_first_at_both]


def _lightest(graph: Graph, surplus: int) -> tuple[Array, Array]:
    """Return pairs that put the `surplus` + 1 lightest nodes together."""
    xp = namespace(graph.ends)
    lightest = xp.astype(xp.argsort(graph.strengths, stable=True)[: surplus + 1], xp.int32)
    return xp.broadcast_to(lightest[:1], (surplus,)), lightest[1:]
