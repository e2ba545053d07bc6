"""The CUDA path: kernels for CuPy arrays, and the Python that launches them.

The CUDA C++ is in kernels/, and `runtime.py` compiles each file on first use. The modules named below implement
the `Kernels` protocols of the modules with the same names in `gpuclust._ops`. The other modules serve those.

Throughout, X has n rows of d features, and k is the number of centres. A "card" is a GPU, a "block" is a CUDA thread
block, and the "reference" is the float64 arithmetic that defines every decision. A "filter" is quicker arithmetic with
an error bound, which leaves its close calls to the reference.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuclust._ops.cuda import communities, distances, forests, fuzzy, mixture, nearest, neighbors, seeding, sums
    from gpuclust._ops.paths import Path

    # This assignment makes mypy check the modules against their contracts.
    _: Path = (nearest, sums, seeding, distances, fuzzy, mixture, neighbors, forests, communities)
