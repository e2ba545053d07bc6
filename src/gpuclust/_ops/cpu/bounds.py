"""Bounds on the distances from rows to centres, and the exact search for the rows that they don't settle.

The float32 filter gives each pair of a row and a centre a *score*: its squared distance less the largest possible
error, and so a lower bound. A row is *settled* when its lower bounds for all other centres exceed the upper bound for
its own. Kernels test that as `lower > upper`, so a NaN from an overflow settles nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._ops.cpu.jit import inline, step
from gpuclust._ops.cpu.panels import Panels
from gpuclust._ops.cpu.simd import (
    LANES,
    doubles,
    floats,
    gather,
    ints,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    select,
    sqrt,
)
from gpuclust._ops.cpu.tile import reference_distances
from gpuclust._ops.shared.rounding import LARGEST_ROW_NORM
from gpuclust._runtime.arrays import HostArray

# Factors that round a bound outward after a float32 subtraction or addition.
DOWN = 1 - 2.0**-22
UP = 1 + 2.0**-22

# Factors that round outward the root of a score, whose four lowest bits may have been replaced by a lane number.
ROOT_DOWN = 1 - 2.0**-19
ROOT_UP = 1 + 2.0**-19

SMALLEST_BOUND = 2.0**-50  # the margin for underflow in a bound that is taken from the reference
LARGEST_BOUND = 2.0**60  # lower bounds from the reference stop here, so that they are finite in float32


class Bounds(NamedTuple):
    """Float32 bounds on the distances from rows to centres, in the frame's units and rounded outward."""

    upper: HostArray  # (rows,) on the distance to the row's own centre
    lower: HostArray  # (rows / 16, groups, 16) on the distance to the nearest other centre of each group


@inline
def upper_bounds(scores: Any, positions: Any, row_norms: Any, panels: Panels) -> Any:
    """Return upper bounds on the distances of sixteen rows, from their scores for the centres at `positions`.

    `row_norms` are the rows' squared norms. A row that is too far out for float32 gets infinity.
    """
    slack = multiply_add(row_norms, floats(2 * panels.tolerance), gather(panels.slack, positions))
    return select(row_norms < floats(LARGEST_ROW_NORM), sqrt(scores + slack) * floats(ROOT_UP), floats(np.inf))


@inline
def lower_bounds(scores: Any) -> Any:
    """Return lower bounds on sixteen distances, from their scores."""
    return sqrt(maximum(scores, floats(0.0))) * floats(ROOT_DOWN)


@step
def settle_exactly(X: HostArray, row: int, winning_group: int, panels: Panels, bounds: Bounds, place: int) -> int:
    """Return the label of a row's nearest centre by the reference, and reset the row's bounds from that search.

    It searches `winning_group`, which the filter favoured, and every group that the bounds don't rule out. `place` is
    the row's index in `bounds`. Ties go to the lowest label.
    """
    run = place // LANES
    lane = place % LANES
    reach = bounds.upper[place]
    panels_per_group = (1 << panels.group_shift) // LANES
    best = np.inf
    label = 0
    best_group = 0
    best_rest = np.inf  # the least squared distance to any other centre of the best group
    for group in range(bounds.lower.shape[1]):
        if group != winning_group and bounds.lower[run, group, lane] > reach:
            continue
        # Each lane keeps the two nearest of the centres that pass through it.
        nearest = doubles(np.inf)
        second = doubles(np.inf)
        nearest_labels = ints(0)
        for panel in range(group * panels_per_group, (group + 1) * panels_per_group):
            if panel == len(panels.exact):
                break
            squared = reference_distances(X, row, panels.exact, panel)
            panel_labels = load(panels.label_at, panel * LANES)
            better = (squared < nearest) | ((squared == nearest) & (panel_labels < nearest_labels))
            second = minimum(second, maximum(squared, nearest))
            nearest = minimum(squared, nearest)
            nearest_labels = select(better, panel_labels, nearest_labels)
        lowest = least(nearest)
        tied = nearest == doubles(lowest)
        lowest_label = least(select(tied, nearest_labels, ints(2**31 - 1)))
        bounds.lower[run, group, lane] = _rounded_down(lowest, panels.scale)
        if lowest < best or (lowest == best and lowest_label < label):
            best = lowest
            label = lowest_label
            best_group = group
            best_rest = least(select(tied & (nearest_labels == ints(label)), second, nearest))
    bounds.lower[run, best_group, lane] = _rounded_down(best_rest, panels.scale)
    bounds.upper[place] = np.sqrt(best) * panels.scale * UP + SMALLEST_BOUND
    return label


@step
def _rounded_down(squared: float, scale: float) -> float:
    """Return a lower bound in the frame's units, from one of the reference's squared distances."""
    distance = np.sqrt(squared) * scale * DOWN - SMALLEST_BOUND
    return distance if distance < LARGEST_BOUND else LARGEST_BOUND
