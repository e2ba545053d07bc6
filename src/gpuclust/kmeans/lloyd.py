"""Lloyd's algorithm."""

from typing import NamedTuple

from gpuclust import _ops
from gpuclust._arrays import Array, as_float64, namespace, to_host
from gpuclust._progress import progress
from gpuclust.kmeans.partition import Partition


class Optimum(NamedTuple):
    centers: Array
    moments: _ops.Moments  # of the rows nearest each centre
    cost: float  # the inertia as the moments give it, in units of `weight_unit`
    n_iter: int
    n_filled: int


def lloyd(partition: Partition, centers: Array, max_iter: int, tol: float, on_sphere: bool) -> Optimum:
    """Alternate means and nearest centres, until the centres move by under `tol` of the within-cluster variance."""
    rows, xp, k = partition.rows, partition.rows.xp, centers.shape[0]
    moments = partition.moments(centers)
    n_iter, n_filled = 0, int(xp.count_nonzero(moments.weights))
    with progress("k-means", max_iter) as advance:
        while n_iter < max_iter:
            n_iter += 1
            if n_filled < k:
                moments = partition.moments_without_empty(centers, moments)
            previous, centers = centers, moments.means(where_empty=centers)
            centers = directions(centers, where_zero=previous) if on_sphere else centers
            movement = xp.sum((centers - previous) ** 2)
            variance = xp.sum(moments.scatter()) / (rows.total_weight * rows.n_features)
            moments = partition.moments(centers)
            facts = xp.stack([movement, variance, xp.sum(as_float64(moments.weights > 0))])
            moved, variance, n_filled = to_host(facts).tolist()  # the iteration's one wait for the device
            if moved == 0 or (moved <= tol * variance and n_filled == k):
                break
            advance()
    return Optimum(centers, moments, float(xp.sum(moments.squares_about(centers))), n_iter, int(n_filled))


def directions(points: Array, where_zero: Array) -> Array:
    """Each point scaled to length 1. One that already is stays as it is, so that identical rows keep their centre."""
    xp = namespace(points)
    lengths = xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
    is_unit = xp.abs(lengths - 1) <= 2.0**-50
    return xp.where(lengths > 0, points / xp.where((lengths > 0) & ~is_unit, lengths, 1.0), where_zero)
