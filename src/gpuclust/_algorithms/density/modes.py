"""The modes of a hierarchy, and how well one cut shows them. `suggest_eps` is built on this.

A *mode* is a cluster that stands apart from the rest by more than chance, and holds no two others that do.

A cluster is born at the level where it splits from its parent. Let `ratio` be that level over the geometric mean of
its rows' levels, to the power of the dimension. If the density at the cluster's boundary were that of its inside, a
ball with the radius of its birth would hold `ratio * min_samples` rows. It holds at most `min_samples`. By the Poisson
tail, the negative log of that chance, the *surprise*, is about `min_samples * (ratio - 1 - log(ratio))`.
"""

import math

from gpuclust._algorithms.density.hierarchy import Hierarchy
from gpuclust._ops.sums import order_free_sums
from gpuclust._runtime.arrays import Array, HostArray, as_float64, namespace, placed_like, to_host
from gpuclust._runtime.scatter import sums_at

# A cluster is apart if its surprise exceeds this times log(n). Less takes more accidents for clusters.
SURPRISE = 1.5
# A larger cluster has a longer boundary, all of which must be sparse, so its surprise is multiplied by its size to a
# power. The lower power allows for thin, curved clusters. The higher is tried if that finds fewer than two modes.
CURVED_EDGE_POWER = 0.15
ROUND_EDGE_POWER = 0.35
# The least size of a mode in the second try, in units of `min_samples`. In that try any large cloud counts as apart,
# so without a least size one small accident beside it would make two modes.
LEAST_ROUND_SIZE = 4
MOST_LOG_RATIO = 50.0  # far beyond any doubt, and keeps the exponential finite


def find_modes(tree: Hierarchy, min_samples: int, dimension: float) -> Array:
    """Return whether each cluster is a mode: apart beyond chance, and holding no two others that are.

    The tree's levels must be positive. `dimension` is the intrinsic dimension of the data.
    """
    xp = namespace(tree.deaths)
    sizes = tree.sizes()
    total = float(sizes[-1])
    mean_log_levels = order_free_sums(tree.weights * xp.log(tree.row_levels), tree.sums) / sizes
    log_ratios = dimension * (xp.log(tree.births) - mean_log_levels)
    log_ratios = xp.where(log_ratios < MOST_LOG_RATIO, log_ratios, MOST_LOG_RATIO)
    surprises = min_samples * (xp.expm1(log_ratios) - log_ratios)
    n_balls = xp.where(sizes > min_samples, sizes / min_samples, 1.0)

    def modes(edge_power: float, least_size: int) -> Array:
        """Return the modes of `least_size` or more, if a boundary grows as its cluster's size to `edge_power`."""
        most_power = 1 - 1 / dimension  # the boundary of a ball grows as its volume to this power
        is_surprising = surprises * n_balls ** min(edge_power, most_power) > SURPRISE * math.log(total)
        return _highest_unsplit(tree, is_surprising & (sizes >= min(least_size, total)))

    is_mode = modes(CURVED_EDGE_POWER, least_size=0)
    return is_mode if xp.count_nonzero(is_mode) > 1 else modes(ROUND_EDGE_POWER, LEAST_ROUND_SIZE * min_samples)


def _highest_unsplit(tree: Hierarchy, is_apart: Array) -> Array:
    """Return whether each cluster is a highest one that is apart, and in which no cluster has two apart children."""
    splits = sums_at(tree.parents[:-1], as_float64(is_apart[:-1]), tree.n_clusters) > 1
    holds_split = tree.with_descendants(as_float64(splits)) > 0
    return tree.without_nested(is_apart & ~holds_split)


def scores_of_cuts(tree: Hierarchy, is_mode: Array, cuts: HostArray) -> HostArray:
    """Return how fully each of the increasing `cuts` shows the modes, from 0 to 1.

    A cut shows a row of a mode if it lies between the row's level and the mode's birth: the row is then core, and the
    mode is still apart. The score is the share of each mode that is shown, averaged over the modes. A mode counts by
    the root of its size, and a row counts for less the nearer its level is to its mode's birth.
    """
    xp = namespace(is_mode)
    modes = xp.take(tree.holders(is_mode), tree.row_clusters)
    is_in_mode = modes >= 0
    modes = modes[is_in_mode]
    levels = tree.row_levels[is_in_mode]
    births = xp.take(tree.births, modes)
    credits = tree.weights[is_in_mode] * (1 - levels / births)
    mode_credits = order_free_sums(credits, lambda pieces: sums_at(modes, pieces, tree.n_clusters))
    credits = credits * xp.take(xp.sqrt(tree.sizes()), modes) / xp.take(mode_credits, modes)

    def credit_up_to_each_cut(distances: Array) -> HostArray:
        """Return the credit of the rows whose distances are at most each cut, and then that of all the rows."""
        places = xp.searchsorted(placed_like(cuts, distances), distances)
        return to_host(order_free_sums(credits, lambda pieces: sums_at(places, pieces, len(cuts) + 1))).cumsum()

    gained = credit_up_to_each_cut(levels)
    return (gained - credit_up_to_each_cut(births))[:-1] / gained[-1]
