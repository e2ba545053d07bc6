"""Turn a choice of clusters from HDBSCAN's hierarchy into labels and membership strengths."""

from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.density.hierarchy import Hierarchy, at_most_one
from gpuclust._runtime.arrays import HostArray


class Selection(NamedTuple):
    """A flat clustering that was taken from a hierarchy."""

    labels: HostArray  # by row: its label, or -1 for noise
    strengths: HostArray  # by row: how firmly it is in its cluster, from 0 to 1
    clusters: HostArray  # by label: its cluster in the hierarchy
    reaches: HostArray  # by label: the highest level at which a row is in it


def select_clusters(tree: Hierarchy, is_chosen: HostArray, epsilon: float) -> Selection:
    """Label the rows of the chosen clusters. Labels are numbered by their first rows of positive weight.

    `epsilon` is `cluster_selection_epsilon`. It matters here only if the root is chosen.
    """
    # The arrays that are by cluster have one more item at the end, which the -1 of a noise row picks.
    reaches = np.append(np.nextafter(tree.births, 0), -1.0)
    # The root has no birth, so it keeps the rows within epsilon, or else only those that stay to its end. No row is
    # in it at an infinite level.
    root = len(tree.parents) - 1
    reaches[root] = min(epsilon or tree.deaths[root], reaches[root])
    holders = tree.holders(is_chosen)[tree.row_clusters]
    holders[tree.row_levels > reaches[holders]] = -1

    clusters = _in_order_of_first_rows(tree, holders)
    label_of = np.full(len(reaches), -1, np.int32)
    label_of[clusters] = np.arange(len(clusters))
    labels = label_of[holders]
    deaths = np.append(tree.deaths[clusters], 0)
    strengths = at_most_one(deaths[labels], tree.row_levels) * (labels >= 0)
    return Selection(labels, strengths, clusters, reaches[clusters])


def _in_order_of_first_rows(tree: Hierarchy, holders: HostArray) -> HostArray:
    """Return the clusters that hold a row of positive weight, in order of the first such row.

    `holders` gives each row's cluster, or -1 for noise.
    """
    n_rows = len(holders)
    present = np.flatnonzero(tree.weights)[::-1]  # backwards, so that each cluster's first row is written last
    first_rows = np.full(len(tree.parents) + 1, n_rows)  # noise writes to the extra item
    first_rows[holders[present]] = present
    clusters = np.flatnonzero(first_rows[:-1] < n_rows)
    return clusters[first_rows[clusters].argsort()]
