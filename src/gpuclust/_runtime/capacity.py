"""How much memory this process, or a card, can have."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import array_api_compat as compat
import psutil

from gpuclust._runtime.arrays import Array

ALWAYS_FITS = 1 << 26  # bytes; asking the system would slow small calls


def capacity(on: Array) -> int:
    """All the memory of the device of `on`. What is free now must not steer a result."""
    if compat.is_cupy_array(on):
        with on.device as card:
            return int(min(_card_bytes(card.id), _pool().get_limit() or math.inf))
    return _machine_bytes()


def require_room(n_bytes: int, purpose: str, on: Array) -> None:
    """Refuse what can't fit beside all that this process already holds."""
    if n_bytes <= ALWAYS_FITS:
        return
    if compat.is_cupy_array(on):
        with on.device:
            place, room = f"card {on.device.id}", capacity(on) - _pool().used_bytes()
    else:
        held = psutil.Process().memory_info()
        own = held.rss - getattr(held, "shared", 0)  # the pages of mapped files can be dropped
        place, room = "this process", min(_machine_bytes() - own, _address_space() - held.vms)
    if n_bytes > room:
        raise MemoryError(
            f"{purpose} needs {n_bytes / 1e9:,.1f} GB, and {place} can have only {max(room, 0) / 1e9:,.1f} GB more."
        )


def _pool() -> Any:
    import cupy

    return cupy.get_default_memory_pool()


@cache
def _card_bytes(card: int) -> int:
    """Asking the driver takes as long as a pass over a million rows."""
    import cupy

    return cupy.cuda.Device(card).mem_info[1]


@cache
def _machine_bytes() -> int:
    """Memory and swap, or the lowest limit of this process's control groups, as in a container or a batch job."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, RuntimeError):  # Windows may have its performance counters switched off
        limits[0] += psutil.swap_memory().total
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for file in (f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):
                        limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limits)


def _address_space() -> float:
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if hasattr(psutil, "RLIMIT_AS") else -1
    return limit if limit > 0 else math.inf
