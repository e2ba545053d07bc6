"""The primitives for sparse rows, on numba. Time follows the stored values, and centres are dense.

Zeros add nothing to the reference's sum, so merging two rows' stored values gives its bits.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuclust._ops import nearest as nearest_contract
    from gpuclust._ops import seeding as seeding_contract
    from gpuclust._ops.sparse import nearest, seeding

    _: tuple[nearest_contract.Kernels, seeding_contract.Kernels] = (nearest, seeding)
