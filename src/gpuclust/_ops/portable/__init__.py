"""Every primitive on the array API alone."""

from gpuclust._ops.portable.distance import distances, squared_distance_to_own
from gpuclust._ops.portable.nearest import CenterSearch
from gpuclust._ops.portable.reductions import LabelSums, largest_magnitude, largest_values, least_by_label
from gpuclust._ops.portable.seeding import SeedingMass, draw_rows

__all__ = [
    "CenterSearch",
    "LabelSums",
    "SeedingMass",
    "distances",
    "draw_rows",
    "largest_magnitude",
    "largest_values",
    "least_by_label",
    "squared_distance_to_own",
]
