"""Compiling and launching the kernels through CuPy.

A file in kernels/ is compiled once for each dtype of the rows. CuPy is imported inside the functions that need it, so
that the source can be assembled where CuPy is not installed.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from importlib.resources import files
from typing import Any

import numpy as np

from gpuclust._ops.cuda import constants
from gpuclust._ops.cuda.constants import FULL_GRID, THREADS
from gpuclust._ops.distances import Measure
from gpuclust._ops.mixture import MOST_MAHALANOBIS
from gpuclust._ops.seeding import MASS_BINS
from gpuclust._ops.shared import rounding, tree
from gpuclust._runtime.arrays import Array, contiguous
from gpuclust._runtime.progress import compiling
from gpuclust._runtime.threads import run_all, spans

NULL = np.uintp(0)
# What one multiprocessor may be given in a launch. A small card's does about 2³⁷ float32 instructions in a second.
MOST_FLOAT32_WORK = 1 << 35
FLOAT64_COST = 32  # of a multiply-add, in float32 ones, on the cards that are slowest at it
SHORT_LAUNCH_SHARE = 1 / 8  # of that work; a shorter launch is queued without waiting for the earlier ones
TENSOR_GAIN = 8  # how many times faster the tensor cores multiply, at the least

Launch = Callable[[], None]
"""A kernel with its arguments. Each call queues it on the current stream."""


# Launching


def launch(kernel: str, blocks: int, X: Array, *arguments: Any, threads: int = THREADS, shared_bytes: int = 0) -> None:
    """Queue a kernel on the current stream, without waiting for it.

    `kernel` is "file.function", for a function in kernels/file.cu. X is its first argument, and the dtype of X picks
    the build. A Python int arrives as `long long`, a float as `double`, and None as a null pointer. A NumPy scalar
    keeps its type. `shared_bytes` is each block's dynamic shared memory.
    """
    bound(kernel, blocks, X, *arguments, threads=threads, shared_bytes=shared_bytes)()


def bound(kernel: str, blocks: int, X: Array, *arguments: Any, threads: int = THREADS, shared_bytes: int = 0) -> Launch:
    """Return a call that queues the kernel "file.function" with these arguments, which are as for `launch`.

    The arguments are converted once, so repeating the call is cheaper than launching again.
    """
    file, function = kernel.split(".")
    code = source(file, _stored_type(X.dtype))
    if shared_bytes:
        _allow_all_shared_memory(code, function, X.device.id)
    converted = tuple(value if type(value) is np.int32 else _argument(value) for value in (X, *arguments))
    return partial(load_kernel(code, function), (blocks,), (threads,), converted, shared_mem=shared_bytes)


def launch_in_steps(kernel: str, blocks: int, block_work: int, X: Array, *arguments: Any, **options: int) -> None:
    """Run a kernel that may take long, in as many launches as let Ctrl-C be heard within a second.

    Each block does at most `block_work` multiply-adds. The kernel's second parameter is the number of the launch's
    first block, and its others are X and `arguments`.
    """
    step = multiprocessors(X) * max(1, most_block_work(X) // max(block_work, 1))
    is_long = SHORT_LAUNCH_SHARE * step < blocks

    def launch_step(part: slice) -> None:
        if is_long:
            wait_for_card()  # Ctrl-C can't stop launches that are already queued
        launch(kernel, part.stop - part.start, X, part.start, *arguments, **options)

    run_all(launch_step, spans(blocks, step), at_once=1)


def most_block_work(X: Array) -> int:
    """Return the multiply-adds in the dtype of X that a small card's multiprocessor does in about half a second."""
    return MOST_FLOAT32_WORK if X.itemsize <= 4 else MOST_FLOAT32_WORK // FLOAT64_COST


def _argument(value: Any) -> Any:
    """Return a value as a kernel takes it: a NumPy scalar, a null pointer, or a C-contiguous array."""
    kind = type(value)
    if kind is int:
        return np.int64(value)
    if kind is float:
        return np.float64(value)
    if value is None:
        return NULL
    return value if isinstance(value, np.generic) or value.flags.c_contiguous else contiguous(value)


@cache
def _allow_all_shared_memory(code: str, function: str, card: int) -> None:
    """Let a kernel use all of a card's shared memory. It gets more than 48 KB only if it asks, on each card."""
    kernel = _compiled(code, function)
    kernel.max_dynamic_shared_size_bytes = _attributes(card)["MaxSharedMemoryPerBlockOptin"] - kernel.shared_size_bytes


def wait_for_card() -> None:
    """Block until the work queued so far on the current stream is done."""
    import cupy

    cupy.cuda.get_current_stream().synchronize()


# The sizes of launches


def blocks_for(n_items: int, items_per_block: int = THREADS) -> int:
    """Return how many blocks cover the items, which is `n_items / items_per_block` rounded up."""
    return -(-n_items // items_per_block)


def blocks_to_fill(n_items: int, items_per_thread: int) -> int:
    """Return the number of blocks for a kernel whose threads each take up to `items_per_thread` items.

    Threads get fewer items where that is needed to fill the card.
    """
    fewest_blocks = blocks_for(n_items, THREADS * items_per_thread)
    filling_blocks = min(blocks_for(n_items), FULL_GRID)
    return max(fewest_blocks, filling_blocks)


def rows_per_block(n_rows: int, most_blocks: int = FULL_GRID) -> int:
    """Return the least multiple of THREADS rows with which `most_blocks` blocks cover all rows.

    This is for kernels in which each block has a cost of its own, such as set-up or a partial result.
    """
    return THREADS * blocks_for(n_rows, THREADS * most_blocks)


# The card and its memory


def empty(shape: Any, dtype: Any) -> Array:
    """Return an uninitialised array on the current card."""
    import cupy

    return cupy.ndarray(shape, dtype)


def zeros(shape: Any, dtype: Any) -> Array:
    """Return an array of zeros on the current card."""
    import cupy

    return cupy.zeros(shape, dtype)


def compute_capability(X: Array) -> int:
    """Return the compute capability of the card of X, such as 90 for sm_90."""
    return int(X.device.compute_capability)


def multiprocessors(X: Array) -> int:
    """Return the number of multiprocessors on the card of X."""
    return _attributes(X.device.id)["MultiProcessorCount"]


def most_shared_bytes(X: Array) -> int:
    """Return the shared memory that one block can have on the card of X."""
    return _attributes(X.device.id)["MaxSharedMemoryPerBlockOptin"]


@cache
def _attributes(card: int) -> dict[str, int]:
    import cupy

    return cupy.cuda.Device(card).attributes


# Compiling


@cache
def source(file: str, stored: str) -> str:
    """Return the whole CUDA source of kernels/`file`.cu, for rows whose C++ type is `stored`.

    It starts by declaring the types `Stored` and `Element`, and each shared Python constant whose name appears in the
    kernels' text, even in a comment.
    """
    kernels = _text("common.cuh") + _text(f"{file}.cu")
    declarations = [
        _declaration(name, value) for name, value in _shared_constants().items() if re.search(rf"\b{name}\b", kernels)
    ]
    element = "double" if stored == "double" else "float"
    types = f"using Stored = {stored};\nusing Element = {element};"
    return "\n".join(["struct Half;\nstruct Bfloat16;", types, *declarations, kernels])


@cache
def _stored_type(dtype: np.dtype) -> str:
    """Return the C++ type whose build serves this dtype. Integers use the build for floats of their size."""
    if dtype.name == "float16":
        return "Half"
    if dtype.name == "bfloat16":
        return "Bfloat16"
    return "float" if dtype.itemsize == 4 else "double"


def _shared_constants() -> dict[str, Any]:
    """Return, by name, the Python constants that a kernel may use."""
    in_modules = vars(rounding) | vars(tree) | vars(constants)
    in_enums = dict(Measure.__members__) | dict(tree.Fold.__members__)
    known = in_modules | in_enums | {"MASS_BINS": MASS_BINS, "MOST_MAHALANOBIS": MOST_MAHALANOBIS}
    return {name: value for name, value in known.items() if name.isupper()}


def _declaration(name: str, value: float) -> str:
    """Return the C++ declaration of a constant. A float is a `float` if it is in float32's normal range."""
    if isinstance(value, int):
        return f"constexpr int {name} = {value:d};"
    kind = "float" if 2.0**-126 <= value < 2.0**128 else "double"
    return f"constexpr {kind} {name} = {value.hex()};"


def _text(name: str) -> str:
    """Return a file in kernels/ with its includes written out, because CuPy's cache would miss an edit to a header."""
    text = (files(__package__) / "kernels" / name).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda match: _text(match[1]), text)


def compile_options(code: str) -> tuple[str, ...]:
    """Return the compiler's flags for a source. Hopper's own instructions need sm_90a, which no later card runs."""
    return ("--std=c++17", "-arch=sm_90a") if "wgmma" in code else ("--std=c++17",)


def load_kernel(code: str, function: str) -> Any:
    """Return a compiled kernel to launch. Tests replace this function to see every launch."""
    return _compiled(code, function)


@cache
def _compiled(code: str, function: str) -> Any:
    import cupy

    # A RawKernel compiles itself for each card on first use there, and CuPy caches the result on disk.
    kernel = cupy.RawKernel(code, function, options=compile_options(code))
    with compiling():
        kernel.compile()
    return kernel


def error_summary(error: Exception) -> str:
    """Return an error's type and message in one line. Of a compiler's log, that is the first line with "error"."""
    lines = str(error).strip().splitlines() or [""]
    first_complaint = next((line for line in lines if "error" in line), lines[0])
    return f"{type(error).__name__}: {first_complaint.strip()}"
