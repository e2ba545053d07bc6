"""The search for centres: seed and refine on a sample, then finish on all rows."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._algorithms.kmeans.assignment import assigned, errors_about
from gpuclust._algorithms.kmeans.levels import growing_samples
from gpuclust._algorithms.kmeans.lloyd import Clustering, lloyd
from gpuclust._algorithms.kmeans.refine import SHORT_RUN, affordable_iterations, refine
from gpuclust._algorithms.kmeans.seeding import warn_of_few_distinct_rows
from gpuclust._algorithms.kmeans.starts import Starts
from gpuclust._data.dataset import Dataset
from gpuclust._index.centers import PreparedCenters
from gpuclust._model.metrics import EUCLIDEAN, Metric
from gpuclust._runtime.arrays import Array
from gpuclust._runtime.memory import require_memory
from gpuclust._runtime.progress import warn
from gpuclust._runtime.sparse import Columns

# The working memory that a fit needs for each value of each centre.
BYTES_PER_CENTER_VALUE = 96
# The tightest tolerance on a sample. Its optimum is not the rows', so it needn't be reached closely.
SAMPLE_TOL = 1e-3
# The most iterations of a k-means that only starts another model, which goes on from wherever it ends.
STARTING_ITERATIONS = 30
BRIEF_ITERATIONS = 4  # enough to move each seed to the middle of its group


@dataclass
class Search:
    """The checked settings of a search for k centres, and the steps that run it."""

    k: int
    starts: Starts
    metric: Metric
    max_iter: int
    tol: float
    refines: bool
    is_quick: bool = False  # whether refining ends at its first failed trial, unless a centre is plainly misplaced

    def cluster(self, rows: Dataset) -> Clustering:
        """Return the best clustering of the rows that the search finds.

        Many rows are sampled, and a large sample is sampled again. The starts are tried on the smallest sample. Lloyd's
        loop then carries the best centres up through each larger one, and ends on all the rows.
        """
        levels = growing_samples(rows, self.k, self.generator) if self.starts.name else iter([rows])

        def tol_at(level: Dataset) -> float:
            return self.tol if level is rows else max(self.tol, SAMPLE_TOL)

        level = next(levels)
        found = self.starts.best(
            level, self.k, partial(self.improve, level, tol=tol_at(level)), attrgetter("inertia"), self.metric
        )
        for level in levels:
            centers = found.centers
            del found  # frees the smaller sample and its labels
            found = lloyd(
                assigned(level, self.k), centers, self.max_iter, tol_at(level), self.metric, has_momentum=self.refines
            )
        return found

    def cluster_summary(self, points: Dataset, start: Array = None) -> Clustering:
        """Cluster a few weighted points that stand for many rows, from `start` or else from the best of the starts."""
        solve = partial(self.improve, points, tol=max(self.tol, SAMPLE_TOL))
        if start is not None:
            return solve(start)
        return self.starts.best(points, self.k, solve, attrgetter("inertia"), self.metric)

    def improve(self, rows: Dataset, start: Array, tol: float) -> Clustering:
        """Run Lloyd's loop from one start. If the search refines, refine that result and run the loop again."""
        rows = assigned(rows, self.k)
        if not self.refines:
            return lloyd(rows, start, self.max_iter, tol, self.metric)

        # Where iterations take seconds, the first run is cut short, since refining would undo its last small gains.
        is_cut_short = affordable_iterations(rows, self.k) < SHORT_RUN < self.max_iter
        first_iterations = SHORT_RUN if is_cut_short else self.max_iter
        first = lloyd(rows, start, first_iterations, tol, self.metric, has_momentum=is_cut_short)

        refined = refine(first, self.max_iter, tol, self.metric, self.starts.rng, self.is_quick)
        if refined is first and not is_cut_short:
            return first

        last = lloyd(rows, refined.centers, self.max_iter, tol, self.metric, has_momentum=True)
        if last.inertia > refined.inertia:  # unlike a plain step, momentum can lose ground
            last = lloyd(rows, refined.centers, self.max_iter, tol, self.metric)
        return last._replace(n_iter=first.n_iter)

    def on_needed_columns(self, rows: Dataset, *others: Array | Columns) -> Dataset:
        """Return sparse rows without the columns that they, given starting centres and `others` all leave empty.

        Dense rows come back as they are. A fit whose centres would not fit in memory is refused here.
        """
        rows = self.starts.on_needed_columns(rows, self.k, *others)
        n_dropped = rows.columns.n_all - rows.n_features  # these appear only in the final centres
        n_bytes = self.k * (BYTES_PER_CENTER_VALUE * rows.n_features + 8 * n_dropped)
        require_memory(n_bytes, f"Fitting {self.k:,} centres", rows.device_array)
        return rows

    def generator(self) -> np.random.Generator:
        """Return the random generator. Pass this method uncalled to work that may not draw, so that none is made."""
        return self.starts.rng


def kmeans_centers(
    rows: Dataset, k: int, rng: np.random.Generator, metric: Metric = EUCLIDEAN, is_thorough: bool = True
) -> Array:
    """Return k-means' centres as a start for another model: refined ones, or else those of a few plain iterations."""
    max_iter = STARTING_ITERATIONS if is_thorough else BRIEF_ITERATIONS
    search = Search(k, Starts("k-means++", 1, rng), metric, max_iter, SAMPLE_TOL, refines=is_thorough, is_quick=True)
    return search.cluster(rows).centers


def finished(found: Clustering, metric: Metric) -> tuple[Clustering, Array]:
    """Return the clustering as a model will report it, and its centres in the coordinates of the user's rows.

    Converting the centres rounds them, and Lloyd's loop rounds integers past 2**53. In either case the errors are
    measured again, so that the inertia is the one that `score` would find.
    """
    centers = metric.as_rows(found.centers)
    if centers is found.centers and not found.rows.has_long_integers:
        return found, centers
    points = metric.valid_centers(centers, "cluster_centers_")
    errors = errors_about(found.rows, PreparedCenters(points))
    return found._replace(centers=points, errors=errors, inertia=errors.overall()), centers


def check_clustering(rows: Dataset, found: Clustering) -> None:
    """Refuse clusters that the rounding of long integers has blurred, and warn of empty ones."""
    rows.check_resolved(found.inertia / found.rows.total_weight)
    k = found.centers.shape[0]
    n_filled = int(np.count_nonzero(found.weights))
    if n_filled < k and found.inertia == 0:
        warn_of_few_distinct_rows(n_filled, k)
    elif n_filled < k:
        message = f"Only {n_filled} of {k} clusters have rows after {found.n_iter} iterations. Raise max_iter."
        warn(message, ConvergenceWarning)
