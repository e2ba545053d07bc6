"""The choice between the portable path and the tuned ones. It depends on the data's shape and the settings alone."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import array_api_compat as compat

from gpuclust._arrays import Array
from gpuclust._settings import settings

SMALL_WORK = 1 << 24  # below this a portable pass takes milliseconds, and loading a compiler would not pay


def path_name(X: Array, n_targets: int) -> str:
    """Which of "portable", "cpu" and "cuda" compares each row of X with this many others."""
    kernels, (n_rows, n_features) = settings().kernels, X.shape
    work = n_rows * (n_targets + 8) * (n_features + 16)  # the constants stand for per-row and per-pair overhead
    if kernels != "portable" and compat.is_cupy_array(X):
        return _if_installed("cuda")
    if compat.is_numpy_array(X) and (kernels == "tuned" or (kernels == "auto" and work >= SMALL_WORK)):
        return _if_installed("cpu")
    return "portable"


def _if_installed(name: str) -> str:
    return name if find_spec(f"{__package__}.{name}") else "portable"


def path_for(X: Array, n_targets: int) -> ModuleType:
    return import_module(f"{__package__}.{path_name(X, n_targets)}")
