"""A weighted sample that stands for many rows: most are drawn by weight, and far ones by distance too.

A rare, distant group is then in the sample, at about its true weight. It takes two passes.
"""

import math
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._kmeans.seeding import spread_rows
from gpuclust._ops.centers import PreparedCenters
from gpuclust._ops.seeding import draw_rows
from gpuclust._runtime.arrays import Array, HostArray, as_float64, contiguous, joined, namespace, placed_like
from gpuclust._runtime.linalg import weighted_mean

FAR = 8.0  # times the mean squared distance to a landmark; lower draws more rows by distance
LEAST_LANDMARKS, MOST_LANDMARKS = 8, 32  # more tell a rare group from a common one better, but cost more to compare
LANDMARK_ROWS = 4000  # of the sample, from which they are chosen


class _Drawn(NamedTuple):
    X: Array
    weights: Array

    def __add__(self, other: "_Drawn") -> "_Drawn":  # type: ignore[override]
        return _Drawn(joined([self.X, other.X]), joined([self.weights, other.weights]))


def weighted_sample(rows: Dataset, size: int, k: int, rng: np.random.Generator) -> Rows:
    """About `size` points, with weights at the scale that `rows` holds them."""
    xp = rows.xp
    uniform = uniform_sample(rows, size, rng)
    few = (
        Rows(contiguous(uniform.X[:: -(-uniform.n_rows // LANDMARK_ROWS), :]))
        if uniform.n_rows > LANDMARK_ROWS
        else uniform
    )
    seeds = spread_rows(few, min(max(k, LEAST_LANDMARKS), MOST_LANDMARKS), rng, n_trials=1)
    landmarks = PreparedCenters(as_float64(few.take(np.array(seeds))))
    squared = landmarks.nearest_and_squared(uniform.X)[1]
    reach = FAR * weighted_mean(squared, uniform.weights)
    far = rows.fold(_draw_far_rows, add, landmarks, reach, size / rows.total_weight, size, int(rng.integers(2**63)))
    is_near = squared <= reach
    weights = uniform.at_given_weights(uniform.weights)[is_near]
    return Rows(
        xp.concat([uniform.X[is_near], rows.on_device(far.X)]), xp.concat([weights, rows.on_device(far.weights)])
    )


def uniform_sample(rows: Dataset, size: int, rng: np.random.Generator) -> Rows:
    """About `size` rows drawn by weight alone, and at least one."""
    while True:
        drawn = rows.fold(_draw_by_weight, add, size / rows.total_weight, int(rng.integers(2**63)))
        if drawn.X.shape[0]:
            return Rows(rows.on_device(drawn.X), rows.on_device(drawn.weights))


def _draw_by_weight(block: Block, rate: float, seed: int) -> _Drawn:
    xp, rng = namespace(block.X), np.random.default_rng([seed, block.start])
    if block.weights is not None:
        return _draw(block.X, block.weights, rate * block.weights, rng)
    rate = min(rate, 1.0)
    places = (_one_in_each_unit(rate * block.n_rows, rng) / rate).astype(np.int64)
    chosen = placed_like(np.minimum(places, block.n_rows - 1), block.X)
    return _Drawn(xp.take(block.X, chosen, axis=0), xp.full_like(chosen, 1 / rate, dtype=xp.float64))


def _draw_far_rows(block: Block, landmarks: PreparedCenters, reach: float, rate: float, most: int, seed: int) -> _Drawn:
    """A row at the edge of the reach has the chance that it had by weight alone. Beyond, it grows with distance."""
    xp, squared = namespace(block.X), landmarks.nearest_and_squared(block.X)[1]
    (far,) = xp.nonzero(block.where_present(squared, 0.0) > reach)
    squared = xp.take(squared, far)
    weights = xp.ones_like(squared) if block.weights is None else xp.take(block.weights, far)
    pulls = rate * weights * squared
    chances = xp.where(pulls < reach, pulls, reach) / reach if reach > 0 else xp.ones_like(pulls)
    chances = chances * min(1.0, most / max(float(xp.sum(chances)), 1.0))
    places, weights = _draw(far, weights, chances, np.random.default_rng([seed, block.start]))
    return _Drawn(xp.take(block.X, places, axis=0), weights)


def _draw(items: Array, weights: Array, chances: Array, rng: np.random.Generator) -> _Drawn:
    """Each item with its chance, or surely where that is 1 or more, at a weight that makes up for it."""
    xp = namespace(items)
    (sure,) = xp.nonzero(chances >= 1)
    unsure = xp.where(chances >= 1, 0.0, chances)
    lucky = draw_rows(unsure, placed_like(_one_in_each_unit(float(xp.sum(unsure)), rng), chances))
    drawn_weights = xp.concat([xp.take(weights, sure), xp.take(weights, lucky) / xp.take(chances, lucky)])
    return _Drawn(xp.take(items, xp.concat([sure, lucky]), axis=0), drawn_weights)


def _one_in_each_unit(length: float, rng: np.random.Generator) -> HostArray:
    """Random places below `length`. Spread so, a sample follows sorted rows closely."""
    places = np.arange(math.ceil(length)) + rng.random(math.ceil(length))
    return places[places < length]
