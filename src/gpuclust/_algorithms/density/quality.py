"""How good the clusters that were chosen from a hierarchy are. `chosen` holds the cluster of each label."""

from gpuclust._algorithms.density.hierarchy import Hierarchy, at_most_one, stabilities
from gpuclust._ops.sums import order_free_sums
from gpuclust._runtime.arrays import Array, namespace


def persistences(tree: Hierarchy, chosen: Array) -> Array:
    """Return each chosen cluster's stability for each unit of its weight, over the highest density of any row.

    Density is 1 / level. A stack of equal rows would be infinitely dense, so it counts at the lowest positive level.
    """
    xp = namespace(tree.deaths)
    levels = xp.concat([tree.row_levels, tree.deaths])
    lowest = float(xp.min(xp.where(levels > 0, levels, xp.inf)))
    lowest = lowest if lowest < xp.inf else 1.0
    raised = tree._replace(
        deaths=xp.where(tree.deaths > 0, tree.deaths, lowest),
        row_levels=xp.where(tree.row_levels > 0, tree.row_levels, lowest),
    )
    sizes = tree.sizes()
    scores = xp.take(stabilities(raised, sizes) * lowest / sizes, chosen)
    return at_most_one(xp.where(scores > 0, scores, 0.0), xp.ones_like(scores))  # rounding may pass either end


def relative_validity(tree: Hierarchy, chosen: Array, labels: Array) -> float:
    """Return the rows' weighted mean of 1 - sparseness / separation, with 0 for noise.

    As in the DBCV index (Moulavi et al., 2014), a cluster should be parted from the others by sparser ground than any
    inside it. Its *separation* is the level of its birth. A row's *sparseness* is the row's own level, or the level at
    which the cluster splits if that is higher. The root is parted from nothing, so its rows score 0.
    """
    if chosen.shape[0] == 0 or int(chosen[0]) == tree.n_clusters - 1:
        return 0.0
    xp = namespace(labels)
    clusters = xp.take(chosen, labels)
    sparseness = xp.maximum(tree.row_levels, xp.take(tree.deaths, clusters))
    scores = xp.where(labels >= 0, 1 - at_most_one(sparseness, xp.take(tree.births, clusters)), 0.0)
    return float(order_free_sums(scores * tree.weights, xp.sum)) / float(xp.sum(tree.weights))
