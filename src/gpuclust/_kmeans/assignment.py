"""Each row's nearest centre, held beside its block. Only partial results come back."""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._ops.centers import PreparedCenters
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.nearest import center_search
from gpuclust._ops.sums import Moments, label_sums
from gpuclust._runtime.arrays import Array, namespace, to_host
from gpuclust._runtime.sorting import largest_values
from gpuclust._runtime.sparse import dense


class FarRow(NamedTuple):
    distance: float
    row: int
    values: list[float]


class AssignedBlock(Block):
    """A block with a search and sums that do less work when the centres have moved little."""

    def __init__(self, k: int, block: Block, cache_bytes_per_row: int) -> None:
        super().__init__(block.X, block.weights, block.start, block.residuals)
        self._search = center_search(block.X, k, cache_bytes_per_row)
        self._sums = label_sums(block.X, block.weights, k)
        self._centers = None

    def labels(self, centers: Array) -> Array:
        if centers is not self._centers:
            self._centers, self._labels = centers, self._search.nearest(centers)
        return self._labels

    def moments(self, centers: Array, moves: dict[int, int] | None = None) -> Moments:
        """The sums by label, which the next call may overwrite. `moves` gives some rows another label."""
        labels = self.labels(centers)
        if moves:
            labels = namespace(labels).asarray(labels, copy=True)
            for row, label in moves.items():
                if 0 <= row - self.start < self.n_rows:
                    labels[row - self.start] = label
        return self._sums.moments(labels)

    def inertia(self, centers: Array) -> float:
        return self.weighted_sum(squared_distance_to_own(self.X, centers, self.labels(centers)))

    def farthest(self, centers: Array, count: int) -> list[FarRow]:
        squared = self.where_present(squared_distance_to_own(self.X, centers, self.labels(centers)), 0.0)
        largest, rows = largest_values(squared, count)
        columns = largest, rows + self.start, dense(namespace(self.X).take(self.X, rows, axis=0))
        return [far for far in map(FarRow, *(to_host(column).tolist() for column in columns)) if far.distance > 0]


def assigned(rows: Dataset, k: int) -> Dataset:
    """The same rows, in `AssignedBlock`s."""
    return rows.with_state(partial(AssignedBlock, k))


def farthest_rows(rows: Dataset, centers: Array, count: int) -> list[FarRow]:
    """Up to `count` of the assigned rows that are off their centres, farthest first."""
    return sorted(rows.fold(AssignedBlock.farthest, add, centers, count), key=lambda far: -far.distance)[:count]


def nearest_labels(rows: Dataset, centers: PreparedCenters) -> Array:
    """Each row's nearest centre, in the user's kind of array."""
    return rows.per_row(_block_labels, centers, dtype=np.int32)


def _block_labels(block: Block, centers: PreparedCenters) -> Array:
    return centers.nearest(block.X)
