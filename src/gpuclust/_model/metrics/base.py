"""Euclidean distance, and what every metric offers."""

import math
from typing import Any

from gpuclust._data.dataset import Block
from gpuclust._data.in_memory import Rows
from gpuclust._data.opening import open_rows
from gpuclust._data.out_of_core import Embed
from gpuclust._index.table_index import TableIndex
from gpuclust._index.tables import Table
from gpuclust._index.tree import NeighborIndex
from gpuclust._ops.distances import Measure
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, namespace
from gpuclust._runtime.sparse import is_sparse

Index = NeighborIndex | TableIndex


class Metric:
    """Each metric overrides what differs from Euclidean distance."""

    name: Any = "euclidean"
    measure = Measure.CHORD
    n_features: int | None = None  # of rows, where the metric sets it
    is_embedded = False  # whether points differ from rows
    is_tabled = False  # whether it is no Euclidean distance between points, so that pairs are looked up or measured
    is_given = False  # whether X holds the distances themselves
    params: dict[str, Any] | None = None

    @property
    def embed(self) -> Embed | None:
        return self._embedded if self.is_embedded else None

    def _embedded(self, block: Block) -> Block:
        block = Block(block.X, self.weights_for(block.X, block.weights), block.start)
        return Block(self._points(block), block.weights, block.start)

    def _points(self, block: Block) -> Array:
        return block.X

    def weights_for(self, X: Array, weights: Array | None = None) -> Array | None:
        """The weights, with 0 for each row that has no point."""
        return weights

    def open(self, X: Any, sample_weight: Any, device: str | None) -> Rows:
        """The rows of a fit, dense or sparse."""
        with open_rows(X, sample_weight, device=device, takes_sparse=True) as rows:
            rows.reweigh(self.weights_for(rows.X, rows.weights))
        return rows

    def check_rows(self, rows: Rows) -> None:
        """Refuse rows that this metric can't measure."""

    def table(self, X: Array) -> Table | None:
        """None where a tree can search these points."""
        if not is_sparse(X):
            return None
        from gpuclust._ops.sparse.table import SparseTable

        return SparseTable(X)

    def index(self, points: Points, labels: Array = None) -> Index:
        table = self.table(points.X)
        return NeighborIndex(points, labels) if table is None else TableIndex(table, points, labels)

    def points(self, X: Array, weights: Array | None = None) -> Array:
        """The rows as points whose Euclidean distances rise with their distances in this metric."""
        return self._points(Block(X, weights, 0))

    def search_points(self, X: Array, weights: Array | None = None) -> Points:
        """The same points, not written out where that would be a large copy."""
        return Points(self.points(X, weights))

    def exact_rows(self, rows: Rows) -> Rows:
        """Rows with the same distances in this metric, in which long integers lose as little as possible."""
        return rows.near_zero() if self.embed is None else rows

    def check_reach(self, distance: float, name: str) -> None:
        """Refuse a distance that can only be in the wrong unit."""

    def project(self, means: Array, where_undefined: Array) -> Array:
        """The valid point nearest each mean of points."""
        return means

    def valid_centers(self, centers: Array, name: str) -> Array:
        """A user's centres as points."""
        return centers

    def as_rows(self, points: Array) -> Array:
        """The reverse of `valid_centers`."""
        return points

    def squared_radius(self, distance: float, n_features: int) -> float:
        """The squared distance between points within which lie the rows that are this far apart."""
        return distance * distance

    def distance(self, squared: float) -> float:
        """The reverse of `squared_radius`."""
        return math.sqrt(squared)

    def from_chords(self, chords: Array) -> Array:
        """Distances in this metric, from Euclidean ones between points. May overwrite them."""
        return chords

    def from_squares(self, squared: Array) -> Array:
        """`distance`, for an array."""
        return self.from_chords(namespace(squared).sqrt(squared))

    def stretched(self, squared: Array, factor: float) -> Array:
        """Squared distances between points, once distances in this metric are multiplied by a factor."""
        return squared * factor**2

    def inertia(self, squared: float) -> float:
        """What k-means reports for this sum of squared distances between points."""
        return squared
