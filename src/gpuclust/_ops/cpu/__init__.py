"""SIMD kernels for NumPy arrays. Each is serial and releases the GIL; the thread pool spreads them."""

from gpuclust._ops.cpu.components import link_components
from gpuclust._ops.cpu.distance import distances, squared_distance_to_own
from gpuclust._ops.cpu.distance_sums import DistanceSums
from gpuclust._ops.cpu.fuzzy import FuzzySweep
from gpuclust._ops.cpu.k_nearest import find_nearest
from gpuclust._ops.cpu.magnitude import largest_magnitude
from gpuclust._ops.cpu.nearest import CenterSearch
from gpuclust._ops.cpu.radius import least_labels, weigh_neighbors
from gpuclust._ops.cpu.seeding import SeedingMass
from gpuclust._ops.cpu.sums import LabelSums
from gpuclust._ops.cpu.tree import build_tree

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
