"""The decorators that compile kernels, and helpers that prepare their arguments and divide their work."""

import ctypes
import hashlib
import math
from collections.abc import Callable, Hashable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from gpuclust._ops import linkage
from gpuclust._ops.cpu.numba_internals import KERNEL_OPTIONS, STEP_OPTIONS, cache_on_disk, is_on_disk
from gpuclust._ops.shared import exact
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.memory import tiles_at_once
from gpuclust._runtime.settings import thread_count
from gpuclust._runtime.threads import run_all, spans
from gpuclust._runtime.tiles import HELD_BYTES, TILES_PER_FOLD

Result = TypeVar("Result")

CACHE_LINE = 64  # bytes

# Work is counted in multiply-adds.
MOST_WORK_PER_TASK = 1 << 28  # a few hundredths of a second; Ctrl-C is seen only between tasks
LEAST_WORK_PER_TASK = 1 << 22  # below this, waking a thread costs more than it saves
TASKS_PER_THREAD = 8  # more evens out the threads' loads; fewer spends less time in Python
STRIPE_WORK = 1 << 24  # of the rows that share one set of partial sums; more adds up fewer sets, and makes fewer tasks
WORK_PER_RESULT_BYTE = 512  # the least in a stripe, so that clearing and adding its sums takes a small part of its time

# numba checks only a kernel's own file for edits. So the cache's name holds a digest of every Python file that the
# import layers let a kernel use.
_PACKAGE = Path(__file__).parents[2]
SOURCES = sorted(path for layer in ("_ops", "_runtime") for path in (_PACKAGE / layer).rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES)).hexdigest()[:12]

_compiled = partial(numba.njit, nogil=True, error_model="numpy")
_specialised: dict[Any, Callable[..., Any]] = {}

# Let kernels call these plain Python functions.
_EXACT = exact.bins_for, exact.two_sum, exact.halves, exact.two_product, exact.quotient
for _function in (*_EXACT, linkage.ward_cost, linkage.cost_after_merge):
    register_jitable(forceinline=True, error_model="numpy", **STEP_OPTIONS)(_function)


def kernel(function: Callable[..., Any]) -> Any:
    """Make a function a kernel, which Python can call, and which runs without the GIL.

    It is compiled on first use, and cached on disk if a folder is writable. It can't allocate arrays, so its caller
    passes in any work space.
    """
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher = _compiled(**KERNEL_OPTIONS)(function)
    cache_on_disk(dispatcher)
    return dispatcher


def specialised(kernel: Any, variant: Hashable, *arguments: Any) -> Callable[..., Any]:
    """Return the kernel compiled for the types of these arguments, to be called without numba's check of types.

    That check takes longer than a small call does. The code is remembered under `variant`, so calls whose argument
    types differ must pass different variants.
    """
    if (kernel, variant) not in _specialised:
        _specialised[kernel, variant] = kernel.compile(tuple(map(numba.typeof, arguments)))
    return _specialised[kernel, variant]


def has_cached_kernels(module: ModuleType) -> bool:
    """Return whether any kernel that a module defines or imports is in the cache on disk."""
    return any(map(is_on_disk, vars(module).values()))


def step(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels and other steps call. Python can't call it."""
    return _compiled(**STEP_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls, and inline it into its callers.

    This is for functions that run for each row. A call would cost more than their work, because numba passes an array
    field by field.
    """
    return _compiled(forceinline=True, **STEP_OPTIONS)(function)


def read_only(x: HostArray) -> HostArray:
    """Return a read-only view of an array.

    numba compiles a kernel separately for writable and read-only arrays, so passing only one kind halves the compiling.
    """
    view = x.view()
    view.setflags(write=False)
    return view


def weights_argument(weights: HostArray | None) -> HostArray:
    """Return row weights as kernels take them: read-only, and empty if every row weighs 1."""
    return read_only(np.empty(0) if weights is None else weights)


def points_argument(points: Points) -> Points:
    """Return points as kernels take them: read-only, and with an empty array if there are no divisors."""
    divisors = np.empty((0, 2)) if points.divisors is None else points.divisors
    return Points(read_only(points.X), read_only(divisors))


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> HostArray:
    """Return an array of zeros that starts at the start of a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))
    start = -address % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def round_up(n: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least n."""
    return -(-n // multiple) * multiple


def task_spans(n_items: int, work_per_item: int, least_items: int = 1) -> list[slice]:
    """Return slices that divide the items into tasks for the thread pool.

    `work_per_item` estimates an item's cost in multiply-adds. Every task but the last has at least `least_items`. The
    slices depend on the number of threads, so no result may depend on them.
    """
    total_work = n_items * work_per_item
    if total_work < 2 * LEAST_WORK_PER_TASK:
        return [slice(0, n_items)]
    even_share = total_work // (TASKS_PER_THREAD * thread_count())
    work_per_task = min(max(even_share, LEAST_WORK_PER_TASK), MOST_WORK_PER_TASK)
    return spans(n_items, max(1, least_items, work_per_task // work_per_item))


def fold_stripes(
    work: Callable[[slice], Result],
    combine: Callable[[Result, Result], Result],
    n_rows: int,
    work_per_row: int,
    multiple: int,
    result_bytes: int,
) -> Result:
    """Return the results of `work(rows)` for each *stripe* of consecutive rows, reduced by `combine` in row order.

    A stripe's length is a multiple of `multiple`, and follows only from the work. So sums that are not exact get the
    same bits at any number of threads. `result_bytes` is the size of one stripe's result.
    """
    stripe_work = min(max(STRIPE_WORK, WORK_PER_RESULT_BYTE * result_bytes), 2 * MOST_WORK_PER_TASK)
    stripes = spans(n_rows, round_up(1 + stripe_work // work_per_row, multiple))
    per_wave = min(TILES_PER_FOLD, tiles_at_once(result_bytes) or 2 + HELD_BYTES // result_bytes)
    results: list[Result] = []
    for wave in spans(len(stripes), per_wave):
        results = [reduce(combine, results + run_all(work, stripes[wave]))]
    return results[0]
