"""One k-means run from a start: Lloyd's loop, then refining."""

import math
from operator import add
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._data.dataset import Dataset
from gpuclust._kmeans.assignment import AssignedBlock, assigned
from gpuclust._kmeans.lloyd import Clustering, lloyd
from gpuclust._kmeans.refine import refine
from gpuclust._kmeans.seeding import warn_of_few_distinct_rows
from gpuclust._kmeans.starts import Starts
from gpuclust._metrics import Metric, metric_named
from gpuclust._runtime.arrays import Array
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.warn import warn

BYTES_PER_CENTER_VALUE = 96


def cluster_from(
    rows: Dataset, start: Array, *, max_iter: int, tol: float, metric: Metric, refine_with: np.random.Generator | None
) -> Clustering:
    require_memory(BYTES_PER_CENTER_VALUE * math.prod(start.shape), f"Fitting {start.shape[0]:,} centres", start)
    rows = assigned(rows, start.shape[0])
    found = lloyd(rows, metric.valid_centers(start, "init"), max_iter, tol, metric)
    if refine_with is not None:
        found = refine(found, max_iter, tol, metric, refine_with)
    return found._replace(inertia=rows.fold(AssignedBlock.inertia, add, found.centers))


def check_metric(name: Any) -> Metric:
    if name not in ("euclidean", "cosine"):
        raise ValueError(f"metric must be 'euclidean' or 'cosine', got {name!r}.")
    return metric_named(name)


def refining_generator(refines: Any, starts: Starts) -> np.random.Generator | None:
    if refines not in (True, False, "auto"):
        raise ValueError(f"refine must be True, False or 'auto', got {refines!r}.")
    is_wanted = starts.name is not None if refines == "auto" else refines
    return starts.rng if is_wanted else None


def check_clustering(rows: Dataset, found: Clustering) -> None:
    """Refuse clusters that rounding has blurred, and warn of empty ones."""
    rows.check_resolved(found.inertia / found.rows.total_weight)
    k = found.centers.shape[0]
    if found.n_filled < k and found.inertia == 0:
        warn_of_few_distinct_rows(found.n_filled, k)
    elif found.n_filled < k:
        message = f"Only {found.n_filled} of {k} clusters have rows after {found.n_iter} iterations. Raise max_iter."
        warn(message, ConvergenceWarning)
