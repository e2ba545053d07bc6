"""CUDA kernels for CuPy arrays. Launchers use the array API and `runtime.launch`, and nothing else."""

from gpuclust._ops.cuda.distance_sums import DistanceSums
from gpuclust._ops.cuda.nearest import CenterSearch, squared_distance_to_own
from gpuclust._ops.cuda.neighbors import build_tree, find_nearest, least_labels, link_components, weigh_neighbors
from gpuclust._ops.cuda.seeding import SeedingMass
from gpuclust._ops.cuda.sums import LabelSums
from gpuclust._ops.portable import FuzzySweep, distances, largest_magnitude

__all__ = [
    "CenterSearch",
    "DistanceSums",
    "FuzzySweep",
    "LabelSums",
    "SeedingMass",
    "build_tree",
    "distances",
    "find_nearest",
    "largest_magnitude",
    "least_labels",
    "link_components",
    "squared_distance_to_own",
    "weigh_neighbors",
]
