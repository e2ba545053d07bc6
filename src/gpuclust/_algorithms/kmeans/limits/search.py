"""The search for centres under size limits: start on a sample, and carry the centres and prices up to all the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.kmeans.fit import SAMPLE_TOL, Search
from gpuclust._algorithms.kmeans.limits.auction import assign_exactly
from gpuclust._algorithms.kmeans.limits.lloyd import limited_lloyd
from gpuclust._algorithms.kmeans.limits.market import Market
from gpuclust._algorithms.kmeans.limits.refine import refine
from gpuclust._algorithms.kmeans.limits.shortlist import Members
from gpuclust._algorithms.kmeans.limits.sizes import SizeLimits
from gpuclust._algorithms.kmeans.limits.start import redistributed
from gpuclust._algorithms.kmeans.starts import LEAST_SAVING, first_best
from gpuclust._runtime.arrays import Array, HostArray
from gpuclust._runtime.threads import long_step

# The smallest sample has this many rows for each cluster, and LEAST_SAMPLE in all. Centres travel furthest there, so a
# smaller one is quicker, but it leaves the next more to do.
SAMPLE_ROWS_PER_CLUSTER = 24
LEAST_SAMPLE = 2000
# The ratio between the sizes of successive samples. At a larger one, the prices that are carried up fit less well.
SAMPLE_STEP = 4
# The iterations of a trial in refining, which need only show whether it wins.
TRIAL_ITERATIONS = 5
# The starts for n_init="auto". Under limits, one alone often ends 1% above the best of ten, and more gain little.
AUTO_STARTS = 3
# With more clusters than this, "auto" is one start. The luck of its parts averages out, and each start is slow.
MOST_CLUSTERS_FOR_STARTS = 64


class LimitedClustering(NamedTuple):
    """The result of Lloyd's algorithm under size limits."""

    market: Market  # holds the centres, the labels and the inertia
    n_iter: int


@dataclass
class LimitedSearch:
    """The settings of a search for centres whose clusters meet the limits, and the steps that run it."""

    search: Search
    limits: SizeLimits
    members: Members

    def cluster(self, unlimited_centers: Array, unlimited_labels: Array) -> LimitedClustering:
        """Return the best clustering that the search finds, given the members' best clustering without limits."""
        levels = self._growing_samples(unlimited_labels)
        level = next(levels)
        found = self._best_start(level, unlimited_centers, unlimited_labels)
        if self.search.refines:
            found = self._refined(level, found)
        for larger in levels:
            # Each dataset holds its weights at a scale of its own, which its prices share.
            scale = level.rows.at_given_weights(1.0) / larger.rows.at_given_weights(1.0)
            found = self._improve(larger, found.market.centers, found.market.prices * scale)
            level = larger
        return found

    def _best_start(self, level: Members, unlimited_centers: Array, unlimited_labels: Array) -> LimitedClustering:
        """Improve each start, and return the best. The first comes from the unlimited fit, unless the user gave it."""
        starts = self.search.starts

        def improved(number: int) -> LimitedClustering:
            if number == 0 and starts.name:
                centers = redistributed(unlimited_centers, unlimited_labels, self.members, self.limits, starts.rng)
            else:
                centers = starts.draw(level.rows, self.search.k, self.search.metric)
            return self._improve(level, centers, np.zeros(self.search.k))

        count = self._start_count()
        return first_best(map(improved, range(count)), count, lambda found: found.market.inertia)

    def _start_count(self) -> int:
        """Return the number of starts, which for "auto" may be more than without limits."""
        starts = self.search.starts
        if starts.is_auto and self.search.k <= MOST_CLUSTERS_FOR_STARTS:
            return max(starts.count, AUTO_STARTS)
        return starts.count

    def _refined(self, level: Members, first: LimitedClustering) -> LimitedClustering:
        """Refine a clustering, and if that changes it, run Lloyd's loop again."""
        improve = partial(self._improve, level)
        best = refine(
            first.market,
            lambda centers, prices: improve(centers, prices, is_trial=True).market,
            self.search.metric,
            self.search.generator(),
        )
        return first if best is first.market else improve(best.centers, best.prices)._replace(n_iter=first.n_iter)

    def _improve(self, level: Members, centers: Array, prices: HostArray, is_trial: bool = False) -> LimitedClustering:
        """Run Lloyd's loop on a sample or on all the members, from these centres and a guess at their prices."""
        search = self.search
        is_final = level is self.members and not is_trial
        market = Market(level, self.limits.for_sample(level.count, self.members.count), centers, prices)
        if is_final and search.starts.name is None:
            assign_exactly(market)  # so that a fit which starts from converged centres stays there
        n_iter = limited_lloyd(
            market,
            min(search.max_iter, TRIAL_ITERATIONS) if is_trial else search.max_iter,
            search.tol if is_final else max(search.tol, SAMPLE_TOL),
            search.metric,
            has_momentum=search.refines,
            ends_exactly=is_final,
        )
        return LimitedClustering(market, n_iter)

    def _growing_samples(self, labels: Array) -> Iterator[Members]:
        """Yield ever larger samples, and last all the members. Few rows, or a start from the user, get no sample.

        Limits count rows, so every row has the same chance, and keeps its weight. Samples are stratified by these
        labels, because chance differences in the groups' sizes would upset the prices.
        """
        members = self.members
        xp = members.rows.xp
        if self.search.starts.name and (sizes := _sample_sizes(members.count, self.search.k)):
            order = long_step(lambda: xp.argsort(labels, stable=True), labels)
            for size in sizes:
                offset = int(self.search.generator().integers(members.count))
                places = xp.arange(size, dtype=xp.int64, device=members.device) * members.count + offset
                yield members.sample(xp.sort(xp.take(order, places // size)))
        yield members


def _sample_sizes(n_rows: int, k: int) -> list[int]:
    """Return the sizes of the samples that are worth clustering before these rows, smallest first."""
    smallest = max(LEAST_SAMPLE, SAMPLE_ROWS_PER_CLUSTER * k)
    sizes = [n_rows]
    while sizes[0] >= LEAST_SAVING * smallest:
        size = sizes[0] // SAMPLE_STEP
        sizes.insert(0, size if size >= LEAST_SAVING * smallest else smallest)
    return sizes[:-1]
