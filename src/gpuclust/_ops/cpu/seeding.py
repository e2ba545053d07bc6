"""The fused seeding step: one pass over the rows scores every candidate."""

import numpy as np

from gpuclust._ops.cpu.distances import squared_distance_to_own
from gpuclust._ops.cpu.jit import CACHE_LINE, kernel, read_only, task_spans, weights_argument
from gpuclust._ops.cpu.queues import append_lanes, next_row
from gpuclust._ops.cpu.simd import (
    ALL_LANES,
    LANES,
    doubles,
    load,
    load_first,
    minimum,
    multiply_add,
    prefetch,
    splat_like,
    store,
    total,
    widen,
)
from gpuclust._ops.cpu.small import SmallSeeding, is_small
from gpuclust._ops.cpu.tile import TILE_ROWS, as_panels, difference_tile
from gpuclust._ops.paths import is_tiny
from gpuclust._runtime.arrays import HostArray, joined
from gpuclust._runtime.threads import run_all, spans

AHEAD = 2048  # elements to prefetch ahead of the tile
SEEDING_CENTERS = 64  # a step on the reference's arithmetic costs as much as a filter on this many
STRIPE = 1024  # rows with one stored total; a draw reads the totals and then one stripe

# While the mass lies in this range, nothing that matters overflows or underflows in float32.
FLOAT32_RANGE = (2.0**-60, 2.0**100)


def seeding_mass(
    X: HostArray, weights: HostArray | None, first_row: int, n_seeds: int
) -> "SmallSeeding | _StripedMass":
    return (SmallSeeding if is_tiny(X, n_seeds) or is_small(X, SEEDING_CENTERS) else _StripedMass)(
        X, weights, first_row
    )


class _StripedMass:
    def __init__(self, X: HostArray, weights: HostArray | None, first_row: int) -> None:
        self.X = read_only(X)
        self.weights = weights_argument(weights)
        self.closest = squared_distance_to_own(X, X[[first_row]].astype(np.float64), np.zeros(len(X), np.int32))
        self.farthest = self.closest.max()
        mass = self.closest if weights is None else self.closest * weights
        self.stripe_mass = np.add.reduceat(mass, np.arange(0, len(X), STRIPE))
        self.tasks = task_spans(len(self.stripe_mass), STRIPE * 2 * LANES * (X.shape[1] + 8))
        self.seed = np.zeros(X.shape[1] + LANES)
        # Each row's bit j says that candidate j is nearer than its seed.
        self.improved: list[HostArray] = []

    def draw(self, fractions: HostArray) -> HostArray:
        drawn = np.zeros(len(fractions), np.int64)
        _draw(self.closest, self.weights, self.stripe_mass, fractions * self.stripe_mass.sum(), drawn)
        return drawn

    def add_best(self, candidates: HostArray) -> HostArray:
        if (mass := self.stripe_mass.sum()) == 0:
            return np.array([-1])
        in_range = FLOAT32_RANGE[0] < mass / len(self.X) and self.farthest < FLOAT32_RANGE[1]
        points, parts = self.X[candidates], spans(len(candidates), LANES)
        self.improved = self.improved or [np.empty(len(self.X), np.uint16) for _ in parts]
        totals = [
            self._panel_totals(as_panels(points[part], self.X.dtype if in_range else np.float64), improved)
            for part, improved in zip(parts, self.improved, strict=True)
        ]
        best = int(joined(totals)[: len(candidates)].argmin())
        self.seed[: self.X.shape[1]] = points[best]
        arguments = self.X, self.weights, self.closest, self.improved[best // LANES], 1 << best % LANES, self.seed

        def update(stripes: slice) -> None:
            _accept(*arguments, stripes.start, stripes.stop, self.stripe_mass, np.empty(STRIPE + 2 * LANES, np.int32))

        run_all(update, self.tasks if len(self.tasks) > 2 else [slice(0, len(self.stripe_mass))])
        return candidates[best : best + 1]

    def _panel_totals(self, panel: HostArray, improved: HostArray) -> HostArray:
        totals = np.empty((len(self.stripe_mass), LANES))

        def score(stripes: slice) -> None:
            queue = np.empty(TILE_ROWS, np.int32)
            _score(self.X, self.weights, self.closest, improved, panel, stripes.start, stripes.stop, totals, queue)

        run_all(score, self.tasks)
        return totals.sum(axis=0)


@kernel
def _draw(closest: HostArray, weights: HostArray, stripe_mass: HostArray, targets: HostArray, drawn: HostArray) -> None:
    """The row at which the running mass passes each target, or else the last that has any."""
    for index in range(len(targets)):
        rest = within = targets[index]
        start = 0
        for stripe in range(len(stripe_mass)):
            if stripe_mass[stripe] > 0:
                start, within = stripe * STRIPE, rest
                rest -= stripe_mass[stripe]
                if rest < 0:
                    break
        for row in range(start, min(start + STRIPE, len(closest))):
            mass = closest[row] * (weights[row] if len(weights) else 1.0)
            if mass > 0:
                drawn[index] = row
                within -= mass
                if within < 0:
                    break


@kernel
def _score(
    X: HostArray,
    weights: HostArray,
    closest: HostArray,
    improved: HostArray,
    panel: HostArray,
    first_stripe: int,
    last_stripe: int,
    totals: HostArray,
    queue: HostArray,
) -> None:
    n, d = X.shape
    for stripe in range(first_stripe, last_stripe):
        stop = (stripe + 1) * STRIPE if (stripe + 1) * STRIPE < n else n
        stripe_totals = doubles(0.0)
        for first in range(stripe * STRIPE, stop, TILE_ROWS):
            for r in range(TILE_ROWS):
                queue[r] = first + r if first + r < stop else first
            if TILE_ROWS * d <= AHEAD // 2:  # the hardware follows long rows by itself
                for offset in range(0, TILE_ROWS * d, CACHE_LINE // X.itemsize):
                    prefetch(X, first * d + AHEAD + offset)
            squared = difference_tile(X, 0, d, queue, 0, panel, 0, d)
            tile_totals = splat_like(panel, 0.0)
            for r in range(TILE_ROWS):
                row = np.uint64(queue[r])
                weight = 0.0 if first + r >= stop else weights[row] if len(weights) else 1.0
                so_far = splat_like(panel, closest[row])
                improved[row] = squared[r] < so_far
                tile_totals = multiply_add(minimum(squared[r], so_far), splat_like(panel, weight), tile_totals)
            stripe_totals = stripe_totals + widen(tile_totals)
        store(totals, stripe * LANES, stripe_totals)


@kernel
def _accept(
    X: HostArray,
    weights: HostArray,
    closest: HostArray,
    improved: HostArray,
    bit: int,
    seed: HostArray,
    first_stripe: int,
    last_stripe: int,
    stripe_mass: HostArray,
    queue: HostArray,
) -> None:
    n, d = X.shape
    for stripe in range(first_stripe, last_stripe):
        start = stripe * STRIPE
        stop = (stripe + 1) * STRIPE if (stripe + 1) * STRIPE < n else n
        count = 0
        for first in range(start, stop, LANES):
            unmoved = (load_first(improved, first, stop - first) & splat_like(improved, bit)) == splat_like(improved, 0)
            count = append_lanes(queue, count, ALL_LANES & ~unmoved, first)
        if count == 0:
            continue
        for index in range(count):
            row = next_row(X, queue, index, count)
            squares = doubles(0.0)
            for feature in range(0, d, LANES):
                offset = widen(load_first(X, row * d + feature, d - feature)) - load(seed, feature)
                squares = multiply_add(offset, offset, squares)
            closest[row] = min(closest[row], total(squares))
        mass = doubles(0.0)
        for first in range(start, stop, LANES):
            row_weights = load_first(weights, first, stop - first) if len(weights) else doubles(1.0)
            mass = multiply_add(load_first(closest, first, stop - first), row_weights, mass)
        stripe_mass[stripe] = total(mass)
