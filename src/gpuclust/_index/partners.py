"""Finding a cluster's *partner*: the other cluster with which a merge costs least under Ward's method.

The cost grows with the distance between the centres, and also with both weights. So a list of nearest centres proves a
partner once even the lightest cluster, at the list's last distance, would cost more. Where it doesn't, the
clusters are split into a lighter and a heavier *band*, and each is searched in the same way, with its own lightest.

That needs only the search for the k nearest, so it runs on every device. The CPU has a kernel that needs no lists.
"""

import math

from gpuclust._index.protocol import nearest_in_batches
from gpuclust._index.tree import TreeIndex, typical_comparisons
from gpuclust._ops.linkage import ward_cost
from gpuclust._ops.paths import module_on, path_name
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import Array, joined, namespace, row_numbers, take_rows
from gpuclust._runtime.scatter import written_at
from gpuclust._runtime.tiles import take

LIST_LENGTH = 10  # nearest centres in a search; a longer list proves more partners, and takes longer to find
USUAL_SEARCHES = 8  # as large as this one, that a whole fit comes to; it only steers the choice of path


def find_partners(centers: Array, weights: Array, seekers: Array) -> tuple[Array, Array]:
    """Return the cost and the int32 number of the partner of each cluster that `seekers` lists, in rising order.

    The centres are float64. Ties go to the nearer cluster, and then to the lowest number.
    """
    if path_name("partners", centers, typical_comparisons(centers), USUAL_SEARCHES) == "cpu":
        return module_on("cpu", "partners").find_partners(centers, weights, seekers)
    search = _Search(centers, weights, seekers)
    xp = search.xp
    search.among(xp.astype(row_numbers(weights), xp.int32), row_numbers(seekers))
    return search.costs, search.partners


class _Search:
    """The cheapest partners found so far for some clusters. A *place* is a cluster's position among those seekers."""

    def __init__(self, centers: Array, weights: Array, seekers: Array) -> None:
        self.xp = xp = namespace(centers)
        self.centers = centers
        self.weights = weights
        self.seekers = seekers
        self.costs = xp.full_like(seekers, math.inf, dtype=xp.float64)
        self.squared = xp.zeros_like(self.costs)  # the distances to the partners
        self.partners = xp.zeros_like(seekers, dtype=xp.int32)

    def among(self, candidates: Array, places: Array) -> None:
        """Search some clusters until none of them can be cheaper for these seekers."""
        xp = self.xp
        weights = xp.take(self.weights, candidates)
        lightest, heaviest = float(xp.min(weights)), float(xp.max(weights))
        if lightest == heaviest:  # the nearest is then the cheapest, and a list of two has one besides the seeker
            self._offer_nearest(candidates, places, 2)
            return
        reaches = self._offer_nearest(candidates, places, LIST_LENGTH)
        # The bands meet at the geometric mean, or just above the lightest if rounding would leave that band empty.
        is_light = weights < max(math.sqrt(lightest) * math.sqrt(heaviest), math.nextafter(lightest, math.inf))
        for is_in_band in (is_light, ~is_light):
            band = candidates[is_in_band]
            unsure = self._unproved(places, reaches, xp.min(weights[is_in_band]))
            if unsure.shape[0]:
                self.among(band, unsure)

    def _offer_nearest(self, candidates: Array, places: Array, k: int) -> Array:
        """Offer these seekers their k nearest candidates. Return the squared distance that no other is within."""
        xp = self.xp
        seekers = xp.take(self.seekers, places)
        is_everyone = seekers.shape[0] == candidates.shape[0] == self.weights.shape[0]
        queries = None if is_everyone else Points(self._centers_of(seekers))
        k = min(k, candidates.shape[0])
        index = TreeIndex(self._centers_of(candidates))
        reaches = []
        start = 0
        for squared, found in nearest_in_batches(index, k, queries):
            batch = slice(start, start + squared.shape[0])
            start = batch.stop
            self._offer(places[batch], seekers[batch], squared, take_rows(candidates, found))
            reaches.append(squared[:, -1] + (0 if k < candidates.shape[0] else math.inf))
        return joined(reaches)

    def _offer(self, places: Array, seekers: Array, squared: Array, others: Array) -> None:
        """Keep the cheapest of each seeker's row of other clusters, if it beats the partner so far."""
        xp = self.xp
        other_weights = take_rows(self.weights, others)
        costs = ward_cost(squared, xp.take(self.weights, seekers)[:, None], other_weights)
        costs = xp.where(others == seekers[:, None], math.inf, costs)
        best = xp.argmin(costs, axis=1, keepdims=True)
        costs, squared, others = (xp.take_along_axis(x, best, axis=1)[:, 0] for x in (costs, squared, others))

        held_costs, held_squared, held = (xp.take(x, places) for x in (self.costs, self.squared, self.partners))
        wins_tie = (squared < held_squared) | ((squared == held_squared) & (others < held))
        (wins,) = xp.nonzero((costs < held_costs) | ((costs == held_costs) & wins_tie))
        winners = xp.take(places, wins)
        self.costs = written_at(self.costs, winners, xp.take(costs, wins))
        self.squared = written_at(self.squared, winners, xp.take(squared, wins))
        self.partners = written_at(self.partners, winners, xp.take(others, wins))

    def _unproved(self, places: Array, reaches: Array, lightest: Array) -> Array:
        """Return the places at which a cluster of this weight, just beyond the list's reach, could still win."""
        xp = self.xp
        floors = ward_cost(reaches, xp.take(self.weights, xp.take(self.seekers, places)), lightest)
        return places[(floors <= xp.take(self.costs, places)) & (reaches < math.inf)]

    def _centers_of(self, clusters: Array) -> Array:
        return self.centers if clusters.shape[0] == self.weights.shape[0] else take(self.centers, clusters)
