"""Working on a sample first: the ladder of samples that k-means, fuzzy c-means and Gaussian mixtures all climb.

Starts are tried on the smallest sample, where they are cheap. The best is then carried up through each larger one, so
that all the rows need only a few passes.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._algorithms.kmeans.starts import LEAST_SAVING, least_sample_size
from gpuclust._data.dataset import Dataset
from gpuclust._runtime.settings import settings

# The smallest sample has this many rows for each cluster, and LEAST_SAMPLE in all. Larger samples rank optima better,
# and smaller ones are quicker.
SAMPLE_ROWS_PER_CLUSTER = 200
LEAST_SAMPLE = 4000
# Among many clusters errors average out, so past AMPLE_SAMPLE rows, each cluster needs only LEAST_ROWS_PER_CLUSTER.
AMPLE_SAMPLE = 12_800
LEAST_ROWS_PER_CLUSTER = 64
# The ratio between the sizes of successive samples. At this one, each leaves the next only a few iterations.
SAMPLE_STEP = 8
# The most memory that a sample may take. More leaves fewer iterations for all the rows.
MOST_SAMPLE_BYTES = 1 << 28


def growing_samples(
    rows: Dataset, k: int, generator: Callable[[], np.random.Generator], least_rows: int = 0
) -> Iterator[Dataset]:
    """Yield ever larger weighted samples for finding k clusters, and last the rows themselves. Few rows get no sample.

    `generator` returns the random generator. A model that needs more rows than k-means does passes `least_rows`.
    """
    levels = [rows]
    while (size := _sample_size(levels[-1], k, least_rows)) is not None:
        levels.append(weighted_sample(levels[-1], size, k, generator()))
    while levels:
        yield levels.pop()


def _sample_size(rows: Dataset, k: int, least_rows: int) -> int | None:
    """Return the size of the sample to cluster before these rows, or None if they are too few to repay one."""
    ample = max(AMPLE_SAMPLE, LEAST_ROWS_PER_CLUSTER * k)
    smallest = max(LEAST_SAMPLE, min(SAMPLE_ROWS_PER_CLUSTER * k, ample), least_rows)
    is_last_sample = rows.n_present < LEAST_SAVING * SAMPLE_STEP * smallest
    size = smallest if is_last_sample else rows.n_present // SAMPLE_STEP

    most_bytes = min(MOST_SAMPLE_BYTES, (settings().memory_limit or math.inf) / 16)
    most_rows = int(most_bytes / (8 * rows.values_per_row + 64))
    size = min(size, max(least_sample_size(k), most_rows))
    return size if LEAST_SAVING * size <= rows.n_present else None
