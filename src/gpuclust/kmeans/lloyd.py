"""Lloyd's algorithm."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from gpuclust import _ops
from gpuclust._arrays import Array, HostArray, as_float64, item_size, to_host
from gpuclust._data import Block, Rows
from gpuclust._ops.memory import cache_bytes_per_row
from gpuclust._progress import progress


@dataclass(frozen=True)
class Clustering:
    centers: Array
    labels: list[Array]  # by block
    inertia: float  # in units of `Rows.weight_unit`
    n_iter: int
    n_filled: int


def lloyd(rows: Rows, centers: Array, max_iter: int, tol: float) -> Clustering:
    """Alternate means and nearest centres, until the centres move by under `tol` of the within-cluster variance."""
    xp, k = rows.xp, centers.shape[0]
    partition = _Partition(rows, k)
    moments = partition.assign(centers)
    n_iter, n_filled = 0, int(xp.count_nonzero(moments.weights))
    with progress("k-means", max_iter) as advance:
        while n_iter < max_iter:
            n_iter += 1
            if n_filled < k:
                moments = partition.fill_empty(centers, moments)
            previous, centers = centers, moments.means(where_empty=centers)
            variance = xp.sum(moments.scatter()) / (rows.total_weight * rows.n_features)
            movement = xp.reshape(centers - previous, (-1,))
            moments = partition.assign(centers)
            facts = xp.sum(movement * movement), variance, xp.sum(as_float64(moments.weights > 0))
            moved, variance, n_filled = to_host(xp.stack(facts)).tolist()  # the iteration's one wait for the device
            if moved == 0 or (moved <= tol * variance and n_filled == k):
                break
            advance()
    return Clustering(centers, partition.labels, inertia(rows, centers, partition.labels), n_iter, int(n_filled))


def nearest_labels(rows: Rows, centers: Array) -> list[Array]:
    return [_ops.nearest_center(block.X, centers) for block in rows.blocks]


def inertia(rows: Rows, centers: Array, labels: list[Array]) -> float:
    pairs = zip(rows.blocks, labels, strict=True)
    return sum(block.weighted_sum(_ops.squared_distance_to_own(block.X, centers, own)) for block, own in pairs)


class _Partition:
    """The rows' labels, held beside their blocks. Only summaries come back."""

    def __init__(self, rows: Rows, k: int) -> None:
        cache = cache_bytes_per_row(rows.n_rows, rows.n_features * item_size(rows.X))
        self.rows = rows
        self.searches = [_ops.center_search(block.X, k, cache) for block in rows.blocks]
        self.sums = [_ops.label_sums(block.X, block.weights, k) for block in rows.blocks]

    def assign(self, centers: Array) -> _ops.Moments:
        self.labels = [search.nearest(centers) for search in self.searches]
        return self._moments(self.labels)

    def fill_empty(self, centers: Array, moments: _ops.Moments) -> _ops.Moments:
        """The moments once each empty cluster has taken one of the rows farthest from their centres."""
        (empty,) = np.nonzero(to_host(moments.weights) == 0)
        pairs = list(zip(self.rows.blocks, self.labels, strict=True))
        found = [self._farthest(block, labels, centers, len(empty)) for block, labels in pairs]
        distances, indices = map(np.concatenate, zip(*found, strict=True))
        far = indices[np.argsort(-distances, kind="stable")[: len(empty)]]
        return self._moments([self._relabelled(block, labels, far, empty[: len(far)]) for block, labels in pairs])

    def _moments(self, labels: list[Array]) -> _ops.Moments:
        return reduce(add, (sums.moments(own) for sums, own in zip(self.sums, labels, strict=True)))

    def _farthest(self, block: Block, labels: Array, centers: Array, count: int) -> tuple[HostArray, HostArray]:
        distances = block.where_present(_ops.squared_distance_to_own(block.X, centers, labels), 0.0)
        largest, indices = map(to_host, _ops.largest_values(distances, count))
        return largest[largest > 0], block.start + indices[largest > 0]

    def _relabelled(self, block: Block, labels: Array, indices: HostArray, new: HostArray) -> Array:
        labels = self.rows.xp.asarray(labels, copy=True)
        for index, label in zip((indices - block.start).tolist(), new.tolist(), strict=True):
            if 0 <= index < block.n_rows:
                labels[index] = label
        return labels
