"""From the filter's scores to bounds on distances, and the reference for rows that those don't settle.

Kernels take a row as settled only if lower > upper, so a NaN from an overflow settles nothing.
"""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.jit import inline, step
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

# Outward rounding for a subtraction or an addition, and for a root of a value with a lane number in it.
DOWN, UP = 1 - 2.0**-22, 1 + 2.0**-22
ROOT_DOWN, ROOT_UP = 1 - 2.0**-19, 1 + 2.0**-19
SMALLEST_BOUND, LARGEST_BOUND = 2.0**-50, 2.0**60


@inline
def upper_bounds(scores: Any, positions: Any, row_norms: Any, panels: Any) -> Any:
    slack = multiply_add(row_norms, floats(2 * panels.tolerance), gather(panels.slack, positions))
    return select(row_norms < floats(LARGEST_ROW_NORM), sqrt(scores + slack) * floats(ROOT_UP), floats(np.inf))


@inline
def lower_bounds(scores: Any) -> Any:
    return sqrt(maximum(scores, floats(0.0))) * floats(ROOT_DOWN)


@step
def settle_exactly(X: HostArray, row: int, winning_group: int, panels: Any, bounds: Any, place: int) -> int:
    """Ask the reference about every group in reach, and take the row's bounds from its answers."""
    run = place // LANES
    lane = place % LANES
    reach = bounds.upper[place]
    panels_per_group = (1 << panels.group_shift) // LANES
    best = np.inf
    label = 0
    best_group = 0
    best_rest = np.inf
    for group in range(bounds.lower.shape[1]):
        if group != winning_group and bounds.lower[run, group, lane] > reach:
            continue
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
            best, label, best_group = lowest, lowest_label, group
            best_rest = least(select(tied & (nearest_labels == ints(label)), second, nearest))
    bounds.lower[run, best_group, lane] = _rounded_down(best_rest, panels.scale)
    bounds.upper[place] = np.sqrt(best) * panels.scale * UP + SMALLEST_BOUND
    return label


@step
def _rounded_down(squared: float, scale: float) -> float:
    distance = np.sqrt(squared) * scale * DOWN - SMALLEST_BOUND
    return distance if distance < LARGEST_BOUND else LARGEST_BOUND
