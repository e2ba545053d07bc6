"""Runs real CuPy and real NVRTC on the CPU, so that the CUDA path can be tested without a card.

CuPy calls CUDA through the function tables of cuda-bindings and nvmath, and `install` overwrites their entries.

    hooks.py      puts the stand-in in place
    api/          the calls of the CUDA runtime and driver, cuBLAS and Thrust
    ptx/          translates the PTX that NVRTC emits into C
    build.py      compiles that C, and caches it in .standin_cache/ or wherever STANDIN_CACHE points
    machine/      runs it: one block at a time, with a fiber for each thread
    recording.py  counts launches and their work, copies and waits

Fresh device memory and shared memory hold 0xFF bytes, and every other block runs its threads backwards, so a missing
barrier usually gives a wrong answer. With STANDIN_SANITIZE set, AddressSanitizer also catches accesses out of bounds.
The stand-in cannot see speed, asynchrony, races between blocks, CUB's precompiled routines or what ptxas does.
"""

from standin.availability import why_unavailable
from standin.errors import Fault, Unsupported
from standin.hooks import install, is_installed
from standin.recording import Calls, Copy, Launch, Work, record

__all__ = [
    "Calls",
    "Copy",
    "Fault",
    "Launch",
    "Unsupported",
    "Work",
    "install",
    "is_installed",
    "record",
    "why_unavailable",
]
