"""The choice between the portable path and the tuned ones. It depends on the data's shape and the settings alone."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import array_api_compat as compat

from gpuclust._runtime.arrays import Array
from gpuclust._runtime.settings import settings

SMALL_WORK = 1 << 24  # below this a portable pass takes milliseconds, and loading a compiler would not pay


def path_name(X: Array, n_targets: int) -> str:
    """Which of "portable", "cpu" and "cuda" compares each row of X with this many others."""
    kernels = settings().kernels
    work = X.shape[0] * (n_targets + 8) * (X.shape[1] + 16)  # the constants stand for per-row and per-pair overhead
    if kernels != "portable" and compat.is_cupy_array(X):
        return _if_installed("cuda")
    if compat.is_numpy_array(X) and (kernels == "tuned" or (kernels == "auto" and work >= SMALL_WORK)):
        return _if_installed("cpu")
    return "portable"


def kernels_for(primitive: str, X: Array, n_targets: int) -> Any:
    """The module of this name on the chosen path."""
    return _module(path_name(X, n_targets), primitive)


@cache
def _module(path: str, primitive: str) -> Any:
    return import_module(f"{__package__}.{path}.{primitive}")


@cache
def _if_installed(path: str) -> str:
    return path if find_spec(f"{__package__}.{path}") else "portable"
