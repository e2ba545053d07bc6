"""The table of CUDA calls, and the passage between C and the Python functions that implement them."""

import ctypes
import sys
import threading
from functools import cache

from standin import recording
from standin.errors import Unsupported

SUCCESS = 0
RAISED = 999  # CUDA's "unknown error". Here it means that the call raised an exception.

_C_TYPES = {"p": ctypes.c_size_t, "i": ctypes.c_int}
_functions = {}
_this_thread = threading.local()


def implements(*names, signature=""):
    """Enter the decorated function in the table under these names. It returns a status, or None for success.

    The signature has "p" for each pointer or size and "i" for each int. Unused arguments at the end can be left out.
    """

    def enter(function):
        _functions.update(dict.fromkeys(names, (function, signature)))
        return function

    return enter


def ignore(*names):
    """Enter calls that have nothing to do and always succeed."""
    implements(*names)(lambda: SUCCESS)


def function_pointer(name):
    """Return a C pointer to the call of this name, or to a function that reports it as missing."""

    def missing():
        raise Unsupported(f"the stand-in has no CUDA call '{name}'")

    function, signature = _functions.get(name.removesuffix("_v2"), (missing, ""))
    is_finalizing = sys.is_finalizing

    def call(*arguments):
        if is_finalizing():  # only destructors call now, and the globals of modules may be gone
            return 0
        try:
            with recording.inside():
                return function(*arguments) or SUCCESS
        except BaseException as exception:
            _this_thread.exception = exception
            return RAISED

    callback = _callback_type(signature)(call)
    # Destructors call CUDA while Python shuts down, so the callback must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return ctypes.cast(callback, ctypes.c_void_p)


def take_exception():
    """Return and forget the exception behind this thread's last RAISED status."""
    return vars(_this_thread).pop("exception", None) or RuntimeError("unknown CUDA error")


def write_int(address, value):
    ctypes.c_int.from_address(address).value = value


def write_pointer(address, value):
    """Write a pointer, a handle or a size."""
    ctypes.c_size_t.from_address(address).value = value


@cache
def _callback_type(signature):
    return ctypes.CFUNCTYPE(ctypes.c_ssize_t, *(_C_TYPES[letter] for letter in signature))
