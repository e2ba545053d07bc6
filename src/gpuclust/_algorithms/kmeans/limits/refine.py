"""Leaving a local optimum under size limits: move the least useful centre to the cluster whose room is worth most.

Lloyd's algorithm can't free a centre that serves a small, separate group while a large group overflows. Prices show
that: a cluster's size times its price is what its room is worth to the rows outside it.
"""

import math
from collections.abc import Callable

import numpy as np

from gpuclust._algorithms.kmeans.limits.market import Market
from gpuclust._algorithms.kmeans.refine import SPLIT_STEP
from gpuclust._model.metrics import Metric
from gpuclust._ops.sums import totals_by_label
from gpuclust._runtime.arrays import Array, HostArray, to_host

# The share of the inertia that the prices must promise for a move to be tried. Lower tries more moves that fail.
LEAST_PROMISE = 0.02
# The share of the inertia that a move must gain to be kept. Lower goes on for longer.
LEAST_GAIN = 2e-3


def refine(
    first: Market, run_trial: Callable[[Array, HostArray], Market], metric: Metric, rng: np.random.Generator
) -> Market:
    """Move one centre at a time, until the prices promise no gain or a trial fails. The result may be `first` itself.

    `run_trial(centers, prices)` runs Lloyd's loop briefly.
    """
    best = first
    for _ in range(first.k):
        start = _trial_start(best, metric, rng)
        if start is None:
            break
        trial = run_trial(*start)
        if trial.inertia >= (1 - LEAST_GAIN) * best.inertia:
            break
        best = trial
    return best


def _trial_start(market: Market, metric: Metric, rng: np.random.Generator) -> tuple[Array, HostArray] | None:
    """Return centres and prices in which a spare centre splits another cluster, or None if that promises little.

    Without its centre, a cluster's rows would pay the margins of their next choices, and its room would be lost.
    """
    xp = market.xp
    rows = market.members.rows
    worths = market.sizes * market.prices
    next_margins = xp.min(xp.where(market.choices != market.labels, market.margins, math.inf), axis=0)
    removal_costs = worths + totals_by_label(next_margins, None, market.labels, market.k).by_label()
    errors = totals_by_label(market.costs, None, market.labels, market.k).by_label()
    spare = removal_costs.argmin()
    crowded = np.where(np.arange(market.k) == spare, -np.inf, worths + errors).argmax()
    if market.inertia == 0 or worths[crowded] - removal_costs[spare] <= LEAST_PROMISE * market.inertia:
        return None

    radius = math.sqrt(market.inertia / rows.total_weight / rows.n_features)
    step = SPLIT_STEP * radius * rng.standard_normal(rows.n_features)
    centers = to_host(market.centers).copy()
    centers[spare] = centers[crowded] + step
    centers[crowded] -= step
    prices = market.prices.copy()
    prices[spare] = prices[crowded]
    return metric.project(rows.on_device(centers), market.centers), prices
