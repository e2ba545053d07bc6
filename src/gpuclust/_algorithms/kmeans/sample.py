"""A weighted sample that stands for many rows: most are drawn by weight, and far ones by distance too.

A rare, distant group is then in the sample, at about its true weight. It takes two passes. The first draws by weight,
and a few of those rows become *landmarks* of the common groups. The second draws the rows that are *far*: those whose
squared distance to the nearest landmark is above a limit, the *reach*.

A row is drawn if its *ticket*, a fraction made from the seed and the row's number, is below its *chance*. So the sample
is the same however the rows are cut into blocks.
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

# The reach, as a multiple of the mean squared distance to a landmark. Lower draws more rows by distance.
FAR = 8.0
# There is a landmark for each cluster, within these limits. More tell a rare group from a common one better, but cost
# more to compare.
LEAST_LANDMARKS = 8
MOST_LANDMARKS = 32
# The most rows of the first sample from which landmarks are chosen. More only take longer.
LANDMARK_ROWS = 4000
# The rows of the first sample that a landmark needs to be kept. With fewer, its group's weight would be a poor guess.
LEAST_MEMBERS = 5
# 2⁶⁴ over the golden ratio, as a signed integer.
GOLDEN_STEP = 0x9E3779B97F4A7C15 - 2**64
# A far row's chance may pass 1, which ranks it among the others. This limit keeps it finite.
MOST_CHANCE = 1e100


class _Drawn(NamedTuple):
    """Rows that were drawn because their ticket was below their chance. Adding two joins their rows."""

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
    """Return about `size` rows drawn by weight, and up to as many far ones, for a clustering into k groups.

    Their weights make them stand for all the rows, at the scale at which `rows` holds its weights.
    """
    xp = rows.xp
    uniform = uniform_sample(rows, size, rng)
    n_landmarks = min(max(k, LEAST_LANDMARKS), MOST_LANDMARKS)
    landmarks, squared, reach = _landmarks(uniform, n_landmarks, rng)
    far = _far_sample(rows, landmarks, reach, size, rng)

    # The second pass speaks for all far rows, so only the near ones of the first are kept.
    (near,) = xp.nonzero(squared <= reach)
    X = xp.concat([xp.take(uniform.X, near, axis=0), rows.on_device(far.X)])
    near_weights = uniform.at_given_weights(xp.take(uniform.weights, near))
    return hold(X, xp.concat([near_weights, rows.on_device(far.sample_weights())]))


def _far_sample(rows: Dataset, landmarks: PreparedCenters, reach: float, size: int, rng: np.random.Generator) -> _Drawn:
    """Draw up to `size` of the rows whose squared distance to the nearest landmark is above `reach`."""
    most = size + 1  # the extra row tells by how much to lower the chances of the others
    rate = size / rows.total_weight
    seed = int(rng.integers(2**63))
    drawn = rows.fold(_draw_far_rows, lambda a, b: _luckiest(a + b, most), landmarks, reach, rate, most, seed)
    return _with_lower_chances(drawn, size)


def _landmarks(uniform: Rows, count: int, rng: np.random.Generator) -> tuple[PreparedCenters, Array, float]:
    """Return up to `count` landmarks among the common groups, the sample's squared distances to them, and the reach.

    A row is far if its squared distance to the nearest landmark is above the reach.
    """
    step = math.ceil(uniform.n_rows / LANDMARK_ROWS)
    few = hold(contiguous(uniform.X[::step, :]))
    seeds = np.array(spread_rows(few, count, rng, n_trials=1))
    landmarks = PreparedCenters(as_float64(few.take(seeds)))
    labels, squared = landmarks.nearest_and_squared(uniform.X)
    reach = FAR * totals_by_label(squared, uniform.weights, labels, len(seeds)).overall() / uniform.total_weight

    # A few rows can't tell the weight of their group, so a landmark among them is dropped, and they count as far.
    sizes = totals_by_label(uniform.xp.ones_like(squared), None, labels, len(seeds)).by_label()
    is_rare = sizes < min(LEAST_MEMBERS, sizes.max())
    if is_rare.any():
        landmarks = PreparedCenters(as_float64(few.take(seeds[~is_rare])))
        _, squared = landmarks.nearest_and_squared(uniform.X)
    return landmarks, squared, reach


def uniform_sample(rows: Dataset, size: int, rng: np.random.Generator) -> Rows:
    """Return about `size` rows drawn by weight alone, and at least one, weighted to stand for all the rows."""
    draw = _draw_by_weight if rows.is_weighted else _draw_evenly
    while True:
        drawn = rows.fold(draw, add, size / rows.total_weight, int(rng.integers(2**63)))
        if drawn.X.shape[0]:
            return hold(rows.on_device(drawn.X), rows.on_device(drawn.sample_weights()))


def _draw_evenly(block: Block, rate: float, seed: int) -> _Drawn:
    """Draw one row from each run of 1 / `rate` unweighted rows, without reading the others."""
    xp = namespace(block.X)
    rate = min(rate, 1.0)

    def rows_drawn_from(runs: Array) -> Array:
        """Return the number of the row that each of these runs draws."""
        positions = (as_float64(runs) + _tickets(runs, seed)) * (1 / rate)
        return namespace(runs).astype(positions, namespace(runs).int64)

    def first_run_to_reach(row: int) -> int:
        """Return the first run that draws this row or a later one."""
        runs = max(math.floor(row * rate) - 1, 0) + np.arange(4)
        return int(runs[np.searchsorted(rows_drawn_from(runs), row)])

    first = first_run_to_reach(block.start)
    stop = first_run_to_reach(block.start + block.n_rows)
    places = rows_drawn_from(xp.arange(first, stop, dtype=xp.int64, device=device_of(block.X))) - block.start
    ones = xp.ones_like(places, dtype=xp.float64)
    return _Drawn(xp.take(block.X, places, axis=0), weights=ones, chances=ones * rate, tickets=xp.zeros_like(ones))


def _draw_by_weight(block: Block, rate: float, seed: int) -> _Drawn:
    """Draw each row with a chance of its weight times `rate`."""
    places = row_numbers(block.X)
    weights = block.weights_at(places)
    return _draw(block, places, weights, weights * rate, seed)


def _draw_far_rows(block: Block, landmarks: PreparedCenters, reach: float, rate: float, most: int, seed: int) -> _Drawn:
    """Draw up to `most` of the rows whose squared distance to the nearest landmark is above `reach`.

    A row at the edge of the reach has a chance of its weight times `rate`, as in the first pass. Beyond, the chance
    grows with the squared distance.
    """
    xp = namespace(block.X)
    _, squared = landmarks.nearest_and_squared(block.X)
    (far,) = xp.nonzero(block.where_present(squared, 0.0) > reach)
    weights = block.weights_at(far)
    pulls = weights * rate * xp.take(squared, far)
    limit = reach * MOST_CHANCE
    chances = xp.where(pulls < limit, pulls, limit) / reach if reach > 0 else xp.full_like(pulls, MOST_CHANCE)
    return _draw(block, far, weights, chances, seed, most)


def _draw(block: Block, places: Array, weights: Array, chances: Array, seed: int, most: float = math.inf) -> _Drawn:
    """Draw each of the rows at these places in the block with its chance, and keep the `most` luckiest."""
    xp = namespace(places)
    tickets = _tickets(xp.astype(places, xp.int64, copy=False) + block.start, seed)
    # Places stand in for the rows' values until the end, so that only the kept rows are copied.
    candidates = _Drawn(places, weights, chances, tickets)
    (winners,) = xp.nonzero(tickets < chances)
    drawn = _luckiest(candidates.take(winners), most)
    return drawn._replace(X=namespace(block.X).take(block.X, drawn.X, axis=0))


def _luckiest(drawn: _Drawn, count: float) -> _Drawn:
    """Return the `count` rows that have the lowest ratio of ticket to chance, in their original order."""
    if drawn.X.shape[0] <= count:
        return drawn
    xp = namespace(drawn.tickets)
    by_luck = xp.argsort(drawn.tickets / drawn.chances, stable=True)
    return drawn.take(xp.sort(by_luck[: int(count)]))


def _with_lower_chances(drawn: _Drawn, most: int) -> _Drawn:
    """If there is one row more than `most`, drop the least lucky, and lower all chances to where it just fails.

    This is priority sampling (Duffield, Lund and Thorup, 2007), which keeps the weights unbiased.
    """
    if drawn.X.shape[0] <= most:
        return drawn
    kept = _luckiest(drawn, most)
    return kept._replace(chances=kept.chances * namespace(drawn.tickets).max(drawn.tickets / drawn.chances))


def _tickets(numbers: Array, seed: int) -> Array:
    """Return a fraction from 0 to 1 for each int64 in `numbers`.

    Each is uniform over the seeds, and those of consecutive numbers are spread evenly, so a sample follows sorted rows
    closely. The product is meant to wrap around.
    """
    return as_float64(numbers * GOLDEN_STEP + 2 * (seed - 2**62)) * 2.0**-64 + 0.5
