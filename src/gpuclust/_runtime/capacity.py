"""How much memory this process, or a card, can have."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import array_api_compat as compat
import psutil

from gpuclust._runtime.arrays import Array

ALWAYS_FITS = 1 << 26  # bytes that need no check, because asking the system would slow small calls


def capacity(on: Array) -> int:
    """Return the total bytes that the device of the array `on` allows this process.

    It ignores what is free now, because that must not steer a result.
    """
    if compat.is_cupy_array(on):
        with on.device as card:
            return int(min(_card_bytes(card.id), _pool().get_limit() or math.inf))
    return _machine_bytes()


def require_room(n_bytes: int, purpose: str, on: Array) -> None:
    """Raise a MemoryError if `n_bytes` more can't fit on the device of `on`, beside what this process holds.

    `purpose` names the work, and starts the message.
    """
    if n_bytes <= ALWAYS_FITS:
        return
    if compat.is_cupy_array(on):
        with on.device:
            place = f"card {on.device.id}"
            room = capacity(on) - _pool().used_bytes()
    else:
        held = psutil.Process().memory_info()
        own = held.rss - getattr(held, "shared", 0)  # the pages of mapped files can be dropped
        place = "this process"
        room = min(_machine_bytes() - own, _address_space() - held.vms)
    if n_bytes > room:
        raise MemoryError(
            f"{purpose} needs {n_bytes / 1e9:,.1f} GB, and {place} can have only {max(room, 0) / 1e9:,.1f} GB more."
        )


def _pool() -> Any:
    import cupy

    return cupy.get_default_memory_pool()


@cache
def _card_bytes(card: int) -> int:
    """Return a card's total memory. It is cached: asking the driver takes as long as a pass over a million rows."""
    import cupy

    return cupy.cuda.Device(card).mem_info[1]


@cache
def _machine_bytes() -> int:
    """Return the machine's memory and swap, or the lowest limit of this process's control groups if that is less."""
    total = psutil.virtual_memory().total
    with suppress(OSError, RuntimeError):  # Windows may have its performance counters switched off
        total += psutil.swap_memory().total
    return min([total, *_control_group_limits()])


def _control_group_limits() -> list[int]:
    """Return the memory limits of this process's Linux control groups, as set by a container or a batch job."""
    limits = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for file in (f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes"):  # cgroup v2 and v1
                    with suppress(OSError, ValueError):
                        limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return limits


def _address_space() -> float:
    """Return the limit on this process's virtual memory (`ulimit -v`) in bytes, or infinity if it has none."""
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    return limit if limit > 0 else math.inf
