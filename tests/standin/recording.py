"""Records the calls that reach the cards."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple


class Work(NamedTuple):
    """Arithmetic is in instructions for one thread: a multiply-add is one, and a tensor instruction does 64."""

    n_bytes: int = 0  # of global memory, each counted once
    float32: int = 0
    float64: int = 0
    tensor: int = 0


class Launch(NamedTuple):
    name: str
    blocks: int  # in the grid
    threads: int  # in each block
    work: Work


class Copy(NamedTuple):
    direction: str  # source, then target: "HD", "DH", "DD" or "HH"
    n_bytes: int


@dataclass
class Calls:
    launches: list[Launch] = field(default_factory=list)
    copies: list[Copy] = field(default_factory=list)
    pinned: list[int] = field(default_factory=list)  # the size of each cudaHostAlloc
    waits: int = 0  # times that the host waited for a card
    memsets: int = 0
    sorts: int = 0
    gemms: int = 0
    modules: int = 0
    library_work: list[Work] = field(default_factory=list)  # of sorts and products, from their sizes
    seconds_inside: float = field(default=0, compare=False)  # the stand-in's own time

    @property
    def device_calls(self):
        """The number of pieces of work queued on a card, apart from transfers to and from the host."""
        device_copies = sum(copy.direction == "DD" for copy in self.copies)
        return len(self.launches) + self.memsets + self.sorts + self.gemms + device_copies


_recordings = {}  # by id, because two Calls can be equal
_lock = threading.RLock()


@contextmanager
def inside():
    """Time spent here is the stand-in's."""
    started = time.perf_counter()
    try:
        yield
    finally:
        count("seconds_inside", time.perf_counter() - started)


@contextmanager
def record():
    """Yield a `Calls` that gathers the calls of all threads until the block ends. Recordings can nest."""
    calls = Calls()
    with _lock:
        _recordings[id(calls)] = calls
    try:
        yield calls
    finally:
        with _lock:
            del _recordings[id(calls)]


def is_open():
    return bool(_recordings)


def append(name, item):
    """Add an item to the list of this name in every open recording."""
    with _lock:
        for calls in _recordings.values():
            getattr(calls, name).append(item)


def count(name, amount=1):
    """Add to the counter of this name in every open recording."""
    with _lock:
        for calls in _recordings.values():
            setattr(calls, name, getattr(calls, name) + amount)
