"""The primitives for sparse rows and dense centres. Their time grows with the number of stored values.

The files here hold the logic and the error bounds. Their arithmetic is stated in `contract.py`, and is done by SciPy on
the portable path and by numba on the CPU path.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuclust._ops import nearest as nearest_contract
    from gpuclust._ops import seeding as seeding_contract
    from gpuclust._ops.sparse import nearest, seeding

    _: tuple[nearest_contract.Kernels, seeding_contract.Kernels] = (nearest, seeding)
