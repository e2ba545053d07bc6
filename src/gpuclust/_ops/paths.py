"""The choice between the portable path and the tuned ones.

Where the paths' bits can differ, it depends on the data's shape and the settings alone. Where they can't, NumPy work
starts portable, and changes to the CPU kernels once it has cost more than loading them would.
"""

import math
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._runtime.arrays import Array
from gpuclust._runtime.settings import settings
from gpuclust._runtime.sparse import is_sparse

TINY_TERMS = 1 << 16  # with no more terms than this, the portable path adds in the order of the CPU's small kernels
SMALL_WORK = 1 << 24  # below this a portable pass takes milliseconds, and loading a compiler would not pay
LOADING_WORK = 1 << 28  # portable work that takes as long as loading the cached kernels
PASS_WORK = 1 << 17  # what any portable pass costs in Python
PASSES_IN_A_FIT = 100

_portable_work: float = 0  # done so far where the choice was free; infinite once kernels are loaded


def is_tiny(X: Array, n_targets: int) -> bool:
    return bool(X.shape[0] * n_targets * (X.shape[1] + 2) <= TINY_TERMS)


def path_name(X: Array, n_targets: int, *, passes: int = 1, same_bits: bool = False) -> str:
    """Which of "portable", "cpu", "cuda" and "sparse" compares each row of X with this many others, this many times."""
    global _portable_work
    kernels = settings().kernels
    if is_sparse(X):
        _portable_work = math.inf
        return "sparse"
    if kernels == "portable":
        return "portable"
    if not isinstance(X, np.ndarray):
        return _if_installed("cuda") if compat.is_cupy_array(X) else "portable"
    if kernels == "auto":
        work = X.shape[0] * (n_targets + 8) * (X.shape[1] + 16)  # the constants are per-row and per-pair overhead
        if same_bits:
            _portable_work += passes * (work + PASS_WORK)
        if _portable_work < LOADING_WORK if same_bits else passes * work < SMALL_WORK:
            return "portable"
    _portable_work = math.inf
    return _if_installed("cpu")


def kernels_for(primitive: str, X: Array, n_targets: int, *, passes: int = 1, same_bits: bool = False) -> Any:
    """The module of this name on the chosen path."""
    return _module(path_name(X, n_targets, passes=passes, same_bits=same_bits), primitive)


def kernels_for_fit(primitive: str, X: Array, n_centers: int, passes: int = PASSES_IN_A_FIT) -> Any:
    """The same, for a step of k-means. All but tiny input is worth the kernels."""
    if is_tiny(X, n_centers):
        return kernels_for(primitive, X, n_centers, passes=passes, same_bits=True)
    return kernels_for(primitive, X, n_centers, passes=SMALL_WORK)


@cache
def _module(path: str, primitive: str) -> Any:
    return import_module(f"{__package__}.{path}.{primitive}")


@cache
def _if_installed(path: str) -> str:
    return path if find_spec(f"{__package__}.{path}") else "portable"
