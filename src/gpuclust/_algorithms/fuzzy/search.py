"""The search for fuzzy centres: try the starts on a sample, and then finish on all the rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpuclust._algorithms.fuzzy import loop
from gpuclust._algorithms.fuzzy.fuzziness import collapse_sample, has_collapsed
from gpuclust._algorithms.kmeans.fit import kmeans_centers
from gpuclust._algorithms.kmeans.levels import growing_samples
from gpuclust._algorithms.kmeans.starts import Starts, first_best
from gpuclust._data.in_memory import Rows
from gpuclust._model.metrics import EUCLIDEAN, Metric
from gpuclust._runtime.arrays import HostArray, contiguous, to_host

# The work of a pass is its rows times the clusters times the values in a row, with PAIR_WORK more for the memberships.
PAIR_WORK = 16
CENTER_WORK = 512  # for each value of each centre; among sparse rows, that is most of the work
MOST_AUTO_STARTS = 10  # the fuzzy optimum is not always near that of k-means, and more starts find it more often
AUTO_STARTS_WORK = 1 << 27  # of one pass from each start; n_init="auto" takes only as many starts as this pays for
SAMPLE_FOR_STARTS = 20_000  # rows, where starts are compared; more rank them better, and make each start slower
SAMPLING_ERROR = 0.04  # the share by which such a sample can misjudge one solution's objective against another's
SAME_OPTIMUM = 1e-4  # two solutions whose objectives differ by a smaller share than this are taken to be one
MOST_FINALISTS = 4  # solutions that are compared on all the rows; each costs a pass


@dataclass(frozen=True)
class Search:
    """The checked settings of a search for k fuzzy centres."""

    k: int
    starts: Starts
    max_iter: int
    tol: float
    metric: Metric = EUCLIDEAN
    reweigh_on: Callable[[Rows], loop.Reweigh] | None = None  # the update of the feature weights, if they are learned

    def solve(self, rows: Rows, exponents: list[float]) -> loop.Solution:
        """Return the best solution at the first m in `exponents` that keeps clusters apart, or else at the last."""
        count = self._start_count(rows)
        least_rows = SAMPLE_FOR_STARTS if count > 1 else 0
        levels: list[Any] = [rows]
        if self.starts.name:
            levels = list(growing_samples(rows, self.k, lambda: self.starts.rng, least_rows))
        starts = [self._start(levels[0], number) for number in range(count)]

        for m in exponents[:-1]:
            if found := self._solve_at(m, levels, starts, avoids_collapse=True):
                return found
        found = self._solve_at(exponents[-1], levels, starts, avoids_collapse=False)
        assert found is not None
        return found

    def _solve_at(
        self, m: float, levels: list[Rows], starts: list[HostArray], avoids_collapse: bool
    ) -> loop.Solution | None:
        """Carry the best start up through the levels. With `avoids_collapse`, return None once two clusters merge."""
        if len(levels) == 1:
            found = first_best(self._runs(levels[0], starts, m, avoids_collapse, 0.0), len(starts), _objective)
        else:
            found = self._best_on(levels[-1], list(self._runs(levels[0], starts, m, avoids_collapse, SAMPLING_ERROR)))
        for level in levels:
            if level is not levels[0]:
                found = self._run(level, found.state, m)
            if avoids_collapse and _has_merged_clusters(level, found.state, m):
                return None
        return found

    def _best_on(self, rows: Rows, on_sample: list[loop.Solution]) -> loop.Solution:
        """Return the best of a sample's solutions. Close ones are compared in a pass over all the rows."""
        best, *others = sorted(on_sample, key=_objective)
        finalists = [best]
        for found in others:
            if _gap(found, best) < SAMPLING_ERROR and _gap(found, finalists[-1]) > SAME_OPTIMUM:
                finalists.append(found)
        if len(finalists) == 1:
            return finalists[0]
        one_pass = replace(self, max_iter=1)

        def objective_on_rows(found: loop.Solution) -> float:
            return one_pass._run(rows, found.state, found.m).objective

        return min(finalists[:MOST_FINALISTS], key=objective_on_rows)

    def _start_count(self, rows: Rows) -> int:
        """Return the number of starts. Given centres are one, and "auto" takes more where they cost little."""
        if not self.starts.is_auto:
            return self.starts.count
        n_rows = min(rows.n_present, SAMPLE_FOR_STARTS)
        work = self.k * (n_rows * (rows.values_per_row + PAIR_WORK) + CENTER_WORK * rows.n_features)
        return min(max(AUTO_STARTS_WORK // work, 1), MOST_AUTO_STARTS)

    def _start(self, rows: Rows, number: int) -> HostArray:
        """Return one set of starting centres. Under "k-means++", the first is where k-means' search ends."""
        if number == 0 and self.starts.name == "k-means++" and rows.n_present > self.k:
            return to_host(kmeans_centers(rows, self.k, self.starts.rng, self.metric))
        return to_host(self.starts.draw(rows, self.k, self.metric))

    def _runs(
        self, rows: Rows, starts: list[HostArray], m: float, avoids_collapse: bool, margin: float
    ) -> Iterator[loop.Solution]:
        """Yield the solution from each start.

        One of our own starts is given up once it can't get within the share `margin` of the best objective so far.
        """
        equal_weights = np.full(rows.n_features, 1 / rows.n_features if self.reweigh_on else 1.0)
        # Among several starts, one that stopped at its collapse could not be compared with the others.
        stops_at_collapse = avoids_collapse and len(starts) == 1
        least = math.inf
        for centers in starts:
            to_beat = least + margin * abs(least) if least < math.inf and self.starts.name else math.inf
            found = self._run(rows, loop.Centers(centers, equal_weights), m, to_beat, stops_at_collapse)
            least = min(least, found.objective)
            yield found

    def _run(
        self, rows: Rows, start: loop.Centers, m: float, to_beat: float = math.inf, stops_at_collapse: bool = False
    ) -> loop.Solution:
        """Run fuzzy c-means on these rows. From the user's own centres, its iterations are the textbook's."""
        sweep = loop.sweep_over(rows, self.k)
        is_accelerated = self.starts.name is not None
        reweigh = self.reweigh_on and self.reweigh_on(rows)
        should_stop = partial(_has_merged_clusters, rows, m=m) if stops_at_collapse else None
        return loop.alternate(
            sweep, start, m, self.max_iter, self.tol, is_accelerated, reweigh, self.metric, to_beat, should_stop
        )


def _objective(found: loop.Solution) -> float:
    return found.objective


def _gap(worse: loop.Solution, better: loop.Solution) -> float:
    """Return the share by which one solution's objective is above another's."""
    return (worse.objective - better.objective) / (abs(better.objective) or 1.0)


def _has_merged_clusters(rows: Rows, centers: loop.Centers, m: float) -> bool:
    """Return whether two clusters have collapsed onto each other, judged on a sample of the rows."""
    sample = contiguous(collapse_sample(rows.present(rows.X)))
    return has_collapsed(loop.memberships(sample, centers.points, m, centers.feature_weights))
