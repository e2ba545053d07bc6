"""Every primitive on the array API alone."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuclust._ops.paths import Path
    from gpuclust._ops.portable import distances, fuzzy, nearest, neighbors, seeding, sums

    _: Path = (nearest, sums, seeding, distances, fuzzy, neighbors)
    from gpuclust._ops.portable import sparse
    from gpuclust._ops.sparse.contract import Kernels

    _sparse: Kernels = sparse
