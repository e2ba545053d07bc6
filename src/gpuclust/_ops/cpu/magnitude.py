"""The check on every input, in one pass."""

import numpy as np

from gpuclust._arrays import HostArray
from gpuclust._ops.cpu.jit import kernel, read_only, task_spans
from gpuclust._ops.cpu.simd import ALL_LANES, LANES, least, load, load_first, minimum, prefetch, splat_like
from gpuclust._ops.threads import run_all

AHEAD = 2048  # elements; the hardware's own prefetching stops at each page


def largest_magnitude(X: HostArray) -> float:
    values = read_only(X).reshape(-1)
    return float(np.max(run_all(lambda part: _largest(values[part]), task_spans(len(values), 8))))


@kernel
def _largest(values: HostArray) -> float:
    n, zeros = len(values), splat_like(values, 0)
    lowest, numbers = zeros, ALL_LANES
    for at in range(0, n, LANES):
        prefetch(values, at + AHEAD)
        some = load(values, at) if at + LANES <= n else load_first(values, at, n - at)
        lowest, numbers = minimum(lowest, minimum(some, zeros - some)), numbers & (some == some)
    return -least(lowest) if numbers == ALL_LANES else np.nan
