"""The `init` and `n_init` parameters."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpuclust._data.dataset import Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.parameters import check_count
from gpuclust._data.validation import as_matrix, check_values
from gpuclust._kmeans.seeding import random_rows, spread_rows
from gpuclust._kmeans.summary import oversample, summarise
from gpuclust._runtime.arrays import Array, as_float64
from gpuclust._runtime.progress import progress

Result = TypeVar("Result")

TIE = 1e-12  # or rounding would choose between two numberings of one optimum


class Starts:
    def __init__(self, init: Any, n_init: Any, rng: np.random.Generator) -> None:
        self.init = init
        self.rng = rng
        self.name = init if isinstance(init, str) else None
        if self.name not in (None, "k-means++", "random"):
            raise ValueError(f"init must be 'k-means++', 'random', an array or a callable, got {init!r}.")
        if n_init == "auto":
            n_init = 10 if callable(init) or self.name == "random" else 1
        count = check_count(n_init, "n_init, if not 'auto',")
        self.count = count if self.name or callable(init) else 1

    def best(self, rows: Dataset, k: int, solve: Callable[[Array], Result], cost: Callable[[Result], float]) -> Result:
        """The first result of least cost."""
        if self.count == 1:
            return solve(self.draw(rows, k))
        with progress("starts", self.count) as advance:
            best = solve(self.draw(rows, k))
            for _ in range(self.count - 1):
                advance()
                other = solve(self.draw(rows, k))
                best = other if cost(other) < (1 - TIE) * cost(best) else best
                del other
        return best

    def draw(self, rows: Dataset, k: int) -> Array:
        if callable(self.init):
            points = rows.in_memory(lambda: self._random_points(rows, seeding_size(k)))
            X = points.present(points.X)
            return as_centers(self.init(X, k, random_state=np.random.RandomState(self.rng.bit_generator)), k, rows)
        if self.name is None:
            return as_centers(self.init, k, rows)
        points = rows.in_memory(lambda: self._candidates(rows, k))
        count = min(k, points.n_present)
        spread = spread_rows(points, count, self.rng) if self.name == "k-means++" else []
        return as_float64(points.take(np.resize(random_rows(points, count, self.rng, spread), k)))

    def _candidates(self, rows: Dataset, k: int) -> Rows:
        """A few points to seed from, because a pass over the blocks for each centre would take too long."""
        if self.name == "k-means++":
            return summarise(rows, seeding_size(k), self.rng).as_rows()
        return self._random_points(rows, k)

    def _random_points(self, rows: Dataset, count: int) -> Rows:
        return Rows(oversample(rows, count, self.rng, by_distance=False))


def seeding_size(k: int) -> int:
    """Points enough for k-means++ to choose among, also where k is small."""
    return 4 * k + 200


def as_centers(init: Any, k: int, rows: Dataset) -> Array:
    """A user's starting centres, in float64 on the device that computes."""
    centers = as_float64(as_matrix(init, "init"))
    if tuple(centers.shape) != (k, rows.n_features):
        raise ValueError(
            f"init must have shape ({k}, {rows.n_features}), n_clusters by n_features, got {tuple(centers.shape)}."
        )
    centers = rows.on_device(centers)
    check_values(centers, "init")
    return centers
