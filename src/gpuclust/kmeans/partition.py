"""The rows' labels, held beside their blocks. Only summaries come back."""

from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust import _ops
from gpuclust._arrays import Array, namespace, to_host
from gpuclust._data import Block, Dataset
from gpuclust._ops.memory import cache_bytes_per_row


class FarRow(NamedTuple):
    distance: float
    row: int
    values: list[float]


class _BlockState:
    """A block's search and sums, which do less work when the centres have moved little."""

    def __init__(self, block: Block, k: int, cache: int) -> None:
        self.search, self.sums = _ops.center_search(block.X, k, cache), _ops.label_sums(block.X, block.weights, k)
        self.centers = None

    def labels_for(self, centers: Array) -> Array:
        if centers is not self.centers:
            self.centers, self.labels = centers, self.search.nearest(centers)
        return self.labels


class _States:
    """Keeps each block's state where blocks stay in memory. Elsewhere it is empty, and cheap to send."""

    def __init__(self, rows: Dataset) -> None:
        self.kept: dict[int, _BlockState] | None = {} if rows.is_resident else None
        self.cache = cache_bytes_per_row(rows.n_rows, rows.n_features * rows.float_dtype.itemsize)

    def of(self, block: Block, k: int) -> _BlockState:
        if self.kept is None:
            return _BlockState(block, k, 0)
        if block.start not in self.kept:
            self.kept[block.start] = _BlockState(block, k, self.cache)
        return self.kept[block.start]

    def labels(self, block: Block, centers: Array) -> Array:
        return self.of(block, centers.shape[0]).labels_for(centers)

    def moments(self, block: Block, centers: Array, moves: dict[int, int]) -> _ops.Moments:
        state = self.of(block, centers.shape[0])
        labels = state.labels_for(centers)
        if mine := {row - block.start: label for row, label in moves.items() if 0 <= row - block.start < block.n_rows}:
            labels = namespace(labels).asarray(labels, copy=True)
            for row, label in mine.items():
                labels[row] = label
        return state.sums.moments(labels)

    def inertia(self, block: Block, centers: Array) -> float:
        return block.weighted_sum(_ops.squared_distance_to_own(block.X, centers, self.labels(block, centers)))

    def farthest(self, block: Block, centers: Array, count: int) -> list[FarRow]:
        distances = block.where_present(
            _ops.squared_distance_to_own(block.X, centers, self.labels(block, centers)), 0.0
        )
        largest, rows = _ops.largest_values(distances, count)
        found = (
            to_host(x).tolist() for x in (largest, rows + block.start, namespace(rows).take(block.X, rows, axis=0))
        )
        return [far for far in map(FarRow, *found) if far.distance > 0]


class Partition:
    def __init__(self, rows: Dataset) -> None:
        self.rows, self.states = rows, _States(rows)

    def moments(self, centers: Array) -> _ops.Moments:
        """They may be overwritten by the next call."""
        return self.rows.fold(self.states.moments, add, centers, {})

    def moments_without_empty(self, centers: Array, moments: _ops.Moments) -> _ops.Moments:
        """The moments once each empty cluster has taken one of the rows farthest from their centres."""
        empty = np.flatnonzero(to_host(moments.weights) == 0).tolist()
        moves = {far.row: label for far, label in zip(self.farthest(centers, len(empty)), empty, strict=False)}
        return self.rows.fold(self.states.moments, add, centers, moves)

    def farthest(self, centers: Array, count: int) -> list[FarRow]:
        """Up to `count` rows that are off their centres, farthest first."""
        return sorted(self.rows.fold(self.states.farthest, add, centers, count), key=lambda far: -far.distance)[:count]

    def inertia(self, centers: Array) -> float:
        """From the reference's distances, in units of `weight_unit`."""
        return self.rows.fold(self.states.inertia, add, centers)

    def labels(self, centers: Array) -> Array:
        return self.rows.per_row(self.states.labels, centers, dtype=np.int32)


def nearest_labels(rows: Dataset, centers: Array) -> Array:
    """Each row's nearest centre, in the user's kind of array. The centres may be on any device."""
    return rows.per_row(_block_labels, rows.here(centers), dtype=np.int32)


def _block_labels(block: Block, centers: Array) -> Array:
    return _ops.nearest_center(block.X, centers)
