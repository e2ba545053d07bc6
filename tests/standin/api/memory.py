"""Allocations and copies. A card's memory is host memory with a note of its owner."""

import bisect
import ctypes
import math
import threading
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from standin import recording
from standin.api import status
from standin.api.devices import MEMORY, current_card
from standin.api.table import implements, write_int, write_pointer
from standin.errors import Fault

ALIGNMENT = 512
POISON = 0xFF  # NaN as a float, -1 as an integer

# Owners other than a card, whose numbers start at 0.
PINNED = -1
PAGEABLE = -2


class Allocation(NamedTuple):
    start: int
    size: int
    owner: int


_allocations = []  # sorted
_bytes_held = Counter()  # by owner
_lock = threading.RLock()  # the garbage collector can free memory in the middle of any call


def owner_of(address):
    """Return the number of the card that holds this address, or PINNED, or PAGEABLE."""
    with _lock:
        if index := bisect.bisect(_allocations, (address, math.inf)):
            start, size, owner = _allocations[index - 1]
            if start <= address < start + size:
                return owner
    return PAGEABLE


def check_reachable(addresses, user):
    """Raise a Fault if any address is on a card other than the current one."""
    card = current_card()
    for address in addresses:
        owner = owner_of(address)
        if owner >= 0 and owner != card:
            raise Fault(f"a pointer of card {owner} was used on card {card} ({user})")


def as_array(address, shape, dtype, strides=None):
    """Return a NumPy view of memory."""
    item_size = np.dtype(dtype).itemsize
    if strides is None:
        n_bytes = item_size * math.prod(shape)
    else:
        n_bytes = item_size + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return np.ndarray(shape, dtype, (ctypes.c_char * n_bytes).from_address(address), strides=strides)


@implements("cudaMalloc", signature="pp")
def allocate_on_card(out, size):
    with _lock:
        if _bytes_held[current_card()] + size > MEMORY:
            return status.OUT_OF_MEMORY
        return _allocate(out, size, current_card())


@implements("cudaHostAlloc", signature="pp")
def allocate_pinned(out, size):
    recording.append("pinned", size)
    with _lock:
        return _allocate(out, size, PINNED)


def _allocate(out, size, owner):
    start = _libc().memalign(ALIGNMENT, max(size, 1))
    if not start:
        return status.OUT_OF_MEMORY
    ctypes.memset(start, POISON, size)
    bisect.insort(_allocations, Allocation(start, size, owner))
    _bytes_held[owner] += size
    write_pointer(out, start)


@implements("cudaFree", "cudaFreeHost", signature="p")
def free(start):
    if not start:
        return
    with _lock:
        index = bisect.bisect(_allocations, (start,))
        if index == len(_allocations) or _allocations[index].start != start:
            raise Fault(f"{start:#x} was freed but is not allocated")
        allocation = _allocations.pop(index)
        _bytes_held[allocation.owner] -= allocation.size
    _libc().free(start)


@implements("cudaMemGetInfo", signature="pp")
def get_memory_info(out_free, out_total):
    write_pointer(out_free, MEMORY - _bytes_held[current_card()])
    write_pointer(out_total, MEMORY)


@implements("cudaPointerGetAttributes", signature="pp")
def get_pointer_attributes(out, address):
    owner = owner_of(address)
    write_int(out, {PAGEABLE: 0, PINNED: 1}.get(owner, 2))  # cudaMemoryType
    write_int(out + 4, max(owner, 0))  # device
    write_pointer(out + 8, address)  # devicePointer
    write_pointer(out + 16, address)  # hostPointer


@implements("cudaMemcpyAsync", signature="ppp")
def copy(target, source, size):
    ctypes.memmove(target, source, size)
    recording.append("copies", recording.Copy(_direction(source, target), size))


@implements("cudaMemcpy", signature="ppp")
def copy_and_wait(target, source, size):
    copy(target, source, size)
    if _direction(source, target) != "DD":  # the host never waits for those
        recording.count("waits")


@implements("cudaMemcpyPeer", "cudaMemcpyPeerAsync", signature="pipip")
def copy_between_cards(target, _target_card, source, _source_card, size):
    copy(target, source, size)


@implements("cudaMemset", "cudaMemsetAsync", signature="pip")
def fill(target, byte, size):
    ctypes.memset(target, byte, size)
    recording.count("memsets")


def _direction(source, target):
    return "".join("D" if owner_of(address) >= 0 else "H" for address in (source, target))


@cache
def _libc():
    libc = ctypes.CDLL(None)
    libc.memalign.restype = ctypes.c_void_p
    libc.memalign.argtypes = (ctypes.c_size_t, ctypes.c_size_t)
    libc.free.argtypes = (ctypes.c_void_p,)
    return libc
