"""The assignment step under size limits: an auction that finds a price for each cluster.

Suppose that the sizes meet the limits, that only full clusters have a positive price, and that only those of the least
size have a negative one. Then by duality, the inertia exceeds the least possible by no more than the rows' regrets.

The auction lowers the regrets by cost scaling. Each *phase* rounds the costs to a unit, and solves that problem by
`flows`, which leaves regrets of about one unit. A coarse unit makes many ties, so that rows move in bulk. A phase looks
only at the choices whose margin is within a *window*, and most rows have no such choice but their own cluster.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.limits.flows import Bids, Flows
from gpuclust._algorithms.kmeans.limits.market import Market
from gpuclust._runtime.arrays import Array, row_numbers
from gpuclust._runtime.progress import progress
from gpuclust._runtime.sorting import ranks_among
from gpuclust._runtime.threads import long_step

# A rough assignment may leave regrets of this share of the last change in the inertia, or of this share of the inertia.
# Lower takes more phases, and fewer of Lloyd's iterations.
CHANGE_SHARE = 0.5
INERTIA_SHARE = 1e-7
# The first unit, as a multiple of the mean cost times the share of rows that must move. Lower takes more rounds.
FIRST_UNIT = 2
# The rounds that a first phase gets to halve the surplus, or else its unit doubles. More keeps a fine unit for longer.
FIRST_ROUNDS = 6
# A later phase's unit is at most the worst regret over this. More takes fewer phases, each of more rounds.
SCALING = 8
# The first window, in units. A wider one makes each round slower, and has to be widened less often.
WINDOW = 32
# The factor by which a window grows when it has proved too narrow. More overshoots further.
WIDENING = 4
# The most units in a window or a regret. A finer unit would move rows one by one.
MOST_UNITS = 1 << 14
# The failed phases after which the choices are no longer listed again, so that the search for valid sizes must end.
MOST_LISTINGS = 200


class _Phase(NamedTuple):
    """The outcome of a phase, which the market has not taken up yet."""

    first_surplus: int
    surplus: int  # 0 if it solved its problem
    is_blocked: bool  # whether it needed a wider window
    commit: Callable[[], None]


def assign_roughly(market: Market, earlier_inertia: float) -> None:
    """Meet the limits, with regrets that are small beside the change from the earlier inertia."""

    def is_close() -> bool:
        change = abs(earlier_inertia - market.inertia)
        return market.total_regret <= max(CHANGE_SHARE * change, INERTIA_SHARE * market.inertia)

    _lower_regrets(market, _meet_limits(market), is_close)


def assign_exactly(market: Market) -> None:
    """Find the best assignment that meets the limits, by listing and auctioning until no row wants an unlisted centre.

    That must end. A pass either reaches a new lowest inertia, or pins choices that some rows wanted and lacked.
    """
    least_inertia = math.inf
    while True:
        if market.pinned:
            market.list_choices()
        else:
            market.list_choices_cautiously()
        wanted = market.shortlist.cheapest
        _lower_regrets(market, _meet_limits(market), is_close=lambda: market.inertia == 0)
        if market.inertia == 0 or not market.may_lack_choices:
            market.pinned = ()
            return
        market.pinned = () if market.inertia < least_inertia else (*market.pinned, wanted)
        least_inertia = min(least_inertia, market.inertia)


def _meet_limits(market: Market) -> float:
    """Bring the sizes within the limits, at as fine a unit as makes good progress, and return that unit.

    Prices may have far to go, so the choices are listed again along the way. Once that stops, each failure allows
    more rounds or widens the window, until it takes in the choices that are sure to meet the limits. So this must end.
    """
    unit = _first_unit(market)
    if unit == 0:
        return market.resolution
    window = WINDOW * unit
    n_failures = 0
    while True:
        phase = _run_phase(market, unit, window, FIRST_ROUNDS + n_failures)
        phase.commit()
        if phase.surplus == 0:
            return unit
        n_failures += 1
        is_far = phase.is_blocked and window > market.inertia / market.members.count
        lists_again = (is_far or market.is_stale) and n_failures < MOST_LISTINGS
        n_halvings = market.list_choices_cautiously() if lists_again else 0
        if n_halvings:
            window /= 2**n_halvings
        elif phase.is_blocked:
            window = _widened(market, window)
        elif 2 * phase.surplus > phase.first_surplus:
            unit *= 2
            window *= 2
        unit = max(unit, window / MOST_UNITS, market.resolution)
        window = max(window, 2 * unit)


def _first_unit(market: Market) -> float:
    """Return a guess at the margins of the rows that must move, or 0 if none must."""
    n_rows = market.members.count
    n_misplaced = int(np.abs(market.surpluses).sum())
    n_regretful = int(market.xp.count_nonzero(market.regrets > market.resolution))
    if n_misplaced + n_regretful == 0:
        return 0.0
    unit = FIRST_UNIT * (market.inertia / n_rows) * (n_misplaced + n_regretful) / n_rows
    if n_regretful > n_misplaced:
        unit = min(unit, market.total_regret / n_regretful)
    return max(unit, market.resolution)


def _lower_regrets(market: Market, unit: float, is_close: Callable[[], bool]) -> None:
    """Run phases of ever finer units, from sizes that meet the limits, until `is_close()` or no regret is left.

    That must end: each phase halves the unit at least, unless its window was too narrow, and then the window widens.
    """
    window_units = WINDOW
    while market.worst_regret > market.resolution and not is_close():
        worst = market.worst_regret
        unit = max(min(unit, worst / SCALING), worst / MOST_UNITS)
        phase = _run_phase(market, unit, window_units * unit)
        if not phase.is_blocked:
            phase.commit()
        if phase.is_blocked or market.worst_regret > SCALING / 2 * unit:
            window_units *= WIDENING


def _widened(market: Market, window: float) -> float:
    """Return a wider window, which takes in at least one more choice if there is any."""
    nearest = float(market.xp.min(market.xp.where(market.margins > window, market.margins, math.inf)))
    return max(WIDENING * window, nearest if nearest < math.inf else 0)


def _run_phase(market: Market, unit: float, window: float, most_rounds: float = math.inf) -> _Phase:
    """Round the margins within the window to this unit, and run rounds until the sizes meet the limits or it fails."""
    rows, bids, costs = _bids(market, unit, window)
    whole_prices = np.trunc(market.prices / unit)
    flows = Flows(bids, market.sizes, whole_prices, market.limits)
    first_surplus = flows.surplus
    is_blocked = False
    with progress("auction", first_surplus) as advance:
        while flows.surplus > 0 and flows.n_rounds < most_rounds and not is_blocked:
            is_blocked = not long_step(partial(flows.run_round, longest=np.floor(window / unit)), bids.rows)
            advance()

    # What rounding took from a price is put back, unless the cluster's quota now calls for a price of 0.
    prices = market.prices + unit * (flows.prices - whole_prices)
    prices = np.where(market.limits.quotas(flows.quotas, prices) == flows.quotas, prices, 0.0)
    commit = partial(market.trade, rows, flows.labels, market.xp.take(costs, flows.held), prices)
    return _Phase(first_surplus, flows.surplus, is_blocked, commit)


def _bids(market: Market, unit: float, window: float) -> tuple[Array, Bids, Array]:
    """Return the rows that have another choice within the window, their bids, and the cost of each bid."""
    xp = market.xp
    is_bid = (market.margins <= window) & (market.choices != market.labels)
    is_contested = xp.any(is_bid, axis=0)
    (rows,) = xp.nonzero(is_contested)
    (places,) = xp.nonzero(xp.reshape(is_bid, (-1,)))

    def own_and_others(by_row: Array, by_choice: Array) -> Array:
        return xp.concat([xp.take(by_row, rows), xp.take(xp.reshape(by_choice, (-1,)), places)])

    bidders = xp.take(ranks_among(is_contested), places % market.members.count)
    margins = own_and_others(market.regrets, market.margins)
    largest = 2.0**52 * unit  # which keeps the quotients finite
    bids = Bids(
        n_rows=rows.shape[0],
        rows=xp.concat([row_numbers(rows), xp.astype(bidders, xp.int64)]),
        clusters=xp.astype(own_and_others(market.labels, market.choices), xp.int64),
        margins=xp.where(margins < largest, margins, largest) / unit,
    )
    return rows, bids, own_and_others(market.costs, market.choice_costs)
