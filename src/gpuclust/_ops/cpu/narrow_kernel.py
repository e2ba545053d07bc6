"""The nearest centre of rows with few features, where comparing all pairs costs less than keeping bounds.

Each lane of a vector holds a different row.
"""

from typing import Any

import numpy as np

from gpuclust._ops.cpu.bounds import Bounds, lower_bounds, settle_exactly, upper_bounds
from gpuclust._ops.cpu.jit import kernel
from gpuclust._ops.cpu.panels import Panels
from gpuclust._ops.cpu.queues import first_lanes
from gpuclust._ops.cpu.simd import (
    LANE_NUMBERS,
    LANES,
    floats,
    gather,
    ints,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    narrow,
    select,
    splat_like,
    store,
)
from gpuclust._runtime.arrays import HostArray


@kernel
def assign_narrow(
    X: HostArray, features: Any, panels: Panels, labels: HostArray, bounds: Bounds, columns: HostArray
) -> None:
    """Write each row's nearest centre to `labels`, which is padded to whole vectors.

    The centres must form one group, so that a position is a label. Only the length of `features` is used, as the number
    of features: a tuple's length is part of its type, so passing a tuple unrolls the loops. `bounds`, for one row, and
    `columns`, of shape (features, 16), are work space.
    """
    n = len(X)
    d = len(features)
    k = len(panels.position_of)
    for first in range(0, n, LANES):
        # Transpose sixteen rows into the frame. The last row fills any spare lanes.
        starts = minimum(load(LANE_NUMBERS, 0), ints(n - 1 - first)) * ints(d)
        norms = floats(0.0)
        for feature in range(d):
            values = gather(X[first, feature:], starts) - splat_like(X, panels.origin[feature])
            scaled = narrow(values * splat_like(X, panels.scale))
            store(columns, feature * LANES, scaled)
            norms = multiply_add(scaled, scaled, norms)

        # Find each row's two least scores, leaving out the row's own norm, which all its scores share.
        best = floats(np.inf)
        second = floats(np.inf)
        winner = ints(0)
        for panel in range(len(panels.exact)):
            for lane in range(LANES if (panel + 1) * LANES <= k else k - panel * LANES):
                score = floats(panels.norms[panel * LANES + lane])
                for feature in range(d):
                    factor = floats(panels.minus_twice[panel, feature, lane])
                    score = multiply_add(load(columns, feature * LANES), factor, score)
                winner = select(score < best, ints(panel * LANES + lane), winner)
                second = minimum(second, maximum(score, best))
                best = minimum(score, best)

        # The reference decides the rows whose two nearest centres the filter can't tell apart.
        own_part = norms * floats(1 - panels.tolerance)
        settled = lower_bounds(second + own_part) > upper_bounds(best + own_part, winner, norms, panels)
        store(labels, first, winner)
        unsure = first_lanes(n - first) & ~settled
        while unsure:
            row = first + lowest_bit(unsure)
            unsure &= unsure - 1
            labels[row] = settle_exactly(X, row, 0, panels, bounds, 0)
