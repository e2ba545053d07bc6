"""Starting centres, as the `init` and `n_init` parameters ask for them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gpuclust._algorithms.kmeans.sample import uniform_sample, weighted_sample
from gpuclust._algorithms.kmeans.seeding import random_rows
from gpuclust._algorithms.kmeans.seeding_rounds import seed_rows, seeding_size
from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count_or_auto, random_generator
from gpuclust._data.validation import as_matrix, check_values
from gpuclust._model.metrics import EUCLIDEAN, Metric
from gpuclust._runtime.arrays import Array, as_float64
from gpuclust._runtime.progress import progress
from gpuclust._runtime.sparse import Columns

Result = TypeVar("Result")
Data = TypeVar("Data", bound=Dataset)

# A sample is drawn only if it is this many times smaller than the rows. A larger one would not repay the drawing.
LEAST_SAVING = 2.5
# The share of the cost by which a later start must win, or rounding would choose between two numberings of one optimum.
TIE = 1e-12


class Starts:
    """Checks `init` and `n_init`, draws starting centres, and holds a fit's random generator.

    `name` is "k-means++" or "random", or None if the user gives centres or a callable. `count` is the number of starts.
    If `is_auto`, it is ordinary k-means' default, and another search may choose its own.
    """

    def __init__(self, init: Any, n_init: Any, random_state: Any) -> None:
        self.init = init
        self._columns: Columns | None = None  # that the rows have been narrowed to
        self.random_state = random_state
        is_plain_seed = type(random_state) is int and random_state >= 0
        if not is_plain_seed:  # anything else may be invalid, so check it now
            self.rng = random_generator(random_state)
        self.name = init if isinstance(init, str) else None
        if self.name not in (None, "k-means++", "random"):
            raise ValueError(f"init must be 'k-means++', 'random', an array or a callable, got {init!r}.")
        given_count = check_count_or_auto(n_init, "n_init")
        can_vary = bool(self.name or callable(init))
        self.is_auto = can_vary and given_count is None
        self.count = (given_count or (1 if self.name == "k-means++" else 10)) if can_vary else 1

    @cached_property
    def rng(self) -> np.random.Generator:
        """The random generator. It is made on first use, because that takes a tenth of a small batch's time."""
        return random_generator(self.random_state)

    def next_seed(self) -> int:
        """Return a seed for later work that repeats no draw so far: a new one, or the given one if it is unused."""
        return int(self.rng.integers(2**63)) if "rng" in vars(self) else self.random_state

    def on_needed_columns(self, rows: Data, k: int, *others: Array | Columns) -> Data:
        """Return sparse rows without the columns that they, given starting centres and `others` all leave empty.

        Later starts are in the columns that are left. A callable `init` may put its centres in any, so it keeps all.
        """
        narrow = rows if callable(self.init) else rows.on_used_columns(*others)
        if narrow is not rows and self.name is None:
            narrow = rows.on_used_columns(as_centers(self.init, k, rows.n_features, rows), *others)
        self._columns = narrow.columns
        return narrow

    def best(
        self,
        rows: Dataset,
        k: int,
        solve: Callable[[Array], Result],
        cost: Callable[[Result], float],
        metric: Metric = EUCLIDEAN,
    ) -> Result:
        """Call `solve` on each of `count` sets of starting centres, and return the first result of least `cost`."""
        if self.count == 1:
            return solve(self.draw(rows, k, metric))
        return first_best((solve(self.draw(rows, k, metric)) for _ in range(self.count)), self.count, cost)

    def draw(self, rows: Dataset, k: int, metric: Metric = EUCLIDEAN) -> Array:
        """Return one set of k starting centres, as points of the metric."""
        if self.name is None:
            return self._given_centers(rows, k, metric)
        return self._seeded_centers(rows, k, metric)

    def _given_centers(self, rows: Dataset, k: int, metric: Metric) -> Array:
        """Return the centres that `init` holds, or that it returns if it is a callable."""
        given = self.init
        if callable(self.init):
            points = rows if isinstance(rows, Rows) else uniform_sample(rows, least_sample_size(k), self.rng)
            X = metric.as_rows(points.present(points.X))
            given = self.init(X, k, random_state=np.random.RandomState(self.rng.bit_generator))
        columns = self._columns or rows.columns
        centers = as_centers(given, k, metric.n_features or columns.n_all, rows)
        return metric.valid_centers(columns.narrowed(centers), "init")

    def _seeded_centers(self, rows: Dataset, k: int, metric: Metric) -> Array:
        """Return k rows, chosen by k-means++ or at random. They repeat if a sample has fewer than k."""
        is_plusplus = self.name == "k-means++"
        points = rows if isinstance(rows, Rows) else weighted_sample(rows, least_sample_size(k), k, self.rng)
        size = seeding_size(k, points.n_features)
        if is_plusplus and points.n_present >= LEAST_SAVING * size:
            points = weighted_sample(points, size, k, self.rng)
        count = min(k, points.n_present)
        spread = seed_rows(points, count, self.rng) if is_plusplus else []
        chosen = random_rows(points, count, self.rng, spread)
        centers = as_float64(points.take(chosen if count == k else np.resize(chosen, k)))
        return metric.project(centers, centers)


def first_best(results: Iterator[Result], count: int, cost: Callable[[Result], float]) -> Result:
    """Return the first of least `cost` among the results of `count` starts, which are computed one at a time."""
    with progress("starts", count) as advance:
        best = next(results)
        for other in results:
            advance()
            best = other if cost(other) < cost(best) - TIE * abs(cost(best)) else best
            del other  # frees a loser's memory before the next start
    return best


def least_sample_size(k: int) -> int:
    """Return the fewest points that give k-means++ enough to choose among, also where k is small."""
    return 4 * k + 200


def as_centers(init: Any, k: int, n_features: int, rows: Dataset) -> Array:
    """Check a user's starting centres, and return a float64 copy of them on the rows' device."""
    centers = as_float64(as_matrix(init, "init"))
    if tuple(centers.shape) != (k, n_features):
        raise ValueError(
            f"init must have shape ({k}, {n_features}), n_clusters by n_features, got {tuple(centers.shape)}."
        )
    centers = rows.on_device(centers)
    check_values(centers, "init")
    return rows.xp.asarray(centers, copy=True)
