"""Every primitive on the array API alone."""

from gpuclust._ops.portable.components import link_components
from gpuclust._ops.portable.distance import distances, squared_distance_to_own
from gpuclust._ops.portable.distance_sums import DistanceSums
from gpuclust._ops.portable.fuzzy import FuzzySweep
from gpuclust._ops.portable.nearest import CenterSearch
from gpuclust._ops.portable.neighbors import find_nearest, least_labels, weigh_neighbors
from gpuclust._ops.portable.reductions import LabelSums, largest_magnitude, largest_values, least_by_label
from gpuclust._ops.portable.seeding import SeedingMass, draw_rows
from gpuclust._ops.portable.tree import build_tree

__all__ = [
    "CenterSearch",
    "DistanceSums",
    "FuzzySweep",
    "LabelSums",
    "SeedingMass",
    "build_tree",
    "distances",
    "draw_rows",
    "find_nearest",
    "largest_magnitude",
    "largest_values",
    "least_by_label",
    "least_labels",
    "link_components",
    "squared_distance_to_own",
    "weigh_neighbors",
]
