"""Puts the stand-in between CuPy and CUDA."""

import atexit
import ctypes
import importlib
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

from standin import build
from standin.api import cusolver, cusparse, devices, table, thrust
from standin.availability import why_unavailable

BINDINGS = ("cuda.bindings.cyruntime", "cuda.bindings.cydriver", "nvmath.bindings.cycublas")

_installed = False


def is_installed():
    return _installed


def install(cards=2):
    """Import CuPy on top of this many cards. Call it before anything else imports CuPy; later calls do nothing."""
    global _installed
    if _installed:
        return
    if reason := why_unavailable():
        raise RuntimeError(reason)
    if "cupy" in sys.modules:
        raise RuntimeError("standin.install() must be called before CuPy is imported")
    devices.n_cards = cards
    _overwrite_function_tables()
    sys.modules["cupy.cuda.thrust"] = thrust
    _import_cupy()
    sys.modules["cupyx.cusparse"] = importlib.import_module("cupyx").cusparse = cusparse
    importlib.import_module("cupy.linalg").eigh = cusolver.eigh
    if build.SANITIZED:
        _prepare_for_sanitizer()
    _raise_original_errors()
    _precompile_cupy_headers()
    _installed = True


def _overwrite_function_tables():
    """Cython modules export their C functions as capsules, which CuPy reads when it is imported."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = signature(("PyCapsule_SetPointer", ctypes.pythonapi))
    for module in BINDINGS:
        for name, capsule in importlib.import_module(module).__pyx_capi__.items():
            set_pointer(capsule, table.function_pointer(name))


def _import_cupy():
    """CuPy reads these settings on import, so child processes need not inherit them."""
    settings = {
        "CUPY_COMPILE_WITH_PTX": "1",
        "CUPY_CACHE_DIR": str(build.cache_folder() / "cupy"),
        "CUPY_ACCELERATORS": "",  # CUB's routines are precompiled for real cards
        "CUPY_CI": "1",  # lets cuBLAS be imported without its library
    }
    with mock.patch.dict(os.environ, settings):
        importlib.import_module("cupy")
        importlib.import_module("cupy.cublas")


def _prepare_for_sanitizer():
    import cupy
    from cuda.pathfinder import load_nvidia_dynamic_lib

    cupy.cuda.set_allocator(None)  # the pool would round sizes up, and hide where an array ends
    # The sanitizer's dlopen doesn't search beside NVRTC.
    for library in Path(load_nvidia_dynamic_lib("nvrtc").abs_path).parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(library)


def _raise_original_errors():
    """Only a status can pass through C. Where CuPy turns it into an error, raise the exception that caused it."""
    from cupy_backends.cuda.api import driver, runtime
    from cupy_backends.cuda.libs import cublas

    def patch(error_class):
        initialize = error_class.__init__

        def initialize_or_raise(self, status):
            if status == table.RAISED:
                raise table.take_exception()
            initialize(self, status)

        error_class.__init__ = initialize_or_raise

    for error_class in (runtime.CUDARuntimeError, driver.CUDADriverError, cublas.CUBLASError):
        patch(error_class)


def _precompile_cupy_headers():
    """Parsing CuPy's headers is most of NVRTC's work on an elementwise kernel. The PTX is the same either way."""
    from cupy.cuda import compiler, nvrtc

    if nvrtc.getVersion() < (12, 8):
        return
    folder = tempfile.mkdtemp(prefix="standin-headers-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    lock = threading.RLock()

    class Program(compiler._NVRTCProgram):
        def __init__(self, source, name="default_program", *arguments, **keywords):
            # NVRTC reuses headers only among programs in one folder.
            super().__init__(source, os.path.basename(name), *arguments, **keywords)

        def compile(self, options=(), log_stream=None):
            if self.src.startswith("#include <cupy/"):
                options = (*options, "--pch", f"--pch-dir={folder}", "--pch-messages=false")
            with lock:
                return super().compile(options, log_stream)

    compiler._NVRTCProgram = Program
