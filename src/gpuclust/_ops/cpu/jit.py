"""Compiling kernels, and preparing their arguments."""

import ctypes
import hashlib
import math
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from gpuclust._ops.cpu.numba_internals import KERNEL_OPTIONS, STEP_OPTIONS, cache_on_disk, is_on_disk
from gpuclust._ops.shared import exact
from gpuclust._ops.shared.points import Points
from gpuclust._runtime.arrays import HostArray
from gpuclust._runtime.settings import thread_count
from gpuclust._runtime.threads import spans

CACHE_LINE = 64
MOST_WORK_PER_TASK = 1 << 28  # multiply-adds; a few hundredths of a second, so that Ctrl-C is seen
LEAST_WORK_PER_TASK = 1 << 22  # below this, waking a thread costs more than it saves
TASKS_PER_THREAD = 8  # more evens out the threads' loads; fewer costs less Python

# numba checks only a kernel's own file for edits. So the cache's name holds a digest of every Python file that the
# import layers let a kernel use.
_PACKAGE = Path(__file__).parents[2]
SOURCES = sorted(path for layer in ("_ops", "_runtime") for path in (_PACKAGE / layer).rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES)).hexdigest()[:12]

_compiled = partial(numba.njit, nogil=True, error_model="numpy")
_specialised: dict[Any, Callable[..., Any]] = {}

for _function in (exact.bins_for, exact.two_sum, exact.halves, exact.two_product, exact.quotient):
    register_jitable(forceinline=True, error_model="numpy", **STEP_OPTIONS)(_function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache on disk where a folder is writable."""
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher = _compiled(**KERNEL_OPTIONS)(function)
    cache_on_disk(dispatcher)
    return dispatcher


def specialised(kernel: Any, variant: Hashable, *arguments: Any) -> Callable[..., Any]:
    """Return the kernel's code for arguments of these types, to be called without numba's check of each one.

    That check takes longer than a small call does. `variant` must tell apart all the types that this is asked for.
    """
    if (kernel, variant) not in _specialised:
        _specialised[kernel, variant] = kernel.compile(tuple(map(numba.typeof, arguments)))
    return _specialised[kernel, variant]


def has_cached_kernels(module: ModuleType) -> bool:
    """Return whether any kernel that a module defines or imports is in the cache on disk."""
    return any(map(is_on_disk, vars(module).values()))


def step(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Python can't call it."""
    return _compiled(**STEP_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A step that runs for each row. A call would cost more than its work: arrays are passed field by field."""
    return _compiled(forceinline=True, **STEP_OPTIONS)(function)


def read_only(x: HostArray) -> HostArray:
    """numba compiles writable and read-only arrays apart; passing one kind halves the compiling."""
    view = x.view()
    view.setflags(write=False)
    return view


def weights_argument(weights: HostArray | None) -> HostArray:
    """Kernels take an empty array for "all 1"."""
    return read_only(np.empty(0) if weights is None else weights)


def points_argument(points: Points) -> Points:
    return Points(read_only(points.X), read_only(np.empty((0, 2)) if points.divisors is None else points.divisors))


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> HostArray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def task_spans(n_items: int, work_per_item: int, least_items: int = 1) -> list[slice]:
    """Cut items into tasks. The cuts follow the thread count, so no result may depend on them."""
    if n_items * work_per_item < 2 * LEAST_WORK_PER_TASK:
        return [slice(0, n_items)]
    work = n_items * work_per_item // (TASKS_PER_THREAD * thread_count())
    return spans(n_items, max(1, least_items, min(max(work, LEAST_WORK_PER_TASK), MOST_WORK_PER_TASK) // work_per_item))
