"""Compiling and launching the kernels through CuPy."""

import re
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from typing import Any

import numpy as np

from gpuclust._ops.cuda import constants
from gpuclust._ops.cuda.constants import FULL_GRID, THREADS
from gpuclust._ops.distances import Measure
from gpuclust._ops.seeding import MASS_BINS
from gpuclust._ops.shared import rounding, tree
from gpuclust._runtime.arrays import Array, contiguous
from gpuclust._runtime.progress import compiling

NULL = np.uintp(0)


def launch(kernel: str, blocks: int, X: Array, *arguments: Any, threads: int = THREADS, shared_bytes: int = 0) -> None:
    """Run "file.function" on the current stream, compiled for the dtype of X, which is its first argument.

    A Python int arrives as `long long`, and a float as `double`. None arrives as a null pointer.
    """
    bound(kernel, blocks, X, *arguments, threads=threads, shared_bytes=shared_bytes)()


def bound(
    kernel: str, blocks: int, X: Array, *arguments: Any, threads: int = THREADS, shared_bytes: int = 0
) -> Callable[[], None]:
    """Return a call that does what `launch` would. Repeating it saves the work on the arguments."""
    file, function = kernel.split(".")
    code = source(file, _stored_type(X.dtype))
    if shared_bytes:
        _allow_all_shared_memory(code, function, X.device.id)
    converted = tuple(value if type(value) is np.int32 else _argument(value) for value in (X, *arguments))
    return partial(load_kernel(code, function), (blocks,), (threads,), converted, shared_mem=shared_bytes)


@cache
def _allow_all_shared_memory(code: str, function: str, card: int) -> None:
    """A kernel gets more than 48 KB only if it asks, on each card."""
    kernel = _compiled(code, function)
    kernel.max_dynamic_shared_size_bytes = _attributes(card)["MaxSharedMemoryPerBlockOptin"] - kernel.shared_size_bytes


@cache
def _stored_type(dtype: np.dtype) -> str:
    """Kernels that only move integers come from the build for floats of their size."""
    return {"float16": "Half", "bfloat16": "Bfloat16"}.get(dtype.name, "float" if dtype.itemsize == 4 else "double")


def empty(shape: Any, dtype: Any) -> Array:
    """An array on the current card."""
    import cupy

    return cupy.ndarray(shape, dtype)


def zeros(shape: Any, dtype: Any) -> Array:
    """An array of zeros on the current card."""
    import cupy

    return cupy.zeros(shape, dtype)


def wait_for(x: Array) -> None:
    """Block until the work queued so far is done, by reading an element."""
    int(x[0])


def error_summary(error: Exception) -> str:
    """An error in one line. Of a compiler's log, that is its first complaint."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {next((line for line in lines if 'error' in line), lines[0]).strip()}"


def blocks_for(n_items: int, items_per_block: int = THREADS) -> int:
    return -(-n_items // items_per_block)


def blocks_to_fill(n_items: int, items_per_thread: int) -> int:
    """Return the blocks for a pass whose threads take up to this many items: fewer items, if that fills the card."""
    return max(blocks_for(n_items, THREADS * items_per_thread), min(blocks_for(n_items), FULL_GRID))


def rows_per_block(n_rows: int, most_blocks: int = FULL_GRID) -> int:
    """For a pass whose blocks each have set-up or a result: as few whole rounds of the threads as will do."""
    return THREADS * blocks_for(n_rows, THREADS * most_blocks)


@cache
def source(file: str, stored: str) -> str:
    """A file's kernels for rows of one type, after the Python constants that they name."""
    kernels = _text("common.cuh") + _text(f"{file}.cu")
    known = vars(rounding) | vars(tree) | vars(constants) | dict(Measure.__members__) | dict(tree.Fold.__members__)
    declarations = [
        _declaration(name, value)
        for name, value in (known | {"MASS_BINS": MASS_BINS}).items()
        if name.isupper() and re.search(rf"\b{name}\b", kernels)
    ]
    types = f"using Stored = {stored};\nusing Element = {'double' if stored == 'double' else 'float'};"
    return "\n".join(["struct Half;\nstruct Bfloat16;", types, *declarations, kernels])


def _declaration(name: str, value: float) -> str:
    if isinstance(value, int):
        return f"constexpr int {name} = {value:d};"
    return f"constexpr {'float' if 2.0**-126 <= value < 2.0**128 else 'double'} {name} = {value.hex()};"


def _text(name: str) -> str:
    """With its includes written out, because CuPy's cache would miss an edit to a header."""
    text = (files(__package__) / "kernels" / name).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda match: _text(match[1]), text)


def compute_capability(X: Array) -> int:
    return int(X.device.compute_capability)


def multiprocessors(X: Array) -> int:
    return _attributes(X.device.id)["MultiProcessorCount"]


def most_shared_bytes(X: Array) -> int:
    """Return the shared memory that one block can have on the card of X."""
    return _attributes(X.device.id)["MaxSharedMemoryPerBlockOptin"]


@cache
def _attributes(card: int) -> dict[str, int]:
    import cupy

    return cupy.cuda.Device(card).attributes


def compile_options(code: str) -> tuple[str, ...]:
    """Hopper's own instructions need a target that no later card runs."""
    return ("--std=c++17", "-arch=sm_90a") if "wgmma" in code else ("--std=c++17",)


def load_kernel(code: str, function: str) -> Any:
    return _compiled(code, function)


@cache
def _compiled(code: str, function: str) -> Any:
    import cupy

    # A RawKernel compiles itself for each card on first use there, and CuPy caches the result on disk.
    kernel = cupy.RawKernel(code, function, options=compile_options(code))
    with compiling():
        kernel.compile()
    return kernel


def _argument(value: Any) -> Any:
    kind = type(value)
    if kind is int or kind is float:
        return np.int64(value) if kind is int else np.float64(value)
    if value is None:
        return NULL
    return value if isinstance(value, np.generic) or value.flags.c_contiguous else contiguous(value)
