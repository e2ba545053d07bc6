"""Euclidean distance, and what every metric offers."""

import math
from typing import Any

from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_new_rows, open_rows
from gpuclust._data.out_of_core import Embed
from gpuclust._index.distance_tables import SparseTable, Table
from gpuclust._index.long_integers import LongIntegerIndex, affordable_table
from gpuclust._index.points import LongPoints, SearchPoints
from gpuclust._index.protocol import NeighborIndex
from gpuclust._index.repeats import LEAST_TREE_FEATURES, Repeats, find_repeats
from gpuclust._index.table import TableIndex
from gpuclust._index.tree import TreeIndex
from gpuclust._ops.distances import Measure
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, HostArray, namespace
from gpuclust._runtime.sparse import is_sparse


class Metric:
    """Euclidean distance. Each other metric overrides what differs.

    A metric turns *rows* into *points*, and says what a squared distance between two points is in its own units.
    """

    name: Any = "euclidean"
    params: dict[str, Any] | None = None
    measure = Measure.CHORD
    n_features: int | None = None  # of rows, where the metric sets it
    greatest_distance = math.inf
    has_points = True  # whether distances rise with Euclidean ones between points, which have means
    is_embedded = False  # whether points differ from rows
    is_given = False  # whether X holds the distances themselves

    def open(self, X: Any, sample_weight: Any, device: str | None, takes_sparse: bool = True) -> Rows:
        """Open the rows of a fit. A row that has no point gets a weight of 0."""
        with open_rows(X, sample_weight, device=device, takes_sparse=takes_sparse) as rows:
            self.check_rows(rows.whole)
            rows.reweigh(self.weights_for(rows.X, rows.weights))
        return rows

    def open_queries(self, X: Any, device: str | None) -> Rows:
        """Validate and hold new rows, whose neighbours among the fitted rows will be searched for."""
        with open_new_rows(X, device=device, takes_sparse=True) as rows:
            self.check_rows(rows.whole)
        return rows

    def check_rows(self, block: Block) -> None:
        """Refuse rows that this metric can't measure."""

    def fitted_to(self, rows: Rows) -> "Metric":
        """Return the metric with any parameters that it takes from the data, once it is known to suit these rows."""
        return self

    def weights_for(self, X: Array, weights: Array | None = None) -> Array | None:
        """Return the weights, with 0 for each row that has no point."""
        return weights

    @property
    def embed(self) -> Embed | None:
        """The function from a block of rows to one of points, or None if rows are their own points."""
        return self._embedded if self.is_embedded else None

    def _embedded(self, block: Block) -> Block:
        self.check_rows(block)
        return Block(self.points(block.X), self.weights_for(block.X, block.weights), block.start)

    def points(self, X: Array) -> Array:
        """Return the rows as points, whose Euclidean distances rise with the rows' distances in this metric."""
        return X

    def search_points(self, block: Block) -> SearchPoints:
        """Return the rows as an index holds them."""
        return Points(block.X) if block.residuals is None else LongPoints(block.X, block.residuals)

    def query_points(self, block: Block) -> SearchPoints:
        """Return new rows as an index takes its queries."""
        return self.search_points(block)

    def index(self, points: SearchPoints, labels: Array = None) -> NeighborIndex:
        """Return the index that suits these points."""
        if isinstance(points, LongPoints):
            return LongIntegerIndex(points, labels)
        table = self.table(points)
        return TreeIndex(points, labels) if table is None else TableIndex(table, points, labels)

    def table(self, points: SearchPoints) -> Table | None:
        """Return the table of distances to these points, or None if the kernels for dense rows serve them."""
        if isinstance(points, LongPoints):
            return affordable_table(points, points.n_rows)
        return SparseTable(points.X) if is_sparse(points.X) else None

    def repeats(self, block: Block) -> Repeats | None:
        """Return the rows' repeats if there are many, and if merging them would speed a search up."""
        rows = Metric.search_points(self, block)
        return find_repeats(rows, 0 if is_sparse(block.X) else LEAST_TREE_FEATURES)

    def hashes_to_keep(self, rows: Rows, reach: float) -> HostArray | None:
        """Return a hash of each fitted row, by which `predict` can recognise it and give it its own label.

        Returns None if no hashes are needed, because a search within `reach` of a row's values is sure to find that
        row.
        """
        return None

    def row_hashes(self, X: Array) -> HostArray:
        """Return a 64-bit hash of each row. Only metrics whose `hashes_to_keep` returns any need this."""
        raise NotImplementedError

    def exact_rows(self, rows: Rows) -> Rows:
        """Return rows with the same distances in this metric, in which long integers lose as little as possible."""
        return rows if self.is_embedded else rows.seen_from(rows.long_origin())

    def check_reach(self, distance: float, name: str) -> None:
        """Raise a ValueError if the distance in the parameter `name` is so large that it must be in the wrong unit."""

    def project(self, means: Array, where_undefined: Array) -> Array:
        """Return the valid point nearest each mean of points, or its row of `where_undefined` if none is nearest."""
        return means

    def valid_centers(self, centers: Array, name: str) -> Array:
        """Return centres that a user gave or may have edited as points. Errors call them `name`."""
        return centers

    def as_rows(self, points: Array) -> Array:
        """Return centres that are points as rows again."""
        return points

    def squared_radius(self, distance: float, n_features: int) -> float:
        """Return the squared distance between points that corresponds to this distance between rows."""
        return distance * distance

    def distance(self, squared: float) -> float:
        """Return the distance between two rows whose points are at this squared distance."""
        return math.sqrt(squared)

    def from_chords(self, chords: Array) -> Array:
        """Return distances in this metric, from *chords*: Euclidean distances between points. It may overwrite them."""
        return chords

    def from_squares(self, squared: Array) -> Array:
        """Return distances in this metric, from squared ones between points."""
        return self.from_chords(namespace(squared).sqrt(squared))

    def stretched(self, squared: Array, factor: float) -> Array:
        """Return the squared distances between points, once distances in this metric are multiplied by a factor."""
        return squared * factor**2

    def inertia(self, squared: float) -> float:
        """Return what k-means reports for this sum of squared distances between points."""
        return squared
