"""The state of an auction: each cluster's price, each row's cluster, and the few others that a row may choose.

A choice's *margin* is by how much its priced cost exceeds the row's least. A row's *regret* is the margin of the
cluster that it is in.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpuclust._algorithms.kmeans.limits.flows import draw_lots
from gpuclust._algorithms.kmeans.limits.shortlist import Members
from gpuclust._algorithms.kmeans.limits.sizes import SizeLimits, cluster_sizes, dealt_within
from gpuclust._ops.sums import totals_by_label
from gpuclust._runtime.arrays import Array, HostArray, namespace, row_numbers, take_rows
from gpuclust._runtime.scatter import written_at
from gpuclust._runtime.threads import long_step

# The shortlists are stale once this share of the rows has moved. Lower takes more passes over all the centres.
STALE_SHARE = 0.1
# Prices are in doubt if moving the centres makes regrets of this share of the inertia. Lower tests them more often.
DOUBTFUL_SHARE = 0.1
# Doubtful prices are halved while that raises the bound by this share of the inertia. Lower discards good ones too.
LEAST_RISE = 0.01
# New shortlists may lower the bound by this share of the inertia, and half the regrets. Less halves more often.
HARMLESS_FALL = 1e-3
# The most times in a row that prices, or a change in them, are halved. Each time takes a pass over the rows.
MOST_HALVINGS = 6
# A regret under this share of the largest cost or price may be rounding alone. It is 64 times float64's precision.
RESOLUTION = 2.0**-46
LEAST_RESOLUTION = 1e-300  # keeps a unit of cost above 0 where all costs are 0


class Market:
    """Prices, and an assignment of the rows that need not meet the limits yet.

    A row's choices are its shortlist, and two more. One is drawn by lot, because the rows of a tight group share a
    shortlist, and may fill more clusters than it has. The other is its cluster in some assignment that meets the
    limits, so that the choices always allow one. `pinned` may add further choices, as a label for each row.
    """

    labels: Array
    costs: Array  # of each row in its cluster
    inertia: float  # their sum
    choices: Array  # (slots, rows)
    choice_costs: Array
    margins: Array
    regrets: Array
    resolution: float  # the largest regret that counts as none

    def __init__(self, members: Members, limits: SizeLimits, centers: Array, prices: HostArray) -> None:
        """Give each row its cheapest cluster at these prices, whatever sizes that makes."""
        self.members = members
        self.xp = members.rows.xp
        self.k = len(prices)
        self.limits = limits.tightened(members.count, self.k)
        self.centers = centers
        self.prices = prices
        self.labels = None
        self.pinned: Sequence[Array] = ()
        self._n_listings = 0
        self.list_choices()

    @property
    def sizes(self) -> HostArray:
        return cluster_sizes(self.labels, self.k)

    @property
    def surpluses(self) -> HostArray:
        """By how much each cluster exceeds the nearest size that the limits and its price allow."""
        sizes = self.sizes
        return sizes - self.limits.quotas(sizes, self.prices)

    @property
    def total_regret(self) -> float:
        return _total(self.regrets)

    @property
    def worst_regret(self) -> float:
        return float(self.xp.max(self.regrets))

    @property
    def bound(self) -> float:
        """The dual objective: no assignment among the choices meets the limits with a lower inertia than this."""
        return self.inertia - self.total_regret + math.fsum(self.prices * self.surpluses)

    @property
    def is_stale(self) -> bool:
        """Whether many rows have moved since their choices were listed."""
        return int(self.xp.count_nonzero(self.labels != self._listed_labels)) > STALE_SHARE * self.members.count

    @property
    def may_lack_choices(self) -> bool:
        """Whether a centre that is not listed may be cheaper for some row. The centres must not have moved since."""
        least_rise = (self.prices - self._listed_prices).min()
        priced = self.costs + self.xp.take(self.members.rows.on_device(self.prices - least_rise), self.labels)
        return float(self.xp.max(priced - self.shortlist.floors)) > 2 * self.resolution

    def trade(self, rows: Array, labels: Array, costs: Array, prices: HostArray) -> None:
        """Give some rows these labels, at these costs, and set new prices."""
        xp = self.xp
        self.labels = written_at(xp.asarray(self.labels, copy=True), rows, xp.astype(labels, xp.int32))
        self.costs = written_at(self.costs, rows, costs)
        self.inertia = _total(self.costs)
        self._set_prices(prices)

    def move_centers(self, centers: Array) -> None:
        """Measure the costs from new centres. The rows stay in their clusters.

        Centres that move far go to where their rows are, which leaves much less for prices to do. So prices may fall.
        """
        self.centers = centers
        self._measure()
        if self.total_regret > DOUBTFUL_SHARE * self.inertia:
            self._halve_prices_while_better()
        if self.is_stale:
            self.list_choices_cautiously()

    def list_choices(self) -> None:
        """Draw up each row's choices at the present prices. This compares every row with every centre."""
        xp = self.xp
        self.choices = self.choice_costs = self.margins = None  # frees their memory
        self.shortlist = self.members.shortlist(self.centers, self.members.rows.on_device(self.prices))
        if self.labels is None:
            self.labels = self.shortlist.cheapest
        self._listed_prices = self.prices
        self._listed_labels = self.labels
        self._n_listings += 1
        lots = xp.astype(draw_lots(row_numbers(self.labels), self._n_listings, self.k), xp.int32)
        valid = long_step(lambda: dealt_within(self.limits, self._listed_labels, self.k), self.labels)
        self.choices = xp.concat([self.shortlist.clusters, xp.stack([lots, valid, *self.pinned])])
        self._measure()

    def list_choices_cautiously(self) -> int:
        """Draw up the choices, halve the change in prices while it proves harmful, and return the number of halvings.

        Rows that have used up their shortlists drive prices too far. All rows would then list the same few cheap
        clusters, and drive them further still. So this is a line search, back towards the prices of the last listing.
        """
        trusted, proposed = self._listed_prices, self.prices
        promised = self.bound
        allowance = HARMLESS_FALL * self.inertia + self.total_regret / 2
        self._set_prices(trusted)
        acceptable = min(self.bound, promised) - allowance
        self.prices = proposed
        self.list_choices()
        n_halvings = 0
        while self.bound < acceptable and n_halvings < MOST_HALVINGS:
            n_halvings += 1
            self.prices = (self.prices + trusted) / 2
            self.list_choices()
        return n_halvings

    def _halve_prices_while_better(self) -> None:
        """Halve the prices, and those that a line search would go back to, for as long as that raises the bound."""
        for _ in range(MOST_HALVINGS):
            prices, bound = self.prices, self.bound
            self._set_prices(prices / 2)
            if self.bound <= bound + LEAST_RISE * self.inertia:
                self._set_prices(prices)
                return
            self._listed_prices = self._listed_prices / 2

    def _measure(self) -> None:
        """Find each row's cost in its cluster and in each of its choices."""
        self.choice_costs = self.margins = None  # frees their memory
        costs = self.members.costs(self.centers, self.xp.concat([self.labels[None, :], self.choices]))
        self.costs = costs[0, :]
        self.choice_costs = costs[1:, :]
        self.inertia = _total(self.costs)
        self._set_prices(self.prices)

    def _set_prices(self, prices: HostArray) -> None:
        """Set the prices, and find the margins and regrets that they make."""
        xp = self.xp
        self.prices = prices
        on_device = self.members.rows.on_device(prices)
        self.margins = take_rows(on_device, self.choices)
        self.margins += self.choice_costs
        own = xp.take(on_device, self.labels) + self.costs
        least = xp.minimum(xp.min(self.margins, axis=0), own)
        self.margins -= least
        self.regrets = own - least
        largest = max(float(xp.max(self.costs)), float(np.abs(prices).max()))
        self.resolution = max(RESOLUTION * largest, LEAST_RESOLUTION)


def _total(values: Array) -> float:
    """Return the exact sum of a vector of values that are not negative."""
    xp = namespace(values)
    return totals_by_label(values, None, xp.zeros_like(values, dtype=xp.int32), 1).overall()
