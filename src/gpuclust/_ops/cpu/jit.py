"""Compiling kernels, and preparing their arguments."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from gpuclust._arrays import HostArray
from gpuclust._ops import rounding, tree
from gpuclust._ops.threads import spans
from gpuclust._settings import thread_count

CACHE_LINE = 64
MOST_WORK_PER_TASK = 1 << 28  # multiply-adds; a few hundredths of a second, so that Ctrl-C is seen
LEAST_WORK_PER_TASK = 1 << 22  # below this, waking a thread costs more than it saves
TASKS_PER_THREAD = 8  # more evens out the threads' loads; fewer costs less Python

# numba checks only a kernel's own file for edits, so a digest of all its sources goes into the cache's name.
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(rounding.__file__), Path(tree.__file__)]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

# Kernels allocate nothing, so they need no reference counts, which threads would contend for.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and cache on disk where a folder is writable."""
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def step(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Python can't call it."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A step that runs for each row. A call would cost more than its work: arrays are passed field by field."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def read_only(x: HostArray) -> HostArray:
    """numba compiles writable and read-only arrays apart; passing one kind halves the compiling."""
    view = x.view()
    view.flags.writeable = False
    return view


def weights_argument(weights: HostArray | None) -> HostArray:
    """Kernels take an empty array for "all 1"."""
    return read_only(np.empty(0) if weights is None else weights)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> HostArray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def task_spans(n_items: int, work_per_item: int) -> list[slice]:
    """Cut items into tasks. The cuts follow the thread count, so no result may depend on them."""
    work = n_items * work_per_item // (TASKS_PER_THREAD * thread_count())
    return spans(n_items, max(1, min(max(work, LEAST_WORK_PER_TASK), MOST_WORK_PER_TASK) // work_per_item))
