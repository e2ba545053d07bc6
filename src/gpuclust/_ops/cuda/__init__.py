"""CUDA kernels for CuPy arrays, and their launchers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuclust._ops.cuda import distances, fuzzy, nearest, neighbors, seeding, sums
    from gpuclust._ops.paths import Path

    _: Path = (nearest, sums, seeding, distances, fuzzy, neighbors)
