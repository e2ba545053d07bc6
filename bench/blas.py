"""Give every library its best BLAS kernel.

Each wheel ships its own OpenBLAS. An old one, as in faiss's, falls back to a generic kernel on a CPU that it doesn't
know, and then runs 2.5 times slower. That would flatter our lead.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_info

LIBRARIES = "numpy", "scipy.linalg", "faiss"
# OpenBLAS's kernels for each vector extension, widest first. Every version knows the first name of each.
KERNELS = {"avx512f": ("SkylakeX", "Cooperlake", "SapphireRapids"), "avx2": ("Haswell", "Zen")}


def use_best_kernels():
    """Print each library's kernel. If one is too narrow for this CPU, start the benchmark again with a suitable one."""
    for name in LIBRARIES:
        import_module(name)
    copies = (pool for pool in threadpool_info() if pool["internal_api"] == "openblas")
    chosen = {Path(pool["filepath"]).parent.name.removesuffix(".libs"): pool["architecture"] for pool in copies}
    flags = Path("/proc/cpuinfo").read_text().split()
    suitable = next((kernels for flag, kernels in KERNELS.items() if flag in flags), None)
    if suitable and not set(chosen.values()) <= set(suitable) and os.environ.get("OPENBLAS_CORETYPE") != suitable[0]:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"OPENBLAS_CORETYPE": suitable[0]})
    print("BLAS kernels:", ", ".join(f"{library} {kernel}" for library, kernel in chosen.items()))
