"""The tuned path for NumPy arrays: SIMD kernels compiled by numba.

Each kernel is serial and releases the GIL, and the thread pool runs several at once. `jit.py` compiles them, `simd.py`
gives them vectors, and `tile.py` holds the inner loops that they share.

Kernels often index with `np.uint64`, which spares them numba's test for a negative index.
"""

from typing import TYPE_CHECKING

# These assignments make mypy check that the modules offer all that a path must. They never run.
if TYPE_CHECKING:
    from gpuclust._ops.cpu import communities, distances, forests, fuzzy, mixture, nearest, neighbors, seeding, sums
    from gpuclust._ops.paths import Path

    _: Path = (nearest, sums, seeding, distances, fuzzy, mixture, neighbors, forests, communities)
    from gpuclust._ops.cpu import sparse
    from gpuclust._ops.sparse.contract import Kernels

    _sparse: Kernels = sparse
    from gpuclust._ops.cpu import linkage
    from gpuclust._ops.linkage import Kernels as LinkageKernels

    _linkage: LinkageKernels = linkage
