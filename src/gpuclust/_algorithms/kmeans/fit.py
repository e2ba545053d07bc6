"""The search for centres: seed and refine on a sample, then finish on all rows."""

import math
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._algorithms.kmeans.assignment import assigned, errors_about
from gpuclust._algorithms.kmeans.lloyd import Clustering, lloyd
from gpuclust._algorithms.kmeans.refine import lloyd_and_refine
from gpuclust._algorithms.kmeans.sample import weighted_sample
from gpuclust._algorithms.kmeans.seeding import warn_of_few_distinct_rows
from gpuclust._algorithms.kmeans.starts import LEAST_SAVING, Starts, least_sample_size
from gpuclust._data.dataset import Dataset
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.metrics import Metric
from gpuclust._runtime.arrays import Array
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.progress import warn
from gpuclust._runtime.settings import settings
from gpuclust._runtime.sparse import Columns

BYTES_PER_CENTER_VALUE = 96
SAMPLE_ROWS_PER_CLUSTER, LEAST_SAMPLE = 200, 4000  # larger samples rank optima better; smaller ones are quicker
AMPLE_SAMPLE, LEAST_ROWS_PER_CLUSTER = 12_800, 64  # among many clusters errors average out, so each needs fewer rows
SAMPLE_STEP = 8  # between the sizes of samples on the way up; each leaves the next only a few iterations
MOST_SAMPLE_BYTES = 1 << 28
SAMPLE_TOL = 1e-3  # a sample's optimum is not the rows', so it needn't be reached closely


@dataclass
class Search:
    k: int
    starts: Starts
    metric: Metric
    max_iter: int
    tol: float
    refines: bool
    is_quick: bool = False  # as for `lloyd_and_refine`

    def on_needed_columns(self, rows: Dataset, *others: Array | Columns) -> Dataset:
        """Return the rows without the columns that they, a given start and the others leave empty. Check the memory."""
        rows = self.starts.on_needed_columns(rows, self.k, *others)
        n_bytes = self.k * (BYTES_PER_CENTER_VALUE * rows.n_features + 8 * (rows.columns.n_all - rows.n_features))
        require_memory(n_bytes, f"Fitting {self.k:,} centres", rows.device_array)
        return rows

    def cluster(self, rows: Dataset, tol: float | None = None) -> Clustering:
        """Return the best clustering that the search finds."""
        tol = self.tol if tol is None else tol
        if (size := self._sample_size(rows)) is None:
            return self.starts.best(
                rows, self.k, partial(self.improve, rows, tol=tol), attrgetter("inertia"), self.metric
            )
        rough = self.cluster(weighted_sample(rows, size, self.k, self.starts.rng), max(tol, SAMPLE_TOL)).centers
        return lloyd(assigned(rows, self.k), rough, self.max_iter, tol, self.metric, has_momentum=self.refines)

    def generator(self) -> np.random.Generator:
        return self.starts.rng

    def improve(self, rows: Dataset, start: Array, tol: float) -> Clustering:
        rows = assigned(rows, self.k)
        if not self.refines:
            return lloyd(rows, start, self.max_iter, tol, self.metric)
        return lloyd_and_refine(rows, start, self.max_iter, tol, self.metric, self.starts.rng, self.is_quick)

    def _sample_size(self, rows: Dataset) -> int | None:
        """None where the search runs on all rows: they are few, or the user gives the start."""
        least = max(
            LEAST_SAMPLE, min(SAMPLE_ROWS_PER_CLUSTER * self.k, max(AMPLE_SAMPLE, LEAST_ROWS_PER_CLUSTER * self.k))
        )
        size = least if rows.n_present < LEAST_SAVING * SAMPLE_STEP * least else rows.n_present // SAMPLE_STEP
        most_bytes = min(MOST_SAMPLE_BYTES, (settings().memory_limit or math.inf) / 16)
        size = min(size, max(least_sample_size(self.k), int(most_bytes / (8 * rows.values_per_row + 64))))
        return size if self.starts.name and LEAST_SAVING * size <= rows.n_present else None


def check_refine(refines: Any, starts: Starts) -> bool:
    if refines not in (True, False, "auto"):
        raise ValueError(f"refine must be True, False or 'auto', got {refines!r}.")
    return starts.name is not None if refines == "auto" else bool(refines)


def finished(found: Clustering, metric: Metric) -> tuple[Clustering, Array]:
    """Return the clustering and its centres as rows. Its errors are those that `score` would find."""
    centers = metric.as_rows(found.centers)
    if centers is found.centers and not found.rows.has_long_integers:
        return found, centers
    points = metric.valid_centers(centers, "cluster_centers_")
    errors = errors_about(found.rows, PreparedCenters(points))
    return found._replace(centers=points, errors=errors, inertia=errors.overall()), centers


def check_clustering(rows: Dataset, found: Clustering) -> None:
    """Refuse clusters that rounding has blurred, and warn of empty ones."""
    rows.check_resolved(found.inertia / found.rows.total_weight)
    k, n_filled = found.centers.shape[0], int(np.count_nonzero(found.weights))
    if n_filled < k and found.inertia == 0:
        warn_of_few_distinct_rows(n_filled, k)
    elif n_filled < k:
        message = f"Only {n_filled} of {k} clusters have rows after {found.n_iter} iterations. Raise max_iter."
        warn(message, ConvergenceWarning)
