"""Lloyd's algorithm under size limits: move each centre to its cluster's mean, and assign the rows by an auction.

Every assignment meets the limits. Along the way, one need only be nearly optimal, among choices that are kept over
several iterations. Like `kmeans.lloyd`, it decides only by exact sums and the reference's distances.
"""

import numpy as np

from gpuclust._algorithms.kmeans.limits.auction import assign_exactly, assign_roughly
from gpuclust._algorithms.kmeans.limits.market import Market
from gpuclust._algorithms.kmeans.lloyd import MOMENTUM, projected_means
from gpuclust._model.metrics import Metric
from gpuclust._ops.sums import label_sums
from gpuclust._runtime.arrays import to_host
from gpuclust._runtime.progress import is_verbose, progress


def limited_lloyd(
    market: Market, max_iter: int, tol: float, metric: Metric, *, has_momentum: bool, ends_exactly: bool
) -> int:
    """Run Lloyd's algorithm from the market's centres and prices, leave the result in it, and return the iterations.

    It stops once the centres' summed squared movement is at most `tol` times the within-cluster variance per feature,
    or after `max_iter` iterations. With `ends_exactly`, the last assignment is optimal for the last centres.
    """
    rows = market.members.rows
    sums = label_sums(rows.X, rows.weights, market.k, rows.binning)
    movement_per_inertia = tol / (rows.total_weight * rows.columns.n_all)
    earlier_means = None
    may_be_last = False
    n_iter = 0
    with progress("k-means with size limits", max_iter) as advance:
        assign_roughly(market, market.inertia)
        while n_iter < max_iter:
            # Find the clusters' means. Convergence counts only if the finer assignment that it calls for keeps it.
            table = sums.update(market.members.for_all_rows(market.labels))
            means, figures = projected_means(table, rows.binning, market.centers, metric)
            _, movements = to_host(figures)
            has_converged = bool(np.add.reduce(movements) <= movement_per_inertia * market.inertia)
            if has_converged and may_be_last:
                break
            n_iter += 1
            may_be_last = has_converged or n_iter == max_iter
            if is_verbose():
                _print_inertia(market, metric, n_iter)

            # Move the centres there, or with momentum beyond.
            earlier_inertia = market.inertia
            if has_momentum and earlier_means is not None and not may_be_last:
                market.move_centers(metric.project(means + (means - earlier_means) * MOMENTUM, where_undefined=means))
            else:
                market.move_centers(means)

            # Assign the rows again. Momentum starts afresh if it has lost ground.
            if may_be_last and ends_exactly:
                assign_exactly(market)
            else:
                assign_roughly(market, earlier_inertia)
            earlier_means = means if market.inertia < earlier_inertia else None
            advance()
    return n_iter


def _print_inertia(market: Market, metric: Metric, n_iter: int) -> None:
    rows = market.members.rows
    inertia = metric.inertia(rows.at_given_weights(market.inertia))
    print(f"k-means with size limits on {rows.n_rows:,} rows: iteration {n_iter} starts from inertia {inertia:.8g}")
