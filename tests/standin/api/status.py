"""The statuses that a card would also return, which CuPy raises as its own errors."""

import ctypes

from standin.api.table import RAISED, ignore, implements, write_pointer

OUT_OF_MEMORY = 2
INVALID_DEVICE = 101
NO_PEER_ACCESS = 217
NOT_FOUND = 500

_DESCRIPTIONS = {
    OUT_OF_MEMORY: b"out of memory",
    INVALID_DEVICE: b"invalid device ordinal",
    NO_PEER_ACCESS: b"peer access is not supported between these two devices",
    NOT_FOUND: b"named symbol not found",
    RAISED: b"unknown error",
}

ignore("cudaGetLastError")


@implements("cudaGetErrorName", "cudaGetErrorString", signature="i")
def describe(status):
    """Return the address of a C string."""
    return ctypes.cast(_DESCRIPTIONS.get(status, _DESCRIPTIONS[RAISED]), ctypes.c_void_p).value


@implements("cuGetErrorName", "cuGetErrorString", signature="ip")
def write_description(status, out):
    write_pointer(out, describe(status))
