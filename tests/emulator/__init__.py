"""A stand-in for CuPy's kernels. array-api-strict arrays on `DEVICE` play the part of GPU memory."""

import ctypes
import os
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import array_api_strict
import numpy as np

DEVICE = array_api_strict.Device("device2")
HEADER = Path(__file__).with_name("cuda.h")
FLAGS = ["-std=c++17", "-O2", "-shared", "-fPIC", "-ffp-contract=off", "-fcf-protection=none", "-fno-gnu-unique"]
SANITIZERS = [
    "-g",
    "-O1",
    "-fsanitize=address,undefined",
    "-fsanitize-sections=emulated_shared",
    "-fno-sanitize-recover=all",
]

_one_launch_at_a_time = threading.Lock()


def holds(x):
    return getattr(x, "device", None) == DEVICE


def kernel_names(code):
    return re.findall(r'extern "C" __global__ void (?:__launch_bounds__\(.+?\) )?(\w+)', code)


@cache
def build(code):
    exports = "".join(f"\nEXPORT_KERNEL({name})" for name in kernel_names(code))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = [
            "g++",
            *FLAGS,
            *SANITIZERS * ("EMULATOR_SANITIZE" in os.environ),
            "-include",
            HEADER,
            "-x",
            "c++",
            "-",
            "-o",
            library,
        ]
        subprocess.run(command, input=(code + exports).encode(), check=True, env=os.environ | {"LD_PRELOAD": ""})
        return ctypes.CDLL(str(library))


def load_kernel(code, function):
    signature, run = (getattr(build(code), f"{prefix}_{function}") for prefix in ("signature_of", "launch"))
    signature.restype = run.restype = ctypes.c_char_p

    def launch(grid, block, arguments):
        cells = [_cell(*pair) for pair in zip(arguments, signature().decode().split(), strict=True)]
        pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        with _one_launch_at_a_time:
            if error := run(*grid, *block, grid[0] % 2, pointers):  # odd grids run backwards
                raise RuntimeError(error.decode())

    return launch


def _cell(argument, wanted):
    """The argument's bytes, once its type is known to be the kernel's."""
    if isinstance(argument, np.generic):
        is_null = wanted.startswith("*") and argument.dtype == np.uintp and argument == 0
        assert is_null or argument.dtype.str[1:] == wanted, f"the kernel takes {wanted}, not {argument.dtype}"
        return np.array(argument)
    assert holds(argument), "a host array was passed to a kernel"
    memory = argument._array
    assert f"*{memory.dtype.str[1:]}" == wanted, f"the kernel takes {wanted}, not an array of {memory.dtype}"
    assert memory.flags.c_contiguous, "a kernel sees only the pointer, not the strides"
    return np.array(memory.ctypes.data, np.uintp)
