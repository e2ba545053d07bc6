"""What a path must offer. mypy checks each path's modules against this."""

from gpuclust._ops import distances, fuzzy, nearest, neighbors, seeding, sums

Path = tuple[nearest.Kernels, sums.Kernels, seeding.Kernels, distances.Kernels, fuzzy.Kernels, neighbors.Kernels]
