"""From the user's rows to the graph's nodes and links, and from new rows to the nodes nearest them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuclust._algorithms.leiden.cells import is_worth_cells, nearest_in_cells
from gpuclust._algorithms.leiden.graph import Links, closeness, neighbor_links
from gpuclust._algorithms.silhouette import silhouettes
from gpuclust._data.in_memory import Rows
from gpuclust._data.sparse import hold
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex, without_self
from gpuclust._index.repeats import copies_on_every_path
from gpuclust._index.tree import TreeIndex
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array, as_float64, device_of, namespace, row_numbers, take_rows
from gpuclust._runtime.linalg import weighted_mean

SAMPLED_ROWS = 2000  # among which the levels' silhouettes are compared; more are steadier, and take longer
SCORED_ROWS = 1000  # of those, whose silhouettes are averaged; every level has the same, so few are needed


class Nodes(NamedTuple):
    """The distinct rows of positive weight. Copies are merged, or they would be each other's only neighbours."""

    present: Array  # the numbers of the rows of positive weight
    places: Array  # the node of each of those
    firsts: Array  # the number of each node's first row
    weights: Array | None  # of each node's rows together, or None if all are 1


def nodes_of(rows: Rows, has_features: bool) -> Nodes:
    """Return the graph's nodes. Where X holds distances or links and not features, no rows are merged."""
    xp = rows.xp
    present = rows.present_numbers()
    weights = rows.present(rows.weights)
    if not has_features:
        return Nodes(present, row_numbers(present), present, weights)
    block = rows.whole if weights is None else rows.whole.take(present)
    repeats = copies_on_every_path(block.exact_values)
    if repeats.firsts.shape[0] < present.shape[0]:
        weights = repeats.totals(weights)
    return Nodes(present, repeats.places, xp.take(present, repeats.firsts), weights)


def links_among(index: NeighborIndex, metric: Metric, n_neighbors: int, rng: np.random.Generator) -> Links:
    """Return the links from each of the index's rows to its nearest others."""
    points: Any = index.points
    if points.n_rows == 1:
        squared, itself = index.k_nearest(1)
        return Links(itself[:0, 0], itself[:0, 0], squared[:0, 0])
    k = min(n_neighbors + 1, points.n_rows)
    is_approximate = isinstance(index, TreeIndex) and index.norm is None and is_worth_cells(points, k)
    squared, neighbors = without_self(*(nearest_in_cells(points, k, rng) if is_approximate else index.k_nearest(k)))
    return neighbor_links(metric.from_squares(squared), neighbors)


def sample_silhouettes(
    rows: Rows, nodes: Nodes, metric: Metric, rng: np.random.Generator, labelings: Sequence[Array]
) -> list[float]:
    """Return the mean silhouette of a sample of the nodes, under each of some labelings of all the nodes.

    The sample is scored in float64, so that rounding, which differs between devices, doesn't choose among the levels.
    """
    xp = rows.xp
    chosen = rows.sample(SAMPLED_ROWS, rng, among=row_numbers(nodes.firsts))
    block = metric.exact_rows(rows).whole.take(xp.take(nodes.firsts, chosen))
    weights = None if nodes.weights is None else xp.take(nodes.weights, chosen)
    sample = hold(as_float64(block.X), weights)
    codes = [xp.astype(xp.unique_inverse(xp.take(labels, chosen))[1], xp.int32) for labels in labelings]
    is_divided = [bool(xp.any(labels > 0)) for labels in codes]
    divided = [labels for labels, has_several in zip(codes, is_divided, strict=True) if has_several]
    scored = row_numbers(chosen)[:: -(-chosen.shape[0] // SCORED_ROWS)]
    scores = iter(silhouettes(sample, metric, divided, scored) if divided else ())
    weights = None if weights is None else xp.take(weights, scored)
    return [weighted_mean(next(scores), weights) if has_several else -1.0 for has_several in is_divided]


def nearest_nodes(
    index: NeighborIndex, metric: Metric, queries: SearchPoints, n_neighbors: int, node_weights: Array | None
) -> tuple[Array, Array]:
    """Return each query's nearest nodes, and how much each has to say about the query: 0 if it is out of reach.

    A query that lies on a node listens to that node alone.
    """
    squared, nearest = index.k_nearest(min(n_neighbors, index.points.n_rows), queries)
    xp = namespace(squared)
    distances = metric.from_squares(squared)
    has_no_direction = distances > metric.greatest_distance + 1  # as a zero vector has under cosine
    says = closeness(xp.where(has_no_direction, xp.inf, distances))
    if node_weights is not None:
        says = says * take_rows(node_weights, nearest)
    is_first = xp.arange(nearest.shape[1], device=device_of(nearest)) == 0
    return nearest, xp.where(squared[:, :1] <= 0, as_float64(is_first), says)


def elected(ballots: Array, says: Array) -> Array:
    """Return the label with the most say in each row of ballots, or -1 if none has any. Ties go to the first ballot."""
    xp = namespace(says)
    support = xp.zeros_like(says)
    for column in range(ballots.shape[1]):  # so that every device adds in the same order
        is_alike = ballots == ballots[:, column : column + 1]
        support = support + xp.where(is_alike, says[:, column : column + 1], 0.0)
    winners = xp.take_along_axis(ballots, xp.argmax(support, axis=1, keepdims=True), axis=1)[:, 0]
    return xp.where(xp.max(support, axis=1) > 0, winners, -1)
