"""Time every pair of calls, and print the worst ratios first."""

import re
import time
import warnings
from itertools import chain
from operator import attrgetter
from statistics import geometric_mean, mean
from typing import NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances_argmin_min

from bench.everyday import calls, inputs
from bench.measure import target
from gpuclust.__main__ import warm_kernels

LOOP_SECONDS = 0.15  # a quicker call is repeated for this long, and a fit takes a new seed each time
SETTLING_SECONDS = 0.1  # the last contender's threads may still be spinning
MOST_SEEDS = 10
SCORED_ROWS = 200_000
SHOWN = 25
GROUPS = "kmeans", "neighbors", "silhouette", "pca"


class Timing(NamedTuple):
    input: str
    n_rows: int
    call: str
    ours: float
    theirs: float
    excess_inertia: float = np.nan  # ours over theirs, in percent

    @property
    def lead(self):
        return self.theirs / self.ours

    @property
    def kind(self):
        return re.sub(r"( x)? [\d,]+$", "", self.call)

    def __str__(self):
        times = f"{self.lead:6.2f}x {1e3 * self.ours:10.2f} ms {1e3 * self.theirs:10.2f} ms"
        quality = "" if np.isnan(self.excess_inertia) else f"  inertia {self.excess_inertia:+.2f}%"
        return f"  {self.input:34} {self.call:26} {times}{quality}"


def in_a_loop(work, most_runs):
    """The mean time, and the results. A first run that is quick counts as the warm-up."""
    time.sleep(SETTLING_SECONDS)
    times, results = [], []
    while len(times) <= most_runs and (sum(times[1:]) < LOOP_SECONDS and sum(times) < 10 * LOOP_SECONDS):
        started = time.perf_counter()
        results.append(work(len(times)))
        times.append(time.perf_counter() - started)
    return mean(times[1:] or times), results


def mean_inertia(X, models):
    rows = np.asarray(X[:: -(-len(X) // SCORED_ROWS)], float)
    centers = (np.asarray(model.cluster_centers_, float) for model in models)
    return mean((pairwise_distances_argmin_min(rows, each)[1] ** 2).sum() for each in centers)


def timings_of(case, groups):
    X, name = case.load(), f"{case.name}, k={case.k}"
    fitted = None
    for call, pair in calls.fits(X, case.k) if "kmeans" in groups else ():
        (ours, our_models), (theirs, their_models) = (in_a_loop(fit, MOST_SEEDS) for fit in pair)
        fitted = fitted or (our_models[0], their_models[0])
        excess = 100 * (mean_inertia(X, our_models) / mean_inertia(X, their_models) - 1)
        yield Timing(name, len(X), call, ours, theirs, excess)
    pairs = {
        "kmeans": calls.others(X, case.k, fitted),
        "neighbors": calls.searches(X),
        "silhouette": calls.silhouettes(X, case.k),
        "pca": calls.decompositions(X, case.k),
    }
    for call, pair in chain.from_iterable(map(pairs.get, groups)):
        ours, theirs = (in_a_loop(lambda _, work=work: work() is None, 1000)[0] for work in pair)
        yield Timing(name, len(X), call, ours, theirs)


def everyday(seed=0, count=12, files=(), groups=GROUPS):
    warm_kernels("cpu")
    print(f"\nEveryday calls, with shapes from seed {seed}. Columns: lead, our time, scikit-learn's.")
    timings = []
    with warnings.catch_warnings(action="ignore"):
        for case in inputs.from_files(files) if files else inputs.NAMED + inputs.fresh(seed, count):
            for timing in timings_of(case, groups):
                print(timing, flush=True)
                timings.append(timing)
    report(timings)


def report(timings):
    print("\nWorst first", *sorted(timings, key=lambda timing: timing.lead)[:SHOWN], "", sep="\n")
    target("calls slower than scikit-learn's", sum(timing.lead < 1 for timing in timings), at_most=0)
    for kind in dict.fromkeys(map(attrgetter("kind"), timings)):
        leads = [timing.lead for timing in timings if timing.kind == kind]
        target(f"{kind}, from {min(leads):.2f} to {max(leads):.1f}: geometric mean", geometric_mean(leads), at_least=2)
    fits = [timing for timing in timings if timing.call == "KMeans.fit"]
    if large := [timing.lead for timing in fits if timing.n_rows >= 100_000]:
        target("least lead of a fit of 100,000 rows or more", min(large), at_least=4)
    if excess := [timing.excess_inertia for timing in fits]:
        target(f"% inertia over scikit-learn's: {mean(excess):+.2f} on average, at worst", max(excess), at_most=0.1)
