"""The modes of a hierarchy, and how well one cut shows them. `suggest_eps` is built on this.

A *mode* is a cluster that stands apart from the rest by more than chance, and holds no two others that do.

A cluster is born at the level where it splits from its parent. Let `ratio` be that level over the geometric mean of
its rows' levels, to the power of the dimension. If the density at the cluster's boundary were that of its inside, a
ball with the radius of its birth would hold `ratio * min_samples` rows. It holds at most `min_samples`. By the Poisson
tail, the negative log of that chance, the *surprise*, is about `min_samples * (ratio - 1 - log(ratio))`.
"""

import math

import numpy as np

from gpuclust._algorithms.density.hierarchy import Hierarchy
from gpuclust._runtime.arrays import HostArray

# A cluster is apart if its surprise exceeds this times log(n). Less takes more accidents for clusters.
SURPRISE = 1.5
# A larger cluster has a longer boundary, all of which must be sparse, so its surprise is multiplied by its size to a
# power. The lower power allows for thin, curved clusters. The higher is tried if that finds fewer than two modes.
CURVED_EDGE_POWER = 0.15
ROUND_EDGE_POWER = 0.35
# The least size of a mode in the second try, in units of `min_samples`. In that try any large cloud counts as apart,
# so without a least size one small accident beside it would make two modes.
LEAST_ROUND_SIZE = 4
MOST_LOG_RATIO = 50  # far beyond any doubt, and keeps the exponential finite


def find_modes(tree: Hierarchy, min_samples: int, dimension: float) -> HostArray:
    """Return whether each cluster is a mode: apart beyond chance, and holding no two others that are.

    The tree's levels must be positive. `dimension` is the intrinsic dimension of the data.
    """
    most_power = 1 - 1 / dimension  # the boundary of a ball grows as its volume to this power
    is_mode = _modes(tree, min_samples, dimension, min(CURVED_EDGE_POWER, most_power), least_size=0)
    if is_mode.sum() > 1:
        return is_mode
    return _modes(tree, min_samples, dimension, min(ROUND_EDGE_POWER, most_power), LEAST_ROUND_SIZE * min_samples)


def _modes(tree: Hierarchy, min_samples: int, dimension: float, edge_power: float, least_size: int) -> HostArray:
    """Return whether each cluster is a mode, if its boundary grows as its size to `edge_power`.

    A cluster that weighs less than `least_size` isn't apart, unless it is the whole data.
    """
    sizes = tree.with_descendants(tree.own_sums())
    total = sizes[-1]
    mean_log_levels = tree.with_descendants(tree.own_sums(np.log(tree.row_levels))) / sizes
    log_ratios = np.minimum(dimension * (np.log(tree.births) - mean_log_levels), MOST_LOG_RATIO)
    boundaries = np.maximum(sizes / min_samples, 1) ** edge_power
    surprises = min_samples * boundaries * (np.expm1(log_ratios) - log_ratios)
    is_apart = (surprises > SURPRISE * math.log(total)) & (sizes >= min(least_size, total))
    return _highest_unsplit(tree, is_apart.tolist())


def _highest_unsplit(tree: Hierarchy, is_apart: list[bool]) -> HostArray:
    """Return whether each cluster is a highest one that is apart and in which no cluster has two apart children.

    A cluster that holds such a split counts as apart itself, and `is_apart` is updated to say so.
    """
    n_clusters = len(is_apart)
    # These have one more item, which the root's parent of -1 picks.
    n_apart_children = [0] * (n_clusters + 1)
    holds_split = [False] * (n_clusters + 1)
    for child, parent in enumerate(tree.parents.tolist()):
        holds_split[child] |= n_apart_children[child] > 1
        is_apart[child] |= holds_split[child]
        n_apart_children[parent] += is_apart[child]
        holds_split[parent] |= holds_split[child]
    is_whole = np.array(is_apart) & ~np.array(holds_split[:-1])
    return tree.holders(is_whole) == np.arange(n_clusters)


def scores_of_cuts(tree: Hierarchy, is_mode: HostArray, cuts: HostArray) -> HostArray:
    """Return how fully each of the increasing `cuts` shows the modes, from 0 to 1.

    A cut shows a row of a mode if it lies between the row's level and the mode's birth: the row is then core, and the
    mode is still apart. The score is the share of each mode that is shown, averaged over the modes. A mode counts by
    the root of its size, and a row counts for less the nearer its level is to its mode's birth.
    """
    modes = tree.holders(is_mode)[tree.row_clusters]
    is_in_mode = modes >= 0
    modes = modes[is_in_mode]
    levels = tree.row_levels[is_in_mode]
    weights = tree.weights[is_in_mode]
    births = tree.births[modes]
    credits = weights * (1 - levels / births)
    credits *= (np.bincount(modes, weights) ** 0.5)[modes] / np.bincount(modes, credits)[modes]
    gained = np.bincount(cuts.searchsorted(levels), credits, len(cuts) + 1)
    lost = np.bincount(cuts.searchsorted(births), credits, len(cuts) + 1)
    return (gained - lost).cumsum()[:-1] / credits.sum()
