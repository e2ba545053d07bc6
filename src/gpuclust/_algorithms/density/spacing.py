"""How far apart rows lie, once their copies are merged. Copies would pass for many small, dense clusters.

Besides exact copies there are *near copies*, such as one record in float32 and in float64, or two readings of one
place: a few rows that lie far closer to each other than to any other row.
"""

from dataclasses import dataclass

from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex, nearest_in_batches
from gpuclust._index.repeats import Repeats, all_repeats, repeats_by_chains
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array, device_of, joined, namespace, row_numbers

# A *jump* is the ratio of a neighbour's distance to that of the neighbour before it. These are the thresholds above
# which a jump may mark near copies. They are tried in order.
JUMPS = (4.0, 16.0, 64.0, 256.0, 1024.0)
# The rows above a threshold must number this many more than twice what chance gives. Less merges rows by accident.
LEAST_EXCESS = 4


@dataclass(frozen=True)
class Spacing:
    """An index of some rows, and a summary of each row's k nearest neighbours.

    Distances are squared, and each row counts as its own nearest neighbour.
    """

    index: NeighborIndex
    weights: Array | None  # of each row, with those of the copies that were merged into it
    nearest: Array  # the distance to the nearest other row
    middle: Array  # the distance to the (k // 2 + 1)th nearest row
    last: Array  # the distance to the kth nearest row
    jumps: Array  # the greatest ratio between the distances of two consecutive neighbours, not squared
    first_before_jump: Array  # the lowest index among the rows that come before that jump


def spacing_without_copies(points: SearchPoints, weights: Array | None, metric: Metric, k: int) -> Spacing:
    """Return the spacing of the points, after merging exact copies and then near ones, and adding up their weights."""
    xp = namespace(points.X)

    def merged(spacing: Spacing, repeats: Repeats) -> Spacing:
        index = metric.index(spacing.index.points.take(repeats.firsts))
        return _spacing(index, repeats.totals(spacing.weights), k)

    spacing = _spacing(metric.index(points), weights, k)
    if xp.any(spacing.nearest == 0):
        spacing = merged(spacing, all_repeats(spacing.index))
    if (least_jump := _least_telling_jump(spacing.jumps)) is not None:
        own = xp.astype(row_numbers(spacing.jumps), xp.int32)
        first_near_copies = xp.where(spacing.jumps > least_jump, spacing.first_before_jump, own)
        spacing = merged(spacing, repeats_by_chains(first_near_copies))
    return spacing


def _least_telling_jump(jumps: Array) -> float | None:
    """Return the least of JUMPS that far more rows exceed than chance explains, or None.

    Chance gives most jumps to rows that are spread along a line: a share of 1 / (r - 1) exceeds a ratio of r.
    """
    for ratio in JUMPS:
        n_above = int(namespace(jumps).count_nonzero(jumps > ratio))
        if n_above >= 2 * jumps.shape[0] / (ratio - 1) + LEAST_EXCESS:
            return ratio
    return None


def _spacing(index: NeighborIndex, weights: Array | None, k: int) -> Spacing:
    """Search for the k nearest neighbours of the index's own rows, and return their summary."""
    xp = namespace(index.points.X)
    k = min(k, index.points.n_rows)
    columns = [min(column, k - 1) for column in (1, k // 2, k - 1)]
    parts = []
    for squared, rows in nearest_in_batches(index, k, None):
        radii = [xp.asarray(squared[:, column], copy=True) for column in columns]  # a view would keep the whole batch
        parts.append((*radii, *_greatest_jumps(squared, rows)))
    nearest, middle, last, jumps, first_before_jump = (joined(list(field)) for field in zip(*parts, strict=True))
    if k == 1:  # there is no other row
        nearest = nearest + xp.inf
    return Spacing(index, weights, nearest, middle, last, jumps, first_before_jump)


def _greatest_jumps(squared: Array, rows: Array) -> tuple[Array, Array]:
    """Return each row's greatest jump among its neighbours' distances, and the lowest index before that jump."""
    xp = namespace(squared)
    if rows.shape[1] < 3:
        return xp.ones_like(squared[:, 0]), rows[:, 0]
    distances = xp.sqrt(squared[:, 1:])
    ratios = distances[:, 1:] / xp.where(distances[:, :-1] > 0, distances[:, :-1], xp.inf)
    n_before = 2 + xp.argmax(ratios, axis=1, keepdims=True)  # the first ratio follows the row and its nearest
    is_before = xp.arange(rows.shape[1], device=device_of(rows)) < n_before
    return xp.max(ratios, axis=1), xp.min(xp.where(is_before, rows, rows[:, :1]), axis=1)
