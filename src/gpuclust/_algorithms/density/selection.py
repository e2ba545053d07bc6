"""From a choice of the hierarchy's clusters to labels."""

from typing import NamedTuple

import numpy as np

from gpuclust._algorithms.density.hierarchy import Hierarchy, at_most_one
from gpuclust._runtime.arrays import HostArray


class Selection(NamedTuple):
    labels: HostArray  # by row
    strengths: HostArray  # by row: how firmly it is in its cluster, from 0 to 1
    clusters: HostArray  # by label: its cluster in the hierarchy
    reaches: HostArray  # by label: the highest level at which a row is in it


def select_clusters(tree: Hierarchy, is_chosen: HostArray, epsilon: float) -> Selection:
    """Label the rows of the chosen clusters. Labels are numbered by their first rows of positive weight."""
    # The arrays that are by cluster have one more item at the end, which the -1 of a noise row picks.
    reaches = np.append(np.nextafter(tree.births, 0), -1.0)
    # The root has no birth, so it keeps only the rows that stay to its end. No row is in it at an infinite level.
    reaches[-2] = min(epsilon or tree.deaths[-1], reaches[-2])
    holders = tree.holders(is_chosen)[tree.row_clusters]
    holders[tree.row_levels > reaches[holders]] = -1
    present = np.flatnonzero(tree.weights)[::-1]
    first_rows = np.full(len(reaches), len(holders))
    first_rows[holders[present]] = present
    clusters = np.flatnonzero(first_rows[:-1] < len(holders))
    clusters = clusters[first_rows[clusters].argsort()]
    label_of = np.full(len(reaches), -1, np.int32)
    label_of[clusters] = np.arange(len(clusters))
    labels = label_of[holders]
    strengths = at_most_one(np.append(tree.deaths[clusters], 0)[labels], tree.row_levels) * (labels >= 0)
    return Selection(labels, strengths, clusters, reaches[clusters])
