"""A small weighted summary of many rows, by k-means|| (Bahmani et al., 2012).

A few passes draw candidates by weight and squared distance, so rare, distant groups get their own. Each candidate
then gives way to the mean and the weight of the rows nearest it.
"""

from typing import NamedTuple

import numpy as np

from gpuclust import _ops
from gpuclust._arrays import Array, HostArray, as_float64, device_of, namespace, placed_like, to_host
from gpuclust._data import Block, Dataset, Rows
from gpuclust.kmeans.partition import Partition

ROUNDS = 4


class Summary(NamedTuple):
    means: Array
    weights: Array
    scatter: float  # the rows' weighted squared distances to their means

    def as_rows(self) -> Rows:
        return Rows(self.means, self.weights, source=self.means)


def summarise(rows: Dataset, size: int, rng: np.random.Generator) -> Summary:
    candidates = oversample(rows, size, rng, by_distance=True)
    if candidates.shape[0] == 0:  # every weight is 0
        return Summary(candidates, candidates[:, 0], 0.0)
    moments = Partition(rows).moments(candidates)
    filled, scatter = moments.weights > 0, float(rows.xp.sum(moments.scatter()))
    return Summary(
        moments.means(candidates)[filled], moments.weights[filled] * rows.weight_unit, scatter * rows.weight_unit
    )


def oversample(rows: Dataset, size: int, rng: np.random.Generator, *, by_distance: bool) -> Array:
    """Up to `size` different rows, drawn by weight, and also by squared distance from the earlier ones if asked."""
    chosen, count = np.empty((0, rows.n_features)), -(-size // ROUNDS)
    for _ in range(4 * ROUNDS):  # draws repeat where a few rows hold most of the mass
        seed, wanted = int(rng.integers(2**63)), min(count, size - len(chosen))
        offers = rows.fold(_offer, _merged, rows.here(chosen), wanted, seed, by_distance)
        if offers.mass > 0:
            chosen = np.r_[chosen, np.unique(offers.points, axis=0)]
        if offers.mass == 0 or len(chosen) >= (size - count // 2 if by_distance else size):
            break
    return rows.here(chosen)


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
        squared = _ops.squared_distance_to_own(block.X, chosen, _ops.nearest_center(block.X, chosen))
        mass = mass * (squared if by_distance else as_float64(squared > 0))
    total = float(xp.sum(mass))
    drawn = _ops.draw_rows(mass, placed_like(rng.random(count) * total, mass))
    return _Offer(total, to_host(as_float64(xp.take(block.X, drawn, axis=0))), rng.random(count).tolist())


def _merged(earlier: _Offer, later: _Offer) -> _Offer:
    """Each draw goes to the later block by its share of the mass so far."""
    mass = earlier.mass + later.mass
    return _Offer(
        mass, np.where((np.array(later.coins) * mass < later.mass)[:, None], later.points, earlier.points), []
    )


def pooled(summaries: list[Summary]) -> Summary:
    means, weights, scatters = zip(*summaries, strict=True)
    xp = namespace(means[0])
    return Summary(xp.concat(means), xp.concat(weights), sum(scatters))
