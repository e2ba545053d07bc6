"""SIMD kernels for NumPy arrays. Each is serial and releases the GIL; the thread pool spreads them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuclust._ops.cpu import distances, fuzzy, nearest, neighbors, seeding, sums
    from gpuclust._ops.paths import Path

    _: Path = (nearest, sums, seeding, distances, fuzzy, neighbors)
    from gpuclust._ops.cpu import sparse
    from gpuclust._ops.sparse.contract import Kernels

    _sparse: Kernels = sparse
