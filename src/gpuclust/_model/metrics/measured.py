"""Metrics that are no Euclidean distance between points: SciPy's, callables, and precomputed distances.

Their distances stand where squared ones do elsewhere, and their work runs on the host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from gpuclust._data.dataset import Block
from gpuclust._data.distances import open_distances, with_self_links
from gpuclust._data.in_memory import Rows
from gpuclust._index.distance_tables import GivenTable, MeasuredTable, Table
from gpuclust._index.known_rows import row_hashes
from gpuclust._index.points import GivenRows, SearchPoints
from gpuclust._index.protocol import NeighborIndex
from gpuclust._index.repeats import Repeats, find_repeats
from gpuclust._index.tree import TreeIndex
from gpuclust._model.metrics.base import Metric
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, HostArray
from gpuclust._runtime.linalg import column_products, mean_and_variance
from gpuclust._runtime.settings import chosen_device
from gpuclust._runtime.sparse import is_sparse
from gpuclust._runtime.tiles import fill_by_tiles

# scikit-learn's names that SciPy knows by another.
SCIPY_NAMES = {"manhattan": "cityblock", "matching": "hamming", "sokalmichener": "rogerstanimoto"}
# Metrics that see only whether each value is 0.
BOOLEAN = {"dice", "jaccard", "matching", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath", "yule"}
# Metrics to which a column of zeros makes no difference, so that sparse rows can leave it out.
IGNORING_ZEROS = {"braycurtis", "canberra", "chebyshev", "dice", "jaccard", "manhattan", "minkowski", "sqeuclidean"}
TREE_NORMS = {"manhattan": 1.0, "chebyshev": np.inf}  # the metrics that a k-d tree can search, and their powers
SPREAD_PARAMS = {"seuclidean": "V", "mahalanobis": "VI"}  # left to SciPy, these would be estimated from each tile
ROUNDING = 1e-6  # a distance no farther than this from 0 may be a rounded 0


class _OnHost(Metric):
    """A metric whose searches compare its own distances, so that converting to or from "squares" changes nothing."""

    has_points = False

    def squared_radius(self, distance: float, n_features: int) -> float:
        return distance

    def from_squares(self, squared: Array) -> Array:
        return squared

    def stretched(self, squared: Array, factor: float) -> Array:
        return squared * factor


class Measured(_OnHost):
    """A metric that SciPy's `cdist` knows by name, or a function of two rows."""

    params: dict[str, Any]

    def __init__(self, name: Any, params: dict[str, Any]) -> None:
        self.name = name
        self.params = params
        self._known_as = name if isinstance(name, str) else None  # None for a callable

    def open(self, X: Any, sample_weight: Any, device: str | None, takes_sparse: bool = True) -> Rows:
        chosen_device(device)  # which checks its name
        return super().open(X, sample_weight, "cpu", takes_sparse)

    def open_queries(self, X: Any, device: str | None) -> Rows:
        return super().open_queries(X, "cpu")

    def check_rows(self, block: Block) -> None:
        if block.residuals is not None:
            raise ValueError(
                f"X holds integers past 2**53, which metric={self.name!r} would round. Subtract a nearby integer first."
            )

    def fitted_to(self, rows: Rows) -> Metric:
        metric = self._with_spread_of(rows)
        if self._known_as is not None:
            # Measuring one pair shows whether SciPy accepts the name and the parameters.
            first_row = Points(rows.X[:1])
            try:
                metric.table(first_row).values(first_row)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    "metric must be 'euclidean', 'cosine', 'haversine', 'precomputed', a callable, or a name that "
                    f"SciPy's cdist takes with these metric_params. For {self.name!r}: {error}"
                ) from error
        return metric

    def _with_spread_of(self, rows: Rows) -> "Measured":
        """Return the metric with the rows' variances or covariance, if it needs them and they were not given."""
        needed = SPREAD_PARAMS.get(self._known_as or "")
        if needed is None or needed in self.params:
            return self
        if needed == "VI" and "V" in self.params:
            return Measured(self.name, {"VI": np.linalg.inv(self.params["V"])})
        if is_sparse(rows.X) or rows.n_present <= (rows.n_features if needed == "VI" else 1):
            raise ValueError(f"metric={self.name!r} needs {needed!r} in metric_params, if X is sparse or has few rows.")
        mean, variances = mean_and_variance(rows.X, rows.weights)
        count = max(rows.at_given_weights(rows.total_weight), rows.n_present)
        if needed == "V":
            return Measured(self.name, {"V": variances * count / (count - 1)})
        covariance = column_products(rows.X, rows.weights, mean) / rows.total_weight * count / (count - 1)
        correlation = covariance / np.maximum(np.sqrt(np.outer(variances, variances)), 1e-300)
        if np.linalg.matrix_rank(correlation) < len(mean):
            raise ValueError("metric='mahalanobis' needs 'VI' in metric_params, as the covariance of X has no inverse.")
        return Measured(self.name, {"VI": np.linalg.inv(covariance)})

    def index(self, points: SearchPoints, labels: Array = None) -> NeighborIndex:
        if self._has_tree(points.X):
            return TreeIndex(points, labels, TREE_NORMS[self.name])
        return super().index(points, labels)

    def table(self, points: SearchPoints) -> Table:
        ignores_zeros = self._known_as in IGNORING_ZEROS and "w" not in self.params
        return MeasuredTable(points.X, self._distances, ignores_zeros)

    def repeats(self, block: Block) -> Repeats | None:
        if self._has_tree(block.X):
            return super().repeats(block)
        return find_repeats(Points(block.X), least_features=0) if self._puts_copies_together else None

    def hashes_to_keep(self, rows: Rows, reach: float) -> HostArray | None:
        return None if self._puts_copies_together else self.row_hashes(rows.X)

    def row_hashes(self, X: Array) -> HostArray:
        # Adding 1 keeps a row of zeros from the hash `EMPTY`, which is never matched. Here it is a row like any other.
        return row_hashes(X, unstored=0.0) + np.uint64(1)

    @property
    def _puts_copies_together(self) -> bool:
        """Whether identical rows are sure to be at distance 0."""
        return self._known_as not in (None, "russellrao")

    def _has_tree(self, X: Array) -> bool:
        return self._known_as in TREE_NORMS and not self.params and not is_sparse(X)

    def _cdist(self, queries: HostArray, rows: HostArray) -> HostArray:
        if self._known_as is None:
            measure: Callable[..., float] = partial(self.name, **self.params)  # nameless, or SciPy might use its own
            return cdist(queries, rows, measure)
        return cdist(queries, rows, SCIPY_NAMES.get(self.name, self.name), **self.params)

    def _distances(self, queries: HostArray, rows: HostArray) -> HostArray:
        """Return the distance from each query to each row. Between identical rows, NaN or nearly 0 becomes 0."""
        if self._known_as in BOOLEAN:
            queries, rows = queries != 0, rows != 0
        distances = self._cdist(queries, rows)
        if distances.min() > ROUNDING:
            return distances
        owners, others = np.nonzero(~(distances > ROUNDING) & (distances != 0))
        if len(owners) == 0:
            return distances

        def are_identical(pairs: slice) -> HostArray:
            return (queries[owners[pairs]] == rows[others[pairs]]).all(axis=1)

        is_copy = fill_by_tiles(are_identical, owners, 24 * rows.shape[1], bool)
        doubtful = np.where(is_copy, 0, distances[owners, others])
        if not doubtful.min() >= -ROUNDING:
            raise ValueError(f"metric={self.name!r} gives a negative or NaN distance for some rows of X.")
        distances[owners, others] = np.maximum(doubtful, 0)
        return distances


class Precomputed(_OnHost):
    """The "metric" for which X holds the distances: among the fitted rows, or from new rows to those."""

    name = "precomputed"
    is_given = True

    def open(self, X: Any, sample_weight: Any, device: str | None, takes_sparse: bool = True) -> Rows:
        chosen_device(device)  # which checks its name
        return open_distances(X, sample_weight, is_square=True).fittable()

    def open_queries(self, X: Any, device: str | None) -> Rows:
        return open_distances(X, None, is_square=False)

    def search_points(self, block: Block) -> GivenRows:
        return GivenRows.all_of(with_self_links(block.X) if is_sparse(block.X) else block.X, is_square=True)

    def query_points(self, block: Block) -> GivenRows:
        return GivenRows.all_of(block.X, is_square=False)

    def index_of_columns(self, numbers: HostArray, labels: Array = None) -> NeighborIndex:
        """Return an index of the fitted rows with these numbers. It needs no distances, as new rows bring their own."""
        return self.index(GivenRows(np.empty((0, 0)), numbers, is_square=False), labels)

    def table(self, points: Any) -> Table:
        return GivenTable(points.numbers)

    def repeats(self, block: Block) -> None:
        return None

    def hashes_to_keep(self, rows: Rows, reach: float) -> HostArray | None:
        finds_itself = not is_sparse(rows.X) and float(rows.X.diagonal().max()) <= reach
        return None if finds_itself else self.row_hashes(rows.X)

    def row_hashes(self, X: Array) -> HostArray:
        return row_hashes(X, unstored=np.inf)


PRECOMPUTED = Precomputed()
