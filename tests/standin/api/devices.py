"""The cards: how many there are, what they are like, and which one a thread is using."""

import ctypes
import struct
import threading

from standin.api import status
from standin.api.table import implements, write_int, write_pointer

NAME = b"CPU stand-in"
CUDA_VERSION = 12090
MAJOR = 9
MINOR = 0
MULTIPROCESSORS = 132
MEMORY = 2 << 30
WARP = 32
MAX_THREADS = 1024  # in a block
MAX_RESIDENT_THREADS = 2048  # on a multiprocessor
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED = 48 << 10
MAX_SHARED = 227 << 10  # for a kernel that asks for it

# By cudaDeviceAttr. All others are 0.
ATTRIBUTES = {
    1: MAX_THREADS,
    5: MAX_GRID[0],
    6: MAX_GRID[1],
    7: MAX_GRID[2],
    8: DEFAULT_SHARED,
    10: WARP,
    16: MULTIPROCESSORS,
    39: MAX_RESIDENT_THREADS,
    75: MAJOR,
    76: MINOR,
    81: MAX_SHARED + 1024,  # on a multiprocessor
    97: MAX_SHARED,
}
# The offset, format and value of fields of cudaDeviceProp. All others are 0.
PROPERTIES = (
    (0, "256s", NAME),
    (288, "N", MEMORY),
    (296, "N", DEFAULT_SHARED),
    (308, "i", WARP),
    (320, "i", MAX_THREADS),
    (360, "i", MAJOR),
    (364, "i", MINOR),
    (388, "i", MULTIPROCESSORS),
)
PROPERTIES_BYTES = 1032

n_cards = 0  # set by `install`
_this_thread = threading.local()


def current_card():
    return getattr(_this_thread, "card", 0)


@implements("cudaSetDevice", signature="i")
def set_device(card):
    if not 0 <= card < n_cards:
        return status.INVALID_DEVICE
    _this_thread.card = card


@implements("cudaGetDevice", "cuCtxGetDevice", signature="p")
def get_device(out):
    write_int(out, current_card())


@implements("cuCtxGetCurrent", signature="p")
def get_context(out):
    write_pointer(out, 1 + current_card())


@implements("cudaGetDeviceCount", signature="p")
def get_device_count(out):
    write_int(out, n_cards)


@implements("cudaDriverGetVersion", "cudaRuntimeGetVersion", signature="p")
def get_version(out):
    write_int(out, CUDA_VERSION)


@implements("cudaDeviceGetAttribute", signature="pii")
def get_attribute(out, attribute, card):
    if not 0 <= card < n_cards:
        return status.INVALID_DEVICE
    write_int(out, ATTRIBUTES.get(attribute, 0))


@implements("cudaGetDeviceProperties", signature="pi")
def get_properties(out, card):
    if not 0 <= card < n_cards:
        return status.INVALID_DEVICE
    ctypes.memset(out, 0, PROPERTIES_BYTES)
    properties = (ctypes.c_char * PROPERTIES_BYTES).from_address(out)
    for offset, layout, value in PROPERTIES:
        struct.pack_into(layout, properties, offset, value)


@implements("cudaDeviceCanAccessPeer", signature="p")
def can_access_peer(out):
    write_int(out, False)


@implements("cudaDeviceEnablePeerAccess")
def enable_peer_access():
    return status.NO_PEER_ACCESS
