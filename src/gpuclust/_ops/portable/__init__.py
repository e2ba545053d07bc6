"""The portable path: every primitive on the array API alone, with SciPy for the arithmetic of sparse rows.

It needs no compiler, and the other paths must agree with it. The files of the same names in `_ops/` state the
contracts.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # these assignments make mypy check the modules against their contracts
    from gpuclust._ops.linkage import Kernels as LinkageKernels
    from gpuclust._ops.paths import Path
    from gpuclust._ops.portable import (
        communities,
        distances,
        forests,
        fuzzy,
        linkage,
        mixture,
        nearest,
        neighbors,
        seeding,
        sparse,
        sums,
    )
    from gpuclust._ops.sparse.contract import Kernels

    _: Path = (nearest, sums, seeding, distances, fuzzy, mixture, neighbors, forests, communities)
    _sparse: Kernels = sparse
    _linkage: LinkageKernels = linkage
