"""Compiling and launching the kernels through CuPy."""

import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from gpuclust._ops import rounding, tree
from gpuclust._ops.cuda import constants
from gpuclust._ops.cuda.constants import FULL_GRID, THREADS
from gpuclust._ops.distances import Measure
from gpuclust._runtime.arrays import Array, contiguous, item_size
from gpuclust._runtime.progress import compiling

NULL = np.uintp(0)


def launch(kernel: str, blocks: int, X: Array, *arguments: Any) -> None:
    """Run "file.function" on the current stream, compiled for the dtype of X, which is its first argument.

    A Python int arrives as `long long`, and a float as `double`. None arrives as a null pointer.
    """
    file, function = kernel.split(".")
    run = load_kernel(source(file, "float" if item_size(X) == 4 else "double"), function)
    run((blocks,), (THREADS,), tuple(map(_argument, (X, *arguments))))


def empty(shape: Any, dtype: Any) -> Array:
    """An array on the current card."""
    import cupy

    return cupy.ndarray(shape, dtype)


def wait_for(x: Array) -> None:
    """Block until the work queued so far is done, by reading an element."""
    int(x[0])


def error_summary(error: Exception) -> str:
    """An error in one line. Of a compiler's log, that is its first complaint."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {next((line for line in lines if 'error' in line), lines[0]).strip()}"


def blocks_for(n_items: int, items_per_block: int = THREADS) -> int:
    return -(-n_items // items_per_block)


def rows_per_block(n_rows: int, most_blocks: int = FULL_GRID) -> int:
    """For a pass whose blocks each have set-up or a result: as few whole rounds of the threads as will do."""
    return THREADS * blocks_for(n_rows, THREADS * most_blocks)


@cache
def source(file: str, element: str) -> str:
    """A file's kernels for rows of one type, after the Python constants that they name."""
    kernels = _text("common.cuh") + _text(f"{file}.cu")
    known = vars(rounding) | vars(tree) | vars(constants) | dict(Measure.__members__) | dict(tree.Fold.__members__)
    declarations = [
        f"constexpr int {name} = {value:d};" if isinstance(value, int) else f"constexpr float {name} = {value.hex()};"
        for name, value in known.items()
        if name.isupper() and re.search(rf"\b{name}\b", kernels)
    ]
    return "\n".join([f"using Element = {element};", *declarations, kernels])


def _text(name: str) -> str:
    """With its includes written out, because CuPy's cache would miss an edit to a header."""
    text = (files(__package__) / "kernels" / name).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda match: _text(match[1]), text)


def compute_capability(X: Array) -> int:
    return int(X.device.compute_capability)


@cache
def load_kernel(code: str, function: str) -> Callable[..., Any]:
    import cupy

    # A RawKernel compiles itself for each card on first use there, and CuPy caches the result on disk.
    kernel = cupy.RawKernel(code, function, options=("--std=c++17",))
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
