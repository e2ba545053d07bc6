"""CuPy's float32 arithmetic takes subnormal values for 0. Rows for which that matters are held in float64."""

import array_api_compat as compat
import numpy as np

from gpuclust._ops.distances import magnitudes_of
from gpuclust._ops.shared.exact import Magnitudes
from gpuclust._ops.shared.rounding import differ_only_under
from gpuclust._runtime.arrays import Array, as_float64

LEAST_NORMAL = 2.0**-126  # of float32; CuPy flushes anything smaller to 0
LEAST_UNFLUSHED = 2.0**-102  # from here up, float32 values lie 2⁻¹²⁵ apart or more, so no difference is subnormal
LEAST_SCALE = 2.0**-60  # if every value is smaller than this, their squares are near or under `LEAST_NORMAL`


def safe_from_flushing(X: Array, magnitudes: Magnitudes | None = None) -> Array:
    """Return X, in float64 if flushing could change a result. Magnitudes that are already known save a pass."""
    if not (compat.is_cupy_array(X) and X.dtype == np.float32):
        return X
    smallest, largest = magnitudes or magnitudes_of(X)
    if smallest >= LEAST_UNFLUSHED:
        return X
    is_unsafe = smallest < LEAST_NORMAL or largest < LEAST_SCALE or differ_only_under(X, LEAST_UNFLUSHED)
    return as_float64(X) if is_unsafe else X
