"""Which clusters of a hierarchy are more than chance, and how well one cut shows them.

If the density at a cluster's edge were that of its inside, a ball as wide as its birth would hold `ratio` times
`min_samples` rows. It holds at most `min_samples`, and the Poisson tail says how unlikely that is.
"""

import math

import numpy as np

from gpuclust._algorithms.density.hierarchy import Hierarchy
from gpuclust._runtime.arrays import HostArray

SURPRISE = 1.5  # times the logarithm of the rows' number; less takes more accidents for clusters
# A larger cluster has more edge that must be sparse: its size to a power. The first power allows for thin, curved
# clusters. The second is tried if that finds no two modes.
CURVED_EDGE_POWER = 0.15
ROUND_EDGE_POWER = 0.35
# In the second try any large cloud counts as apart, so one small accident beside it would make two modes.
LEAST_ROUND_SIZE = 4  # times min_samples


def find_modes(tree: Hierarchy, min_samples: int, dimension: float) -> HostArray:
    """Return whether each cluster is apart beyond chance, and holds no two others that are. Levels must be positive."""
    most_power = 1 - 1 / dimension
    is_mode = _modes(tree, min_samples, dimension, min(CURVED_EDGE_POWER, most_power), least_size=0)
    if is_mode.sum() > 1:
        return is_mode
    return _modes(tree, min_samples, dimension, min(ROUND_EDGE_POWER, most_power), LEAST_ROUND_SIZE * min_samples)


def _modes(tree: Hierarchy, min_samples: int, dimension: float, edge_power: float, least_size: int) -> HostArray:
    sizes = tree.with_descendants(tree.own_sums())
    mean_levels = tree.with_descendants(tree.own_sums(np.log(tree.row_levels))) / sizes
    log_ratios = np.minimum(dimension * (np.log(tree.births) - mean_levels), 50)
    edges = np.maximum(sizes / min_samples, 1) ** edge_power
    surprises = min_samples * edges * (np.expm1(log_ratios) - log_ratios)
    is_apart = ((surprises > SURPRISE * math.log(sizes[-1])) & (sizes >= min(least_size, sizes[-1]))).tolist()

    n_apart, holds_split = [0] * (len(sizes) + 1), [False] * (len(sizes) + 1)
    for child, parent in enumerate(tree.parents.tolist()):
        holds_split[child] |= n_apart[child] > 1
        is_apart[child] |= holds_split[child]
        n_apart[parent] += is_apart[child]
        holds_split[parent] |= holds_split[child]
    is_whole = np.array(is_apart) & ~np.array(holds_split[:-1])
    return tree.holders(is_whole) == np.arange(len(sizes))


def scores_of_cuts(tree: Hierarchy, is_mode: HostArray, cuts: HostArray) -> HostArray:
    """For rising cuts, the share of each mode that is core while it is still apart, averaged over the modes.

    A larger mode counts for more, and a row for less the nearer to its mode's birth that it joins.
    """
    modes = tree.holders(is_mode)[tree.row_clusters]
    levels, weights, modes = (x[modes >= 0] for x in (tree.row_levels, tree.weights, modes))
    births = tree.births[modes]
    pulls = weights * (1 - levels / births)
    pulls *= (np.bincount(modes, weights) ** 0.5)[modes] / np.bincount(modes, pulls)[modes]
    changes = (np.bincount(cuts.searchsorted(ends), pulls, len(cuts) + 1) for ends in (levels, births))
    return np.subtract(*changes).cumsum()[:-1] / pulls.sum()
