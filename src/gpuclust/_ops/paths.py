"""The choice between the portable path and the tuned ones.

CuPy arrays and sparse rows always take their own kernels. The CPU kernels cost something first: a fraction of a second
to load, or several seconds to compile. So NumPy work starts on the portable path. It changes over once the time spent
there, with the work that is in sight, passes that cost. The paths give the same bits, so this changes only the time.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import array_api_compat as compat
import numpy as np

from gpuclust._runtime.arrays import Array
from gpuclust._runtime.devices import require_usable
from gpuclust._runtime.settings import settings
from gpuclust._runtime.sparse import is_sparse

if TYPE_CHECKING:
    from gpuclust._ops import communities, distances, forests, fuzzy, mixture, nearest, neighbors, seeding, sums

    Path = tuple[
        nearest.Kernels,
        sums.Kernels,
        seeding.Kernels,
        distances.Kernels,
        fuzzy.Kernels,
        mixture.Kernels,
        neighbors.Kernels,
        forests.Kernels,
        communities.Kernels,
    ]
    """What a path must offer. mypy checks each path's modules against this."""

# Work is counted in multiply-adds. The portable path does a few thousand million in a second.
PASS_WORK = 1 << 19  # what any portable pass costs in Python
LOADING_WORK = 1 << 31  # takes about as long as loading cached kernels
COMPILING_WORK = 1 << 33  # set below the cost of compiling, because later processes gain from the cache too
SMALL_WORK = 1 << 24  # a portable pass that takes milliseconds; under this, `kernels_by_size` stays portable
ROW_OVERHEAD = 8  # the fixed cost of a row, as a number of extra targets
PAIR_OVERHEAD = 16  # the fixed cost of a pair of a row and a target, as a number of extra features

_portable_work = 0  # the work counted so far in this process
_in_use: set[str] = set()  # the primitives whose CPU kernels have been loaded


def path_name(primitive: str, X: Array, n_targets: int, passes: int = 1) -> str:
    """Return "portable", "cpu", "cuda" or "sparse": the path for a pass that compares each row with `n_targets` others.

    `passes` is how many such passes the caller expects to make. Each call counts towards changing to the CPU kernels.
    """
    if path := _required_path(X):
        if path == "cpu" or (path == "sparse" and _sparse_path() == "cpu"):  # sparse kernels are built on dense ones
            _in_use.add(primitive)
        return path
    if primitive in _in_use:
        return _if_installed("cpu")
    return _path_by_work_so_far(primitive, _work_of(X, n_targets) + PASS_WORK, passes)


def _path_by_work_so_far(primitive: str, pass_work: int, passes: int) -> str:
    """Choose the path for a primitive whose CPU kernels are not loaded yet, and add this work to the running total."""
    global _portable_work
    foreseen = _portable_work + passes * pass_work
    is_loading_due = foreseen >= LOADING_WORK or bool(_in_use)  # loading is cheap once numba is imported
    if foreseen >= COMPILING_WORK or (is_loading_due and _is_compiled(primitive)):
        _portable_work = foreseen  # so that the rest of a large job changes over too
        _in_use.add(primitive)
        return _if_installed("cpu")
    _portable_work += pass_work
    return "portable"


def kernels_for(primitive: str, X: Array, n_targets: int, passes: int = 1) -> Any:
    """Return the primitive's module on the best path for `passes` comparisons of X with `n_targets` rows."""
    return module_on(path_name(primitive, X, n_targets, passes), primitive)


def kernels_by_size(primitive: str, X: Array, n_targets: int, passes: int = 1) -> Any:
    """Return the primitive's module for work whose last bits differ between paths, such as fuzzy memberships.

    The work is `passes` comparisons of X with `n_targets` rows. Where the choice is ours, it follows that size alone,
    so that no result depends on what the process did earlier.
    """
    is_small = passes * _work_of(X, n_targets) < SMALL_WORK
    return module_on(_required_path(X) or ("portable" if is_small else _if_installed("cpu")), primitive)


def sparse_kernels() -> Any:
    """Return the module that does the arithmetic of the "sparse" path."""
    return module_on(_sparse_path(), "sparse")


def _sparse_path() -> str:
    """Return "portable" or "cpu": the path that does the arithmetic for sparse rows."""
    return "portable" if settings().kernels == "portable" else _if_installed("cpu")


def takes_cuda_kernels(X: Array) -> bool:
    """Return whether work on X runs on the CUDA kernels."""
    return _required_path(X) == "cuda"


@cache
def module_on(path: str, primitive: str) -> Any:
    """Import and return the module of this primitive on this path."""
    return import_module(f"{__package__}.{path}.{primitive}")


def _required_path(X: Array) -> str | None:
    """Return the path that the kind of array or the user's setting calls for, or None if the choice is ours."""
    kernels = settings().kernels
    if isinstance(X, np.ndarray):
        if kernels == "auto":
            return None
        return "portable" if kernels == "portable" else _if_installed("cpu")
    if is_sparse(X):
        return "sparse"
    if kernels == "portable" or not compat.is_cupy_array(X):
        return "portable"
    require_usable(X.device.id)
    return _if_installed("cuda")


def _work_of(X: Array, n_targets: int) -> int:
    """Estimate the multiply-adds in comparing each row of X with `n_targets` others."""
    return X.shape[0] * (n_targets + ROW_OVERHEAD) * (X.shape[1] + PAIR_OVERHEAD)


@cache
def _is_compiled(primitive: str) -> bool:
    """Return whether an earlier process has left this primitive's CPU kernels in the cache."""
    return _if_installed("cpu") == "cpu" and module_on("cpu", "jit").has_cached_kernels(module_on("cpu", primitive))


@cache
def _if_installed(path: str) -> str:
    """Return the path's name, or "portable" if its package is missing or numba has been told not to compile."""
    if not find_spec(f"{__package__}.{path}") or (path == "cpu" and import_module("numba").config.DISABLE_JIT):
        return "portable"
    return path
