"""SIMD kernels for NumPy arrays. Each is serial and releases the GIL; the thread pool spreads them."""

from gpuclust._ops.cpu.distance import distances, squared_distance_to_own
from gpuclust._ops.cpu.magnitude import largest_magnitude
from gpuclust._ops.cpu.nearest import CenterSearch
from gpuclust._ops.cpu.seeding import SeedingMass
from gpuclust._ops.cpu.sums import LabelSums

__all__ = ["CenterSearch", "LabelSums", "SeedingMass", "distances", "largest_magnitude", "squared_distance_to_own"]
