"""A weighted sample that stands for many rows: most are drawn by weight, and far ones by distance too.

A rare, distant group is then in the sample, at about its true weight. It takes two passes. Whether a row is drawn
depends on the seed and on its own number, so the sample is the same however the rows are cut into blocks.
"""

import math
from operator import add
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.seeding import spread_rows
from gpuclust._data.dataset import Block, Dataset
from gpuclust._data.in_memory import Rows
from gpuclust._data.sparse import hold
from gpuclust._index.centers import PreparedCenters
from gpuclust._ops.sums import totals_by_label
from gpuclust._runtime.arrays import Array, as_float64, contiguous, device_of, joined, namespace, row_numbers

FAR = 8.0  # times the mean squared distance to a landmark; lower draws more rows by distance
LEAST_LANDMARKS, MOST_LANDMARKS = 8, 32  # more tell a rare group from a common one better, but cost more to compare
LANDMARK_ROWS = 4000  # of the sample, from which they are chosen
LEAST_MEMBERS = 5  # in the sample, of a landmark that is kept
GOLDEN_STEP = 0x9E3779B97F4A7C15 - 2**64  # 2⁶⁴ over the golden ratio, as a signed integer
MOST_CHANCE = 1e100  # a far row's chance may pass 1, which ranks it; this keeps it finite


class _Drawn(NamedTuple):
    """Rows that were drawn because their ticket was below their chance."""

    X: Array
    weights: Array  # as the dataset holds them
    chances: Array
    tickets: Array

    def __add__(self, other: "_Drawn") -> "_Drawn":  # type: ignore[override]
        return _Drawn(*(joined(list(pair)) for pair in zip(self, other, strict=True)))

    def take(self, places: Array) -> "_Drawn":
        return _Drawn(*(namespace(field).take(field, places, axis=0) for field in self))

    def sample_weights(self) -> Array:
        """Return weights that make up for the rows that were not drawn."""
        xp = namespace(self.chances)
        return self.weights / xp.minimum(self.chances, xp.ones_like(self.chances))


def weighted_sample(rows: Dataset, size: int, k: int, rng: np.random.Generator) -> Rows:
    """Return about `size` points, with weights at the scale that `rows` holds them."""
    xp = rows.xp
    uniform = uniform_sample(rows, size, rng)
    landmarks, squared, reach = _landmarks(uniform, min(max(k, LEAST_LANDMARKS), MOST_LANDMARKS), rng)
    shared = landmarks, reach, size / rows.total_weight, size + 1, int(rng.integers(2**63))
    far = _with_lower_chances(rows.fold(_draw_far_rows, lambda a, b: _luckiest(a + b, size + 1), *shared), size)
    (near,) = xp.nonzero(squared <= reach)
    X = xp.concat([xp.take(uniform.X, near, axis=0), rows.on_device(far.X)])
    weights = xp.concat(
        [uniform.at_given_weights(xp.take(uniform.weights, near)), rows.on_device(far.sample_weights())]
    )
    return hold(X, weights)


def _landmarks(uniform: Rows, count: int, rng: np.random.Generator) -> tuple[PreparedCenters, Array, float]:
    """Return points among the common groups, the sample's squared distances to them, and the *reach*.

    A row is far if its squared distance to the nearest of these points is above the reach.
    """
    step = -(-uniform.n_rows // LANDMARK_ROWS)
    few = hold(contiguous(uniform.X[::step, :]))
    seeds = np.array(spread_rows(few, count, rng, n_trials=1))
    landmarks = PreparedCenters(as_float64(few.take(seeds)))
    labels, squared = landmarks.nearest_and_squared(uniform.X)
    reach = FAR * totals_by_label(squared, uniform.weights, labels, len(seeds)).overall() / uniform.total_weight

    # A few rows can't tell the weight of their group, so a landmark among them is dropped, and they count as far.
    sizes = totals_by_label(uniform.xp.ones_like(squared), None, labels, len(seeds)).by_label()
    if (is_rare := sizes < min(LEAST_MEMBERS, sizes.max())).any():
        landmarks = PreparedCenters(as_float64(few.take(seeds[~is_rare])))
        squared = landmarks.nearest_and_squared(uniform.X)[1]
    return landmarks, squared, reach


def uniform_sample(rows: Dataset, size: int, rng: np.random.Generator) -> Rows:
    """Return about `size` rows drawn by weight alone, and at least one."""
    draw = _draw_by_weight if rows.is_weighted else _draw_evenly
    while True:
        drawn = rows.fold(draw, add, size / rows.total_weight, int(rng.integers(2**63)))
        if drawn.X.shape[0]:
            return hold(rows.on_device(drawn.X), rows.on_device(drawn.sample_weights()))


def _draw_evenly(block: Block, rate: float, seed: int) -> _Drawn:
    """Draw one row from each run of 1 / rate, without a pass over the others."""
    xp, rate = namespace(block.X), min(rate, 1.0)

    def rows_drawn_from(runs: Array) -> Array:
        return namespace(runs).astype((as_float64(runs) + _tickets(runs, seed)) * (1 / rate), namespace(runs).int64)

    def first_run_to_reach(row: int) -> int:
        runs = max(math.floor(row * rate) - 1, 0) + np.arange(4)
        return int(runs[np.searchsorted(rows_drawn_from(runs), row)])

    first, stop = first_run_to_reach(block.start), first_run_to_reach(block.start + block.n_rows)
    places = rows_drawn_from(xp.arange(first, stop, dtype=xp.int64, device=device_of(block.X))) - block.start
    ones = xp.ones_like(places, dtype=xp.float64)
    return _Drawn(xp.take(block.X, places, axis=0), ones, ones * rate, xp.zeros_like(ones))


def _draw_by_weight(block: Block, rate: float, seed: int) -> _Drawn:
    places = row_numbers(block.X)
    weights = block.weights_at(places)
    return _draw(block, places, weights, weights * rate, seed)


def _draw_far_rows(block: Block, landmarks: PreparedCenters, reach: float, rate: float, most: int, seed: int) -> _Drawn:
    """A row at the edge of the reach has the chance that it had by weight alone. Beyond, it grows with distance."""
    xp, squared = namespace(block.X), landmarks.nearest_and_squared(block.X)[1]
    (far,) = xp.nonzero(block.where_present(squared, 0.0) > reach)
    weights = block.weights_at(far)
    pulls = weights * rate * xp.take(squared, far)
    limit = reach * MOST_CHANCE
    chances = xp.where(pulls < limit, pulls, limit) / reach if reach > 0 else xp.full_like(pulls, MOST_CHANCE)
    return _draw(block, far, weights, chances, seed, most)


def _draw(block: Block, places: Array, weights: Array, chances: Array, seed: int, most: float = math.inf) -> _Drawn:
    """Draw each of the rows at these places with its chance."""
    xp = namespace(places)
    tickets = _tickets(xp.astype(places, xp.int64, copy=False) + block.start, seed)
    drawn = _luckiest(_Drawn(places, weights, chances, tickets).take(xp.nonzero(tickets < chances)[0]), most)
    return drawn._replace(X=namespace(block.X).take(block.X, drawn.X, axis=0))


def _luckiest(drawn: _Drawn, count: float) -> _Drawn:
    """Keep the `count` rows whose tickets are the smallest parts of their chances, in their order."""
    if drawn.X.shape[0] <= count:
        return drawn
    xp = namespace(drawn.tickets)
    return drawn.take(xp.sort(xp.argsort(drawn.tickets / drawn.chances, stable=True)[: int(count)]))


def _with_lower_chances(drawn: _Drawn, most: int) -> _Drawn:
    """If there is one row more than `most`, drop the least lucky, and lower all chances to where it just fails.

    This is priority sampling (Duffield, Lund and Thorup, 2007), which keeps the weights unbiased.
    """
    if drawn.X.shape[0] <= most:
        return drawn
    kept = _luckiest(drawn, most)
    return kept._replace(chances=kept.chances * namespace(drawn.tickets).max(drawn.tickets / drawn.chances))


def _tickets(numbers: Array, seed: int) -> Array:
    """Return a fraction for each int64. Each is uniform over the seeds, and neighbours' are spread evenly.

    So a sample follows sorted rows closely. The product wraps around.
    """
    return as_float64(numbers * GOLDEN_STEP + 2 * (seed - 2**62)) * 2.0**-64 + 0.5
