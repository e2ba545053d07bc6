"""A small weighted summary of many rows, by k-means|| (Bahmani et al., 2012).

A few passes draw candidates by weight and squared distance, so rare, distant groups get their own. Each candidate
then gives way to the mean and the weight of the rows nearest it.
"""

from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._kmeans.assignment import AssignedBlock, assigned
from gpuclust._ops.distances import squared_distance_to_own
from gpuclust._ops.nearest import nearest_center
from gpuclust._ops.seeding import draw_rows
from gpuclust._runtime.arrays import Array, HostArray, as_float64, device_of, joined, namespace, placed_like, to_host

ROUNDS = 4


class Summary(NamedTuple):
    means: Array
    weights: Array
    scatter: float  # the rows' weighted squared distances to their means

    def as_rows(self) -> Rows:
        return Rows(self.means, self.weights)

    def joined_with(self, other: "Summary") -> "Summary":
        means, weights = joined([self.means, other.means]), joined([self.weights, other.weights])
        return Summary(means, weights, self.scatter + other.scatter)


def condensed(rows: Dataset, size: int, rng: np.random.Generator, unless_under: int = 0) -> Summary:
    """The present rows themselves if they are few, else a summary of about `size` points."""
    if rows.n_present > max(size, unless_under):
        return summarise(rows, size, rng)
    xp, block = rows.xp, rows.present_rows()
    points = xp.astype(block.X, xp.float64)
    return Summary(
        points, rows.at_given_weights(xp.ones_like(points[:, 0]) if block.weights is None else block.weights), 0.0
    )


def summarise(rows: Dataset, size: int, rng: np.random.Generator) -> Summary:
    candidates = oversample(rows, size, rng, by_distance=True)
    if candidates.shape[0] == 0:  # every weight is 0
        return Summary(candidates, candidates[:, 0], 0.0)
    moments = assigned(rows, candidates.shape[0]).fold(AssignedBlock.moments, add, candidates)
    filled = moments.weights > 0
    scatter = rows.at_given_weights(float(rows.xp.sum(moments.scatter())))
    return Summary(moments.means(candidates)[filled], rows.at_given_weights(moments.weights[filled]), scatter)


def oversample(rows: Dataset, size: int, rng: np.random.Generator, *, by_distance: bool) -> Array:
    """Up to `size` different rows, drawn by weight, and also by squared distance from the earlier ones if asked."""
    chosen = np.empty((0, rows.n_features))
    count = -(-size // ROUNDS)
    for _ in range(4 * ROUNDS):  # draws repeat where a few rows hold most of the mass
        seed = int(rng.integers(2**63))
        wanted = min(count, size - len(chosen))
        offers = rows.fold(_offer, _merged, rows.on_device(chosen), wanted, seed, by_distance)
        if offers.mass > 0:
            chosen = np.r_[chosen, np.unique(offers.points, axis=0)]
        if offers.mass == 0 or len(chosen) >= (size - count // 2 if by_distance else size):
            break
    return rows.on_device(chosen)


class _Offer(NamedTuple):
    mass: float
    points: HostArray  # independent draws
    coins: list[float]


def _offer(block: Block, chosen: Array, count: int, seed: int, by_distance: bool) -> _Offer:
    xp, rng = namespace(block.X), np.random.default_rng([seed, block.start])
    mass = (
        xp.ones(block.n_rows, dtype=xp.float64, device=device_of(block.X)) if block.weights is None else block.weights
    )
    if chosen.shape[0]:
        squared = squared_distance_to_own(block.X, chosen, nearest_center(block.X, chosen))
        mass = mass * (squared if by_distance else as_float64(squared > 0))
    total = float(xp.sum(mass))
    drawn = draw_rows(mass, placed_like(rng.random(count) * total, mass))
    return _Offer(total, to_host(as_float64(xp.take(block.X, drawn, axis=0))), rng.random(count).tolist())


def _merged(earlier: _Offer, later: _Offer) -> _Offer:
    """Each draw goes to the later block by its share of the mass so far."""
    mass = earlier.mass + later.mass
    return _Offer(
        mass, np.where((np.array(later.coins) * mass < later.mass)[:, None], later.points, earlier.points), []
    )
