"""Compiles the machine and the translated kernels with gcc, through a cache that processes can share."""

import ctypes
import hashlib
import json
import os
import subprocess
import uuid
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from standin.ptx.translate import KernelFacts, translate

PACKAGE = Path(__file__).resolve().parent
MACHINE = PACKAGE / "machine"
GCC = (
    *("gcc", "-shared", "-fPIC", "-pipe", "-march=x86-64-v3", f"-I{MACHINE}"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv", "-fno-math-errno"),  # arithmetic as PTX defines it
    *("-fcf-protection=none", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"),  # fibers switch stacks
)
MACHINE_OPTIONS = ("-O3", "-fvisibility=hidden", "-Wl,-Bsymbolic,-soname,libstandin.so,--no-as-needed", "-lm")
# Linking libc would take a third of the time for a small kernel. Its functions come with the machine.
KERNEL_OPTIONS = ("-O1", "-w", "-Werror=implicit-function-declaration", "-nostdlib", "-lgcc")

# Needs libasan preloaded. Fibers have stacks of their own, which it can't follow.
SANITIZED = "STANDIN_SANITIZE" in os.environ
if SANITIZED:
    KERNEL_OPTIONS += ("-fsanitize=address", "--param=asan-stack=0", "--param=asan-globals=0")


@cache
def cache_folder():
    folder = Path(os.environ.get("STANDIN_CACHE") or PACKAGE.parents[1] / ".standin_cache").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def load_machine():
    """Return the machine's `launch` function."""
    launch = ctypes.CDLL(_machine_library()).launch
    launch.restype = ctypes.c_char_p
    launch.argtypes = (ctypes.c_void_p, ctypes.c_bool, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    return launch


@cache
def work_counters():
    """Return the machine's `work` as an array, and its `launch_number`."""
    machine = ctypes.CDLL(_machine_library())
    return (ctypes.c_uint64 * 4).in_dll(machine, "work"), ctypes.c_uint32.in_dll(machine, "launch_number")


def load_kernel(ptx, name):
    """Return the C function for one kernel of a PTX module, and its `KernelFacts`."""
    load_machine()
    index = _cache_path(".json", ptx, name)
    if not index.exists():
        code, facts = translate(ptx, name)
        library = _compile(code, (_machine_library(), *KERNEL_OPTIONS))
        with _written_atomically(index) as partial:
            partial.write_text(json.dumps({"library": library.name, "facts": facts._asdict()}))
    entry = json.loads(index.read_text())
    return ctypes.CDLL(cache_folder() / entry["library"]).kernel, KernelFacts(**entry["facts"])


@cache
def _machine_library():
    code = "".join(f'#include "{file.name}"\n' for file in sorted(MACHINE.glob("*.c")))
    return _compile(code, MACHINE_OPTIONS)


def _compile(code, options):
    library = _cache_path(".so", code)
    if not library.exists():
        with _written_atomically(library) as partial:
            command = [*GCC, "-o", partial, "-xc", "-", "-xnone", *options]
            result = subprocess.run(command, input=code, text=True, capture_output=True)
            if result.returncode:
                raise RuntimeError(f"gcc could not compile the stand-in's C:\n{result.stderr}")
    return library


def _cache_path(suffix, *keys):
    digest = hashlib.sha256("\0".join((_source_digest(), *KERNEL_OPTIONS, *keys)).encode()).hexdigest()
    return cache_folder() / f"{digest[:32]}{suffix}"


@cache
def _source_digest():
    """A hash of every file that affects what is cached."""
    files = [PACKAGE / "build.py", *sorted(PACKAGE.glob("ptx/*.py")), *sorted(MACHINE.glob("*.[ch]"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@contextmanager
def _written_atomically(path):
    """Yield a path to write to, which then replaces `path` in one step."""
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
