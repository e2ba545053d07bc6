"""How far apart rows lie, once their copies are merged. Copies would pass for many small, dense clusters.

Besides exact copies there are *near copies*, such as one record in float32 and in float64, or two readings of one
place: a few rows that lie far closer to each other than to any other row.
"""

from dataclasses import dataclass

from gpuclust._algorithms.density.spanning_tree import nearest_in_batches
from gpuclust._index.points import SearchPoints
from gpuclust._index.protocol import NeighborIndex
from gpuclust._index.repeats import Repeats, all_repeats, repeats_by_chains
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array, device_of, joined, namespace, row_numbers

JUMPS = (
    4.0,
    16.0,
    64.0,
    256.0,
    1024.0,
)  # ratios of one neighbour's distance to the last one's, that may mark near copies
LEAST_EXCESS = 4  # rows with such a jump, beyond twice as many as chance gives


@dataclass(frozen=True)
class Spacing:
    """What each row's k nearest rows show. Distances are squared, and each row counts as its own nearest."""

    index: NeighborIndex
    weights: Array | None
    nearest: Array  # the distance to the nearest other row
    middle: Array  # to the row after the k // 2 nearest
    last: Array  # to the kth nearest
    jumps: Array  # the greatest ratio between the distances of two neighbours in a row, not squared
    first_before_jump: Array  # the lowest index among the rows that come before that jump


def spacing_without_copies(points: SearchPoints, weights: Array | None, metric: Metric, k: int) -> Spacing:
    """Return the spacing of the points, after merging exact copies and then near ones, and adding up their weights."""
    xp = namespace(points.X)

    def merged(spacing: Spacing, repeats: Repeats) -> Spacing:
        return _spacing(metric.index(spacing.index.points.take(repeats.firsts)), repeats.totals(spacing.weights), k)

    spacing = _spacing(metric.index(points), weights, k)
    if xp.any(spacing.nearest == 0):
        spacing = merged(spacing, all_repeats(spacing.index))
    if (least_jump := _least_telling_jump(spacing.jumps)) is not None:
        own = xp.astype(row_numbers(spacing.jumps), xp.int32)
        spacing = merged(
            spacing, repeats_by_chains(xp.where(spacing.jumps > least_jump, spacing.first_before_jump, own))
        )
    return spacing


def _least_telling_jump(jumps: Array) -> float | None:
    """Return the least of JUMPS that far more rows exceed than chance explains, or None.

    Chance gives most jumps to rows that are spread along a line: a share of 1 / (r - 1) exceeds a ratio of r.
    """
    for ratio in JUMPS:
        if int(namespace(jumps).count_nonzero(jumps > ratio)) >= 2 * jumps.shape[0] / (ratio - 1) + LEAST_EXCESS:
            return ratio
    return None


def _spacing(index: NeighborIndex, weights: Array | None, k: int) -> Spacing:
    xp = namespace(index.points.X)
    k = min(k, index.points.n_rows)
    parts = []
    for squared, rows in nearest_in_batches(index, k, None):
        radii = [xp.asarray(squared[:, min(column, k - 1)], copy=True) for column in (1, k // 2, k - 1)]
        parts.append((*radii, *_greatest_jumps(squared, rows)))
    nearest, *others = (joined(list(column)) for column in zip(*parts, strict=True))
    return Spacing(index, weights, nearest if k > 1 else nearest + xp.inf, *others)


def _greatest_jumps(squared: Array, rows: Array) -> tuple[Array, Array]:
    """Return each row's greatest jump among its neighbours' distances, and the lowest index before that jump."""
    xp = namespace(squared)
    if rows.shape[1] < 3:
        return xp.ones_like(squared[:, 0]), rows[:, 0]
    distances = xp.sqrt(squared[:, 1:])
    ratios = distances[:, 1:] / xp.where(distances[:, :-1] > 0, distances[:, :-1], xp.inf)
    n_before = 2 + xp.argmax(ratios, axis=1, keepdims=True)
    is_before = xp.arange(rows.shape[1], device=device_of(rows)) < n_before
    return xp.max(ratios, axis=1), xp.min(xp.where(is_before, rows, rows[:, :1]), axis=1)
